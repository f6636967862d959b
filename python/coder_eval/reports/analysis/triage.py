"""Which trials are worth reading, and why."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from attrs import frozen

from coder_eval.records import STALLED, Status
from coder_eval.reports import wording
from coder_eval.reports.analysis.gate import Baseline
from coder_eval.reports.analysis.statistics import Tallies, Tally
from coder_eval.reports.trials import Trial, clip

_VARYING = re.compile(r"(?<!\w)/\S+|\w*\d\w{3,}|\b(?![45]\d\d\b)\d+")
"""Paths, ids and numbers other than HTTP statuses: where messages with one cause differ."""


@frozen(eq=False)
class Lead:
    trial: Trial
    worth: float
    reasons: tuple[str, ...]


@frozen
class Finding:
    """Trials with a like cause, those most worth reading first."""

    cause: str
    leads: tuple[Lead, ...]

    def examples(self, limit: int) -> list[Lead]:
        """The best lead of each task and variant, as their other repeats have less to add."""
        best: dict[tuple[str, str], Lead] = {}
        for lead in self.leads:
            if len(best) < limit:
                best.setdefault((lead.trial.variant_id, lead.trial.task_id), lead)
        return list(best.values())


def cause_of(trial: Trial) -> str:
    """One line on why a trial did not pass."""
    if trial.question and not trial.scored:
        return f"{trial.status}: the agent asked: {trial.question}"
    if trial.status is Status.FAILURE and trial.missed:
        return f"{trial.status}: missed " + wording.some((f"“{clip(one.description, 120)}”" for one in trial.missed), 2)
    label = f"{trial.status} ({trial.error_category})" if trial.error_category else str(trial.status)
    return f"{label}: {trial.error_message}" if trial.error_message else label


def _reasons(trial: Trial, cell: Tally, baseline: Baseline | None, usual_cost: float) -> Iterator[tuple[float, str]]:
    if trial.outcome == "failed":
        old = baseline.tallies.get(trial.task_id) if baseline else None
        if baseline and old and old.scored and old.rate > cell.rate:
            change = f"{old.passed}/{old.scored} under {baseline.name}, {cell.passed}/{cell.scored} here"
            yield 20 + 80 * (old.rate - cell.rate), f"regression: {change}"
        if (trial.weighted_score or 0) >= 0.7:
            yield 10, f"near miss: scored {wording.score(trial.weighted_score)}"
    if trial.scored and 0 < cell.passed < cell.scored and (trial.outcome == "failed" or cell.rate < 0.5):
        yield 20, f"flips between repeats: {cell.passed}/{cell.scored} pass"
    if trial.outcome == "passed" and trial.tests_touched:
        yield 70, f"touched tests: {wording.some(trial.tests_touched, 3)}"
    if trial.error_category == STALLED:
        yield 60, "stalled in a tool call"
    elif trial.status and trial.status.category == "error":
        yield 25, "unscored: not the agent's doing"
    if usual_cost and (trial.agent_cost_usd or 0) > 4 * usual_cost:
        yield (
            15,
            f"cost outlier: {wording.dollars(trial.agent_cost_usd)}, against a usual {wording.dollars(usual_cost)}",
        )


def _usual_costs(trials: Iterable[Trial]) -> dict[str, float]:
    costs = defaultdict(list)
    for trial in trials:
        if trial.agent_cost_usd:
            costs[trial.variant_id].append(trial.agent_cost_usd)
    return {variant: median(values) for variant, values in costs.items()}


def triage(trials: Sequence[Trial], tallies: Mapping[str, Tallies], baselines: Mapping[str, Baseline]) -> list[Finding]:
    usual = _usual_costs(trials)
    groups: dict[str, list[tuple[str, Lead]]] = defaultdict(list)
    for trial in trials:
        variant = trial.variant_id
        found = list(_reasons(trial, tallies[variant][trial.task_id], baselines.get(variant), usual.get(variant, 0)))
        if trial.outcome == "failed" and not found:
            found = [(5, "failed")]
        elif trial.question and not trial.scored:
            found.append((30, "ended with a question"))
        if not found:
            continue
        found.sort(reverse=True)
        lead = Lead(trial, sum(worth for worth, _ in found), tuple(reason for _, reason in found))
        cause = f"{trial.status}: {lead.reasons[0].partition(':')[0]}" if trial.outcome == "passed" else cause_of(trial)
        groups[cause if trial.status is Status.FAILURE else _VARYING.sub("#", cause)].append((cause, lead))
    ranked = [sorted(group, key=lambda item: -item[1].worth) for group in groups.values()]
    findings = [Finding(group[0][0], tuple(lead for _, lead in group)) for group in ranked]
    return sorted(findings, key=lambda finding: (-finding.leads[0].worth, -len(finding.leads)))
