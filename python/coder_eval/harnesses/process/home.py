"""Files in an agent's home. An earlier turn may have left links or pipes there, so no path is taken on trust."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LONGEST_FILE = 1 << 20


@contextmanager
def _parent(home: Path, relative: str, *, create: bool) -> Iterator[tuple[int, str]]:
    """The folder that holds `relative`, reached through no link, and the name in it."""
    *folders, name = relative.split("/")
    parent = os.open(home, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for folder in folders:
            child = _folder(parent, folder, create=create)
            os.close(parent)
            parent = child
        if create:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=parent)
        yield parent, name
    finally:
        os.close(parent)


def _folder(parent: int, name: str, *, create: bool) -> int:
    try:
        return os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    except OSError:
        if not create:
            raise
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=parent)
    os.mkdir(name, dir_fd=parent)
    return _folder(parent, name, create=False)


def put_file(home: Path, relative: str, content: bytes) -> None:
    with _parent(home, relative, create=True) as (parent, name):
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        with open(descriptor, "wb") as file:
            file.write(content)


def put_link(home: Path, relative: str, target: Path) -> None:
    with _parent(home, relative, create=True) as (parent, name):
        os.symlink(target, name, dir_fd=parent)


def get_file(home: Path, relative: str) -> bytes:
    with _parent(home, relative, create=False) as (parent, name):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            return os.read(descriptor, _LONGEST_FILE)
        finally:
            os.close(descriptor)
