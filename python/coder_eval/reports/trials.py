"""One flat record for each planned trial: all that reports keep of a `task.json`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from attrs import field, frozen

from coder_eval import plan
from coder_eval.records import (
    CriterionResult,
    EarlyStop,
    Ending,
    Setting,
    Status,
    TrialResult,
)
from coder_eval.rundir import RunDir

Outcome = Literal["passed", "failed", "unscored", "aborted", "pending"]
"""A trial is pending while a run that is still going has not finished it."""
Cells = dict[str, dict[str, list["TrialSummary"]]]
"""Trials by variant, then by task."""


@frozen(kw_only=True, eq=False)
class ResultRow:
    """A trial in `run.json` and in the CSV. Times in milliseconds and counts are summed over its iterations."""

    task_id: str
    variant_id: str
    replicate_index: int
    outcome: Outcome = "aborted"
    status: Status | None = None
    """None if the trial did not run; `run.json` leaves those out."""
    weighted_score: float | None = None
    duration: float = 0.0
    tags: tuple[str, ...]
    task_path: str
    model_used: str | None = None
    total_tokens: int | None = None
    total_cost_usd: float | None = None
    """What this run paid for agent, judges and simulator. A reused trial's agent is free."""
    error_message: str | None = None
    error_category: str | None = None
    post_failure_criteria: str | None = None
    """What the criteria that cost nothing found after a crash, a timeout or an exceeded budget."""
    input_tokens: int | None = None
    """Only the uncached input, so that this and the next three add up to `total_tokens`."""
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    agent_cost_usd: float | None = None
    """What the agent's work cost, whichever run paid for it."""
    judge_cost_usd: float | None = None
    simulator_cost_usd: float | None = None
    cost_complete: bool = True
    iteration_count: int = 0
    total_turns: int = 0
    visible_turns: int = 0
    has_final_reply: bool = False
    max_turns_exhausted: bool = False
    expected_turns_overage: tuple[int, int] | None = None
    expected_tool_calls_overage: tuple[int, int] | None = None
    actual_commands: int = 0
    """The agent's own tool calls, without its sub-agents'."""
    subagent_tool_calls: int = 0
    expected_commands: int | None = None
    commands_efficiency: float | None = None
    stopped_early: bool = False
    early_stop_reason: str | None = None
    setup_ms: float | None = None
    startup_ms: float | None = None
    generation_ms: float | None = None
    tool_ms: float | None = None
    throttled_ms: float | None = None
    """Waiting for the provider's limits and failures. It is in `agent_wall_ms`, and in none of the phases."""
    teardown_ms: float | None = None
    agent_wall_ms: float | None = None
    grading_ms: float | None = None
    isolation: str | None = None
    refused_hosts: tuple[str, ...] = ()
    reused_from: str | None = None
    started_at: str | None = None
    ending: Ending | None = None
    """Why the agent stopped. None if no agent was started."""
    crashed_earlier: bool = False
    """A rerun of a trial that crashed for no known cause. It counts as a failure in the lower bound."""


@frozen(kw_only=True, eq=False)
class TrialSummary(ResultRow):
    """A planned trial and what came of it. `result()` reads the whole record."""

    run: RunDir = field(repr=False)
    planned: plan.Trial = field(repr=False)
    criteria: tuple[CriterionResult, ...] = ()
    """Long details and findings are cut."""
    agent_cost_complete: bool = True
    completed_at: str | None = None
    question: str | None = None
    """What the agent asked at the end."""
    failed_post_runs: tuple[str, ...] = ()
    tests_touched: tuple[str, ...] = ()
    suspect_code: tuple[str, ...] = ()
    early_stop: EarlyStop | None = None
    sequential: bool = False
    harness_version: str | None = None
    setting: Setting | None = field(default=None, repr=False)
    skills_given: tuple[str, ...] = ()
    skills_used: tuple[str, ...] = ()
    undescribed_skills: tuple[str, ...] = ()
    """The skills that the model could have chosen, but whose whole description it was not shown."""
    abridged: bool = False
    """The whole record has more to show than this summary."""

    @property
    def folder(self) -> Path:
        return Path(self.run.logs(self.planned))

    @property
    def name(self) -> str:
        return f"{self.variant_id}/{self.task_id}/{self.replicate_index:02}"

    @property
    def final_status(self) -> Status | None:
        """`status` under its name in `task.json`, so that one function judges both records."""
        return self.status

    @property
    def success_criteria_results(self) -> tuple[CriterionResult, ...]:
        """`criteria` under its name in `task.json`."""
        return self.criteria

    @property
    def scored(self) -> bool:
        return self.outcome in ("passed", "failed")

    @property
    def score(self) -> float | None:
        """The score as it counts in means. A failure that was never graded is 0, and a fault has no score."""
        if not self.scored:
            return None
        if self.weighted_score is not None:
            return self.weighted_score
        return 1.0 if self.outcome == "passed" else 0.0

    @property
    def working_seconds(self) -> float | None:
        """The agent's time, without the waiting that a throttled provider caused."""
        if self.agent_wall_ms is None:
            return None
        return max(self.agent_wall_ms - (self.throttled_ms or 0), 0) / 1000

    @property
    def asked_unexpectedly(self) -> bool:
        if not self.question:
            return False
        return not self.run.plan.written(self.planned.cell).get("may_ask")

    @property
    def missed(self) -> list[CriterionResult]:
        """The required criteria that were evaluated and did not pass."""
        missed = []
        for criterion in self.criteria:
            if criterion.gating and criterion.evaluation_status == "evaluated" and not criterion.passed:
                missed.append(criterion)
        return missed

    def result(self, *, transcript: bool | int = True) -> TrialResult | None:
        return self.run.result(self.planned, transcript=transcript)


def by_cell(trials: Iterable[TrialSummary]) -> Cells:
    cells: Cells = {}
    for trial in trials:
        tasks = cells.setdefault(trial.variant_id, {})
        tasks.setdefault(trial.task_id, []).append(trial)
    return cells


def known_sum(values: Iterable[float | None]) -> float | None:
    """The sum of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None
