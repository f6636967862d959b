"""One trial's sandbox on this machine."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache, partial
from pathlib import Path

from attrs import evolve

from coder_eval.sandboxes.access.network import ENFORCING, PROXY_PORT, NetworkPolicy, network_policy
from coder_eval.sandboxes.access.policy import Access, Policies
from coder_eval.sandboxes.access.toolchains import base_python, java_options
from coder_eval.sandboxes.base import Command, Host, Output, Process, Site
from coder_eval.sandboxes.box import BaseBox
from coder_eval.sandboxes.process.launcher import Launcher, ProcessSpec
from coder_eval.sandboxes.process.tunnel import on_host_loopback, tunnel, ways_out
from coder_eval.sandboxes.process.variables import RUN_MARKER, search_path, small_environment
from coder_eval.sandboxes.tempdir.confinement import Alias, Confinement, MountPlan
from coder_eval.sandboxes.tempdir.resources import OUT_OF_MEMORY, make_groups, memory_kills, remove_group
from coder_eval.sandboxes.workspace.prepared.state import PreparedState
from coder_eval.sandboxes.workspace.sources import Sources
from coder_eval.spec.sandbox import Sandbox


class LocalState:
    """What the boxes of a run share."""

    def __init__(self, host: Host) -> None:
        self.scratch = str(host.scratch)
        self.launcher = Launcher()
        self.sources = Sources(host, self.launcher)
        self.system_path = ":".join(search_path(host.env))

        policies = Policies(host)
        self.policy = lru_cache(maxsize=256)(policies.make)

        self.has_java = policies.toolchains.has_java
        self.variables = small_environment(host.env) | policies.toolchains.variables
        self.variables[RUN_MARKER] = self.scratch
        self.variables["EMAIL"] = "agent@example.invalid"  # Git will not commit without some address.
        if os.geteuid() == 0:
            self.variables["TAR_OPTIONS"] = "--no-same-owner"  # A confined root cannot give files away.


class LocalBox(BaseBox):
    def __init__(
        self, state: LocalState, spec: Sandbox, site: Site, confinement: Confinement, base: PreparedState | None = None
    ) -> None:
        super().__init__(state.sources, spec, site, base)
        if confinement.has_aliases:
            self._fix_cwd()
        self.isolation = confinement.name
        self._state = state
        self._confinement = confinement
        self._control_groups: list[Path] = []

    @asynccontextmanager
    async def spawn(self, command: Command) -> AsyncIterator[Process]:
        stdout_folder = None
        if command.stdout_to_file:
            stdout_folder = Path(self._folder("tmp"))
        earlier_kills = memory_kills(self._control_groups)
        async with (
            self._confined(command) as process_spec,
            self._state.launcher.spawn(process_spec, stdin=command.stdin, stdout_in=stdout_folder) as child,
        ):
            yield child
        if memory_kills(self._control_groups) > earlier_kills:
            child.postscript = OUT_OF_MEMORY

    async def _run_confined(self, command: Command, timeout: float, stdin: bytes) -> Output:
        async with self._confined(command) as process_spec:
            return await self._state.launcher.run(process_spec, timeout, stdin)

    async def _prepare(self, stack: AsyncExitStack) -> None:
        name = f"{self._host.scratch.name}-{self._number}"
        self._control_groups += make_groups(self._spec.limits, name)
        await self._populate(stack, self._sources)

    def _box_for_building(self, spec: Sandbox, site: Site, base: PreparedState) -> "LocalBox":
        return LocalBox(self._state, spec, site, self._confinement, base)

    def _remove(self) -> None:
        super()._remove()
        for group in self._control_groups:
            remove_group(group)

    @asynccontextmanager
    async def _confined(self, command: Command) -> AsyncIterator[ProcessSpec]:
        """Gives the command as the launcher takes it. Its ways out of the sandbox stay open within the context."""
        plan = self._mount_plan(command)
        variables = self._variables(command, plan.temp)
        process_spec = ProcessSpec(command.argv, variables, self.cwd, self._limit_orders(plan.temp))
        network = network_policy(self._spec, command)
        try:
            if network:
                async with self._with_limited_network(process_spec, plan, network, command) as confined:
                    yield confined
            else:
                yield self._confinement.confine(process_spec, plan)
        finally:
            await self._publish_cli_log(command)

    @asynccontextmanager
    async def _with_limited_network(
        self, process_spec: ProcessSpec, plan: MountPlan, network: NetworkPolicy, command: Command
    ) -> AsyncIterator[ProcessSpec]:
        handlers = ways_out(network, self._host.env, partial(self._site.on_refusal, command.role))
        if self.isolation in ENFORCING:
            proxied = evolve(process_spec, env={**process_spec.env, **network.variables(PROXY_PORT)})
            async with tunnel(proxied, handlers, base_python()) as tunnelled:
                yield self._confinement.confine(tunnelled, evolve(plan, offline=True))
            return
        blocked_ports = network.ports_to_block(small_environment(self._host.env))
        async with on_host_loopback(handlers[PROXY_PORT]) as port:
            proxied = evolve(process_spec, env={**process_spec.env, **network.variables(port)})
            yield self._confinement.confine(proxied, evolve(plan, offline=True, blocked_ports=blocked_ports))

    def _mount_plan(self, command: Command) -> MountPlan:
        spec = self._spec
        workspace = str(self.workspace)
        readable = [*spec.readable, *self._readable(command)]
        writable = [*spec.writable, *self._writable(command)]
        if command.role == "grader":
            temp = self._folder("grader")
            readable += spec.grading.readable
            writable += spec.grading.writable
        else:
            temp = self._folder("tmp")
            writable.append(self._folder("home"))
        writable.append(temp)
        aliases = []
        home = self._prepared_home(command)
        if home:
            writable.append(home[0])
            aliases.append(Alias(*home, is_writable=True))
            aliases.append(Alias(workspace, str(self.cwd), is_writable=not command.read_only_workspace))
        if command.read_only_workspace:
            readable.append(workspace)
        else:
            writable.append(workspace)

        scratch_paths: dict[str, Access] = {}
        outside_readable = self._set_scratch_aside(readable, Access.READ, scratch_paths)
        outside_writable = self._set_scratch_aside(writable, Access.WRITE, scratch_paths)
        hidden = self._set_scratch_aside(self._hidden(command), Access.HIDDEN, scratch_paths)
        if workspace in scratch_paths:
            # All workspaces in the scratch folder are alike to a policy, so one name lets them share it.
            workspace = f"{self._state.scratch}/work"
        policy = self._state.policy(command.can_read_task_files, outside_readable, outside_writable, workspace, hidden)
        return MountPlan(policy, dict(sorted(scratch_paths.items())), temp, aliases)

    def _set_scratch_aside(
        self, paths: Sequence[str], access: Access, scratch_paths: dict[str, Access]
    ) -> tuple[str, ...]:
        """Adds the paths that are in the run's scratch folder to `scratch_paths`, and returns the others."""
        prefix = f"{self._state.scratch}/"
        others = []
        for path in paths:
            if path.startswith(prefix):
                scratch_paths[path] = access
            else:
                others.append(path)
        return tuple(others)

    def _variables(self, command: Command, temp: str) -> dict[str, str]:
        writable = self._spec.writable + self._spec.grading.writable
        granted = self._granted_variables(command)
        variables = self._state.variables | self._relocated(command, granted, writable)
        if command.role == "grader":
            variables["HOME"] = temp
        else:
            variables["HOME"] = self._folder("home")
            variables["XDG_RUNTIME_DIR"] = temp
        home = self._prepared_home(command)
        if home:
            variables["HOME"] = home[1]
        variables["TMPDIR"] = temp
        if self._state.has_java:
            given = variables.get("JAVA_TOOL_OPTIONS", "")
            variables["JAVA_TOOL_OPTIONS"] = java_options(variables["HOME"], temp, given)
        variables |= self._task_variables(command, self._state.system_path)
        variables |= self._relocated(command, command.env, writable)
        return variables

    def _limit_orders(self, temp: str) -> tuple[str, ...]:
        """Tells the supervisor the control groups to join (`c`), the disk quota (`q`) and what to measure (`m`)."""
        orders = [f"c{group}" for group in self._control_groups]
        megabytes = self._spec.limits.max_disk_mb
        if megabytes:
            orders += [f"q{megabytes << 20}", f"m{self.workspace}", f"m{temp}"]
        return tuple(orders)
