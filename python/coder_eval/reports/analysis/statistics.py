"""The `statistics` of `experiment.json`: every figure that a report shows is computed here, once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from math import fsum
from typing import Literal

from attrs import asdict, frozen

from coder_eval.plan import Variant
from coder_eval.reports.analysis import inference
from coder_eval.reports.analysis.inference import TASK_ALPHA, Estimate, Interval, Sensitivity, mean
from coder_eval.reports.trials import Cells, Trial

Verdict = Literal["better", "worse", "undecided"]


@frozen
class Tally:
    """One task's trials. The means are over those that were scored."""

    passed: int
    scored: int
    unscored: int
    aborted: int
    score: float | None
    cost: float | None
    tokens: float | None
    seconds: float | None

    @staticmethod
    def of(trials: Sequence[Trial]) -> "Tally":
        outcomes = [trial.outcome for trial in trials]
        scored = [trial for trial in trials if trial.scored]
        return Tally(
            outcomes.count("passed"),
            len(scored),
            outcomes.count("unscored"),
            outcomes.count("aborted"),
            known_mean([trial.score for trial in scored]),
            known_mean([trial.agent_cost_usd for trial in scored]),
            known_mean([trial.total_tokens for trial in scored]),
            known_mean([trial.agent_wall_ms and trial.agent_wall_ms / 1000 for trial in scored]),
        )

    @property
    def rate(self) -> float:
        return self.passed / self.scored

    @property
    def bounds(self) -> Interval:
        missing = self.unscored + self.aborted
        return self.passed / (self.scored + missing), (self.passed + missing) / (self.scored + missing)


Tallies = Mapping[str, Tally]
"""By task."""


@frozen(kw_only=True)
class Rate:
    """A pass rate. Each task counts once, however many repeats it has."""

    tasks: int
    passed: int
    scored: int
    unscored: int
    aborted: int
    pass_rate: float | None
    interval: Interval
    """95%, for the rate on tasks like these."""
    bounds: Interval
    """Where the rate would lie if every unscored and aborted trial had failed, or passed."""


@frozen(kw_only=True)
class VariantStatistics(Rate):
    mean_score: float | None
    score_interval: Interval
    pass_at_k: Mapping[str, float]
    pass_hat_k: Mapping[str, float]
    flaky_tasks: tuple[str, ...]
    mean_cost_usd: float | None
    """The agent's, for one scored trial."""
    cost_per_pass_usd: float | None
    cost_complete: bool
    mean_tokens: float | None
    mean_seconds: float | None


@frozen(kw_only=True)
class Change:
    """Cost, tokens or time: the means for a trial, on the tasks where both sides have one."""

    baseline: float
    variant: float
    difference: float
    ratio: Estimate | None
    """On a typical task."""


@frozen(kw_only=True)
class TaskChange:
    """A task whose own repeats show that it changed."""

    task_id: str
    baseline: tuple[int, int]
    """Passed and scored."""
    variant: tuple[int, int]
    p_value: float
    verdict: Verdict


@frozen(kw_only=True)
class Comparison:
    """A variant minus the baseline, in pass rate, paired on the tasks that both have scored."""

    baseline: str
    variant: str
    tasks: int
    difference: float | None
    interval: Interval
    p_value: float
    verdict: Verdict
    score: Estimate | None
    cost_usd: Change | None
    tokens: Change | None
    seconds: Change | None
    changed_tasks: tuple[TaskChange, ...]
    sensitivity: Sensitivity | None


@frozen(kw_only=True)
class Statistics:
    baseline: str
    variants: Mapping[str, VariantStatistics]
    comparisons: tuple[Comparison, ...]
    last_axis_comparisons: tuple[Comparison, ...]
    """In a matrix, each variant against the one that differs only by having the baseline's value on the last axis."""
    by_tag: Mapping[str, Mapping[str, Rate]]
    """Tag, then variant."""
    by_axis: Mapping[str, Mapping[str, Rate]]
    """Axis of the matrix, then its value."""


def known_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fsum(known) / len(known) if known else None


def tally(cells: Cells) -> dict[str, Tallies]:
    return {variant: {task: Tally.of(trials) for task, trials in tasks.items()} for variant, tasks in cells.items()}


def rate_of(tallies: Collection[Tally]) -> Rate:
    shares = [one.rate for one in tallies if one.scored]
    lows, highs = zip(*(one.bounds for one in tallies), strict=True)
    return Rate(
        tasks=len(tallies),
        passed=sum(one.passed for one in tallies),
        scored=sum(one.scored for one in tallies),
        unscored=sum(one.unscored for one in tallies),
        aborted=sum(one.aborted for one in tallies),
        pass_rate=known_mean(shares),
        interval=inference.share_interval(shares),
        bounds=(mean(lows), mean(highs)),
    )


def _for_each_k(estimator: Callable[[int, int, int], list[float]], tallies: Iterable[Tally]) -> dict[str, float]:
    counts = Counter((one.passed, one.scored) for one in tallies if one.scored)
    fewest = min((scored for _, scored in counts), default=0)
    weighted = ([chance * tasks for chance in estimator(*count, fewest)] for count, tasks in counts.items())
    return {str(k): fsum(column) / counts.total() for k, column in enumerate(zip(*weighted, strict=True), 1)}


