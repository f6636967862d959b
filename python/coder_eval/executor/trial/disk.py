"""A full disk is nobody's result: it stops the run."""

import errno
import os
from pathlib import Path

_NEARLY_NOTHING = 1 << 20


def check_space(*folders: Path) -> None:
    """Call before recording a failure: the agent or a grader may have failed only because it could not write."""
    for folder in folders:
        space = os.statvfs(folder)
        if space.f_bavail * space.f_frsize < _NEARLY_NOTHING or (space.f_files and not space.f_favail):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
