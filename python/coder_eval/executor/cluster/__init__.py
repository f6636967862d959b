"""Runs a plan's trials on an existing Ray cluster, whose nodes share no disk with this machine."""

import asyncio
import logging
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import ray
from attrs import Factory, define
from ray.exceptions import RayActorError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from coder_eval._core import TreeFilter, copy_tree, remove_tree
from coder_eval.errors import Aborted, BadInput
from coder_eval.executor.cluster.node import Node, pack, unpack
from coder_eval.executor.folders import earlier_folder, free_subfolder
from coder_eval.executor.job import Job, Setting
from coder_eval.executor.station import Station
from coder_eval.executor.trial.attempt import now
from coder_eval.executor.worker import do_job
from coder_eval.plan import Cell
from coder_eval.records import TrialResult, Usage, dollars
from coder_eval.rundir import RESULT, read_result
from coder_eval.sandboxes.workspace.ignore import ignore_set

_SETTLE_SECONDS = 0.2


@define(eq=False)
class _Member:
    """A node, as the driver knows it."""

    name: str
    actor: Any
    served: Any
    capacity: int = 1
    running: int = 0
    cost_usd: float = 0.0
    recorded_usd: float = 0.0
    """The part of `cost_usd` that came back in results."""
    undelivered: int = 0
    """Jobs whose results have not come back."""
    sent: set[Path] = Factory(set)
    sending: anyio.Lock = Factory(anyio.Lock)


async def _answer(reference: Any) -> Any:
    """Raises a remote error as what it was, so that `BadInput` and a full disk mean the same as here."""
    try:
        return await reference
    except RayTaskError as error:
        raise error.cause from None


