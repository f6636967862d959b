"""What the container's control group says about its limits."""

from .files import read

_UNLIMITED = 2**60
_LIMIT_FILES = {
    "max_memory_mb": ("memory.max", "memory/memory.limit_in_bytes"),
    "max_cpus": ("cpu.max", "cpu/cpu.cfs_quota_us"),
    "max_pids": ("pids.max", "pids/pids.max"),
}


def read_control_group(version_2: str, version_1: str) -> list[str]:
    text = read(f"/sys/fs/cgroup/{version_2}") or read(f"/sys/fs/cgroup/{version_1}")
    return text.split()


def oom_kills() -> int:
    words = read_control_group("memory.events", "memory/memory.oom_control")
    if "oom_kill" not in words:
        return 0
    return int(words[words.index("oom_kill") + 1])


def enforced_limits() -> dict[str, bool]:
    """Which limits the kernel really applies, since an engine that cannot set one only warns."""
    enforced = dict.fromkeys(_LIMIT_FILES, False)
    for key, files in _LIMIT_FILES.items():
        words = read_control_group(*files)
        if words and words[0].isdigit():
            enforced[key] = int(words[0]) < _UNLIMITED
    return enforced
