"""Copies files into the agent's container and out of it."""

import posixpath
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from anyio.to_thread import run_sync

from coder_eval import _core
from coder_eval.sandboxes.base import TESTS, VERIFIER_LOGS
from coder_eval.sandboxes.docker.container import EXCHANGE, Container
from coder_eval.sandboxes.docker.private_view import open_private_view
from coder_eval.sandboxes.docker.state import DockerState
from coder_eval.sandboxes.temporary import temporary_folder
from coder_eval.sandboxes.workspace.sources import EVERYTHING


class Transfers:
    def __init__(self, state: DockerState, container: Callable[[], Awaitable[Container]], start_dir: Path) -> None:
        """`container` starts it on first use. Relative paths in it begin at `start_dir`."""
        self._state = state
        self._container = container
        self._start_dir = start_dir
        self._private_folders: Sequence[str] = ()

    async def verifier_folders(self) -> tuple[str, str]:
        """Where `upload` and `download` find what a `private` command has as `/tests` and `/logs/verifier`.

        The first holds only what the image has there, and the second nothing. No other process can reach either.
        """
        container = await self._container()
        folders = (TESTS, VERIFIER_LOGS)
        is_alone = await container.request("remove_changes", folders=folders)
        if not is_alone and not self._private_folders:
            self._private_folders = await open_private_view(self._state.engine, container, folders)
        tests, logs = self._private_folders or folders
        if self._private_folders:
            await container.request("merge", source=TESTS, target=tests)
        await self.empty(logs)
        return tests, logs

    async def empty(self, folder: str) -> None:
        container = await self._container()
        await container.request("empty", folder=folder)

    @asynccontextmanager
    async def temporary_folder(self) -> AsyncIterator[Path]:
        """A folder of the host that no container has."""
        async with temporary_folder(self._state.scratch) as folder:
            yield folder

    async def lay_out(self, folder: Path, layers: Sequence[str], executable: str | None = None) -> None:
        """Lays a task's tests or solution over a folder of the host, as far as `.harborignore` lets them through."""
        for layer in layers:
            kept = await self._state.harborignore_filter(layer)
            await run_sync(_core.copy_tree, layer, folder, kept)
        folder.chmod(0o777)
        if executable and (folder / executable).resolve().is_relative_to(folder):
            (folder / executable).chmod(0o755)

    async def put(self, target: str, *layers: str, executable: str | None = None) -> None:
        """Replaces `target` with these folders laid over one another. Any user may write in it.

        With `executable`, the folders are a task's solution.
        """
        async with self._transfer_folder() as (container, on_host, in_container):
            if executable:
                await self.lay_out(on_host, layers, executable)
            else:
                for layer in layers:
                    await run_sync(_core.copy_tree, layer, on_host, EVERYTHING)
                on_host.chmod(0o777)
            await container.request("copy", source=in_container, target=target)

    async def upload(self, source: Path, target: str, *, replace: bool = False) -> None:
        """Lays a file or folder over `target`, as root's. With `replace`, a folder's old contents go first."""
        target = posixpath.normpath(self._start_dir / target)
        async with self._transfer_folder() as (container, on_host, in_container):
            await run_sync(_copy_exactly, source, on_host / "copy")
            if replace and source.is_dir():
                await self.empty(target)
            await container.request("merge", source=f"{in_container}/copy", target=target)

    async def download(self, source: str, target: Path) -> None:
        """Copies a file or folder, if there is one, to a new path of the host. Links in it may lead anywhere."""
        source = posixpath.normpath(self._start_dir / source)
        async with self._transfer_folder() as (container, on_host, in_container):
            await container.request("merge", source=source, target=f"{in_container}/copy", for_host=in_container)
            copy = on_host / "copy"
            if not copy.is_symlink() and copy.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                copy.rename(target)

    @asynccontextmanager
    async def _transfer_folder(self) -> AsyncIterator[tuple[Container, Path, str]]:
        """Gives the agent's container, and a new folder's paths on the host and in the container.

        The folder exists only while no process of the agent runs, so the agent cannot tamper with it.
        """
        container = await self._container()
        async with temporary_folder(container.exchange) as folder:
            yield container, folder, f"{EXCHANGE}/{folder.name}"


def _copy_exactly(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target)
