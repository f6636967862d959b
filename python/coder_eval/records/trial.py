"""`task.json`: the result of one trial."""

from collections.abc import Mapping
from enum import StrEnum
from functools import cached_property
from typing import Literal

from attrs import Factory, frozen

from coder_eval.records.grades import CriterionResult
from coder_eval.records.setting import Setting
from coder_eval.records.transcript import Ending, Iteration
from coder_eval.records.usage import Usage
from coder_eval.records.version import FORMAT_VERSION


class Status(StrEnum):
    SUCCESS = "SUCCESS"
    FAILURE = "FAILURE"
    TIMEOUT = "TIMEOUT"
    MAX_TURNS_EXHAUSTED = "MAX_TURNS_EXHAUSTED"
    TOOL_CALLS_EXHAUSTED = "TOOL_CALLS_EXHAUSTED"
    TOKEN_BUDGET_EXCEEDED = "TOKEN_BUDGET_EXCEEDED"
    COST_BUDGET_EXCEEDED = "COST_BUDGET_EXCEEDED"
    ERROR = "ERROR"
    BUILD_FAILED = "BUILD_FAILED"
    NOT_GRADED = "NOT_GRADED"

    @cached_property
    def category(self) -> Literal["succeeded", "failed", "error", "ungraded"]:
        """Only `succeeded` and `failed` say anything about the agent."""
        if self is Status.SUCCESS:
            return "succeeded"
        if self is Status.NOT_GRADED:
            return "ungraded"
        if self in (Status.ERROR, Status.BUILD_FAILED):
            return "error"
        return "failed"


STALLED = "agent_stall"
"""The `error_category` of a stall: the one `ERROR` that counts as aborted, not as unscored."""


@frozen(kw_only=True)
class CommandResult:
    """A `pre_run` or `post_run` command."""

    command: str
    exit_code: int | None
    stdout: str = ""
    stderr: str = ""
    duration_seconds: float = 0.0
    error: str | None = None


@frozen(kw_only=True)
class FileChange:
    path: str
    kind: Literal["added", "modified", "deleted"]


@frozen(kw_only=True)
class IgnoredChange:
    """A change that counts only for a criterion that names it. A new folder stands for all that it holds."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    ignored_name: str
    """The name in the path that is ignored."""


@frozen(kw_only=True)
class ErrorDetails:
    error_category: str
    is_retryable: bool = False


@frozen(kw_only=True)
class EarlyStop:
    reason: Literal["criterion_passed", "criterion_failed", "decision_budget_exceeded"]
    deciding_criterion_type: str
    deciding_criterion_description: str
    tool_call_index: int
    gate_threshold: float


@frozen(kw_only=True)
class Dialog:
    stop_reason: str
    total_turns: int
    simulator_model: str
    simulator_usage: Usage | None = None


@frozen(kw_only=True)
class Redactions:
    """Which secret each `[redacted]` stands for, by digest, so that a regrade can see the work as it was."""

    transcript: Mapping[str, str] = Factory(dict)
    """The marks of the iterations, and of the paths that the result lists."""
    workspace: Mapping[str, str] = Factory(dict)
    originals: Mapping[str, str] = Factory(dict)
    """The marks of the files that `post_run` replaced."""


@frozen(kw_only=True)
class NetworkRefusal:
    """Requests to one host that the sandbox's network did not allow."""

    role: str
    """`agent` or `grader`."""
    host: str
    port: int
    count: int


@frozen(kw_only=True)
class TrialResult:
    """`task.json`: one task, variant and repeat."""

    format_version: int = FORMAT_VERSION
    task_id: str
    variant_id: str
    replicate_index: int
    task_description: str = ""
    final_status: Status
    ending: Ending | None = None
    """Why the agent stopped working on its last prompt. None if no agent was started."""
    crashed_earlier: bool = False
    """This is a rerun of a trial that crashed for no known cause, so a pass does not raise the lower bound."""
    weighted_score: float | None = None
    rewards: Mapping[str, float] | None = None
    """The rewards that Harbor would give the trial, if a Harbor verifier graded it."""
    success_criteria_results: tuple[CriterionResult, ...] = ()
    error_message: str | None = None
    error_details: ErrorDetails | None = None
    agent_type: str
    model_used: str | None = None
    skills_used: tuple[str, ...] = ()
    """The skills that a prompt or a call loaded, by their folders' names."""
    harness_version: str | None = None
    isolation: str | None = None
    agent_fingerprint: str = ""
    grading_fingerprint: str = ""
    setting: Setting | None = None
    """None in format version 1, and for work that no agent did."""
    reused_from: str | None = None
    """The run that this trial was taken from. That run paid for the agent."""
    regraded: bool = False
    """Graded after the fact, so the judges' spend is new even if the trial was reused."""
    sequential: bool = False
    """A run that stops once it is decided chose this trial, so intervals over it must allow for that stopping."""
    evaluated_alone: bool = False
    """`evaluate` graded this one trial by criteria that are not the plan's."""
    evidence_intact: bool = False
    """The agent's work can be restored from what was kept, so it can be graded again."""
    added_afterwards: tuple[str, ...] = ()
    """The paths in the kept workspace that `post_run` added, or in format version 1, graders too."""
    prepared_key: str | None = None
    """Names the cached state that `sandbox.prepare` made for the trial."""
    deleted_from_prepared: tuple[str, ...] | None = None
    """If it is set, only the changed files are kept. A regrade deletes these paths from the prepared state."""
    redactions: Redactions | None = None
    started_at: str = ""
    completed_at: str = ""
    duration_seconds: float = 0.0
    agent_seconds: float = 0.0
    """How much of `task_timeout` the agent used."""
    setup_ms: float | None = None
    grading_ms: float | None = None
    total_token_usage: Usage | None = None
    judge_usage: Usage | None = None
    simulation: Dialog | None = None
    early_stop: EarlyStop | None = None
    expected_turns: int | None = None
    expected_tool_calls: int | None = None
    expected_commands: int | None = None
    changes: tuple[FileChange, ...] = ()
    ignored_changes: tuple[IgnoredChange, ...] = ()
    agent_cwd: str | None = None
    """The workspace's path as the agent saw it, which is how its tool calls name files."""
    sandbox_path: str | None = None
    artifacts_subfolder: str = ""
    """Set when the trial's artifacts folder already held files, which are never replaced."""
    network_refusals: tuple[NetworkRefusal, ...] = ()
    pre_run_results: tuple[CommandResult, ...] = ()
    post_run_results: tuple[CommandResult, ...] = ()
    iteration_count: int = 0
    iterations: tuple[Iteration, ...] = ()

    @property
    def usages(self) -> tuple[Usage | None, ...]:
        """The usage of the agent, the judges and the simulator, whichever run paid."""
        simulator_usage = self.simulation.simulator_usage if self.simulation else None
        return self.total_token_usage, self.judge_usage, simulator_usage

    @property
    def spend(self) -> Usage | None:
        """What this run paid for the trial."""
        if self.reused_from:
            return self.judge_usage if self.regraded else None
        return Usage.total(self.usages)