class Cluster:
    def __init__(self, station: Station, run_dir: Path, members: list[_Member]) -> None:
        self._station, self._run_dir, self._members = station, run_dir, members
        self._position = {id(cell): index for index, cell in enumerate(station.snapshot.plan.cells)}
        self._settings: dict[int, Setting] = {}

    def _indexes(self, cells: Iterable[Cell]) -> list[int]:
        return sorted({self._position[id(cell)] for cell in cells})

    async def _ask_all(self, method: str, *arguments: object) -> list[Any]:
        answers = []
        for member, call in [(each, getattr(each.actor, method).remote(*arguments)) for each in self._members]:
            try:
                answers.append(await _answer(call))
            except (BadInput, RayActorError) as error:
                raise BadInput(f"on node {member.name}: {error}") from None
        return answers

    async def survey(self, cells: Sequence[Cell]) -> None:
        plan, indexes = self._station.snapshot.plan, self._indexes(cells)
        await self._ask_all("opened")
        for member in self._members:  # an image is built before its agent can be asked for its version
            await self._send(member, {i for cell in cells for i in cell.inputs if plan.inputs[i].kind == "context"})
        answers = await self._ask_all("survey", indexes)
        for member, (settings, capacity) in zip(self._members, answers, strict=True):
            member.capacity = capacity
            for index, setting in zip(indexes, settings, strict=True):
                if (first := self._settings.setdefault(index, setting)) != setting:
                    raise BadInput(f"the nodes differ, so their trials would not compare: {first} and {setting}")

    def setting(self, cell: Cell) -> Setting:
        return self._settings[self._position[id(cell)]]

    async def check(self, running: Sequence[Cell], grading: Sequence[Cell]) -> None:
        await self._ask_all("check", self._indexes(running), self._indexes(grading))

    def default_parallel(self, cells: Iterable[Cell]) -> int:
        return sum(member.capacity for member in self._members)

    async def work(self, job: Job) -> TrialResult:
        logs, artifacts = job.trial.folders(self._run_dir)
        if job.action == "reuse":
            return await do_job(job, self._station, logs, artifacts)
        earlier, charged_before = b"", 0.0
        if job.earlier and not job.earlier.run_id:
            before = read_result(logs, transcript=False)
            charged_before = dollars(before.spend if before else None)
        if job.earlier:
            parts = {"logs": job.earlier.logs} | ({"artifacts": job.earlier.workspace} if job.earlier.workspace else {})
            earlier = await anyio.to_thread.run_sync(pack, parts)
        while self._members:
            member = min(self._members, key=lambda each: each.running / each.capacity)
            member.running += 1
            subfolder = free_subfolder(artifacts)
            try:
                await self._send(member, job.trial.cell.inputs)
                if self._station.providers.spending.cap_usd is not None:
                    await self._settle(member)
                member.undelivered += 1
                data = await _answer(member.actor.work.remote(job, earlier, artifacts, subfolder))
            except RayActorError:
                self._lose(member)
                continue
            finally:
                member.running -= 1
            result = await anyio.to_thread.run_sync(self._land, data, logs, artifacts / subfolder)
            member.undelivered -= 1
            member.recorded_usd += dollars(result.spend) - charged_before
            member.cost_usd = max(member.cost_usd, member.recorded_usd)
            return result
        raise Aborted("every node of the cluster was lost")

    async def _send(self, member: _Member, inputs: Iterable[int]) -> None:
        """Each input crosses once for each node: its place in the snapshot is named by its digest."""
        snapshot = self._station.snapshot
        kinds = {index: snapshot.plan.inputs[index].kind for index in inputs}
        places = {snapshot.places[index] for index, kind in kinds.items() if kind not in ("helper", "dataset")}
        if "helper" in kinds.values():
            places.add(snapshot.mirrored(snapshot.plan.root))
        if places <= member.sent:
            return
        async with member.sending:
            for place in places - member.sent:
                data = await anyio.to_thread.run_sync(self._pack_input, place)
                await _answer(member.actor.receive.remote(data))
                member.sent.add(place)

    def _pack_input(self, place: Path) -> bytes:
        snapshot = self._station.snapshot
        name = str(place.relative_to(snapshot.folder))
        if place != snapshot.mirrored(snapshot.plan.root):
            return pack({name: place})
        # Helpers may use any file of the project, as they can here, but for what is hidden from graders.
        with tempfile.TemporaryDirectory(dir=self._station.host.scratch) as copy:
            ignored = ignore_set(tuple(path.name for path in self._station.host.hidden))
            copy_tree(str(snapshot.plan.root), copy, TreeFilter(ignore=ignored))
            copy_tree(str(place), copy, TreeFilter(links=False))
            return pack({name: Path(copy)})

    def _land(self, data: bytes, logs: Path, artifacts: Path) -> TrialResult:
        """The result goes last, so a trial is either recorded whole or run again."""
        logs.mkdir(parents=True, exist_ok=True)
        arrival = logs / ".arriving"
        remove_tree(arrival)  # what a killed driver was landing
        unpack(data, arrival)
        if (arrival / "artifacts").exists():
            artifacts.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                artifacts.rmdir()
            shutil.move(arrival / "artifacts", artifacts)
        for path in sorted((arrival / "logs").iterdir(), key=lambda each: each.name == RESULT):
            if path.name == "earlier":
                (path / "1").rename(earlier_folder(logs))
            else:
                path.rename(logs / path.name)
        remove_tree(str(arrival))
        result = read_result(logs, transcript=False)
        assert result
        return result

    async def _settle(self, member: _Member) -> None:
        elsewhere = self._station.providers.spending.total_usd - member.cost_usd
        member.cost_usd = max(await member.actor.settle.remote(elsewhere), member.cost_usd)

    async def keep_accounts(self, member: _Member) -> None:
        """Tells a node what the others have spent, so that the run's cap holds on it."""
        with suppress(RayActorError, RayTaskError):
            while True:
                await anyio.sleep(_SETTLE_SECONDS)
                await self._settle(member)

    def _lose(self, member: _Member) -> None:
        if member in self._members:
            self._members.remove(member)
            self._station.observer.note(f"node {member.name} was lost; its trials run again on the others")
            self._write_off(member)

    def _write_off(self, member: _Member) -> None:
        """Counts what a node spent on trials whose results never arrived."""
        if member.undelivered and (lost := member.cost_usd - member.recorded_usd) > 1e-9:
            self._station.abandoned[f"{member.name}@{now()}"] = Usage(total_cost_usd=lost, cost_complete=False)

    async def leave(self) -> None:
        with anyio.move_on_after(60, shield=True):
            for member in list(self._members):
                try:
                    await member.actor.close.remote()
                    abandoned = await _answer(member.served)
                    await self._settle(member)
                except RayActorError:
                    self._lose(member)
                except BadInput:  # it never opened, and the survey has said why
                    continue
                else:
                    self._station.abandoned.update(abandoned)
                    member.recorded_usd += dollars(*abandoned.values())
                    self._write_off(member)


def _enlist(node: dict[str, Any], plan: Any, station: Station) -> _Member:
    here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    on_node = ray.remote(Node).options(scheduling_strategy=here, num_cpus=0, max_concurrency=10_000)
    actor: Any = on_node.remote(plan, station.options)
    return _Member(f"{node['NodeManagerAddress']}/{node['NodeID'][:8]}", actor, actor.serve.remote())


@asynccontextmanager
async def join_cluster(station: Station, run_dir: Path) -> AsyncIterator[Cluster]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(station.options.ray, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise BadInput(f"cannot join a Ray cluster at {station.options.ray}: {error}") from None
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        plan = ray.put(station.snapshot.plan)
        nodes: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
        members = [_enlist(node, plan, station) for node in nodes if node["Alive"] and node["Resources"].get("CPU")]
        for member in members:
            stack.enter_context(station.providers.spending.tracking(member))
        if not members:
            raise BadInput(f"the Ray cluster at {station.options.ray} has no node with a CPU")
        cluster = Cluster(station, run_dir, members)
        accounts = [asyncio.create_task(cluster.keep_accounts(member)) for member in members]
        try:
            yield cluster
        finally:
            for task in accounts:
                task.cancel()
            await cluster.leave()
