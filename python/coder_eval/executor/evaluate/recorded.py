"""Grades a run, or one of its trials, again."""

import os
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from attrs import evolve

from coder_eval.environment import load_environment
from coder_eval.errors import BadInput
from coder_eval.executor.carry import Backlog
from coder_eval.executor.claim import claim, out_of_sight
from coder_eval.executor.folders import earlier_folder
from coder_eval.executor.job import Earlier, Job, Setting, cells_of, trial_name
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.executor.run import begin, checked, end, work_through
from coder_eval.executor.station import Station, open_station
from coder_eval.executor.worker import LocalCrew
from coder_eval.plan import Cell, Plan, Trial, fate
from coder_eval.records import TrialResult
from coder_eval.rundir import EXECUTION, PLAN, RunDir, read_result

Work = Callable[[Station, Job], Awaitable[TrialResult]]

_GRADING_KEYS: dict[str, Any] = {
    **dict.fromkeys(("success_criteria", "reference", "checker_context", "expected_commands"), True),
    "agent": {"ignore_patterns"},
    "run_limits": {"expected_turns", "expected_tool_calls"},
    "sandbox": {"grading": True, "limits": {"timeout"}},
}
"""What `evaluate` takes from edited tasks: of some blocks, only the keys that the agent never meets."""
UNSURVEYED = Setting(isolation="")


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
        run = evolve(recorded, plan=_with_criteria_of(edited, recorded.plan)) if edited else recorded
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
        result = read_result(logs, transcript=False)
        if result is None or fate(result, trial.cell) == "rerun":
            continue
        kept = workspace or run.workspace(trial, result)
        earlier = Earlier(run_id=None, logs=logs, workspace=kept)
        if kept and (result.evidence_intact or ((workspace or force) and result.final_status.category != "error")):
            jobs.append(Job(trial=trial, setting=UNSURVEYED, action="regrade", earlier=earlier, alone=alone))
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


def _laid_over(old: Any, new: Any, keys: Any) -> Any:
    if keys is True:
        return new
    old, keys = old or {}, keys if isinstance(keys, dict) else dict.fromkeys(keys, True)
    return old | {key: _laid_over(old.get(key), new[key], keys[key]) for key in keys.keys() & new.keys()}


def _with_criteria_of(edited: Plan, plan: Plan) -> Plan:
    """The plan that the agents ran under, graded as `edited` says. Tasks that it lacks stay as they are."""
    offers = {(cell.task_id, None): cell for cell in edited.cells} | {
        (c.task_id, c.variant_id): c for c in edited.cells
    }
    values, inputs = list(plan.values), list(plan.inputs)

    def rebased(path: str) -> str:
        return os.path.relpath(edited.locate(path), plan.root)

    inputs += [evolve(item, path=rebased(item.path)) for item in edited.inputs]
    cells: dict[int, Cell] = {}
    for cell in plan.cells:
        new = offers.get((cell.task_id, cell.variant_id)) or offers.get((cell.task_id, None))
        if new is None:
            cells[id(cell)] = cell
            continue
        written = edited.task(new, rebased).model_dump(mode="json", include=_GRADING_KEYS, exclude_unset=True)
        kept = {key: index for key, index in cell.task.items() if key != "reference"}
        for key, value in written.items():
            values.append(_laid_over(values[kept[key]] if key in kept else None, value, _GRADING_KEYS[key]))
            kept[key] = len(values) - 1
        for_agent = [i for i in cell.inputs if plan.inputs[i].kind in ("template", "plugin", "context")]
        for_grading = [len(plan.inputs) + i for i in new.inputs if edited.inputs[i].kind in ("reference", "helper")]
        cells[id(cell)] = evolve(
            cell,
            task=kept,
            task_path=rebased(new.task_path),
            inputs=(*for_agent, *for_grading),
            grading_fingerprint=new.grading_fingerprint,
        )
    if all(cells[id(cell)] is cell for cell in plan.cells):
        raise BadInput("none of these tasks is in that run")
    trials = tuple(evolve(trial, cell=cells[id(trial.cell)]) for trial in plan.trials)
    return evolve(plan, cells=tuple(cells.values()), trials=trials, values=tuple(values), inputs=tuple(inputs))


async def grade_jobs(
    plan: Plan,
    run: RunDir,
    jobs: list[Job],
    work: Work,
    options: Options,
    observer: Observer,
    with_templates: bool = False,
) -> RunDir:
    began, env = time.monotonic(), load_environment()
    cells = cells_of(job.trial for job in jobs)
    async with open_station(plan, options, env, out_of_sight(run.path, env), observer) as station:
        station.snapshot.take(cells, to_grade=not with_templates)
        crew = LocalCrew(station, run.path)
        await crew.survey(cells, agents=False)
        await crew.check(running=(), grading=cells)
        jobs = [evolve(job, setting=crew.setting(job.trial.cell)) for job in jobs]
        todo = Backlog(jobs, abandoned=dict(run.execution.abandoned))
        run = begin(run, station, todo, options.max_parallel or crew.default_parallel(cells))
        stop_reason = await work_through(run, station, todo, partial(work, station))
        return end(run, station, stop_reason, began)
