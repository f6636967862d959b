"""Changes to the workspace that last for one check and are then undone."""

import errno
import os
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio import to_thread

from coder_eval._core import overlay_tree, remove_tree
from coder_eval.criteria.workspace import Unreadable, Workspace


class Overlay:
    """Moves what it replaces to a private folder of the workspace, so that a rename is enough to bring it back."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.private = f".coder-eval-{secrets.token_hex(8)}"
        # Jest looks for tests in hidden folders, but not in one of this name.
        self._aside = f"{self.private}/node_modules"
        self._cleared: list[str] = []
        _make_writable(root)
        (root / self._aside).mkdir(parents=True)

    def clear(self, path: str) -> Path:
        """Frees the path, and makes sure that only real folders lead to it."""
        for folder in reversed(Path(path).parents[:-1]):
            place = self.root / folder
            if place.is_symlink() or not place.is_dir():
                self._set_aside(folder)
                place.mkdir()
        self._set_aside(Path(path))
        return self.root / path

    def _set_aside(self, path: Path) -> None:
        """Also notes a path with nothing at it, so that `undo` removes what the check puts there."""
        place = self.root / path
        _make_writable(place.parent)
        number = len(self._cleared)
        with suppress(FileNotFoundError):
            _move(place, self.root / self._aside / str(number))
        self._cleared.append(str(path))

    def undo(self) -> None:
        # The check ran the agent's code, which may have put links where folders were.
        workspace = Workspace(self.root)
        for number in reversed(range(len(self._cleared))):
            folder, name = os.path.split(self._cleared[number])
            with suppress(Unreadable, FileNotFoundError, NotADirectoryError):
                place = Path(workspace.resolve(folder), name)
                remove_tree(place)
                original = Path(workspace.resolve(self._aside), str(number))
                original.rename(place)
        remove_tree(self.root / self.private)


def _move(source: Path, target: Path) -> None:
    try:
        source.rename(target)
    except OSError as error:
        # Only root's overlay file system can rename a prepared folder.
        if error.errno != errno.EXDEV:
            raise
        target.mkdir()
        overlay_tree(source, target)
        shutil.copystat(source, target)
        remove_tree(source)


def _make_writable(folder: Path) -> None:
    folder.chmod(folder.stat().st_mode | 0o700)


@asynccontextmanager
async def overlay(root: Path) -> AsyncIterator[Overlay]:
    changes = Overlay(root)
    try:
        yield changes
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(changes.undo)
