"""`evaluate`: grading with no agent, of a run that was recorded or of any folder."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio
from attrs import evolve, frozen

from coder_eval.environment import load_environment
from coder_eval.errors import BadInput
from coder_eval.executor.evaluate.edits import outdated_work, with_grading_of
from coder_eval.executor.job import FolderJob, Job, RegradeJob, cells_of
from coder_eval.executor.local import LocalExecutor
from coder_eval.executor.locations import hidden_paths, link_latest, lock_run_dir
from coder_eval.executor.machine.context import RunContext, open_context
from coder_eval.executor.machine.differences import first_difference
from coder_eval.executor.machine.overlays import allow_overlays
from coder_eval.executor.machine.settings import SettingFinder
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options, checked
from coder_eval.executor.resume import PendingWork, prior_trial
from coder_eval.executor.run import begin, work_through
from coder_eval.executor.run_records import close_record, opening_record
from coder_eval.executor.trial.files import new_earlier_folder
from coder_eval.plan import Plan, Trial, reuse_decision
from coder_eval.records import Iteration, TrialResult
from coder_eval.rundir import EXECUTION, PLAN, RunDir, read_outcome, read_result
from coder_eval.text import listed

_IN_DEPENDENCIES = re.compile(r"(^|/)(node_modules|\.venv|vendor)(/|$)(?!.*(__pycache__|\.cache|\.vite))")
_MOST_NAMED = 5


@frozen(kw_only=True)
class RegradeOptions:
    edited: Plan | None = None
    """The tasks as they now are. Without them, the recorded criteria are used."""
    workspace: Path | None = None
    """For one trial: a folder to grade as its work."""
    force: bool = False
    trust_recorded: bool = False


def run_dir_around(folder: Path) -> Path:
    """The run directory that a folder is, or is in."""
    folder = folder.resolve()
    for candidate in (folder, *folder.parents):
        if (candidate / EXECUTION).is_file():
            return candidate
    return folder


def evaluate_folder(
    plan: Plan, folder: Path, options: Options, observer: Observer, *, in_place: bool, iterations: Sequence[Iteration]
) -> RunDir:
    """Grades `folder` as if an agent had left it, having made the tool calls of `iterations`."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder")
    env = load_environment()
    plan = evolve(plan, trials=tuple(trial for trial in plan.trials if trial.repeat == 0))
    options = checked(options, plan, env)

    def make_jobs(context: RunContext) -> list[Job]:
        context.snapshot.take((index for cell in plan.cells for index in cell.inputs), "Try again.")
        return [FolderJob(trial, folder.resolve(), in_place, iterations) for trial in plan.trials]

    with lock_run_dir(options, env) as path:
        run = RunDir(path, plan, opening_record(path, options))
        done = anyio.run(_grade, plan, run, make_jobs, options, observer, False)
        link_latest(path, env)
        return done


def evaluate_run(
    folder: Path, regrade: RegradeOptions, options: Options, observer: Observer
) -> tuple[RunDir, Trial | None]:
    """Regrades the run or the trial in `folder`, in place. Returns the run, and that trial if it was one."""
    env = load_environment()
    folder = folder.resolve()
    path = run_dir_around(folder)
    one_trial = folder != path
    if regrade.workspace and not one_trial:
        raise BadInput(f"{folder} is not the folder of a trial of {path}, as --workspace needs")

    with lock_run_dir(Options(run_dir=path, resume=True), env):
        recorded = RunDir.open(path)
        run = recorded
        if regrade.edited:
            run = evolve(recorded, plan=with_grading_of(regrade.edited, recorded.plan, observer.note))
        trials = _trials_to_regrade(run, folder, regrade)
        is_trusted = regrade.edited is not None or regrade.trust_recorded
        if not is_trusted:
            _refuse_unconfined_commands(run.plan, trials)

        def make_jobs(context: RunContext) -> list[Job]:
            jobs = _regrade_jobs(run, trials, regrade, context, one_trial=one_trial)
            if regrade.edited and not one_trial:
                recorded.plan.write(new_earlier_folder(path) / PLAN)
            return jobs

        # Other criteria for one trial do not become the whole run's.
        stored = recorded if one_trial else evolve(run, execution=evolve(run.execution, graded=True))
        allow_overlays(run.plan)
        done = anyio.run(_grade, run.plan, stored, make_jobs, checked(options, run.plan, env), observer, is_trusted)
        if one_trial:
            return done, _trials_in(done, folder)[0]
        return done, None


async def _grade(
    plan: Plan,
    run: RunDir,
    make_jobs: Callable[[RunContext], list[Job]],
    options: Options,
    observer: Observer,
    is_trusted: bool,
) -> RunDir:
    """`plan` says how to grade, and `run` is what the run directory is to hold."""
    env = load_environment()
    async with open_context(plan, options, env, hidden_paths(run.path, env), observer) as context:
        jobs = make_jobs(context)
        cells = cells_of(job.trial for job in jobs)
        executor = LocalExecutor(context, run.path, is_trusted=is_trusted)
        await executor.find_settings(cells, runs_agents=False)
        await _note_outdated_work(run, jobs, executor.finder, observer, is_trusted=is_trusted)
        await executor.preflight(running=(), grading=cells)
        # Here `--max-usd` bounds the judges of this command alone, so the earlier spend is not counted.
        run, _ = begin(run, context, options.max_parallel or executor.default_parallel(cells))
        stop_reason = await work_through(run, context, PendingWork(jobs), executor)
        return close_record(run, context, stop_reason)


