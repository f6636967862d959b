"""The graders' throw-away view of a workspace, and getting the agent's work back from a kept one.

Graders work at the workspace's own path, because virtual environments, servers and containers depend on it. The view
is therefore a checkpoint that is taken before grading and rolled back afterwards.
"""

import os
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from glob import glob
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import anyio
from anyio.to_thread import run_sync

from coder_eval import _core
from coder_eval.sandboxes.base import Box

LARGEST_SCRIPT = 1 << 20
_QUOTED = "./"
"""Starts a recorded path that is percent-encoded because it is not UTF-8. No other recorded path starts this way."""


class Checkpoint:
    """A workspace as it was at one moment. A file that a running server holds open is never rolled back."""

    def __init__(self, box: Box, saved: _core.TreeCheckpoint) -> None:
        self._box = box
        self._saved = saved

    async def roll_back(self) -> None:
        """Puts the workspace back as it was, without touching what did not change."""
        in_use = await self._files_in_use()
        await run_sync(self._saved.roll_back, in_use)

    async def keep_later_changes(self) -> None:
        """Tells `finish` to keep what changes from now on."""
        await run_sync(self._saved.keep_later_changes)

    async def finish(self, originals: Path) -> tuple[str, ...]:
        """Undoes all that happened before `keep_later_changes`, or everything if that was not called.

        What the later changes replaced or removed is written to the folder `originals`, which is made only if there
        is any. Returns the topmost paths that they added. `restore_work` takes both.
        """
        in_use = await self._files_in_use()
        added = await run_sync(self._saved.finish, in_use, originals)
        return tuple(encode_path(path) for path in added)

    async def _files_in_use(self) -> set[tuple[int, int]]:
        if not self._box.servers_running():
            return set()
        return await run_sync(_open_files)


@asynccontextmanager
async def checkpoint(box: Box, scratch: Path, *, populated_ns: int = 0) -> AsyncIterator[Checkpoint]:
    """Saves the workspace, copying only the files that differ from their origins. Leaving undoes nothing by itself.

    `populated_ns` is a moment, by the file system's clock, before any command ran in the workspace. A file that has
    not changed since then is matched with its origin without being read.
    """
    store = tempfile.mkdtemp(prefix="checkpoint-", dir=scratch)
    try:
        saved = await run_sync(_core.TreeCheckpoint, box.workspace, box.origins, populated_ns, store)
        yield Checkpoint(box, saved)
    finally:
        await _remove_store(store)


async def _remove_store(store: str) -> None:
    """An empty one is not worth a trip to a thread."""
    try:
        os.rmdir(store)
    except OSError:
        with anyio.CancelScope(shield=True):
            await run_sync(_core.remove_tree, store)


def restore_work(
    kept: Path,
    originals: Path | None,
    added: Sequence[str],
    workspace: Path,
    *,
    old_cwd: str,
    new_cwd: str,
    reveal_kept: Callable[[Path], None] | None = None,
    reveal_originals: Callable[[Path], None] | None = None,
) -> None:
    """Fills `workspace` with the work as the agent left it. `originals` and `added` come from `Checkpoint.finish`.

    Each `reveal_` function is called with `workspace` as soon as the files of its folder have been copied there.
    """
    # The added paths only choose what is not copied, so a forged one cannot reach outside.
    _core.overlay_tree(kept, workspace, [decode_path(path) for path in added])
    if reveal_kept:
        reveal_kept(workspace)
    if originals and originals.is_dir() and not originals.is_symlink():
        _core.overlay_tree(originals, workspace)
        if reveal_originals:
            reveal_originals(workspace)
    relocate(workspace, old_cwd, new_cwd)


def encode_path(path: str) -> str:
    raw = os.fsencode(path)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return _QUOTED + quote(raw)


def decode_path(recorded: str) -> str:
    if recorded.startswith(_QUOTED):
        return os.fsdecode(unquote_to_bytes(recorded.removeprefix(_QUOTED)))
    return recorded


def _open_files() -> set[tuple[int, int]]:
    """The device and inode of every open file. These are the same inside a container."""
    found = set()
    for descriptor in glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            file = os.stat(descriptor)
            found.add((file.st_dev, file.st_ino))
    return found


def relocate(workspace: Path, old_cwd: str, new_cwd: str) -> None:
    """Links, and scripts such as those that `pip install` writes, name the workspace by the path that it had then."""
    if old_cwd == new_cwd:
        return
    if old_cwd.count("/") < 3:  # A path as short as `/app` may be other text.
        return
    for path in _core.mentioning(workspace, os.fsencode(old_cwd), LARGEST_SCRIPT):
        rewrite_paths(path, {old_cwd: new_cwd})


def rewrite_paths(file: Path, moves: Mapping[str, str]) -> None:
    """Replaces each old path with its new one, in a link or a text file."""
    new_paths = {os.fsencode(old): os.fsencode(new) for old, new in moves.items()}
    whole_path = re.compile(rb"(%b)(?![\w-])" % b"|".join(map(re.escape, new_paths)))

    def relocated(text: bytes) -> bytes:
        return whole_path.sub(lambda old: new_paths[old[0]], text)

    if file.is_symlink():
        _rewrite_link(file, relocated)
    else:
        _rewrite_script(file, relocated)


def _rewrite_link(path: Path, rewrite: Callable[[bytes], bytes]) -> None:
    target = os.readlink(os.fsencode(path))
    folder_mode = path.parent.stat().st_mode
    path.parent.chmod(folder_mode | 0o200)
    path.unlink()
    os.symlink(rewrite(target), path)
    path.parent.chmod(folder_mode)


def _rewrite_script(path: Path, rewrite: Callable[[bytes], bytes]) -> None:
    text = path.read_bytes()
    if b"\0" in text:  # A path of another length would shift the offsets in a binary file.
        return
    rewritten = rewrite(text)
    if rewritten == text:
        return
    before = path.stat()
    path.chmod(before.st_mode | 0o200)
    path.write_bytes(rewritten)
    path.chmod(before.st_mode)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
