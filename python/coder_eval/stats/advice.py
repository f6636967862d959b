"""The cheapest way to decide a comparison that is undecided."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import fsum, sqrt
from statistics import NormalDist

from attrs import frozen

from coder_eval.spec.gate import DEFAULT_MARGIN
from coder_eval.stats.allocation import LONGEST_LEAD
from coder_eval.stats.cells import CellResults, Moments, Pair, is_scored, moments_of
from coder_eval.stats.looks import ONE_LOOK, Boundary, looks_for
from coder_eval.stats.score_test import ScoreTest

_LIKELY = 0.75
_REPEATS = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 70, 99)
_MOST_TASKS_NAMED = 30
_ENOUGH_TO_LEAVE_OUT = 3
"""With fewer repeats than this, many tasks look constant by luck, and leaving them out would hide a change."""


@frozen(kw_only=True)
class NextStep:
    tasks: tuple[str, ...]
    """The tasks to repeat."""
    repeats: int
    """How many repeats each side of those tasks should have in all, with the ones that it has."""
    trials: int
    """How many new trials that makes."""
    cost: float
    """What they would cost, in the unit of `CellResults.cost`."""


def cheapest_next_step(
    pairs: Mapping[str, Pair], *, comparisons: int = 1, margin: float = DEFAULT_MARGIN, sequential: bool = False
) -> NextStep | None:
    """Takes a pair for each task id. Gives None if no number of repeats that a run may have is likely to decide."""
    scored = {task: pair for task, pair in pairs.items() if is_scored(pair)}
    if not scored:
        return None
    steps = []
    for tasks in _choices_of_tasks(scored):
        most = _most_repeats(scored, tasks)
        for repeats in _REPEATS:
            if repeats > most:
                break
            step = _step(scored, tasks, repeats)
            if not step.trials:
                continue
            boundary = Boundary(looks_for(repeats) if sequential else ONE_LOOK, comparisons)
            safe_margin = margin - _selection_bias(scored, step)
            if _chance_of_a_verdict(scored, step, boundary, safe_margin) >= _LIKELY:
                steps.append(step)
                break
    return min(steps, key=lambda step: (step.cost, step.trials), default=None)


def _choices_of_tasks(pairs: Mapping[str, Pair]) -> list[tuple[str, ...]]:
    """All tasks, and if they are few enough to name, those whose results vary at all."""
    varying = []
    for task, (old, new) in pairs.items():
        too_few = min(len(old.values), len(new.values)) < _ENOUGH_TO_LEAVE_OUT
        if too_few or len({*old.values, *new.values}) > 1:
            varying.append(task)
    if 0 < len(varying) <= _MOST_TASKS_NAMED:
        return [tuple(varying), tuple(pairs)]
    return [tuple(pairs)]


def _most_repeats(pairs: Mapping[str, Pair], tasks: Sequence[str]) -> int:
    """A task that looks constant may not be, so the repeated tasks may not get far ahead of the ones left out."""
    left_out = pairs.keys() - set(tasks)
    sizes = [len(cell.values) for task in left_out for cell in pairs[task]]
    return LONGEST_LEAD * min(sizes, default=_REPEATS[-1])


def _step(pairs: Mapping[str, Pair], tasks: Sequence[str], repeats: int) -> NextStep:
    trials = 0
    cost = 0.0
    for task in tasks:
        for cell in pairs[task]:
            more = max(repeats - cell.tried, 0)
            trials += more
            cost += more * cell.cost
    return NextStep(tasks=tuple(tasks), repeats=repeats, trials=trials, cost=cost)


def _selection_bias(pairs: Mapping[str, Pair], step: NextStep) -> float:
    """How far the difference may be pulled towards 0 by repeating only the tasks that were seen to vary."""
    # A task that looks constant is left as it is, while one with a lone odd result has that result diluted. After
    # Good (1953), "The population frequencies of species", the lone results also estimate what the constant ones hide:
    #     bias = Σ (1 / n - 1 / n') / T, over the tasks with one odd result, which go from n to n' repeats
    if len(step.tasks) == len(pairs):
        return 0.0
    bias = 0.0
    for task in step.tasks:
        old, new = pairs[task]
        counts = Counter(old.values + new.values)
        if max(counts.values()) == counts.total() - 1:
            size = min(len(old.values), len(new.values))
            bias += max(1 / size - 1 / step.repeats, 0)
    return bias / len(pairs)


def _chance_of_a_verdict(pairs: Mapping[str, Pair], step: NextStep, boundary: Boundary, margin: float) -> float:
    # The interval keeps the width that today's variances give it after the step. Its centre moves, by a normal
    # amount whose variance is the part that the step removes: Σ s² (1 / n - 1 / n') / T².
    repeated = set(step.tasks)
    counts: Counter[tuple[Moments, Moments]] = Counter()
    removed = []
    for task, (old, new) in pairs.items():
        repeats = step.repeats if task in repeated else 0
        grown = (_grown(old, new, repeats), _grown(new, old, repeats))
        counts[grown] += 1
        for cell, later in zip((old, new), grown, strict=True):
            removed.append(later.sample_variance * (1 / len(cell.values) - 1 / later.size))
    test = ScoreTest(counts, boundary)
    centre = NormalDist(test.difference, max(sqrt(fsum(removed)) / len(pairs), 1e-9))

    low, high = test.interval()
    towards_zero = test.difference - low
    away_from_zero = high - test.difference
    if test.difference < 0:
        towards_zero, away_from_zero = away_from_zero, towards_zero
    same_within = min(max(margin - away_from_zero, 0), towards_zero)
    different = centre.cdf(-towards_zero) + 1 - centre.cdf(towards_zero)
    same = centre.cdf(same_within) - centre.cdf(-same_within)
    return different + same


def _grown(cell: CellResults, other_side: CellResults, repeats: int) -> Moments:
    """What a cell is expected to look like once it has used this many trials."""
    now = cell.moments
    size = now.size + max(repeats - cell.tried, 0)
    variance = now.sample_variance
    if now.size == 1:
        # Half of the disagreement between the sides is put down to luck.
        variance = moments_of(cell.values + other_side.values).sample_variance / 2
    return Moments(size, now.mean, variance * (size - 1) / size)
