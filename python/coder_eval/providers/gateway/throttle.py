"""How many requests one model takes at a time, learned from its refusals."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

STRIKES = 7
"""How many times in a row a model may refuse the only request in flight before it is taken to be down."""
FIRST_WAIT = 0.5


class Throttle:
    """Unlimited until a refusal narrows it to what the model was serving just then. Successes widen it again."""

    def __init__(self) -> None:
        self.outages = 0
        self._slots = anyio.CapacityLimiter(math.inf)
        self._width = math.inf
        self._in_flight = 0
        self._streak = 0
        self._strikes = 0
        self._paused_until = -math.inf

    @property
    def open(self) -> bool:
        """A request would go out at once."""
        return self._slots.available_tokens > 0 and anyio.current_time() >= self._paused_until

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._slots:
            while anyio.current_time() < self._paused_until:
                await anyio.sleep_until(self._paused_until)
            self._in_flight += 1
            try:
                yield
            finally:
                self._in_flight -= 1

    def accepted(self) -> None:
        """Probes gently just after a refusal, and faster the longer none comes."""
        self._strikes = 0
        self._streak += 1
        if self._slots.available_tokens < 1:
            self._resize(self._width + min(1, self._streak / (4 * self._width)))

    def refused(self, retry_after: float | None, tries: int) -> float:
        """Gives the seconds that the request must wait. With nothing else in flight, the whole model waits."""
        others = self._in_flight - 1
        self._streak = 0
        self._resize(min(self._width, max(others, 1)))
        wait = FIRST_WAIT * 2.0 ** min(max(tries, self._strikes), STRIKES - 1) if retry_after is None else retry_after
        if not others:
            self._strikes += 1
            if self._strikes > STRIKES:
                self._strikes, self.outages = 0, self.outages + 1
            else:
                self._paused_until = anyio.current_time() + wait
        return wait

    def _resize(self, width: float) -> None:
        self._width = width
        self._slots.total_tokens = int(width)
