"""One variant against another, paired by task."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Literal

from attrs import asdict, evolve, frozen

from coder_eval import stats
from coder_eval.reports.analysis import inference
from coder_eval.reports.analysis.differences import Difference, differences_between
from coder_eval.reports.analysis.inference import EffectEstimate, Interval, Sensitivity, mean
from coder_eval.reports.analysis.rates import Tally
from coder_eval.reports.analysis.sides import LeftOut, PairedTallies, Sides, scored_pairs
from coder_eval.spec.gate import DEFAULT_MARGIN, VerdictOn

ComparisonVerdict = Literal["better", "worse", "undecided"]


@frozen(kw_only=True)
class Method:
    """How a comparison is judged."""

    verdict_on: VerdictOn = "pass_rate"
    margin: float = DEFAULT_MARGIN
    comparisons: int = 1
    """How many comparisons are made together. More of them widen each interval."""


@frozen(kw_only=True)
class Change:
    """How the pass rate or the mean score changed on the tasks that were run, where only the agent's luck varies."""

    baseline: float | None
    variant: float | None
    difference: float | None
    interval: Interval
    p_value: float
    verdict: stats.Verdict
    missing_could_reverse: bool = False
    """The interval would give a verdict, which does not hold if the trials with no score went against it."""


@frozen(kw_only=True)
class OnTheseTasks(Change):
    """The change in the measure that gives the verdict, with the changes in both measures beside it."""

    measure: VerdictOn
    margin: float
    sequential: bool
    """Some trials were run because of earlier results, and the intervals are wider to allow for it."""
    pass_rate: Change
    score: Change


@frozen(kw_only=True)
class UsageChange:
    """Cost, tokens or time: the means for a trial, on the tasks where both sides have one."""

    baseline: float
    variant: float
    difference: float
    ratio: EffectEstimate | None
    """The ratio on a typical task."""


@frozen(kw_only=True)
class TaskChange:
    """A task whose own repeats show that it changed."""

    task_id: str
    baseline: tuple[int, int]
    """The trials that passed, and those that were scored."""
    variant: tuple[int, int]
    p_value: float
    verdict: ComparisonVerdict


@frozen(kw_only=True)
class Comparison:
    """A variant minus the baseline, paired on the tasks that both have scored.

    `on_these_tasks` is about the suite itself. The other intervals are about other tasks like these.
    """

    baseline: str
    variant: str
    earlier_run: str | None = None
    """Set if the baseline is the same variant in an earlier run, which has this name."""
    tasks: int
    on_these_tasks: OnTheseTasks
    difference: float | None
    """The difference in pass rate, which `interval` and `p_value` are also about."""
    interval: Interval
    p_value: float
    verdict: ComparisonVerdict
    score: EffectEstimate | None
    cost_usd: UsageChange | None
    tokens: UsageChange | None
    seconds: UsageChange | None
    changed_tasks: tuple[TaskChange, ...]
    sensitivity: Sensitivity | None
    missing_trials: int
    """The trials with no score, on both sides."""
    criteria_left_out: tuple[LeftOut, ...]
    differences: tuple[Difference, ...]

    @property
    def fallen_tasks(self) -> list[TaskChange]:
        return [change for change in self.changed_tasks if change.verdict == "worse"]


def compare(sides: Sides, method: Method) -> Comparison:
    comparisons = method.comparisons
    pairs = scored_pairs(sides)
    extremes = [scored_pairs(extreme) for extreme in sides.extremes()]
    rates_before, rates_after = _paired_values(pairs, attrgetter("rate"))
    rate_change = inference.paired_difference(rates_before, rates_after, comparisons)

    difference = None
    score_change = None
    if pairs:
        difference = rate_change.value
        scores_before, scores_after = _paired_values(pairs, attrgetter("score"))
        score_change = inference.paired_difference(scores_before, scores_after, comparisons)

    sensitivity = None
    if len(pairs) > 1:
        repeats = _mean_repeats(pairs.values())
        sensitivity = inference.sensitivity(rates_before, rates_after, repeats, comparisons)

    return Comparison(
        baseline=sides.baseline.name,
        variant=sides.variant.name,
        earlier_run=sides.baseline.earlier_run,
        tasks=len(pairs),
        on_these_tasks=_on_these_tasks(pairs, extremes, method),
        difference=difference,
        interval=rate_change.interval,
        p_value=rate_change.p_value,
        verdict=_verdict_on_other_tasks(pairs, extremes, method),
        score=score_change,
        cost_usd=_usage_change(pairs, attrgetter("cost"), comparisons),
        tokens=_usage_change(pairs, attrgetter("tokens"), comparisons),
        seconds=_usage_change(pairs, attrgetter("seconds"), comparisons),
        changed_tasks=tuple(changed_tasks(pairs, comparisons)),
        sensitivity=sensitivity,
        missing_trials=sum(tally.missing for tally in sides.all_tallies),
        criteria_left_out=sides.left_out,
        differences=differences_between(pairs),
    )


