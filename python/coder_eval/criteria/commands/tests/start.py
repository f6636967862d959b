"""The workspace as the task gave it, beside the workspace as the agent left it."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from attrs import Factory, frozen

from coder_eval._core import TreeFilter, copy_tree, digest_tree
from coder_eval.criteria.commands.prepared import changed_within
from coder_eval.criteria.workspace import Unreadable, Workspace
from coder_eval.sandboxes.base import Differences

_CACHES = ("__pycache__", ".cache", ".vite", ".vite-temp", ".package-lock.json")


@frozen(eq=False)
class Tree:
    """The entries of a folder, without what lies in its `.git`, its dependencies and its build output."""

    root: Path
    files: frozenset[str]
    """Every entry that is not a folder, links included."""
    generated: frozenset[str]
    """The folders of dependencies and of build output."""

    @staticmethod
    def of(root: Path, is_generated: Callable[[Path, str], bool]) -> "Tree":
        files = set()
        generated = set()
        folders = [""]
        while folders:
            folder = folders.pop()
            for entry in _entries(root / folder):
                path = posixpath.join(folder, entry.name)
                if entry.name == ".git":
                    continue
                if entry.is_file(follow_symlinks=False):
                    files.add(path)
                elif is_generated(root, path):
                    generated.add(path)
                elif entry.is_dir(follow_symlinks=False):
                    folders.append(path)
                else:
                    files.add(path)
        return Tree(root, frozenset(files), frozenset(generated))

    def text(self, path: str) -> str:
        """It is empty for a file that is absent or cannot be read."""
        try:
            return Workspace(self.root).read_text(path, errors="replace")
        except Unreadable:
            return ""


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """A folder that the agent made unreadable is opened, since a runner could still enter it."""
    with suppress(OSError):
        if not os.access(folder, os.R_OK | os.X_OK):
            folder.chmod(folder.stat().st_mode | 0o700)
        return list(os.scandir(folder))
    return []


@frozen
class Comparison:
    given: Tree
    work: Tree
    recorded: frozenset[str] | None = None
    """The paths that the agent is known to have changed, if `given` was rebuilt and so may differ anyway."""
    is_whole: bool = True
    """False if `given` lacks what `pre_run` made."""
    differences: Differences | None = None
    changed: list[str] = Factory(list)
    """With `differences`, the only paths at which the two can differ."""

    def parts_to_compare(self, path: str) -> list[str]:
        if self.differences is None:
            return [path]
        return changed_within(self.changed, path)

    def copy_given(self, path: str, target: Path) -> None:
        """Puts the starting state's copy of a path, if it has one, at the same path under `target`."""
        source = self.given.root / path
        if path not in self.given.files and path not in self.given.generated and not source.exists():
            return
        if source.is_symlink():
            (target / path).symlink_to(os.readlink(source))
        else:
            copy_tree(source, target, TreeFilter(), path)

    def changed_files(self, wanted: Callable[[str], bool]) -> Iterator[str]:
        for path in sorted(self.given.files | self.work.files):
            if wanted(path) and self.differs(path):
                yield path

    def differs(self, path: str) -> bool:
        """Whether a file or folder differs by more than its caches."""
        if not self.is_whole:
            return path in (self.recorded or ())
        for part in self.parts_to_compare(path):
            is_cache = _is_in_cache(part.removeprefix(path))
            if not is_cache and _digest(self.given.root / part) != _digest(self.work.root / part):
                return True
        return False

    def has_changes_in(self, folder: str) -> bool:
        """Whether it is the agent's doing that a folder differs."""
        if self.recorded is None:
            return True
        inside = [path for path in self.recorded if f"{path}/".startswith(f"{folder}/")]
        return not all(map(_is_in_cache, inside))

    def caches_in(self, folder: str) -> list[str]:
        """The caches that `differs` ignores in the agent's copy of a folder."""
        if self.differences:
            return self.parts_to_compare(folder)
        found = Tree.of(self.work.root / folder, lambda _, path: posixpath.basename(path) in _CACHES)
        return [f"{folder}/{path}" for path in sorted(found.generated)]

    def is_added(self, path: str) -> bool:
        return path not in self.given.files


def _is_in_cache(path: str) -> bool:
    return not set(path.split("/")).isdisjoint(_CACHES)


def _digest(place: Path) -> object:
    if place.is_symlink():
        return os.readlink(place), "link"
    if not place.is_file() and not place.is_dir():
        return os.path.lexists(place)
    try:
        return digest_tree(place, TreeFilter(ignore=_CACHES))
    except OSError:
        return object()


def folders_above(paths: Iterable[str]) -> set[str]:
    """Every folder that holds one of the paths at any depth. The root is the empty text."""
    folders: set[str] = set()
    for path in paths:
        while path and (path := posixpath.dirname(path)) not in folders:
            folders.add(path)
    return folders
