"""A trial in progress: what is known so far, and what that comes to."""

import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from attrs import Factory, define, evolve, field

from coder_eval.criteria.base import Criterion, Evidence
from coder_eval.criteria.grader import gate_holds, grade, not_evaluated, weighted_score
from coder_eval.errors import Fault
from coder_eval.executor.folders import note_spend
from coder_eval.executor.job import Job
from coder_eval.executor.replay import Recorded
from coder_eval.executor.station import Station
from coder_eval.records import (
    STALLED,
    CommandResult,
    CriterionResult,
    Dialog,
    EarlyStop,
    Ending,
    ErrorDetails,
    FileChange,
    Iteration,
    Status,
    TrialResult,
    Usage,
    now,
)
from coder_eval.rundir import DIFF
from coder_eval.sandboxes.base import Box, Site
from coder_eval.sandboxes.workspace.changes import Baseline
from coder_eval.task import Task

CUT_SHORT = {
    Ending.TIMEOUT: Status.TIMEOUT,
    Ending.TOKEN_BUDGET: Status.TOKEN_BUDGET_EXCEEDED,
    Ending.COST_BUDGET: Status.COST_BUDGET_EXCEEDED,
}
"""The agent's own doing, and a failure whatever it had achieved."""

CAPPED = {Ending.MAX_TURNS: Status.MAX_TURNS_EXHAUSTED, Ending.MAX_TOOL_CALLS: Status.TOOL_CALLS_EXHAUSTED}
"""The work is graded as usual, and a failure gets this name."""


