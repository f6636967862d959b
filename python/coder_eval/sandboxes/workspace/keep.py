"""Keeping a workspace after its trial."""

import errno
from collections.abc import Sequence
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from coder_eval import _core
from coder_eval.sandboxes.base import Box


async def scrub_workspace(box: Box, secrets: Sequence[str], *, in_place: bool = False) -> None:
    """Takes the credentials out, even of a trial that is being cancelled. `in_place` spares the user's own files."""
    if secrets:
        with anyio.CancelScope(shield=True):
            await run_sync(_core.scrub_tree, box.workspace, secrets, box.opened_ns if in_place else 0)


async def move_workspace(box: Box, target: Path) -> None:
    await run_sync(_move, box.workspace, target)


def _move(workspace: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        workspace.rename(target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY, errno.EACCES):
            raise
        _core.scrub_tree(workspace, (), 0)  # makes all of it readable
        _core.copy_tree(workspace, target.resolve(), _core.TreeFilter(exact=True))
