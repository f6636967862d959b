"""Our end of the channel to one supervisor (`rust_core/src/system/supervisor.rs`)."""

import socket
import struct
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import anyio

from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Output

_REPORT = struct.Struct("=iIII")
_TRUNCATED, _LINGERING, _BROKEN = 1, 2, 4


async def send(channel: socket.socket, data: bytes, descriptors: list[int]) -> None:
    while data:
        try:
            sent = socket.send_fds(channel, [data], descriptors) if descriptors else channel.send(data)
            data, descriptors = data[sent:], []
        except BlockingIOError:
            await anyio.wait_writable(channel)
        except ConnectionError:
            raise Fault("sandbox_setup_error", "the process that supervises commands was killed") from None


class Supervisor:
    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self.pid = 0
        self.output: Output | None = None
        self.reusable = False
        self._fault: Fault | None = None
        self._started = 0.0
        self._inbox = bytearray()

    async def greet(self) -> None:
        await self._fill(4)
        self.pid, self._inbox = int.from_bytes(self._inbox, sys.byteorder), bytearray()

    async def start(self, job: bytes, descriptors: Iterable[int]) -> None:
        self.output, self._fault, self.reusable, self._started = None, None, False, time.monotonic()
        await send(self.channel, job, list(descriptors))

    async def wait(self) -> Output:
        """May be cancelled and called again."""
        if self._fault:
            raise self._fault
        await self._fill(_REPORT.size)
        code, flags, stdout_size, stderr_size = _REPORT.unpack_from(self._inbox)
        split = _REPORT.size + stdout_size
        await self._fill(split + stderr_size)
        stdout, stderr = (
            part.decode(errors="replace") for part in (self._inbox[_REPORT.size : split], self._inbox[split:])
        )
        self._inbox.clear()
        self.reusable = not flags & _LINGERING
        if flags & _BROKEN:
            self._fault = Fault("sandbox_setup_error", f"a command could not be started: {stderr}")
            raise self._fault
        self.output = Output(
            exit_code=code,
            stdout=stdout,
            stderr=stderr,
            truncated=bool(flags & _TRUNCATED),
            duration_seconds=time.monotonic() - self._started,
        )
        return self.output

    def is_alive(self) -> bool:
        try:
            return bool(self.channel.recv(1, socket.MSG_PEEK))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    async def dismiss(self) -> None:
        """Ends all that it runs, and waits until they are gone."""
        with anyio.CancelScope(shield=True), self.channel, suppress(Fault, OSError):
            self.channel.shutdown(socket.SHUT_WR)
            if self.output is None:
                await self.wait()
            await self._fill(1)  # fails when it exits

    async def _fill(self, size: int) -> None:
        while len(self._inbox) < size:
            await anyio.wait_readable(self.channel)
            received = b""
            with suppress(ConnectionError):
                received = self.channel.recv(1 << 16)
            if not received:
                raise Fault("sandbox_setup_error", "the process that supervises a command was killed")
            self._inbox += received
