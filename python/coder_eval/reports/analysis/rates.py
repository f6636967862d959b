"""What the trials of one variant add up to: a tally for each task, and a pass rate over the tasks."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from math import fsum

from attrs import asdict, field, frozen

from coder_eval.plan import Cell
from coder_eval.records import Ending
from coder_eval.reports.analysis import inference
from coder_eval.reports.analysis.inference import Interval, mean
from coder_eval.reports.trials import Cells, TrialSummary
from coder_eval.stats import CellResults
from coder_eval.text import natural_order


@frozen
class Tally:
    """The trials of one task. The means are over those that were scored."""

    passed: int
    scored: int
    unscored: int
    aborted: int
    score: float | None
    cost: float | None
    tokens: float | None
    seconds: float | None
    passed_after_crash: int = 0
    """The passes that replaced a crash of unknown cause. The worst case counts them as failures."""
    pending: int = 0
    trials: Sequence[TrialSummary] = field(default=(), eq=False, repr=False)

    @staticmethod
    def of(trials: Sequence[TrialSummary]) -> "Tally":
        outcomes = []
        scores = []
        costs = []
        tokens = []
        seconds = []
        passed_after_crash = 0
        for trial in trials:
            outcomes.append(trial.outcome)
            if not trial.scored:
                continue
            if trial.crashed_earlier and trial.outcome == "passed":
                passed_after_crash += 1
            scores.append(trial.score)
            costs.append(trial.agent_cost_usd)
            tokens.append(trial.total_tokens)
            working_seconds = trial.working_seconds
            if working_seconds is not None:
                seconds.append(working_seconds)
        return Tally(
            passed=outcomes.count("passed"),
            scored=len(scores),
            unscored=outcomes.count("unscored"),
            aborted=outcomes.count("aborted"),
            score=known_mean(scores),
            cost=known_mean(costs),
            tokens=known_mean(tokens),
            seconds=known_mean(seconds),
            passed_after_crash=passed_after_crash,
            pending=outcomes.count("pending"),
            trials=trials,
        )

    @cached_property
    def pass_results(self) -> CellResults:
        return self._results([float(trial.outcome == "passed") for trial in self.trials if trial.scored])

    @cached_property
    def score_results(self) -> CellResults:
        scores = [trial.score for trial in self.trials]
        return self._results([score for score in scores if score is not None])

    @cached_property
    def is_sequential(self) -> bool:
        return any(trial.sequential for trial in self.trials)

    def _results(self, values: list[float]) -> CellResults:
        tried = len(self.trials)
        # In a merge, the last trial is the newest run's.
        most = max(tried, self.cell.repeats, self.trials[-1].planned.cell.repeats)
        return CellResults(tuple(values), tried, most, cost=self.cost or self.seconds or 1)

    @property
    def cell(self) -> Cell:
        return self.trials[0].planned.cell

    @property
    def rate(self) -> float:
        return self.passed / self.scored

    @property
    def missing(self) -> int:
        return self.unscored + self.aborted + self.pending

    @property
    def sure_passes(self) -> int:
        return self.passed - self.passed_after_crash

    @property
    def is_flaky(self) -> bool:
        return 0 < self.passed < self.scored

    @property
    def bounds(self) -> Interval:
        """The pass rate if every missing trial had failed, and if every one had passed."""
        missing = self.missing
        planned = self.scored + missing
        return self.sure_passes / planned, (self.passed + missing) / planned


Tallies = Mapping[str, Tally]
"""A tally for each task id."""


@frozen(kw_only=True)
class PassRate:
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
    passed_after_crash: int = 0
    """The passes that replaced a crash of unknown cause. The lower bound counts them as failures."""
    pending: int = 0
    """The trials that a run which is still going has not finished. The bounds allow for them too."""

    @property
    def missing(self) -> int:
        return self.unscored + self.aborted + self.pending


@frozen(kw_only=True)
class VariantStatistics(PassRate):
    mean_score: float | None
    score_interval: Interval
    pass_at_k: Mapping[str, float]
    pass_hat_k: Mapping[str, float]
    flaky_tasks: tuple[str, ...]
    mean_cost_usd: float | None
    """The agent's cost for one scored trial."""
    cost_per_pass_usd: float | None
    cost_complete: bool
    mean_tokens: float | None
    mean_seconds: float | None
    models: tuple[str, ...]
    """The models that answered, which may not be what the experiment named."""
    endings: Mapping[str, int]
    """How many trials had each ending. Endings that no trial had are left out."""


