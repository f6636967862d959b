"""Lets a user who is not root mount overlays, by moving this process into a user namespace of its own.

The process and all that it starts then see the mounts at their ordinary paths, as they do under root.
There is no way back, and inside the namespace `sudo` does not work and root's files seem to belong to nobody.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from coder_eval import _core
from coder_eval.sandboxes.process.launcher import keep_a_server_outside
from coder_eval.sandboxes.scratch import scratch_folder
from coder_eval.sandboxes.workspace.prepared import overlayfs

_THREADS_END_SECONDS = 2.0
_has_tried = False


def is_worth_trying() -> bool:
    return sys.platform == "linux" and os.geteuid() != 0 and not _has_tried


def enter_if_allowed() -> None:
    """Changes nothing unless overlays will work afterwards."""
    global _has_tried
    _has_tried = True
    if _become_single_threaded() and _works_in_a_child():
        keep_a_server_outside()
        _core.enter_namespace()


def _become_single_threaded() -> bool:
    """The kernel moves only a process with one thread."""
    if threading.active_count() > 1:
        return False
    _core.end_threads()
    deadline = time.monotonic() + _THREADS_END_SECONDS
    while time.monotonic() < deadline:
        if len(os.listdir("/proc/self/task")) == 1:
            return True
        time.sleep(0.001)
    return False


def _works_in_a_child() -> bool:
    """AppArmor, as on Ubuntu 24.04, lets a process enter a namespace and only then refuses it the mounts."""
    with scratch_folder() as scratch:
        proof = scratch / "mounted"
        child = os.fork()
        if child == 0:
            try:
                if _enter_and_mount(scratch):
                    proof.touch()
            finally:
                os._exit(0)
        # If whatever started us ignores SIGCHLD, this still waits but gets no exit code.
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        return proof.exists()


def _enter_and_mount(scratch: Path) -> bool:
    folders = [scratch / name for name in ("lower", "upper", "work", "target")]
    for folder in folders:
        folder.mkdir()
    _core.enter_namespace()
    return overlayfs.mount(*folders)
