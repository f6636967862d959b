"""A report's conclusion, in words that need no statistics."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from attrs import frozen

from coder_eval.reports import wording
from coder_eval.reports.analysis.comparisons import Comparison
from coder_eval.reports.analysis.differences import MODEL
from coder_eval.reports.analysis.rates import PassRate, VariantStatistics
from coder_eval.reports.analysis.statistics import Statistics
from coder_eval.reports.wording import dollars, few, percent
from coder_eval.text import counted, listed

_CLAIMS = {
    "better": "is better than",
    "worse": "is worse than",
    "same": "is the same as",
    "undecided": "is not shown to differ from",
}
_NOTABLE_SHARE_MISSING = 0.1


@frozen
class Headline:
    text: str
    comparison: Comparison | None = None
    is_aside: bool = False
    """It is not what the report is about, like a comparison of the run's own variants when it has a baseline run."""
    is_warning: bool = False
    is_context: bool = False
    """It says what the verdicts are about."""


def verdict_lines(statistics: Statistics) -> list[Headline]:
    """A line for each comparison that the run is about, or for each variant if there is nothing to compare."""
    lines = []
    worse_first = sorted(statistics.baseline_run_comparisons, key=lambda each: each.on_these_tasks.verdict != "worse")
    for comparison in worse_first:
        lines.append(_comparison_line(comparison, statistics))
    is_aside = bool(lines)
    for comparison in statistics.leading_comparisons:
        lines.append(_comparison_line(comparison, statistics, is_aside=is_aside))
    lines.extend(Headline(text, is_aside=is_aside) for text in _winners(statistics))
    if not statistics.comparisons:
        for name, variant in statistics.variants.items():
            lines.append(Headline(_variant_headline(name, variant), is_aside=is_aside))
    return lines


def trend_lines(
    nights: Mapping[str, Mapping[str, PassRate]], latest: Statistics, since_first: Sequence[Comparison]
) -> list[Headline]:
    """`nights` has each night's pass rates under its name, oldest first. `latest` is of the last night alone."""
    opening = f"The latest of {len(nights):,} runs is {list(nights)[-1]}: the verdicts are about that run only."
    lines = [Headline(opening, is_context=True), *_outages(nights)]

    known = {each.variant: each.on_these_tasks.verdict for each in latest.baseline_run_comparisons}
    for comparison in since_first:
        is_said_already = known.get(comparison.variant) == "worse"
        if comparison.on_these_tasks.verdict == "worse" and not is_said_already:
            lines.append(_comparison_line(comparison, latest))
    return lines + verdict_lines(latest)


def _outages(nights: Mapping[str, Mapping[str, PassRate]]) -> list[Headline]:
    counts = []
    for name, rates in nights.items():
        lost = sum(rate.unscored + rate.aborted for rate in rates.values())
        planned = sum(rate.scored + rate.missing for rate in rates.values())
        if lost and lost >= _NOTABLE_SHARE_MISSING * planned:
            counts.append(f"{lost:,} of {planned:,} in {name}")
    if not counts:
        return []
    return [Headline(f"Many trials have no score: {few(reversed(counts))}.", is_warning=True)]


def _comparison_line(comparison: Comparison, statistics: Statistics, *, is_aside: bool = False) -> Headline:
    return Headline(" ".join(_sentences(comparison, statistics)), comparison, is_aside)


def _claim(comparison: Comparison) -> str:
    variant = comparison.variant
    verdict = comparison.on_these_tasks.verdict
    if verdict != "undecided":
        return f"{variant} {_CLAIMS[verdict]} {wording.other_side(comparison.baseline, comparison.earlier_run)}"
    if comparison.earlier_run:
        return f"It is undecided whether {variant} has changed since run {comparison.earlier_run}"
    return f"It is undecided whether {variant} differs from {comparison.baseline}"


def _sentences(comparison: Comparison, statistics: Statistics) -> Iterator[str]:
    found = comparison.on_these_tasks
    claim = _claim(comparison)
    if comparison.tasks:
        claim += " on this task" if comparison.tasks == 1 else f" on these {comparison.tasks:,} tasks"
    if found.verdict == "same":
        claim += f", to within {found.margin * 100:g} points"
    yield f"{claim}: {wording.change(found, found.measure)}{_cost(comparison, statistics)}."

    if found.verdict in ("better", "worse"):
        shows = "also shows" if comparison.verdict == found.verdict else "does not show"
        yield f"The run {shows} that this holds for other, similar tasks."
    if comparison.changed_tasks and comparison.tasks > 1:
        falls_first = sorted(comparison.changed_tasks, key=lambda change: change.verdict != "worse")
        changes = listed(map(wording.task_change, falls_first), most=3)
        yield f"{counted(len(falls_first), 'task')} changed by more than luck can explain: {changes}."
    for difference in comparison.differences:
        if difference.key == MODEL and difference.baseline and difference.variant:
            yield f"The model changed from {difference.baseline} to {difference.variant}."
    if comparison.criteria_left_out:
        criteria = dict.fromkeys(f"“{each.criterion}”" for each in comparison.criteria_left_out)
        yield f"The comparison leaves out {listed(criteria, most=2)}, because one side lacks a needed skill or tool."

    missing = counted(comparison.missing_trials, "trial")
    if found.missing_could_reverse and comparison.missing_trials:
        yield f"{missing} with no score could change the answer."
    elif found.missing_could_reverse:
        yield "Trials that passed only when run again after a crash could change the answer."
    elif comparison.missing_trials:
        yield f"The comparison leaves out {missing} with no score."


def _cost(comparison: Comparison, statistics: Statistics) -> str:
    cost = comparison.cost_usd
    if not cost:
        return ""
    # A baseline in another run is not among these variants.
    old = statistics.variants.get(comparison.baseline)
    new = statistics.variants[comparison.variant]
    new_cost = dollars(cost.variant, new.cost_complete)
    old_cost = dollars(cost.baseline, not old or old.cost_complete)
    return f", at {new_cost} a trial against {old_cost}"


def _winners(statistics: Statistics) -> Iterator[str]:
    """Says whether the variants that beat the baseline differ from each other."""
    others_by_best: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for comparison in statistics.winner_comparisons:
        others_by_best[comparison.variant][comparison.on_these_tasks.verdict].append(comparison.baseline)
    for best, others_by_verdict in others_by_best.items():
        findings = [f"{_CLAIMS[verdict]} {few(others)}" for verdict, others in others_by_verdict.items()]
        yield f"Among the winners: {best} {', and '.join(findings)}."


def _variant_headline(name: str, variant: VariantStatistics) -> str:
    counts = wording.pass_counts(variant)
    if not variant.scored:
        return f"{name} has no pass rate: {counts}."
    interval = wording.percent_range(variant.interval)
    text = f"{name} passes {percent(variant.pass_rate)} (95% interval {interval}): {counts}"
    if variant.mean_cost_usd is not None:
        text += f", at {dollars(variant.mean_cost_usd, variant.cost_complete)} a trial"
    return f"{text}."
