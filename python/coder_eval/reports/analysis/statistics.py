"""The `statistics` of `experiment.json`. They are computed once, so that every report shows the same figures."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import comb

from attrs import evolve, frozen

from coder_eval.plan import Variant
from coder_eval.reports.analysis.comparisons import Comparison, Method, compare
from coder_eval.reports.analysis.rates import (
    PassRate,
    Tallies,
    Tally,
    VariantStatistics,
    pass_rate_of,
    tally_cells,
    variant_statistics,
)
from coder_eval.reports.analysis.sides import ComparisonSide, Needs, Sides
from coder_eval.reports.trials import Cells
from coder_eval.text import natural_order

_BACKGROUND_AXES = ("harness", "model")
"""In a matrix with a further axis, that axis is under test, and these are only its conditions."""


@frozen(kw_only=True)
class Statistics:
    baseline: str
    variants: Mapping[str, VariantStatistics]
    comparisons: tuple[Comparison, ...]
    last_axis_comparisons: tuple[Comparison, ...]
    """In a matrix, each variant against the one that differs only by having the baseline's value on the last axis."""
    axis_under_test: str | None
    """In a matrix, the last axis that varies and is not `harness` or `model`, or else the last one that varies."""
    axis_comparisons: tuple[Comparison, ...]
    """As `last_axis_comparisons`, for the axis under test."""
    winner_comparisons: tuple[Comparison, ...]
    """Where several variants are better than the same baseline, the best of them against each other one."""
    baseline_run_comparisons: tuple[Comparison, ...]
    """Each variant against its counterpart in the `--baseline` run."""
    by_tag: Mapping[str, Mapping[str, PassRate]]
    """By tag, then by variant."""
    by_axis: Mapping[str, Mapping[str, PassRate]]
    """By axis of the matrix, then by its value."""

    @property
    def leading_comparisons(self) -> tuple[Comparison, ...]:
        """The comparisons between this run's variants that the conclusion states."""
        return self.axis_comparisons or self.comparisons

    @property
    def concluded_comparisons(self) -> tuple[Comparison, ...]:
        """The leading comparisons, after those with the baseline run."""
        return (*self.baseline_run_comparisons, *self.leading_comparisons)


class Comparer:
    """Compares the variants of one report."""

    def __init__(self, tallies: Mapping[str, Tallies], needs: Needs, method: Method) -> None:
        self._tallies = tallies
        self._needs = needs
        self._method = method

    def sides(self, baseline: str, variant: str) -> Sides:
        old = ComparisonSide(baseline, self._tallies[baseline])
        new = ComparisonSide(variant, self._tallies[variant])
        return self._needs.sides(old, new)

    def compare_sides(self, all_sides: Sequence[Sides], comparisons: int = 0) -> tuple[Comparison, ...]:
        """Corrects for `comparisons` made together, which by default are just these."""
        method = evolve(self._method, comparisons=comparisons or len(all_sides))
        return tuple(compare(sides, method) for sides in all_sides)

    def compare(self, pairs: Sequence[tuple[str, str]], comparisons: int = 0) -> tuple[Comparison, ...]:
        return self.compare_sides([self.sides(*pair) for pair in pairs], comparisons)


