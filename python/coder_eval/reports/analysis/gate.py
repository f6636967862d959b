"""The gate: thresholds are judged on bounds, and regressions on intervals."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from attrs import evolve, frozen

from coder_eval.reports import wording
from coder_eval.reports.analysis.statistics import Comparison, Tallies, Tally, compare, rate_of
from coder_eval.reports.analysis.suites import Decision, Suite, at_least
from coder_eval.reports.trials import Cells
from coder_eval.spec.gate import Gate, GateRule

EXIT_CODES: Mapping[Decision, int] = {"passed": 0, "failed": 1, "undecided": 3}

_TOO_LARGE_TO_IGNORE = 0.1
"""With no margin given, a fall beyond this does not pass merely because the run is too small to prove it."""


@frozen
class Check:
    subject: str
    requirement: str
    decision: Decision
    evidence: str


@frozen(kw_only=True)
class GateResult:
    decision: Decision
    checks: tuple[Check, ...]
    ungated: tuple[str, ...]
    """Each `variant/task` that no check looked at, or `variant/*` for all of them."""


@frozen
class Baseline:
    """What one variant is held against."""

    name: str
    tallies: Tallies


_Covering = tuple[Check, str, Iterable[str]]
"""A check, with the variant and the tasks or suite that it looked at."""


def _nothing_to_check(subject: str) -> Check:
    return Check(subject, "some trials", "undecided", "no gated trial matches")


def worst(decisions: Iterable[Decision]) -> Decision:
    seen = set(decisions)
    return "failed" if "failed" in seen else "undecided" if "undecided" in seen else "passed"


def _matching(names: Iterable[str], *patterns: str) -> list[str]:
    """A dataset's id stands for all its rows."""
    either = "|".join(f"{fnmatch.translate(pattern)}|{re.escape(pattern)}/" for pattern in patterns)
    return list(filter(re.compile(either).match, names)) if patterns else []


def _thresholds(rule: GateRule, subject: str, tallies: Tallies) -> Iterator[Check]:
    if rule.min_pass_rate is not None:
        rate = rate_of(tallies.values())
        evidence = f"{wording.percent(rate.pass_rate)}: {wording.passes(rate)}"
        requirement = f"a pass rate of at least {wording.percent(rule.min_pass_rate)}"
        yield Check(subject, requirement, at_least(rule.min_pass_rate, *rate.bounds), evidence)
    if rule.min_scored is not None:
        short = [f"{task} has {one.scored}" for task, one in tallies.items() if one.scored < rule.min_scored]
        requirement = f"at least {wording.count(rule.min_scored, 'scored trial')} a task"
        yield Check(subject, requirement, "undecided" if short else "passed", wording.some(short) or "all have")


def _fall(comparison: Comparison, margin: float | None) -> Decision:
    if comparison.difference is None:
        return "undecided"
    if any(change.verdict == "worse" for change in comparison.changed_tasks):
        return "failed"
    if margin is not None:
        return at_least(-margin, *comparison.interval)
    if comparison.verdict == "worse":
        return "failed"
    return "undecided" if comparison.difference < -_TOO_LARGE_TO_IGNORE - 1e-9 else "passed"


def _filled(tallies: Tallies, passing: bool) -> Tallies:
    """As if every unscored and aborted trial had passed, or failed."""

    def fill(one: Tally, missing: int) -> Tally:
        return evolve(one, passed=one.passed + missing * passing, scored=one.scored + missing, score=one.score or 0.0)

    return {task: fill(one, one.unscored + one.aborted) for task, one in tallies.items()}


def _regression(variant: str, tallies: Tallies, baseline: Baseline, margin: float | None, comparisons: int) -> Check:
    seen = compare(baseline.name, baseline.tallies, variant, tallies, comparisons)
    decision = _fall(seen, margin)
    facts = [wording.movement(seen), *(wording.task_change(c) for c in seen.changed_tasks if c.verdict == "worse")]
    if decision == "passed":
        before, after = _filled(baseline.tallies, passing=True), _filled(tallies, passing=False)
        at_worst = compare(baseline.name, before, variant, after, comparisons)
        if _fall(at_worst, margin) != "passed":
            decision = "undecided"
            facts.append("the unscored and aborted trials could hide a regression")
    if seen.sensitivity and (decision == "undecided" or (decision == "passed" and margin is None)):
        facts.append(f"the comparison {wording.reach(seen.sensitivity)}")
    allowed = "no regression" if margin is None else f"no fall of over {margin * 100:g} points"
    return Check(variant, f"{allowed} from {baseline.name}", decision, "; ".join(facts[:8]))


