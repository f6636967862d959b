"""Changes to the workspace that last for one check and are then undone."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio import to_thread

from coder_eval._core import remove_tree
from coder_eval.criteria.problems import Unreadable
from coder_eval.criteria.workspace import Workspace


class Overlay:
    """What it sets aside waits in a private folder of the workspace, so that a rename is enough to bring it back."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.private = f".coder-eval-{secrets.token_hex(8)}"
        self._aside = f"{self.private}/node_modules"  # jest looks for tests in hidden folders, but not in this one
        self._cleared: list[str] = []
        root.chmod(root.stat().st_mode | 0o700)
        (root / self._aside).mkdir(parents=True)

    def clear(self, path: str) -> Path:
        """Frees the path, and makes sure that only real folders lead to it."""
        parts = Path(path).parts
        for depth in range(1, len(parts) + 1):
            place = self.root.joinpath(*parts[:depth])
            last = depth == len(parts)
            if last or place.is_symlink() or not place.is_dir():
                place.parent.chmod(place.parent.stat().st_mode | 0o700)
                with suppress(FileNotFoundError):
                    place.rename(self.root / self._aside / str(len(self._cleared)))
                self._cleared.append("/".join(parts[:depth]))
                if not last:
                    place.mkdir()
        return self.root / path

    def undo(self) -> None:
        for number, path in reversed(list(enumerate(self._cleared))):
            folder, name = os.path.split(path)
            # The check ran the agent's code, which may have put links where folders were.
            with suppress(Unreadable, FileNotFoundError, NotADirectoryError):
                place = Path(Workspace(self.root).resolve(folder), name)
                remove_tree(place)
                Path(Workspace(self.root).resolve(self._aside), str(number)).rename(place)
        remove_tree(self.root / self.private)


@asynccontextmanager
async def overlay(root: Path) -> AsyncIterator[Overlay]:
    changes = Overlay(root)
    try:
        yield changes
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(changes.undo)
