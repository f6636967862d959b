"""`run_limits`: what an agent may spend."""

from typing import Literal

from pydantic import Field

from coder_eval.spec.base import Spec

MAX_REPEATS = 99


class RunLimits(Spec):
    """Limits on one trial. Times are in seconds, and null removes a limit."""

    max_turns: int | None = Field(
        None, ge=1, description="The most model calls for each prompt, not counting sub-agents."
    )
    max_tool_calls: int | None = Field(
        None, ge=1, description="The most tool calls in the trial, not counting sub-agents."
    )
    expected_turns: int | None = Field(
        None,
        ge=1,
        description="The expected number of tool calls, plus one for the reply. It is reported, not enforced.",
    )
    expected_tool_calls: int | None = Field(
        None, ge=1, description="The expected number of tool calls. It is reported, not enforced."
    )
    turn_timeout: int | None = Field(None, ge=10, description="The time limit for one prompt.")
    task_timeout: int | None = Field(
        None, ge=30, description="The time limit for the agent and grading together, not counting set-up or judges."
    )
    stall_timeout: int | None = Field(
        180, ge=1, description="How long a tool call may stay unfinished while no command is running."
    )
    max_input_tokens: int | None = Field(None, ge=1, description="The most uncached input tokens.")
    max_output_tokens: int | None = Field(None, ge=1, description="The most output tokens.")
    max_total_tokens: int | None = Field(None, ge=1, description="The most input and output tokens together.")
    count_cached_input: bool = Field(False, description="Count cache reads as input.")
    count_cache_creation: bool = Field(False, description="Count cache writes as input.")
    max_usd: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="The most that the agent may spend, in US dollars."
    )
    stop_early: Literal[False] | None = Field(None, description="`false` turns off every criterion's `stop_early`.")
    stop_early_gate_threshold: float = Field(
        1.0,
        ge=0,
        le=1,
        description="After an early stop, the share of weight that must pass among the criteria with `stop_early`.",
    )
