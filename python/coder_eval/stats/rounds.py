"""Which trials a run that stops when it is decided runs next."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve, frozen

from coder_eval.spec.gate import DEFAULT_MARGIN
from coder_eval.stats.allocation import leads
from coder_eval.stats.cells import CellResults, Pair, is_scored
from coder_eval.stats.looks import FIRST_LOOK, looks_for
from coder_eval.stats.verdicts import Estimate, estimate, is_open, most_repeats

CellKey = tuple[str, str]
"""A variant's id and a task's."""
_Targets = Iterator[tuple[CellKey, int]]
"""Cells, each with the number of trials that it should have used when the round is over."""


@frozen
class Round:
    wanted: Mapping[CellKey, int]
    """How many more trials each cell gets. It is empty when the run is over."""
    estimates: Mapping[str, Estimate]
    """Each variant against the baseline, on the results so far."""


def next_round(
    cells: Mapping[CellKey, CellResults],
    *,
    baseline: str,
    own_baselines: Mapping[str, str] | None = None,
    margin: float = DEFAULT_MARGIN,
    min_scored: int = 0,
) -> Round:
    """The next round, given the results of all earlier ones. `min_scored` is a floor for each cell.

    If some variants have `own_baselines`, those are the only comparisons.
    """
    baselines = own_baselines or {variant: baseline for variant, _ in cells if variant != baseline}
    pairs_by_variant = _pairs_by_variant(cells, baselines)
    targets = list(_floors(cells, max(min_scored, FIRST_LOOK)))
    targets += _uncompared(cells, baselines, pairs_by_variant)
    estimates = {}
    for variant, pairs in pairs_by_variant.items():
        comparison = _Comparison(baselines[variant], variant, pairs, len(pairs_by_variant), margin)
        estimates[variant] = comparison.estimate(list(pairs.values()))
        targets += comparison.targets(estimates[variant])

    wanted: dict[CellKey, int] = {}
    for key, target in targets:
        more = min(target - cells[key].tried, cells[key].trials_left)
        if more > wanted.get(key, 0):
            wanted[key] = more
    return Round(wanted, estimates)


def _pairs_by_variant(cells: Mapping[CellKey, CellResults], baselines: Mapping[str, str]) -> dict[str, dict[str, Pair]]:
    pairs_by_variant: dict[str, dict[str, Pair]] = defaultdict(dict)
    for (variant, task), cell in cells.items():
        baseline = baselines.get(variant)
        if baseline is None:
            continue
        pairs = pairs_by_variant[variant]
        if (baseline, task) in cells:
            pairs[task] = (cells[baseline, task], cell)
    return pairs_by_variant


def _uncompared(
    cells: Mapping[CellKey, CellResults], baselines: Mapping[str, str], pairs_by_variant: Mapping[str, dict[str, Pair]]
) -> _Targets:
    """No verdict can end a task that the baseline does not run, so it gets all its repeats."""
    for (variant, task), cell in cells.items():
        if variant in baselines and task not in pairs_by_variant[variant]:
            yield (variant, task), cell.most


def _floors(cells: Mapping[CellKey, CellResults], floor: int) -> _Targets:
    for key, cell in cells.items():
        lacking = floor - len(cell.values)
        if lacking > 0:
            # A cell that keeps going unscored gets more each time, so that it cannot add many rounds.
            yield key, cell.tried + max(lacking, cell.unscored)


@frozen
class _Comparison:
    baseline: str
    variant: str
    pairs: Mapping[str, Pair]
    comparisons: int
    margin: float

    def estimate(self, pairs: Sequence[Pair]) -> Estimate:
        return estimate(pairs, comparisons=self.comparisons, margin=self.margin, sequential=True)

    def targets(self, found: Estimate) -> _Targets:
        if found.verdict == "undecided" and found.is_within(self.margin):
            yield from self._open_tasks()
        elif found.verdict == "undecided" or not self._survives_unscored_trials(found):
            yield from self._next_look()

    def _open_tasks(self) -> _Targets:
        """Only the tasks whose two sides disagree completely prevent the verdict `same`, so only they are repeated."""
        scored = {task: pair for task, pair in self.pairs.items() if is_scored(pair)}
        for task, pair in scored.items():
            if not is_open(pair, tests=len(scored) * self.comparisons):
                continue
            target = 2 * min(cell.tried for cell in pair if cell.trials_left)
            yield (self.baseline, task), target
            yield (self.variant, task), target

    def _next_look(self) -> _Targets:
        pairs = list(self.pairs.values())
        unfinished = [cell.tried for pair in pairs for cell in pair if cell.trials_left]
        if not unfinished:
            return
        seen = min(unfinished)
        look = next(look for look in looks_for(most_repeats(pairs)) if look > seen)

        before = [old for old, _ in pairs]
        after = [new for _, new in pairs]
        for name, side, other_side in ((self.baseline, before, after), (self.variant, after, before)):
            for task, lead in zip(self.pairs, leads(side, other_side, seen), strict=True):
                yield (name, task), int(look * lead)

    def _survives_unscored_trials(self, found: Estimate) -> bool:
        """The reports withhold a verdict that unscored trials could reverse, so the run does not stop at one."""
        if not any(cell.unscored for pair in self.pairs.values() for cell in pair):
            return True
        for value in (0.0, 1.0):
            filled = [(_filled(old, 1 - value), _filled(new, value)) for old, new in self.pairs.values()]
            extreme = self.estimate(filled)
            holds = extreme.is_within(self.margin) if found.verdict == "same" else extreme.verdict == found.verdict
            if not holds:
                return False
        return True


def _filled(cell: CellResults, value: float) -> CellResults:
    return evolve(cell, values=cell.values + (value,) * cell.unscored)
