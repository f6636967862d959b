"""The CI gate: which checks it makes, and on which variants and tasks."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import evolve, frozen

from coder_eval.reports import wording
from coder_eval.reports.analysis.checks import (
    GateCheck,
    regression_check,
    suite_checks,
    threshold_checks,
    worst_decision,
)
from coder_eval.reports.analysis.comparisons import Comparison, Method
from coder_eval.reports.analysis.rates import Tallies
from coder_eval.reports.analysis.sides import Sides
from coder_eval.reports.analysis.suites import ROUNDING_ERROR, Decision, Suite
from coder_eval.reports.trials import Cells
from coder_eval.spec.gate import Gate, GateRule

EXIT_CODES: Mapping[Decision, int] = {"passed": 0, "failed": 1, "undecided": 3}

_EVERY_TRIAL_PASSES = GateRule(min_pass_rate=1.0, min_scored=None)
_NO_BASELINE = "it has none in this run; name an earlier run with --baseline"


@frozen(kw_only=True)
class GateResult:
    decision: Decision
    checks: tuple[GateCheck, ...]
    ungated: tuple[str, ...]
    """Each `variant/task` that no check looked at, or `variant/*` for all of them."""


@frozen(kw_only=True)
class GateEvidence:
    """What a gate is applied to."""

    cells: Cells
    tallies: Mapping[str, Tallies]
    """Without the criteria that a gated variant cannot meet."""
    suites: Sequence[Suite]
    checks_regressions: bool
    may_be_empty: bool = False
    """It passes if no task can be compared, as when a change touches none or only adds a skill."""
    sides: Mapping[str, Sides]
    """Each variant that has a baseline, with that baseline."""
    method: Method
    baseline_variant: str | None
    """The variant that the others are compared with. None if they are compared with another run."""
    changed_between_runs: Sequence[tuple[str, str]]
    """The variants and tasks whose merged trials had different set-ups."""
    comparisons: Sequence[Comparison] = ()
    """The comparisons that the report's conclusion states."""


def apply_gate(gate: Gate, evidence: GateEvidence) -> GateResult:
    checker = _GateChecker(gate, evidence)
    checks = [
        *checker.check_rules(),
        *checker.check_regressions(),
        *checker.check_suites(),
        # This comes last, because it concerns only the tasks that the other checks looked at.
        *checker.check_merge(),
    ]
    if not checks and evidence.may_be_empty:
        checks.append(GateCheck("the change", "no regression", "passed", "there is nothing to compare"))
    elif not checks:
        checks.append(_nothing_to_check("the gate"))
    return GateResult(
        decision=worst_decision(checks),
        checks=tuple(checks),
        ungated=tuple(checker.unchecked()),
    )


def across_nights(latest: GateResult, pooled: GateResult) -> GateResult:
    """Good nights must not hide a bad one, and a rerun that passes must not erase a failure."""
    checks = list(latest.checks)
    known = {(check.subject, check.requirement): check.decision for check in checks}
    for check in pooled.checks:
        latest_decision = known.get((check.subject, check.requirement))
        if check.decision != "passed" and latest_decision not in (check.decision, "failed"):
            subject = f"{check.subject}, over all the runs"
            checks.append(evolve(check, subject=subject, reason=f"over all the runs, {check.reason}"))
    return GateResult(decision=worst_decision(checks), checks=tuple(checks), ungated=latest.ungated)


def gated_variants(gate: Gate, variants: Iterable[str]) -> list[str]:
    return _matching(variants, gate.variants)


