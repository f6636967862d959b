"""What a replay takes from the recorded trial besides its model's replies: the simulated user, and judges' verdicts."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from coder_eval.errors import BadInput
from coder_eval.executor.job import Earlier, trial_name
from coder_eval.plan import Cell, Plan, Trial
from coder_eval.records import CriterionResult, TrialResult
from coder_eval.rundir import RunDir

Position = tuple[int | None, int]
"""A criterion's step, and its index there."""


class Recordings:
    """By name, not by fingerprint: whether a changed trial still follows its recording is what a replay asks."""

    def __init__(self, path: Path) -> None:
        self._run = RunDir.open(path)
        if not self._run.execution.environment_info.get("recorded"):
            raise BadInput(f"{path} has no recordings to replay; make the run with --record")
        self._trials = {trial_name(trial): trial for trial in self._run.trials}

    def of(self, trial: Trial, plan: Plan) -> Earlier:
        run, recorded = self._run, self._trials.get(trial_name(trial))
        if recorded is None:
            raise BadInput(f"{run.path} has no recording of {trial_name(trial)}")
        before = dict(_criteria(run.plan, recorded.cell))
        same = frozenset(place for place, criterion in _criteria(plan, trial.cell) if before.get(place) == criterion)
        return Earlier(run_id=run.path.name, logs=recorded.folders(run.path)[0], workspace=None, same_criteria=same)


def _criteria(plan: Plan, cell: Cell) -> Iterator[tuple[Position, Any]]:
    """Each criterion, with all else that a judge's verdict rests on but the work."""
    task = plan.written(cell)
    inputs = [plan.inputs[index] for index in cell.inputs]
    reference, helpers = ({item.digest for item in inputs if item.kind == kind} for kind in ("reference", "helper"))
    shared = (task.get("checker_context"), task.get("reference"), reference)
    for step, holder in ((None, task), *enumerate(task.get("steps") or ())):
        for index, criterion in enumerate(holder.get("success_criteria") or ()):
            yield (step, index), (criterion, shared, criterion.get("files") and helpers)


@frozen
class Recorded:
    result: TrialResult
    same_criteria: frozenset[Position]

    @property
    def prompts(self) -> list[str]:
        return list({turn.iteration: turn.user_input for turn in self.result.iterations}.values())

    def verdicts(self, step: int | None) -> Mapping[int, CriterionResult]:
        """By index, those of the judges that have not changed since. They cost nothing this time."""
        results = [result for result in self.result.success_criteria_results if result.step == step]
        return {
            index: evolve(result, token_usage=None, transcript_path=None)
            for index, result in enumerate(results)
            if result.result_kind == "judge"
            and result.evaluation_status == "evaluated"
            and (step, index) in self.same_criteria
        }
