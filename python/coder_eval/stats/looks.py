"""When a sequential run looks at its results, and how much wider that makes its intervals.

The boundary is that of Pocock (1977), "Group sequential methods in the design and analysis of clinical trials": the
same critical value at every look. Inverting it gives the repeated confidence intervals of Jennison and Turnbull (1989),
"Interim analyses: the repeated confidence interval approach". They all hold at once, so any may be the last.
"""

from bisect import bisect_left
from functools import cache
from math import ceil, erfc, exp, floor, pi, sqrt
from statistics import NormalDist

from attrs import frozen

ALPHA = 0.05
FIRST_LOOK = 2
"""The fewest repeats that show how much a cell varies."""
ONE_LOOK = (1,)

_MOST_LOOKS = 10
_NEAR_TAIL_SHARE = 0.95
_FULLY_UNEVEN_AT = 0.1
_SIMPSON_FACTORS = (1, *(4, 2) * 11, 4, 1)
_LARGEST_INTEGRATED_Z = 5
_SMALLEST_P_VALUE = 1e-300


@cache
def looks_for(most: int) -> tuple[int, ...]:
    """The repeats that every cell has at each look. They grow by a constant factor, up to `most`."""
    if most <= FIRST_LOOK:
        return (most,)
    growth = (most / FIRST_LOOK) ** (1 / (_MOST_LOOKS - 1))
    looks = {round(FIRST_LOOK * growth**step) for step in range(_MOST_LOOKS)}
    return tuple(sorted(looks))


@frozen
class Boundary:
    """The critical values for these looks, with Bonferroni's correction for the number of comparisons."""

    looks: tuple[int, ...]
    comparisons: int

    @property
    def is_sequential(self) -> bool:
        return len(self.looks) > 1

    def critical_value(self, limit: float) -> float:
        """The z at which `limit` becomes the upper end of the interval. For the lower end, negate the limit."""
        level = ALPHA / self.comparisons
        even = _critical_value(self.looks, level)
        if not self.is_sequential:
            return even

        # Each possible difference has its own test, which may split its level between the tails in any fixed way.
        # At 0 the split is even. From 10 points on, 95% goes to results that are nearer to 0 than the difference,
        # since `same` rests on that tail and no verdict on the other. The tail's chance is convex in the critical
        # value, so the straight line between the two splits keeps the level.
        share = _NEAR_TAIL_SHARE if limit > 0 else 1 - _NEAR_TAIL_SHARE
        uneven = _critical_value(self.looks, 2 * share * level)
        return even + (uneven - even) * min(abs(limit) / _FULLY_UNEVEN_AT, 1)

    def p_value(self, z: float) -> float:
        """The chance that a run with no difference reaches this z at any of its looks, times the comparisons."""
        # Adding up the looks' chances is exact for one look, and a close upper bound far out in the tail.
        chance = len(self.looks) * erfc(z / sqrt(2))
        if self.is_sequential and z < _LARGEST_INTEGRATED_Z:
            chance = _crossing_chance(self.looks, int(z * 100))
        return min(max(chance * self.comparisons, _SMALLEST_P_VALUE), 1.0)


@cache
def _critical_value(looks: tuple[int, ...], level: float) -> float:
    """The least z that is crossed, upwards or downwards, with a chance below `level`."""
    for_one_look = NormalDist().inv_cdf(1 - level / 2)
    if len(looks) == 1:
        return for_one_look
    by_bonferroni = NormalDist().inv_cdf(1 - level / 2 / len(looks))
    candidates = range(floor(100 * for_one_look), ceil(100 * by_bonferroni))
    too_low = bisect_left(candidates, True, key=lambda z: _crossing_chance(looks, z) < level)
    return (candidates.start + too_low) / 100


@cache
def _crossing_chance(looks: tuple[int, ...], hundredths: int) -> float:
    """P(|Z| ≥ hundredths / 100 at any look), where Z is the standardised mean of independent normal values."""
    # The recursion of Armitage, McPherson and Rowe (1969), by Simpson's rule. Between looks at n and n' repeats,
    #     Z' given Z is Normal(r Z, 1 - r²), where r = sqrt(n / n')
    bound = hundredths / 100
    step = 2 * bound / (len(_SIMPSON_FACTORS) - 1)
    chance = 0.0
    still_inside = [(0.0, 1.0)]
    for earlier, later in zip((0, *looks), looks, strict=False):
        correlation = sqrt(earlier / later)
        scale = sqrt(2 * (1 - correlation**2))
        centres = [(correlation * z, mass) for z, mass in still_inside]
        # The masses are symmetric about 0, so twice the upper tail is both tails.
        chance += sum(mass * erfc((bound - centre) / scale) for centre, mass in centres)
        if later == looks[-1]:
            break

        up_to_zero = []
        for index, factor in enumerate(_SIMPSON_FACTORS[: len(_SIMPSON_FACTORS) // 2 + 1]):
            z = index * step - bound
            kernel = 0.0
            for centre, mass in centres:
                distance = (z - centre) / scale
                kernel += mass * exp(-distance * distance)
            density = kernel / (scale * sqrt(pi))
            up_to_zero.append((z, density * factor * step / 3))
        still_inside = up_to_zero + [(-z, mass) for z, mass in up_to_zero[:-1]]
    return chance
