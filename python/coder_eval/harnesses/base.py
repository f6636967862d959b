"""The base class of adapters.

An adapter is the keys of an `agent` block, a contract, and a function from a turn to a launch. It does no I/O.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from attrs import evolve
from pydantic import AliasChoices, Field, model_validator

from coder_eval.harnesses.contract import LIMITS, TOKEN_BUDGETS, TOOLS, Contract, Feature
from coder_eval.harnesses.launch import CAP_MESSAGE, Launch, Turn
from coder_eval.harnesses.mcp import (
    ALL_TOOLS,
    AnyMcpServer,
    McpMock,
    McpServer,
    RemoteMcpServer,
    ServerName,
    mcp_tools,
    tools_of_server,
)
from coder_eval.harnesses.skills import Skill
from coder_eval.providers.router import Router, Target
from coder_eval.providers.routes import KEY_VARIABLES, Route
from coder_eval.spec.base import InputPath, Spec
from coder_eval.spec.limits import RunLimits
from coder_eval.spec.providers import Api
from coder_eval.text import nearest

if TYPE_CHECKING:
    from coder_eval.records import ToolCall

__all__ = [
    "CAP_MESSAGE",
    "LIMITS",
    "TOKEN_BUDGETS",
    "Agent",
    "Contract",
    "Feature",
    "Instructions",
    "Launch",
    "McpServer",
    "Plugin",
    "Refusal",
    "RemoteMcpServer",
    "Skill",
    "Turn",
    "mcp_tools",
]

Refusal = tuple[str, str]
"""The key of a setting that cannot be honoured, and the reason with a way out."""


class Plugin(Spec):
    """A folder that holds `skills/<name>/SKILL.md`, or a single skill's own folder."""

    type: Literal["local"] = Field("local", description="Always `local`.")
    path: InputPath = Field(description="The folder. `$VAR` is expanded.")
    commit: str | None = Field(None, min_length=1, description="Take the folder from this commit, branch or tag.")
    parts_only: bool = Field(
        False, description="Copy only what a harness loads, such as skills and hooks, and the files that those name."
    )


class Instructions(Spec):
    """The text of an instruction file. The compiler puts this in place of a path."""

    text: str = Field(description="What the file holds.")


