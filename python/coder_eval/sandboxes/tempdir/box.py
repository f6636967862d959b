"""One trial's sandbox on this machine."""

import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from coder_eval import _core
from coder_eval.sandboxes.base import Command, Host, Output, Process, Site
from coder_eval.sandboxes.process.launcher import HostCommands, Job, Launcher
from coder_eval.sandboxes.process.tunnel import tunnel
from coder_eval.sandboxes.process.variables import granted, search_path, small_environment, task_places
from coder_eval.sandboxes.tempdir.confinement import Confinement, Reach
from coder_eval.sandboxes.tempdir.policy import Access, Policies, Policy
from coder_eval.sandboxes.tempdir.resources import OUT_OF_MEMORY, make_groups, memory_kills, remove_group
from coder_eval.sandboxes.workspace.environments import Environments, set_up_environments
from coder_eval.sandboxes.workspace.sources import Sources
from coder_eval.sandboxes.workspace.stubs import Stubs, kept_log, recording
from coder_eval.spec.sandbox import Sandbox

MARK = "CODER_EVAL_SCRATCH"
"""Every command has this variable, by which those of a killed run can be found."""
_CLOCK_TICK_NS = 10_000_000


class Machine:
    """What the boxes of a run share."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.scratch = str(host.scratch.resolve())
        self.launcher = Launcher()
        self.sources = Sources(host, self.launcher)
        policies = Policies(host)
        self.policy: Callable[..., Policy] = lru_cache(maxsize=256)(policies.make)
        self.path = ":".join(search_path(host.env))
        self.variables = small_environment(host.env) | policies.toolchains.variables | {MARK: self.scratch}
        self.variables["EMAIL"] = "agent@coder-eval.invalid"  # git's last resort, without which it will not commit
        if os.geteuid() == 0:
            self.variables["TAR_OPTIONS"] = "--no-same-owner"  # a confined root cannot give files away


class LocalBox:
    def __init__(self, machine: Machine, spec: Sandbox, site: Site, isolation: str, walls: Confinement, number: int):
        self.isolation = isolation
        self.origins: Sequence[tuple[str, str]] = ()
        self.opened_ns = time.time_ns() - _CLOCK_TICK_NS
        self._machine, self._spec, self._site, self._walls, self._number = machine, spec, site, walls, number
        self._folders: dict[str, str] = {}
        self._groups: list[Path] = []
        self._environments = Environments()
        self._stubs: Stubs | None = None
        self._host_commands = HostCommands(machine.launcher)
        self.workspace = self.cwd = site.workspace.resolve() if site.workspace else Path(self._folder("work"))

    @property
    def home(self) -> Path:
        return Path(self._folder("home"))

    async def prepare(self, stack: AsyncExitStack) -> None:
        machine, spec, site = self._machine, self._spec, self._site
        if site.workspace:
            self.workspace.mkdir(parents=True, exist_ok=True)
        self._groups += make_groups(spec.limits, f"{os.path.basename(machine.scratch)}-{self._number}")
        if site.populate:
            self.origins = await machine.sources.lay(spec, self.workspace)
        if spec.record_cli:
            stubs = recording(spec, self.workspace, Path(self._folder("stubs")), site.populate)
            self._stubs = await stack.enter_async_context(stubs)
        self._environments = await set_up_environments(machine.sources, spec, self.workspace, site.populate)

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._host_commands.close()
            await run_sync(self._remove)

    @asynccontextmanager
    async def spawn(self, command: Command) -> AsyncIterator[Process]:
        stdout_in = Path(self._folder("tmp")) if command.stdout_to_file else None
        kills = memory_kills(self._groups)
        async with (
            self._job(command) as job,
            self._machine.launcher.spawn(job, stdin=command.stdin, stdout_in=stdout_in) as child,
        ):
            yield child
        if memory_kills(self._groups) > kills:
            child.postscript = OUT_OF_MEMORY

    async def run(self, command: Command, timeout: float, stdin: bytes = b"") -> Output:
        async with self._job(command) as job:
            runner = self._host_commands if command.role == "host" else self._machine.launcher
            return await runner.run(job, timeout, stdin)

    def servers_running(self) -> bool:
        return self._host_commands.servers_running()

    async def cli_log(self) -> bytes:
        return self._stubs.log() if self._stubs else await run_sync(kept_log, self.workspace)

    @asynccontextmanager
    async def _job(self, command: Command) -> AsyncIterator[Job]:
        if command.role == "host":
            machine = self._machine
            ours = {"PATH": machine.path, "PWD": str(self.cwd), MARK: machine.scratch}
            yield Job(command.argv, {**machine.host.env, **ours, **task_places(self._site), **command.env}, self.cwd)
            return
        reach = self._reach(command)
        job = Job(command.argv, self._variables(command, reach.temp), self.cwd, self._limits(reach))
        try:
            if reach.offline and command.gateway_port:
                async with tunnel(job, command.gateway_port) as job:
                    yield self._walls.confine(job, reach)
            else:
                yield self._walls.confine(job, reach)
        finally:
            if self._stubs and command.role == "agent":
                with anyio.CancelScope(shield=True):
                    await self._stubs.publish()

    def _reach(self, command: Command) -> Reach:
        spec, site, grader = self._spec, self._site, command.role == "grader"
        temp = self._folder("grader" if grader else "tmp")
        readable = [*spec.readable, *self._environments.readable, *map(str, command.readable)]
        writable = [*spec.writable, *map(str, command.writable), temp]
        (readable if command.read_only_workspace else writable).append(str(self.workspace))
        if grader:
            readable += (*spec.grading.readable, *task_places(site).values())
            writable += spec.grading.writable
        else:
            writable.append(self._folder("home"))
        if self._stubs:
            readable.append(str(self._stubs.bin))
            writable.append(str(self._stubs.spool))
        scratch = self._machine.scratch + "/"
        covered = f"{self._machine.host.snapshot}/" if grader else "\0"
        wanted = dict.fromkeys(readable, Access.READ) | dict.fromkeys(writable, Access.WRITE)
        own = {
            path: wanted[path] for path in sorted(wanted) if path.startswith(scratch) and not path.startswith(covered)
        }
        outside = (tuple(path for path in paths if not path.startswith(scratch)) for paths in (readable, writable))
        policy = self._machine.policy(grader, *outside, str(self.workspace) if site.workspace else scratch + "work")
        return Reach(policy, own, temp, offline=spec.network == "model" and not grader)

    def _variables(self, command: Command, temp: str) -> dict[str, str]:
        machine, spec, environments, workspace = self._machine, self._spec, self._environments, str(self.cwd)
        stubs = [str(self._stubs.bin)] if self._stubs else []
        mocks = [f"{workspace}/{folder}" for folder in spec.mock_path_dirs or ()]
        ours = {"PWD": workspace, "TMPDIR": temp, **environments.variables}
        if command.role == "grader":
            # What the agent can write comes last, so that it adds programs and replaces none.
            planted = (f"{workspace}/node_modules/.bin", f"{workspace}/.venv/bin", *mocks)
            path = (*stubs, *environments.grader_path, machine.path, *planted)
            ours |= {"HOME": temp, **environments.grader_variables, **task_places(self._site)}
        else:
            path = (*stubs, *mocks, *environments.agent_path, machine.path)
            ours |= {"HOME": self._folder("home"), "XDG_RUNTIME_DIR": temp}
        passed = granted(command, spec, machine.host.env)
        return {**machine.variables, **passed, **ours, "PATH": ":".join(path), **command.env}

    def _limits(self, reach: Reach) -> tuple[str, ...]:
        orders = [f"c{group}" for group in self._groups]
        if megabytes := self._spec.limits.max_disk_mb:
            orders += (f"q{megabytes << 20}", f"m{self.workspace}", f"m{reach.temp}")
        return tuple(orders)

    def _folder(self, name: str) -> str:
        """Made on first use, as most trials need few."""
        if name not in self._folders:
            folder = f"{self._machine.scratch}/{name}{self._number}"
            os.mkdir(folder)
            self._folders[name] = folder
        return self._folders[name]

    def _remove(self) -> None:
        for folder in self._folders.values():
            with suppress(OSError):  # the run's scratch folder is removed at its end, and that reports what is stuck
                _core.remove_tree(folder)
        for group in self._groups:
            remove_group(group)
