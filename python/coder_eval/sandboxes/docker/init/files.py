"""Reads, walks and copies the container's files."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

Ownership = tuple[int, int, int]
"""A file's user id, group id and mode."""


SET_ID_BITS = stat.S_ISUID | stat.S_ISGID


def read(path: str) -> str:
    """A file's text, which is empty if the file cannot be read."""
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def link_into(home: str, source: str, own_mounts: list[str]) -> None:
    """Adds a harness's files to the user's own home, where the image's tools and the task's tests look.

    They replace the image's files of the same name, since they hold the task's settings. `own_mounts` are the
    trial's own folders. Any other mount may hold the user's files, which are never replaced.
    """
    for name in os.listdir(source):
        original = f"{source}/{name}"
        link = f"{home}/{name}"
        if not os.path.lexists(link):
            os.symlink(original, link)
        elif os.path.realpath(link) == os.path.realpath(original):
            continue
        elif os.path.isdir(link) and os.path.isdir(original):
            link_into(link, original, own_mounts)
        elif _mount_point_of(home) in ("/", *own_mounts) and not is_real_folder(link):
            os.unlink(link)
            os.symlink(original, link)
        else:
            raise OSError(f"the agent's settings go in {link}, where a mount or a folder is in the way; remove that")


def _mount_point_of(folder: str) -> str:
    rows = [line.split() for line in read("/proc/self/mounts").splitlines()]
    mount_points = {row[1].replace("\\040", " ") for row in rows}
    path = os.path.realpath(folder)
    while path != "/" and path not in mount_points:
        path = os.path.dirname(path)
    return path


def is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str) -> None:
    import shutil

    if is_real_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def walk(roots: list[str]) -> Iterator[tuple[str, Ownership]]:
    """Yields each path under the roots, a folder before its contents, and follows no link."""
    pending = list(roots)
    while pending:
        path = pending.pop()
        with suppress(OSError):
            status = os.lstat(path)
            yield path, (status.st_uid, status.st_gid, status.st_mode)
            if stat.S_ISDIR(status.st_mode):
                for name in os.listdir(path):
                    pending.append(f"{path}/{name}")


def special_files(folder: str, names: list[str]) -> list[str]:
    """The pipes, sockets and devices among a folder's entries."""
    ordinary = (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)
    return [name for name in names if stat.S_IFMT(os.lstat(f"{folder}/{name}").st_mode) not in ordinary]


def lay_over(source: str, target: str) -> None:
    import shutil

    if os.path.isdir(source):
        source += "/."  # A link to a folder is followed.
    os.makedirs(os.path.dirname(target), exist_ok=True)
    for path, (_, _, mode) in list(walk([source])):
        copy = os.path.normpath(f"{target}/{os.path.relpath(path, source)}")
        if stat.S_ISDIR(mode) and not os.path.isdir(copy):
            remove(copy)
            os.mkdir(copy)
            os.chmod(copy, mode & 0o777 | stat.S_IRWXU)
        elif stat.S_ISREG(mode):
            remove(copy)
            shutil.copy2(path, copy)
            os.chmod(copy, mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR)
        elif stat.S_ISLNK(mode):
            remove(copy)
            os.symlink(os.readlink(path), copy)
