"""How figures are put into words, so that every report says the same."""

import re
from collections.abc import Iterable

from coder_eval.reports.analysis.inference import Estimate, Interval, Sensitivity
from coder_eval.reports.analysis.statistics import Change, Comparison, Rate, Statistics, TaskChange, VariantStatistics

UNKNOWN = "–"

_LINE_BREAKS = re.compile(r"\s*[\n\r\t\u2028\u2029]\s*")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def one_line(text: str) -> str:
    """With nothing left that a terminal would obey."""
    return _CONTROLS.sub("\ufffd", _LINE_BREAKS.sub(" ", text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], limit: int = 5) -> str:
    names = list(names)
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    # Rounding must not turn "nearly all" into "all".
    shown = min(max(share, 0.001), 0.999) if 1e-9 < share < 1 - 1e-9 else share
    return f"{round(shown * 100, 1):g}%"


def points(difference: float) -> str:
    return f"{round(difference * 100, 1):+zg}"


def span(interval: Interval) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}"


def rate(one: Rate) -> str:
    return f"{percent(one.pass_rate)} ({span(one.interval)})" if one.scored else UNKNOWN


def points_span(interval: Interval) -> str:
    return f"{points(interval[0])} to {points(interval[1])}"


def score(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}"


def dollars(amount: float | None, complete: bool = True) -> str:
    if amount is None:
        return UNKNOWN
    digits = 2 if amount >= 1 or not amount else 3 if amount >= 0.01 else 5
    return f"{'' if complete else '≥'}${amount:,.{digits}f}"


def whole(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def seconds(duration: float | None) -> str:
    if duration is None:
        return UNKNOWN
    return f"{duration:.3g} s" if duration < 120 else f"{duration / 60:,.1f} min"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def shift(comparison: Comparison) -> str:
    return f"{points(comparison.difference or 0)} ({points_span(comparison.interval)})"


def score_shift(change: Estimate | None) -> str:
    return f"{change.value:+z.2f} ({change.interval[0]:+z.2f} to {change.interval[1]:+z.2f})" if change else UNKNOWN


def ratio(change: Change | None) -> str:
    if not change or not change.ratio:
        return UNKNOWN
    low, high = change.ratio.interval
    return f"{change.ratio.value:.2f}× ({low:.2f} to {f'{high:.2f}' if high < 1000 else 'over 1,000'})"


def passes(one: Rate) -> str:
    """The four numbers, and how far the missing trials could move the rate."""
    text = f"{one.passed:,} of {one.scored:,} scored"
    if missing := [f"{n:,} {kind}" for n, kind in ((one.unscored, "unscored"), (one.aborted, "aborted")) if n]:
        text += f", {', '.join(missing)}, between {percent(one.bounds[0])} and {percent(one.bounds[1])}"
    return text


def task_change(change: TaskChange) -> str:
    verb = "rose" if change.verdict == "better" else "fell"
    return "{} {} from {}/{} to {}/{}".format(change.task_id, verb, *change.baseline, *change.variant)


def movement(comparison: Comparison) -> str:
    if comparison.difference is None:
        return "no task was scored under both"
    return (
        f"pass rate {points(comparison.difference)} points "
        f"(95% interval {points_span(comparison.interval)}, {count(comparison.tasks, 'task')})"
    )


def _sentence(comparison: Comparison, statistics: Statistics) -> str:
    """Better, worse or undecided, by how much, and at what cost."""
    old, new = statistics.variants[comparison.baseline], statistics.variants[comparison.variant]
    link = "against" if comparison.verdict == "undecided" else "than"
    text = f"{comparison.variant} is {comparison.verdict} {link} {comparison.baseline}: {movement(comparison)}"
    if cost := comparison.cost_usd:
        text += f", at {dollars(cost.variant, new.cost_complete)} a trial"
        text += f" against {dollars(cost.baseline, old.cost_complete)}"
    if changed := sorted(comparison.changed_tasks, key=lambda change: change.verdict != "worse"):
        text += f". On its own repeats, {some(map(task_change, changed), 3)}"
    if missing := old.unscored + old.aborted + new.unscored + new.aborted:
        text += f". This leaves out {count(missing, 'trial')} with no score"
    return f"{text}."


def _alone(variant: str, one: VariantStatistics) -> str:
    if not one.scored:
        return f"{variant} has no pass rate: {passes(one)}."
    cost = "" if one.mean_cost_usd is None else f", at {dollars(one.mean_cost_usd, one.cost_complete)} a trial"
    return f"{variant} passes {percent(one.pass_rate)} (95% interval {span(one.interval)}): {passes(one)}{cost}."


def headlines(statistics: Statistics) -> list[str]:
    compared = [_sentence(comparison, statistics) for comparison in statistics.comparisons]
    return compared or [_alone(variant, one) for variant, one in statistics.variants.items()]


def reach(sensitivity: Sensitivity) -> str:
    found, tasks, repeats = sensitivity.detectable, sensitivity.tasks_needed, sensitivity.repeats_needed
    text = f"could detect a change of {found * 100:.3g} points" if found else "is too small to detect any change"
    ways = [f"about {count(tasks, 'task')}"] if tasks else []
    ways += [f"{repeats} repeats of these tasks"] if repeats else []
    return text + (f"; {sensitivity.target * 100:g} points would take {' or '.join(ways)}" if ways else "")
