"""Linux's overlay file system. Only root can mount one, or a process in a user namespace of its own."""

import os
import re
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

_MS_NOSUID = 2
_MS_NODEV = 4
_MNT_DETACH = 2
_UMOUNT_NOFOLLOW = 8

# With `volatile`, unmounting does not write out the whole disk's cache.
_OPTIONS = "metacopy=off,index=off,volatile"
# `redirect_dir` lets a folder of the lower layer be renamed. The kernel allows it only to root.
_ROOTS_OPTION = "redirect_dir=on"
_USERS_OPTION = "userxattr"
_REPLACED_MARKS = {"trusted.overlay.opaque", "trusted.overlay.redirect", "user.overlay.opaque"}


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


def mount(lower: Path, upper: Path, work: Path, target: Path) -> bool:
    """Returns False if the kernel does not allow it."""
    if sys.platform != "linux":
        return False
    is_root = os.geteuid() == 0
    # A user's namespace knows one group, and a file of another could not be changed.
    if not is_root and any(folder.stat().st_gid != os.getegid() for folder in (lower, upper)):
        return False
    options = [_OPTIONS, _ROOTS_OPTION if is_root else _USERS_OPTION]
    with ExitStack() as descriptors:
        # A path with a comma or a colon could not be named in the options.
        for name, folder in {"lowerdir": lower, "upperdir": upper, "workdir": work}.items():
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            descriptors.callback(os.close, descriptor)
            options.append(f"{name}=/proc/self/fd/{descriptor}")
        flags = _MS_NOSUID | _MS_NODEV
        if _libc().mount(b"overlay", bytes(target), b"overlay", flags, ",".join(options).encode()) != 0:
            return False
    # The kernel mounts it read-only if the upper folder's file system will not do.
    if os.statvfs(target).f_flag & os.ST_RDONLY:
        unmount(target)
        return False
    return True


def unmount(target: Path) -> None:
    _libc().umount2(bytes(target), _MNT_DETACH | _UMOUNT_NOFOLLOW)


def unmount_all_in(folder: Path) -> None:
    """Unmounts the overlays that a killed run left in its scratch folder."""
    with suppress(OSError):
        for line in Path("/proc/self/mounts").read_bytes().splitlines():
            _, escaped, kind, *_ = line.split(b" ")
            target = Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped)))
            if kind == b"overlay" and target.is_relative_to(folder):
                unmount(target)


def is_merged(upper_folder: str) -> bool:
    """Whether a folder of the upper layer only adds to the lower one of its name, rather than taking its place."""
    if sys.platform != "linux":
        return False
    return _REPLACED_MARKS.isdisjoint(os.listxattr(upper_folder, follow_symlinks=False))
