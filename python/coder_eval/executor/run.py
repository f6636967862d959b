"""A whole run: claim a directory, check the machine, work out what is left to do, and do it."""

import os
import platform
import signal
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import anyio
from attrs import evolve

from coder_eval import __version__
from coder_eval.environment import load_environment
from coder_eval.errors import BadInput
from coder_eval.executor.carry import Backlog, backlog
from coder_eval.executor.claim import claim, link_latest, out_of_sight, outside_folders
from coder_eval.executor.folders import set_aside
from coder_eval.executor.job import Job, cells_of
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.executor.schedule import Scheduler
from coder_eval.executor.station import Station, open_station
from coder_eval.executor.trial.attempt import now
from coder_eval.executor.worker import LocalCrew
from coder_eval.plan import Cell, Plan
from coder_eval.records import Execution, TrialResult, dollars
from coder_eval.rundir import EXECUTION, PLAN, RunDir, read_execution, write_record
from coder_eval.spec.judging import Backend

if TYPE_CHECKING:
    from coder_eval.executor.cluster import Cluster

INTERRUPTED = "interrupted"

_REASONS_KEPT = 5
_ROUTING = {"direct": "anthropic_direct", "bedrock": "aws_bedrock", "litellm": "litellm"}


def execute(plan: Plan, options: Options, observer: Observer | None = None, *, plan_file: Path | None = None) -> RunDir:
    """Raises `BadInput` if nothing could run. Why some trials did not is in the run's `execution.stop_reason`."""
    env = load_environment()
    options = checked(options, plan, env)
    with claim(options, env) as path:
        options = _as_begun(path, options)
        hidden = [*out_of_sight(path, env), *outside_folders(plan, path, resume=options.resume)]
        hidden += [other.resolve() for other in (plan_file, options.reuse, options.replay) if other]
        run = RunDir(path, plan, opening_record(path, options))
        return anyio.run(_execute, run, options, env, tuple(hidden), observer or Observer())


async def _execute(
    run: RunDir, options: Options, env: Mapping[str, str], hidden: tuple[Path, ...], observer: Observer
) -> RunDir:
    began = time.monotonic()
    cells = cells_of(run.trials)
    async with open_station(run.plan, options, env, hidden, observer) as station:
        station.snapshot.take(cells)
        async with _crew(station, run.path) as crew:
            await crew.survey(cells)
            todo = backlog(run, station, crew.setting)
            await crew.check(
                running=[job.trial.cell for job in todo.jobs if job.action == "run"],
                grading=[job.trial.cell for job in todo.jobs if job.action != "reuse" and options.graded],
            )
            run = begin(run, station, todo, options.max_parallel or crew.default_parallel(cells))
            station.providers.spending.charge(todo.spent_usd + dollars(*todo.abandoned.values()))
            link_latest(run.path, env)
            stop_reason = await work_through(run, station, todo, crew.work)
        return end(run, station, stop_reason, began)


def _crew(station: Station, run_dir: Path) -> "AbstractAsyncContextManager[LocalCrew | Cluster]":
    if not station.options.ray:
        return nullcontext(LocalCrew(station, run_dir))
    if not find_spec("ray"):
        raise BadInput("--ray needs Ray; install coder-eval with its `ray` extra")
    from coder_eval.executor.cluster import join_cluster

    return join_cluster(station, run_dir)


def begin(run: RunDir, station: Station, todo: Backlog, parallel: int) -> RunDir:
    """Each step leaves a directory that can be resumed, and counts nothing twice if it is taken again."""
    execution = evolve(run.execution, max_parallel=parallel, abandoned=todo.abandoned)
    run.plan.write(run.path / PLAN)
    write_record(run.path / EXECUTION, execution)
    for job in todo.jobs if station.options.resume else ():
        if job.action == "run" or (job.earlier and job.earlier.run_id):
            set_aside(*job.trial.folders(run.path))
    return evolve(run, execution=execution)


async def work_through(
    run: RunDir, station: Station, todo: Backlog, work: Callable[[Job], Awaitable[TrialResult]]
) -> str | None:
    """Returns why some jobs were not done."""
    observer, spending, parallel = station.observer, station.providers.spending, run.execution.max_parallel
    observer.began(run.path, kept=todo.kept, pending=len(todo.jobs), parallel=parallel, spending=spending)
    scheduler = Scheduler(todo, parallel, station.options, spending, observer)
    async with _until_signalled(observer) as signalled:
        await scheduler.run(work)
    return INTERRUPTED if signalled.is_set() else "; ".join(scheduler.stop_reasons[:_REASONS_KEPT]) or None


