"""A whole run: claim a directory, check the machine, work out what is left to do, and do it."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from attrs import evolve

from coder_eval.environment import load_environment
from coder_eval.errors import BadInput
from coder_eval.executor.carry import Backlog, awaiting_regrade, backlog
from coder_eval.executor.claim import claim, link_latest, out_of_sight, outside_folders
from coder_eval.executor.execution import as_begun, closed, opening_record
from coder_eval.executor.folders import set_aside
from coder_eval.executor.job import Job, cells_of
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options, checked
from coder_eval.executor.schedule import Scheduler
from coder_eval.executor.signals import until_signalled
from coder_eval.executor.station import Station, open_station
from coder_eval.executor.worker import LocalCrew
from coder_eval.plan import Plan
from coder_eval.records import TrialResult, dollars
from coder_eval.rundir import EXECUTION, PLAN, RunDir, write_record

if TYPE_CHECKING:
    from coder_eval.executor.cluster import Cluster

INTERRUPTED = "interrupted"

_REASONS_KEPT = 5


def execute(plan: Plan, options: Options, observer: Observer | None = None, *, plan_file: Path | None = None) -> RunDir:
    """Raises `BadInput` if nothing could run. Why some trials did not is in the run's `execution.stop_reason`."""
    env = load_environment()
    options = checked(options, plan, env)
    with claim(options, env) as path:
        options = as_begun(path, options)
        hidden = [*out_of_sight(path, env), *outside_folders(plan, path, resume=options.resume)]
        hidden += [other.resolve() for other in (plan_file, options.reuse, options.replay) if other]
        run = RunDir(path, plan, opening_record(path, options))
        return anyio.run(_execute, run, options, env, tuple(hidden), observer or Observer())


async def _execute(
    run: RunDir, options: Options, env: Mapping[str, str], hidden: tuple[Path, ...], observer: Observer
) -> RunDir:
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
            run = begin(run, todo, options.max_parallel or crew.default_parallel(cells), resume=options.resume)
            station.providers.spending.charge(todo.spent_usd + dollars(*todo.abandoned.values()))
            link_latest(run.path, env)
            stop_reason = await work_through(run, station, todo, crew.work)
        return closed(run, station, stop_reason)


def _crew(station: Station, run_dir: Path) -> "AbstractAsyncContextManager[LocalCrew | Cluster]":
    if not station.options.ray:
        return nullcontext(LocalCrew(station, run_dir))
    if not find_spec("ray"):
        raise BadInput("--ray needs Ray; install coder-eval with its `ray` extra")
    from coder_eval.executor.cluster import join_cluster

    return join_cluster(station, run_dir)


def begin(run: RunDir, todo: Backlog, parallel: int, *, resume: bool = False) -> RunDir:
    """Each step leaves a directory that can be resumed, and counts nothing twice if it is taken again."""
    execution = evolve(run.execution, max_parallel=parallel, abandoned=todo.abandoned)
    run.plan.write(run.path / PLAN)
    write_record(run.path / EXECUTION, execution)
    for job in todo.jobs if resume else ():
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
    async with until_signalled(observer) as signalled:
        await scheduler.run(work)
    reason = INTERRUPTED if signalled.is_set() else "; ".join(scheduler.stop_reasons[:_REASONS_KEPT]) or None
    if reason:
        station.abandoned.update(awaiting_regrade(run, todo.jobs))
    return reason
