"""Pi, both the current one and 0.73, the last under its old package name."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, Literal

import orjson
from pydantic import Field

from coder_eval.harnesses.adapters import hooks
from coder_eval.harnesses.adapters.any_provider import AnyProvider
from coder_eval.harnesses.base import Refusal, Skill
from coder_eval.harnesses.contract import Contract, Feature
from coder_eval.harnesses.launch import Launch, Turn, as_flags
from coder_eval.harnesses.mcp import mcp_tools

if TYPE_CHECKING:
    from coder_eval.records import ToolCall

_CONFIG = ".pi/agent"
_HOOKS_FILE = f"{_CONFIG}/gate.mjs"  # For a `.js` file, Pi would load a compiler.
_PROMPT_FILE = f"{_CONFIG}/prompt.md"
_API_NAMES = {
    "anthropic": "anthropic-messages",
    "openai-chat": "openai-completions",
    "openai-responses": "openai-responses",
    "gemini": "google-generative-ai",
}
_CONTEXT_FILES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")
_DEFAULT_TOOLS = ("Read", "Bash", "Edit", "Write")


class Pi(AnyProvider):
    """The Pi coding agent. Its model is written `provider/model`."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS, Feature.DEFAULT_PERMISSIONS, Feature.SUBAGENTS},
        tools={
            "Bash": ("bash",),
            "Read": ("read",),
            "Write": ("write",),
            "Edit": ("edit",),
            "Glob": ("find",),
            "Grep": ("grep",),
            "LS": ("ls",),
            "Skill": (),  # The model reads a skill's file.
        },
    )
    mcp_transports: ClassVar[tuple[str, ...]] = ("http",)
    dialect: ClassVar[str] = "pi"
    program: ClassVar[str | None] = "pi"
    install: ClassVar[str | None] = "npm install -g @earendil-works/pi-coding-agent"
    logins: ClassVar[Mapping[str, str]] = {f"{_CONFIG}/auth.json": "${PI_CODING_AGENT_DIR:-~/.pi/agent}/auth.json"}
    instruction_names: ClassVar[tuple[str, ...]] = ("AGENTS.md", *_CONTEXT_FILES)
    workspace_skills: ClassVar[tuple[str, ...]] = (".pi/skills", ".agents/skills")
    memory_mb: ClassVar[int] = 170

    thinking_level: Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"] = Field(
        "medium", description="How much the model thinks."
    )

    def refusals(self) -> list[Refusal]:
        refusals = super().refusals()
        if self.plugins and self.permits("Skill") and not self.permits("Read"):
            refusals.append(("plugins", "Pi uses a skill by reading its file; allow `Read`"))
        return refusals

    def refusal_at(self, version: str | None) -> str | None:
        if not _is_old(version):
            return None
        if self.server_names:
            lacking = "MCP servers"
        elif self.thinking_level == "max":
            lacking = "thinking level `max`"
        else:
            return None
        return f"Pi {version} has no {lacking}; install Pi 1.11 or later"

    def skill_places(self) -> tuple[str, ...]:
        return self.workspace_skills if self.permits("Skill") else ()

    def keeps_from_model(self, skill: Skill) -> bool:
        return skill.front_matter.get("disable-model-invocation") is True

    def loads_for_prompt(self, skill: Skill, prompt: str) -> bool:
        # Pi trims the prompt, and only a space ends the skill's name.
        command = prompt.strip().partition(" ")[0]
        return self.permits("Skill") and command == f"/skill:{skill.name}"

    def call_timeout(self, call: "ToolCall") -> float:
        # Pi's calls give their timeout in seconds, and not in milliseconds.
        return super().call_timeout(call) * 1000

    def tool_programs(self) -> tuple[str, ...]:
        if "Grep" in (self.allowed_tools or ()):
            return ("rg",)
        return ()

    def launch(self, turn: Turn) -> Launch:
        return Launch(
            argv=tuple(self._argv(turn)),
            env=self._variables(turn),
            files=self._files(turn),
            stdin=turn.prompt.encode(),
            enforces_caps=True,
        )

    def _argv(self, turn: Turn) -> list[str]:
        argv = [turn.program, "--mode", "json"]
        argv += ["--thinking", self.thinking_level]
        argv += ["-e", str(turn.home / _HOOKS_FILE)]
        argv += ["--no-skills", "--no-context-files"]
        argv += _workspace_flags(turn)
        argv += as_flags({"--model": turn.model, "--session": turn.session_id})
        if self.permits("Skill"):
            for folder in turn.skill_folders:
                argv += ["--skill", str(folder)]
        if self.system_prompt:
            flag = "--system-prompt" if self.system_prompt_mode == "replace" else "--append-system-prompt"
            argv += [flag, str(turn.home / _PROMPT_FILE)]
        return argv + self._tool_flags()

    def _tool_flags(self) -> list[str]:
        if self.allowed_tools is None and not self.disallowed_tools:
            return []
        candidates = _DEFAULT_TOOLS if self.allowed_tools is None else self.allowed_tools
        names = [name for name in candidates if self.permits(name)]
        for server in self.unlisted_servers():
            names.append(f"mcp__{server}")
        offered = self.native_tools(names) + _mcp_tool_names(names)
        flags = ["--no-tools"]
        if offered:
            flags = ["--tools", ",".join(offered)]
        denied = _mcp_tool_names(self.disallowed_tools)
        if self.server_names and denied:
            flags += ["--exclude-tools", ",".join(denied)]
        return flags

    def _variables(self, turn: Turn) -> dict[str, str]:
        variables = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"} | self.key_variable(turn)
        if bedrock := self.bedrock_variables(turn):
            # The gateway speaks no HTTP/2.
            variables |= bedrock | {"AWS_BEDROCK_FORCE_HTTP1": "1"}
        return variables

    def _hooks(self, turn: Turn) -> str:
        is_replay = turn.replays_version_1
        return hooks.with_settings(
            "pi.mjs",
            turn,
            servers=turn.server_names,
            roots=[str(root) for root in turn.roots],
            contextNames=("AGENTS.md", "CLAUDE.md") if is_replay else _CONTEXT_FILES,
            skillPlaces=self.skill_places(),
            promptPlaces=() if is_replay else (".pi/prompts",),
            replaysVersion1=is_replay,
        )

    def _files(self, turn: Turn) -> dict[str, str]:
        files = {_HOOKS_FILE: self._hooks(turn)}
        provider, address = self.endpoint(turn)
        if address:
            providers = {provider: self._provider_config(turn, provider, address)}
            files[f"{_CONFIG}/models.json"] = orjson.dumps({"providers": providers}).decode()
        if self.system_prompt:
            files[_PROMPT_FILE] = self.system_prompt
        if turn.server_names:
            servers = {}
            for name, settings in self.server_settings(turn).items():
                servers[name] = settings | {"exposure": "direct"}
            files[f"{_CONFIG}/mcp.json"] = orjson.dumps({"mcpServers": servers}).decode()
        return files

    def _provider_config(self, turn: Turn, provider: str, address: str) -> dict[str, object]:
        api = self.undeclared_api(turn)
        if provider == "google" or api == "gemini":
            address += "/v1beta"
        bearer = turn.route is not None and turn.route.bearer and turn.route.protocol == "anthropic"
        config: dict[str, object] = {"baseUrl": address, "authHeader": bearer}
        if api and turn.route:
            _, _, model = (turn.model or "").partition("/")
            # Many servers refuse a thinking level, so one is sent only if the task chose it.
            entry = {"id": model, "reasoning": self.thinking_level not in ("off", "medium")}
            config |= {"api": _API_NAMES[api], "apiKey": turn.route.key, "models": [entry]}
        return config


def _workspace_flags(turn: Turn) -> list[str]:
    """Whether the workspace's `.pi` folder loads, as it does for a user who trusts their checkout."""
    if turn.replays_version_1:
        flags = ["--no-extensions", "--no-prompt-templates"]
        if turn.server_names:
            flags += ["--extension", "builtin:mcp"]
        return flags
    if _is_old(turn.version):
        return []  # It trusts every folder.
    return ["--approve"]


def _is_old(version: str | None) -> bool:
    return version is not None and version.startswith("0.")


def _mcp_tool_names(names: Iterable[str] | None) -> list[str]:
    """The MCP tools in a tool list, as Pi spells them."""
    return [f"mcp__{server}__{tool}".replace("-", "_") for server, tool in mcp_tools(names)]
