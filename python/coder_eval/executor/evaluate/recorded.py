"""Grades a run, or one of its trials, again."""

from collections.abc import Sequence
from pathlib import Path

import anyio
from attrs import evolve

from coder_eval.environment import load_environment
from coder_eval.errors import BadInput
from coder_eval.executor.claim import claim
from coder_eval.executor.evaluate import UNSURVEYED, grade_jobs
from coder_eval.executor.evaluate.edits import with_criteria_of
from coder_eval.executor.folders import earlier_folder
from coder_eval.executor.job import Earlier, Job, trial_name
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options, checked
from coder_eval.executor.station import Station
from coder_eval.executor.worker import LocalCrew
from coder_eval.plan import Plan, Trial, fate
from coder_eval.records import TrialResult
from coder_eval.rundir import EXECUTION, PLAN, RunDir, read_outcome


def evaluate_run(
    folder: Path,
    options: Options,
    observer: Observer,
    *,
    edited: Plan | None = None,
    workspace: Path | None = None,
    force: bool = False,
    trust_recorded: bool = False,
) -> tuple[RunDir, Trial | None]:
    """Regrades, in place, the run or the trial in `folder`: by its recorded criteria, or by those of `edited`."""
    folder, env = folder.resolve(), load_environment()
    path = next((each for each in (folder, *folder.parents) if (each / EXECUTION).is_file()), folder)
    with claim(Options(run_dir=path, resume=True), env):
        recorded = RunDir.open(path)
        run = evolve(recorded, plan=with_criteria_of(edited, recorded.plan)) if edited else recorded
        alone = folder != path
        trials = [trial for trial in run.trials if not alone or trial.folders(path)[0].resolve() == folder]
        if not trials or (workspace and not alone):
            raise BadInput(
                f"{folder} is not the folder of a trial of {path}" + ", as --workspace needs" * bool(workspace)
            )
        if not edited and not trust_recorded:
            _refuse_host_commands(run.plan, trials)
        jobs = _regrades(run, trials, observer, workspace, force=force, alone=alone and bool(edited))
        if edited and not alone:
            recorded.plan.write(earlier_folder(path) / PLAN)

        async def work(station: Station, job: Job) -> TrialResult:
            return await LocalCrew(station, path).work(job)

        run = evolve(run, execution=evolve(run.execution, graded=run.execution.graded or not alone))
        saved = evolve(run, plan=recorded.plan) if alone else run
        done = anyio.run(grade_jobs, run.plan, saved, jobs, work, checked(options, run.plan, env), observer)
        return done, next((each for each in done.trials if alone and each.folders(path)[0].resolve() == folder), None)


def _regrades(
    run: RunDir, trials: Sequence[Trial], observer: Observer, workspace: Path | None, *, force: bool, alone: bool
) -> list[Job]:
    jobs, spoiled, outdated = [], [], False
    for trial in trials:
        logs = trial.folders(run.path)[0]
        result = read_outcome(logs)
        if result is None or fate(result, trial.cell) == "rerun":
            continue
        kept = workspace or run.workspace(trial, result)
        earlier = Earlier(run_id=None, logs=logs, workspace=kept)
        if kept and (result.evidence_intact or ((workspace or force) and result.final_status.category != "error")):
            job = Job(trial=trial, setting=UNSURVEYED, action="regrade", earlier=earlier)
            jobs.append(evolve(job, alone=alone, foreign=workspace is not None))
        elif result.final_status.category != "error":
            spoiled.append(trial_name(trial) + ("" if kept else " (workspace not kept)"))
            outdated |= fate(result, trial.cell) != "keep"
    if spoiled:
        names = ", ".join(spoiled[:5]) + (f" and {len(spoiled) - 5} more" if len(spoiled) > 5 else "")
        problem = f"the work is no longer as the agent left it in {names}"
        if outdated or not jobs:
            raise BadInput(
                f"{problem}: graders or post_run changed it, or part of it was not kept. `run --reuse {run.path}` runs "
                "just those trials again, and --force grades kept workspaces as they now are"
            )
        observer.note(f"{problem}; those results stand")
    return jobs


def _refuse_host_commands(plan: Plan, trials: Sequence[Trial]) -> None:
    """A run directory may be a download, so what it says is not trusted to act outside the sandbox."""
    for cell in {(t.cell.task["success_criteria"], t.cell.task.get("sandbox")): t.cell for t in trials}.values():
        task = plan.task(cell)
        grants, mounts = (task.sandbox, task.sandbox.grading), task.sandbox.docker.extra_mounts
        unconfined = task.sandbox.isolation == "none" or mounts or any(each.writable for each in grants)
        if any(getattr(each, "host", False) or (unconfined and each.scripts()) for each in task.success_criteria):
            raise BadInput(
                f"the recorded criteria of `{cell.task_id}` run commands that can write outside the sandbox; "
                "if you trust this run directory, add --allow-recorded-commands"
            )
