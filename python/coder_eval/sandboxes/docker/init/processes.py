"""Finds and signals the container's processes."""

import os
import signal
from contextlib import suppress

from .files import read


def process_fields(pid: int | str) -> list[str]:
    """The fields of a process's `stat` file from its state on. A process that has gone has none."""
    return read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def is_in_foreground(pid: int, group: int) -> bool:
    """Whether Ctrl-C would reach it. A shell makes the jobs that it starts with `&` ignore that signal."""
    fields = process_fields(pid)
    if not fields or int(fields[2]) != group:
        return False
    ignored_signals = int(fields[30])
    return not ignored_signals & 1 << signal.SIGINT - 1


def is_awake(pid: int) -> bool:
    return process_fields(pid)[:1] in (["R"], ["S"])


def signal_each(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def other_processes(spared: set[int]) -> set[int]:
    """Every process that is neither one of these nor the descendant of one."""
    parents = parent_pids()
    spared = set(spared)
    while True:
        children = {pid for pid, parent in parents.items() if parent in spared}
        if children <= spared:
            return parents.keys() - spared
        spared |= children


def parent_pids() -> dict[int, int]:
    """The parent of every process but this one."""
    parents = {}
    for name in os.listdir("/proc"):
        if not name.isdigit() or name == "1":
            continue
        fields = process_fields(name)
        if fields:
            parents[int(name)] = int(fields[1])
    return parents
