"""What a trial leaves behind: the contents of `task.json`, and of a run's `execution.json`."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

from attrs import Factory, field, frozen

FORMAT_VERSION = 2


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="microseconds")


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


class Ending(StrEnum):
    """Why the agent stopped working on a prompt."""

    COMPLETED = "completed"
    QUESTION = "question"
    REFUSAL = "refusal"
    CONTEXT_OVERFLOW = "context_overflow"
    OUTPUT_LIMIT = "output_limit"
    OUT_OF_MEMORY = "out_of_memory"
    DISK_LIMIT = "disk_limit"
    CRASH = "crash"
    EARLY_STOP = "early_stop"
    MAX_TURNS = "max_turns"
    MAX_TOOL_CALLS = "max_tool_calls"
    TOKEN_BUDGET = "token_budget"
    COST_BUDGET = "cost_budget"
    TIMEOUT = "timeout"
    STALL = "stall"
    ERROR = "error"


STALLED = "agent_stall"
"""The `error_category` of a stall: the one `ERROR` that counts as aborted, not as unscored."""


@frozen(kw_only=True)
class Usage:
    """Four buckets that do not overlap. An unknown cost is None, never 0."""

    uncached_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    input_tokens: int = field(init=False)
    total_cost_usd: float | None = None
    cost_complete: bool = True

    @input_tokens.default
    def _all_input(self) -> int:
        return self.uncached_input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @staticmethod
    def total(parts: Iterable["Usage | None"]) -> "Usage | None":
        known = [part for part in parts if part]
        if not known:
            return None
        costs = [part.total_cost_usd for part in known if part.total_cost_usd is not None]
        return Usage(
            uncached_input_tokens=sum(part.uncached_input_tokens for part in known),
            cache_creation_input_tokens=sum(part.cache_creation_input_tokens for part in known),
            cache_read_input_tokens=sum(part.cache_read_input_tokens for part in known),
            output_tokens=sum(part.output_tokens for part in known),
            total_cost_usd=sum(costs) if costs else None,
            cost_complete=all(part.cost_complete for part in known),
        )


def dollars(*parts: Usage | None) -> float:
    """As much of the cost of these parts as is known."""
    return sum(part.total_cost_usd or 0.0 for part in parts if part)


@frozen(kw_only=True)
class ToolCall:
    """One call, under canonical names. Times in milliseconds count from the start of the turn."""

    tool_name: str
    parameters: Mapping[str, Any]
    result_status: Literal["success", "error", "unknown"]
    tool_id: str = ""
    result_summary: str | None = None
    sequence_number: int = 0
    assistant_turn_index: int | None = None
    parent_tool_id: str | None = None
    started_ms: float | None = None
    duration_ms: float | None = None


@frozen(kw_only=True)
class Message:
    """Text from the model. `calls_before` places it among the turn's tool calls."""

    kind: Literal["text", "thinking"]
    text: str
    calls_before: int = 0
    assistant_turn_index: int | None = None
    parent_tool_id: str | None = None


@frozen(kw_only=True)
class Timing:
    """Where a turn's wall time went. The first four add up to it; what is unmeasured is None."""

    startup_ms: float | None = None
    generation_ms: float | None = None
    tool_ms: float | None = None
    teardown_ms: float | None = None
    throttled_ms: float | None = None


Shown = Literal["description", "cut_description", "name", "nothing"]


@frozen(kw_only=True)
class SkillRecord:
    """A skill that a plugin or the workspace gave the agent."""

    name: str
    """The name of its folder."""
    alias: str | None = None
    """The name in its front matter, if that is another."""
    shown: Shown | None = None
    """How much of it the model was shown in the list of skills. None if the requests did not pass the gateway."""
    explicit_only: bool = False
    """Its author keeps it from the model, so that only a prompt can load it."""
    loaded_by_prompt: bool = False
    """The prompt called it, as with `/name` or `$name`."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.alias) if self.alias else (self.name,)


@frozen(kw_only=True)
class Iteration:
    """One process of the agent, working on one prompt. An attempt that crashed and was retried is one too."""

    iteration: int
    user_input: str
    agent_output: str = ""
    ending: Ending = Ending.COMPLETED
    crashed: bool = False
    crash_reason: str | None = None
    error_category: str | None = None
    exit_code: int | None = None
    question: str | None = None
    timestamp: str = ""
    duration_seconds: float = 0.0
    timing: Timing = Timing()
    model_used: str | None = None
    harness_version: str | None = None
    """The version that the agent gave for itself, if its stream has one."""
    assistant_turn_count: int = 0
    token_usage: Usage | None = None
    usage_source: Literal["stream", "gateway"] = "stream"
    usage_by_model: Mapping[str, Usage] = Factory(dict)
    side_request_usage: Usage | None = None
    tool_calls: int = 0
    failed_tool_calls: int = 0
    subagent_tool_calls: int = 0
    blocked_tool_calls: int = 0
    skills_offered: tuple[str, ...] | None = None
    """The skills that the harness says it has loaded. `skills` tells what the model was shown of them."""
    skills: tuple[SkillRecord, ...] = ()
    stream_anomalies: Mapping[str, int] = Factory(dict)
    # In a live trial these two stay in the Rust core, and make objects only for those who index them.
    commands: Sequence[ToolCall] = ()
    messages: Sequence[Message] = ()


@frozen(kw_only=True)
class Part:
    """One of the things that a criterion checked, such as a test."""

    name: str
    passed: bool
    details: str | None = None
    kind: str | None = None
    """Its sort, in the criterion's own terms. A test is `fail_to_pass` or `pass_to_pass`."""


