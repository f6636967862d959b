"""Grades any folder as if an agent had left it."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import anyio
from attrs import evolve

from coder_eval._core import TreeFilter, copy_tree, remove_tree
from coder_eval.environment import load_environment
from coder_eval.errors import BadInput, Fault
from coder_eval.executor.claim import claim, link_latest
from coder_eval.executor.evaluate import UNSURVEYED, grade_jobs
from coder_eval.executor.execution import opening_record
from coder_eval.executor.folders import all_but
from coder_eval.executor.job import NO_AGENT, Job, trial_name
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options, checked
from coder_eval.executor.station import Station
from coder_eval.executor.trial.attempt import Attempt
from coder_eval.plan import Plan
from coder_eval.records import Iteration, TrialResult
from coder_eval.rundir import RESULT, RunDir, write_record
from coder_eval.sandboxes.workspace.changes import Baseline
from coder_eval.sandboxes.workspace.keep import move_workspace, scrub_workspace


def evaluate_folder(
    plan: Plan, folder: Path, options: Options, observer: Observer, *, in_place: bool, iterations: Sequence[Iteration]
) -> RunDir:
    """Grades `folder` as if an agent had left it, having made the tool calls of `iterations`."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder")
    env = load_environment()
    plan = evolve(plan, trials=tuple(trial for trial in plan.trials if trial.repeat == 0))
    options = checked(options, plan, env)
    with claim(options, env) as path:
        run = RunDir(path, plan, opening_record(path, options))
        jobs = [Job(trial=trial, setting=UNSURVEYED, action="regrade") for trial in plan.trials]
        work = partial(_grade_folder, folder.resolve(), path, in_place, iterations)
        done = anyio.run(partial(grade_jobs, plan, run, jobs, work, options, observer, with_templates=True))
        link_latest(path, env)
        return done


async def _grade_folder(
    folder: Path, run_dir: Path, in_place: bool, iterations: Sequence[Iteration], station: Station, job: Job
) -> TrialResult:
    logs, artifacts = job.trial.folders(run_dir)
    logs.mkdir(parents=True)
    attempt = Attempt(job, station.snapshot.task(job.trial.cell), station, logs, iterations=iterations)
    sandbox, secrets, kept = attempt.task.sandbox, station.providers.secrets, None
    try:
        async with AsyncExitStack() as boxes:
            # Even in place, the task's own starting state is what tells which files changed.
            box = await boxes.enter_async_context(attempt.open_box())
            attempt.baseline = await Baseline.take(box, sandbox)
            await anyio.to_thread.run_sync(_replace_contents, box.workspace, folder, station.host.hidden)
            await attempt.note_changes()
            attempt.agent_cwd = folder
            if in_place:
                box = await boxes.enter_async_context(
                    attempt.open_box(workspace=folder, populate=False, originals=True)
                )
            for step in (*range(len(attempt.task.steps)), None):
                await attempt.grade(box, step)
            if not in_place and station.options.preservation != "NONE":
                await scrub_workspace(box, secrets)
                await move_workspace(box, artifacts)
                kept = str(artifacts)
    except Fault as fault:
        attempt.fault = fault
    except BaseException:
        if spend := attempt.spend:
            station.abandoned[f"{trial_name(job.trial)}@{attempt.started_at}"] = spend
        raise
    result = evolve(attempt.result(), agent_type="none", model_used=None, harness_version=NO_AGENT, sandbox_path=kept)
    write_record(logs / RESULT, result)
    return result


def _replace_contents(workspace: Path, folder: Path, hidden: Sequence[Path]) -> None:
    """The task's environments stay unless the folder has its own. Runs and `.env` may lie inside it, and stay out."""
    for entry in workspace.iterdir():
        if entry.name not in (".venv", "node_modules") or (folder / entry.name).exists():
            remove_tree(entry)
    if names := all_but(hidden, folder):
        copy_tree(folder, workspace, TreeFilter(only=names, exact=True))
