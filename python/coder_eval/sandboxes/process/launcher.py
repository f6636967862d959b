"""Running programs so that none of their descendants outlives its use, or the executor.

Each program runs under a supervisor, which also collects its output.
Supervisors are reused, so a command costs this process one message out and one back.
"""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Protocol

import anyio
from attrs import Factory, evolve, frozen

from coder_eval import _core
from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Output
from coder_eval.sandboxes.process.supervisor import ProcessesSurvived, Supervisor, SupervisorKilled, send

# The extension is imported from its own folder, so that nothing else of the package is loaded.
_SERVE_SUPERVISORS = """
import sys
sys.path[:] = [sys.argv[1]]
import _core
_core.serve_supervisors(float(sys.argv[2]))
"""
_STDIN = 0
_STDOUT = 1
_PIPE_BYTES = 1 << 16
_WIDE_PIPE_BYTES = 1 << 20
_STDERR_CHARS = 16_000
_FOLLOW_SECONDS = 0.02
_KILL_SECONDS = 30.0
_MAY_LINGER = "s"
"""The order that lets descendants outlive the program."""


@frozen
class ProcessSpec:
    argv: tuple[str, ...]
    env: Mapping[str, str]
    cwd: Path | str
    orders: tuple[str, ...] = ()
    """Further fields for the supervisor, as `process_spec.rs` reads them: Landlock rules and limits."""
    descriptors: Mapping[int, int] = Factory(dict)
    """Our descriptors, by the number that the program gets each under: 0, 1, or from 100 up."""
    wrappers: int = 0
    """How many processes stand between the supervisor and the program that is meant."""

    def encode(self) -> bytes:
        """The message's length, then its fields with NUL between them. A field's first letter says what it is."""
        fields = [f"a{argument}" for argument in self.argv]
        fields += [f"e{name}={value}" for name, value in self.env.items()]
        fields.append(f"d{self.cwd}")
        if "\0" in "".join(fields):
            raise Fault("sandbox_setup_error", "a command or one of its variables holds a NUL character")
        for number in self.descriptors:
            fields.append(f"f{number}")
        fields += self.orders
        body = os.fsencode("\0".join(fields))
        return len(body).to_bytes(4, sys.byteorder) + body


class ExitReporter(Protocol):
    """Tells how a program ended: a `Supervisor`, or its counterpart in a container."""

    pid: int
    output: Output | None

    async def wait(self) -> Output: ...


