"""The part of a box that is the same under every driver: its folders, their contents, and host commands."""

import itertools
import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

import anyio
from anyio.to_thread import run_sync

from coder_eval import _core
from coder_eval.errors import Fault, is_disk_full
from coder_eval.sandboxes.base import CLOCK_TICK_NS, Box, Command, Output, Site, StartingState
from coder_eval.sandboxes.process.launcher import ProcessSpec
from coder_eval.sandboxes.process.supervisor import Supervisor
from coder_eval.sandboxes.process.variables import (
    RUN_MARKER,
    granted_variables,
    pick,
    relocated,
    search_path,
    task_path_variables,
)
from coder_eval.sandboxes.workspace.checkpoint import restore_work
from coder_eval.sandboxes.workspace.environments import Environments, set_up_environments
from coder_eval.sandboxes.workspace.prepared.building import Builder
from coder_eval.sandboxes.workspace.prepared.state import HOME, WORKSPACE, PreparedState
from coder_eval.sandboxes.workspace.prepared.views import Views, workspace_view
from coder_eval.sandboxes.workspace.sources import Sources
from coder_eval.sandboxes.workspace.stubs import Stubs, kept_log, serving_stubs
from coder_eval.spec.sandbox import Sandbox
from coder_eval.variables import SET_BY_THE_SANDBOX, names_in_code

_box_numbers = itertools.count()


