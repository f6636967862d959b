"""The gate's single checks. A threshold is decided on bounds, and a regression on intervals."""

from collections.abc import Iterable, Iterator

from attrs import frozen

from coder_eval.reports import wording
from coder_eval.reports.analysis.comparisons import Change, Method, TaskChange, change_in, changed_tasks
from coder_eval.reports.analysis.rates import Tallies, pass_rate_of
from coder_eval.reports.analysis.sides import Sides, scored_pairs
from coder_eval.reports.analysis.suites import ROUNDING_ERROR, Decision, Suite, at_least
from coder_eval.spec.gate import GateRule
from coder_eval.text import counted, listed, rounded_against

_LARGEST_UNPROVEN_FALL = 0.1
"""With no margin given, a larger fall than this is undecided even if the run is too small to prove it."""
_LEAST_SHARE_COMPARED = 0.5
"""A regression check cannot pass on a smaller share of the baseline's tasks."""
_MOST_FALLS = 7


@frozen
class GateCheck:
    subject: str
    requirement: str
    decision: Decision
    evidence: str
    reason: str = ""
    """What happened, as a clause for the gate's one-line summary. It is empty if the check passed."""


def worst_decision(checks: Iterable[GateCheck]) -> Decision:
    decisions = {check.decision for check in checks}
    if "failed" in decisions:
        return "failed"
    if "undecided" in decisions:
        return "undecided"
    return "passed"


def suite_checks(suite: Suite) -> Iterator[GateCheck]:
    for aggregate in suite.criterion_aggregates:
        for threshold in aggregate.threshold_checks:
            evidence = "no row has this metric"
            if threshold.actual_value is not None:
                evidence = _metric_text(threshold.actual_value, threshold.min_value)
            if aggregate.rows_excluded:
                evidence += f", {aggregate.rows_excluded:,} of {aggregate.rows_total:,} rows without a result"
            minimum = f"{threshold.min_value:.12g}"
            requirement = f"{aggregate.description}: {threshold.metric} at least {minimum}"
            metric = f"the {threshold.metric} of “{aggregate.description}” in {suite.name}"
            reasons = {
                "failed": f"{metric} does not reach {minimum}",
                "undecided": f"too many rows have no result to tell whether {metric} reaches {minimum}",
            }
            yield GateCheck(suite.name, requirement, threshold.decision, evidence, reasons.get(threshold.decision, ""))


def _metric_text(value: float, minimum: float) -> str:
    # A threshold forgives the error of a mean, and so does the first rounding.
    text = rounded_against(round(value, 9), minimum, 4)
    return text.rstrip("0").removesuffix(".")


def threshold_checks(rule: GateRule, subject: str, tallies: Tallies) -> Iterator[GateCheck]:
    if rule.min_pass_rate is not None:
        yield _pass_rate_check(subject, tallies, rule.min_pass_rate)
    if rule.min_scored is not None:
        yield _scored_trials_check(subject, tallies, rule.min_scored)


def _pass_rate_check(subject: str, tallies: Tallies, minimum: float) -> GateCheck:
    rate = pass_rate_of(tallies.values())
    decision = at_least(minimum, rate.bounds)
    required = wording.exact_percent(minimum)
    seen = wording.percent_against(rate.pass_rate, minimum)
    reason = ""
    if decision == "failed":
        reason = f"the pass rate of {subject} is {seen}, and has to be at least {required}"
    elif decision == "undecided":
        cause = "have no score" if rate.missing else "crashed once"
        reason = f"too many trials {cause} to tell whether the pass rate of {subject} is at least {required}"
    evidence = f"{seen}: {wording.pass_counts(rate)}"
    return GateCheck(subject, f"a pass rate of at least {required}", decision, evidence, reason)


def _scored_trials_check(subject: str, tallies: Tallies, minimum: int) -> GateCheck:
    requirement = f"at least {counted(minimum, 'scored trial')} of each task"
    too_few = []
    for task, tally in tallies.items():
        if tally.scored < minimum:
            too_few.append(f"{task} has {tally.scored}")
    if too_few:
        reason = f"{subject} has fewer than {counted(minimum, 'scored trial')} of {counted(len(too_few), 'task')}"
        return GateCheck(subject, requirement, "undecided", wording.few(too_few), reason)
    return GateCheck(subject, requirement, "passed", "every task has enough")


@frozen
class _Regression:
    """What the scored trials show."""

    change: Change
    fallen_tasks: list[TaskChange]

    @staticmethod
    def of(sides: Sides, method: Method) -> "_Regression":
        pairs = scored_pairs(sides)
        fallen = [task for task in changed_tasks(pairs, method.comparisons) if task.verdict == "worse"]
        return _Regression(change_in(pairs, method), fallen)

    def decision(self, margin: float | None) -> Decision:
        change = self.change
        if change.difference is None:
            return "undecided"
        if self.fallen_tasks:
            return "failed"
        if margin is not None:
            return at_least(-margin, change.interval)
        if change.verdict == "worse":
            return "failed"
        if change.difference < -_LARGEST_UNPROVEN_FALL - ROUNDING_ERROR:
            return "undecided"
        return "passed"

    def reason(self, sides: Sides, margin: float | None) -> str:
        """Why the decision is not `passed`. It is empty if it is."""
        decision = self.decision(margin)
        variant = sides.variant.name
        other_side = wording.other_side(sides.baseline.name, sides.baseline.earlier_run)
        worse = "worse" if margin is None else f"over {margin * 100:g} points worse"
        if decision == "passed":
            return ""
        if self.change.difference is None:
            return f"no task was scored under both {variant} and {sides.baseline.name}"
        if decision == "undecided":
            return f"the run is too small to tell whether {variant} is {worse} than {other_side}"
        if self.fallen_tasks:
            tasks = listed((change.task_id for change in self.fallen_tasks), most=3)
            return f"{variant} is worse than {other_side} on {tasks}"
        return f"{variant} is {worse} than {other_side}"


def regression_check(sides: Sides, margin: float | None, method: Method) -> GateCheck:
    seen = _Regression.of(sides, method)
    decision = seen.decision(margin)
    reason = seen.reason(sides, margin)
    facts = [wording.change(seen.change, method.verdict_on)]

    extremes = [] if decision == "undecided" else sides.extremes()
    if any(_Regression.of(extreme, method).decision(margin) != decision for extreme in extremes):
        doubt = "hide a regression" if decision == "passed" else "make up for the fall"
        facts.append(f"the trials with no score could {doubt}")
        reason = f"the trials with no score could {doubt} of {sides.variant.name}"
        decision = "undecided"

    compared = len(scored_pairs(sides))
    baseline_tasks = len(sides.baseline.tallies)
    if 0 < compared < baseline_tasks:
        facts.append(f"only {compared:,} of the baseline's {counted(baseline_tasks, 'task')} could be compared")
    if decision == "passed" and compared <= _LEAST_SHARE_COMPARED * baseline_tasks:
        decision = "undecided"
        reason = f"too few of the baseline's tasks could be compared for {sides.variant.name}"
    facts.extend(map(wording.task_change, seen.fallen_tasks[:_MOST_FALLS]))
    if len(seen.fallen_tasks) > _MOST_FALLS:
        facts.append(f"{counted(len(seen.fallen_tasks) - _MOST_FALLS, 'more task')} fell")

    baseline = sides.baseline.name
    if margin is None:
        requirement = f"to be no worse than {baseline}"
    else:
        requirement = f"to be at most {margin * 100:g} points below {baseline}"
    return GateCheck(sides.variant.name, requirement, decision, "; ".join(facts), reason)
