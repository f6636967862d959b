"""Keeps checks off the event loop, without paying for a thread when they are quick."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from anyio import to_thread

T = TypeVar("T")
_QUICK_ITEMS = 100

allowance: ContextVar[float | None] = ContextVar("allowance", default=None)
"""Seconds that one step may take while on the event loop. None in a worker thread."""


class TooSlow(Exception):
    """The work does not fit on the event loop."""


@contextmanager
def hurried(seconds: float) -> Iterator[None]:
    token = allowance.set(seconds)
    try:
        yield
    finally:
        allowance.reset(token)


def heavy(items: float = math.inf) -> None:
    """Call before slow work, or work on so many items. On the event loop, `promptly` starts again in a thread."""
    if items > _QUICK_ITEMS and allowance.get() is not None:
        raise TooSlow


async def promptly(work: Callable[[], T]) -> T:
    """Runs `work`, which must be safe to repeat, in place if it proves quick and in a thread otherwise."""
    try:
        with hurried(0.002):
            return work()
    except TooSlow:
        pass
    return await to_thread.run_sync(work, abandon_on_cancel=True)
