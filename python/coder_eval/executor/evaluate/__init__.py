"""Grading with no agent: a run that was recorded, or any folder."""

from collections.abc import Awaitable, Callable
from functools import partial

from attrs import evolve

from coder_eval.environment import load_environment
from coder_eval.executor.carry import Backlog
from coder_eval.executor.claim import out_of_sight
from coder_eval.executor.execution import closed
from coder_eval.executor.job import Job, Setting, cells_of
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.executor.run import begin, work_through
from coder_eval.executor.station import Station, open_station
from coder_eval.executor.worker import LocalCrew
from coder_eval.plan import Plan
from coder_eval.records import TrialResult
from coder_eval.rundir import RunDir

Work = Callable[[Station, Job], Awaitable[TrialResult]]

UNSURVEYED = Setting(isolation="")


async def grade_jobs(
    plan: Plan,
    run: RunDir,
    jobs: list[Job],
    work: Work,
    options: Options,
    observer: Observer,
    with_templates: bool = False,
) -> RunDir:
    env = load_environment()
    cells = cells_of(job.trial for job in jobs)
    async with open_station(plan, options, env, out_of_sight(run.path, env), observer) as station:
        station.snapshot.take(cells, to_grade=not with_templates)
        crew = LocalCrew(station, run.path)
        await crew.survey(cells, agents=False)
        await crew.check(running=(), grading=cells)
        jobs = [evolve(job, setting=crew.setting(job.trial.cell)) for job in jobs]
        todo = Backlog(jobs, abandoned=dict(run.execution.abandoned))
        for earlier in filter(None, (job.earlier for job in jobs)):
            todo.reclaim(earlier.logs)
        run = begin(run, todo, options.max_parallel or crew.default_parallel(cells))
        return closed(run, station, await work_through(run, station, todo, partial(work, station)))
