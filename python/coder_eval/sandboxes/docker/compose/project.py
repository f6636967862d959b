"""One trial's services. The engine's Compose creates them, and they are started and checked here.

Compose cannot wait for health under Podman, which runs health checks only with systemd. And the agent's container
must be running before the services that join its network, although its own command may have to wait for them.
"""

import json
import subprocess
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import IO, Any

import anyio
from anyio.to_thread import run_sync

from coder_eval import _core
from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Output
from coder_eval.sandboxes.docker.compose.document import OUTSIDE, Document, TrialLayout, name_in
from coder_eval.sandboxes.docker.compose.hosts import write_hosts
from coder_eval.sandboxes.docker.compose.interpolation import escaped
from coder_eval.sandboxes.docker.compose.model import MAIN
from coder_eval.sandboxes.docker.container import InitLaunch
from coder_eval.sandboxes.docker.engine import Engine, wait_for_exit
from coder_eval.sandboxes.docker.network_switch import NetworkSwitch
from coder_eval.sandboxes.workspace.sources import EVERYTHING
from coder_eval.text import clipped

_NANOSECONDS = 1e9
_DEFAULT_CHECK_NANOSECONDS = 30e9
_DEFAULT_RETRIES = 3
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2


class Project:
    def __init__(self, engine: Engine, layout: TrialLayout) -> None:
        self.layout = layout
        self._engine = engine
        self._compose = layout.stack.compose
        self._name = ""
        self._remover: subprocess.Popen[bytes] | None = None
        self._healthy: set[str] = set()

    @property
    def host_names(self) -> list[str]:
        return self._compose.host_names

    async def fill_workspace(self) -> None:
        """A folder that the file mounts as the agent's working folder becomes the workspace's first contents."""
        for volume in self._compose.services[MAIN].volumes:
            is_workspace = volume.kind == "bind" and volume.target == self.layout.cwd
            if is_workspace and await anyio.Path(volume.source).is_dir():
                await run_sync(_core.copy_tree, volume.source, self.layout.workspace, EVERYTHING)

    async def launch_main(self, init: InitLaunch, log: IO[bytes]) -> "subprocess.Popen[bytes]":
        """Creates every container, and starts the agent's. Returns the engine's client, which is attached to that."""
        self._name = init.name
        document = await run_sync(Document, self.layout, init, self._engine.label)
        file = self.layout.folder / "compose.json"
        file.write_text(json.dumps(escaped(document.content), ensure_ascii=False), "utf-8")
        self._remover = self._engine.remove_project_later(self._name)
        compose = await self._engine.compose_command()
        await self._engine.call("--project-name", self._name, "--file", str(file), "up", "--no-start", program=compose)
        return self._engine.launch(["start", "--attach", self._name], log)

    def network_switch(self) -> NetworkSwitch | None:
        """None if the agent's container is never to leave its networks, or never to reach the outside."""
        if self.can_limit_network and self.layout.main_may_go_outside:
            return NetworkSwitch(self._engine, self._name, name_in(self._name, OUTSIDE))
        return None

    @property
    def can_limit_network(self) -> bool:
        main = self._compose.services[MAIN]
        is_shared = any(self._compose.networks.get(name, {}).get("external") for name in main.networks or ["default"])
        return self.layout.is_ever_limited and main.network_mode in (None, "none") and not is_shared

    async def start(self, start_main_command: Callable[[], Awaitable[None]]) -> None:
        """Starts each service once its dependencies are ready, and returns when all are healthy."""
        services = self._compose.services
        for group in self._compose.start_order():
            for name in group:
                for dependency, condition in services[name].depends_on.items():
                    await self._wait_for(dependency, condition)
            sidecars = [self._container(name) for name in group if name != MAIN]
            if sidecars:
                await self._engine.call_leaving_daemons("start", *sidecars)
                write_hosts(await self._inspect(*services))
            if MAIN in group:
                await start_main_command()
        for name in services:
            await self._wait_until_healthy(name)

    async def run(self, service: str, argv: Sequence[str], timeout: float, user: str | None = None) -> Output:
        """Runs a command in a service. Its exit code is None after a timeout."""
        flags = [f"--user={user}"] if user else []
        return await self._engine.run("exec", *flags, self._container(service), *argv, timeout=timeout)

    async def copy_from(self, service: str, source: str, target: Path) -> bool:
        """Copies a file or folder of a service to a new path on the host, and says whether there was one.

        The copy may hold links that the service made, so a reader must not follow them.
        """
        in_container = f"{self._container(service)}:{source}"
        output = await self._engine.run("cp", in_container, str(target))
        return output.exit_code == 0

    async def close(self) -> None:
        """Removes the containers, networks and volumes."""
        if self._remover and self._remover.stdin:
            self._remover.stdin.close()
            await wait_for_exit(self._remover)

    def _container(self, service: str) -> str:
        if service not in self._compose.services:
            raise Fault("task_invalid", f"{self._compose.path.name} has no service `{service}`")
        return name_in(self._name, service)

    async def _wait_for(self, service: str, condition: str) -> None:
        if condition == "service_healthy":
            await self._wait_until_healthy(service)
        elif condition == "service_completed_successfully":
            timeout = self.layout.spec.docker.build.timeout
            exit_code = await self._engine.call("wait", self._container(service), timeout=timeout)
            if exit_code.strip() != "0":
                raise await self._failure(service, f"exited with {exit_code.strip()}")

    async def _wait_until_healthy(self, service: str) -> None:
        """Asks more often than the check's interval, for as long as its retries would take."""
        if service in self._healthy:
            return
        (details,) = await self._inspect(service)
        check = details["Config"].get("Healthcheck") or {}
        kind, *argv = check.get("Test") or ["NONE"]
        if kind == "CMD-SHELL":
            argv = ["/bin/sh", "-c", " ".join(argv)]
        timeout = (check.get("Timeout") or _DEFAULT_CHECK_NANOSECONDS) / _NANOSECONDS
        interval = (check.get("Interval") or _DEFAULT_CHECK_NANOSECONDS) / _NANOSECONDS
        patience = check.get("StartPeriod", 0) / _NANOSECONDS + interval * (check.get("Retries") or _DEFAULT_RETRIES)
        restarts = details["HostConfig"]["RestartPolicy"]["Name"] not in ("", "no")

        pause = _FIRST_PAUSE_SECONDS
        while kind != "NONE":
            # The check's own timeout does not cover the start of the engine's client.
            output = await self.run(service, argv, timeout + _LONGEST_PAUSE_SECONDS)
            if output.exit_code == 0:
                break
            state = (await self._inspect(service))[0]["State"]
            if not state["Running"] and not restarts:
                raise await self._failure(service, f"exited with {state['ExitCode']}")
            if patience <= 0:
                said = clipped((output.stdout + output.stderr).strip(), 1000)
                raise await self._failure(service, f"did not become healthy ({said or 'its check failed'})")
            await anyio.sleep(pause)
            patience -= pause if output.exit_code is not None else interval
            pause = min(2 * pause, interval, _LONGEST_PAUSE_SECONDS)
        self._healthy.add(service)

    async def _inspect(self, *services: str) -> Any:
        return json.loads(await self._engine.call("container", "inspect", *map(self._container, services)))

    async def _failure(self, service: str, ending: str) -> Fault:
        output = await self._engine.run("logs", "--tail=30", self._container(service))
        log = clipped((output.stdout + output.stderr).strip(), 3000)
        return Fault("sandbox_setup_error", f"the service `{service}` {ending}: {log}")