@frozen(kw_only=True)
class CriterionResult:
    criterion_type: str
    description: str
    score: float | None
    pass_threshold: float
    weight: float = 1.0
    gating: bool = True
    evaluation_status: Literal["evaluated", "evaluated_post_failure", "not_evaluated"] = "evaluated"
    details: str | None = None
    error: str | None = None
    step: int | None = None
    result_kind: Literal["basic", "classification", "judge"] = "basic"
    observed_label: str | None = None
    expected_label: str | None = None
    findings: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()
    touched: tuple[str, ...] = ()
    """The tests, and the test runner's files, that the agent changed."""
    suspect: tuple[str, ...] = ()
    """Signs that the agent's code tampers with the test runner or forges its report."""
    rewards: Mapping[str, float] | None = None
    """All that a Harbor verifier wrote, by name."""
    token_usage: Usage | None = None
    judge_fingerprint: str | None = None
    """A digest of all that a judge was shown and asked. A regrade that would ask the same keeps this verdict."""
    transcript_path: str | None = field(default=None)

    @transcript_path.validator
    def _stays_in_the_trials_folder(self, _: object, path: str | None) -> None:
        if path and (path.startswith("/") or ".." in path.split("/")):
            raise ValueError(f"the transcript {path} is outside the trial's folder")

    @property
    def passed(self) -> bool:
        return self.score is not None and self.score >= self.pass_threshold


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
class HalfSetting:
    """What only the machine knows about one half of a trial. Reuse compares it whole."""

    isolation: str = ""
    network_unenforced: bool = False
    """The task's network is limited, and this isolation can block only a part of the rest."""
    image: str | None = None
    models: tuple[str, ...] = ()
    """Each model as it was resolved, with the address that its requests went to."""
    versions: Mapping[str, str | None] = Factory(dict)
    """The version of each agent CLI, by agent type."""
    variables: Mapping[str, str] = Factory(dict)
    """A digest of the value of each variable that its commands were given."""
    files: Mapping[str, str] = Factory(dict)
    """A digest of each granted path, and of the programs that no version number describes."""


@frozen(kw_only=True)
class Setting:
    """What the plan cannot know about a trial."""

    agent: HalfSetting = HalfSetting()
    grading: HalfSetting = HalfSetting()


@frozen(kw_only=True)
class Redactions:
    """Which secret each `[redacted]` stands for, by digest, so that a regrade can see the work as it was."""

    transcript: Mapping[str, str] = Factory(dict)
    """Of the iterations, and of the paths that the result lists."""
    workspace: Mapping[str, str] = Factory(dict)
    originals: Mapping[str, str] = Factory(dict)
    """Of the files that `post_run` replaced."""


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
    """The run that this trial was taken from. Its agent's spend is that run's, and adds nothing to this one's."""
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
    """If it is set, only the agent's changes are kept. Its work is the prepared state without these, plus those."""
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
        """Of the agent, the judges and the simulator, whichever run paid."""
        simulator_usage = self.simulation.simulator_usage if self.simulation else None
        return self.total_token_usage, self.judge_usage, simulator_usage

    @property
    def spend(self) -> Usage | None:
        """What this run paid for the trial."""
        if self.reused_from:
            return self.judge_usage if self.regraded else None
        return Usage.total(self.usages)


@frozen(kw_only=True)
class Execution:
    """`execution.json`: what only the executor knows of a run. It spans every resume."""

    format_version: int = FORMAT_VERSION
    start_time: str
    end_time: str | None = None
    total_duration_seconds: float = 0.0
    max_parallel: int = 1
    graded: bool = True
    shard: tuple[int, int] | None = None
    shard_group: str | None = None
    """The id that the shards of one run share, if their environment gave one."""
    reuse: str | None = None
    """Where `--reuse` led, from this directory: `runs/latest` leads elsewhere by the time of a resume."""
    replay: str | None = None
    """Where `--replay` led, from this directory."""
    not_needed: tuple[str, ...] = ()
    """The names of the trials that a run that stops once it is decided has not asked for."""
    stop_reason: str | None = None
    """Why some trials did not run: an interrupt, the spending cap, a full disk or a broken provider."""
    environment_info: Mapping[str, Any] = Factory(dict)

    def __attrs_post_init__(self) -> None:
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            raise ValueError(f"there is no shard {self.shard[0]} of {self.shard[1]}")
