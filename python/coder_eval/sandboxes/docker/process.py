"""A command in a container, seen from the host through its pipes."""

import asyncio
import os
import select
import signal
import time
from collections.abc import Callable

import anyio

from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Output
from coder_eval.sandboxes.process.launcher import Child
from coder_eval.sandboxes.tempdir.resources import OUT_OF_MEMORY

CONTAINER_GONE = "the container has gone: it was stopped, or ran out of memory"
_KEPT_BYTES = 1 << 20
_EXIT_POLL_SECONDS = 0.2


class PipeBuffer:
    """Keeps the start and the end of what comes through a pipe.

    It drains the pipe for as long as anything writes to it, which for a service is long after its command has ended.
    """

    def __init__(self, fd: int) -> None:
        self.truncated = False
        self.changed = asyncio.Event()
        self._fd: int | None = fd
        self._head = bytearray()
        self._tail = bytearray()
        os.set_blocking(fd, False)
        asyncio.get_running_loop().add_reader(fd, self._drain)

    @property
    def closed(self) -> bool:
        return self._fd is None

    def text(self) -> str:
        self._drain()
        return (self._head + self._tail).decode(errors="replace")

    def _drain(self) -> None:
        if self._fd is None:
            return
        try:
            chunk = os.read(self._fd, _KEPT_BYTES)
        except BlockingIOError:
            return
        room = _KEPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if len(self._tail) > _KEPT_BYTES:
            self.truncated = True
            del self._tail[:-_KEPT_BYTES]
        self.changed.set()
        if not chunk:
            asyncio.get_running_loop().remove_reader(self._fd)
            os.close(self._fd)
            self._fd = None


class CommandStatus:
    """What the container's init process reports about a command, with the command's stderr."""

    pid = 0
    output: Output | None = None

    def __init__(self, status_fd: int, stderr_fd: int) -> None:
        self._status = PipeBuffer(status_fd)
        self._stderr = PipeBuffer(stderr_fd)
        self._started = time.monotonic()

    def latest(self) -> dict[str, int]:
        """The last value of each kind of line, such as `running 2` or `exit 0`."""
        values = {}
        for line in self._status.text().splitlines():
            name, number = line.split()
            values[name] = int(number)
        return values

    def output_so_far(self) -> Output:
        latest = self.latest()
        stderr = self._stderr.text()
        if latest.get("oom"):
            stderr += OUT_OF_MEMORY
        return Output(
            exit_code=latest.get("exit"),
            stdout="",
            stderr=stderr,
            truncated=self._stderr.truncated,
            duration_seconds=time.monotonic() - self._started,
        )

    async def wait(self) -> Output:
        while "exit" not in self.latest():
            if self._status.closed:
                raise Fault("sandbox_command_error", CONTAINER_GONE)
            self._status.changed.clear()
            await self._status.changed.wait()
        self.output = self.output_so_far()
        return self.output


class ContainerProcess(Child):
    """It is read and written as a local process is, and signalled through the container's init process."""

    def __init__(
        self, send: Callable[..., None], status: CommandStatus, stdin: int | None, stdout: int, stdout_is_file: bool
    ) -> None:
        if stdin is not None:
            os.set_blocking(stdin, False)
        super().__init__(status, 0, stdin, stdout, stdout_is_file)
        self.status = status
        self._send = send
        self._stdout_fd = stdout
        self._is_stdout_shared = False
        self.is_stdout_collected = False

    def share_stdout_with_leftovers(self) -> None:
        """They keep the pipe open, so the output then ends with the command and not with the pipe."""
        self._is_stdout_shared = True

    async def read(self) -> bytes:
        if not self._is_stdout_shared:
            return await super().read()
        while "exit" not in self.status.latest():
            with anyio.move_on_after(_EXIT_POLL_SECONDS):
                return await super().read()
        poller = select.poll()
        poller.register(self._stdout_fd, select.POLLIN)
        if poller.poll(0):
            return await super().read()
        return b""

    def record_output(self) -> None:
        """Takes what has been reported as final, once the command has been ended."""
        self.status.output = self.status.output_so_far()
        self.detach()

    def collect_stdout(self) -> PipeBuffer:
        self.is_stdout_collected = True
        return PipeBuffer(os.dup(self._stdout_fd))

    def signal(self, number: signal.Signals) -> None:
        self._send("kill", number=number)

    def commands_running(self) -> int:
        return self.status.latest().get("running", 0)
