"""A node, as the driver knows it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import anyio
import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from coder_eval.executor.cluster.archives import pack_input
from coder_eval.executor.cluster.node import Node
from coder_eval.executor.station import Station


class Lost(Exception):
    """The node died, cannot be reached, or had its actor ended by Ray for lack of memory."""


async def answer(reference: Any) -> Any:
    """Raises a remote error as what it was, so that `BadInput` and a full disk mean the same as here."""
    try:
        return await reference
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise Lost(" ".join(str(error).split())[:400]) from None


class Member:
    def __init__(self, node: dict[str, Any], plan: Any, station: Station) -> None:
        here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        on_node = ray.remote(Node).options(scheduling_strategy=here, num_cpus=0, max_concurrency=10_000)
        self._actor: Any = on_node.remote(plan, station.options)
        self._station = station
        self._sent: set[Path] = set()
        self._sending = anyio.Lock()
        self.served = self.start("serve")
        self.name = f"{node['NodeManagerAddress']}/{node['NodeID'][:8]}"
        self.capacity, self.running = 1, 0
        self.cost_usd = self.recorded_usd = 0.0
        """`recorded_usd` is the part that came back in results."""
        self.undelivered = 0
        """Jobs whose results have not come back."""

    @property
    def unrecorded_usd(self) -> float:
        return round(max(self.cost_usd - self.recorded_usd, 0.0), 9) if self.undelivered else 0.0

    def start(self, method: str, *arguments: object) -> Any:
        return getattr(self._actor, method).remote(*arguments)

    async def ask(self, method: str, *arguments: object) -> Any:
        return await answer(self.start(method, *arguments))

    async def send(self, inputs: Iterable[int]) -> None:
        """Each input crosses once: its place in the snapshot is named by its digest."""
        snapshot = self._station.snapshot
        kinds = {index: snapshot.plan.inputs[index].kind for index in inputs}
        places = {snapshot.places[index] for index, kind in kinds.items() if kind not in ("helper", "dataset")}
        if "helper" in kinds.values():
            places.add(snapshot.mirrored(snapshot.plan.root))
        if places <= self._sent:
            return
        async with self._sending:
            for place in places - self._sent:
                await self.ask("receive", await anyio.to_thread.run_sync(pack_input, self._station, place))
                self._sent.add(place)

    async def settle(self) -> None:
        """Tells the node what the others have spent, so that the run's cap holds on it, and hears what it has."""
        elsewhere = self._station.providers.spending.total_usd - self.cost_usd
        self.has_spent(await self.ask("settle", elsewhere))

    def has_spent(self, at_least_usd: float) -> None:
        self.cost_usd = max(at_least_usd, self.cost_usd)
        self._station.providers.spending.note(self)

    def expel(self) -> None:
        """A node that was only cut off must not go on with trials that now run elsewhere."""
        ray.kill(self._actor)
