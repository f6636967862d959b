from collections.abc import Sequence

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

def copy_tree(source: StrPath, target: StrPath, filter: TreeFilter, at: StrPath = "") -> None:
    """Lays `source`, a folder or a file, over `target/at`. It replaces any link in the way, from `target` down."""

def write_file(target: StrPath, at: StrPath, content: bytes, executable: bool = False) -> None:
    """Writes `target/at`, with the same care."""

def remove_tree(path: StrPath) -> None:
    """Read-only and very deep folders too. It follows no link, and a missing path is no error."""
