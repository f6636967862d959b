"""The formulas. Each takes one number per task, since repeats of a task are not independent evidence."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from math import exp, fsum, log, sqrt
from operator import mul

from attrs import frozen

from coder_eval import _core

ALPHA = 0.05
TASK_ALPHA = 0.01
"""For the tests of single tasks, all together. It is low since their false alarms add to those of the verdict."""
POWER = 0.8
_NORMAL_QUANTILE = 1.959963984540054

Interval = tuple[float, float]

_t_quantile = cache(_core.t_quantile)


def mean(values: Sequence[float]) -> float:
    return fsum(values) / len(values)


def deviation(values: Sequence[float]) -> float:
    return sqrt(_scatter(values) / len(values))


def _scatter(values: Sequence[float]) -> float:
    centre = mean(values)
    return fsum((value - centre) ** 2 for value in values)


def _mixing(shares: Sequence[float]) -> float:
    """How far the tasks are from all-or-nothing."""
    return fsum(share * (1 - share) for share in shares)


def _unseen(mixing: float) -> float:
    """Scatter that stands for a task unlike any in the sample, so that agreement among a few is never certainty.

    All-or-nothing tasks say little about the spread, and get a whole one. It fades as mixed results accumulate.
    """
    return 1 / (1 + mixing) ** 2


def share_interval(shares: Sequence[float]) -> Interval:
    """For the mean of values in [0, 1]: Clopper-Pearson on the effective sample size (Korn and Graubard)."""
    if not shares:
        return 0.0, 1.0
    tasks, centre, mixing = len(shares), mean(shares), _mixing(shares)
    size = float(tasks)
    if tasks > 1:
        design_gain = 1 + mixing / (_scatter(shares) + _unseen(mixing))
        small_sample = (_NORMAL_QUANTILE / _t_quantile(1 - ALPHA / 2, tasks - 1)) ** 2
        size = min(max(size, (tasks - 1) * design_gain * small_sample), 1e6)
    hits, misses = size * centre, size * (1 - centre)
    low = _core.beta_quantile(ALPHA / 2, hits, misses + 1) if hits > 0.1 else 0.0
    high = _core.beta_quantile(1 - ALPHA / 2, hits + 1, misses) if misses > 0.1 else 1.0
    return low, high


@frozen
class Estimate:
    """The interval and the p-value are both corrected for the number of comparisons, so they always agree."""

    value: float
    interval: Interval
    p_value: float


def _t_test(differences: Sequence[float], unseen: float, comparisons: int) -> Estimate:
    centre, freedom = mean(differences), len(differences) - 1
    error = sqrt((_scatter(differences) + unseen) / freedom / len(differences))
    reach = _t_quantile(1 - ALPHA / 2 / comparisons, freedom) * error
    p_value = 2 * comparisons * _core.t_cdf(-abs(centre) / error, freedom)
    return Estimate(centre, (centre - reach, centre + reach), min(max(p_value, 1e-300), 1.0))


def _unseen_pair(before: Sequence[float], after: Sequence[float]) -> float:
    """One unseen task that got better, and one that got worse."""
    return 2 * _unseen((_mixing(before) + _mixing(after)) / 2)


def paired_difference(before: Sequence[float], after: Sequence[float], comparisons: int = 1) -> Estimate:
    """`after` minus `before`, for values in [0, 1]: a paired t test."""
    differences = [new - old for old, new in zip(before, after, strict=True)]
    if len(differences) < 2:
        return Estimate(fsum(differences), (-1.0, 1.0), 1.0)
    test = _t_test(differences, _unseen_pair(before, after), comparisons)
    return Estimate(test.value, (max(test.interval[0], -1.0), min(test.interval[1], 1.0)), test.p_value)


def paired_ratio(before: Sequence[float], after: Sequence[float], comparisons: int = 1) -> Estimate | None:
    """`after` over `before` on a typical task: a paired t test of logarithms, as costs and times are skewed."""
    logs = [log(new / old) for old, new in zip(before, after, strict=True) if old > 0 and new > 0]
    if len(logs) < 2:
        return None
    test = _t_test(logs, log(1.1) ** 2, comparisons)
    return Estimate(exp(test.value), (exp(test.interval[0]), exp(min(test.interval[1], 50))), test.p_value)


@cache
def fisher(passed: int, scored: int, other_passed: int, other_scored: int) -> float:
    """Fisher's exact test of two pass counts: twice the smaller tail."""
    total, passes = scored + other_scored, passed + other_passed
    tails = (_core.hypergeometric_cdf(k, total, passes, n) for k, n in ((passed, scored), (other_passed, other_scored)))
    return min(1.0, 2 * min(tails))


