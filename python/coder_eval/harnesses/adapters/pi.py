"""Pi, both the current one and 0.73, the last under its old package name."""

from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal

import orjson
from pydantic import Field

from coder_eval.harnesses.adapters import gates
from coder_eval.harnesses.adapters.any_provider import AnyProvider
from coder_eval.harnesses.base import Contract, Feature, Launch, Turn, flags, mcp_tools, variables
from coder_eval.records import ToolCall

_CONFIG = ".pi/agent"
_KEYS = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY", "google": "GEMINI_API_KEY"}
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
            "Skill": (),  # the model reads a skill's file
        },
    )
    dialect: ClassVar[str] = "pi"
    program: ClassVar[str | None] = "pi"
    install: ClassVar[str | None] = "npm install -g @earendil-works/pi-coding-agent"
    logins: ClassVar[Mapping[str, str]] = {f"{_CONFIG}/auth.json": "${PI_CODING_AGENT_DIR:-~/.pi/agent}/auth.json"}
    memory_mb: ClassVar[int] = 170

    thinking_level: Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"] = Field(
        "medium", description="How much the model thinks."
    )

    def refusals(self) -> list[tuple[str, str]]:
        found = super().refusals()
        if self.plugins and self.permits("Skill") and not self.permits("Read"):
            found.append(("plugins", "Pi uses a skill by reading its file; let the tool lists offer `Read`"))
        return found

    def call_timeout(self, call: ToolCall) -> float:
        return super().call_timeout(call) * 1000  # Pi's is in seconds

    def refusal_at(self, version: str | None) -> str | None:
        if (version or "").startswith("0.") and (self.mcp_servers or self.thinking_level == "max"):
            lacks = "MCP servers" if self.mcp_servers else "thinking level `max`"
            return f"Pi {version} has no {lacks}; install Pi 1.11 or later"
        return None

    def launch(self, turn: Turn) -> Launch:
        config, has_skills = turn.home / _CONFIG, self.permits("Skill")
        prompt_flag = "--system-prompt" if self.system_prompt_mode == "replace" else "--append-system-prompt"
        options = {
            "--model": turn.model,
            "--session": turn.session_id,
            "--skill": turn.skills if has_skills else None,
            "--extension": "builtin:mcp" if turn.mcp_servers else None,
            prompt_flag: config / "prompt.md" if self.system_prompt else None,
        }
        settings = {
            "PI_OFFLINE": 1,
            "PI_TELEMETRY": 0,
            "CODER_EVAL_NO_SKILLS": None if has_skills else 1,
            "CODER_EVAL_MCP_SERVERS": ",".join(turn.mcp_servers) or None,
        }
        key = {_KEYS[turn.route.protocol]: turn.route.key} if turn.route else {}
        return Launch(
            argv=(
                *(turn.program, "--mode", "json", "--thinking", self.thinking_level, "-e", f"{config}/gate.mjs"),
                *("--no-extensions", "--no-skills", "--no-context-files", "--no-prompt-templates"),
                *flags(options),
                *self._tool_flags(),
            ),
            env=variables(settings) | gates.caps(turn) | key,
            files={f"{_CONFIG}/{name}": text for name, text in self._files(turn)},
            stdin=turn.prompt.encode(),
            holds_caps=True,
        )

    def _files(self, turn: Turn) -> Iterator[tuple[str, str]]:
        yield "gate.mjs", gates.source("pi.mjs")  # as `.js`, Pi would load a compiler for it
        provider, address = self.endpoint(turn)
        if address:
            address += "/v1beta" if provider == "google" else ""
            settings = {"baseUrl": address, "authHeader": bool(turn.route and turn.route.bearer)}
            yield "models.json", orjson.dumps({"providers": {provider: settings}}).decode()
        if self.system_prompt:
            yield "prompt.md", self.system_prompt
        if turn.mcp_servers:
            servers = {name: {**each.model_dump(), "exposure": "direct"} for name, each in turn.mcp_servers.items()}
            yield "mcp.json", orjson.dumps({"mcpServers": servers}).decode()

    def _tool_flags(self) -> Iterator[str]:
        if self.allowed_tools is None and not self.disallowed_tools:
            return
        names = tuple(filter(self.permits, _DEFAULT_TOOLS if self.allowed_tools is None else self.allowed_tools))
        offered = [*self.native_tools(names), *_served((*names, *(f"mcp__{name}" for name in self.unlisted_servers())))]
        yield from ("--tools", ",".join(offered)) if offered else ("--no-tools",)
        if self.mcp_servers and (denied := _served(self.disallowed_tools or ())):
            yield from ("--exclude-tools", ",".join(denied))


def _served(names: tuple[str, ...]) -> list[str]:
    """The MCP tools among these, as Pi spells them."""
    return [f"mcp__{server}__{tool}".replace("-", "_") for server, tool in mcp_tools(names)]
