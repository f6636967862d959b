"""Limits on memory, CPU and processes, through control groups of either version."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from coder_eval.errors import Fault
from coder_eval.spec.sandbox import Resources

OUT_OF_MEMORY = "\ncoder-eval: out of memory: the kernel killed a process; see `sandbox.limits.max_memory_mb`\n"

_ROOT = Path("/sys/fs/cgroup")
_PERIOD = 100_000
_KEYS = {"memory": "max_memory_mb", "cpu": "max_cpus", "pids": "max_pids"}


def _settings(limits: Resources) -> Iterator[tuple[str, dict[str, object]]]:
    """Each controller that is needed, with its files in both versions."""
    if limits.max_memory_mb:
        size = limits.max_memory_mb << 20
        version_1 = {"memory.limit_in_bytes": size, "memory.memsw.limit_in_bytes": size}
        yield "memory", {**version_1, "memory.max": size, "memory.swap.max": 0}
    if limits.max_cpus:
        quota = max(1000, round(limits.max_cpus * _PERIOD))
        yield "cpu", {"cpu.cfs_quota_us": quota, "cpu.max": f"{quota} {_PERIOD}"}
    if limits.max_pids:
        yield "pids", {"pids.max": limits.max_pids}


@cache
def _parent(controller: str) -> Path | None:
    """Where groups with this controller can be made: in our own group, or in version 2 beside it."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = _ROOT / controllers / path.lstrip("/")
                return own if os.access(own, os.W_OK) else None
            if not controllers:
                own = _ROOT / path.lstrip("/")
                for group in (own, own.parent):
                    if (
                        os.access(group, os.W_OK)
                        and controller in (group / "cgroup.subtree_control").read_text().split()
                    ):
                        return group
    return None


def make_groups(limits: Resources, name: str) -> Iterator[Path]:
    """Yields each group as soon as it exists. A process is limited by joining them all."""
    for controller, files in _settings(limits):
        parent = _parent(controller)
        if parent is None:
            raise Fault(
                "sandbox_setup_error",
                f"sandbox.limits.{_KEYS[controller]} needs a `{controller}` control group that this user may write; "
                "run under `systemd-run --user --scope`, use the docker driver, or remove the limit",
            )
        group = parent / name
        if not group.exists():
            group.mkdir()
            yield group
        for file, value in files.items():
            if (group / file).exists():
                (group / file).write_text(str(value))


def memory_kills(groups: Iterable[Path]) -> int:
    """How many processes the kernel has killed in these groups for want of memory."""
    files = (group / name for group in groups for name in ("memory.events", "memory.oom_control"))
    lines = (line.split() for file in files if file.exists() for line in file.read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0] == "oom_kill")


def groups_named(prefix: str) -> set[Path]:
    return {group for parent in map(_parent, _KEYS) if parent for group in parent.glob(f"{prefix}*")}


def remove_group(group: Path) -> None:
    for _ in range(100):  # a group is busy for a moment after its last process has gone
        with suppress(OSError):
            group.rmdir()
        if not group.exists():
            return
        time.sleep(0.01)