def end(run: RunDir, station: Station, stop_reason: str | None, began: float) -> RunDir:
    execution = evolve(
        run.execution,
        end_time=now(),
        total_duration_seconds=run.execution.total_duration_seconds + time.monotonic() - began,
        stop_reason=stop_reason,
        abandoned={**run.execution.abandoned, **station.abandoned},
        environment_info={**run.execution.environment_info, "prices": station.providers.prices.info()},
    )
    with suppress(OSError):  # on a full disk, a resume works this out again from the trials' folders
        write_record(run.path / EXECUTION, execution)
    return evolve(run, execution=execution)


@asynccontextmanager
async def _until_signalled(observer: Observer) -> AsyncIterator[anyio.Event]:
    """The first signal cancels the body, which ends the trials cleanly. A second one ends the process."""
    signalled = anyio.Event()
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    stops = [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]

    async def listen(receiver: AsyncIterator[signal.Signals], body: anyio.CancelScope) -> None:
        async for number in receiver:
            if signalled.is_set():
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            signalled.set()
            observer.note("stopping; press Ctrl-C again to quit at once")
            body.cancel()

    if threading.current_thread() is not threading.main_thread():
        yield signalled
        return
    with anyio.open_signal_receiver(*stops) as receiver:
        async with anyio.create_task_group() as group:
            with anyio.CancelScope() as body:
                group.start_soon(listen, receiver, body)
                yield signalled
            group.cancel_scope.cancel()


def checked(options: Options, plan: Plan, env: Mapping[str, str]) -> Options:
    backend: Any = options.backend or env.get("API_BACKEND") or "direct"
    if backend not in get_args(Backend):
        raise BadInput(f"API_BACKEND is `{backend}`; it can be direct, bedrock or litellm")
    if problem := next(_conflicts(options, plan), None):
        raise BadInput(problem)
    return evolve(options, backend=backend, workspace_dir=options.workspace_dir and options.workspace_dir.resolve())


def _conflicts(options: Options, plan: Plan) -> Iterator[str]:
    for cell in () if options.graded else plan.cells:
        if _grades_steps(plan, cell):
            yield f"`{cell.task_id}` is graded between its steps, which cannot be done later; use `run`"
    if any(limit is not None and limit < 1 for limit in (options.max_parallel, *options.model_limits.values())):
        yield "a limit on trials at once must be at least 1"
    if options.workspace_dir and len(plan.trials) != 1:
        yield "--workspace-dir takes exactly one trial"
    if options.workspace_dir and options.resume:
        yield "--workspace-dir cannot be resumed: the folder holds the earlier attempt"
    if (options.record or options.replay) and not options.gateway:
        yield "--record and --replay need the gateway"
    models = {cell.model or cell.agent_type for cell in plan.cells}
    if options.model_limits.keys() - models:
        yield f"--model-limit names a model that is not in the plan, which has {', '.join(sorted(models))}"
    if options.ray and (options.workspace_dir or options.preservation == "DIRECT_WRITE"):
        yield "--ray takes neither --workspace-dir nor DIRECT_WRITE, as the workers have their own disks"


def _grades_steps(plan: Plan, cell: Cell) -> bool:
    return any(step.get("success_criteria") for step in plan.written(cell).get("steps") or ())


def _as_begun(path: Path, options: Options) -> Options:
    """A resume goes on with the run's shard, its recording, and the runs that it draws on."""
    if not (path / EXECUTION).exists():
        return options
    earlier = read_execution(path)
    if options.shard not in (None, earlier.shard):
        raise BadInput(f"{path} was begun with another --shard; resume it with the same, or name another --run-dir")

    def source(given: Path | None, before: str | None) -> Path | None:
        return path / before if given and before and given.resolve() == path else given

    return evolve(
        options,
        shard=earlier.shard,
        record=options.record or (options.gateway and bool(earlier.environment_info.get("recorded"))),
        reuse=source(options.reuse, earlier.reuse),
        replay=source(options.replay, earlier.replay),
    )


def opening_record(path: Path, options: Options) -> Execution:
    info = {
        "coder_eval": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()}",
        "api_routing": _ROUTING[options.backend or "direct"],
        "recorded": options.record,
        "replay_of": options.replay and options.replay.resolve().name,
    }
    reuse, replay = (
        os.path.relpath(each.resolve(), path) if each else None for each in (options.reuse, options.replay)
    )
    record = Execution(
        start_time=now(), graded=options.graded, shard=options.shard, reuse=reuse, replay=replay, environment_info=info
    )
    if not (path / EXECUTION).exists():
        return record
    earlier = read_execution(path)
    for key, flag in (("api_routing", "--backend"), ("replay_of", "--replay")):
        if earlier.environment_info.get(key) != info[key]:
            raise BadInput(f"{path} was begun with another {flag}; resume it with the same, or name another --run-dir")
    return evolve(
        record,
        start_time=earlier.start_time,
        total_duration_seconds=earlier.total_duration_seconds,
        abandoned=earlier.abandoned,
    )
