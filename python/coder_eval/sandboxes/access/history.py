"""Finds where git keeps the history of some paths, since that history holds the answers too."""

import os
from collections.abc import Iterable
from pathlib import Path


def history_paths(paths: Iterable[Path]) -> set[str]:
    """The real paths of the git folders of every repository that holds one of these paths."""
    folders: set[str] = set()
    for path in paths:
        _add_with_parents(str(path), folders)
    for folder in list(folders):
        if os.path.islink(folder):
            _add_with_parents(os.path.realpath(folder), folders)

    found: set[str] = set()
    for folder in folders:
        if os.access(f"{folder}/.git", os.F_OK):
            _add_git_folder(Path(folder, ".git"), found)
    return found


def _add_with_parents(path: str, folders: set[str]) -> None:
    while path not in folders:
        folders.add(path)
        path = os.path.dirname(path) or "."


def _add_git_folder(path: Path, found: set[str]) -> None:
    """Adds a git folder, and every other place that git would read through it."""
    if not os.path.exists(path):
        return
    real = os.path.realpath(path)
    if real in found:
        return
    found.add(real)

    # The `.git` of a work tree or a submodule is a file that names the real folder.
    for line in _lines(path):
        if line.startswith("gitdir: "):
            _add_git_folder(path.parent / line.removeprefix("gitdir: "), found)
    for line in _lines(path / "commondir"):
        _add_git_folder(path / line, found)
    _add_object_store(path / "objects", found)


def _add_object_store(path: Path, found: set[str]) -> None:
    """A clone made with `--shared` or `--reference` borrows its objects from other stores."""
    real = os.path.realpath(path)
    if real in found or not os.path.isdir(real):
        return
    found.add(real)
    for line in _lines(path / "info/alternates"):
        _add_object_store(path / line, found)


def _lines(file: Path) -> list[str]:
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return []
    text = os.fsdecode(file.read_bytes())
    return [line for line in text.splitlines() if line]