@define
class Attempt:
    job: Job
    task: Task
    station: Station
    logs: Path
    recorded: Recorded | None = None
    """What this trial replays."""
    iterations: Sequence[Iteration] = ()
    baseline: Baseline | None = None
    changes: tuple[FileChange, ...] = ()
    agent_cwd: Path | None = None
    early_stop: EarlyStop | None = None
    dialog: Dialog | None = None
    fault: Fault | None = None
    answer_follows: bool = False
    """The user has more to say, so a question from the agent is no dead end."""
    grading_timed_out: bool = False
    graded: dict[int | None, Sequence[CriterionResult]] = Factory(dict)
    """By step; the task's own criteria are under None."""
    judge_requests: list[Usage] = Factory(list)
    simulator_requests: list[Usage] = Factory(list)
    pre_run: list[CommandResult] = Factory(list)
    post_run: list[CommandResult] = Factory(list)
    agent_seconds: float = 0.0
    setup_ms: float | None = None
    grading_ms: float | None = None
    started_at: str = field(factory=now)
    started: float = field(factory=time.monotonic)

    def open_box(self, **site: Any) -> AbstractAsyncContextManager[Box]:
        return self.station.driver(self.task.sandbox).open(self.task.sandbox, evolve(self.site, **site))

    @cached_property
    def site(self) -> Site:
        snapshot = self.station.snapshot
        return Site(
            task_dir=snapshot.task_dir(self.job.trial.cell), reference=snapshot.reference_dir(self.task.reference)
        )

    @property
    def ending(self) -> Ending:
        return self.iterations[-1].ending if self.iterations else Ending.COMPLETED

    @property
    def seconds_left(self) -> float | None:
        """Of `task_timeout`. Waiting for a throttled provider, a judge or the simulator is not the agent's time."""
        if self.task.run_limits.task_timeout is None:
            return None
        return max(self.task.run_limits.task_timeout - self.agent_seconds, 0.0)

    @property
    def spend(self) -> Usage | None:
        """What this job has paid. In a regrade, the iterations were paid for before."""
        agents = [turn.token_usage for turn in self.iterations] if self.job.action == "run" else []
        return Usage.total([*agents, *self.judge_requests, *self.simulator_requests])

    def paid(self, requests: list[Usage], usage: Usage) -> None:
        """For a judge's or the simulator's request."""
        requests.append(usage)
        if self.job.action == "run":
            note_spend(self.logs, usage)

    def blame(self) -> Fault | None:
        """What, if anything, makes this trial say nothing about the agent."""
        if self.fault or not self.iterations:
            return self.fault
        last = self.iterations[-1]
        if last.ending in (Ending.ERROR, Ending.STALL):
            category = STALLED if last.ending is Ending.STALL else last.error_category or "agent_crash"
            return Fault(category, last.crash_reason or "the agent failed")
        if last.ending is Ending.QUESTION and not (self.task.may_ask or self.answer_follows):
            return Fault("agent_question", f"the agent asked, and the task has no `may_ask: true`: {last.question}")
        return None

    @property
    def interrupted(self) -> bool:
        """Whether the outcome is settled already, so that criteria only show what was achieved."""
        return self.ending in CUT_SHORT or self.grading_timed_out or self.blame() is not None

    def criteria(self, step: int | None) -> Sequence[Criterion]:
        return self.task.success_criteria if step is None else self.task.steps[step].success_criteria

    async def note_changes(self) -> bool:
        """Compares the workspace with how the agent found it, and says whether it differs."""
        if self.baseline:
            self.changes = await self.baseline.compare(self.logs / DIFF, self.station.providers.secrets)
        return bool(self.changes)

    async def grade(self, box: Box, step: int | None = None) -> None:
        if not self.station.options.graded:
            return
        began, settled, site = time.monotonic(), self.interrupted, self.site
        evidence = Evidence(
            box=box,
            project=self.station.host.project,
            sandbox=self.task.sandbox,
            iterations=self.iterations,
            changes=self.changes,
            agent_cwd=self.agent_cwd or box.cwd,
            task_dir=site.task_dir or box.workspace,
            reference=site.reference,
            agent_ignore_patterns=self.task.agent.ignore_patterns,
            checker_context=self.task.checker_context,
            providers=self.station.providers,
            log_dir=self.logs,
            open_box=self.station.driver(self.task.sandbox).open,
            harness_version=self.job.setting.versions.get,
            spent=partial(self.paid, self.judge_requests),
        )
        judged = self.recorded.verdicts(step) if self.recorded else {}
        grading = await grade(
            self.criteria(step), evidence, post_failure=settled, step=step, timeout=self.seconds_left, judged=judged
        )
        self.graded[step] = grading.results
        self.grading_ms = (self.grading_ms or 0) + (time.monotonic() - began) * 1000
        if not settled:
            self.fault, self.grading_timed_out = grading.fault, grading.timed_out

    def passes(self) -> bool:
        """A step that was never reached fails, if anything in it gates."""
        return all(
            gate_holds(self.criteria(step), self.graded[step], self.early_stop if step is None else None)
            if step in self.graded
            else not any(criterion.gating for criterion in self.criteria(step))
            for step in self._stages
        )

    @property
    def _stages(self) -> list[int | None]:
        return [*range(len(self.task.steps)), None]

    def _outcome(self) -> tuple[Status, str | None]:
        if fault := self.blame():
            return Status.BUILD_FAILED if fault.category == "image_build_error" else Status.ERROR, str(fault)
        if self.grading_timed_out:
            return Status.TIMEOUT, f"task_timeout ({self.task.run_limits.task_timeout} s) ran out during grading"
        if self.ending in CUT_SHORT:
            return CUT_SHORT[self.ending], self.iterations[-1].crash_reason or f"stopped by its {self.ending}"
        if not self.station.options.graded:
            return Status.NOT_GRADED, None
        return Status.SUCCESS if self.passes() else CAPPED.get(self.ending, Status.FAILURE), None

    def result(self) -> TrialResult:
        task, trial, fault = self.task, self.job.trial, self.blame()
        status, message = self._outcome()
        results = tuple(
            result
            for step in (self._stages if self.station.options.graded else ())
            for result in self.graded.get(step) or not_evaluated(self.criteria(step), step)
        )
        return TrialResult(
            task_id=task.task_id,
            variant_id=trial.cell.variant_id,
            replicate_index=trial.repeat,
            task_description=task.description,
            final_status=status,
            weighted_score=None if fault else weighted_score(results),
            success_criteria_results=results,
            error_message=message and self.station.redact(message),
            error_details=ErrorDetails(error_category=fault.category, is_retryable=fault.retryable) if fault else None,
            agent_type=task.agent.type,
            model_used=next((turn.model_used for turn in self.iterations if turn.model_used), task.agent.model),
            harness_version=self.job.setting.versions.get(task.agent.type),
            isolation=self.job.setting.isolation,
            agent_fingerprint=trial.cell.agent_fingerprint,
            grading_fingerprint=trial.cell.grading_fingerprint,
            started_at=self.started_at,
            completed_at=now(),
            duration_seconds=time.monotonic() - self.started,
            agent_seconds=self.agent_seconds,
            setup_ms=self.setup_ms,
            grading_ms=self.grading_ms,
            total_token_usage=Usage.total(turn.token_usage for turn in self.iterations),
            judge_usage=Usage.total(self.judge_requests),
            simulation=self.dialog,
            early_stop=self.early_stop,
            expected_turns=task.run_limits.expected_turns,
            expected_tool_calls=task.run_limits.expected_tool_calls,
            expected_commands=task.expected_commands,
            changes=self.changes,
            agent_cwd=str(self.agent_cwd) if self.agent_cwd else None,
            pre_run_results=tuple(self.pre_run),
            post_run_results=tuple(self.post_run),
            iteration_count=max((turn.iteration for turn in self.iterations), default=0),
            iterations=tuple(self.iterations),
        )