def known_mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    if not known:
        return None
    return fsum(known) / len(known)


def tally_cells(cells: Cells) -> dict[str, Tallies]:
    tallies: dict[str, Tallies] = {}
    for variant, tasks in cells.items():
        tallies[variant] = {task: Tally.of(trials) for task, trials in tasks.items()}
    return tallies


def pass_rate_of(tallies: Collection[Tally]) -> PassRate:
    passed = 0
    scored = 0
    unscored = 0
    aborted = 0
    task_rates = []
    lower_bounds = []
    upper_bounds = []
    for tally in tallies:
        passed += tally.passed
        scored += tally.scored
        unscored += tally.unscored
        aborted += tally.aborted
        if tally.scored:
            task_rates.append(tally.rate)
        low, high = tally.bounds
        lower_bounds.append(low)
        upper_bounds.append(high)
    return PassRate(
        tasks=len(tallies),
        passed=passed,
        scored=scored,
        unscored=unscored,
        aborted=aborted,
        pass_rate=known_mean(task_rates),
        interval=inference.share_interval(task_rates),
        bounds=(mean(lower_bounds), mean(upper_bounds)),
        passed_after_crash=sum(tally.passed_after_crash for tally in tallies),
        pending=sum(tally.pending for tally in tallies),
    )


def variant_statistics(tallies: Tallies, trials_by_task: Mapping[str, Sequence[TrialSummary]]) -> VariantStatistics:
    tasks = tallies.values()
    rate = pass_rate_of(tasks)
    scores = [task.score for task in tasks if task.score is not None]
    flaky_tasks = [task_id for task_id, task in tallies.items() if task.is_flaky]

    mean_cost = known_mean(task.cost for task in tasks)
    cost_per_pass = None
    if mean_cost is not None and rate.pass_rate:
        cost_per_pass = mean_cost / rate.pass_rate

    return VariantStatistics(
        **asdict(rate, recurse=False),
        mean_score=known_mean(scores),
        score_interval=inference.share_interval(scores),
        pass_at_k=_mean_for_each_k(inference.pass_at_k, tasks),
        pass_hat_k=_mean_for_each_k(inference.pass_hat_k, tasks),
        flaky_tasks=tuple(sorted(flaky_tasks, key=natural_order)),
        mean_cost_usd=mean_cost,
        cost_per_pass_usd=cost_per_pass,
        cost_complete=_cost_is_complete(trials_by_task.values(), has_costs=mean_cost is not None),
        mean_tokens=known_mean(task.tokens for task in tasks),
        mean_seconds=known_mean(task.seconds for task in tasks),
        models=_models(trials_by_task.values()),
        endings=_count_endings(trials_by_task.values()),
    )


def _models(cells: Iterable[Sequence[TrialSummary]]) -> tuple[str, ...]:
    models = {trial.model_used for trial in chain.from_iterable(cells)}
    return tuple(sorted(filter(None, models)))


def _count_endings(cells: Iterable[Sequence[TrialSummary]]) -> dict[str, int]:
    counts = Counter(trial.ending for trial in chain.from_iterable(cells))
    return {ending.value: counts[ending] for ending in Ending if counts[ending]}


def _cost_is_complete(cells: Iterable[Sequence[TrialSummary]], *, has_costs: bool) -> bool:
    """A trial with no cost is a gap only if other trials have one, since some agents cost nothing."""
    for trials in cells:
        for trial in trials:
            lacks_cost = has_costs and trial.agent_cost_usd is None
            if (lacks_cost or not trial.agent_cost_complete) and trial.scored:
                return False
    return True


def _mean_for_each_k(estimator: Callable[[int, int, int], list[float]], tallies: Iterable[Tally]) -> dict[str, float]:
    """The estimator's mean over the scored tasks, for each k that all of them have enough repeats for."""
    # Tasks with the same counts have the same estimates, so each pair of counts is estimated once.
    tasks_by_counts = Counter((tally.passed, tally.scored) for tally in tallies if tally.scored)
    if not tasks_by_counts:
        return {}
    largest_k = min(scored for _, scored in tasks_by_counts)

    terms_by_k: dict[int, list[float]] = {}
    for (passed, scored), tasks in tasks_by_counts.items():
        chances = estimator(passed, scored, largest_k)
        for k, chance in enumerate(chances, start=1):
            terms_by_k.setdefault(k, []).append(chance * tasks)

    all_tasks = tasks_by_counts.total()
    return {str(k): fsum(terms) / all_tasks for k, terms in terms_by_k.items()}