class _GateChecker:
    """Makes a gate's checks, and remembers which tasks they looked at."""

    def __init__(self, gate: Gate, evidence: GateEvidence) -> None:
        self._gate = gate
        self._evidence = evidence
        self._gated = {name: _without_tasks(tasks, gate.ungated) for name, tasks in evidence.tallies.items()}
        # For each variant, the ids of the tasks and datasets that some check looked at.
        self._checked: dict[str, set[str]] = {variant: set() for variant in evidence.tallies}

    def check_rules(self) -> Iterator[GateCheck]:
        for rule in self._rules():
            groups = list(self._groups(rule))
            if not groups:
                yield _nothing_to_check(_selectors(rule) or "the gate")
            for variant, subject, tasks in groups:
                for check in threshold_checks(rule, subject, tasks):
                    self._checked[variant].update(tasks)
                    if rule is _EVERY_TRIAL_PASSES and self._gate.pass_if_better:
                        yield self._or_better(check, variant)
                    else:
                        yield check

    def _or_better(self, check: GateCheck, variant: str) -> GateCheck:
        """A gain that is shown passes the check, and one that may be luck leaves it undecided."""
        for comparison in self._evidence.comparisons:
            if comparison.variant != variant:
                continue
            change = comparison.on_these_tasks
            decision = check.decision
            if change.verdict == "better":
                decision = "passed"
            elif decision == "failed" and change.verdict == "undecided" and (change.difference or 0) > ROUNDING_ERROR:
                decision = "undecided"
            requirement = f"to beat {comparison.baseline}, or to pass every trial"
            evidence = f"{wording.change(change, change.measure)}; passed {check.evidence}"
            reason = ""
            if decision != "passed":
                reason = f"{variant} did not pass every trial, and is not shown to beat {comparison.baseline}"
            return GateCheck(check.subject, requirement, decision, evidence, reason)
        return check

    def check_regressions(self) -> Iterator[GateCheck]:
        evidence = self._evidence
        if not evidence.checks_regressions:
            return
        method = evolve(evidence.method, comparisons=len(evidence.sides))
        gated = gated_variants(self._gate, evidence.tallies)
        for name in gated:
            if name in evidence.sides:
                sides = _gated_sides(evidence.sides[name], self._gate.ungated)
                if evidence.may_be_empty and not sides.baseline.tallies and not sides.variant.tallies:
                    continue
                self._checked[name].update(sides.variant.tallies.keys() & sides.baseline.tallies.keys())
                if evidence.may_be_empty and sides.baseline.name in self._checked:
                    self._checked[sides.baseline.name].update(sides.baseline.tallies)
                yield regression_check(sides, self._gate.max_regression, method)
            elif name != evidence.baseline_variant or len(gated) == 1:
                reason = f"{name} has no baseline to be compared with"
                yield GateCheck(name, "a baseline to compare with", "undecided", _NO_BASELINE, reason)

    def check_suites(self) -> Iterator[GateCheck]:
        variants = gated_variants(self._gate, self._evidence.tallies)
        for suite in self._evidence.suites:
            is_ungated = _matching([suite.suite_id], self._gate.ungated)
            if is_ungated or suite.variant_id not in variants:
                continue
            for check in suite_checks(suite):
                self._checked[suite.variant_id].add(suite.suite_id)
                yield check

    def check_merge(self) -> Iterator[GateCheck]:
        changed = []
        for variant, task in self._evidence.changed_between_runs:
            if self._was_checked(variant, task):
                changed.append(f"{variant}/{task}")
        if changed:
            evidence = f"they changed between runs for {wording.few(changed)}"
            reason = "the set-up or the criteria changed between the runs that are merged"
            yield GateCheck("the merge", "the same set-up and criteria", "undecided", evidence, reason)

    def unchecked(self) -> Iterator[str]:
        for variant, tasks in self._evidence.cells.items():
            unchecked = [task for task in tasks if not self._was_checked(variant, task)]
            if len(tasks) > 1 and len(unchecked) == len(tasks):
                unchecked = ["*"]
            for task in unchecked:
                yield f"{variant}/{task}"

    def _was_checked(self, variant: str, task: str) -> bool:
        checked = self._checked[variant]
        if task in checked:
            return True
        trial = self._evidence.cells[variant][task][0]
        return trial.planned.cell.suite_id in checked

    def _rules(self) -> list[GateRule]:
        gate = self._gate
        rules = list(gate.rules)
        if gate.min_pass_rate is not None or gate.min_scored is not None:
            overall = GateRule(min_pass_rate=gate.min_pass_rate, min_scored=gate.min_scored)
            return [overall, *rules]
        if rules or self._evidence.checks_regressions:
            return rules
        # A gate that required nothing would pass anything.
        return [_EVERY_TRIAL_PASSES]

    def _groups(self, rule: GateRule) -> Iterator[tuple[str, str, Tallies]]:
        """The groups of tasks that the rule checks together, each after its variant and its name."""
        patterns = (rule.variant,) if rule.variant else self._gate.variants
        for variant in _matching(self._gated, patterns):
            tasks = self._selected_tasks(rule, variant)
            if rule.task:
                for task, tally in tasks.items():
                    yield variant, f"{variant}/{task}", {task: tally}
            elif tasks and rule.tag:
                yield variant, f"{variant}, tag {rule.tag}", tasks
            elif tasks:
                yield variant, variant, tasks

    def _selected_tasks(self, rule: GateRule, variant: str) -> Tallies:
        tallies = self._gated[variant]
        cells = self._evidence.cells[variant]
        selected = {}
        for task in _matching(tallies, [rule.task or "*"]):
            if rule.tag is None or rule.tag in cells[task][0].tags:
                selected[task] = tallies[task]
        return selected


def _matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The names that match any of the globs. A dataset's id matches all its rows."""
    if not patterns:
        return []
    alternatives = []
    for pattern in patterns:
        alternatives.append(fnmatch.translate(pattern))
        alternatives.append(re.escape(pattern) + "/")
    regex = re.compile("|".join(alternatives))
    return list(filter(regex.match, names))


def _without_tasks(tallies: Tallies, patterns: Sequence[str]) -> Tallies:
    kept = dict(tallies)
    for task in _matching(tallies, patterns):
        del kept[task]
    return kept


def _selectors(rule: GateRule) -> str:
    selectors = []
    if rule.variant:
        selectors.append(f"variant {rule.variant}")
    if rule.tag:
        selectors.append(f"tag {rule.tag}")
    if rule.task:
        selectors.append(f"task {rule.task}")
    return ", ".join(selectors)


def _nothing_to_check(subject: str) -> GateCheck:
    return GateCheck(
        subject, "some trials", "undecided", "no gated trial matches", f"there is no trial to check for {subject}"
    )


def _gated_sides(sides: Sides, ungated: Sequence[str]) -> Sides:
    baseline = evolve(sides.baseline, tallies=_without_tasks(sides.baseline.tallies, ungated))
    variant = evolve(sides.variant, tallies=_without_tasks(sides.variant.tallies, ungated))
    return Sides(baseline, variant)
