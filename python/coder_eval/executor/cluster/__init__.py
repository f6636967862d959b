"""Runs a plan's trials on an existing Ray cluster, whose nodes share no disk with this machine."""

import logging
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import ray
from anyio.to_thread import run_sync
from ray.exceptions import RayError

from coder_eval import __version__
from coder_eval.concurrency import in_background
from coder_eval.errors import Aborted, BadInput
from coder_eval.executor.cluster.archives import pack, unpack_trial
from coder_eval.executor.cluster.node import NodeReport, earlier_folders
from coder_eval.executor.cluster.remote import NodeLost, RemoteNode, answer_to
from coder_eval.executor.job import FreePlace, Job, ReuseJob
from coder_eval.executor.local import LocalExecutor
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.machine.control_store import set_up_name
from coder_eval.executor.trial.files import free_subfolder
from coder_eval.plan import Cell
from coder_eval.records import Redactions, Setting, TrialResult
from coder_eval.rundir import CONTROLS, ON_A_NODE

_SECONDS_BETWEEN_EXCHANGES = 0.2
_SECONDS_TO_LEAVE = 60


class ClusterExecutor:
    def __init__(self, context: RunContext, run_dir: Path, nodes: Sequence[RemoteNode]) -> None:
        self._context = context
        self._run_dir = run_dir
        self._nodes = list(nodes)
        self._local = LocalExecutor(context, run_dir)
        self._plan = context.snapshot.plan
        self._index_of = {id(cell): index for index, cell in enumerate(self._plan.cells)}
        self._settings: dict[int, list[Setting]] = defaultdict(list)

    async def find_settings(self, cells: Sequence[Cell]) -> None:
        await self._ask_all("wait_until_ready", __version__)
        # An image is built before its agent can be asked for its version.
        contexts = {index for cell in cells for index in cell.inputs if self._plan.inputs[index].kind == "context"}
        for node in self._nodes:
            with _refusals_of(node):
                await node.send_inputs(contexts)

        indexes = self._indexes(cells)
        reports: list[NodeReport] = await self._ask_all("find_settings", indexes)
        for node, report in zip(self._nodes, reports, strict=True):
            node.capacity = report.capacity
            for index, setting in zip(indexes, report.settings, strict=True):
                self._settings[index].append(setting)
                _refuse_if_unlike(self._settings[index][0], setting)

    def settings(self, cell: Cell) -> Sequence[Setting]:
        return self._settings[self._index_of[id(cell)]]

    def can_reveal(self, redactions: Redactions | None) -> bool:
        """The nodes have their own credentials, and any of them may get the job."""
        return redactions is None

    async def preflight(self, running: Sequence[Cell], grading: Sequence[Cell]) -> None:
        await self._ask_all("preflight", self._indexes(running), self._indexes(grading))

    def default_parallel(self, cells: Iterable[Cell]) -> int:
        return sum(node.capacity for node in self._nodes)

    async def work(self, job: Job, free_place: FreePlace) -> TrialResult:
        if isinstance(job, ReuseJob):
            return await self._local.work(job, free_place)
        folders = earlier_folders(job)
        if self._controls_of(job).exists():
            folders[CONTROLS] = self._controls_of(job)
        earlier = await run_sync(pack, folders) if folders else b""
        while self._nodes:
            node = min(self._nodes, key=lambda each: each.running / each.capacity)
            node.running += 1
            try:
                return await self._work_on(node, job, earlier)
            except NodeLost as cause:
                self._lose(node, cause)
            finally:
                node.running -= 1
        raise Aborted("every node of the cluster was lost")

    async def _work_on(self, node: RemoteNode, job: Job, earlier: bytes) -> TrialResult:
        logs, artifacts = job.trial.folders(self._run_dir)
        subfolder = free_subfolder(artifacts)
        await node.send_inputs(job.trial.cell.inputs)
        if self._context.providers.spending.cap_usd is not None:
            await node.exchange_spend()
        with _marked_as_away(logs):
            archive, paid = await node.ask("work", job, earlier, artifacts, subfolder)
        # The log gets the spend before the result exists, so that it never holds less than the results do.
        node.note_paid(paid)
        return await run_sync(unpack_trial, archive, logs, artifacts / subfolder, self._controls_of(job))

    def _controls_of(self, job: Job) -> Path:
        return self._local.controls.folder / set_up_name(self._plan, job.trial.cell)

    def _lose(self, node: RemoteNode, cause: NodeLost) -> None:
        if node not in self._nodes:
            return
        self._nodes.remove(node)
        node.kill()
        spending = self._context.providers.spending
        if spending.total_usd:
            # What it paid since it last answered is not known.
            spending.mark_incomplete()
        self._context.observer.note(f"node {node.name} was lost, so its trials run on the others: {cause}")

    def _indexes(self, cells: Iterable[Cell]) -> list[int]:
        return sorted({self._index_of[id(cell)] for cell in cells})

    async def _ask_all(self, method: str, *arguments: object) -> list[Any]:
        calls = [node.start(method, *arguments) for node in self._nodes]
        answers = []
        for node, call in zip(self._nodes, calls, strict=True):
            with _refusals_of(node):
                answers.append(await answer_to(call))
        return answers

    async def follow_spend(self) -> None:
        """Keeps the run's log and each node's view of the cap up to date, until it is cancelled."""
        async with anyio.create_task_group() as group:
            for node in self._nodes:
                group.start_soon(self._follow_spend_of, node)

    async def _follow_spend_of(self, node: RemoteNode) -> None:
        while node in self._nodes:
            await anyio.sleep(_SECONDS_BETWEEN_EXCHANGES)
            # The node's trials, or the search for its settings, will report these.
            with suppress(NodeLost, BadInput):
                await node.exchange_spend()

    async def leave(self) -> None:
        """Ends the nodes' trials, and counts what they spent."""
        with anyio.move_on_after(_SECONDS_TO_LEAVE, shield=True):
            for node in self._nodes:
                node.start("close")
            for node in self._nodes:
                with suppress(NodeLost, BadInput):
                    node.note_paid(await answer_to(node.serving))


