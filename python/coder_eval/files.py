"""Writing a file so that a crash cannot leave half of it."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, however the writer ends. Of several writers, the last wins."""
    # The usual draft has a fixed name, so that the next write takes over what a killed writer left.
    draft = path.with_name(f".{path.name}.partial")
    descriptor = _open_locked(draft)
    if descriptor is None:
        draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        # Closing a copy of the descriptor reports a failed write, and keeps the lock until the file is in place.
        with open(os.dup(descriptor), "wb") as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    finally:
        os.close(descriptor)


def _open_locked(draft: Path) -> int | None:
    """A descriptor of the empty, locked file, or None if another writer has it."""
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o666)
    with suppress(BlockingIOError, FileNotFoundError):
        _lock(descriptor)
        status = os.fstat(descriptor)
        # The writer that held the lock before may have renamed this very file into place.
        if os.path.samestat(status, os.stat(draft)):
            if status.st_size:
                os.ftruncate(descriptor, 0)
            return descriptor
    os.close(descriptor)
    return None


def _lock(descriptor: int) -> None:
    """Raises `BlockingIOError` if another writer holds the lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        pass  # Some file systems have no locks.
