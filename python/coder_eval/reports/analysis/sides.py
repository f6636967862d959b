"""The two sides of a comparison: the trials that can be compared, and how the missing ones could change the result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set

from attrs import evolve, frozen

from coder_eval.plan import Cell
from coder_eval.reports.analysis.rates import Tallies, Tally
from coder_eval.reports.trials import TrialSummary
from coder_eval.rundir.comparable import comparable_outcome, unmet_needs


@frozen
class ComparisonSide:
    """A variant's tallies, under the name that reports give it."""

    name: str
    tallies: Tallies
    earlier_run: str | None = None
    """Set if this is the other side's own variant, as it was in the run of this name."""


@frozen
class LeftOut:
    """A criterion that a comparison leaves out, because a variant cannot meet it."""

    criterion: str
    variant: str
    lacks: str
    """Such as "the skill release"."""


@frozen
class Sides:
    """Both sides, without the criteria that one of them cannot meet."""

    baseline: ComparisonSide
    variant: ComparisonSide
    left_out: tuple[LeftOut, ...] = ()

    @property
    def all_tallies(self) -> list[Tally]:
        return [*self.baseline.tallies.values(), *self.variant.tallies.values()]

    def extremes(self) -> list["Sides"]:
        """The worst and the best that the missing trials could make of the variant. Empty if none is missing."""
        if not any(map(_is_in_doubt, self.all_tallies)):
            return []
        worst = Sides(_filled(self.baseline, passing=True), _filled(self.variant, passing=False))
        best = Sides(_filled(self.baseline, passing=False), _filled(self.variant, passing=True))
        return [worst, best]


class Needs:
    """Knows the skills and tools that criteria need, and takes out the criteria that a variant cannot meet."""

    def __init__(self, every_variant: Iterable[Tallies], judged_alike: Sequence[ComparisonSide] = ()) -> None:
        """What one of `judged_alike` cannot meet is left out of every comparison, and not only of its own."""
        self._judged_alike = judged_alike
        self._cells: dict[str, list[Cell]] = defaultdict(list)
        for tallies in every_variant:
            for task, tally in tallies.items():
                if tally.cell.needs:
                    self._cells[task].append(tally.cell)

    def sides(self, baseline: ComparisonSide, variant: ComparisonSide) -> Sides:
        judged_alike = [baseline, variant, *self._judged_alike]
        all_tallies = [side.tallies for side in judged_alike]
        left_out = dict.fromkeys(each for side in judged_alike for each in self.left_out(side))
        return Sides(
            evolve(baseline, tallies=self.comparable(baseline.tallies, all_tallies)),
            evolve(variant, tallies=self.comparable(variant.tallies, all_tallies)),
            tuple(left_out),
        )

    def comparable(self, tallies: Tallies, sides: Sequence[Tallies]) -> Tallies:
        """The tallies without the criteria that any of `sides` cannot meet. A task that has no other is dropped."""
        if not self._cells:
            return tallies
        comparable = {}
        for task, tally in tallies.items():
            unmet = self.unmet(task, sides)
            if not unmet:
                comparable[task] = tally
                continue
            judged_again = Tally.of([_without(trial, unmet) for trial in tally.trials])
            if judged_again.scored or not tally.scored:
                comparable[task] = judged_again
        return comparable

    def unmet(self, task: str, sides: Iterable[Tallies]) -> Set[str]:
        if task not in self._cells:
            return frozenset()
        cells = [side[task].cell for side in sides if task in side]
        return unmet_needs(cells, self._cells[task])

    def left_out(self, side: ComparisonSide) -> Iterator[LeftOut]:
        found: dict[LeftOut, None] = {}
        for task in self._cells:
            unmet = self.unmet(task, [side.tallies])
            if not unmet:
                continue
            tally = side.tallies[task]
            results = max((trial.criteria for trial in tally.trials), key=len)
            for need in tally.cell.needs:
                if need.name in unmet and need.criterion < len(results):
                    found[LeftOut(results[need.criterion].description, side.name, need.name)] = None
        yield from found


def _without(trial: TrialSummary, unmet: Set[str]) -> TrialSummary:
    if not trial.scored:
        return trial
    outcome = comparable_outcome(trial, trial.planned.cell, unmet)
    if outcome is None:
        return evolve(trial, outcome="unscored")
    return evolve(trial, outcome="passed" if outcome.passed else "failed", weighted_score=outcome.score)


def _is_in_doubt(tally: Tally) -> bool:
    return bool(tally.missing or tally.passed_after_crash)


def _filled(side: ComparisonSide, *, passing: bool) -> ComparisonSide:
    """The side as it would be if every trial with no score had passed, or had failed."""
    filled: dict[str, Tally] = dict(side.tallies)
    for task, tally in side.tallies.items():
        if _is_in_doubt(tally):
            filled[task] = Tally.of([_settled(trial, passing) for trial in tally.trials])
    return evolve(side, tallies=filled)


def _settled(trial: TrialSummary, passing: bool) -> TrialSummary:
    if passing and not trial.scored:
        return evolve(trial, outcome="passed", weighted_score=1.0, crashed_earlier=False)
    if not passing and (trial.crashed_earlier or not trial.scored):
        return evolve(trial, outcome="failed", weighted_score=0.0)
    return trial


PairedTallies = Mapping[str, tuple[Tally, Tally]]
"""For each task id, the baseline's tally and the variant's."""


def scored_pairs(sides: Sides) -> PairedTallies:
    """The tasks that both sides have scored."""
    before = sides.baseline.tallies
    pairs = {}
    for task, new in sides.variant.tallies.items():
        old = before.get(task)
        if old and old.scored and new.scored:
            pairs[task] = (old, new)
    return pairs