def suite_checks(suite: Suite) -> Iterator[Check]:
    for aggregate in suite.criterion_aggregates:
        for check in aggregate.threshold_checks:
            evidence = "no row has this metric" if check.actual_value is None else f"{check.actual_value:.4g}"
            if aggregate.rows_excluded:
                evidence += f", {aggregate.rows_excluded:,} of {aggregate.rows_total:,} rows without a result"
            requirement = f"{aggregate.description}: {check.metric} at least {check.min_value:g}"
            yield Check(f"{suite.variant_id}/{suite.suite_id}", requirement, check.decision, evidence)


@frozen(kw_only=True)
class Judge:
    """A gate, and the evidence that it is applied to."""

    gate: Gate
    cells: Cells
    tallies: Mapping[str, Tallies]
    suites: Sequence[Suite]
    baselines: Mapping[str, Baseline]
    """By variant. Empty unless regressions are to be checked."""
    mixed: Sequence[tuple[str, str]]
    """Variants and tasks whose merged trials had different set-ups."""

    @cached_property
    def _gated(self) -> Mapping[str, Tallies]:
        """Without the tasks that decide nothing."""
        ungated = set(_matching({task for tasks in self.tallies.values() for task in tasks}, *self.gate.ungated))
        return {
            variant: {task: one for task, one in tasks.items() if task not in ungated}
            for variant, tasks in self.tallies.items()
        }

    def _groups(self, rule: GateRule) -> Iterator[tuple[str, str, Tallies]]:
        """Each variant, with the name and the tasks of a group that the rule judges together."""
        for variant in _matching(self.tallies, *([rule.variant] if rule.variant else self.gate.variants)):
            gated, cells = self._gated[variant], self.cells[variant]
            named = _matching(gated, rule.task or "*")
            tasks = {task: gated[task] for task in named if rule.tag in (None, *cells[task][0].tags)}
            if rule.task:
                yield from ((variant, f"{variant}/{task}", {task: one}) for task, one in tasks.items())
            elif tasks:
                yield variant, f"{variant}, tag {rule.tag}" if rule.tag else variant, tasks

    def _rules(self) -> list[GateRule]:
        gate, rules = self.gate, list(self.gate.rules)
        if gate.min_pass_rate is not None or gate.min_scored is not None:
            return [GateRule(min_pass_rate=gate.min_pass_rate, min_scored=gate.min_scored), *rules]
        if rules or self.baselines:
            return rules
        # A gate that required nothing would pass anything.
        return [GateRule(min_pass_rate=1.0, min_scored=None)]

    def _rule_checks(self) -> Iterator[_Covering]:
        for rule in self._rules():
            groups = list(self._groups(rule))
            for variant, subject, tasks in groups:
                yield from ((check, variant, tasks) for check in _thresholds(rule, subject, tasks))
            if not groups:
                selectors = [f"{key} {value}" for key in ("variant", "tag", "task") if (value := getattr(rule, key))]
                yield _nothing_to_check(", ".join(selectors) or "the gate"), "", ()

    def _regression_checks(self) -> Iterator[_Covering]:
        for variant in _matching(self.baselines, *self.gate.variants):
            tasks, baseline = self._gated[variant], self.baselines[variant]
            check = _regression(variant, tasks, baseline, self.gate.max_regression, len(self.baselines))
            yield check, variant, tasks.keys() & baseline.tallies.keys()

    def _suite_checks(self) -> Iterator[_Covering]:
        variants = set(_matching(self.tallies, *self.gate.variants))
        ungated = set(_matching({suite.suite_id for suite in self.suites}, *self.gate.ungated))
        for suite in self.suites:
            if suite.variant_id in variants and suite.suite_id not in ungated:
                yield from ((check, suite.variant_id, [suite.suite_id]) for check in suite_checks(suite))

    def decide(self) -> GateResult:
        found = [*self._rule_checks(), *self._regression_checks(), *self._suite_checks()]
        checks = [check for check, _, _ in found]
        covered = {(variant, task) for _, variant, tasks in found for task in tasks}
        if mixed := [f"{variant}/{task}" for variant, task in self.mixed if self._among(covered, variant, task)]:
            evidence = f"they changed between runs for {wording.some(mixed)}"
            checks.append(Check("the merge", "the same set-up and criteria", "undecided", evidence))
        if not checks:
            checks.append(_nothing_to_check("the gate"))
        decision = worst(check.decision for check in checks)
        return GateResult(decision=decision, checks=tuple(checks), ungated=tuple(self._ungated(covered)))

    def _among(self, covered: set[tuple[str, str]], variant: str, task: str) -> bool:
        return (variant, task) in covered or (variant, self.cells[variant][task][0].planned.cell.suite_id) in covered

    def _ungated(self, covered: set[tuple[str, str]]) -> Iterator[str]:
        for variant, tasks in self.tallies.items():
            left = [f"{variant}/{task}" for task in tasks if not self._among(covered, variant, task)]
            yield from [f"{variant}/*"] if len(left) == len(tasks) > 1 else left
