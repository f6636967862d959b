"""The difference between two variants on a fixed set of tasks, and its verdict."""

from collections import Counter
from collections.abc import Sequence
from math import comb
from typing import Literal

from attrs import frozen

from coder_eval.spec.gate import DEFAULT_MARGIN
from coder_eval.stats.cells import Pair, is_scored
from coder_eval.stats.looks import ONE_LOOK, Boundary, looks_for
from coder_eval.stats.score_test import ScoreTest

TASK_ALPHA = 0.01
"""The level for all the tests of single tasks together. It is low since their false alarms add to the verdict's."""
_WHOLE_DISAGREEMENT = 0.5

Verdict = Literal["better", "worse", "same", "undecided"]


@frozen
class Estimate:
    """The variant minus the baseline. The interval and the p-value have the same corrections, so they agree."""

    difference: float | None
    """None if no task is scored on both sides."""
    interval: tuple[float, float]
    p_value: float
    verdict: Verdict

    def is_within(self, margin: float) -> bool:
        low, high = self.interval
        return -margin <= low and high <= margin


def estimate(
    pairs: Sequence[Pair], *, comparisons: int = 1, margin: float = DEFAULT_MARGIN, sequential: bool = False
) -> Estimate:
    """Compares the tasks that are scored on both sides. `sequential` says that the results decided when to stop."""
    scored = [pair for pair in pairs if is_scored(pair)]
    if not scored:
        return Estimate(None, (-1.0, 1.0), 1.0, "undecided")
    looks = looks_for(most_repeats(scored)) if sequential else ONE_LOOK
    counts = Counter((old.moments, new.moments) for old, new in scored)
    test = ScoreTest(counts, Boundary(looks, comparisons))
    low, high = test.interval()

    verdict: Verdict = "undecided"
    if low > 0:
        verdict = "better"
    elif high < 0:
        verdict = "worse"
    elif -margin <= low and high <= margin:
        verdict = "same"
        if sequential and any(is_open(pair, tests=len(scored) * comparisons) for pair in scored):
            verdict = "undecided"
    return Estimate(test.difference, (low, high), test.p_value(), verdict)


def most_repeats(pairs: Sequence[Pair]) -> int:
    return max(max(old.most, new.most) for old, new in pairs)


def is_open(pair: Pair, tests: int) -> bool:
    """Whether a task's sides disagree completely, its own test cannot tell yet, and it may get more trials."""
    old, new = pair
    gap = max(min(new.values) - max(old.values), min(old.values) - max(new.values))
    if gap < _WHOLE_DISAGREEMENT or not (old.trials_left or new.trials_left):
        return False
    # For sides that do not overlap, Fisher's exact test gives p = 2 / C(n + n', n). Bonferroni's correction is
    # stricter than that of the reports, so they name every task that is closed here for its p-value.
    arrangements = comb(len(old.values) + len(new.values), len(old.values))
    return arrangements <= 2 * tests / TASK_ALPHA
