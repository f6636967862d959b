"""Reads what an agent left, which may be a trap: no link leads out, and no pipe or device is opened."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from attrs import frozen

from coder_eval.criteria.pace import heavy
from coder_eval.criteria.problems import Missing, Unreadable

_MAX_FILE_BYTES = 64 << 20
_QUICK_BYTES = 128 << 10
_MAX_LINKS = 40


def is_glob(path: str) -> bool:
    return any(wildcard in path for wildcard in "*?[")


class Glob:
    """A pattern in which `*` stays within a name and `**` spans folders, matched one name at a time."""

    def __init__(self, pattern: str) -> None:
        self.parts = [part for part in pattern.split("/") if part not in ("", ".")]
        if self.parts[-1:] == ["**"]:
            self.parts.append("*")
        self.start = self._with_skips({0})

    def _with_skips(self, states: set[int]) -> set[int]:
        for index, part in enumerate(self.parts):
            if part == "**" and index in states:
                states.add(index + 1)
        return states

    def advance(self, states: set[int], name: str) -> set[int]:
        live = [(index, self.parts[index]) for index in states if index < len(self.parts)]
        return self._with_skips({i + (part != "**") for i, part in live if name == part or fnmatchcase(name, part)})

    def covers(self, path: str) -> bool:
        """It matches the path, or a folder that holds it."""
        states = self.start
        for name in path.split("/"):
            if not states or len(self.parts) in states:
                break
            states = self.advance(states, name)
        return len(self.parts) in states


@frozen
class Workspace:
    root: Path
    ignored: Callable[[str], bool] = lambda name: False
    """Whether wildcards pass over this name."""
    seen_as: Path | None = None
    """The root as the agent saw it, which is how its absolute links name it."""

    def resolve(self, path: str) -> str:
        """The regular file or folder that a literal path leads to."""
        root = str(self.root)
        done: list[str] = []
        pending, links = path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name == "..":
                if not done:
                    raise Unreadable(f"{path} leads out of the workspace")
                done.pop()
            elif name not in ("", "."):
                here = "/".join((root, *done, name))
                if not _is_link(here, path):
                    done.append(name)
                    continue
                if (links := links + 1) > _MAX_LINKS:
                    raise Unreadable(f"{path} is a loop of links")
                target = os.readlink(here)
                if target.startswith("/"):
                    done, target = [], self._relative(target)
                pending += target.split("/")[::-1]
        return "/".join((root, *done))

    def _relative(self, absolute: str) -> str:
        roots = (f"{root}/" for root in (self.root, self.seen_as) if root)
        return next((absolute[len(root) :] for root in roots if f"{absolute}/".startswith(root)), "..")

    def glob(self, pattern: str, *, everywhere: bool = False) -> Iterator[str]:
        """The regular files that match. An ignored name matches only where the pattern spells it out."""
        heavy()
        glob = Glob(pattern)
        folders = [("", glob.start)]
        while folders:
            folder, states = folders.pop()
            for entry in self._entries(folder):
                after = glob.advance(states, entry.name)
                spelled = entry.name in glob.parts
                if not after or (not everywhere and not spelled and self.ignored(entry.name)):
                    continue
                path = folder + entry.name
                if len(glob.parts) in after and (entry.is_file(follow_symlinks=False) or self.is_file(path)):
                    yield path
                # A link to a folder is entered once at most, so that one to its own parent is no loop.
                if entry.is_dir(follow_symlinks=False) or (spelled and entry.name not in folder.split("/")):
                    folders.append((f"{path}/", after))

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            return sorted(os.scandir(self.resolve(folder)), key=lambda entry: entry.name)
        except (Unreadable, OSError):
            return []

    def is_file(self, path: str) -> bool:
        try:
            return os.path.isfile(self.resolve(path))
        except Unreadable:
            return False

    def find(self, path: str, limit: int = 1) -> list[str]:
        """The literal path if it exists, and else up to `limit` matches of it as a glob. Raises `Missing` for none."""
        try:
            return [self.resolve(path)]
        except Missing:
            if not is_glob(path):
                raise
        if found := list(islice(self.glob(path), limit)):
            return [self.resolve(each) for each in found]
        hidden = next(self.glob(path, everywhere=True), None)
        hint = f"; {hidden} would, but wildcards skip ignored names: spell it out, or see `sandbox.ignore_patterns`"
        raise Missing(f"nothing matches {path}{hint if hidden else ''}")

    def open(self, path: str) -> BinaryIO:
        """The one file that the path or glob names."""
        found = self.find(path, limit=2)
        if len(found) > 1:
            names = " and ".join(os.path.relpath(each, self.root) for each in found)
            raise Unreadable(f"{path} matches more than one file, such as {names}")
        try:
            return open(found[0], "rb", buffering=0, opener=_without_blocking)
        except (IsADirectoryError, PermissionError) as error:
            raise Unreadable(f"{path} cannot be read: {error.strerror}") from None

    def read_bytes(self, path: str) -> bytes:
        with self.open(path) as file:
            size = os.fstat(file.fileno()).st_size
            if size > _MAX_FILE_BYTES:
                raise Unreadable(f"{path} is over the limit of {_MAX_FILE_BYTES >> 20} MiB")
            if size > _QUICK_BYTES:
                heavy()
            return file.read()

    def read_text(self, path: str, encoding: str = "utf-8-sig", errors: str = "strict") -> str:
        """By default without a byte order mark, and always with every line ending as `\\n`."""
        try:
            return self.read_bytes(path).decode(encoding, errors).replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError as error:
            raise Unreadable(f"{path} is not UTF-8 text (byte {error.start})") from None

    def texts(self) -> Iterator[tuple[str, str]]:
        """The path and text of each file that is neither binary nor too large."""
        for path in self.glob("**"):
            with suppress(Unreadable):
                if "\0" not in (text := self.read_text(path, errors="replace")):
                    yield path, text


def _without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _is_link(place: str, path: str) -> bool:
    try:
        mode = os.lstat(place).st_mode
    except (FileNotFoundError, NotADirectoryError):
        raise Missing(f"{path} does not exist") from None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read: {error.strerror}") from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
        raise Unreadable(f"{path} is a pipe, socket or device")
    return stat.S_ISLNK(mode)
