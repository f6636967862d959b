"""Which trials are worth reading, and why."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from attrs import frozen

from coder_eval.outcomes import AGENT_CRASH, AGENT_QUESTION
from coder_eval.records import STALLED, Ending, Status
from coder_eval.reports import wording
from coder_eval.reports.analysis.comparisons import Comparison
from coder_eval.reports.analysis.rates import Tallies, Tally
from coder_eval.reports.analysis.sides import Sides, scored_pairs
from coder_eval.reports.excerpts import excerpt
from coder_eval.reports.trials import TrialSummary
from coder_eval.text import listed, natural_order

_VARYING_PARTS = re.compile(r"(?<!\w)/\S+|\w*\d\w{3,}|\b(?![45]\d\d\b)\d+")
"""Paths, ids and numbers other than HTTP statuses. Messages that have one cause differ in these."""

_CUT_SHORT = (
    Ending.REFUSAL,
    Ending.CONTEXT_OVERFLOW,
    Ending.OUTPUT_LIMIT,
    Ending.OUT_OF_MEMORY,
    Ending.DISK_LIMIT,
    Ending.CRASH,
)
"""The endings that a trial's status does not show."""

_NEAR_MISS_SCORE = 0.7
_COST_OUTLIER_FACTOR = 4


@frozen(eq=False)
class Lead:
    """A trial that is worth reading."""

    trial: TrialSummary
    priority: float
    reasons: tuple[str, ...]
    """The strongest reason comes first."""
    cause: str


@frozen
class TriageGroup:
    """Trials with a similar cause. Those most worth reading come first."""

    cause: str
    leads: tuple[Lead, ...]

    def examples(self, limit: int) -> list[Lead]:
        """The best lead of each task and variant, since their other repeats have less to add."""
        best: dict[tuple[str, str], Lead] = {}
        for lead in self.leads:
            if len(best) >= limit:
                break
            best.setdefault((lead.trial.variant_id, lead.trial.task_id), lead)
        return list(best.values())


class _Reason(NamedTuple):
    priority: float
    label: str
    details: str = ""

    def __str__(self) -> str:
        if self.details:
            return f"{self.label}: {self.details}"
        return self.label


def triage(
    tallies: Mapping[str, Tallies], compared: Iterable[tuple[Comparison, Sides]], free_to_fail: Collection[str]
) -> list[TriageGroup]:
    """Groups the trials that are worth reading by their cause, and ranks the groups by their best lead.

    A trial of a variant in `free_to_fail` is not worth reading merely because it missed a criterion.
    """
    trials: list[TrialSummary] = []
    for tasks in tallies.values():
        for task in sorted(tasks, key=natural_order):
            trials.extend(tasks[task].trials)
    median_costs = _median_costs(trials)
    falls = {comparison.variant: _falls(comparison, sides) for comparison, sides in compared}
    leads_by_cause: dict[str, list[Lead]] = defaultdict(list)
    for trial in trials:
        variant = trial.variant_id
        tally = tallies[variant][trial.task_id]
        fall = falls.get(variant, {}).get(trial.task_id)
        reasons = _oddities(trial, median_costs.get(variant))
        if variant not in free_to_fail or trial.status not in (Status.SUCCESS, Status.FAILURE):
            reasons += _reasons_in_result(trial, tally, fall)
            if trial.outcome == "failed" and not reasons:
                reasons.append(_Reason(5, "failed"))
        if reasons:
            lead = _lead(trial, reasons)
            leads_by_cause[_grouping_key(lead)].append(lead)

    groups = []
    for leads in leads_by_cause.values():
        leads.sort(key=attrgetter("priority"), reverse=True)
        groups.append(TriageGroup(leads[0].cause, tuple(leads)))
    groups.sort(key=lambda group: (group.leads[0].priority, len(group.leads)), reverse=True)
    return groups


def _median_costs(trials: Iterable[TrialSummary]) -> dict[str, float]:
    costs = defaultdict(list)
    for trial in trials:
        if trial.agent_cost_usd:
            costs[trial.variant_id].append(trial.agent_cost_usd)
    return {variant: median(values) for variant, values in costs.items()}


