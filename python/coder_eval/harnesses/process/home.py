"""Files in an agent's home. An earlier turn may have left a link, a pipe or a folder at any path there."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LONGEST_FILE_BYTES = 1 << 20
_FOLDER_FLAGS = os.O_DIRECTORY | os.O_NOFOLLOW


def put_file(home: Path, relative: str, content: bytes) -> None:
    with _open_parent(home, relative, create=True) as (parent, name):
        _remove(parent, name)
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        with open(descriptor, "wb") as file:
            file.write(content)


def replace_file(home: Path, relative: str, content: bytes) -> None:
    """A process that is running sees the old file or the new one, and never a part."""
    put_file(home, f"{relative}.new", content)
    with _open_parent(home, relative, create=False) as (parent, name):
        os.replace(f"{name}.new", name, src_dir_fd=parent, dst_dir_fd=parent)


def put_link(home: Path, relative: str, target: Path) -> None:
    with _open_parent(home, relative, create=True) as (parent, name):
        _remove(parent, name)
        os.symlink(target, name, dir_fd=parent)


def get_file(home: Path, relative: str) -> bytes:
    with _open_parent(home, relative, create=False) as (parent, name):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            return os.read(descriptor, _LONGEST_FILE_BYTES)
        finally:
            os.close(descriptor)


@contextmanager
def _open_parent(home: Path, relative: str, *, create: bool) -> Iterator[tuple[int, str]]:
    """Yields a descriptor of the folder that holds `relative`, reached through no link, and the name in that folder."""
    *folders, name = relative.split("/")
    parent = os.open(home, _FOLDER_FLAGS)
    try:
        for folder in folders:
            child = _open_folder(parent, folder, create=create)
            os.close(parent)
            parent = child
        yield parent, name
    finally:
        os.close(parent)


def _open_folder(parent: int, name: str, *, create: bool) -> int:
    """With `create`, a new folder replaces anything else that has the name."""
    try:
        return os.open(name, _FOLDER_FLAGS, dir_fd=parent)
    except OSError:
        if not create:
            raise
    _remove(parent, name)
    os.mkdir(name, dir_fd=parent)
    return os.open(name, _FOLDER_FLAGS, dir_fd=parent)


def _remove(parent: int, name: str) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            shutil.rmtree(name, dir_fd=parent)
        else:
            os.unlink(name, dir_fd=parent)
