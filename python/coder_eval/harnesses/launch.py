"""What an adapter is told about a turn, and the launch that it describes in return."""

import json
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import Factory, frozen

from coder_eval.harnesses.mcp import McpServer, RemoteMcpServer
from coder_eval.providers.routes import Route
from coder_eval.spec.judging import Backend

if TYPE_CHECKING:
    from coder_eval.providers.models import Image

CAP_MESSAGE = "coder-eval: tool call cap reached"
"""What a hook answers to a call that it blocks. The ledger recognises a blocked call by this text."""


@frozen(kw_only=True)
class Turn:
    """All that an adapter is told. Paths are as the agent's process sees them."""

    prompt: str
    images: "tuple[Image, ...]" = ()
    """Images to send before the prompt. Only a judge that runs on a login has any."""
    program: str
    version: str | None
    model: str | None
    """The agent's model as its backend names it, from `Agent.model_id`."""
    backend: Backend = "direct"
    env: Mapping[str, str]
    """The host's variables, to read settings from. The process gets only those that the launch passes on."""
    workspace: Path
    home: Path
    in_container: bool = False
    route: Route | None
    """The model's address and key, or None when the harness is to use its own login."""
    upstream_url: str | None = None
    """The provider's address behind the gateway. Some CLIs use extra features of their own vendor's API."""
    session_id: str | None
    """The conversation to continue, as the previous turn's stream named it."""
    max_turns: int | None
    max_tool_calls: int | None
    """How many more calls the main thread may make. It can be 0."""
    skills: Path | None
    """A folder of `<name>/SKILL.md` from all the plugins, or None for a contract with `PLUGINS`."""
    plugins: tuple[Path, ...]
    """The folder of each plugin."""
    skill_folders: tuple[Path, ...] = ()
    """The same skills as `skills`, in folders of `<name>/SKILL.md` that are still inside their plugins."""
    checkout: Path | None = None
    """A repository in a subfolder of the workspace, whose instructions and skills are to load as the root's would."""
    checkout_skills: tuple[Path, ...] = ()
    """The folder of each skill that the checkout has for this harness."""
    instruction_files: frozenset[Path] = frozenset()
    """The files at the top of `roots` that some harness reads as instructions, such as `AGENTS.md`."""
    is_first: bool = True
    """No earlier turn can have changed the workspace."""
    replays_version_1: bool = False
    """The turn is answered from a recording of format version 1, so its requests must match that release's."""
    mcp_servers: Mapping[str, McpServer]
    """Each server runs a script that holds its arguments and variables, so none has text that needs escaping."""
    remote_servers: Mapping[str, RemoteMcpServer] = Factory(dict)
    """The MCP servers at a URL, with the host's values in their headers. Each uses one of `Agent.mcp_transports`."""

    @property
    def server_names(self) -> list[str]:
        return [*self.mcp_servers, *self.remote_servers]

    @property
    def roots(self) -> tuple[Path, ...]:
        """The folders whose instructions and skills are to load."""
        if self.checkout:
            return self.workspace, self.checkout
        return (self.workspace,)

    def first_file(self, root: Path, *names: str) -> Path | None:
        """The first of these instruction files that one of `roots` has."""
        for name in names:
            if root / name in self.instruction_files:
                return root / name
        return None


@frozen(kw_only=True)
class Launch:
    """The process that works on one turn."""

    argv: tuple[str, ...]
    env: Mapping[str, str] = Factory(dict)
    files: Mapping[str, str] = Factory(dict)
    """Text files to write before the start, by their path in the agent's home."""
    links: Mapping[str, Path] = Factory(dict)
    """Symbolic links to make before the start, by their path in the agent's home."""
    readable: tuple[Path, ...] = ()
    """Paths of the host that the process may read."""
    script: str = ""
    """The shell text in `argv` that the task's author wrote. The process gets the host variables that it names."""
    stdin: bytes = b""
    respond: Callable[[dict[str, Any]], bytes] | None = None
    """Answers each line that the dialect marks as a control line. With it, stdin stays open until the turn ends."""
    stdout_to_file: bool = False
    """True for a CLI that exits without draining a pipe."""
    interrupt: signal.Signals | Callable[[], bytes] = signal.SIGTERM
    """How to ask for a stop that keeps the record: a signal, or bytes for stdin."""
    enforces_caps: bool = False
    """The CLI stops itself at the tool and turn caps, so it gets a moment to report its usage before an interrupt."""
    background_seconds: float = 0.0
    """How long the CLI may wait for a background command once it has finished speaking."""
    helpers: int = 0
    """How many child processes, apart from MCP servers, live as long as the CLI. No tool call waits for those."""


def as_flags(values: Mapping[str, object]) -> list[str]:
    """Each flag and its value, leaving out the flags whose value is None."""
    words = []
    for flag, value in values.items():
        if value is not None:
            words += [flag, str(value)]
    return words


def as_variables(values: Mapping[str, object]) -> dict[str, str]:
    """Environment variables, leaving out those whose value is None."""
    return {name: str(value) for name, value in values.items() if value is not None}


def json_line(**message: Any) -> bytes:
    return json.dumps(message).encode() + b"\n"
