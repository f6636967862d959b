"""Which cells run ahead of the others: those whose trials remove the most uncertainty for their cost.

Neyman (1934), "On the two different aspects of the representative method", gives a stratum a sample in proportion to
its standard deviation. With unequal costs, that becomes sqrt(variance / cost).

A cell's own results never set its share. A cell that passes one time in five often starts with a few failures, and if
it were left at that while mixed cells went on, pass rates would be pulled towards 0 and 1. So a cell's variance and
cost are predicted from the other side of its task, and from the other tasks of its side.
"""

from collections.abc import Sequence
from math import fsum, sqrt

from coder_eval.stats.cells import CellResults, moments_of

_PRIOR_TRIALS = 20
"""The weight of a side's mean variance against one task's own."""
_LEAST_VARIANCE = 0.01
_CHEAP = 0.25
"""Costs are noisy, so only a cell below this share of the usual cost runs ahead for being cheap."""
LONGEST_LEAD = 3


def leads(side: Sequence[CellResults], other_side: Sequence[CellResults], seen: int) -> list[float]:
    """For each cell of `side`, its repeats over the fewest that a cell gets. Only the first `seen` values count."""
    if len(side) < 2 or seen < 2:
        return [1.0] * len(side)
    variances = _relative_variances(side, other_side, seen)
    costs = _relative_costs(side, other_side)
    found = []
    for variance, cost in zip(variances, costs, strict=True):
        lead = sqrt(variance / cost)
        found.append(min(max(lead, 1.0), LONGEST_LEAD))
    return found


def _relative_variances(side: Sequence[CellResults], other_side: Sequence[CellResults], seen: int) -> list[float]:
    """Each cell's predicted variance, over that of a cell that looks constant on a side of average noise."""
    own = [_early_variance(cell, seen) for cell in side]
    other = [_early_variance(cell, seen) for cell in other_side]
    other_mean = fsum(other) / len(other) + _LEAST_VARIANCE

    relative = []
    for rest, opposite in zip(_means_of_the_rest(own), other, strict=True):
        own_mean = rest + _LEAST_VARIANCE
        side_factor = 2 * own_mean / (own_mean + other_mean)
        task_factor = 1 + (seen - 1) / _PRIOR_TRIALS * opposite / other_mean
        relative.append(side_factor * task_factor)
    return relative


def _relative_costs(side: Sequence[CellResults], other_side: Sequence[CellResults]) -> list[float]:
    """Each cell's predicted cost over that of a cell that only just counts as cheap, and at most 1."""
    own = [cell.cost for cell in side]
    other = [cell.cost for cell in other_side]
    if min(*own, *other) <= 0:
        return [1.0] * len(side)
    # The usual cost is the mean weighted by cost, since a few costly tasks can be most of the spend.
    usual_task_cost = fsum(cost**2 for cost in other) / fsum(other)
    other_mean = fsum(other) / len(other)

    relative = []
    for rest, opposite in zip(_means_of_the_rest(own), other, strict=True):
        side_factor = min(rest / other_mean, 1.0)
        task_factor = opposite / usual_task_cost
        relative.append(min(side_factor * task_factor / _CHEAP, 1.0))
    return relative


def _early_variance(cell: CellResults, seen: int) -> float:
    if not cell.values:
        return 0.0
    return moments_of(cell.values[:seen]).sample_variance


def _means_of_the_rest(values: Sequence[float]) -> list[float]:
    total = fsum(values)
    return [(total - value) / (len(values) - 1) for value in values]
