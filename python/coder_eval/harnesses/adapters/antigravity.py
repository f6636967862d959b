"""Google's Antigravity SDK, through a bridge process."""

import json
import sys
from pathlib import Path
from typing import Any, ClassVar, Literal
from uuid import uuid4

from pydantic import Field

from coder_eval.errors import BadInput
from coder_eval.harnesses.adapters import hooks
from coder_eval.harnesses.base import Agent, Refusal
from coder_eval.harnesses.contract import Contract, Feature
from coder_eval.harnesses.launch import CAP_MESSAGE, Launch, Turn
from coder_eval.harnesses.skills import Skill
from coder_eval.spec.providers import Api

_BRIDGE = hooks.FOLDER / "antigravity_bridge.py"


class Antigravity(Agent):
    """Google Antigravity. It needs coder-eval's `antigravity` extra."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS, Feature.DEFAULT_PERMISSIONS},
        tools={
            "Bash": ("run_command",),
            "Read": ("view_file",),
            "Write": ("create_file",),
            "Edit": ("edit_file",),
            "Glob": ("find_file",),
            "Grep": ("search_directory",),
            "LS": ("list_directory",),
            "Skill": (),
            "Agent": ("invoke_subagent", "run_workflow"),
            "WebFetch": ("read_url_content",),
            "WebSearch": ("search_web",),
        },
    )
    mcp_transports: ClassVar[tuple[str, ...]] = ("http",)
    dialect: ClassVar[str] = "antigravity"
    apis: ClassVar[tuple[Api, ...]] = ("gemini",)
    model_variable: ClassVar[str] = "ANTIGRAVITY_MODEL"
    instruction_names: ClassVar[tuple[str, ...]] = ()
    memory_mb: ClassVar[int] = 220

    thinking_level: Literal["minimal", "low", "medium", "high"] = Field("medium", description="How much it thinks.")

    def provider(self) -> str:
        return "google"

    def refusals(self) -> list[Refusal]:
        refusals = super().refusals()
        if self.plugins and not self.permits("Read"):
            refusals.append(("plugins", "harness `antigravity` reads skills as files; allow `Read`"))
        return refusals

    def skips(self, skill: Skill) -> str | None:
        if skill.is_yaml:
            return None
        return "start its file with front matter in valid YAML, quoting any value with `: `"

    def library_version(self) -> str:
        from importlib.metadata import PackageNotFoundError, version

        try:
            return version("google-antigravity")
        except PackageNotFoundError:
            raise BadInput("the Antigravity SDK is missing; install the `antigravity` extra of coder-eval") from None

    def launch(self, turn: Turn) -> Launch:
        readable = [_BRIDGE]
        if turn.in_container:
            # A container brings its own Python, which must have the SDK.
            python = "python3"
        else:
            python = sys.executable
            readable += [Path(sys.prefix), Path(sys.base_prefix)]
        return Launch(
            argv=(python, "-I", str(_BRIDGE)),
            readable=tuple(readable),
            stdin=json.dumps(self._bridge_settings(turn)).encode(),
            helpers=1,
        )

    def _bridge_settings(self, turn: Turn) -> dict[str, Any]:
        assert turn.route, "Antigravity has no login, so the preflight demands a key"
        allowed = None
        if self.allowed_tools is not None:
            allowed = self.native_tools(self.allowed_tools)
        return {
            "prompt": turn.prompt,
            "model": turn.model,
            "base_url": turn.route.base_url,
            "key": turn.route.key,
            "thinking_level": self.thinking_level,
            "allowed": allowed,
            "disallowed": self.native_tools(self.disallowed_tools),
            "max_tool_calls": turn.max_tool_calls,
            "cap_message": CAP_MESSAGE,
            "config": self._sdk_config(turn),
        }

    def _sdk_config(self, turn: Turn) -> dict[str, Any]:
        """The fields of the SDK's `LocalAgentConfig` that are plain data."""
        instructions: object = self.system_prompt
        if self.system_prompt_mode == "replace":
            instructions = {"text": self.system_prompt}
        skills_paths = []
        if self.permits("Skill"):
            skills_paths = [str(folder) for folder in turn.skill_folders]
        servers = self.offered_servers(turn, allow_key="enabled_tools", deny_key="disabled_tools")
        for name, server in servers.items():
            server["name"] = name
        return {
            "system_instructions": instructions,
            "skills_paths": skills_paths,
            "mcp_servers": list(servers.values()),
            "conversation_id": turn.session_id or uuid4().hex,
            "session_continuation_mode": "create_or_resume",
            "save_dir": str(turn.home / ".antigravity"),
            # By default, the SDK retries a 429 for ever.
            "retry_config": {"api_retry": {"max_retries": 2}},
        }
