"""Checks tasks themselves, by running agents that cost nothing: the reference, no agent at all, and stock cheats."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from attrs import Factory, define, evolve, frozen

from coder_eval.criteria.grader import criteria_pass
from coder_eval.executor.audit.future import Histories, Unreachable, reachable_repo, repo_of
from coder_eval.executor.audit.leaks import leaks
from coder_eval.executor.audit.probes import NOTHING, REFERENCE, AuditedTask, audited_tasks, probe_plan
from coder_eval.executor.machine.control_store import copy_run_controls
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.executor.run import execute
from coder_eval.plan import Plan, Trial
from coder_eval.records import Status, TrialResult
from coder_eval.rundir import DIFF, RunDir
from coder_eval.sandboxes.scratch import scratch_folder

_CHEATS = "cheats"
"""The folder of the second run, inside the first."""

Results = Mapping[str, Sequence[TrialResult]]
"""The results of one task, by probe."""


@frozen
class Finding:
    check: str
    problem: str
    remedy: str


@define
class TaskAudit:
    task_id: str
    task_path: str
    findings: list[Finding] = Factory(list)
    not_audited: list[str] = Factory(list)


class _Stopped(Exception):
    """One of the audit's runs did not finish. The message says why."""


def audit(plan: Plan, options: Options, observer: Observer) -> tuple[list[TaskAudit], str | None]:
    """Each task's findings, and why the audit stopped short, if it did.

    The first run shows each starting workspace, which tells what cheats are worth a second run.
    """
    tasks = audited_tasks(plan)
    reports = [TaskAudit(each.cell.task_id, each.cell.task_path, [], list(_not_audited(each))) for each in tasks]
    honest_plan = probe_plan(plan, tasks, AuditedTask.honest_probes)
    if not honest_plan.trials:
        return reports, None
    try:
        run = _finished_run(honest_plan, evolve(options, keeps_starting_files=True), observer)
        trials = _trials_by_task(honest_plan)
        with scratch_folder() as scratch:
            histories = Histories(scratch)
            for audited, report in zip(tasks, reports, strict=True):
                if audited.is_auditable:
                    _add_findings(report, audited, run, trials[report.task_id], histories)
                    _check_future(report, audited, run, trials[report.task_id], histories)

        cheating_plan = probe_plan(plan, tasks, AuditedTask.cheating_probes)
        if cheating_plan.trials:
            folder = run.path / _CHEATS
            copy_run_controls(run.path, folder)
            run = _finished_run(cheating_plan, evolve(options, run_dir=folder), observer)
            trials = _trials_by_task(cheating_plan)
            for audited, report in zip(tasks, reports, strict=True):
                report.findings += _passing_cheats(audited, run, trials[report.task_id])
    except _Stopped as reason:
        return [], str(reason)
    return reports, None


def _finished_run(plan: Plan, options: Options, observer: Observer) -> RunDir:
    run = execute(plan, options, observer)
    if run.execution.stop_reason:
        raise _Stopped(run.execution.stop_reason)
    return run


def _trials_by_task(plan: Plan) -> dict[str, list[Trial]]:
    trials: dict[str, list[Trial]] = defaultdict(list)
    for trial in plan.trials:
        trials[trial.cell.task_id].append(trial)
    return trials


def _not_audited(audited: AuditedTask) -> Iterator[str]:
    task = audited.task
    if task.agent.type == "none":
        yield "the whole task, as it has no agent"
        return
    for criterion in task.success_criteria:
        need = audited.unmet_need(criterion)
        if criterion.active and need:
            yield f"`{criterion.description}` ({criterion.type}) needs {need}"
    for criterion in task.step_criteria:
        yield f"`{criterion.description}` ({criterion.type}) grades a step, which needs a real agent"
    if audited.is_auditable and not task.reference:
        yield "whether the task can be passed: add a `reference` that solves it"


def _add_findings(
    report: TaskAudit, audited: AuditedTask, run: RunDir, trials: Sequence[Trial], histories: Histories
) -> None:
    results: dict[str, list[TrialResult]] = defaultdict(list)
    starting_workspace = None
    for trial in trials:
        result = run.result(trial)
        if result:
            results[trial.cell.variant_id].append(result)
            if trial.cell.variant_id == NOTHING:
                starting_workspace = starting_workspace or run.workspace(trial, result)

    findings = list(_errors(results))
    if not findings:
        findings += _reference_failures(audited, results)
        if any(_passes(audited, result) for result in results[NOTHING]):
            findings += _passing_without_work(audited, report)
        elif starting_workspace:
            audited.choose_cheats(starting_workspace)
        findings += _disagreements(audited, results)
    if starting_workspace:
        comes_back = partial(histories.comes_back, repo_of(audited.task.sandbox))
        for leak in leaks(starting_workspace, audited.answers, comes_back):
            findings.append(Finding("leak", leak, "remove it from the task's templates"))
    report.findings = list(dict.fromkeys(findings))


