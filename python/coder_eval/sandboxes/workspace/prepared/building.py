"""Finds a task's prepared state in the cache, or runs its commands to make it."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from anyio.to_thread import run_sync
from attrs import frozen

from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Command, Output, Site, shell
from coder_eval.sandboxes.temporary import temporary_folder
from coder_eval.sandboxes.workspace.cache import key_of
from coder_eval.sandboxes.workspace.prepared.stages import Stage, command_inputs, source_inputs, stages_of
from coder_eval.sandboxes.workspace.prepared.state import HOME, WORKSPACE, PreparedState, store_state
from coder_eval.sandboxes.workspace.prepared.views import Views
from coder_eval.sandboxes.workspace.sources import Sources
from coder_eval.spec.sandbox import Prepare, Sandbox
from coder_eval.text import clipped

_SHOWN_CHARS = 3000


class BuildBox(Protocol):
    workspace: Path
    cwd: Path
    views: Views | None

    async def run(self, command: Command, timeout: float, stdin: bytes = b"") -> Output: ...


@frozen(kw_only=True)
class Builder:
    spec: Sandbox
    sources: Sources
    machine: Callable[[Sequence[str]], object]
    """What these commands get from the machine or the image that they run on."""
    granted_files: object
    open_box: Callable[[Sandbox, Site, PreparedState], AbstractAsyncContextManager[BuildBox]]

    @asynccontextmanager
    async def state(self, key: str | None = None) -> AsyncIterator[PreparedState]:
        """The state stays in the cache at least until the context ends. One that `key` names is never built."""
        if key and re.fullmatch(r"[0-9a-f]{32}", key):
            async with self.sources.cache.use(key, _refuse_to_build) as folder:
                yield PreparedState.load(folder)
            return
        stages = stages_of(self.spec)
        known_keys = self.sources.prepared_keys
        identity = key_of(self.spec.model_dump(mode="json"), self.granted_files)
        if identity not in known_keys:
            known_keys[identity] = await run_sync(lambda: self._key(stages, source_inputs(self.spec)))
        async with self.sources.cache.use(known_keys[identity], partial(self._build_all, stages)) as folder:
            yield PreparedState.load(folder)

    def _key(self, stages: Sequence[Stage], files: object) -> str:
        commands = [item.command for stage in stages for item in stage.commands]
        inputs = command_inputs(stages, self.spec, self.sources.host.env)
        return key_of(inputs, files, self.machine(commands), self.granted_files)

    async def _build_all(self, stages: Sequence[Stage], folder: Path) -> Path | None:
        async with AsyncExitStack() as stack:
            starting_files = await stack.enter_async_context(temporary_folder(self.sources.host.scratch))
            await self.sources.copy_templates(self.spec, starting_files)
            base = None
            digests = []
            for count, stage in enumerate(stages[:-1], 1):
                digests.append(await run_sync(stage.digests, starting_files))
                key = await run_sync(self._key, stages[:count], digests)
                build = partial(self._build, stage, starting_files, base)
                base = await stack.enter_async_context(self.sources.cache.use(key, build))
            return await self._build(stages[-1], starting_files, base, folder)

    async def _build(self, stage: Stage, starting_files: Path, base: Path | None, folder: Path) -> Path | None:
        site = Site(populate=base is None, restore=lambda workspace, _: stage.add_files(starting_files, workspace))
        async with temporary_folder(self.sources.host.scratch) as blank:
            state = PreparedState.load(base) if base else PreparedState.empty(blank)
            async with self.open_box(_for_building(self.spec), site, state) as box:
                for item in stage.commands:
                    self.sources.host.note(f"preparing: {_first_line(item.command)}")
                    await _run(item, box)
                await run_sync(_store, box, folder, starting_files)
        return base


async def _refuse_to_build(folder: Path) -> None:
    problem = "the prepared state is no longer cached, and the task's templates have changed since the trial"
    raise Fault("sandbox_setup_error", f"{problem}; put them back, or run the task again")


def _for_building(spec: Sandbox) -> Sandbox:
    """The commands have the network, and nothing of what is set up for each trial."""
    docker = spec.docker.model_copy(update={"setup": (), "entrypoint": False})
    bare = {"prepare": (), "template_sources": None, "mock_path_dirs": None, "record_cli": None}
    return spec.model_copy(update={**bare, "network": "host", "docker": docker})


def _first_line(command: str) -> str:
    return command.strip().partition("\n")[0][:100]


async def _run(item: Prepare, box: BuildBox) -> None:
    output = await box.run(shell(item.command, "agent"), item.timeout)
    if output.exit_code == 0 or not item.fail_on_error:
        return
    ending = f"exited with {output.exit_code}"
    if output.exit_code is None:
        ending = f"timed out after {item.timeout} s"
    log = clipped(output.stdout, _SHOWN_CHARS) + clipped(output.stderr, _SHOWN_CHARS)
    raise Fault("sandbox_setup_error", f"prepare `{item.command}` {ending}: {log.strip()}")


def _store(box: BuildBox, folder: Path, starting_files: Path) -> None:
    """The stored files name the paths that are the same in every trial, whichever ones this box had."""
    assert box.views
    assert box.views.workspace
    home = box.views.homes["agent"]
    moves = {str(box.workspace): str(box.cwd)}
    if box.cwd == box.workspace:
        moves = {str(box.workspace): WORKSPACE, str(home.folder): HOME, str(box.views.state.home): HOME}
    store_state(folder, box.views.workspace, home, starting_files, moves)
