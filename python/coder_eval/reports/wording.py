"""How figures are put into words, so that every report says the same. Nothing is computed or laid out here."""

from collections.abc import Callable, Iterable, Mapping

from coder_eval.records import CriterionResult, Ending
from coder_eval.reports.analysis.comparisons import Change, Comparison, TaskChange, UsageChange
from coder_eval.reports.analysis.inference import EffectEstimate, Interval, Sensitivity
from coder_eval.reports.analysis.rates import PassRate, Tally, VariantStatistics
from coder_eval.spec.gate import VerdictOn
from coder_eval.text import counted, listed, rounded_against

UNKNOWN = "–"

ENDINGS: Mapping[Ending, str] = {
    Ending.QUESTION: "asked a question",
    Ending.REFUSAL: "refused",
    Ending.CONTEXT_OVERFLOW: "overflowed the context",
    Ending.OUTPUT_LIMIT: "ran out of output tokens",
    Ending.OUT_OF_MEMORY: "ran out of memory",
    Ending.DISK_LIMIT: "went over the disk limit",
    Ending.CRASH: "crashed",
    Ending.MAX_TURNS: "reached the turn cap",
    Ending.MAX_TOOL_CALLS: "reached the tool cap",
    Ending.TOKEN_BUDGET: "used up the token budget",
    Ending.COST_BUDGET: "used up the dollar budget",
    Ending.TIMEOUT: "timed out",
    Ending.STALL: "stalled",
}
"""The endings that a reader is told of, as what the agent did."""


def few(names: Iterable[str]) -> str:
    """As many of the names as fit in a sentence, and how many more there are."""
    return listed(names, most=5)


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    # Rounding must not turn "nearly all" into "all", or "a few" into "none".
    if 1e-9 < share < 1 - 1e-9:
        share = min(max(share, 0.001), 0.999)
    return f"{round(share * 100, 1):g}%"


def exact_percent(share: float) -> str:
    """For a threshold, which is never rounded."""
    return f"{share * 100:.12g}%"


def percent_against(share: float | None, threshold: float) -> str:
    """A share that is not rounded across the threshold."""
    if share is None:
        return UNKNOWN
    # The first rounding drops the error of the multiplication.
    text = rounded_against(round(share * 100, 9), round(threshold * 100, 9), 1)
    if float(text) == round(share * 100, 1):
        return percent(share)
    return f"{text}%"


def percent_range(interval: Interval) -> str:
    low, high = interval
    return f"{percent(low)} to {percent(high)}"


def points(difference: float) -> str:
    """A difference between two shares, in percentage points."""
    return f"{round(difference * 100, 1):+zg}"


def points_range(interval: Interval) -> str:
    low, high = interval
    return f"{points(low)} to {points(high)}"


def score(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    # Rounding must not make a score look perfect. The first rounding drops the error of a mean.
    return rounded_against(round(value, 9), 1.0)


def dollars(amount: float | None, complete: bool = True) -> str:
    if amount is None:
        return UNKNOWN
    if amount >= 1 or amount == 0:
        text = f"${amount:,.2f}"
    elif amount >= 0.01:
        text = f"${amount:.3f}"
    else:
        text = f"${amount:.5f}"
    if not complete:
        return f"≥{text}"
    return text


def whole_number(number: float | None) -> str:
    if number is None:
        return UNKNOWN
    return f"{number:,.0f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 120:
        return f"{seconds:.3g} s"
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:,.1f} min"


def cost_and_time(usd: float | None, seconds: float | None) -> str:
    """Such as "$1.20 and 3.0 min of agent time". It is empty if neither is known."""
    amounts = []
    if usd:
        amounts.append(dollars(usd))
    if seconds:
        amounts.append(f"{duration(seconds)} of agent time")
    return " and ".join(amounts)


def p_value(value: float) -> str:
    if value < 0.001:
        return "<0.001"
    return f"{value:.3f}"


def rate_with_interval(rate: PassRate) -> str:
    if not rate.scored:
        return UNKNOWN
    return f"{percent(rate.pass_rate)} ({percent_range(rate.interval)})"


