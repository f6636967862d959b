"""A command in a container, seen from the host through its pipes."""

import asyncio
import os
import signal
import time
from collections.abc import Callable

from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Output
from coder_eval.sandboxes.process.launcher import Child
from coder_eval.sandboxes.tempdir.resources import OUT_OF_MEMORY

GONE = "the container has gone: it was stopped, or ran out of memory"
_KEPT_BYTES = 1 << 20


class Tail:
    """Drains a pipe for as long as anything writes to it, which for a service is long after its command has ended."""

    def __init__(self, fd: int) -> None:
        self._fd: int | None = fd
        self._start, self._end = bytearray(), bytearray()
        self.truncated = False
        self.grown = asyncio.Event()
        os.set_blocking(fd, False)
        asyncio.get_running_loop().add_reader(fd, self._drain)

    @property
    def closed(self) -> bool:
        return self._fd is None

    def text(self) -> str:
        self._drain()
        return (self._start + self._end).decode(errors="replace")

    def _drain(self) -> None:
        if self._fd is None:
            return
        try:
            chunk = os.read(self._fd, _KEPT_BYTES)
        except BlockingIOError:
            return
        room = _KEPT_BYTES - len(self._start)
        self._start += chunk[:room]
        self._end += chunk[room:]
        self.truncated |= len(self._end) > _KEPT_BYTES
        del self._end[:-_KEPT_BYTES]
        self.grown.set()
        if not chunk:
            asyncio.get_running_loop().remove_reader(self._fd)
            os.close(self._fd)
            self._fd = None


class Report:
    """What the container's supervisor says of a command, with the command's stderr."""

    pid = 0
    output: Output | None = None

    def __init__(self, status: int, stderr: int) -> None:
        self._status, self._stderr = Tail(status), Tail(stderr)
        self._started = time.monotonic()

    def latest(self) -> dict[str, int]:
        return {name: int(number) for name, number in map(str.split, self._status.text().splitlines())}

    def so_far(self) -> Output:
        latest = self.latest()
        return Output(
            exit_code=latest.get("exit"),
            stdout="",
            stderr=self._stderr.text() + OUT_OF_MEMORY * bool(latest.get("oom")),
            truncated=self._stderr.truncated,
            duration_seconds=time.monotonic() - self._started,
        )

    async def wait(self) -> Output:
        while "exit" not in self.latest():
            if self._status.closed:
                raise Fault("sandbox_command_error", GONE)
            self._status.grown.clear()
            await self._status.grown.wait()
        self.output = self.so_far()
        return self.output


class Running(Child):
    """It reads and writes as a local process does."""

    def __init__(self, tell: Callable[..., None], report: Report, stdin: int | None, stdout: int, follow: bool) -> None:
        if stdin is not None:
            os.set_blocking(stdin, False)
        super().__init__(report, 0, stdin, stdout, follow)
        self.report, self._tell = report, tell

    def conclude(self) -> None:
        self.report.output = self.report.so_far()
        self.detach()

    def collect(self) -> Tail:
        return Tail(os.dup(self._stdout))

    def signal(self, number: signal.Signals) -> None:
        self._tell("kill", number=number)

    def commands_running(self) -> int:
        return self.report.latest().get("running", 0)
