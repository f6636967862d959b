"""Starts a large number of trials no faster than the machine can take them.

If they all began at once they would queue for the CPU on their own clocks, and their recorded times would say so.
"""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

_FEW = 16
_LOOKS, _PAUSE = 10, 0.002
"""A machine may be busy for good, so a start is put off by no more than this."""


class Ramp:
    def __init__(self) -> None:
        self._door = anyio.Lock(fast_acquire=True)
        self._inside = 0

    @asynccontextmanager
    async def admit(self) -> AsyncIterator[None]:
        if self._inside >= _FEW and sys.platform == "linux":
            async with self._door:
                for _ in range(_LOOKS):
                    await anyio.sleep(_PAUSE)
                    if _runnable() <= 2 * (os.cpu_count() or 1):
                        break
        self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1


def _runnable() -> int:
    """How many threads are on a core or waiting for one at this instant."""
    with open("/proc/loadavg", "rb", buffering=0) as file:
        return int(file.read().split()[3].partition(b"/")[0])