def score_with_interval(variant: VariantStatistics) -> str:
    if not variant.scored:
        return UNKNOWN
    low, high = variant.score_interval
    # An upper bound claims no perfect score, so it may round to 1.
    return f"{score(variant.mean_score)} ({score(low)} to {high:.2f})"


def score_change(change: EffectEstimate | None) -> str:
    if not change:
        return UNKNOWN
    low, high = change.interval
    return f"{change.value:+z.2f} ({low:+z.2f} to {high:+z.2f})"


def ratio(change: UsageChange | None) -> str:
    if not change or not change.ratio:
        return UNKNOWN
    low, high = change.ratio.interval
    upper_end = f"{high:.2f}" if high < 1000 else "over 1,000"
    return f"{change.ratio.value:.2f}× ({low:.2f} to {upper_end})"


def missing_counts(counts: PassRate | Tally) -> list[str]:
    """Such as ["2 unscored", "1 aborted"]."""
    parts = []
    if counts.unscored:
        parts.append(f"{counts.unscored:,} unscored")
    if counts.aborted:
        parts.append(f"{counts.aborted:,} aborted")
    if counts.pending:
        parts.append(f"{counts.pending:,} pending")
    return parts


def ending_counts(variant: VariantStatistics) -> str:
    """Such as "3 asked a question, 1 crashed". It is empty if no trial had such an ending."""
    parts = []
    for ending, deed in ENDINGS.items():
        if ending in variant.endings:
            parts.append(f"{variant.endings[ending]:,} {deed}")
    return ", ".join(parts)


def pass_counts(rate: PassRate) -> str:
    """The four counts, and how far the missing trials could move the rate."""
    parts = [f"{rate.passed:,} of {rate.scored:,} scored"]
    if rate.passed_after_crash:
        parts.append(f"{rate.passed_after_crash:,} passed only when run again after a crash")
    if rate.missing or rate.passed_after_crash:
        low, high = rate.bounds
        parts.extend(missing_counts(rate))
        parts.append(f"so the rate over all trials is between {percent(low)} and {percent(high)}")
    return ", ".join(parts)


def untrue_statements(criterion: CriterionResult) -> str:
    """The statements that a judge found untrue, or nothing if there are none."""
    untrue = [f"“{part.name}”" for part in criterion.parts if part.kind == "statement" and not part.passed]
    return f"judged untrue: {listed(untrue)}" if untrue else ""


def other_side(baseline: str, earlier_run: str | None) -> str:
    """What a variant is compared with, as the words after "is better than"."""
    if earlier_run:
        return f"it was in run {earlier_run}"
    return baseline


def task_change(change: TaskChange) -> str:
    verb = "rose" if change.verdict == "better" else "fell"
    old_passed, old_scored = change.baseline
    new_passed, new_scored = change.variant
    return f"{change.task_id} {verb} from {old_passed}/{old_scored} to {new_passed}/{new_scored}"


def change_with_interval(found: Change | Comparison) -> str:
    return f"{points(found.difference or 0)} ({points_range(found.interval)})"


def change(found: Change, measure: VerdictOn) -> str:
    """Such as "the pass rate went from 50% to 75% (+25 points, 95% sure between +10 and +40)"."""
    if found.difference is None:
        return "no task was scored under both"
    subject = "pass rate"
    as_text: Callable[[float | None], str] = percent
    if measure == "score":
        subject = "mean score"
        as_text = score
    old = as_text(found.baseline)
    new = as_text(found.variant)
    movement = f"stayed at {new}" if old == new else f"went from {old} to {new}"
    low, high = found.interval
    sureness = f"95% sure between {points(low)} and {points(high)}"
    return f"the {subject} {movement} ({points(found.difference)} points, {sureness})"


def sensitivity(figures: Sensitivity) -> str:
    """What a comparison could detect, as the predicate of a sentence."""
    if figures.detectable:
        text = f"could detect a change of {figures.detectable * 100:.3g} points"
    else:
        text = "is too small to detect any change"

    remedies = []
    if figures.tasks_needed:
        remedies.append(f"about {counted(figures.tasks_needed, 'task')}")
    if figures.repeats_needed:
        remedies.append(f"{figures.repeats_needed} repeats of these tasks")
    if remedies:
        text += f"; detecting {figures.target * 100:g} points would take {' or '.join(remedies)}"
    return text
