"""Grading in the middle of a conversation leaves nothing behind: the agent would find hidden tests and answers."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from coder_eval._core import TreeFilter, copy_tree, remove_tree


@asynccontextmanager
async def undone(workspace: Path, scratch: Path) -> AsyncIterator[None]:
    """Afterwards the workspace is as it was. What did not change is not touched."""
    saved = Path(tempfile.mkdtemp(dir=scratch))
    try:
        since_ns = saved.stat().st_ctime_ns
        await run_sync(copy_tree, workspace, saved, TreeFilter())
        yield
        await run_sync(_put_back, saved, workspace, since_ns)
    finally:
        with anyio.CancelScope(shield=True):
            await run_sync(remove_tree, saved)


def _put_back(saved: Path, folder: Path, since_ns: int) -> None:
    for entry in list(os.scandir(folder)):
        before = saved / entry.name
        if entry.is_dir(follow_symlinks=False) and before.is_dir() and not before.is_symlink():
            _put_back(before, Path(entry.path), since_ns)
        elif entry.is_dir(follow_symlinks=False) or entry.stat(follow_symlinks=False).st_ctime_ns >= since_ns:
            remove_tree(entry.path)
    if missing := list({*os.listdir(saved)} - {*os.listdir(folder)}):
        copy_tree(saved, folder, TreeFilter(only=missing))
