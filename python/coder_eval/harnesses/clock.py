"""A clock that stands still while the machine sleeps or this process is stopped."""

import threading
import time
from functools import cache

_TICK = 0.5
_LONGEST_GAP = 2.0
"""A longer silence between ticks means that nothing here was running."""


class _AwakeClock:
    # The monotonic clock runs on through SIGSTOP and a paused VM, so one thread keeps proving that we are awake.
    def __init__(self) -> None:
        self._last_tick = (time.monotonic(), 0.0)
        threading.Thread(target=self._tick, name="awake-clock", daemon=True).start()

    def _read(self) -> tuple[float, float]:
        ticked_at, awake = self._last_tick
        now = time.monotonic()
        return now, awake + min(now - ticked_at, _LONGEST_GAP)

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            self._last_tick = self._read()

    def seconds(self) -> float:
        return self._read()[1]


_clock = cache(_AwakeClock)


def awake_seconds() -> float:
    """Like `time.monotonic`, for deadlines."""
    return _clock().seconds()
