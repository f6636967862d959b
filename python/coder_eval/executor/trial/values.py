"""The values that pass between the stages of a trial. Each is frozen, and made by one stage."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from attrs import Factory, field, frozen

from coder_eval.criteria.base import Controls, Criterion, Verdict
from coder_eval.errors import Aborted, Fault, is_disk_full
from coder_eval.executor.trial.refusals import RefusalLog
from coder_eval.executor.trial.replay import Replay
from coder_eval.outcomes import ENDINGS, HARBOR_ENDINGS, EndingPolicy
from coder_eval.plan import Trial
from coder_eval.providers.context import Providers
from coder_eval.records import (
    CommandResult,
    CriterionResult,
    Dialog,
    EarlyStop,
    Ending,
    FileChange,
    IgnoredChange,
    Iteration,
    Redactions,
    Setting,
    Usage,
    now,
)
from coder_eval.sandboxes.base import Box, Site
from coder_eval.task import Task

Stage = int | None
"""Which criteria are meant: those of the step with this index, or `FINAL`."""

FINAL = None
"""The task's own criteria, which are graded at the end."""


class ControlsOfTrial(Controls, Protocol):
    async def take_inputs(self) -> None:
        """Makes sure that the task's templates are at hand, which a regrade otherwise does without."""

    async def save_start(self, box: Box) -> None:
        """Is called once `pre_run` has prepared the workspace, if the task has any."""

    async def rebuild_start(self, box: Box) -> None:
        """Gives `start` to a box that holds work which was done elsewhere."""


@frozen(kw_only=True)
class TrialSetup:
    """All that is known about a trial before it starts."""

    trial: Trial
    task: Task
    """Its paths lead into the run's snapshot."""
    setting: Setting
    site: Site
    providers: Providers
    """Its `secrets` are this trial's own."""
    logs: Path
    artifacts: Path
    graded: bool = True
    replay: Replay | None = None
    earlier_verdicts: Mapping[str, CriterionResult] = Factory(dict)
    """In a regrade, the judges' results from the last grading, by their fingerprints."""
    controls: ControlsOfTrial | None = None
    """None in the set-up of a control itself."""
    refusals: RefusalLog = Factory(RefusalLog)
    """It fills as the trial goes on."""
    started_at: str = Factory(now)
    started: float = Factory(time.monotonic)

    @property
    def stages(self) -> list[Stage]:
        return [*range(len(self.task.steps)), FINAL]

    def criteria(self, stage: Stage) -> Sequence[Criterion]:
        if stage is None:
            return self.task.success_criteria
        return self.task.steps[stage].success_criteria

    @property
    def needs_starting_state(self) -> bool:
        criteria = [each for stage in self.stages for each in self.criteria(stage)]
        if self.task.sandbox.prepare and any(each.runs_commands for each in criteria):
            return True  # Their commands get the prepared dependencies back.
        return any(each.needs_starting_state for each in criteria)

    def seconds_left(self, agent_seconds: float) -> float | None:
        """What remains of `task_timeout`."""
        timeout = self.task.run_limits.task_timeout
        return None if timeout is None else max(timeout - agent_seconds, 0.0)


@frozen(kw_only=True)
class Grades:
    """What came of one stage's criteria."""

    results: tuple[CriterionResult, ...] = ()
    """One for each criterion, or none if the stage was not graded."""
    fault: Fault | None = None
    timed_out: bool = False
    unearned: str | None = None
    """Why the trial fails although these criteria are met."""
    judge_usage: Usage | None = None
    duration_ms: float | None = None
    outcomes: Mapping[int, Verdict | Fault] = field(factory=dict, repr=False)
    """What the checks gave, by index, with nothing redacted."""


@frozen(kw_only=True)
class AgentWork:
    """What the agent did. Its files are in the sandbox's workspace."""

    began: bool = False
    """False if set-up failed, so that there is nothing to grade."""
    cwd: Path | None = None
    """The workspace's path as the agent saw it."""
    iterations: Sequence[Iteration] = ()
    changes: tuple[FileChange, ...] = ()
    ignored_changes: tuple[IgnoredChange, ...] = ()
    grades: Mapping[Stage, Grades] = Factory(dict)
    """The grading that was done between prompts."""
    fault: Fault | None = None
    """Why the work says nothing about the agent."""
    early_stop: EarlyStop | None = None
    dialog: Dialog | None = None
    pre_run: tuple[CommandResult, ...] = ()
    agent_seconds: float = 0.0
    """Waiting for a throttled provider, a judge or the simulator is not the agent's time."""
    setup_ms: float | None = None
    stderr: str = ""
    """What the agent's last process wrote there. It is not redacted, and is never stored."""
    follows_harbor: bool = False
    """A Harbor verifier grades it, so its ending means what it would in Harbor."""

    @property
    def ending(self) -> Ending:
        return self.iterations[-1].ending if self.iterations else Ending.COMPLETED

    @property
    def policy(self) -> EndingPolicy:
        endings = HARBOR_ENDINGS if self.follows_harbor else ENDINGS
        return endings[self.ending]

    @property
    def final_grades(self) -> Grades | None:
        """A simulated dialog that stops once the criteria pass has graded its last turn already."""
        return self.grades.get(FINAL)

    @property
    def is_broken(self) -> bool:
        """Whether a fault, or a timeout in its grading, cut the work short. Grading it again would not mend that."""
        return self.fault is not None or any(each.fault or each.timed_out for each in self.grades.values())

    @property
    def has_failed(self) -> bool:
        """Whether the trial can no longer pass, so that criteria can only show what was achieved."""
        return self.is_broken or not self.policy.can_pass


@frozen(kw_only=True)
class KeptWork:
    """What is left of the workspace after the trial."""

    folder: Path | None = None
    can_be_regraded: bool = False
    added_by_post_run: tuple[str, ...] = ()
    redactions: Redactions | None = None
    prepared_key: str | None = None
    deleted_from_prepared: tuple[str, ...] | None = None


def as_fault(error: Exception) -> Fault:
    """A plugin's bug, or ours, must not take the other trials with it. What stops the whole run is raised again."""
    if isinstance(error, Aborted) or is_disk_full(error):
        raise error
    if isinstance(error, Fault):
        return error
    return Fault("unknown", f"{type(error).__name__}: {error}")
