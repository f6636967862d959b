"""What a driver gives a trial: a workspace, and confined processes that work in it."""

import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal, Protocol

from attrs import Factory, frozen

from coder_eval.spec.network import Network
from coder_eval.spec.sandbox import Sandbox

Role = Literal["agent", "grader", "host"]

PROBE_SECONDS = 60

CLOCK_TICK_NS = 10_000_000
"""A file's times can lag the system's clock by this much."""

HOME_IN_CONTAINER = "/.wrk/home"
"""Where the agent of a container writes in `Box.home`. The host's path is in /tmp, which agents often empty."""
TESTS = "/tests"
VERIFIER_LOGS = "/logs/verifier"
"""Where a Harbor verifier has its tests, and where it writes its reward."""


@frozen(kw_only=True)
class Command:
    argv: tuple[str, ...]
    role: Role
    """The role decides the command's variables, its PATH and the paths that it can reach."""
    env: Mapping[str, str] = Factory(dict)
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    read_only_workspace: bool = False
    sealed: bool = False
    """A sealed grader runs the agent's code, so it can read neither the task's files nor the reference."""
    without_reference: bool = False
    """A grader that did not ask for the reference can read the task's other files only."""
    stdin: bool = False
    """Whether stdin is a pipe. Otherwise it is /dev/null."""
    stdout_to_file: bool = False
    """Whether stdout is a file, which `Process.read` follows."""
    script: str = ""
    """Authored shell text in `argv`. The command also gets the host variables that this names."""
    gateway_port: int | None = None
    """A loopback port of the host that must be reachable at the same address."""
    model_hosts: tuple[str, ...] = ()
    """Where an agent that does not use the gateway reaches its model. A limited network lets these through."""
    network_role: Role | None = None
    """Whose network the command has, if not that of its own role."""
    network: Network | None = None
    """A network in place of the role's. Only a container can give one."""

    @property
    def can_read_task_files(self) -> bool:
        """Whether the command may read the task's files, and is told where they are."""
        return self.role == "grader" and not self.sealed


def shell(script: str, role: Role, **more: Any) -> Command:
    return Command(argv=("sh", "-c", script), role=role, script=script, **more)


@frozen(kw_only=True)
class Output:
    exit_code: int | None
    """The exit code is None after a timeout."""
    stdout: str
    stderr: str
    truncated: bool
    duration_seconds: float


class Process(Protocol):
    @property
    def stderr(self) -> str:
        """The last part of stderr. It is read after the context of `Box.spawn` has ended."""

    async def read(self) -> bytes:
        """The next chunk of stdout. It is empty once the program has exited and its output has been read."""

    async def write(self, data: bytes) -> None: ...

    def close_stdin(self) -> None: ...

    def signal(self, number: signal.Signals) -> None:
        """Signals the program itself, not the wrapper that confines it."""

    def commands_running(self) -> int:
        """How many live descendants the program has."""

    async def wait(self) -> int: ...


@frozen(kw_only=True)
class Site:
    """What one trial's sandbox is told beyond its spec."""

    task_dir: Path | None = None
    reference: Path | None = None
    task_files: Path | None = None
    """A copy of the project that holds only what this task's graders may read. `task_dir` is inside it."""
    reference_places: tuple[Path, ...] = ()
    """Where the reference also lies among the files that graders may read."""
    path_variables: tuple[str, ...] = ()
    """The host's variables that the task's paths use. Every grading command gets them."""
    host_task_dir: Path | None = None
    """`TASK_DIR` for commands that run on the host, if it is not `task_dir`."""
    workspace: Path | None = None
    """Work in this folder, which is never emptied, in place of a temporary one."""
    populate: bool = True
    """Apply templates, stubs and environments. False when the workspace is evidence to grade."""
    restore: Callable[[Path, Path], None] | None = None
    """Without `populate`, this fills the workspace. Its arguments are `Box.workspace` and `Box.cwd`."""
    on_refusal: Callable[[Role, str, int], None] = lambda *_: None
    """Is told the host and port of each request that the network's policy refuses."""
    granted_files: Mapping[str, str] = Factory(dict)
    """The digests of the host's files that the task may read, on which what `prepare` makes depends."""
    prepared_key: str | None = None
    """Use this state from the cache, without a look at the task's templates."""
    keeps_leftovers: bool = False
    """What the agent leaves running lives on, for a Harbor verifier."""
    has_instructions: bool = False
    """Instruction files are put in the workspace, so the agent has to start there."""