class Child:
    """A `Process` whose pipes are on this machine."""

    def __init__(self, supervisor: ExitReporter, wrappers: int, stdin: int | None, stdout: int, follow: bool) -> None:
        """With `follow`, `stdout` is a file that grows, and not a pipe."""
        self.postscript = ""
        """What the sandbox has to add to the program's stderr."""
        self._supervisor = supervisor
        self._wrappers = wrappers
        self._stdin = stdin
        self._stdout = stdout
        self._follow = follow
        self._offset = 0
        self._chunk_bytes = _PIPE_BYTES
        self._waiting = anyio.Lock(fast_acquire=True)
        self._writing = anyio.Lock(fast_acquire=True)
        self._output: Output | None = None

    @property
    def stderr(self) -> str:
        if self._output is None:
            return ""
        return self._output.stderr[-_STDERR_CHARS:] + self.postscript

    async def read(self) -> bytes:
        if self._follow:
            return await self._read_file()
        await anyio.wait_readable(self._stdout)
        chunk = os.read(self._stdout, self._chunk_bytes)
        if self._chunk_bytes == _PIPE_BYTES and len(chunk) == _PIPE_BYTES:
            self._widen_pipe()
        return chunk

    def _widen_pipe(self) -> None:
        """A user's pipes share an allowance, so only one that has filled up is widened."""
        if sys.platform == "linux":
            self._chunk_bytes = _WIDE_PIPE_BYTES
            with suppress(OSError):
                fcntl.fcntl(self._stdout, fcntl.F_SETPIPE_SZ, _WIDE_PIPE_BYTES)

    async def _read_file(self) -> bytes:
        await anyio.lowlevel.checkpoint()
        while True:
            had_ended = self._output is not None
            chunk = os.pread(self._stdout, _WIDE_PIPE_BYTES, self._offset)
            self._offset += len(chunk)
            if chunk or had_ended:
                return chunk
            with anyio.move_on_after(_FOLLOW_SECONDS):
                await self.wait()

    async def write(self, data: bytes) -> None:
        """What a program will not read is dropped."""
        rest = memoryview(data)
        async with self._writing:
            with suppress(BrokenPipeError, anyio.ClosedResourceError):
                while rest and self._stdin is not None:
                    try:
                        written = os.write(self._stdin, rest)
                        rest = rest[written:]
                    except BlockingIOError:
                        await anyio.wait_writable(self._stdin)

    def close_stdin(self) -> None:
        if self._stdin is not None:
            anyio.notify_closing(self._stdin)
            os.close(self._stdin)
            self._stdin = None

    def signal(self, number: signal.Signals) -> None:
        processes = self._processes()
        if processes:
            with suppress(ProcessLookupError):
                os.kill(processes[0], number)

    def commands_running(self) -> int:
        descendants = self._processes()[1:]
        return len(descendants)

    async def wait(self) -> int:
        async with self._waiting:
            if self._output is None:
                self._output = await self._supervisor.wait()
        return self._output.exit_code or 0

    def detach(self) -> None:
        """Takes the program's output for good, since the supervisor may go on to run another program."""
        self._output = self._supervisor.output
        if self._output is None:
            self._output = Output(exit_code=-1, stdout="", stderr="", truncated=False, duration_seconds=0.0)

    def _processes(self) -> list[int]:
        """The program first, then its descendants."""
        if self._output is not None:
            return []
        return _core.descendants(self._supervisor.pid)[self._wrappers :]


def _start_fork_server(kill_seconds: float) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    """The server ends when the socket is closed."""
    control, remote_end = socket.socketpair()
    control.setblocking(False)
    library_paths = {name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")}
    core_folder = os.path.dirname(_core.__file__)
    with remote_end:
        server = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _SERVE_SUPERVISORS, core_folder, str(kill_seconds)],
            stdin=remote_end.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=library_paths,
            start_new_session=True,
        )
    return control, server


_server_outside: tuple[socket.socket, subprocess.Popen[bytes]] | None = None


def keep_a_server_outside() -> None:
    """Call this before the process enters a user namespace, where `ssh` would distrust the system's settings."""
    global _server_outside
    _server_outside = _start_fork_server(_KILL_SECONDS)


def launcher_outside() -> "Launcher | None":
    """Starts programs outside the namespace that this process has entered, if it has. They see none of its mounts."""
    if _server_outside is None:
        return None
    control, _ = _server_outside
    return Launcher(control=control.dup())


