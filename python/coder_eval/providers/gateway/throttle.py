"""How many requests one model takes at a time, learned from its refusals."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

MOST_LONE_REFUSALS = 7
"""How many times in a row a model may refuse the only request in flight before it is taken to be down."""
FIRST_WAIT_SECONDS = 0.5


class Throttle:
    """Has no limit at first. A refusal lowers it to the number of requests in flight, and successes raise it."""

    def __init__(self) -> None:
        self.outages = 0
        """How often the model has been taken to be down. Requests that were waiting at that moment give up."""
        self._slots = anyio.CapacityLimiter(math.inf)
        self._limit = math.inf
        self._in_flight = 0
        self._successes_in_a_row = 0
        self._lone_refusals = 0
        self._paused_until = -math.inf

    @property
    def is_open(self) -> bool:
        """A request would go out at once."""
        return self._slots.available_tokens > 0 and not self._is_paused()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._slots:
            while self._is_paused():
                await anyio.sleep_until(self._paused_until)
            self._in_flight += 1
            try:
                yield
            finally:
                self._in_flight -= 1

    def accepted(self) -> None:
        """Raises the limit slowly just after a refusal, and faster the longer none comes."""
        self._lone_refusals = 0
        self._successes_in_a_row += 1
        if self._slots.available_tokens < 1:
            step = self._successes_in_a_row / (4 * self._limit)
            self._set_limit(self._limit + min(step, 1))

    def refused(self, retry_after: float | None, earlier_tries: int) -> float:
        """Returns the seconds that the request must wait. With nothing else in flight, the whole model waits."""
        others_in_flight = self._in_flight - 1
        self._successes_in_a_row = 0
        self._set_limit(min(self._limit, max(others_in_flight, 1)))

        wait = retry_after
        if wait is None:
            refusals = max(earlier_tries, self._lone_refusals)
            doublings = min(refusals, MOST_LONE_REFUSALS - 1)
            wait = FIRST_WAIT_SECONDS * 2.0**doublings
        if others_in_flight:
            return wait

        self._lone_refusals += 1
        if self._lone_refusals > MOST_LONE_REFUSALS:
            self._lone_refusals = 0
            self.outages += 1
        else:
            self._paused_until = anyio.current_time() + wait
        return wait

    def _is_paused(self) -> bool:
        return anyio.current_time() < self._paused_until

    def _set_limit(self, limit: float) -> None:
        self._limit = limit
        self._slots.total_tokens = int(limit)
