"""A temporary folder for async code."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from coder_eval._core import remove_tree


@asynccontextmanager
async def temporary_folder(parent: Path, prefix: str | None = None) -> AsyncIterator[Path]:
    """It is removed in a thread, since it may be large, and also when the task is cancelled."""
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        yield folder
    finally:
        with anyio.CancelScope(shield=True):
            await run_sync(remove_tree, folder)
