"""OpenCode."""

from collections.abc import Mapping
from typing import Any, ClassVar

import orjson
from pydantic import Field

from coder_eval.harnesses.adapters import gates
from coder_eval.harnesses.adapters.any_provider import AnyProvider
from coder_eval.harnesses.base import Contract, Feature, Launch, Turn, flags, mcp_tools, variables

_FILES = ".coder-eval"
_API_PATHS = {"anthropic": "/v1", "google": "/v1beta"}
_SWITCHED_OFF = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "SHARE", "CLAUDE_CODE", "EXTERNAL_SKILLS")


class OpenCode(AnyProvider):
    """OpenCode. Its model is written `provider/model`."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS, Feature.DEFAULT_PERMISSIONS},
        tools={
            "Bash": ("bash",),
            "Read": ("read",),
            "Write": ("edit", "write", "apply_patch"),
            "Edit": ("edit", "write", "apply_patch"),
            "Glob": ("glob",),
            "Grep": ("grep",),
            "LS": ("list",),
            "Skill": ("skill",),
            "Agent": ("task",),
            "WebFetch": ("webfetch",),
            "WebSearch": ("websearch",),
            "TodoWrite": ("todowrite",),
            "TodoRead": ("todoread",),
        },
    )
    dialect: ClassVar[str] = "opencode"
    program: ClassVar[str | None] = "opencode"
    install: ClassVar[str | None] = "npm install -g opencode-ai"
    logins: ClassVar[Mapping[str, str]] = {
        ".local/share/opencode/auth.json": "${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json"
    }
    memory_mb: ClassVar[int] = 600

    variant: str | None = Field(None, description="The model's reasoning effort, such as `high`.")
    pure: bool = Field(True, description="`false` also loads the workspace's own OpenCode settings and plugins.")
    require_token_telemetry: bool = Field(True, description="A turn without token counts is an error.")

    def refusals(self) -> list[tuple[str, str]]:
        found = super().refusals()
        denied = self.disallowed_tools or ()
        if any(one in denied and self.permits(other) for one, other in (("Write", "Edit"), ("Edit", "Write"))):
            found.append(("disallowed_tools", "OpenCode has one switch for `Write` and `Edit`; list both or neither"))
        if self.model and not self.provider():
            found.append(("model", f"OpenCode needs the provider too; write `<provider>/{self.model}`"))
        return found

    def must_report_usage(self) -> bool:
        return self.require_token_telemetry

    def launch(self, turn: Turn) -> Launch:
        files = {"gate.js": gates.source("opencode.js"), "prompt.md": self.system_prompt or ""}
        switches = (*_SWITCHED_OFF, "PROJECT_CONFIG") if self.pure else _SWITCHED_OFF
        return Launch(
            argv=(
                # Without a title it pays another model for one.
                *(turn.program, "run", "--format", "json", "--auto", "--title", "coder-eval"),
                *flags({"--model": turn.model, "--session": turn.session_id, "--variant": self.variant}),
            ),
            env={
                "PWD": str(turn.workspace),
                "OPENCODE_CONFIG_CONTENT": orjson.dumps(self._config(turn)).decode(),
                "npm_config_offline": "true",  # with any plugin, it would first wait for an install
                **variables({"CODER_EVAL_VARIANT": self.variant}),
                **{f"OPENCODE_DISABLE_{name}": "1" for name in switches},
                **gates.caps(turn),
            },
            files={f"{_FILES}/{name}": text for name, text in files.items()},
            stdin=turn.prompt.encode(),
            stdout_to_file=True,
            holds_caps=True,
        )

    def _config(self, turn: Turn) -> dict[str, Any]:
        prompt, replaced = turn.home / _FILES / "prompt.md", self.system_prompt_mode == "replace"
        # Its own search for these also climbs into the parent folders, so it is turned off.
        own_skills = [turn.workspace / folder / "skills" for folder in (".opencode", ".agents", ".claude")]
        instructions = [turn.workspace / "AGENTS.md"] if self.pure else []
        if self.system_prompt and not replaced:
            instructions.append(prompt)
        return {
            # With no model named, it could pick its makers' free provider, which the user never chose.
            "disabled_providers": [] if self.model else ["opencode"],
            "snapshot": False,
            "share": "disabled",
            "plugin": [(turn.home / _FILES / "gate.js").as_uri()],
            "provider": self._provider(turn),
            "permission": self._permissions(),
            "instructions": list(map(str, instructions)),
            "agent": {"build": {"prompt": f"{{file:{prompt}}}"}} if replaced else {},
            "skills": {"paths": [str(path) for path in (*own_skills, turn.skills) if path]},
            "mcp": {
                name: {"type": "local", "command": [server.command, *server.args]}
                for name, server in turn.mcp_servers.items()
            },
        }

    def _permissions(self) -> dict[str, str]:
        """The last rule that matches decides."""
        rules = {}
        if self.allowed is not None:
            servers = [f"{server}_*" for server in self.unlisted_servers()]
            allowed = ("external_directory", "doom_loop", *self._own_names(self.allowed), *servers)
            rules = {"*": "deny"} | dict.fromkeys(allowed, "allow")
        denied = dict.fromkeys(self._own_names(self.disallowed_tools or ()), "deny")
        return {name: rule for name, rule in rules.items() if name not in denied} | denied

    def _own_names(self, names: tuple[str, ...]) -> list[str]:
        return [*self.native_tools(names), *map("_".join, mcp_tools(names))]

    def _provider(self, turn: Turn) -> dict[str, Any]:
        provider, address = self.endpoint(turn)
        options: dict[str, Any] = {"baseURL": address + _API_PATHS.get(provider, "")} if address else {}
        if route := turn.route:
            options["apiKey"] = route.key
            options["headers"] = {"Authorization": f"Bearer {route.key}"} if route.bearer else {}
        # A model outside its catalogue fails unless it is declared, and declaring one inside changes nothing.
        model = (turn.model or "").partition("/")[2]
        return {provider: {"options": options, "models": {model: {}} if model else {}}} if provider else {}
