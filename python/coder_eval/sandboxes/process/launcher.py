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
from coder_eval.sandboxes.process.supervisor import Supervisor, send

_SERVE = """
import sys, _imp
from _frozen_importlib import ModuleSpec
_imp.exec_dynamic(core := _imp.create_dynamic(ModuleSpec("_core", None, origin=sys.argv[1])))
core.serve_supervisors()
"""
_PIPE_BYTES, _WIDE_PIPE_BYTES = 1 << 16, 1 << 20
_STDERR_CHARS = 16_000
_FOLLOW_SECONDS = 0.02


@frozen
class Job:
    argv: tuple[str, ...]
    env: Mapping[str, str]
    cwd: Path | str
    orders: tuple[str, ...] = ()
    """Further fields for the supervisor, as `job.rs` reads them: Landlock rules and limits."""
    descriptors: Mapping[int, int] = Factory(dict)
    """Ours, by the number that the program gets each under: 0, 1, or from 100 up."""
    wrappers: int = 0
    """How many processes stand between the supervisor and the program that is meant."""

    def encode(self) -> bytes:
        parts = (*self.argv, *map("=".join, self.env.items()), str(self.cwd))
        if "\0" in "".join(parts):
            raise Fault("sandbox_setup_error", "a command or one of its variables holds a NUL character")
        fields = [
            "a" + "\0a".join(self.argv),
            *("e" + variable for variable in parts[len(self.argv) : -1]),
            f"d{self.cwd}",
            *(f"f{number}" for number in self.descriptors),
            *self.orders,
        ]
        body = os.fsencode("\0".join(fields))
        return len(body).to_bytes(4, sys.byteorder) + body


class Overseer(Protocol):
    pid: int
    output: Output | None

    async def wait(self) -> Output: ...


class Child:
    """A `Process` whose pipes are on this machine."""

    def __init__(self, supervisor: Overseer, wrappers: int, stdin: int | None, stdout: int, follow: bool) -> None:
        self.postscript = ""
        """What the sandbox has to add to its stderr."""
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
        return self._output.stderr[-_STDERR_CHARS:] + self.postscript if self._output else ""

    async def read(self) -> bytes:
        if self._follow:
            return await self._read_file()
        await anyio.wait_readable(self._stdout)
        chunk = os.read(self._stdout, self._chunk_bytes)
        # A user's pipes share an allowance, so only one that fills up is widened.
        if len(chunk) == self._chunk_bytes == _PIPE_BYTES and sys.platform == "linux":
            self._chunk_bytes = _WIDE_PIPE_BYTES
            with suppress(OSError):
                fcntl.fcntl(self._stdout, fcntl.F_SETPIPE_SZ, _WIDE_PIPE_BYTES)
        return chunk

    async def _read_file(self) -> bytes:
        await anyio.lowlevel.checkpoint()
        while True:
            ended = self._output is not None
            chunk = os.pread(self._stdout, _WIDE_PIPE_BYTES, self._offset)
            self._offset += len(chunk)
            if chunk or ended:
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
                        rest = rest[os.write(self._stdin, rest) :]
                    except BlockingIOError:
                        await anyio.wait_writable(self._stdin)

    def close_stdin(self) -> None:
        if self._stdin is not None:
            anyio.notify_closing(self._stdin)
            os.close(self._stdin)
            self._stdin = None

    def signal(self, number: signal.Signals) -> None:
        for program in self._processes()[:1]:
            with suppress(ProcessLookupError):
                os.kill(program, number)

    def commands_running(self) -> int:
        return len(self._processes()[1:])

    async def wait(self) -> int:
        async with self._waiting:
            self._output = self._output or await self._supervisor.wait()
        return self._output.exit_code or 0

    def _processes(self) -> list[int]:
        return [] if self._output else _core.descendants(self._supervisor.pid)[self._wrappers :]

    def detach(self) -> None:
        self._output = self._supervisor.output or Output(
            exit_code=-1, stdout="", stderr="", truncated=False, duration_seconds=0.0
        )


class Launcher:
    """Made once a run."""

    def __init__(self) -> None:
        self._idle: list[Supervisor] = []
        self._hiring = anyio.Lock(fast_acquire=True)
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        with theirs:
            self._parent = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _SERVE, _core.__file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")},
                start_new_session=True,
            )

    async def run(
        self, job: Job, timeout: float, stdin: bytes = b"", servers: list[Supervisor] | None = None
    ) -> Output:
        """With `servers`, descendants may outlive the program, and their supervisor is added to it."""
        if servers is not None:
            job = evolve(job, orders=(*job.orders, "s"))
        if stdin:
            with tempfile.TemporaryFile() as file:
                file.write(stdin)
                file.seek(0)
                return await self.run(
                    evolve(job, descriptors={**job.descriptors, 0: file.fileno()}), timeout, b"", servers
                )
        supervisor = await self._hire()
        try:
            await supervisor.start(job.encode(), job.descriptors.values())
            with anyio.move_on_after(timeout):
                return await supervisor.wait()
        finally:
            if servers is not None and supervisor.output and not supervisor.reusable:
                servers.append(supervisor)
            else:
                await self._release(supervisor)
        if supervisor.output is None:
            raise Fault("sandbox_setup_error", "the process that supervises a command was killed")
        return evolve(supervisor.output, exit_code=None)

    @asynccontextmanager
    async def spawn(self, job: Job, *, stdin: bool = False, stdout_in: Path | None = None) -> AsyncIterator[Child]:
        """With `stdout_in`, stdout is a nameless file in that folder."""
        supervisor = await self._hire()
        with ExitStack() as ours:
            child = None
            try:
                with ExitStack() as theirs:
                    descriptors = dict(job.descriptors)
                    if stdout_in:
                        stdout = descriptors[1] = ours.enter_context(tempfile.TemporaryFile(dir=stdout_in)).fileno()
                    else:
                        stdout, descriptors[1] = os.pipe()
                        ours.callback(os.close, stdout)
                        theirs.callback(os.close, descriptors[1])
                    feed = None
                    if stdin:
                        descriptors[0], feed = os.pipe()
                        os.set_blocking(feed, False)
                        theirs.callback(os.close, descriptors[0])
                    child = Child(supervisor, job.wrappers, feed, stdout, follow=bool(stdout_in))
                    ours.callback(child.close_stdin)
                    await supervisor.start(evolve(job, descriptors=descriptors).encode(), descriptors.values())
                yield child
            finally:
                await self._release(supervisor)
                if child:
                    child.detach()

    async def close(self) -> None:
        for supervisor in self._idle:
            supervisor.channel.close()
        self._control.close()
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._parent.wait)

    async def _hire(self) -> Supervisor:
        if self._idle:
            return self._idle.pop()
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        supervisor = Supervisor(ours)
        try:
            with theirs:
                async with self._hiring:
                    await send(self._control, b"\0", [theirs.fileno()])
            await supervisor.greet()
        except BaseException:
            ours.close()
            raise
        return supervisor

    async def _release(self, supervisor: Supervisor) -> None:
        if supervisor.reusable:
            self._idle.append(supervisor)
        else:
            await supervisor.dismiss()
