"""The run directory: where each file lives, and which results belong to its plan."""

import fcntl
import os
from collections.abc import Sequence
from pathlib import Path

from attrs import frozen

from coder_eval.plan import Plan, Trial, reuse_decision
from coder_eval.records import Execution, TrialResult
from coder_eval.rundir.storage import (
    EXECUTION,
    RESULT,
    Damaged,
    read_execution,
    read_outcome,
    read_result,
    write_record,
)

__all__ = [
    "CONTROLS",
    "DIFF",
    "EARLIER",
    "EXECUTION",
    "ON_A_NODE",
    "PLAN",
    "RESULT",
    "TRAJECTORY",
    "Damaged",
    "RunDir",
    "read_execution",
    "read_outcome",
    "read_result",
    "write_record",
]

PLAN = "plan.json"
CONTROLS = "controls"
DIFF = "changes.diff"
EARLIER = "earlier"
ON_A_NODE = ".on-a-node"
"""An empty file in the folder of a trial that a node of a cluster is working on."""
TRAJECTORY = "trajectory.json"


@frozen
class RunDir:
    path: Path
    plan: Plan
    execution: Execution

    @staticmethod
    def open(path: Path) -> "RunDir":
        path = path.resolve()
        execution = read_execution(path)
        return RunDir(path, Plan.read(path / PLAN), execution)

    @property
    def trials(self) -> Sequence[Trial]:
        """The trials that this run has to finish, in the order that they start in."""
        if self.execution.not_needed:
            not_needed = set(self.execution.not_needed)
            return [trial for trial in self.plan.trials if trial.name not in not_needed]
        if not self.execution.shard:
            return self.plan.trials
        # Shards divide the tasks, so that each holds whole pairs of variants.
        index, count = self.execution.shard
        task_ids = sorted({cell.task_id for cell in self.plan.cells})
        in_shard = set(task_ids[index - 1 :: count])
        return [trial for trial in self.plan.trials if trial.cell.task_id in in_shard]

    def is_running(self) -> bool:
        """Whether an executor is at work in the run. It holds the folder's lock until it ends, however it ends."""
        if self.execution.end_time:
            return False
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            # Some file systems have no locks, and no run can be going on those.
            return isinstance(error, BlockingIOError)
        finally:
            os.close(descriptor)
        return False

    def logs(self, trial: Trial) -> str:
        """The trial's logging folder, as text, which is much quicker than a `Path` over a whole run."""
        return trial.logging_dir.replace("${run_dir}", str(self.path))

    def result(self, trial: Trial, *, transcript: bool | int = True) -> TrialResult | None:
        """None unless the trial has finished under this plan."""
        result = read_result(self.logs(trial), transcript=transcript)
        if result and _is_current(result, trial):
            return result
        return None

    def workspace(self, trial: Trial, result: TrialResult) -> Path | None:
        """Where the kept workspace is now, even if the run directory has moved."""
        folder = Path(trial.artifacts_dir.replace("${run_dir}", str(self.path)), result.artifacts_subfolder)
        if result.sandbox_path and folder.is_dir():
            return folder
        return None


def _is_current(result: TrialResult, trial: Trial) -> bool:
    """Whether the result fits the plan. An interrupted resume can leave older results that are not regraded yet."""
    decision = reuse_decision(result, trial.cell)
    if decision == "regrade":
        return result.final_status.category in ("error", "ungraded") or result.evaluated_alone
    return decision == "keep"