class Agent(Spec):
    """The keys that every harness shares."""

    contract: ClassVar[Contract]
    dialect: ClassVar[str] = "canonical"
    """The parser for the program's stdout."""
    program: ClassVar[str | None] = None
    """The program that must be on PATH. It is asked for its `--version` once a run."""
    install: ClassVar[str | None] = None
    """The command that installs the program, for `doctor` to suggest."""
    model_variable: ClassVar[str] = ""
    """The host variable that names the model when `agent.model` is null."""
    logins: ClassVar[Mapping[str, str]] = {}
    """Credential files: where each goes in the agent's home, and where the user keeps it.

    `~`, `$VAR` and `${VAR:-default}` expand. The files are copied in only when no variable holds a credential.
    """
    needs_credentials: ClassVar[bool] = True
    """The preflight refuses the agent if there is neither a key nor a login for its provider."""
    login_variables: ClassVar[tuple[str, ...]] = ()
    """Variables that hold a login. Like the files, they reach the agent only when there is no route."""
    follows_backend: ClassVar[bool] = False
    """The harness can be sent through a cloud or LiteLLM. Other harnesses always go direct."""
    apis: ClassVar[tuple[Api, ...]] = ()
    """The APIs that it can speak to a named provider, the best first. `turn.route.api` is the one that was chosen."""
    only_vendors: ClassVar[tuple[str, ...] | None] = None
    """If it is set, the compiler refuses a model that is neither from one of these vendors nor at a named provider."""
    mcp_transports: ClassVar[tuple[str, ...]] = ()
    """How the harness can reach an MCP server at a URL: `http`, `sse` or both. See `turn.remote_servers`."""
    may_be_silent: ClassVar[bool] = False
    """Exit code 0 completes a turn, even if no event says so."""
    relies_on_gateway: ClassVar[bool] = False
    """Only the gateway knows the agent's tokens, what it has loaded, and why a request failed."""
    workspace_skills: ClassVar[tuple[str, ...]] = ()
    """The folders of a workspace in which the harness looks for `<name>/SKILL.md`."""
    instruction_names: ClassVar[tuple[str, ...]] = ("AGENTS.md",)
    """The instruction files that it reads in a folder. `instructions` are placed under the first name."""
    managed_settings: ClassVar[str | None] = None
    """A folder of the machine's settings. The program fails to start if that folder is visible but unreadable."""
    memory_mb: ClassVar[int] = 200
    """About how much memory one running agent takes."""

    type: str = Field(description="The harness, which is the agent CLI to run.")
    model: str | None = Field(None, description="The model. With null, the backend or the harness chooses.")
    permission_mode: Literal["default", "acceptEdits", "plan", "bypassPermissions"] = Field(
        "acceptEdits", description="`acceptEdits` and `bypassPermissions` run unattended; `plan` is read-only."
    )
    allowed_tools: tuple[str, ...] | None = Field(
        None, description="Offer only these tools. Use Claude Code's names for them on every harness."
    )
    disallowed_tools: tuple[str, ...] | None = Field(
        None, description="Tools to remove. The lists of all layers are joined."
    )
    web_tools: bool = Field(
        True, description="`false` removes `WebSearch` and `WebFetch`, on harnesses that can remove tools."
    )
    plugins: tuple[Plugin, ...] | None = Field(None, description="The plugins or skills that the agent gets.")
    mcp_servers: dict[ServerName, AnyMcpServer] = Field({}, description="MCP servers by name.")
    mcp_mocks: dict[ServerName, McpMock] | None = Field(
        None, description="MCP servers with fixed replies, by name. With this key, plugins' own servers do not start."
    )
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], str] = Field(
        {},
        description="Environment variables for the agent and its commands, as literal text. Do not put secrets here.",
    )
    system_prompt: str | None = Field(None, description="Text to add to the harness's own system prompt.")
    system_prompt_mode: Literal["append", "replace"] = Field(
        "append", description="`replace` drops the harness's own system prompt."
    )
    instructions: Literal["repository", "none"] | Instructions | None = Field(
        None,
        description=(
            "The instruction file, such as `AGENTS.md`: `repository`, `none` or a path. It is given the name that "
            "the harness reads. Null leaves the workspace as it is."
        ),
    )
    ignore_patterns: tuple[str, ...] = Field(
        (),
        validation_alias=AliasChoices("ignore_patterns", "additional_ignore_patterns"),
        description="For an agent judge: paths to leave out of its copy of the workspace.",
    )

    @model_validator(mode="before")
    @classmethod
    def _remove_web_tools(cls, keys: Any) -> Any:
        """Unlike `disallowed_tools`, `web_tools` suits a task that may be run with any harness."""
        if not isinstance(keys, dict) or keys.get("web_tools") is not False:
            return keys
        removed = keys.get("disallowed_tools") or ()
        if Feature.DISALLOWED_TOOLS not in cls.contract.features or not isinstance(removed, list | tuple):
            return keys
        added = [tool for tool in ("WebSearch", "WebFetch") if tool not in removed]
        return keys | {"disallowed_tools": [*removed, *added]}

    def launch(self, turn: Turn) -> Launch | None:
        """The process that works on this turn, or None for an agent that runs no process."""
        return None

    # How the agent reaches its model.

    def provider(self) -> str | None:
        """Whose API the model is reached through: `anthropic`, `openai`, `google` or another name."""
        return None

    def target(self, router: Router) -> Target:
        """The model, and where it is reached."""
        model = self.model or router.env.get(self.model_variable) or None
        target = router.target(model, self.provider(), self.apis)
        if not self.follows_backend and target.backend != "direct":
            target = evolve(router, backend="direct").target(model, self.provider(), self.apis)
            return evolve(target, backend="direct")
        return target

    def route(self, router: Router) -> Route | None:
        """The model's address and credential. None when the harness is to use its own login."""
        return self.target(router).route()

    def model_id(self, router: Router) -> str | None:
        """The model as the harness is to be given it."""
        return self.target(router).model_id()

    def own_credentials(self, env: Mapping[str, str]) -> dict[str, str]:
        """The host variables that let the harness reach its model by itself, when there is no route."""
        return {name: env[name] for name in self.login_variables if env.get(name)}

    def login_entry(self, names: Sequence[str]) -> str | None:
        """Which of a credential file's keys holds this agent's login. None if the whole file is one provider's."""
        return None

    def login_rotates(self) -> bool:
        """Whether a refresh token works only once, so that only one trial at a time may have it."""
        return True

    def setting_variables(self) -> tuple[str, ...]:
        """The host variables that this adapter takes settings from. See `variables_read`."""
        return ()

    def variables_read(self) -> tuple[str, ...]:
        """The host variables whose values change how this agent behaves, so that reuse can notice a change.

        Providers' keys are left out, since a new key changes no result. The executor records the provider's address
        and the model by itself.
        """
        names = set(self.setting_variables())
        for server in (self.real_servers | self.remote_servers).values():
            names.update(server.variables_read())
        for keys in KEY_VARIABLES.values():
            names.difference_update(keys)
        return tuple(sorted(names))

    # What the tool lists leave on offer.

    @property
    def mocks(self) -> dict[str, McpMock]:
        """The mocks that this agent gets. Each replaces a server of the same name."""
        mocks = self.mcp_mocks or {}
        return {name: mock for name, mock in mocks.items() if self.plugins or not mock.needs_plugin}

    @property
    def server_names(self) -> tuple[str, ...]:
        """Every MCP server that the agent is given, real or mocked."""
        return tuple(dict.fromkeys([*self.mcp_servers, *self.mocks]))

    @property
    def real_servers(self) -> dict[str, McpServer]:
        """The servers that the harness starts, apart from mocks."""
        return {name: server for name, server in self._unmocked_servers() if isinstance(server, McpServer)}

    @property
    def remote_servers(self) -> dict[str, RemoteMcpServer]:
        return {name: server for name, server in self._unmocked_servers() if isinstance(server, RemoteMcpServer)}

    def resolved_remote_servers(self, host: Mapping[str, str]) -> dict[str, RemoteMcpServer]:
        """Raises `BadInput` if the host lacks a variable that a header names."""
        return {name: server.resolved(host) for name, server in self.remote_servers.items()}

    def _unmocked_servers(self) -> list[tuple[str, AnyMcpServer]]:
        return [(name, server) for name, server in self.mcp_servers.items() if name not in self.mocks]

    @property
    def allowed(self) -> tuple[str, ...] | None:
        """`allowed_tools`, and `Skill` if there are plugins: a skill that cannot be used would seem to do nothing."""
        if self.plugins and self.allowed_tools is not None:
            return (*self.allowed_tools, "Skill")
        return self.allowed_tools

    def permits(self, tool: str) -> bool:
        """Whether the tool lists leave this canonical tool on offer."""
        if tool in (self.disallowed_tools or ()):
            return False
        return self.allowed is None or tool in self.allowed

    def offers(self, native_tool: str) -> bool:
        """Whether the tool lists leave this native tool of the harness on offer."""
        if native_tool in self.native_tools(self.disallowed_tools):
            return False
        return self.allowed is None or native_tool in self.native_tools(self.allowed)

    def native_tools(self, names: Iterable[str] | None) -> list[str]:
        """The harness's native tools for these canonical ones, each once."""
        tools: list[str] = []
        for name in names or ():
            tools += self.contract.tools.get(name, ())
        return list(dict.fromkeys(tools))

    def unlisted_servers(self) -> list[str]:
        """The MCP servers that `allowed_tools` does not name. All their tools are on offer."""
        return [server for server in self.server_names if not tools_of_server(server, self.allowed_tools)]

    def remote_server_settings(self, server: RemoteMcpServer) -> dict[str, Any]:
        """An MCP server at a URL, in the harness's own terms."""
        return {"type": server.transport, "url": server.url, "headers": server.headers}

    def server_settings(self, turn: Turn) -> dict[str, dict[str, Any]]:
        """The settings of each MCP server, by its name."""
        servers = {name: server.model_dump() for name, server in turn.mcp_servers.items()}
        for name, remote in turn.remote_servers.items():
            servers[name] = self.remote_server_settings(remote)
        return servers

    def offered_servers(self, turn: Turn, *, allow_key: str, deny_key: str) -> dict[str, dict[str, Any]]:
        """The settings of each MCP server that the tool lists leave, with its own tool list under one of the keys."""
        servers = {}
        for name, settings in self.server_settings(turn).items():
            allowed = tools_of_server(name, self.allowed_tools)
            denied = tools_of_server(name, self.disallowed_tools)
            if ALL_TOOLS in denied:
                continue
            remaining = [tool for tool in allowed if tool not in denied]
            if not allowed or ALL_TOOLS in allowed:
                servers[name] = settings | {deny_key: denied}
            elif remaining:
                servers[name] = settings | {allow_key: remaining}
        return servers

    def knows_tool(self, name: str) -> bool:
        """Whether a tool list may hold this entry."""
        if name in TOOLS or name in self.contract.tools:
            return True
        return any(server in self.mcp_servers or server in (self.mcp_mocks or {}) for server, _ in mcp_tools([name]))

    # What the compiler and the preflight refuse.

    def refusals(self) -> list[Refusal]:
        """The settings that the contract's features allow, but that cannot be honoured with these values."""
        refusals = []
        for key in ("allowed_tools", "disallowed_tools"):
            for name in getattr(self, key) or ():
                if not self.knows_tool(name):
                    refusals.append((key, self._describe_unknown_tool(name)))
        for name, server in self.remote_servers.items():
            if Feature.MCP_SERVERS in self.contract.features and server.transport not in self.mcp_transports:
                problem = f"harness `{self.type}` cannot reach the MCP server `{name}` over `{server.transport}`"
                refusals.append(("mcp_servers", f"{problem}; choose another harness, such as `claude-code`"))
        if self.system_prompt_mode == "replace" and not self.system_prompt:
            refusals.append(("system_prompt_mode", "`replace` needs a `system_prompt`; write one, or use `append`"))
        if self.instructions not in (None, "none") and not self.reads_instructions():
            problem = f"harness `{self.type}` reads no instruction file with these settings"
            refusals.append(("instructions", f"{problem}; use `system_prompt_file`"))
        return refusals

    def _describe_unknown_tool(self, name: str) -> str:
        problem = f"harness `{self.type}` has no tool `{name}`"
        meant = nearest(name, [*TOOLS, *self.contract.tools])
        if meant:
            return f"{problem}; did you mean `{meant}`?"
        return f"{problem}; use {', '.join(TOOLS)}"

    def limit_refusals(self, limits: RunLimits) -> list[Refusal]:
        """The keys of `run_limits` that cannot be honoured with these settings."""
        return []

    def refusal_at(self, version: str | None) -> str | None:
        """Why this version of the program cannot honour these settings, with the way out."""
        return None

    def tool_programs(self) -> tuple[str, ...]:
        """The programs that its tools run, and that it tries to download if they are not on PATH."""
        return ()

    def library_version(self) -> str | None:
        """The version of a harness that is a library and not a program. Raises `BadInput` if it is not installed."""
        return None

    # What a harness's stream does not tell.

    def skips(self, skill: Skill) -> str | None:
        """Why the harness would silently skip this skill, worded as what to change. None if the skill loads."""
        return None

    def keeps_from_model(self, skill: Skill) -> bool:
        """Whether the skill is marked so that only a prompt, and not the model, may load it."""
        return False

    def loads_for_prompt(self, skill: Skill, prompt: str) -> bool:
        """Whether the harness gives the model this skill's text because the prompt calls it, with no tool call."""
        return False

    def skill_places(self) -> tuple[str, ...]:
        """Those of `workspace_skills` that load with these settings."""
        return self.workspace_skills

    def reads_instructions(self) -> bool:
        """Whether the workspace's instruction files load with these settings."""
        return bool(self.instruction_names)

    def must_report_usage(self) -> bool:
        """Whether a turn without token counts is an error."""
        return False

    def lost_subagents(self, stderr: str) -> list[tuple[str, int | None]]:
        """The error and HTTP status that each sub-agent ended on, for a harness that keeps them out of its stream."""
        return []

    def call_timeout(self, call: "ToolCall") -> float:
        """The call's own timeout in seconds, or 0. The call does not count as stalled before then."""
        milliseconds = call.parameters.get("timeout")
        if isinstance(milliseconds, int | float):
            return milliseconds / 1000
        return 0
