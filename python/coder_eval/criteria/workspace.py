"""Reads the files that an agent left. No link is followed out of the workspace, and no pipe or device is opened."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from attrs import frozen

from coder_eval._core import IgnoreRules

_MAX_FILE_BYTES = 64 << 20
_MAX_LINKS = 40
_FEW_FOLDERS = 32


class Unreadable(Exception):
    """The agent did not leave what the criterion needs, so the criterion scores 0."""


class Missing(Unreadable):
    """Nothing is at the path."""


def is_glob(path: str) -> bool:
    return any(wildcard in path for wildcard in "*?[")


class Glob:
    """A pattern in which `*` stays within a name and `**` spans folders.

    A path is matched one name at a time. A *position* is the index of a part of the pattern that may match next.
    """

    def __init__(self, pattern: str) -> None:
        self.parts = [part for part in pattern.split("/") if part not in ("", ".")]
        if self.parts and self.parts[-1] == "**":
            self.parts.append("*")
        self.start = self._past_double_stars({0})

    def _past_double_stars(self, positions: set[int]) -> set[int]:
        """`**` may match no folder at all, so the part after it may match next too."""
        for position, part in enumerate(self.parts):
            if part == "**" and position in positions:
                positions.add(position + 1)
        return positions

    def advance(self, positions: set[int], name: str) -> set[int]:
        """The positions after one more name of the path."""
        following = set()
        for position in positions:
            if position == len(self.parts):
                continue
            part = self.parts[position]
            if part == "**":
                following.add(position)
            elif name == part or fnmatchcase(name, part):
                following.add(position + 1)
        return self._past_double_stars(following)

    def is_complete(self, positions: set[int]) -> bool:
        return len(self.parts) in positions

    def spells_out(self, name: str) -> bool:
        """A part of the pattern asks for this name, as `*.log` does and `*` does not."""
        return any(part.strip("*") and (name == part or fnmatchcase(name, part)) for part in self.parts)

    def matches(self, path: str) -> bool:
        positions = self.start
        for name in path.split("/"):
            positions = self.advance(positions, name)
        return self.is_complete(positions)

    def covers(self, path: str) -> bool:
        """The pattern matches the path, or a folder that holds it."""
        positions = self.start
        for name in path.split("/"):
            if not positions or self.is_complete(positions):
                break
            positions = self.advance(positions, name)
        return self.is_complete(positions)


@frozen
class Workspace:
    root: Path
    ignored: Callable[[str], bool] = lambda name: False
    """Whether wildcards skip a file or folder of this name."""
    seen_as: Path | None = None
    """The root as the agent saw it, which is how its absolute links name it."""
    rules: IgnoreRules | None = None
    """The ignore rules, which wildcards follow too."""

    def resolve(self, path: str) -> str:
        """The regular file or folder that a literal path leads to."""
        root = str(self.root)
        resolved: list[str] = []
        pending = path.split("/")[::-1]
        if len(pending) > _FEW_FOLDERS and _is_real_folder(os.path.dirname(f"{root}/{path}")):
            # Looking at each folder on the way takes time in the square of their number.
            *resolved, last_name = path.split("/")
            pending = [last_name]
        links_followed = 0
        while pending:
            name = pending.pop()
            if name in ("", "."):
                continue
            if name == "..":
                if not resolved:
                    raise Unreadable(f"{path} leads out of the workspace")
                resolved.pop()
                continue
            place = "/".join((root, *resolved, name))
            if not _is_link(place, path):
                resolved.append(name)
                continue
            links_followed += 1
            if links_followed > _MAX_LINKS:
                raise Unreadable(f"{path} is a loop of links")
            target = os.readlink(place)
            if target.startswith("/"):
                resolved = []
                target = self._relative_to_root(target)
            pending += reversed(target.split("/"))
        return "/".join((root, *resolved))

    def _relative_to_root(self, absolute: str) -> str:
        """A path outside the workspace becomes `..`, which `resolve` refuses."""
        for root in (self.root, self.seen_as):
            prefix = f"{root}/"
            if root and f"{absolute}/".startswith(prefix):
                return absolute[len(prefix) :]
        return ".."

    def glob(self, pattern: str, *, everywhere: bool = False) -> Iterator[str]:
        """The regular files that match. An ignored name matches only where the pattern spells it out."""
        glob = Glob(pattern)
        folders = [("", str(self.root), glob.start)]
        while folders:
            folder, place, positions = folders.pop()
            for entry in _entries(place):
                following = glob.advance(positions, entry.name)
                if not following:
                    continue
                path = folder + entry.name
                is_folder = entry.is_dir(follow_symlinks=False)
                spelled_out = entry.name in glob.parts
                if not everywhere and not spelled_out and self._skips(path, entry.name, is_folder):
                    continue
                if is_folder:
                    folders.append((f"{path}/", entry.path, following))
                    continue
                if glob.is_complete(following) and (entry.is_file(follow_symlinks=False) or self.is_file(path)):
                    yield path
                # A link to a folder is entered once at most, so that a link to its own parent is no loop.
                if spelled_out and entry.is_symlink() and f"/{entry.name}/" not in f"/{folder}":
                    with suppress(Unreadable):
                        folders.append((f"{path}/", self.resolve(path), following))

    def _skips(self, path: str, name: str, is_folder: bool) -> bool:
        if self.ignored(name):
            return True
        return self.rules is not None and self.rules.skips(self.root, path, is_folder)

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
        matches = list(islice(self.glob(path), limit))
        if matches:
            return [self.resolve(match) for match in matches]
        message = f"nothing matches {path}"
        skipped = next(self.glob(path, everywhere=True), None)
        if skipped:
            message += f"; {skipped} would, but wildcards skip ignored names: "
            message += "spell it out, or see `sandbox.ignore_patterns`"
        raise Missing(message)

    def open(self, path: str) -> BinaryIO:
        """Opens the one file that the path or glob names."""
        matches = self.find(path, limit=2)
        if len(matches) > 1:
            names = " and ".join(os.path.relpath(match, self.root) for match in matches)
            raise Unreadable(f"{path} matches more than one file, such as {names}")
        try:
            return open(matches[0], "rb", buffering=0, opener=_open_without_blocking)
        except (IsADirectoryError, PermissionError) as error:
            raise Unreadable(f"{path} cannot be read: {error.strerror}") from None

    def read_bytes(self, path: str) -> bytes:
        with self.open(path) as file:
            size = os.fstat(file.fileno()).st_size
            if size > _MAX_FILE_BYTES:
                raise Unreadable(f"{path} is over the limit of {_MAX_FILE_BYTES >> 20} MiB")
            return file.read()

    def read_text(self, path: str, encoding: str = "utf-8-sig", errors: str = "strict") -> str:
        """Every line ending becomes `\\n`. The default encoding drops a byte order mark."""
        content = self.read_bytes(path)
        try:
            text = content.decode(encoding, errors)
        except UnicodeDecodeError as error:
            raise Unreadable(f"{path} is not UTF-8 text (byte {error.start})") from None
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def texts(self) -> Iterator[tuple[str, str]]:
        """The path and text of each file that is neither binary nor too large."""
        for path in self.glob("**"):
            try:
                text = self.read_text(path, errors="replace")
            except Unreadable:
                continue
            if "\0" not in text:
                yield path, text


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def _open_without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _is_real_folder(place: str) -> bool:
    """Whether the kernel has this very name for the folder, so that no link leads to it. Only Linux can tell."""
    try:
        descriptor = os.open(place, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}") == place
    except OSError:
        return False
    finally:
        os.close(descriptor)


def _is_link(place: str, path: str) -> bool:
    """Raises `Unreadable`, naming `path`, unless a link, a regular file or a folder is at the place."""
    try:
        mode = os.lstat(place).st_mode
    except (FileNotFoundError, NotADirectoryError):
        raise Missing(f"{path} does not exist") from None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read: {error.strerror}") from None
    if stat.S_ISLNK(mode):
        return True
    if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
        return False
    raise Unreadable(f"{path} is a pipe, socket or device")
