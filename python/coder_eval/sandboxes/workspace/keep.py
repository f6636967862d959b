"""Keeping a workspace after its trial."""

import errno
from collections.abc import Sequence
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from coder_eval import _core
from coder_eval.redaction import Marks, redact_tree
from coder_eval.sandboxes.base import Box

_CANNOT_RENAME = (errno.EXDEV, errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY, errno.EACCES)


async def scrub_workspace(box: Box, secrets: Sequence[str], *, in_place: bool = False) -> Marks:
    """Takes the credentials out, even of a trial that is being cancelled. `in_place` spares the user's own files."""
    marks: Marks = {}
    if secrets:
        since_ns = box.opened_ns if in_place else 0
        with anyio.CancelScope(shield=True):
            marks = await run_sync(redact_tree, box.workspace, secrets, since_ns)
    return marks


async def move_workspace(box: Box, target: Path) -> None:
    """Only a copy is worth a trip to a thread."""
    if not _rename(box.workspace, target):
        await run_sync(_copy, box.workspace, target)


def move_folder(source: Path, target: Path) -> None:
    if not _rename(source, target):
        _copy(source, target)


def _rename(source: Path, target: Path) -> bool:
    """Returns False if the folder has to be copied."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.rename(target)
    except OSError as error:
        if error.errno not in _CANNOT_RENAME:
            raise
        return False
    return True


def _copy(source: Path, target: Path) -> None:
    _core.prune_tree(source)
    _core.overlay_tree(source, target)