class Launcher:
    """Starts programs under supervisors. A run makes one launcher for each driver."""

    def __init__(self, kill_seconds: float = _KILL_SECONDS, control: socket.socket | None = None) -> None:
        """A process that is still there `kill_seconds` after it was killed is a `Fault`.

        `control` leads to a fork server that is already running.
        """
        self._idle: list[Supervisor] = []
        self._control_lock = anyio.Lock(fast_acquire=True)
        self._fork_server: subprocess.Popen[bytes] | None = None
        if control is None:
            control, self._fork_server = _start_fork_server(kill_seconds)
        self._control = control

    async def run(
        self, spec: ProcessSpec, timeout: float, stdin: bytes = b"", servers: list[Supervisor] | None = None
    ) -> Output:
        """With `servers`, descendants may outlive the program, and their supervisor is added to that list."""
        if servers is not None:
            spec = evolve(spec, orders=(*spec.orders, _MAY_LINGER))
        if not stdin:
            return await self._run(spec, timeout, servers)
        with tempfile.TemporaryFile() as file:
            file.write(stdin)
            file.seek(0)
            descriptors = {**spec.descriptors, _STDIN: file.fileno()}
            return await self._run(evolve(spec, descriptors=descriptors), timeout, servers)

    async def _run(self, spec: ProcessSpec, timeout: float, servers: list[Supervisor] | None) -> Output:
        message = spec.encode()
        supervisor = await self._acquire()
        try:
            await supervisor.start(message, spec.descriptors.values())
            with anyio.move_on_after(timeout):
                return await supervisor.wait()
        finally:
            is_lingering = supervisor.output is not None and not supervisor.reusable
            if servers is not None and is_lingering:
                servers.append(supervisor)
            else:
                await self._release(supervisor)
        if supervisor.output is None:
            raise supervisor.fault or SupervisorKilled()
        return evolve(supervisor.output, exit_code=None)

    @asynccontextmanager
    async def spawn(
        self, spec: ProcessSpec, *, stdin: bool = False, stdout_in: Path | None = None
    ) -> AsyncIterator[Child]:
        """With `stdout_in`, stdout is a nameless file in that folder.

        Leaving the context ends the program and its descendants, and raises `Fault` unless they are known to be gone.
        """
        supervisor = await self._acquire()
        with ExitStack() as our_ends:
            child = None
            try:
                child = await _start_child(supervisor, spec, stdin, stdout_in, our_ends)
                yield child
            finally:
                try:
                    await self._release(supervisor)
                finally:
                    if child:
                        child.detach()
        if supervisor.output is None and supervisor.fault is None:
            raise SupervisorKilled

    async def close(self) -> None:
        for supervisor in self._idle:
            supervisor.channel.close()
        self._control.close()
        if self._fork_server:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._fork_server.wait)

    async def _acquire(self) -> Supervisor:
        if self._idle:
            return self._idle.pop()
        channel, remote_end = socket.socketpair()
        channel.setblocking(False)
        supervisor = Supervisor(channel)
        try:
            with remote_end:
                async with self._control_lock:
                    await send(self._control, b"\0", [remote_end.fileno()])
            await supervisor.read_pid()
        except BaseException:
            channel.close()
            raise
        return supervisor

    async def _release(self, supervisor: Supervisor) -> None:
        if supervisor.reusable:
            self._idle.append(supervisor)
            return
        await supervisor.dismiss()
        if isinstance(supervisor.fault, ProcessesSurvived):
            raise supervisor.fault


async def _start_child(
    supervisor: Supervisor, spec: ProcessSpec, stdin: bool, stdout_in: Path | None, our_ends: ExitStack
) -> Child:
    """The program's ends of its pipes are closed here once they are sent. `our_ends` closes the others."""
    descriptors = dict(spec.descriptors)
    with ExitStack() as program_ends:
        if stdout_in:
            stdout_file = our_ends.enter_context(tempfile.TemporaryFile(dir=stdout_in))
            stdout_reader = stdout_file.fileno()
            descriptors[_STDOUT] = stdout_reader
        else:
            stdout_reader, stdout_writer = os.pipe()
            our_ends.callback(os.close, stdout_reader)
            program_ends.callback(os.close, stdout_writer)
            descriptors[_STDOUT] = stdout_writer

        stdin_writer = None
        if stdin:
            stdin_reader, stdin_writer = os.pipe()
            os.set_blocking(stdin_writer, False)
            program_ends.callback(os.close, stdin_reader)
            descriptors[_STDIN] = stdin_reader

        child = Child(supervisor, spec.wrappers, stdin_writer, stdout_reader, follow=bool(stdout_in))
        our_ends.callback(child.close_stdin)
        message = evolve(spec, descriptors=descriptors).encode()
        await supervisor.start(message, descriptors.values())
    return child
