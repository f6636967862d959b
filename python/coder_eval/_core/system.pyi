from collections.abc import Sequence

class TreeFilter:
    """Which entries of a folder count."""

    def __init__(
        self, *, ignore: Sequence[str] = (), include: Sequence[str] = (), only: Sequence[str] = (), links: bool = True
    ) -> None:
        """`ignore` has names, `*suffix` and `prefix*`; `include` has globs that rescue ignored paths;
        `only`, unless empty, has the relative paths to keep; without `links`, symbolic links are left out."""
    def keeps(self, relative_path: str) -> bool: ...

def digest_tree(path: str, filter: TreeFilter) -> str:
    """Of names, contents, link targets and the executable bit. `path` may be a file."""

def copy_tree(source: str, target: str, filter: TreeFilter) -> None:
    """Lays `source` over `target`, and never writes through a link in it. `source` may be a file."""

def remove_tree(path: str) -> None:
    """Read-only and very deep folders too. It follows no link."""