def single_task_tests(tables: Sequence[tuple[int, int, int, int]], comparisons: int = 1) -> list[float]:
    """Fisher's test of each task, corrected for those whose totals would let them reach significance (Tarone)."""
    floors = sorted(
        _least_p(passed + other_passed, n, other_n) * comparisons for passed, n, other_passed, other_n in tables
    )
    family = next((size for size in range(1, len(floors)) if floors[size] * size >= TASK_ALPHA), len(floors))
    return [min(1.0, fisher(*table) * family * comparisons) for table in tables]


@cache
def _least_p(passes: int, scored: int, other_scored: int) -> float:
    splits = (min(passes, scored), max(passes - other_scored, 0))
    return min(fisher(passed, scored, passes - passed, other_scored) for passed in splits)


def pass_hat_k(passed: int, scored: int, most: int) -> list[float]:
    """For k from 1 to `most`, the chance that all of k attempts pass, estimated without bias."""
    return list(accumulate((max(passed - drawn, 0) / (scored - drawn) for drawn in range(most)), mul))


def pass_at_k(passed: int, scored: int, most: int) -> list[float]:
    """Likewise, the chance that at least one does."""
    return [1 - all_fail for all_fail in pass_hat_k(scored - passed, scored, most)]


@frozen(kw_only=True)
class Sensitivity:
    """What a comparison of this size detects four times in five, and what it would take to detect less."""

    detectable: float | None
    """None if even a change of every task could go unnoticed."""
    target: float
    tasks_needed: int | None
    repeats_needed: int | None
    """With the same tasks. None if they differ too much among themselves, or had too few repeats to tell."""


def _least(candidates: range, suffices: Callable[[int], bool]) -> int | None:
    index = bisect_left(candidates, True, key=suffices)
    return candidates[index] if index < len(candidates) else None


def sensitivity(before: Sequence[float], after: Sequence[float], repeats: int, comparisons: int = 1) -> Sensitivity:
    """For two or more pairs of pass rates, each over about `repeats` trials."""
    tasks, unseen = len(before), _unseen_pair(before, after)
    seen = _scatter([new - old for old, new in zip(before, after, strict=True)]) / (tasks - 1)
    luck = (_mixing(before) + _mixing(after)) / tasks / (repeats - 1) if repeats > 1 else 0.0

    def detects(effect: float, n: int = tasks, r: int = repeats) -> bool:
        # An effect brings noise of its own, even where none was seen.
        variance = max(max(seen - luck, 0) + luck * repeats / r, effect * (1 - effect) / r) + unseen / (n - 1)
        quantiles = _t_quantile(1 - ALPHA / 2 / comparisons, n - 1) + _t_quantile(POWER, n - 1)
        return effect >= quantiles * sqrt(variance / n)

    permille = _least(range(1, 1001), lambda size: detects(size / 1000))
    target = next((size for size in (200, 100, 50, 20, 10) if size <= 0.6 * (permille or 1000)), 5) / 1000
    return Sensitivity(
        detectable=permille / 1000 if permille else None,
        target=target,
        tasks_needed=_least(range(tasks, 100_000), lambda n: detects(target, n=n)),
        repeats_needed=_least(range(repeats, 100), lambda r: detects(target, r=r)) if repeats > 1 else None,
    )