class BaseBox(ABC):
    def __init__(self, sources: Sources, spec: Sandbox, site: Site, base: PreparedState | None = None) -> None:
        """A box with a `base` is one in which `prepare` builds on that state."""
        self.views: Views | None = None
        self._cache_entry = AsyncExitStack()
        self._base = base
        self._is_prepared = bool(spec.prepare) or base is not None
        self.origins: list[tuple[str, str]] = []
        self.start: StartingState | None = None
        self.opened_ns = time.time_ns() - CLOCK_TICK_NS
        self._sources = sources
        self._host = sources.host
        self._spec = spec
        self._site = site
        self._number = next(_box_numbers)
        self._folders: dict[str, str] = {}
        self._environments = Environments()
        self._stubs: Stubs | None = None
        self._servers: list[Supervisor] = []
        if site.workspace:
            self.workspace = site.workspace.resolve()
        else:
            self.workspace = Path(self._folder("work"))
        self.cwd = self.workspace

    @property
    def home(self) -> Path:
        return Path(self._folder("home"))

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._close)
            try:
                if self._site.workspace:
                    self.workspace.mkdir(parents=True, exist_ok=True)
                await self._prepare(stack)
            except OSError as error:
                if is_disk_full(error):
                    raise
                raise Fault("sandbox_setup_error", f"could not prepare the workspace: {error}") from error
            yield self

    async def run(self, command: Command, timeout: float, stdin: bytes = b"") -> Output:
        if command.role != "host":
            return await self._run_confined(command, timeout, stdin)
        process_spec = ProcessSpec(command.argv, self._host_variables(command), self.workspace)
        return await self._sources.launcher.run(process_spec, timeout, stdin, self._servers)

    async def save_start(self, source: Box, *, is_whole: bool = True) -> None:
        is_rebuilt = source.workspace != self.workspace
        source_view = workspace_view(source)
        if source_view and self.views and self.views.workspace:
            start = await self.views.start_from(source_view, str(source.cwd), str(self.cwd))
            self.start = StartingState(start.folder, is_whole, is_rebuilt, differences=start)
            return
        folder = Path(self._folder("start"))
        copy = partial(restore_work, old_cwd=str(source.cwd), new_cwd=str(self.cwd))
        await run_sync(copy, source.workspace, None, (), folder)
        self.start = StartingState(folder, is_whole, is_rebuilt)

    def servers_running(self) -> bool:
        return any(server.is_alive() for server in self._servers)

    async def cli_log(self) -> bytes:
        if self._stubs:
            return self._stubs.log()
        return await run_sync(kept_log, self.workspace)

    @abstractmethod
    async def _prepare(self, stack: AsyncExitStack) -> None:
        """Makes the box ready for its first command. The stack is unwound when the box closes."""

    @abstractmethod
    async def _run_confined(self, command: Command, timeout: float, stdin: bytes) -> Output:
        """Runs an agent's or a grader's command."""

    @abstractmethod
    def _box_for_building(self, spec: Sandbox, site: Site, base: PreparedState) -> "BaseBox":
        """Another box with the same driver and isolation."""

    async def _populate(self, stack: AsyncExitStack, installer: Sources) -> None:
        """Fills the workspace, and sets up its stubs and its Python and Node environments."""
        spec = self._spec
        site = self._site
        if self._is_prepared:
            await self._open_views(installer)
        elif site.populate:
            self.origins += await self._sources.copy_templates(spec, self.workspace)
        if site.restore:
            await run_sync(site.restore, self.workspace, self.cwd)
        if spec.record_cli:
            folder = Path(self._folder("stubs"))
            stubs = serving_stubs(spec.record_cli, self.workspace, folder, site.populate)
            self._stubs = await stack.enter_async_context(stubs)
        if not self._is_prepared:
            self._environments = await set_up_environments(
                installer, spec, self.workspace, site.populate, self.workspace
            )
            return
        populate = site.populate and not spec.prepare
        self._environments = await set_up_environments(installer, spec, self.workspace, populate, self.cwd)
        self._use_prepared_programs()

    async def _open_views(self, installer: Sources) -> None:
        state = self._base
        if state is None:
            cached = self._builder(installer).state(self._site.prepared_key)
            state = await self._cache_entry.enter_async_context(cached)
        real_cwd = self.cwd if self.cwd == self.workspace else None
        self.views = Views(state, self._sources.spares, real_cwd)
        in_place = self._site.workspace is not None
        if self._site.populate or not in_place:
            await self.views.open_workspace(self.workspace, in_place=in_place)
            self.origins.append((str(state.folder / "project"), ""))
        await self.views.open_home("agent", self.home)
        if self._base is None:
            await self.views.open_home("grader", Path(self._folder("cache")))

    def _builder(self, installer: Sources) -> Builder:
        def machine(commands: Sequence[str]) -> object:
            fixed_cwd = None if self.cwd == self.workspace else self.cwd
            return installer.machine(commands), fixed_cwd, self._container_settings()

        return Builder(
            spec=self._spec,
            sources=self._sources,
            machine=machine,
            granted_files=dict(self._site.granted_files),
            open_box=lambda spec, site, base: self._box_for_building(spec, site, base).opened(),
        )

    def _container_settings(self) -> object:
        """What else of the driver's own settings decides the result of `prepare`."""
        return None

    def _use_prepared_programs(self) -> None:
        """The graders may have these folders first, since they get them back as they were prepared."""
        assert self.views
        environments = self._environments
        for folder, programs in (("node_modules", "node_modules/.bin"), (".venv", ".venv/bin")):
            path = f"{self.cwd}/{programs}"
            if path not in environments.agent_path:
                environments.agent_path.append(path)
            if folder in self.views.state.dependencies:
                environments.grader_path.insert(0, path)
        if self.cwd == self.workspace:
            environments.readable.append(str(self.views.state.home))

    def _fix_cwd(self) -> None:
        """For an isolation that can remap paths. What was prepared then stays valid in every trial."""
        if self._is_prepared:
            self.cwd = Path(WORKSPACE)

    def _prepared_home(self, command: Command) -> tuple[str, str] | None:
        """The command's view of the prepared home: its path on the host, and as the command sees it."""
        if self.views is None:
            return None
        folder = str(self.views.homes[command.role].folder)
        return folder, folder if self.cwd == self.workspace else HOME

    async def _close(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._servers:
                await self._servers.pop().dismiss()
            if self.views:
                await self.views.close()
                await self._cache_entry.aclose()
            await run_sync(self._remove)

    def _remove(self) -> None:
        for folder in self._folders.values():
            # The run removes its whole scratch folder at the end, and reports then what is stuck.
            with suppress(OSError):
                _core.remove_tree(folder)

    def _folder(self, name: str) -> str:
        """One of this box's own folders. Each is made on first use, as most trials need few."""
        if name not in self._folders:
            folder = f"{self._host.scratch}/{name}{self._number}"
            os.mkdir(folder)
            self._folders[name] = folder
        return self._folders[name]

    async def _publish_cli_log(self, command: Command) -> None:
        if self._stubs and command.role == "agent":
            with anyio.CancelScope(shield=True):
                await self._stubs.publish()

    def _readable(self, command: Command) -> list[str]:
        """What a command reads besides the system and the task's grants."""
        paths = list(self._environments.readable)
        paths += map(str, command.readable)
        if self._stubs:
            paths.append(str(self._stubs.bin))
        if not command.can_read_task_files:
            return paths
        site = self._site
        if site.task_files:
            paths.append(str(site.task_files))
        if site.reference and not command.without_reference:
            paths.append(str(site.reference))
        return paths

    def _hidden(self, command: Command) -> tuple[str, ...]:
        """What a command cannot read, although it lies in a folder that the command can."""
        if not command.without_reference:
            return ()
        return tuple(map(str, self._site.reference_places))

    def _writable(self, command: Command) -> list[str]:
        """What a command writes besides its workspace, its own folders and the task's grants."""
        paths = list(map(str, command.writable))
        if self._stubs:
            paths.append(str(self._stubs.spool))
        return paths

    def _granted_variables(self, command: Command) -> dict[str, str]:
        """A grader also gets the variables that its inline code reads, and those that the task's paths use."""
        host = self._host
        variables = granted_variables(command, self._spec, host.env)
        if command.role != "grader":
            return variables
        implied = {*names_in_code(command.script), *self._site.path_variables}
        return pick(host.env, implied - host.provider_keys - SET_BY_THE_SANDBOX) | variables

    def _relocated(self, command: Command, variables: Mapping[str, str], writable: Iterable[str]) -> dict[str, str]:
        """Points a grader's variables at the task's copy of the project, since it cannot read the project itself."""
        copy = self._site.task_files
        if not variables or copy is None or not command.can_read_task_files:
            return dict(variables)
        host = self._host
        kept: list[str | Path] = [*writable, *command.writable, self.workspace, self.cwd]
        if host.scratch.is_relative_to(host.project):
            kept.append(host.scratch)
        return relocated(variables, host.project, copy, kept)

    def _host_variables(self, command: Command) -> dict[str, str]:
        host = self._host
        variables = dict(host.env)
        variables["PATH"] = ":".join(search_path(host.env))
        variables["PWD"] = str(self.workspace)
        variables[RUN_MARKER] = str(host.scratch)
        variables |= task_path_variables(self._site)
        if self._site.host_task_dir:
            variables["TASK_DIR"] = str(self._site.host_task_dir)
        variables |= command.env
        return variables

    def _task_variables(self, command: Command, system_path: str) -> dict[str, str]:
        """The variables that lead a confined command to the workspace, its environments and the task's files."""
        variables = {"PWD": str(self.cwd)}
        variables |= self._environments.variables
        if command.role == "grader":
            variables |= self._environments.grader_variables
        if command.can_read_task_files:
            variables |= task_path_variables(self._site)
        if command.without_reference:
            variables.pop("REFERENCE_DIR", None)
        variables["PATH"] = self._path(command, system_path)
        return variables

    def _path(self, command: Command, system_path: str) -> str:
        mocks = [f"{self.cwd}/{folder}" for folder in self._spec.mock_path_dirs or ()]
        folders = []
        if self._stubs:
            folders.append(str(self._stubs.bin))
        if command.role == "grader":
            folders += self._environments.grader_path
            folders.append(system_path)
            # The folders that the agent can write come last, so that it can add programs and replace none.
            folders += [f"{self.cwd}/node_modules/.bin", f"{self.cwd}/.venv/bin", *mocks]
        else:
            folders += mocks
            folders += self._environments.agent_path
            folders.append(system_path)
        return ":".join(folders)
