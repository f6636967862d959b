"""How figures are put into words, so that every report says the same."""

from collections.abc import Iterable, Iterator

from coder_eval.reports.inference import Interval, Sensitivity
from coder_eval.reports.statistics import Change, Comparison, Rate, Statistics, TaskChange

UNKNOWN = "–"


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


def points_span(interval: Interval) -> str:
    return f"{points(interval[0])} to {points(interval[1])}"


def score(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}"


def dollars(amount: float | None, complete: bool = True) -> str:
    if amount is None:
        return UNKNOWN
    digits = 2 if amount >= 1 or not amount else 3 if amount >= 0.01 else 5
    return f"{'' if complete else 'at least '}${amount:,.{digits}f}"


def whole(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def seconds(duration: float | None) -> str:
    if duration is None:
        return UNKNOWN
    return f"{duration:.3g} s" if duration < 120 else f"{duration / 60:,.1f} min"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def ratio(change: Change | None) -> str:
    if not change or not change.ratio:
        return UNKNOWN
    low, high = change.ratio.interval
    return f"{change.ratio.value:.2f}× ({low:.2f} to {f'{high:.2f}' if high < 1000 else 'over 1,000'})"


def passes(rate: Rate) -> str:
    """The four numbers, and how far the missing trials could move the rate."""
    text = f"{rate.passed:,} of {rate.scored:,} scored"
    missing = [f"{n:,} {kind}" for n, kind in ((rate.unscored, "unscored"), (rate.aborted, "aborted")) if n]
    if missing:
        text += f", {', '.join(missing)}, between {percent(rate.bounds[0])} and {percent(rate.bounds[1])}"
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


def sentence(comparison: Comparison) -> str:
    """Better, worse or undecided, by how much, and at what cost."""
    link = "against" if comparison.verdict == "undecided" else "than"
    text = f"{comparison.variant} is {comparison.verdict} {link} {comparison.baseline}: {movement(comparison)}"
    if cost := comparison.cost_usd:
        text += f", at {dollars(cost.variant)} a trial against {dollars(cost.baseline)}"
    if changed := sorted(comparison.changed_tasks, key=lambda change: change.verdict != "worse"):
        text += f". Beyond doubt, {some(map(task_change, changed), 3)}"
    return f"{text}."


def headlines(statistics: Statistics) -> Iterator[str]:
    yield from map(sentence, statistics.comparisons)
    for variant, rate in () if statistics.comparisons else statistics.variants.items():
        if not rate.scored:
            yield f"{variant} has no pass rate: {passes(rate)}."
            continue
        cost = "" if rate.mean_cost_usd is None else f", at {dollars(rate.mean_cost_usd, rate.cost_complete)} a trial"
        yield f"{variant} passes {percent(rate.pass_rate)} (95% interval {span(rate.interval)}): {passes(rate)}{cost}."


def reach(sensitivity: Sensitivity) -> str:
    found, tasks, repeats = sensitivity.detectable, sensitivity.tasks_needed, sensitivity.repeats_needed
    text = f"could detect a change of {found * 100:.3g} points" if found else "is too small to detect any change"
    ways = [f"about {count(tasks, 'task')}"] if tasks else []
    ways += [f"{repeats} repeats of these tasks"] if repeats else []
    return text + (f"; {sensitivity.target * 100:g} points would take {' or '.join(ways)}" if ways else "")
