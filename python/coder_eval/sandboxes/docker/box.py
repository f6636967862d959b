"""One trial's containers: the agent's, which lasts, and fresh ones for the graders."""

import os
import shlex
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.to_thread import run_sync
from attrs import evolve

from coder_eval import _core
from coder_eval.concurrency import in_background
from coder_eval.errors import Fault
from coder_eval.sandboxes.access.network import PROXY_PORT
from coder_eval.sandboxes.access.toolchains import java_options
from coder_eval.sandboxes.base import HOME_IN_CONTAINER, Command, Output, Process, Role, Site, shell
from coder_eval.sandboxes.box import BaseBox
from coder_eval.sandboxes.docker.container import Container, RunOptions
from coder_eval.sandboxes.docker.engine import Image, fill
from coder_eval.sandboxes.docker.mounts import HOST_PROGRAMS, Mount
from coder_eval.sandboxes.docker.networks import Networks
from coder_eval.sandboxes.docker.state import DockerState
from coder_eval.sandboxes.docker.transfers import Transfers
from coder_eval.sandboxes.process.launcher import ProcessSpec
from coder_eval.sandboxes.process.streams import Handler, serve
from coder_eval.sandboxes.process.tunnel import join_host_port, ways_out
from coder_eval.sandboxes.process.variables import pick, without_proxy_for
from coder_eval.sandboxes.workspace.prepared.state import HOME, PreparedState
from coder_eval.sandboxes.workspace.sources import EVERYTHING
from coder_eval.spec.docker import Setup
from coder_eval.spec.network import Network
from coder_eval.spec.sandbox import Sandbox
from coder_eval.text import clipped

if TYPE_CHECKING:
    from coder_eval.sandboxes.docker.compose.project import Project

# Root works on files that the host's user owns, which git would refuse.
_TRUST_GIT = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}

# The host's values of these name folders that a container does not have.
_SET_BY_IMAGE_ONLY = ("HOME", "TMPDIR")

# Only the workspace and the home are kept after `prepare`, and the official images of Go and Rust cache elsewhere.
_PREPARED_HOME = {"HOME": HOME, "GOMODCACHE": f"{HOME}/go/pkg/mod", "CARGO_HOME": f"{HOME}/.cargo"}

_RUN_SILENTLY = ("sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh")
_SLEEP_FOREVER = ("sh", "-c", "sleep 2147483647")
_ENTRYPOINT_SECONDS = 60
_RUN_WITH_BASH_IF_PRESENT = 'exec 2>&1; command -v bash >/dev/null && exec bash -c "$0"; eval "$0"'

# Harbor takes about this long to start the tests, and a server that a solution starts last relies on that.
_LEFTOVERS_START_SECONDS = 2