@contextmanager
def _marked_as_away(logs: Path) -> Iterator[None]:
    """A trial's files arrive only at its end, so until then this is all that `view` can know of it."""
    logs.mkdir(parents=True, exist_ok=True)
    (logs / ON_A_NODE).touch()
    try:
        yield
    finally:
        (logs / ON_A_NODE).unlink(missing_ok=True)


@contextmanager
def _refusals_of(node: RemoteNode) -> Iterator[None]:
    try:
        yield
    except (BadInput, NodeLost) as error:
        raise BadInput(f"on node {node.name}: {error}") from None


def _refuse_if_unlike(one: Setting, other: Setting) -> None:
    """Nodes may have their own addresses and variables, but must run the same agents in the same way."""
    first = f"{one.agent.isolation} with {dict(one.agent.versions)}"
    second = f"{other.agent.isolation} with {dict(other.agent.versions)}"
    if first != second:
        raise BadInput(f"the nodes differ, so their trials would not compare: {first}, and {second}")


def _connect(address: str | None) -> None:
    if "://" in (address or ""):
        raise BadInput("--ray takes the head's HOST:PORT, on a machine of the cluster; Ray Client is not supported")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        # It may not answer, have another version, or want another token.
        raise BadInput(f"cannot join a Ray cluster at {address}: {error}") from None


@asynccontextmanager
async def join_cluster(context: RunContext, run_dir: Path) -> AsyncIterator[ClusterExecutor]:
    _connect(context.options.ray)
    try:
        plan_reference = ray.put(context.snapshot.plan)
        nodes = []
        for description in ray.nodes():  # type: ignore[no-untyped-call]
            if description["Alive"] and description["Resources"].get("CPU"):
                nodes.append(RemoteNode(description, plan_reference, context))
        if not nodes:
            raise BadInput(f"the Ray cluster at {context.options.ray} has no node with a CPU")
        executor = ClusterExecutor(context, run_dir, nodes)
        try:
            async with in_background(executor.follow_spend):
                yield executor
        finally:
            await executor.leave()
    finally:
        ray.shutdown()
