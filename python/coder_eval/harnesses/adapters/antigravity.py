"""Google's Antigravity SDK, through a bridge process."""

import json
import sys
from pathlib import Path
from typing import Any, ClassVar, Literal
from uuid import uuid4

from pydantic import Field

from coder_eval.errors import BadInput
from coder_eval.harnesses.adapters import gates
from coder_eval.harnesses.base import CAP_MESSAGE, Agent, Contract, Feature, Launch, Skill, Turn

BRIDGE = gates.FOLDER / "antigravity_bridge.py"


class Antigravity(Agent):
    """Google Antigravity. It needs the extra `coder-eval[antigravity]`."""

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
    dialect: ClassVar[str] = "antigravity"
    model_variable: ClassVar[str] = "ANTIGRAVITY_MODEL"
    memory_mb: ClassVar[int] = 220

    thinking_level: Literal["minimal", "low", "medium", "high"] = Field("medium", description="How much it thinks.")

    def provider(self) -> str:
        return "google"

    def refusals(self) -> list[tuple[str, str]]:
        unreadable = self.plugins and not self.permits("Read")
        reason = ("plugins", "harness `antigravity` reads skills as files; allow `Read`")
        return super().refusals() + ([reason] if unreadable else [])

    def skips(self, skill: Skill) -> str | None:
        return None if skill.is_yaml else "start its file with front matter in valid YAML, quoting any value with `: `"

    def library_version(self) -> str:
        from importlib.metadata import PackageNotFoundError, version

        try:
            return version("google-antigravity")
        except PackageNotFoundError:
            raise BadInput("harness `antigravity` needs its SDK; run `pip install 'coder-eval[antigravity]'`") from None

    def launch(self, turn: Turn) -> Launch:
        assert turn.route, "Antigravity has no login, so the preflight demands a key"
        orders = {
            "prompt": turn.prompt,
            "model": turn.model,
            "base_url": turn.route.base_url,
            "key": turn.route.key,
            "thinking_level": self.thinking_level,
            "allowed": None if self.allowed_tools is None else self.native_tools(self.allowed_tools),
            "disallowed": self.native_tools(self.disallowed_tools),
            "max_tool_calls": turn.max_tool_calls,
            "cap_message": CAP_MESSAGE,
            "config": self._config(turn),
        }
        # A container brings its own Python, which must have the SDK.
        python, *homes = ("python3",) if turn.in_container else (sys.executable, sys.prefix, sys.base_prefix)
        return Launch(
            argv=(python, "-I", str(BRIDGE)),
            readable=(BRIDGE, *map(Path, homes)),
            stdin=json.dumps(orders).encode(),
            helpers=1,
        )

    def _config(self, turn: Turn) -> dict[str, Any]:
        """The fields of the SDK's `LocalAgentConfig` that are plain data."""
        replace = self.system_prompt_mode == "replace"
        return {
            "system_instructions": {"text": self.system_prompt} if replace else self.system_prompt,
            "skills_paths": [str(turn.skills)] if turn.skills and self.permits("Skill") else [],
            "mcp_servers": [
                server | {"name": name}
                for name, server in self.servers_with_lists(turn, "enabled_tools", "disabled_tools")
            ],
            "conversation_id": turn.session_id or uuid4().hex,
            "session_continuation_mode": "create_or_resume",
            "save_dir": str(turn.home / ".antigravity"),
            "retry_config": {"api_retry": {"max_retries": 2}},  # Its own choice is to retry a 429 for ever.
        }
