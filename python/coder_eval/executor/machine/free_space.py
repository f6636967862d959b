"""Samples the free disk space for all the running trials at once."""

import asyncio
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from attrs import define

_SAMPLE_SECONDS = 0.25


@define(eq=False)
class LowestSpace:
    """The least free space that any of some folders has had."""

    folders: tuple[Path, ...]
    free_bytes: float = math.inf
    fullest: Path | None = None

    def note(self, folder: Path, free: float) -> None:
        if free < self.free_bytes:
            self.free_bytes = free
            self.fullest = folder


class SpaceSampler:
    """One timer serves every trial, and a folder that they share is looked at once."""

    def __init__(self) -> None:
        self._watched: set[LowestSpace] = set()
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def sampling(self, lowest: LowestSpace) -> Iterator[None]:
        if not self._watched:
            self._schedule()
        self._watched.add(lowest)
        try:
            yield
        finally:
            self._watched.remove(lowest)
            if self._timer and not self._watched:
                self._timer.cancel()

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_SAMPLE_SECONDS, self._sample)

    def _sample(self) -> None:
        measure = cache(free_bytes)
        for lowest in self._watched:
            for folder in lowest.folders:
                lowest.note(folder, measure(folder))
        self._schedule()


def free_bytes(folder: Path) -> float:
    try:
        space = os.statvfs(folder)
    except OSError:
        return math.inf  # The agent may have removed its workspace.
    if space.f_files and not space.f_favail:
        return 0
    return space.f_bavail * space.f_frsize
