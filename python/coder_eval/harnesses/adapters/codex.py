"""OpenAI Codex, through `codex app-server`, which unlike `codex exec` reports each model call and sub-agent."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import tomli_w
from pydantic import Field

from coder_eval.harnesses.adapters import hooks
from coder_eval.harnesses.adapters.codex_client import AppServerClient
from coder_eval.harnesses.base import Agent, Refusal, RemoteMcpServer, Skill
from coder_eval.harnesses.contract import Contract, Feature
from coder_eval.harnesses.launch import CAP_MESSAGE, Launch, Turn
from coder_eval.providers.routes import Route, custom_address
from coder_eval.spec.providers import Api

if TYPE_CHECKING:
    from coder_eval.records import ToolCall

Json = dict[str, Any]

_KEY_VARIABLE = "CODEX_PROVIDER_KEY"
_LONGEST_WAIT_SECONDS = 300
_TOOLS_THROUGH_SHELL = ("Read", "Glob", "Grep", "LS")
_IN_SUBAGENT = """grep -q '"agent_id":.*"hook_event_name":'"""
_SKILL_MENTION = re.compile(r"\$([\w:-]+)", re.ASCII)
_KEYS_THAT_THE_TASK_SETS = ("model", "web_search", "model_auto_compact_token_limit")
_INSTRUCTION_FILES = ("AGENTS.md", "AGENTS.override.md")


class Codex(Agent):
    """OpenAI Codex."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS, Feature.DEFAULT_PERMISSIONS},
        tools={
            "Bash": ("exec_command",),
            "Read": ("view_image",),
            "Write": ("apply_patch",),
            "Edit": ("apply_patch",),
            "Glob": (),
            "Grep": (),
            "Skill": (),
            "Agent": ("spawn_agent",),
            "WebSearch": ("web_search",),
        },
    )
    mcp_transports: ClassVar[tuple[str, ...]] = ("http",)
    dialect: ClassVar[str] = "codex"
    program: ClassVar[str | None] = "codex"
    install: ClassVar[str | None] = "npm install -g @openai/codex"
    logins: ClassVar[Mapping[str, str]] = {".codex/auth.json": "${CODEX_HOME:-~/.codex}/auth.json"}
    apis: ClassVar[tuple[Api, ...]] = ("openai-responses",)
    model_variable: ClassVar[str] = "CODEX_MODEL"
    instruction_names: ClassVar[tuple[str, ...]] = _INSTRUCTION_FILES
    workspace_skills: ClassVar[tuple[str, ...]] = (".agents/skills", ".codex/skills")
    managed_settings: ClassVar[str | None] = "/etc/codex"
    memory_mb: ClassVar[int] = 220

    context_window: int | None = Field(
        None, ge=32768, description="The number of tokens at which the agent compacts its context."
    )
    skill_descriptions: bool = Field(
        False, description="Show the model each skill's description, which Codex does not do by itself."
    )

    def provider(self) -> str:
        return "openai"

    def setting_variables(self) -> tuple[str, ...]:
        return ("CODEX_API_VERSION",)

    def refusals(self) -> list[Refusal]:
        refusals = super().refusals()
        if self.permits("Bash"):
            return refusals
        for name in self.allowed_tools or ():
            if name in _TOOLS_THROUGH_SHELL:
                refusals.append(("allowed_tools", f"harness `codex` has `{name}` only through its shell; allow `Bash`"))
                break
        if self.plugins:
            refusals.append(("plugins", "harness `codex` reads skills only through its shell; allow `Bash`"))
        return refusals

    def keeps_from_model(self, skill: Skill) -> bool:
        return skill.codex_policy.get("allow_implicit_invocation") is False

    def loads_for_prompt(self, skill: Skill, prompt: str) -> bool:
        mentions = _SKILL_MENTION.findall(prompt)
        return skill.name in mentions or f"{skill.plugin}:{skill.name}" in mentions

    def call_timeout(self, call: "ToolCall") -> float:
        # The number of helper processes varies with Node and the model, so it cannot show that a command runs.
        # A call therefore counts as stalled only after the longest wait that Codex allows itself.
        return _LONGEST_WAIT_SECONDS + 30

    def launch(self, turn: Turn) -> Launch:
        client = AppServerClient(
            prompt=turn.prompt,
            image_urls=tuple(image.data_url for image in turn.images),
            thread_id=turn.session_id,
            thread_settings=self._thread_settings(turn),
            skills=turn.skill_folders if self.permits("Skill") else (),
        )
        env = {}
        if turn.route:
            env[_KEY_VARIABLE] = turn.route.key
        links = {}
        if turn.skills:
            links[".agents/skills"] = turn.skills
        if turn.checkout:
            # Codex looks for these in its working directory and above, and in its own folder.
            for name in _INSTRUCTION_FILES:
                links[f".codex/{name}"] = turn.checkout / name
        for folder in turn.checkout_skills:
            links[f".codex/skills/{folder.name}"] = folder
        files = {".codex/config.toml": tomli_w.dumps(self._config(turn))}
        files |= self._hook_files(turn)
        return Launch(
            argv=(turn.program, "app-server"),
            env=env,
            files=files,
            links=links,
            stdin=client.initialize(),
            respond=client.respond,
            interrupt=client.interrupt,
            # There are at most two: the program behind the npm launcher, and the host of its code mode.
            helpers=2,
        )

    def _thread_settings(self, turn: Turn) -> Json:
        # Codex's own sandbox is off: it already runs inside ours, and it would drop the record of a blocked command.
        settings: Json = {"approvalPolicy": "never", "sandbox": "danger-full-access"}
        if self.system_prompt:
            key = "baseInstructions" if self.system_prompt_mode == "replace" else "developerInstructions"
            settings[key] = self.system_prompt
        settings["config"] = {"bypass_hook_trust": True}
        if not turn.replays_version_1:
            # With a `cwd`, Codex trusts the workspace, and loads its `.codex/config.toml` and hooks.
            settings["cwd"] = str(turn.workspace)
            settings["config"] |= self._overrides(turn)
        return settings

    def _overrides(self, turn: Turn) -> Json:
        """What the task has set or turned off, as dotted keys. These override the workspace's own settings."""
        config = self._config(turn)
        overrides = {key: config[key] for key in _KEYS_THAT_THE_TASK_SETS if key in config}
        for table in ("analytics", "features", "agents", "skills"):
            for key, value in config[table].items():
                if value is False:
                    overrides[f"{table}.{key}"] = False
        overrides["features.hooks"] = True
        return overrides

    def remote_server_settings(self, server: RemoteMcpServer) -> Json:
        return {"url": server.url, "http_headers": server.headers}

    def _config(self, turn: Turn) -> Json:
        servers = self.offered_servers(turn, allow_key="enabled_tools", deny_key="disabled_tools")
        for server in servers.values():
            server["required"] = True
        config: Json = {
            "analytics": {"enabled": False},
            "background_terminal_max_timeout": _LONGEST_WAIT_SECONDS * 1000,
            "allow_login_shell": False,  # A profile could reset PATH.
            "shell_environment_policy": {"exclude": [_KEY_VARIABLE]},
            "features": self._features(),
            "agents": {"enabled": self.permits("Agent")},
            "skills": {"include_instructions": self.permits("Skill")},
            "mcp_servers": servers,
        }
        if turn.model:
            config["model"] = turn.model
        if not self.permits("WebSearch"):
            config["web_search"] = "disabled"
        if self.context_window:
            config["model_auto_compact_token_limit"] = self.context_window
        if turn.route:
            config["model_provider"] = "custom"
            config["model_providers"] = {"custom": _model_provider(turn.route, turn.env, self._provider_name(turn))}
        elif base_url := custom_address("openai", turn.env):
            config["openai_base_url"] = base_url
        return config

    def _provider_name(self, turn: Turn) -> str:
        """Codex offers web search and compacts on the server only if the provider is named `OpenAI` or `Azure`."""
        is_named_provider = turn.route is not None and turn.route.api is not None
        if is_named_provider or turn.replays_version_1:
            return "custom"
        if turn.env.get("CODEX_API_VERSION"):
            # Codex also knows Azure by its address, which the gateway hides.
            return "Azure"
        return "OpenAI"

    def _features(self) -> dict[str, bool]:
        offers_every_tool = self.allowed_tools is None
        features = {
            "plugins": False,
            "apps": False,
            "shell_snapshot": False,
            "unbounded_connection_retries": False,
            "goals": offers_every_tool,
            "image_generation": offers_every_tool,
            "sleep_tool": offers_every_tool,
        }
        if self.skill_descriptions:
            features["omit_skill_descriptions"] = False
        features["shell_tool"] = self.permits("Bash")
        features["view_image"] = self.permits("Read")
        return features

    def _hook_files(self, turn: Turn) -> dict[str, str]:
        before_tool: list[Json] = []
        files = {}
        if not self.offers("apply_patch"):
            # No setting takes this tool off the request, so a hook denies each call of it.
            denial = json.dumps(hooks.deny_tool_use("this tool is not allowed"))
            deny = hooks.shell_hook(shlex.join(["echo", denial]))
            before_tool.append({"matcher": "^apply_patch$", "hooks": [deny]})
        if turn.max_tool_calls is not None:
            files = hooks.cap_hook_files(turn.max_tool_calls, hooks.deny_tool_use(CAP_MESSAGE), _IN_SUBAGENT)
            before_tool.append({"hooks": [hooks.CAP_HOOK]})
        files[".codex/hooks.json"] = json.dumps({"hooks": {"PreToolUse": before_tool}})
        return files


def _model_provider(route: Route, env: Mapping[str, str], name: str) -> Json:
    provider: Json = {"name": name, "base_url": route.base_url, "env_key": _KEY_VARIABLE}
    api_version = env.get("CODEX_API_VERSION")
    if api_version and not route.api:
        provider["query_params"] = {"api-version": api_version}
    return provider