def compute_statistics(
    cells: Cells,
    tallies: Mapping[str, Tallies],
    variants: Sequence[Variant],
    baseline: str,
    comparer: Comparer,
    against_baseline_run: Sequence[Sides],
) -> Statistics:
    present = [variant for variant in variants if variant.variant_id in cells]
    by_variant = {}
    baseline_pairs = []
    for variant in present:
        name = variant.variant_id
        by_variant[name] = variant_statistics(tallies[name], cells[name])
        if name != baseline and baseline in cells:
            baseline_pairs.append((baseline, name))
    own_pairs = [(each.baseline, each.variant_id) for each in present if each.baseline and each.baseline in cells]
    comparisons = comparer.compare(own_pairs or baseline_pairs)

    axes = next((list(variant.axes) for variant in present if variant.variant_id == baseline), [])
    axis = None
    along_last_axis: tuple[Comparison, ...] = ()
    along_axis: tuple[Comparison, ...] = ()
    if len(axes) > 1 and not own_pairs:
        along_last_axis = comparer.compare(_axis_pairs(present, baseline, axes[-1]))
        axis = _axis_under_test(present, axes)
    if axis and axis == axes[-1]:
        along_axis = along_last_axis
    elif axis:
        along_axis = comparer.compare(_axis_pairs(present, baseline, axis))

    return Statistics(
        baseline=baseline,
        variants=by_variant,
        comparisons=comparisons,
        last_axis_comparisons=along_last_axis,
        axis_under_test=axis,
        axis_comparisons=along_axis,
        winner_comparisons=_compare_winners(along_axis or comparisons, comparer),
        baseline_run_comparisons=comparer.compare_sides(against_baseline_run),
        by_tag=_rates_by_tag(cells, tallies),
        by_axis=_rates_by_axis(cells, variants),
    )


def _compare_winners(comparisons: Iterable[Comparison], comparer: Comparer) -> tuple[Comparison, ...]:
    winners_by_baseline = defaultdict(list)
    for comparison in sorted(comparisons, key=lambda each: each.on_these_tasks.difference or 0, reverse=True):
        if comparison.on_these_tasks.verdict == "better":
            winners_by_baseline[comparison.baseline].append(comparison.variant)

    pairs = []
    possible_pairs = 0
    for best, *others in winners_by_baseline.values():
        pairs += [(other, best) for other in others]
        # The results chose the best, so the correction is for every pair that they could have chosen.
        possible_pairs += comb(len(others) + 1, 2)
    return comparer.compare(pairs, possible_pairs)


def _axis_under_test(variants: Sequence[Variant], axes: Sequence[str]) -> str | None:
    varying = [axis for axis in axes if len({variant.axes.get(axis) for variant in variants}) > 1]
    if len(varying) < 2:
        return None
    foreground = [axis for axis in varying if axis not in _BACKGROUND_AXES]
    return (foreground or varying)[-1]


def _axis_pairs(variants: Sequence[Variant], baseline: str, axis: str) -> list[tuple[str, str]]:
    axes_by_id = {variant.variant_id: variant.axes for variant in variants}
    id_by_axes = {frozenset(axes.items()): name for name, axes in axes_by_id.items()}

    pairs = []
    for name, axes in axes_by_id.items():
        control_axes = dict(axes)
        control_axes[axis] = axes_by_id[baseline][axis]
        control = id_by_axes.get(frozenset(control_axes.items()))
        if control and control != name:
            pairs.append((control, name))
    return pairs


def _rates_by_tag(cells: Cells, tallies: Mapping[str, Tallies]) -> dict[str, dict[str, PassRate]]:
    tagged: dict[str, dict[str, list[Tally]]] = defaultdict(dict)
    for variant, tasks in cells.items():
        for task, trials in tasks.items():
            tally = tallies[variant][task]
            for tag in set(trials[0].tags):
                tagged[tag].setdefault(variant, []).append(tally)

    rates = {}
    for tag in sorted(tagged, key=natural_order):
        rates[tag] = {variant: pass_rate_of(group) for variant, group in tagged[tag].items()}
    return rates


def _rates_by_axis(cells: Cells, variants: Iterable[Variant]) -> dict[str, dict[str, PassRate]]:
    # The variants that share an axis's value are pooled, as if their trials were repeats under one variant.
    pooled: dict[str, Cells] = defaultdict(dict)
    for variant in variants:
        tasks = cells.get(variant.variant_id)
        if not tasks:
            continue
        for axis, value in variant.axes.items():
            pooled_tasks = pooled[axis].setdefault(value, {})
            for task, trials in tasks.items():
                pooled_tasks.setdefault(task, []).extend(trials)

    rates: dict[str, dict[str, PassRate]] = {}
    for axis, cells_by_value in pooled.items():
        rates[axis] = {}
        for value, tallies in tally_cells(cells_by_value).items():
            rates[axis][value] = pass_rate_of(tallies.values())
    return rates
