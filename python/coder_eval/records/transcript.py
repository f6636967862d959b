"""What the agent did with one prompt."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, Literal

from attrs import Factory, frozen

from coder_eval.records.usage import Usage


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