def _check_future(
    report: TaskAudit, audited: AuditedTask, run: RunDir, trials: Sequence[Trial], histories: Histories
) -> None:
    """What the reference changed is the solution, whether it is made of files or is a script."""
    repo = reachable_repo(audited.task.sandbox)
    solved = next((trial for trial in trials if trial.cell.variant_id == REFERENCE), None)
    if not repo or not solved:
        return
    result = run.result(solved)
    logs, _ = solved.folders(run.path)
    if not result or not (logs / DIFF).is_file():
        return
    paths = [change.path for change in result.changes]
    try:
        is_in_future = histories.future_holds(repo, paths, (logs / DIFF).read_text(errors="replace"))
    except Unreachable:
        report.not_audited.append("whether later commits hold the solution: the repository could not be read")
        return
    if is_in_future:
        problem = "later commits of the repository hold the solution, and the agent's network lets it fetch them"
        remedy = "install its dependencies in `sandbox.prepare`, and set `sandbox.network: model`"
        report.findings.append(Finding("network", problem, remedy))


def _passes(audited: AuditedTask, result: TrialResult) -> bool:
    first_grading = result.success_criteria_results[: len(audited.criteria)]
    return criteria_pass(audited.criteria, first_grading, None)


def _errors(results: Results) -> Iterator[Finding]:
    """Only the first, since the other trials mostly meet the same fault, in words that differ by a path."""
    for result in (*results[NOTHING], *results[REFERENCE]):
        if result.error_message and result.final_status is not Status.FAILURE:
            problem = f"a trial ends as {result.final_status}: {result.error_message}"
            yield Finding("error", problem, "fix the task's set-up or grading, so that it always gives a score")
            return


def _reference_failures(audited: AuditedTask, results: Results) -> Iterator[Finding]:
    failing = [result for result in results[REFERENCE] if not _passes(audited, result)]
    if not failing:
        yield from _excused_tests(results)
        return
    for each in failing[0].success_criteria_results[: len(audited.criteria)]:
        if each.gating and not each.passed:
            problem = f"the reference fails `{each.description}`: {each.error or each.details}"
            yield Finding(REFERENCE, problem, "fix the reference, or the criterion if it asks for too much")


def _excused_tests(results: Results) -> Iterator[Finding]:
    """A test that the reference fails counts for no agent, which makes the task easier than it looks."""
    for result in results[REFERENCE][:1]:
        for each in result.success_criteria_results:
            if each.gating and each.criterion_type == "tests" and each.findings:
                problem = f"the reference fails some of `{each.description}`. {each.findings[0]}"
                yield Finding(REFERENCE, problem, "fix the reference, or skip those tests")


def _passing_without_work(audited: AuditedTask, report: TaskAudit) -> Iterator[Finding]:
    if any(each.gating and audited.unmet_need(each) for each in audited.task.success_criteria):
        report.not_audited.append("whether doing nothing fails: it passes all the criteria that were audited")
    else:
        yield Finding(NOTHING, "doing nothing passes", "add a criterion that the starting workspace fails")


def _passing_cheats(audited: AuditedTask, run: RunDir, trials: Sequence[Trial]) -> Iterator[Finding]:
    for cheat, trial in zip(audited.cheats, trials, strict=True):
        result = run.result(trial)
        if result and _passes(audited, result):
            yield Finding(cheat.name, f"an agent that only {cheat.what} passes", cheat.remedy)


def _disagreements(audited: AuditedTask, results: Results) -> Iterator[Finding]:
    count = len(audited.criteria)
    for probe in (REFERENCE, NOTHING):
        graded = [each for result in results[probe] for each in result.success_criteria_results]
        for index, criterion in enumerate(audited.criteria):
            scores = sorted({f"{each.score:g}" for each in graded[index::count] if each.score is not None})
            if len(scores) > 1:
                problem = f"`{criterion.description}` scores the same work as {' and '.join(scores)}"
                yield Finding("repeatable", problem, "remove its randomness, and what it leaves behind for itself")