def _variant(tallies: Tallies, cells: Mapping[str, Sequence[Trial]]) -> VariantStatistics:
    tasks = tallies.values()
    rate, cost = rate_of(tasks), known_mean(one.cost for one in tasks)
    scores = [one.score for one in tasks if one.score is not None]
    scored = [trial for trials in cells.values() for trial in trials if trial.scored]
    return VariantStatistics(
        **asdict(rate, recurse=False),
        mean_score=known_mean(scores),
        score_interval=inference.share_interval(scores),
        pass_at_k=_for_each_k(inference.pass_at_k, tasks),
        pass_hat_k=_for_each_k(inference.pass_hat_k, tasks),
        flaky_tasks=tuple(task for task, one in tallies.items() if 0 < one.passed < one.scored),
        mean_cost_usd=cost,
        cost_per_pass_usd=cost / rate.pass_rate if cost is not None and rate.pass_rate else None,
        cost_complete=all(
            trial.agent_cost_complete and (cost is None or trial.agent_cost_usd is not None) for trial in scored
        ),
        mean_tokens=known_mean(one.tokens for one in tasks),
        mean_seconds=known_mean(one.seconds for one in tasks),
    )


def _known_pairs(pairs: Iterable[tuple[Tally, Tally]], figure: str) -> tuple[list[float], list[float]]:
    figures = [(getattr(old, figure), getattr(new, figure)) for old, new in pairs]
    known = [pair for pair in figures if None not in pair]
    return [old for old, _ in known], [new for _, new in known]


def _change(before: list[float], after: list[float], comparisons: int) -> Change | None:
    if not before:
        return None
    old, new = mean(before), mean(after)
    ratio = inference.paired_ratio(before, after, comparisons)
    return Change(baseline=old, variant=new, difference=new - old, ratio=ratio)


def changed_tasks(pairs: Mapping[str, tuple[Tally, Tally]], comparisons: int) -> Iterable[TaskChange]:
    tables = [(old.passed, old.scored, new.passed, new.scored) for old, new in pairs.values()]
    for (task, (old, new)), p_value in zip(
        pairs.items(), inference.single_task_tests(tables, comparisons), strict=True
    ):
        if p_value < TASK_ALPHA:
            yield TaskChange(
                task_id=task,
                baseline=(old.passed, old.scored),
                variant=(new.passed, new.scored),
                p_value=p_value,
                verdict="better" if new.rate > old.rate else "worse",
            )


def compare(baseline: str, before: Tallies, variant: str, after: Tallies, comparisons: int = 1) -> Comparison:
    """`comparisons` is how many are made together, which widens each."""
    pairs = {task: (old, new) for task, new in after.items() if new.scored and (old := before.get(task)) and old.scored}
    both = pairs.values()
    rates = _known_pairs(both, "rate")
    test = inference.paired_difference(*rates, comparisons)
    repeats = round(known_mean(one.scored for pair in both for one in pair) or 1)
    return Comparison(
        baseline=baseline,
        variant=variant,
        tasks=len(pairs),
        difference=test.value if pairs else None,
        interval=test.interval,
        p_value=test.p_value,
        verdict="better" if test.interval[0] > 0 else "worse" if test.interval[1] < 0 else "undecided",
        score=inference.paired_difference(*_known_pairs(both, "score"), comparisons) if pairs else None,
        cost_usd=_change(*_known_pairs(both, "cost"), comparisons),
        tokens=_change(*_known_pairs(both, "tokens"), comparisons),
        seconds=_change(*_known_pairs(both, "seconds"), comparisons),
        changed_tasks=tuple(changed_tasks(pairs, comparisons)),
        sensitivity=inference.sensitivity(*rates, repeats, comparisons) if len(pairs) > 1 else None,
    )


def _by_tag(cells: Cells, tallies: Mapping[str, Tallies]) -> dict[str, dict[str, Rate]]:
    groups: dict[str, dict[str, list[Tally]]] = defaultdict(lambda: defaultdict(list))
    for variant, tasks in cells.items():
        for task, trials in tasks.items():
            for tag in set(trials[0].tags):
                groups[tag][variant].append(tallies[variant][task])
    return {tag: {variant: rate_of(group) for variant, group in groups[tag].items()} for tag in sorted(groups)}


def _by_axis(cells: Cells, variants: Iterable[Variant]) -> dict[str, dict[str, Rate]]:
    groups: dict[str, Cells] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for variant in variants:
        for axis, value in variant.axes.items():
            for task, trials in cells.get(variant.variant_id, {}).items():
                groups[axis][value][task] += trials
    return {
        axis: {value: rate_of(tasks.values()) for value, tasks in tally(values).items()}
        for axis, values in groups.items()
    }


def _last_axis_pairs(variants: Sequence[Variant], baseline: str) -> list[tuple[str, str]]:
    first = next((variant.axes for variant in variants if variant.variant_id == baseline), {})
    if len(first) < 2:
        return []
    *_, (axis, control) = first.items()
    by_axes = {frozenset(variant.axes.items()): variant.variant_id for variant in variants}
    pairs = ((by_axes.get(frozenset({**one.axes, axis: control}.items())), one.variant_id) for one in variants)
    return [(old, new) for old, new in pairs if old and old != new]


def compute(cells: Cells, tallies: Mapping[str, Tallies], variants: Sequence[Variant], baseline: str) -> Statistics:
    present = [variant for variant in variants if variant.variant_id in cells]
    names = [variant.variant_id for variant in present]

    def compared(pairs: Sequence[tuple[str, str]]) -> tuple[Comparison, ...]:
        return tuple(compare(old, tallies[old], new, tallies[new], len(pairs)) for old, new in pairs)

    return Statistics(
        baseline=baseline,
        variants={variant: _variant(tallies[variant], cells[variant]) for variant in names},
        comparisons=compared([(baseline, other) for other in names if other != baseline and baseline in cells]),
        last_axis_comparisons=compared(_last_axis_pairs(present, baseline)),
        by_tag=_by_tag(cells, tallies),
        by_axis=_by_axis(cells, variants),
    )
