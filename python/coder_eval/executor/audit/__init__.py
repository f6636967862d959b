"""Checks tasks themselves, by running agents that cost nothing: the reference, no agent at all, and stock cheats."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from attrs import Factory, define, evolve, frozen

from coder_eval.criteria.base import Criterion
from coder_eval.criteria.grader import gate_holds
from coder_eval.criteria.workspace import Workspace
from coder_eval.executor.audit.cheats import STOCK, Cheat, link_to
from coder_eval.executor.audit.leaks import leaks
from coder_eval.executor.options import Options
from coder_eval.executor.run import execute
from coder_eval.plan import Cell, Plan, Trial, Variant
from coder_eval.records import CriterionResult, TrialResult
from coder_eval.rundir import RunDir
from coder_eval.task import Task

REFERENCE, NOTHING = "reference", "nothing"
_FEWEST_REPEATS = 2
_MOST_LINKS = 200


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


def audit(plan: Plan, options: Options) -> tuple[list[TaskAudit], str | None]:
    """Each task's findings, and why the audit stopped short, if it did."""
    # Variants matter only where they change the workspace or the grading.
    distinct: dict[tuple[object, ...], Cell] = {}
    for cell in plan.cells:
        distinct.setdefault((cell.task_id, *map(cell.task.get, ("sandbox", "pre_run", "success_criteria"))), cell)
    seen: set[str] = set()
    subjects = []
    for cell in distinct.values():
        name = f"{cell.task_id}.{cell.variant_id}" if cell.task_id in seen else cell.task_id
        seen.add(cell.task_id)
        subjects.append(_Subject(plan, evolve(cell, task_id=name), plan.task(cell)))
    probes = _probe_plan(plan, subjects)
    if not probes.trials:
        return [subject.conclude({}, None) for subject in subjects], None
    run = execute(probes, options)
    if run.execution.stop_reason:
        return [], run.execution.stop_reason
    trials: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in probes.trials:
        trials[trial.cell.task_id][trial.cell.variant_id].append(trial)
    return [subject.conclude(trials[subject.cell.task_id], run) for subject in subjects], None


def _probe_plan(plan: Plan, subjects: Sequence["_Subject"]) -> Plan:
    values = list(plan.values)
    cells = []
    for subject in subjects:
        for probe, repeats, changes in subject.probes():
            kept = {key: index for key, index in subject.cell.task.items() if key not in ("steps", "simulation")}
            task = kept | {key: len(values) + offset for offset, key in enumerate(changes)}
            values += changes.values()
            kind = changes["agent"]["type"]
            cells.append(
                evolve(subject.cell, variant_id=probe, repeats=repeats, agent_type=kind, model=None, task=task)
            )
    trials = tuple(
        Trial(cell=cell, repeat=repeat, logging_dir=folder, artifacts_dir=f"{folder}/artifacts")
        for cell in cells
        for repeat in range(cell.repeats)
        for folder in [f"${{run_dir}}/{cell.variant_id}/{cell.task_id}/{repeat:02}"]
    )
    variants = tuple(Variant(variant_id=probe) for probe in dict.fromkeys(cell.variant_id for cell in cells))
    return evolve(
        plan, variants=variants, baseline=NOTHING, gate=None, cells=tuple(cells), trials=trials, values=tuple(values)
    )


