"""Claude Code."""

import signal
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import orjson
from pydantic import Field

from coder_eval.harnesses.adapters import claude_routes
from coder_eval.harnesses.adapters.claude_control import ControlClient
from coder_eval.harnesses.adapters.claude_options import SdkOptions
from coder_eval.harnesses.base import Agent, Refusal, Skill
from coder_eval.harnesses.contract import TOOLS, Contract, Feature
from coder_eval.harnesses.launch import Launch, Turn, as_flags, json_line
from coder_eval.harnesses.skills import slash_command
from coder_eval.providers.router import Router
from coder_eval.providers.routes import vendor_address
from coder_eval.spec.base import InputPath
from coder_eval.spec.providers import Api

Json = dict[str, Any]

_OTHER_TOOLS = (
    "CronCreate",
    "CronDelete",
    "CronList",
    "EnterPlanMode",
    "EnterWorktree",
    "ExitPlanMode",
    "ExitWorktree",
    "ListAgents",
    "Monitor",
    "MultiEdit",
    "ReportFindings",
    "ScheduleWakeup",
    "SendMessage",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "TaskStop",
    "TaskUpdate",
    "ToolSearch",
    "Workflow",
)
"""Claude Code's tools beyond the canonical ones."""

_EQUIVALENT_TOOLS = {"Bash": "Monitor", "Agent": "Workflow"}
"""Each of these tools has another that gives the same capability, so denying the first removes both."""

