"""The actor on each node of a Ray cluster: a station that is sent its inputs, and sends back each trial's folders."""

import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
from attrs import evolve

from coder_eval import __version__
from coder_eval._core import remove_tree
from coder_eval.environment import load_environment
from coder_eval.errors import Aborted, BadInput
from coder_eval.executor.cluster.archives import pack, unpack
from coder_eval.executor.job import Job, Setting
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.executor.station import Station, open_station
from coder_eval.executor.station.preflight import Preflight
from coder_eval.executor.worker import do_job
from coder_eval.plan import Plan
from coder_eval.records import Usage, dollars


class Node:
    """Cells are named by their position in the plan, which the node is sent once."""

    def __init__(self, plan: Plan, options: Options) -> None:
        self._plan, self._options = plan, options
        self._ready, self._closing = anyio.Event(), anyio.Event()
        self._working: set[anyio.CancelScope] = set()
        self._elsewhere_usd = 0.0
        self._refusal: BadInput | None = None
        self._station: Station
        self._preflight: Preflight

    async def serve(self) -> dict[str, Usage]:
        """Lasts until `close`, and returns the spend of what that cut short."""
        async with AsyncExitStack() as stack:
            try:
                opening = open_station(self._plan, self._options, load_environment(), (), Observer(), remote=True)
                station = self._station = await stack.enter_async_context(opening)
                self._preflight = Preflight(station)
            except Exception as error:
                self._refusal = BadInput(str(error))
                raise self._refusal from error
            finally:
                self._ready.set()
            await self._closing.wait()
            for scope in self._working:
                scope.cancel()
            while self._working:
                await anyio.sleep(0.02)
        return station.abandoned

    async def opened(self, drivers_version: str = __version__) -> None:
        if drivers_version != __version__:
            raise BadInput(f"it has coder-eval {__version__}, and the driver {drivers_version}; install the same")
        await self._ready.wait()
        if self._refusal:
            raise self._refusal

    async def close(self) -> None:
        self._closing.set()

    async def receive(self, inputs: bytes) -> None:
        await anyio.to_thread.run_sync(unpack, inputs, self._station.snapshot.folder)

    async def survey(self, cells: Sequence[int]) -> tuple[list[Setting], int]:
        chosen = [self._plan.cells[index] for index in cells]
        await self._preflight.survey(chosen)
        return [self._preflight.setting(cell) for cell in chosen], self._preflight.default_parallel(chosen)

    async def check(self, running: Sequence[int], grading: Sequence[int]) -> None:
        cells = self._plan.cells
        await self._preflight.check([cells[index] for index in running], [cells[index] for index in grading])

    async def settle(self, elsewhere_usd: float) -> float:
        """Is told what the rest of the run has spent, and tells what this node has."""
        await self.opened()
        spending = self._station.providers.spending
        spending.charge(elsewhere_usd - self._elsewhere_usd)
        self._elsewhere_usd = elsewhere_usd
        return spending.total_usd - elsewhere_usd

    async def work(self, job: Job, earlier: bytes, artifacts: Path, subfolder: str) -> tuple[bytes, float]:
        """Returns the trial's `logs` and `artifacts` folders, and the spend in its result."""
        folder = Path(tempfile.mkdtemp(dir=self._station.host.scratch))
        job = evolve(job, setting=self._preflight.setting(job.trial.cell))
        with anyio.CancelScope() as scope:
            self._working.add(scope)
            try:
                if job.earlier:
                    await anyio.to_thread.run_sync(unpack, earlier, folder / "earlier")
                    workspace = job.earlier.workspace and folder / "earlier/artifacts"
                    job = evolve(job, earlier=evolve(job.earlier, logs=folder / "earlier/logs", workspace=workspace))
                parts = {name: folder / name for name in ("logs", "artifacts")}
                result = await do_job(job, self._station, *parts.values(), bound_for=(artifacts, subfolder))
                return await anyio.to_thread.run_sync(pack, parts), dollars(result.spend)
            finally:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(remove_tree, str(folder))
                self._working.remove(scope)
        raise Aborted("the run is stopping")
