"""Keeping a workspace after its trial."""

import errno
from collections.abc import Sequence
from pathlib import Path

from anyio.to_thread import run_sync

from coder_eval import _core
from coder_eval.sandboxes.base import Box


async def keep_workspace(box: Box, target: Path, secrets: Sequence[str]) -> None:
    """Takes the credentials out of the workspace, then moves it to `target` unless it is there already."""
    await run_sync(_keep, box.workspace, target, secrets, box.opened_ns if target == box.workspace else 0)


def _keep(workspace: Path, target: Path, secrets: Sequence[str], since_ns: int) -> None:
    if secrets:
        _core.scrub_tree(workspace, secrets, since_ns)
    if target == workspace:
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        workspace.rename(target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY, errno.EACCES):
            raise
        _core.scrub_tree(workspace, (), 0)  # makes all of it readable
        _core.copy_tree(workspace, target.resolve(), _core.TreeFilter())
