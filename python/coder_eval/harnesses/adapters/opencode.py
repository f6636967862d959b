"""OpenCode."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import orjson
from pydantic import Field

from coder_eval.harnesses.adapters import hooks
from coder_eval.harnesses.adapters.any_provider import AnyProvider
from coder_eval.harnesses.base import Refusal
from coder_eval.harnesses.contract import Contract, Feature
from coder_eval.harnesses.launch import Launch, Turn, as_flags
from coder_eval.harnesses.mcp import mcp_tools

Json = dict[str, Any]

_HOOKS_FILE = ".launch/gate.js"
_PROMPT_FILE = ".launch/prompt.md"
_API_PATHS = {"anthropic": "/v1", "google": "/v1beta"}
_API_PACKAGES = {
    "anthropic": "@ai-sdk/anthropic",
    "openai-chat": "@ai-sdk/openai-compatible",
    "openai-responses": "@ai-sdk/openai",
    "gemini": "@ai-sdk/google",
}
_DISABLED_FEATURES = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "SHARE", "CLAUDE_CODE", "EXTERNAL_SKILLS")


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
    mcp_transports: ClassVar[tuple[str, ...]] = ("http", "sse")
    dialect: ClassVar[str] = "opencode"
    program: ClassVar[str | None] = "opencode"
    install: ClassVar[str | None] = "npm install -g opencode-ai"
    logins: ClassVar[Mapping[str, str]] = {
        ".local/share/opencode/auth.json": "${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json"
    }
    instruction_names: ClassVar[tuple[str, ...]] = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
    workspace_skills: ClassVar[tuple[str, ...]] = (".opencode/skills", ".agents/skills", ".claude/skills")
    memory_mb: ClassVar[int] = 600

    variant: str | None = Field(None, description="The model's reasoning effort, such as `high`.")
    pure: bool = Field(True, description="`false` also loads the workspace's own OpenCode settings and plugins.")
    require_token_telemetry: bool = Field(True, description="A turn without token counts is an error.")

    def refusals(self) -> list[Refusal]:
        refusals = super().refusals()
        denied = self.disallowed_tools or ()
        denies_only_write = "Write" in denied and self.permits("Edit")
        denies_only_edit = "Edit" in denied and self.permits("Write")
        if denies_only_write or denies_only_edit:
            reason = "OpenCode has one switch for `Write` and `Edit`; list both or neither"
            refusals.append(("disallowed_tools", reason))
        if self.model and not self.provider():
            refusals.append(("model", f"OpenCode needs the provider too; write `<provider>/{self.model}`"))
        return refusals

    def tool_programs(self) -> tuple[str, ...]:
        loads_skills = self.plugins and self.permits("Skill")
        if loads_skills or self.permits("Glob") or self.permits("Grep"):
            return ("rg",)
        return ()

    def must_report_usage(self) -> bool:
        return self.require_token_telemetry

    def launch(self, turn: Turn) -> Launch:
        argv = [turn.program, "run", "--format", "json", "--auto"]
        # Without a title, OpenCode pays another model to write one.
        argv += ["--title", "Session"]
        argv += as_flags({"--model": turn.model, "--session": turn.session_id, "--variant": self.variant})
        return Launch(
            argv=tuple(argv),
            env=self._variables(turn),
            files={
                _HOOKS_FILE: hooks.with_settings("opencode.js", turn, variant=self.variant),
                _PROMPT_FILE: self.system_prompt or "",
            },
            stdin=turn.prompt.encode(),
            stdout_to_file=True,
            enforces_caps=True,
        )

    def _variables(self, turn: Turn) -> dict[str, str]:
        variables = {
            "PWD": str(turn.workspace),
            "OPENCODE_CONFIG_CONTENT": orjson.dumps(self._config(turn)).decode(),
            # With any plugin, OpenCode would otherwise first wait for an install.
            "npm_config_offline": "true",
        }
        for feature in _DISABLED_FEATURES:
            variables[f"OPENCODE_DISABLE_{feature}"] = "1"
        if self.pure:
            variables["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
        if not turn.replays_version_1:
            # OpenCode gives a provider its usual headers and options only if it finds the key in the environment.
            variables |= self.key_variable(turn)
        return variables | self.bedrock_variables(turn)

    def _config(self, turn: Turn) -> Json:
        prompt_file = turn.home / _PROMPT_FILE
        instructions = [str(file) for file in self._instruction_files(turn)]
        agents = {}
        if self.system_prompt_mode == "replace":
            agents["build"] = {"prompt": f"{{file:{prompt_file}}}"}
        elif self.system_prompt:
            instructions.append(str(prompt_file))

        servers: dict[str, object] = {}
        for name, server in turn.mcp_servers.items():
            servers[name] = {"type": "local", "command": [server.command, *server.args]}
        for name, remote in turn.remote_servers.items():
            # It tries streamable HTTP, and then the older transport.
            servers[name] = {"type": "remote", "url": remote.url, "headers": remote.headers, "oauth": False}

        return {
            # With no model named, OpenCode could pick its own free provider, which the user never chose.
            "disabled_providers": [] if self.model else ["opencode"],
            "snapshot": False,
            "share": "disabled",
            "plugin": [(turn.home / _HOOKS_FILE).as_uri()],
            "provider": self._provider_config(turn),
            "permission": self._permissions(),
            "instructions": instructions,
            "agent": agents,
            "skills": {"paths": self._skill_folders(turn)},
            "mcp": servers,
        }

    def _instruction_files(self, turn: Turn) -> list[Path]:
        """OpenCode's own search climbs into the parent folders, so the files are listed explicitly."""
        if turn.replays_version_1:
            return [turn.workspace / "AGENTS.md"] if self.pure else []
        files = []
        for root in turn.roots:
            file = turn.first_file(root, "AGENTS.md", "CLAUDE.md", "CONTEXT.md")
            if file:
                files.append(file)
        return files

    def _skill_folders(self, turn: Turn) -> list[str]:
        """OpenCode's own search for skills is turned off, because it also climbs into the parent folders."""
        folders = [root / place for root in turn.roots for place in self.workspace_skills]
        return [str(folder) for folder in (*folders, *turn.skill_folders)]

    def _permissions(self) -> dict[str, str]:
        """The rules in order. The last one that matches a tool decides."""
        rules = {}
        if self.allowed is not None:
            rules = {"*": "deny", "external_directory": "allow", "doom_loop": "allow"}
            for name in self._permission_names(self.allowed):
                rules[name] = "allow"
            for server in self.unlisted_servers():
                rules[f"{server}_*"] = "allow"
        for name in self._permission_names(self.disallowed_tools or ()):
            # Removing an earlier rule for the name moves the denial to the end.
            rules.pop(name, None)
            rules[name] = "deny"
        return rules

    def _permission_names(self, tools: tuple[str, ...]) -> list[str]:
        names = self.native_tools(tools)
        for server, tool in mcp_tools(tools):
            names.append(f"{server}_{tool}")
        return list(dict.fromkeys(names))

    def _provider_config(self, turn: Turn) -> Json:
        provider, address = self.endpoint(turn)
        if not provider:
            return {}
        options: Json = {}
        if address:
            options["baseURL"] = address + _API_PATHS.get(turn.route.protocol if turn.route else provider, "")
        if turn.route:
            options["apiKey"] = turn.route.key
            options["headers"] = {}
            if turn.route.bearer:
                options["headers"]["Authorization"] = f"Bearer {turn.route.key}"
        # A model outside OpenCode's catalogue fails unless it is declared, and declaring one inside changes nothing.
        models: Json = {}
        _, _, model = (turn.model or "").partition("/")
        if model:
            models[model] = {}
        config: Json = {"options": options, "models": models}
        api = self.undeclared_api(turn)
        if api:
            config["npm"] = _API_PACKAGES[api]
        return {provider: config}