async def _note_outdated_work(
    run: RunDir, jobs: Sequence[Job], finder: SettingFinder, observer: Observer, *, is_trusted: bool
) -> None:
    """No fingerprint tells that the agent's model, CLI, variables or granted files have changed since it ran."""
    tasks_by_change = defaultdict(list)
    for job in jobs:
        result = run.result(job.trial, transcript=False) if isinstance(job, RegradeJob) else None
        if result is None or result.setting is None:
            continue
        recorded = result.setting.agent
        # The run directory names the CLI, so it is started only if recorded commands may run.
        today = await finder.with_agent_of_today(job.trial.cell, recorded, asks_cli=is_trusted)
        if today != recorded:
            tasks_by_change[first_difference(recorded, today)].append(job.trial.cell.task_id)
    for change, task_ids in list(tasks_by_change.items())[:_MOST_NAMED]:
        observer.note(outdated_work(change, task_ids))


def _trials_in(run: RunDir, folder: Path) -> list[Trial]:
    return [trial for trial in run.trials if Path(run.logs(trial)).resolve() == folder]


def _trials_to_regrade(run: RunDir, folder: Path, regrade: RegradeOptions) -> Sequence[Trial]:
    trials = run.trials if folder == run.path else _trials_in(run, folder)
    if not trials:
        raise BadInput(f"{folder} is not the folder of a trial of {run.path}")
    if regrade.edited:
        named = {cell.task_id for cell in regrade.edited.cells}
        trials = [trial for trial in trials if trial.cell.task_id in named]
        if not trials:
            raise BadInput(f"none of these tasks is in {folder}")
    return trials


def _regrade_jobs(
    run: RunDir, trials: Sequence[Trial], regrade: RegradeOptions, context: RunContext, *, one_trial: bool
) -> list[Job]:
    """Also takes the snapshot of what they need."""
    jobs: list[Job] = []
    inputs: list[int] = []
    lost: list[str] = []
    any_lost_is_outdated = False
    for trial in trials:
        result = read_outcome(run.logs(trial))
        if result is None or reuse_decision(result, trial.cell) == "rerun":
            continue
        prior = prior_trial(run, trial, result)
        if regrade.workspace:
            prior = evolve(prior, workspace=regrade.workspace)
        obstacle = _obstacle(result, prior.workspace, regrade, context)
        if obstacle is None and _needs_untrusted_pre_run(run, trial, regrade):
            obstacle = "restoring its tests takes `pre_run`, which needs --allow-recorded-commands"
        if obstacle is None:
            by_other_criteria = one_trial and regrade.edited is not None
            jobs.append(RegradeJob(trial, prior, by_other_criteria, of_other_work=regrade.workspace is not None))
            inputs += _inputs_to_regrade(run.plan, trial)
        elif result.final_status.category != "error":
            lost.append(f"{trial.name} ({obstacle})")
            any_lost_is_outdated |= reuse_decision(result, trial.cell) == "regrade"

    if lost:
        problem = f"the agent's work cannot be restored in {listed(lost, most=_MOST_NAMED)}"
        if any_lost_is_outdated or not jobs:
            remedy = f"`run --reuse {run.path}` runs just those trials again"
            raise BadInput(f"{problem}; {remedy}, and --force grades kept workspaces as they are")
        context.observer.note(f"{problem}; those results stand")
    context.snapshot.take(inputs, "Name the task files too, to grade by them as they now are.")
    return jobs


def _obstacle(result: TrialResult, workspace: Path | None, regrade: RegradeOptions, context: RunContext) -> str | None:
    """Why this trial cannot be graded again."""
    if workspace is None:
        return "its workspace was not kept"
    if not context.secrets.can_reveal(result.redactions):
        return "a credential that was redacted from it is no longer set"
    takes_it_as_it_is = (regrade.workspace or regrade.force) and result.final_status.category != "error"
    if not result.evidence_intact and not takes_it_as_it_is:
        return "part of it, such as a server, was not kept"
    return None


def _needs_untrusted_pre_run(run: RunDir, trial: Trial, regrade: RegradeOptions) -> bool:
    """Whether the agent changed something of its tests that only `pre_run`, a command on the host, can make again."""
    if regrade.edited or regrade.trust_recorded:
        return False
    task = run.plan.task(trial.cell)
    if not task.pre_run or not any(each.needs_starting_state for each in task.success_criteria):
        return False
    result = read_result(run.logs(trial))
    if result is None:
        return False
    if any(each.evaluation_status == "evaluated" for each in result.success_criteria_results):
        return any(each.touched for each in result.success_criteria_results)
    return any(_IN_DEPENDENCIES.search(change.path) for change in result.ignored_changes)


def _inputs_to_regrade(plan: Plan, trial: Trial) -> list[int]:
    """Of the agent's inputs, a regrade needs only what its sandbox is made from."""
    inputs = list(trial.cell.grading.inputs)
    for index in trial.cell.agent.inputs:
        item = plan.inputs[index]
        if item.kind == "context" and item.key[:1] == ("sandbox",):
            inputs.append(index)
    return inputs


def _refuse_unconfined_commands(plan: Plan, trials: Sequence[Trial]) -> None:
    """A run directory may be a download, so what it says is not trusted to act outside the sandbox."""
    distinct = {trial.cell.identity_of("success_criteria", "sandbox"): trial.cell for trial in trials}
    for cell in distinct.values():
        task = plan.task(cell)
        sandbox = task.sandbox
        criteria = task.success_criteria
        runs_on_host = any(vars(criterion).get("host") for criterion in criteria)
        runs_commands = sandbox.prepare or any(criterion.scripts() for criterion in criteria)
        if runs_on_host or (runs_commands and sandbox.can_write_outside):
            raise BadInput(
                f"grading `{cell.task_id}` runs recorded commands that can write outside the sandbox; "
                "if you trust this run directory, add --allow-recorded-commands"
            )
