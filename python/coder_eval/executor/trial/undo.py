"""Grading in the middle of a conversation leaves nothing behind: the agent would find hidden tests and answers."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from glob import glob
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from coder_eval._core import TreeFilter, copy_tree, remove_tree
from coder_eval.sandboxes.base import Box


@asynccontextmanager
async def undone(box: Box, scratch: Path) -> AsyncIterator[None]:
    """Afterwards the workspace is as it was. What did not change is not touched, nor what a server holds open."""
    saved = Path(tempfile.mkdtemp(dir=scratch))
    try:
        since_ns = saved.stat().st_ctime_ns
        await run_sync(copy_tree, box.workspace, saved, TreeFilter(exact=True))
        yield
        in_use = await run_sync(_open_files) if box.servers_running() else set()
        await run_sync(_put_back, saved, box.workspace, since_ns, in_use)
    finally:
        with anyio.CancelScope(shield=True):
            await run_sync(remove_tree, saved)


def _open_files() -> set[tuple[int, int]]:
    """By device and inode, which are the same inside a container."""
    found = set()
    for descriptor in glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            file = os.stat(descriptor)
            found.add((file.st_dev, file.st_ino))
    return found


def _put_back(saved: Path, folder: Path, since_ns: int, in_use: set[tuple[int, int]]) -> None:
    for entry in list(os.scandir(folder)):
        before, now = saved / entry.name, entry.stat(follow_symlinks=False)
        is_folder = entry.is_dir(follow_symlinks=False)
        if is_folder and before.is_dir() and not before.is_symlink():
            _put_back(before, Path(entry.path), since_ns, in_use)
        elif is_folder or (now.st_ctime_ns >= since_ns and (now.st_dev, now.st_ino) not in in_use):
            remove_tree(entry.path)
    if missing := list({*os.listdir(saved)} - {*os.listdir(folder)}):
        copy_tree(saved, folder, TreeFilter(only=missing, exact=True))
