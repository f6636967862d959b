from collections.abc import Sequence
from typing import Literal

from _typeshed import StrPath

class TreeFilter:
    """Which entries of a folder count."""

    def __init__(
        self, *, ignore: Sequence[str] = (), include: Sequence[str] = (), only: Sequence[str] = (), links: bool = True
    ) -> None:
        """`ignore` has names, `*suffix` and `prefix*`; `include` has globs that rescue ignored paths;
        `only`, unless empty, has the relative paths to keep; without `links`, symbolic links are left out."""
    def keeps(self, relative_path: StrPath) -> bool: ...

def digest_tree(path: StrPath, filter: TreeFilter) -> str:
    """Of names, contents, link targets and the executable bit. `path` may be a file."""

def copy_tree(
    source: StrPath, target: StrPath, filter: TreeFilter, at: StrPath = "", spare_folders: bool = False
) -> None:
    """Lays `source`, a folder or a file, over `target/at`. It replaces any link in the way, from `target` down.
    A folder where a file should go is replaced too, or with `spare_folders` is an error."""

def write_file(target: StrPath, at: StrPath, content: bytes, executable: bool = False) -> None:
    """Writes `target/at`, with the same care."""

def remove_tree(path: StrPath) -> None:
    """Read-only and very deep folders too. It follows no link, and a missing path is no error."""

def scrub_tree(path: StrPath, secrets: Sequence[str], since_ns: int) -> None:
    """Redacts contents, names and link targets, but not of what last changed before `since_ns`."""

class TreeBaseline:
    def __init__(self, root: StrPath, filter: TreeFilter, origins: Sequence[tuple[str, str]]) -> None:
        """`origins` are the folders that were copied into `root`, each with where it went. They must not change."""
    def compare(self, filter: TreeFilter) -> tuple[list[tuple[str, Literal["added", "modified", "deleted"]]], str]:
        """The changed paths, and a diff in git's format."""

class TreeListing:
    def __init__(self, root: StrPath, filter: TreeFilter) -> None: ...
    def additions(self, filter: TreeFilter) -> list[str] | None:
        """The topmost paths added since, or None if anything was changed or removed."""

def serve_supervisors() -> None:
    """Forks a supervisor for each socket that arrives on stdin. For a process with one thread."""

def descendants(pid: int) -> list[int]:
    """Nearest and oldest first."""