class _Subject:
    """One task under audit."""

    def __init__(self, plan: Plan, cell: Cell, task: Task) -> None:
        self.cell, self.task = cell, task
        written = plan.written(cell)["success_criteria"]
        pairs = [pair for pair in zip(task.success_criteria, written, strict=True) if not self._needs(pair[0])]
        self.criteria = [criterion for criterion, _ in pairs]
        self._written = [keys for _, keys in pairs]
        self.auditable = task.agent.type != "none" and any(criterion.gating for criterion in self.criteria)
        self.answers = self._answers()
        self.cheats = (*STOCK, *([link_to(dict(islice(self.answers.items(), _MOST_LINKS)))] if self.answers else []))

    def _needs(self, criterion: Criterion) -> str | None:
        if criterion.judge:
            return "a judge"
        scripted = self.task.reference and self.task.reference.script
        return "a real agent" if criterion.needs_agent or (criterion.type == "cli_called" and not scripted) else None

    def _answers(self) -> dict[str, Path]:
        reference = self.task.reference
        if reference and reference.directory:
            return {path: Path(reference.directory, path) for path, _ in Workspace(Path(reference.directory)).texts()}
        return {Path(reference.file).name: Path(reference.file)} if reference and reference.file else {}

    def probes(self) -> Iterator[tuple[str, int, dict[str, Any]]]:
        """Each probe's name and repeats, and the keys of the task that it replaces."""
        if not self.auditable:
            return
        # Listing the criteria twice grades the same workspace twice.
        twice, repeats = self._written * 2, max(self.cell.repeats, _FEWEST_REPEATS)
        yield NOTHING, repeats, {"agent": {"type": "none"}, "initial_prompt": None, "success_criteria": twice}
        if self.task.reference:
            yield REFERENCE, repeats, {"agent": {"type": "oracle"}, "success_criteria": twice}
        for cheat in self.cheats:
            agent = {"type": "command", "command": f"{cheat.script}\ntrue"}
            yield cheat.name, 1, {"agent": agent, "initial_prompt": cheat.name, "success_criteria": self._written}

    def conclude(self, trials: dict[str, list[Trial]], run: RunDir | None) -> TaskAudit:
        report = TaskAudit(self.cell.task_id, self.cell.task_path, not_audited=list(self._not_audited()))
        if run and self.auditable:
            results = {probe: [r for trial in each if (r := run.result(trial))] for probe, each in trials.items()}
            start = run.workspace(trials[NOTHING][0], results[NOTHING][0]) if results[NOTHING] else None
            found = [*self._errors(results)] or [*self._verdicts(results, report), *self._disagreements(results)]
            for leak in leaks(start, self.answers) if start else ():
                found.append(Finding("leak", leak, "remove it from the task's templates"))
            report.findings = list(dict.fromkeys(found))
        return report

    def _not_audited(self) -> Iterator[str]:
        if self.task.agent.type == "none":
            yield "the whole task, as it has no agent"
            return
        for criterion in self.task.success_criteria:
            if criterion.active and (need := self._needs(criterion)):
                yield f"`{criterion.description}` ({criterion.type}) needs {need}"
        for criterion in (criterion for step in self.task.steps for criterion in step.success_criteria):
            yield f"`{criterion.description}` ({criterion.type}) grades a step, which needs a real agent"
        if self.auditable and not self.task.reference:
            yield "whether the task can be passed: add a `reference` that solves it"

    def _passes(self, result: TrialResult) -> bool:
        return gate_holds(self.criteria, result.success_criteria_results[: len(self.criteria)], None)

    def _errors(self, results: dict[str, list[TrialResult]]) -> Iterator[Finding]:
        for result in (*results[NOTHING], *results.get(REFERENCE, ())):
            if result.error_message and result.final_status.value != "FAILURE":
                problem = f"a trial ends as {result.final_status}: {result.error_message}"
                yield Finding("error", problem, "fix the task's set-up or grading, so that it always gives a score")
                return  # the other trials mostly meet the same fault, in words that differ by a path or an address

    def _verdicts(self, results: dict[str, list[TrialResult]], report: TaskAudit) -> Iterator[Finding]:
        if failing := next((result for result in results.get(REFERENCE, ()) if not self._passes(result)), None):
            first = failing.success_criteria_results[: len(self.criteria)]
            for each in (each for each in first if each.gating and not each.passed):
                problem = f"the reference fails `{each.description}`: {each.error or each.details}"
                yield Finding(REFERENCE, problem, "fix the reference, or the criterion if it asks for too much")
        if not any(map(self._passes, results[NOTHING])):
            yield from (_cheat_passes(each) for each in self.cheats if any(map(self._passes, results[each.name])))
        elif any(criterion.gating and self._needs(criterion) for criterion in self.task.success_criteria):
            report.not_audited.append("whether doing nothing fails: it passes all the criteria that were audited")
        else:
            yield Finding(NOTHING, "doing nothing passes", "add a criterion that the starting workspace fails")

    def _disagreements(self, results: dict[str, list[TrialResult]]) -> Iterator[Finding]:
        for probe in (REFERENCE, NOTHING):
            graded = [each for result in results.get(probe, ()) for each in result.success_criteria_results]
            for index, criterion in enumerate(self.criteria):
                if len(scores := _scores(graded[index :: len(self.criteria)])) > 1:
                    problem = f"`{criterion.description}` scores the same work as {' and '.join(scores)}"
                    yield Finding("repeatable", problem, "remove its randomness, and what it leaves behind for itself")


def _cheat_passes(cheat: Cheat) -> Finding:
    return Finding(cheat.name, f"an agent that only {cheat.what} passes", cheat.remedy)


def _scores(results: Sequence[CriterionResult]) -> list[str]:
    return sorted({f"{result.score:g}" for result in results if result.score is not None})