def _on_these_tasks(pairs: PairedTallies, extremes: list[PairedTallies], method: Method) -> OnTheseTasks:
    pass_rate = _cautious_change(pairs, extremes, evolve(method, verdict_on="pass_rate"))
    score = _cautious_change(pairs, extremes, evolve(method, verdict_on="score"))
    deciding = score if method.verdict_on == "score" else pass_rate
    return OnTheseTasks(
        **asdict(deciding, recurse=False),
        measure=method.verdict_on,
        margin=method.margin,
        sequential=_is_sequential(pairs),
        pass_rate=pass_rate,
        score=score,
    )


def _cautious_change(pairs: PairedTallies, extremes: list[PairedTallies], method: Method) -> Change:
    change = change_in(pairs, method)
    if change.verdict == "undecided":
        return change
    for extreme in extremes:
        other = change_in(extreme, method)
        if change.verdict == "same":
            stands = abs(other.difference or 0) <= method.margin
        else:
            stands = other.verdict == change.verdict or _keeps_most_of(change.difference, other.difference)
        if not stands:
            return evolve(change, verdict="undecided", missing_could_reverse=True)
    return change


def _keeps_most_of(seen: float | None, extreme: float | None) -> bool:
    """Whether a difference is mostly still there when every missing trial goes against it.

    Keeping its sign is not enough. If one side's failures end as outages, the extreme case is the true one.
    """
    return bool(seen and extreme and extreme / seen > 0.5)


def change_in(pairs: PairedTallies, method: Method) -> Change:
    """The change in the method's measure, from the scored trials alone."""
    results = list(results_by_task(pairs, method.verdict_on).values())
    found = stats.estimate(
        results, comparisons=method.comparisons, margin=method.margin, sequential=_is_sequential(pairs)
    )
    before = None
    after = None
    if found.difference is not None:
        before = mean([old.mean for old, _ in results])
        after = mean([new.mean for _, new in results])
    return Change(
        baseline=before,
        variant=after,
        difference=found.difference,
        interval=found.interval,
        p_value=found.p_value,
        verdict=found.verdict,
    )


def results_by_task(pairs: PairedTallies, measure: VerdictOn) -> dict[str, stats.Pair]:
    if measure == "score":
        return {task: (old.score_results, new.score_results) for task, (old, new) in pairs.items()}
    return {task: (old.pass_results, new.pass_results) for task, (old, new) in pairs.items()}


def _is_sequential(pairs: PairedTallies) -> bool:
    return any(old.is_sequential or new.is_sequential for old, new in pairs.values())


def _verdict_on_other_tasks(pairs: PairedTallies, extremes: list[PairedTallies], method: Method) -> ComparisonVerdict:
    value_of = attrgetter("score" if method.verdict_on == "score" else "rate")

    def estimate(paired: PairedTallies) -> EffectEstimate:
        before, after = _paired_values(paired, value_of)
        return inference.paired_difference(before, after, method.comparisons)

    seen = estimate(pairs)
    verdict = _verdict(seen.interval)
    if verdict == "undecided":
        return verdict
    for other in map(estimate, extremes):
        if _verdict(other.interval) != verdict and not _keeps_most_of(seen.value, other.value):
            return "undecided"
    return verdict


def _verdict(interval: Interval) -> ComparisonVerdict:
    low, high = interval
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "undecided"


def changed_tasks(pairs: PairedTallies, comparisons: int) -> Iterator[TaskChange]:
    tables = [(old.passed, old.scored, new.passed, new.scored) for old, new in pairs.values()]
    p_values = inference.single_task_tests(tables, comparisons)
    for task, p_value in zip(pairs, p_values, strict=True):
        if p_value >= stats.TASK_ALPHA:
            continue
        old, new = pairs[task]
        yield TaskChange(
            task_id=task,
            baseline=(old.passed, old.scored),
            variant=(new.passed, new.scored),
            p_value=p_value,
            verdict="better" if new.rate > old.rate else "worse",
        )


def _paired_values(pairs: PairedTallies, value_of: Callable[[Tally], float | None]) -> tuple[list[float], list[float]]:
    """One figure of each side, for the tasks where both sides have it."""
    before = []
    after = []
    for old, new in pairs.values():
        old_value = value_of(old)
        new_value = value_of(new)
        if old_value is not None and new_value is not None:
            before.append(old_value)
            after.append(new_value)
    return before, after


def _mean_repeats(pairs: Iterable[tuple[Tally, Tally]]) -> int:
    repeats = []
    for old, new in pairs:
        repeats.append(old.scored)
        repeats.append(new.scored)
    return round(mean(repeats))


def _usage_change(
    pairs: PairedTallies, value_of: Callable[[Tally], float | None], comparisons: int
) -> UsageChange | None:
    before, after = _paired_values(pairs, value_of)
    if not before:
        return None
    old = mean(before)
    new = mean(after)
    return UsageChange(
        baseline=old,
        variant=new,
        difference=new - old,
        ratio=inference.paired_ratio(before, after, comparisons),
    )
