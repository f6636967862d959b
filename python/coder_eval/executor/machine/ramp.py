"""Starts a large number of trials no faster than the machine can take them.

If they all began at once they would queue for the CPU on their own clocks, and their recorded times would say so.
"""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

_STARTED_FREELY = 16
_SECONDS_BETWEEN_CHECKS = 0.002
_MOST_CHECKS = 10
"""A machine may be busy for good, so a start is put off only this often."""


class Ramp:
    def __init__(self) -> None:
        self._waiting = anyio.Lock(fast_acquire=True)
        self._running = 0
        self._most_runnable = 2 * (os.cpu_count() or 1)

    @asynccontextmanager
    async def admit(self) -> AsyncIterator[None]:
        if self._running >= _STARTED_FREELY and sys.platform == "linux":
            await self._wait_for_a_core()
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1

    async def _wait_for_a_core(self) -> None:
        async with self._waiting:
            for _ in range(_MOST_CHECKS):
                await anyio.sleep(_SECONDS_BETWEEN_CHECKS)
                if _runnable_threads() <= self._most_runnable:
                    return


def _runnable_threads() -> int:
    """How many threads are on a core or waiting for one at this instant."""
    with open("/proc/loadavg", "rb", buffering=0) as file:
        runnable_of_all = file.read().split()[3]
    return int(runnable_of_all.partition(b"/")[0])