class ContainerBox(BaseBox):
    """Beyond `Box`, it can run commands in the agent's container, and its `files` copies into that and out of it."""

    isolation = "container"

    def __init__(
        self, state: DockerState, image: Image, spec: Sandbox, site: Site, base: PreparedState | None = None
    ) -> None:
        super().__init__(state.sources, spec, site, base)
        self.populated = site.populate
        self.cwd = _working_dir(spec, image, self.workspace)
        if spec.docker.working_dir is None:
            self._fix_cwd()
        self.services: Project | None = None
        """The services of the task's Compose file. Its `run` and `copy_from` reach into one by name."""
        self._state = state
        self._image = image
        self._user = spec.docker.user or image.user
        self._start_dir = self._choose_start_dir()
        self._agent_container: Container | None = None
        self._grader_containers: dict[tuple[object, ...], Container] = {}
        self._copied_paths: set[Path] = set()
        self.files = Transfers(
            state, partial(self._container_of_agent, Command(argv=(), role="agent")), self._start_dir
        )
        self._networks = Networks(spec, state.engine)

    @asynccontextmanager
    async def spawn(self, command: Command) -> AsyncIterator[Process]:
        keep_leftovers = self._site.keeps_leftovers and command.role == "agent"
        options = evolve(self._options(command), links_home=True, keep_leftovers=keep_leftovers)
        with open(os.devnull, "rb") as devnull:
            stdin = None if command.stdin else devnull
            async with (
                self._ready_for(command) as (container, process_spec),
                container.spawn(process_spec, options, stdin=stdin, stdout_to_file=command.stdout_to_file) as process,
            ):
                yield process

    def servers_running(self) -> bool:
        docker = self._spec.docker
        if docker.entrypoint or docker.setup or self.services:
            return True
        return super().servers_running()

    def set_agent_network(self, network: Network | None) -> None:
        """Gives the agent's later commands this network in place of the sandbox's."""
        self._networks.of_step = network

    def switch_user(self, user: str | None) -> None:
        """Null is the task's own user."""
        self._user = user or self._spec.docker.user or self._image.user

    async def set_up(self, setup: Setup) -> None:
        if setup.files and self._spec.docker.as_built:
            await self.files.upload(Path(setup.files), ".")
        elif setup.files:
            await run_sync(_core.copy_tree, setup.files, self.workspace, EVERYTHING)
        if not setup.command:
            return
        command = shell(setup.command, "agent", network=self._setup_network)
        options = evolve(self._options(command), user=setup.user or self._user, service=True)
        for attempt in range(setup.attempts):
            if attempt > 0:
                await anyio.sleep(setup.interval)
            output = await self._run(command, options, setup.timeout)
            if output.exit_code == 0:
                return

        ending = f"exited with {output.exit_code}"
        if output.exit_code is None:
            ending = "timed out"
        log = output.stdout + output.stderr
        raise Fault("sandbox_setup_error", f"`{setup.command}` {ending}: {clipped(log, 3000)}")

    async def solve(self, script: Path, timeout: float) -> None:
        """Runs the reference's script in place of an agent."""
        await self.files.put("/solution", str(script.parent), executable=script.name)
        program = shlex.quote(f"/solution/{script.name}")
        await self.run_inside(program, timeout, user=self._user, env=self._spec.docker.solution_env, role="agent")

    async def run_inside(
        self,
        script: str,
        timeout: float,
        *,
        user: str | None,
        env: Mapping[str, str],
        role: Role = "grader",
        network: Network | None = None,
        private: bool = False,
    ) -> Output:
        """Runs shell text with the image's own PATH, under bash if there is one. Both of its outputs are stdout.

        `role` says whose network it has. A `private` command has the verifier's folders, and leaves nothing running.
        """
        variables = {"PATH": self._image.env["PATH"]}
        variables |= pick(fill(self._spec.docker.env, self._host.env), ["PATH"])
        variables |= fill(env, self._host.env)
        argv = ("/bin/sh", "-c", _RUN_WITH_BASH_IF_PRESENT, script)
        command = Command(argv=argv, role="agent", env=variables, network_role=role, network=network)
        options = evolve(
            self._options(command),
            user=user or self._image.user,
            private=private,
            keep_leftovers=self._site.keeps_leftovers and not private,
        )
        return await self._run(command, options, timeout)

    async def let_leftovers_start(self) -> None:
        if self._agent_container and await self._agent_container.request("has_leftovers"):
            seconds = _LEFTOVERS_START_SECONDS
            await self.run_inside(f"sleep {seconds}", seconds, user=self._user, env={}, role="agent")

    async def end_leftovers(self) -> None:
        if self._agent_container and self._site.keeps_leftovers:
            await self._agent_container.request("end_leftovers")

    def _choose_start_dir(self) -> Path:
        """`/` cannot be the workspace, so a command that starts there starts outside of it."""
        docker = self._spec.docker
        if not docker.as_built or self._site.has_instructions:
            return self.cwd
        if docker.working_dir in (None, "auto"):
            return Path(self._image.workdir)
        return Path(docker.working_dir)

    async def _prepare(self, stack: AsyncExitStack) -> None:
        docker = self._spec.docker
        if self.populated and docker.working_dir and not self._spec.prepare:
            original = await self._state.copy_from_image(self._image, str(self.cwd), self.workspace)
            self.origins.append((str(original), ""))
        if self.populated and self._base is None:
            await self._plan_services()
        await self._populate(stack, self._state.installer(self._image))
        if not self.populated:
            return
        if self._start_dir != self.cwd:
            async with self.files.temporary_folder() as folder:
                if await self._sources.copy_templates(self._spec, folder):
                    await self.files.upload(folder, ".")
        if self.services:
            # Services may share the container's network, so its limit must hold before they start.
            command = Command(argv=(), role="agent", network=self._setup_network)
            await self._networks.apply(command, await self._container_of_agent(command))
            await self.services.start(self._start_entrypoint)
        else:
            await self._start_entrypoint()
        for setup in docker.setup:
            await self.set_up(setup)

    async def _plan_services(self) -> None:
        stack = await self._state.stack(self._spec.docker)
        if stack is None:
            return
        from coder_eval.sandboxes.docker.compose.document import TrialLayout
        from coder_eval.sandboxes.docker.compose.project import Project

        folder = Path(self._folder("compose"))
        layout = TrialLayout(stack=stack, spec=self._spec, folder=folder, workspace=self.workspace, cwd=str(self.cwd))
        self.services = Project(self._state.engine, layout)
        self._networks.services = self.services
        await self.services.fill_workspace()

    def _box_for_building(self, spec: Sandbox, site: Site, base: PreparedState) -> "ContainerBox":
        return ContainerBox(self._state, self._image, spec, site, base)

    def _container_settings(self) -> object:
        docker = self._spec.docker
        return self._user, docker.env, docker.extra_mounts

    async def _start_entrypoint(self) -> None:
        image = self._image
        is_wanted = self._spec.docker.entrypoint or self.services
        if not is_wanted or not (image.entrypoint or image.command):
            return
        argv = _RUN_SILENTLY + image.entrypoint + (image.command or _SLEEP_FOREVER)
        command = Command(argv=argv, role="agent", network=self._setup_network)
        options = evolve(self._options(command), user=self._image.user, service=True, detach=True)
        await self._run(command, options, _ENTRYPOINT_SECONDS)

    async def _close(self) -> None:
        with anyio.CancelScope(shield=True):
            for container in self._grader_containers.values():
                await container.close()
            if self._agent_container:
                # Podman does not remove a container while another one still uses its network.
                for container in self._grader_containers.values():
                    await container.wait_until_removed()
                await self._agent_container.close()
            if self.services:
                await self.services.close()
        await super()._close()

    async def _run_confined(self, command: Command, timeout: float, stdin: bytes) -> Output:
        return await self._run(command, self._options(command), timeout, stdin)

    async def _run(self, command: Command, options: RunOptions, timeout: float, stdin: bytes = b"") -> Output:
        async with self._ready_for(command) as (container, process_spec):
            return await container.run(process_spec, options, timeout, stdin)

    def _options(self, command: Command) -> RunOptions:
        return RunOptions(user=self._user, home=self._home_of(command))

    def _home_of(self, command: Command) -> str:
        if self.views:
            return HOME
        if command.role == "grader":
            return self._folder("grader")
        return HOME_IN_CONTAINER

    @asynccontextmanager
    async def _ready_for(self, command: Command) -> AsyncIterator[tuple[Container, ProcessSpec]]:
        """Gives a command's container and what to start in it. The gateway is reachable within the context."""
        if command.role == "grader":
            container = await self._container_of_grader(command)
        else:
            container = await self._container_of_agent(command)
            await self._copy_unmounted(command.readable, container)
        variables = self._variables(command)
        handlers: dict[int, Handler] = {}
        network = await self._networks.apply(command, container)
        services = self.services.host_names if self.services else []
        variables |= without_proxy_for(services, variables)
        if network:
            variables |= network.variables(PROXY_PORT, direct=services)
            on_refusal = partial(self._site.on_refusal, command.network_role or command.role)
            handlers = ways_out(network, self._host.env, on_refusal)
        elif command.gateway_port:
            handlers[command.gateway_port] = partial(join_host_port, command.gateway_port)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._publish_cli_log, command)
            for port, handle in handlers.items():
                descriptor = await container.request("listen", port=port)
                listening = stack.enter_context(socket.socket(fileno=descriptor))
                await stack.enter_async_context(in_background(serve, listening, handle))
            cwd = self._start_dir if command.role == "agent" else self.cwd
            yield container, ProcessSpec(command.argv, variables | {"PWD": str(cwd)}, cwd)

    @property
    def _setup_network(self) -> Network | None:
        return self._spec.docker.setup_network

    async def _copy_unmounted(self, paths: Sequence[Path], container: Container) -> None:
        """The agent's container may have started before its harness said what it needs to read."""
        for path in set(paths) - self._copied_paths:
            is_mounted = any(path.is_relative_to(mount.target) for mount in container.mounts)
            if not is_mounted:
                await self.files.put(str(path), str(path))
                self._copied_paths.add(path)

    async def _container_of_agent(self, command: Command) -> Container:
        if self._agent_container is None:
            container = await self._start_container(command, self._networks.for_agent(), self.services)
            self._agent_container = container
            self._networks.add_agent(container)
            await self._restore_owners(container)
        if command.read_only_workspace:
            read_only = Mount(str(self.cwd), str(self.workspace))
            if read_only not in self._agent_container.mounts:
                problem = "`permission_mode: plan` cannot be used with `docker.setup` or `entrypoint`"
                raise Fault("task_invalid", problem)
        return self._agent_container

    async def _restore_owners(self, container: Container) -> None:
        docker = self._spec.docker
        if not (docker.as_built and docker.working_dir and self.populated) or self._spec.prepare:
            return
        owners = await run_sync(self._state.owners_in_image, self._image, str(self.cwd))
        if owners:
            await container.request("adopt", folder=str(self.cwd), owners=owners)

    async def _container_of_grader(self, command: Command) -> Container:
        """Graders that need the same mounts share a container."""
        key = (
            command.sealed,
            command.without_reference,
            command.read_only_workspace,
            command.readable,
            command.writable,
        )
        if key not in self._grader_containers:
            network = self._networks.for_grader()
            container = await self._start_container(command, network)
            self._grader_containers[key] = container
            self._networks.add_grader(container, network)
        return self._grader_containers[key]

    async def _start_container(self, command: Command, network: str, project: "Project | None" = None) -> Container:
        """With a `project`, the container is its service `main`, and has that service's networks."""
        home = self._prepared_home(command)
        writable = [home[0] if home else self._home_of(command), *self._writable(command)]
        by_target = {}
        for mount in self._requested_mounts(command) + self._own_mounts(command, writable):
            by_target[mount.target] = mount
        shared = [str(self.cwd), *writable]
        folder = Path(self._folder("links"))
        if project:
            return await self._state.start_main_service(project, by_target.values(), shared, folder)
        return await self._state.start_container(self._spec, self._image, by_target.values(), shared, folder, network)

    def _requested_mounts(self, command: Command) -> list[Mount]:
        """What the task grants and the command reads, as far as the policy allows."""
        host_mounts = self._state.host_mounts
        mounts = host_mounts.granted(self._spec, for_grader=command.role == "grader")
        for path in self._readable(command):
            # A path of the host may lie where the task wants its workspace, and then the workspace wins.
            is_covered = Path(path).is_relative_to(self.cwd)
            if not is_covered or path.startswith(str(self._state.scratch)):
                mounts.append(Mount(path, path))
        allowed = host_mounts.with_policy_applied(
            mounts, can_read_task_files=command.can_read_task_files, hidden=self._hidden(command)
        )
        return sorted(allowed)

    def _own_mounts(self, command: Command, writable: Sequence[str]) -> list[Mount]:
        """The workspace, the command's own folders and the host's agent CLIs."""
        workspace = str(self.workspace)
        can_write = not command.read_only_workspace
        mounts = [Mount(str(self.cwd), workspace, can_write)]
        # Environments name the workspace by its path on the host. Without them it is not mounted there, so that
        # a task that empties /tmp cannot reach it.
        if self._environments.agent_path:
            mounts.append(Mount(workspace, workspace, can_write))
        for path in writable:
            if path != HOME_IN_CONTAINER:
                mounts.append(Mount(path, path, writable=True))
        home = self._prepared_home(command)
        if home:
            mounts.append(Mount(HOME, home[0], writable=True))
        if command.role != "grader":
            mounts.append(Mount(HOME_IN_CONTAINER, str(self.home), writable=True))
            if not home:
                mounts.append(Mount(str(self.home), str(self.home)))  # MCP servers are started by this path.
            mounts += self._state.host_mounts.programs[self._image.id]
        return mounts

    def _variables(self, command: Command) -> dict[str, str]:
        spec = self._spec
        docker = spec.docker
        host_env = self._host.env
        writable = []
        if command.can_read_task_files:
            granted = self._state.host_mounts.granted(spec, for_grader=True)
            writable = [mount.target for mount in granted if mount.writable]

        written = fill(docker.env, host_env)
        system_path = written.pop("PATH", self._image.env["PATH"])
        if command.role == "agent":
            system_path += f":{HOST_PROGRAMS}"
        mentioned = self._granted_variables(command)
        passed = pick(host_env, spec.env_passthrough + docker.env_passthrough + docker.env_passthrough_extra)

        variables = _TRUST_GIT | self._state.variables
        variables |= self._relocated(command, mentioned, writable)
        # A variable that a command only mentions, such as JAVA_HOME, means the image's where the image has one.
        variables |= self._image.env
        variables |= self._relocated(command, passed, writable)
        for name in _SET_BY_IMAGE_ONLY:
            variables.pop(name, None)
        variables |= pick(self._image.env, _SET_BY_IMAGE_ONLY)
        if self.views:
            variables |= _PREPARED_HOME
            variables["JAVA_TOOL_OPTIONS"] = java_options(HOME, "/tmp", variables.get("JAVA_TOOL_OPTIONS", ""))
        variables |= self._task_variables(command, system_path)
        variables |= self._relocated(command, written, writable)
        variables |= self._relocated(command, command.env, writable)
        return variables


def _working_dir(spec: Sandbox, image: Image, workspace: Path) -> Path:
    """The workspace's path in the container."""
    working_dir = spec.docker.working_dir
    if working_dir is None:
        return workspace
    if working_dir == "auto":
        working_dir = image.workdir
    if working_dir == "/":
        return Path("/root")
    return Path(working_dir)
