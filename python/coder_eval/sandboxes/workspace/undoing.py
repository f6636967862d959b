"""Undoes what a step's graders do to the workspace, before the agent goes on."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio.to_thread import run_sync

from coder_eval.errors import is_disk_full
from coder_eval.sandboxes.base import Box
from coder_eval.sandboxes.temporary import temporary_folder
from coder_eval.sandboxes.workspace.checkpoint import checkpoint
from coder_eval.sandboxes.workspace.prepared.view import View
from coder_eval.sandboxes.workspace.prepared.views import workspace_view


@asynccontextmanager
async def undone_afterwards(box: Box, scratch: Path) -> AsyncIterator[None]:
    """A checkpoint looks at every file. Of a prepared workspace it is enough to save what has changed."""
    view = workspace_view(box)
    if view and not box.servers_running():
        async with temporary_folder(scratch, "checkpoint-") as saved:
            paths = await run_sync(_save, view, saved)
            if paths is not None:
                yield
                await run_sync(view.roll_back, saved, paths)
                return
    async with checkpoint(box, scratch) as whole:
        yield
        await whole.roll_back()


def _save(view: View, folder: Path) -> list[str] | None:
    """None for work that only a checkpoint can bring back, such as files that their owner may not read."""
    try:
        changed = view.changed()
        view.save_changes(folder, changed)
    except OSError as error:
        if is_disk_full(error):
            raise
        return None
    return changed
