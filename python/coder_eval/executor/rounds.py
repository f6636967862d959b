"""`--until-decided`: runs trials in rounds, and stops once every comparison has a verdict.

A round is chosen only when the one before has ended, so quick trials have no more say than slow ones. The choice
depends on results alone, so a resume finds the same rounds again and runs only what they lack.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from statistics import fmean

from attrs import evolve, frozen

from coder_eval.errors import is_disk_full
from coder_eval.executor.job import Job, RunJob
from coder_eval.executor.observer import Observer
from coder_eval.executor.schedule import Scheduler
from coder_eval.plan import Cell, Plan, Trial
from coder_eval.records import TrialResult, dollars
from coder_eval.rundir import EXECUTION, RunDir, write_record
from coder_eval.rundir.comparable import comparable_outcome, unmet_needs
from coder_eval.stats import CellResults, next_round
from coder_eval.stats.looks import FIRST_LOOK

CellKey = tuple[str, str]
"""A variant's id and a task's."""

_SHORTEST_SECONDS = 4.0


@frozen
class _Finished:
    """What the choice of a round needs of a result."""

    value: float | None
    """None for a trial with no score."""
    usd: float
    seconds: float
    is_reused: bool


class Rounds:
    def __init__(self, run: RunDir, jobs: Sequence[Job], observer: Observer) -> None:
        self.run = run
        """Its record says which trials have not been asked for."""
        self._plan = run.plan
        self._observer = observer
        self._jobs = {job.trial.name: job for job in jobs}
        self._finished: dict[str, _Finished] = {}
        self._counted: set[str] = set()

        self._trials: dict[CellKey, list[Trial]] = {_key(cell): [] for cell in self._plan.cells}
        for trial in sorted(self._plan.trials, key=lambda trial: trial.repeat):
            self._trials[_key(trial.cell)].append(trial)
        by_task: dict[str, list[Cell]] = defaultdict(list)
        for cell in self._plan.cells:
            by_task[cell.task_id].append(cell)
        self._unmet_needs = {task: unmet_needs(cells, cells) for task, cells in by_task.items()}

    async def work_through(self, scheduler: Scheduler) -> None:
        # Work that exists already costs no agent's time, so all of it is taken first.
        to_run = {name for name, job in self._jobs.items() if isinstance(job, RunJob)}
        at_hand = [trial for trial in self._plan.trials if trial.name not in to_run]
        if not await self._finish(at_hand, scheduler):
            return
        self._counted = {name for name, finished in self._finished.items() if finished.is_reused}

        for number in count(1):
            cells = self._cell_results()
            choice = next_round(
                cells,
                baseline=self._plan.baseline,
                own_baselines=self._plan.own_baselines,
                margin=self._plan.margin,
                min_scored=_min_scored(self._plan),
            )
            trials = [trial for key, more in choice.wanted.items() for trial in self._unused(key)[:more]]
            if not trials and self._finished.keys() - self._counted:
                # After an edit, a resume can hold results that these rounds did not ask for. None is thrown away.
                self._counted.update(self._finished)
                continue
            still_to_run = [trial for trial in trials if trial.name not in self._finished]
            # Half a round would leave aborted trials, which keep the gate from deciding on the rounds before it.
            can_end_here = still_to_run == trials and all(len(cell.values) >= FIRST_LOOK for cell in cells.values())
            if trials and can_end_here and scheduler.stops_before_round(self._usual_usd() * len(trials)):
                self._observer.round_chosen(number, choice.estimates, 0)
                return
            if still_to_run or not trials:
                self._observer.round_chosen(number, choice.estimates, len(still_to_run))
            if still_to_run:
                self._forecast(still_to_run)
            if not trials or not await self._finish(still_to_run, scheduler):
                return
            self._counted.update(trial.name for trial in trials)

    def _usual_usd(self) -> float:
        """The mean cost of the scored trials so far."""
        costs = [finished.usd for finished in self._finished.values() if finished.value is not None]
        return fmean(costs) if costs else 0.0

    def _forecast(self, next_trials: Sequence[Trial]) -> None:
        """Says what the trials so far suggest that the rest will cost."""
        usual = self._usual_usd()
        if usual:
            most = usual * (len(self._plan.trials) - len(self._finished))
            of_round = usual * len(next_trials)
            self._observer.note(
                f"Forecast: about ${of_round:,.2f} for this round, and ${most:,.2f} for all that is left"
            )

    async def _finish(self, trials: Sequence[Trial], scheduler: Scheduler) -> bool:
        """Gets each of these trials its result, and says whether the run may go on."""
        names = {trial.name for trial in trials}
        self._record_not_needed(names)
        # The jobs are in the plan's order, which keeps the variants of a task together.
        jobs = [job for name, job in self._jobs.items() if name in names]
        if jobs and not await scheduler.run(jobs):
            return False
        for trial in trials:
            result = self.run.result(trial, transcript=False)
            self._finished[trial.name] = self._summary_of(result, trial.cell)
        return True

    def _record_not_needed(self, asked_for: set[str]) -> None:
        """Written before each round, so that the record is true of a run that is still going or was killed."""
        needed = asked_for | self._finished.keys()
        not_needed = tuple(trial.name for trial in self._plan.trials if trial.name not in needed)
        self.run = evolve(self.run, execution=evolve(self.run.execution, not_needed=not_needed))
        try:
            write_record(self.run.path / EXECUTION, self.run.execution)
        except OSError as error:
            # The round's first trial stops the run with that cause.
            if not is_disk_full(error):
                raise

    def _summary_of(self, result: TrialResult | None, cell: Cell) -> _Finished:
        if result is None:
            return _Finished(None, 0.0, 0.0, is_reused=False)
        outcome = comparable_outcome(result, cell, self._unmet_needs[cell.task_id])
        value = outcome.value(self._plan.verdict_on) if outcome else None
        return _Finished(value, dollars(*result.usages), result.agent_seconds, result.reused_from is not None)

    def _unused(self, key: CellKey) -> list[Trial]:
        return [trial for trial in self._trials[key] if trial.name not in self._counted]

    def _cell_results(self) -> dict[CellKey, CellResults]:
        finished: dict[CellKey, list[_Finished]] = {}
        for key, trials in self._trials.items():
            finished[key] = [self._finished[trial.name] for trial in trials if trial.name in self._counted]
        costs = _costs(finished)

        cells = {}
        for key, results in finished.items():
            values = tuple(result.value for result in results if result.value is not None)
            cells[key] = CellResults(values, tried=len(results), most=len(self._trials[key]), cost=costs[key])
        return cells


def with_rounds_of(recorded: RunDir, replay: RunDir) -> RunDir:
    """A replay leaves out the trials that its recording did not need.

    It cannot choose rounds of its own: its costs differ, and its criteria may, so it would ask for other trials.
    """
    unrecorded = set(recorded.execution.not_needed)
    not_needed = tuple(trial.name for trial in replay.plan.trials if trial.name in unrecorded)
    return evolve(replay, execution=evolve(replay.execution, not_needed=not_needed))


def _key(cell: Cell) -> CellKey:
    return cell.variant_id, cell.task_id


def _costs(finished: dict[CellKey, list[_Finished]]) -> dict[CellKey, float]:
    """The cost of a trial of each cell: in dollars if all have a price, and otherwise in the agent's time."""
    scored = {}
    for key, results in finished.items():
        with_a_score = [result for result in results if result.value is not None]
        if with_a_score:
            scored[key] = with_a_score
    in_dollars = all(result.usd for results in scored.values() for result in results)

    costs = {}
    for key, results in scored.items():
        if in_dollars:
            costs[key] = fmean(result.usd for result in results)
        else:
            costs[key] = _roughly(result.seconds for result in results)
    usual = fmean(costs.values()) if costs else 1.0
    return {key: costs.get(key, usual) for key in finished}


def _roughly(seconds: Iterable[float]) -> float:
    """The mean to the nearest power of two, so that a busy machine hardly changes which trials are chosen."""
    mean = max(fmean(seconds), _SHORTEST_SECONDS)
    return math.pow(2, round(math.log2(mean)))


def _min_scored(plan: Plan) -> int:
    if plan.gate is None:
        return 0
    floors = [plan.gate.min_scored, *(rule.min_scored for rule in plan.gate.rules)]
    return max(floor or 0 for floor in floors)