class Differences(Protocol):
    """Knows where a workspace differs from its starting state, so that the rest of it needs no look."""

    @property
    def dependencies(self) -> Sequence[str]:
        """The workspace's folders that hold the prepared packages."""

    def changed(self) -> list[str]:
        """The topmost paths at which the two may differ now."""

    def put_back(self, path: str, root: Path) -> None:
        """Makes this path under `root` as it was at the start."""

    def repeat_in(self, workspace: Path, old_cwd: str, new_cwd: str) -> None:
        """Turns another freshly prepared workspace into the starting state."""


@frozen
class StartingState:
    """A copy of a workspace as the agent found it."""

    folder: Path
    is_whole: bool
    """False if it lacks what `pre_run` would have made."""
    is_rebuilt: bool
    """It was made anew, so what was installed in it may differ in paths and times."""
    differences: Differences | None = None
    """Only a task with `prepare` has them."""


class Box(Protocol):
    """One trial's sandbox. Leaving its context ends all its processes and deletes what it made."""

    isolation: str
    workspace: Path
    """The workspace's path on the host."""
    cwd: Path
    """The workspace as confined processes see it. Every other path is the same on both sides."""
    origins: list[tuple[str, str]]
    """The folders that were copied into the workspace, each with where it went."""
    start: StartingState | None
    """It is None until `save_start`."""
    opened_ns: int
    """When the box was opened, by the file system's clock. Older files in a named folder are the user's own."""

    @property
    def home(self) -> Path:
        """The agent's home. It lasts for the trial, and graders have another."""

    def spawn(self, command: Command) -> AbstractAsyncContextManager[Process]:
        """Leaving the context ends the program and all its descendants, and waits until they are gone."""

    async def run(self, command: Command, timeout: float, stdin: bytes = b"") -> Output:
        """Runs to the end with bounded output. A server that a `host` command starts lives until the box closes."""

    async def save_start(self, source: "Box", *, is_whole: bool = True) -> None:
        """Keeps the workspace of `source`, which may be this box, as `start`. No confined command can reach it."""

    def servers_running(self) -> bool:
        """Whether something that a `host` command started is still alive."""

    async def cli_log(self) -> bytes:
        """The `record_cli` stubs' calls as JSON lines, which the agent cannot erase."""


@frozen(kw_only=True)
class Host:
    """What a run tells its drivers."""

    scratch: Path
    """The real path of a private folder that the executor deletes, after a hard kill too."""
    env: Mapping[str, str]
    project: Path
    """The project's root. Commands read only the parts of it that a task grants."""
    snapshot: Path
    """The folder that holds the run's copies of the plan's inputs."""
    hidden: tuple[Path, ...]
    """The plan, run directories and credential files. Neither agents nor graders may read them."""
    private: tuple[Path, ...] = ()
    """Task files, references and datasets. They stay hidden from an agent that is granted a folder around them."""
    provider_keys: frozenset[str] = frozenset()
    """The variables that hold a provider's key. A grader gets one only by a grant, or as `$NAME`."""
    note: Callable[[str], None] = lambda _: None
    """Tells the user of something slow, such as an image's build."""


class Driver(Protocol):
    """Opens sandboxes of one kind. A run makes each driver once."""

    def __init__(self, host: Host) -> None: ...

    async def preflight(self, spec: Sandbox) -> str:
        """Proves that this spec can be confined here, and returns the kind of isolation. Raises `BadInput`."""

    async def probe(self, spec: Sandbox, argv: Sequence[str]) -> Output:
        """Runs a program as an agent would be run, but in an empty workspace, to ask for its version."""

    def open(self, spec: Sandbox, site: Site) -> AbstractAsyncContextManager[Box]:
        """Raises `Fault` when the workspace cannot be prepared."""

    async def close(self) -> None: ...
