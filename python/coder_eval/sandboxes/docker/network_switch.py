"""Takes a running container off the outside network while a limited command runs, and puts it back afterwards."""

import json

import anyio

from coder_eval.errors import Fault
from coder_eval.sandboxes.docker.engine import Engine


class NetworkSwitch:
    def __init__(self, engine: Engine, container: str, network: str | None = None) -> None:
        """The container is on `network` now. With None, that is the only one that it is on."""
        self._engine = engine
        self._container = container
        self._network = network
        self._is_connected = True
        self._switching = anyio.Lock()

    async def set(self, *, connected: bool) -> None:
        async with self._switching:
            if connected == self._is_connected:
                return
            # A switch that was cancelled half-way would leave the state unknown.
            with anyio.CancelScope(shield=True):
                if self._network is None:
                    self._network = await self._only_network()
                verb = "connect" if connected else "disconnect"
                await self._engine.call_leaving_daemons("network", verb, self._network, self._container)
                self._is_connected = connected

    async def _only_network(self) -> str:
        listing = await self._engine.call("inspect", "--format", "{{json .NetworkSettings.Networks}}", self._container)
        names: list[str] = list(json.loads(listing) or ())
        if len(names) != 1:
            problem = "the engine cannot take this container off its default network"
            raise Fault("sandbox_setup_error", f"{problem}; set `sandbox.docker.setup_network: host`")
        return names[0]
