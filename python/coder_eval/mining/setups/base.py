"""What detection gives, and the helpers that every language's detection uses."""

import posixpath
import shlex
from collections.abc import Collection, Iterable, Mapping

from attrs import Factory, frozen

from coder_eval.mining.repository import Tree


@frozen
class Step:
    """A command of `sandbox.prepare`."""

    command: str
    is_needed: bool = True
    """False for one that the tests may do without, such as a build that only fills a cache."""
    inputs: tuple[str, ...] | None = None
    """The only files that it reads, which lets commits with the same ones share its result. None stands for all."""


@frozen(kw_only=True)
class Setup:
    prepare: tuple[Step, ...] = ()
    command: str | None
    """It runs the changed tests. With None, Python has the built-in runner, and others have none."""
    programs: tuple[str, ...] = ()
    """What the machine needs on its PATH."""
    uses_python: bool = False
    helpers: Mapping[str, str] = Factory(dict)
    """More hidden files, by their paths in the workspace."""


def nearest_folder(tree: Tree, path: str, names: Collection[str]) -> str | None:
    """The closest folder above the path that has a file of one of these names. The root is the empty text."""
    while path:
        path = posixpath.dirname(path)
        if any(posixpath.join(path, name) in tree.paths for name in names):
            return path
    return None


def present(tree: Tree, folder: str, names: Iterable[str]) -> tuple[str, ...]:
    paths = [posixpath.join(folder, name) for name in names]
    return tuple(path for path in paths if path in tree.paths)


def inside(folder: str, command: str) -> str:
    if not folder:
        return command
    return f"cd {as_argument(folder)} && {command}"


def relative(paths: Iterable[str], folder: str) -> list[str]:
    """Those of the paths that lie in the folder, as seen from it."""
    prefix = posixpath.join(folder, "")
    return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]


def seen_from(folder: str, path: str) -> str:
    """The way from a folder of the repository to a path in it, which may lead upwards."""
    return posixpath.relpath(posixpath.join("/", path), f"/{folder}")


def as_argument(path: str) -> str:
    """The path as one word that no program takes for a flag."""
    if path.startswith("-"):
        path = f"./{path}"
    return shlex.quote(path)


def with_paths(command: str, paths: Iterable[str]) -> str:
    return " ".join([command, *map(as_argument, paths)])