_SETTINGS_FILE = ".launch/settings.json"
_PROMPT_FILE = ".launch/prompt.md"
_MCP_FILE = ".launch/mcp.json"
_BACKGROUND_SECONDS = 600
"""How long `claude -p` waits for background work once the model has finished."""
_MEMORY_FILES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/**")

_DEFAULT_SETTINGS: Json = {
    # WebFetch would otherwise tell Anthropic each domain that it visits.
    "skipWebFetchPreflight": True,
    # Auto mode would fail a plan in which a command was refused.
    "useAutoModeDuringPlan": False,
}
_FIXED_VARIABLES = {
    # Without this, root may not run unattended.
    "IS_SANDBOX": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    # A model that the provider refuses must fail the trial, and not be swapped for another.
    "CLAUDE_CODE_DISABLE_MODEL_ACCESS_FALLBACK": "1",
    # A login would bring the account's connectors with it.
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
    # The usual 10 retries spend three minutes on a bad key.
    "CLAUDE_CODE_MAX_RETRIES": "4",
}


class ClaudeCode(Agent):
    """Anthropic's Claude Code."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature),
        tools={
            **{name: (name,) for name in TOOLS + _OTHER_TOOLS},
            "Task": ("Agent",),
            "TodoWrite": ("TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList"),
        },
    )
    mcp_transports: ClassVar[tuple[str, ...]] = ("http", "sse")
    dialect: ClassVar[str] = "claude-code"
    program: ClassVar[str | None] = "claude"
    install: ClassVar[str | None] = "npm install -g @anthropic-ai/claude-code"
    logins: ClassVar[Mapping[str, str]] = {
        ".claude/.credentials.json": "${CLAUDE_CONFIG_DIR:-~/.claude}/.credentials.json"
    }
    login_variables: ClassVar[tuple[str, ...]] = ("CLAUDE_CODE_OAUTH_TOKEN",)
    follows_backend: ClassVar[bool] = True
    apis: ClassVar[tuple[Api, ...]] = ("anthropic",)
    instruction_names: ClassVar[tuple[str, ...]] = ("CLAUDE.md", ".claude/CLAUDE.md")
    workspace_skills: ClassVar[tuple[str, ...]] = (".claude/skills",)

    claude_settings: dict[str, Any] | InputPath | None = Field(None, description="Settings, or a JSON file of them.")
    setting_sources: tuple[Literal["user", "project", "local"], ...] | None = Field(
        None, description="Which of the workspace's settings and `CLAUDE.md` load. Null means `[project]`."
    )
    sdk_options: SdkOptions = Field(SdkOptions(), description="Effort, thinking and the like.")
    context_window: int | None = Field(
        None, ge=100_000, le=1_000_000, description="The number of tokens at which the agent compacts its context."
    )

    def provider(self) -> str:
        return "anthropic"

    def model_id(self, router: Router) -> str | None:
        return claude_routes.model_id(self.target(router))

    def login_entry(self, names: Sequence[str]) -> str:
        """The same file holds the user's logins to MCP servers."""
        return "claudeAiOauth"

    def setting_variables(self) -> tuple[str, ...]:
        return claude_routes.SETTING_VARIABLES

    def knows_tool(self, name: str) -> bool:
        """A tool list may also hold Claude Code's rules, such as `Bash(git *)`, and the tools of any MCP server."""
        if name.startswith("mcp__"):
            return True
        if name.endswith(")"):
            name = _tool_of(name)
        return super().knows_tool(name)

    def refusals(self) -> list[Refusal]:
        refusals = super().refusals()
        if "user" in (self.setting_sources or ()):
            refusals.append(("setting_sources", "your own settings never reach a trial; put them in `claude_settings`"))
        try:
            settings = self._authored_settings()
        except (OSError, ValueError) as error:
            refusals.append(("claude_settings", f"this is not a JSON file of settings: {error}"))
            return refusals
        if self.context_window and "autoCompactWindow" in settings:
            refusals.append(("context_window", "`claude_settings` sets `autoCompactWindow` too; keep one of them"))
        return refusals

    def skill_places(self) -> tuple[str, ...]:
        return self.workspace_skills if "project" in self._sources() else ()

    def reads_instructions(self) -> bool:
        return "project" in self._sources()

    def keeps_from_model(self, skill: Skill) -> bool:
        return skill.says("disable-model-invocation", True)

    def loads_for_prompt(self, skill: Skill, prompt: str) -> bool:
        if skill.says("user-invocable", False):
            return False
        commands = [skill.name, skill.folder]
        if skill.plugin:
            commands = [skill.name, f"{skill.plugin}:{skill.name}", f"{skill.plugin}:{skill.folder}"]
        return slash_command(prompt) in commands

    def _sources(self) -> tuple[str, ...]:
        return ("project",) if self.setting_sources is None else self.setting_sources

    def launch(self, turn: Turn) -> Launch:
        mode = self._cli_permission_mode()
        argv = [turn.program, "-p"]
        argv += ["--input-format", "stream-json"]
        argv += ["--output-format", "stream-json"]
        argv += ["--verbose", "--include-partial-messages", "--include-hook-events"]
        argv += ["--permission-prompt-tool", "stdio"]
        argv += ["--permission-mode", mode]
        links = self._checkout_links(turn)
        sources = ("user", *self._sources()) if links else self._sources()
        argv.append("--setting-sources=" + ",".join(sources))
        argv += as_flags({"--model": turn.model, "--max-turns": turn.max_turns, "--resume": turn.session_id})

        files = {_SETTINGS_FILE: orjson.dumps(self._settings(turn)).decode()}
        argv.append(f"--settings={turn.home / _SETTINGS_FILE}")
        if self.system_prompt:
            files[_PROMPT_FILE] = self.system_prompt
            flag = "--system-prompt-file" if self.system_prompt_mode == "replace" else "--append-system-prompt-file"
            argv.append(f"{flag}={turn.home / _PROMPT_FILE}")
        if turn.server_names:
            files[_MCP_FILE] = orjson.dumps({"mcpServers": self.server_settings(turn)}).decode()
            argv.append(f"--mcp-config={turn.home / _MCP_FILE}")
        for plugin in turn.plugins:
            argv.append(f"--plugin-dir={plugin}")
        argv += self._allow_flags(mode)
        argv += self._deny_flags(turn)
        argv += self.sdk_options.flags()
        if self.mcp_mocks is not None and not self.sdk_options.strict_mcp_config:
            argv.append("--strict-mcp-config")

        env = (
            _FIXED_VARIABLES
            | claude_routes.variables(turn)
            | _first_party_variables(turn)
            | self.sdk_options.variables()
        )
        if turn.checkout and "project" in self._sources():
            argv.append(f"--add-dir={turn.checkout}")
            env["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"

        client = ControlClient(turn=turn, max_tool_calls=turn.max_tool_calls, unattended=mode == "bypassPermissions")
        prompt = json_line(type="user", message={"role": "user", "content": _content(turn)})
        return Launch(
            argv=tuple(argv),
            env=env,
            files=files,
            links=links,
            stdin=client.initialize() + prompt,
            respond=client.respond,
            interrupt=signal.SIGINT,
            enforces_caps=True,
            background_seconds=0 if turn.replays_version_1 else _BACKGROUND_SECONDS,
        )

    def _checkout_links(self, turn: Turn) -> dict[str, Path]:
        """The CLI falls back on `AGENTS.md`, but not in an added folder, so the home links to that file."""
        if not turn.checkout or "project" not in self._sources():
            return {}
        file = turn.first_file(turn.checkout, "CLAUDE.md", "AGENTS.md")
        if file and file.name == "AGENTS.md":
            return {".claude/CLAUDE.md": file}
        return {}

    def _cli_permission_mode(self) -> str:
        if self.permission_mode in ("plan", "default"):
            return self.permission_mode
        for name in self.allowed_tools or ():
            if name not in self.contract.tools:
                # An allowed rule narrows a tool only in a mode that refuses whatever is not approved.
                return "dontAsk"
        return "bypassPermissions"

    def _allow_flags(self, mode: str) -> list[str]:
        if self.allowed is None:
            return []
        tools = self.native_tools(map(_tool_of, self.allowed))
        flags = ["--tools=" + ",".join(tools)]
        if self.allowed and mode in ("dontAsk", "default"):
            for rule in self._rules(self.allowed):
                flags.append(f"--allowedTools={rule}")
            for server in self.unlisted_servers():
                flags.append(f"--allowedTools=mcp__{server}")
        return flags

    def _deny_flags(self, turn: Turn) -> list[str]:
        rules = self._rules(self.disallowed_tools or ())
        rules += [_EQUIVALENT_TOOLS[rule] for rule in rules if rule in _EQUIVALENT_TOOLS]
        if turn.replays_version_1:
            rules.append("ToolSearch")
        return [f"--disallowedTools={rule}" for rule in rules]

    def _rules(self, names: Iterable[str]) -> list[str]:
        """The entries of a tool list as Claude Code's permission rules."""
        rules: list[str] = []
        for name in names:
            rules += self.contract.tools.get(name, (name,))
        return rules

    def _authored_settings(self) -> Json:
        if not isinstance(self.claude_settings, str):
            return self.claude_settings or {}
        text = Path(self.claude_settings).read_text(encoding="utf-8-sig")
        settings = orjson.loads(text)
        if not isinstance(settings, dict):
            raise ValueError("it holds no object")
        return settings

    def _settings(self, turn: Turn) -> Json:
        settings = _DEFAULT_SETTINGS | self._authored_settings()
        excluded = list(settings.get("claudeMdExcludes", ()))
        for parent in turn.workspace.parents:
            for name in _MEMORY_FILES:
                excluded.append(str(parent / name))
        settings["claudeMdExcludes"] = excluded
        if self.context_window:
            settings["autoCompactWindow"] = self.context_window
        return settings


def _content(turn: Turn) -> str | list[Json]:
    if not turn.images:
        return turn.prompt
    blocks: list[Json] = []
    for image in turn.images:
        source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
        blocks.append({"type": "image", "source": source})
    return [*blocks, {"type": "text", "text": turn.prompt}]


def _tool_of(rule: str) -> str:
    """The tool that a rule is about: `Bash(git *)` gives `Bash`."""
    return rule.partition("(")[0]


def _first_party_variables(turn: Turn) -> dict[str, str]:
    """The CLI would treat the gateway as a third-party proxy, and omit its shared cache block and several betas."""
    if turn.upstream_url == vendor_address("anthropic", {}) and not turn.replays_version_1:
        return {"_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL": "1"}
    return {}