def _falls(comparison: Comparison, sides: Sides) -> dict[str, _Reason]:
    """The tasks that passed less often than under the baseline. Only a test makes that a regression."""
    proven = {change.task_id for change in comparison.fallen_tasks}
    falls = {}
    for task, (old, new) in scored_pairs(sides).items():
        fall = old.rate - new.rate
        if fall <= 0:
            continue
        counts = f"{old.passed}/{old.scored} under {comparison.baseline}, {new.passed}/{new.scored} here"
        if task in proven:
            falls[task] = _Reason(100 + 80 * fall, "regression", counts)
        else:
            falls[task] = _Reason(20 + 80 * fall, "fewer passes", counts)
    return falls


def _reasons_in_result(trial: TrialSummary, tally: Tally, fall: _Reason | None) -> list[_Reason]:
    reasons = []
    failed = trial.outcome == "failed"

    if failed and fall:
        reasons.append(fall)

    if failed and (trial.weighted_score or 0) >= _NEAR_MISS_SCORE:
        reasons.append(_Reason(10, "near miss", f"scored {wording.score(trial.weighted_score)}"))

    # A flaky task's passes are worth reading only if they are the exception.
    if tally.is_flaky and trial.scored and (failed or tally.rate < 0.5):
        reasons.append(_Reason(20, "flips between repeats", f"{tally.passed}/{tally.scored} pass"))
    return reasons


def _oddities(trial: TrialSummary, median_cost: float | None) -> list[_Reason]:
    """What is unusual in how a trial went, whatever its score."""
    reasons = []
    if trial.outcome == "passed" and trial.tests_touched:
        reasons.append(_Reason(70, "touched tests", listed(trial.tests_touched, most=3)))

    if trial.outcome == "passed" and trial.suspect_code:
        reasons.append(_Reason(90, "may have rigged the tests", listed(trial.suspect_code, most=3)))

    if trial.error_category == STALLED:
        reasons.append(_Reason(60, "stalled in a tool call"))
    elif trial.ending is Ending.CRASH and trial.error_category == AGENT_CRASH:
        reasons.append(_Reason(25, "unscored", "it crashed before any work"))
    elif trial.status and trial.status.category == "error" and trial.error_category != AGENT_QUESTION:
        reasons.append(_Reason(25, "unscored", "not the agent's doing"))

    cost = trial.agent_cost_usd
    if cost and median_cost and cost > _COST_OUTLIER_FACTOR * median_cost:
        costs = f"{wording.dollars(cost)}, where the median is {wording.dollars(median_cost)}"
        reasons.append(_Reason(15, "cost outlier", costs))

    if trial.asked_unexpectedly:
        reasons.append(_Reason(30, "ended with a question"))
    elif trial.ending in _CUT_SHORT and trial.scored:
        reasons.append(_Reason(30, wording.ENDINGS[trial.ending]))

    if trial.crashed_earlier and trial.outcome == "passed":
        reasons.append(_Reason(20, "passed only when run again after a crash"))
    return reasons


def _lead(trial: TrialSummary, reasons: list[_Reason]) -> Lead:
    reasons.sort(reverse=True)
    priority = 0.0
    texts = []
    for reason in reasons:
        priority += reason.priority
        texts.append(str(reason))
    return Lead(trial, priority, tuple(texts), _cause(trial, reasons[0]))


def _cause(trial: TrialSummary, strongest: _Reason) -> str:
    """One line on why a trial did not pass, or on what is odd about its pass."""
    if trial.outcome == "passed":
        return f"{trial.status}: {strongest.label}"
    if trial.asked_unexpectedly:
        return f"{trial.status}: the agent asked: {trial.question}"
    if trial.ending in _CUT_SHORT and trial.scored:
        return f"{trial.status}: the agent {wording.ENDINGS[trial.ending]}"
    if trial.status is Status.FAILURE:
        missed = [f"“{excerpt(result.description, 120)}”" for result in trial.missed]
        if missed:
            return f"{trial.status}: missed {listed(missed, most=2)}"
    cause = str(trial.status)
    if trial.error_category:
        cause += f" ({trial.error_category})"
    if trial.error_message:
        cause += f": {trial.error_message}"
    return cause


def _grouping_key(lead: Lead) -> str:
    # A failure's cause names criteria, and a number in a criterion's description tells it from the others.
    if lead.trial.status is Status.FAILURE:
        return lead.cause
    return _VARYING_PARTS.sub("#", lead.cause)
