"""Ends a turn once its armed criteria have decided the trial."""

from collections.abc import Iterable, Sequence
from typing import Literal

from attrs import Factory, define, frozen
from pydantic import Field

from coder_eval.criteria.base import Criterion, Inspection
from coder_eval.harnesses.contract import WRITING_TOOLS
from coder_eval.harnesses.skill_use import call_uses
from coder_eval.records import EarlyStop, SkillRecord, ToolCall
from coder_eval.spec.base import Spec
from coder_eval.spec.limits import RunLimits

_ROUNDING = 1e-12

_StopReason = Literal["criterion_passed", "criterion_failed", "decision_budget_exceeded"]


class StopEarly(Spec):
    """Stops the agent once this criterion has decided the trial. Write `{}` for the defaults."""

    on_pass: Literal["continue", "stop"] = Field(
        "continue", description="`stop` also stops the agent when this criterion passes, not only when it fails."
    )
    decide_within: int | None = Field(
        None, ge=1, description="The criterion fails unless it passes within this many tool calls."
    )
    settle_within: int | None = Field(
        None,
        ge=1,
        description="Decide the criterion this many calls after the agent first loads a skill or writes a file.",
    )


@frozen
class DecidingCount:
    """After this many matching calls, a criterion has an outcome that no later call can undo."""

    matches: int
    outcome: Literal["passed", "failed"]


class CallCounter(Inspection):
    """A criterion that counts matching tool calls, and so can be decided while the agent runs."""

    needs_agent = True

    stop_early: StopEarly | None = Field(None, description="Stop the agent once the trial is decided.")

    @property
    def armed(self) -> bool:
        return self.stop_early is not None

    def matches_prompt(self, skills: Sequence[SkillRecord]) -> bool:
        """The prompt has done what a matching call would do, by loading one of the turn's skills."""
        return False

    def matches_so_far(self, call: ToolCall, skills: Sequence[SkillRecord]) -> bool:
        """The call, which may still be running, will match however it ends.

        This runs on the event loop, so it raises `TimeoutError` where it would be slow.
        """
        raise TypeError(f"{type(self).__name__} defines no match")

    def deciding_count(self) -> DecidingCount | None:
        return None


@define
class _Approach:
    """Notices when the agent has chosen how to work. While it only looks around, it may still load any skill."""

    loaded_skill_at: int | None = None
    wrote_at: int | None = None

    def see(self, call: ToolCall, number: int, skills: Sequence[SkillRecord]) -> None:
        if call.result_status == "unknown":
            return
        if call.tool_name in WRITING_TOOLS:
            self.wrote_at = self.wrote_at or number
        elif any(call_uses(call, skill.names) for skill in skills):
            self.loaded_skill_at = self.loaded_skill_at or number

    def is_settled(self, calls: int, within: int) -> bool:
        """One skill may send the agent to another, and an agent may recall a skill just after it has begun."""
        if self.loaded_skill_at and self.wrote_at and self.wrote_at > self.loaded_skill_at:
            return True
        last_choice = max(self.loaded_skill_at or 0, self.wrote_at or 0)
        return bool(last_choice) and calls >= last_choice + within


@define
class _Armed:
    """What is known so far about one armed criterion."""

    criterion: CallCounter
    rule: StopEarly
    deciding: DecidingCount | None
    state: Literal["undecided", "passed", "failed", "late"] = "undecided"
    matched_calls: set[int] = Factory(set)
    skills: Sequence[SkillRecord] = ()

    @property
    def can_pass(self) -> bool:
        return self.deciding is not None and self.deciding.outcome == "passed"

    @property
    def has_failed(self) -> bool:
        return self.state in ("failed", "late")

    @property
    def may_still_pass(self) -> bool:
        return self.can_pass and self.state == "undecided"

    @property
    def stops_on_pass(self) -> bool:
        can_be_known = self.can_pass or self.rule.settle_within is not None
        return can_be_known and self.rule.on_pass == "stop"

    def see_skills(self, skills: Sequence[SkillRecord], calls_before: int) -> None:
        self.skills = skills
        if self.state == "undecided" and self.deciding and self.criterion.matches_prompt(skills):
            self.matched_calls.add(calls_before)
            self.state = self.deciding.outcome

    def see(self, call: ToolCall, number: int, ended_up_to: int) -> None:
        if self.state != "undecided" or self.deciding is None:
            return
        deadline = self.rule.decide_within if self.can_pass else None
        in_time = deadline is None or number <= deadline
        if in_time and self.criterion.matches_so_far(call, self.skills):
            self.matched_calls.add(number)
        if len(self.matched_calls) >= self.deciding.matches:
            self.state = self.deciding.outcome
        elif deadline is not None and ended_up_to >= deadline:
            self.state = "late"

    def settle(self, approach: _Approach, calls: int) -> None:
        """Decides the criterion from the calls so far, once the agent has chosen its approach."""
        within = self.rule.settle_within
        if self.state != "undecided" or self.deciding is None or within is None:
            return
        if approach.is_settled(calls, within):
            self.state = "late" if self.can_pass else "passed"
            self.matched_calls.add(calls)


def holds_enough(part: Iterable[Criterion], whole: Iterable[Criterion], threshold: float) -> bool:
    """Whether `part` has at least this share of the weight of `whole`, rounding aside."""
    part_weight = sum(criterion.weight for criterion in part)
    whole_weight = sum(criterion.weight for criterion in whole)
    return part_weight >= threshold * whole_weight * (1 - _ROUNDING)


class Watcher:
    """Sees each main-thread call as it starts and as it ends, and says when to stop. Calls are numbered from 1."""

    def __init__(self, criteria: Sequence[Criterion], limits: RunLimits) -> None:
        self.stop: EarlyStop | None = None
        self._threshold = limits.stop_early_gate_threshold
        self._calls_started = 0
        self._open_calls: dict[tuple[str, int], int] = {}
        self._armed: list[_Armed] = []
        self._approach = _Approach()
        self._skills: Sequence[SkillRecord] = ()
        if limits.stop_early is False:
            return
        for criterion in criteria:
            if isinstance(criterion, CallCounter) and criterion.stop_early:
                self._armed.append(_Armed(criterion, criterion.stop_early, criterion.deciding_count()))

    def __call__(self, call: ToolCall) -> bool:
        if self.stop:
            return True
        if not self._armed:
            return False
        number = self._number_of(call)
        oldest_open = next(iter(self._open_calls.values()), self._calls_started + 1)
        try:
            for armed in self._armed:
                armed.see(call, number, ended_up_to=oldest_open - 1)
        except TimeoutError:
            # Stopping early only saves time. Without it, the agent finishes and is graded in full.
            self._armed = []
            return False
        self._settle(call, number)
        self.stop = self._stop_for_failure(number) or self._stop_for_pass(number)
        return self.stop is not None

    def see_skills(self, skills: Sequence[SkillRecord]) -> None:
        """Learns, before a turn starts, which skills it has and which of them its prompt loads."""
        self._skills = skills
        for armed in self._armed:
            armed.see_skills(skills, self._calls_started)

    def _settle(self, call: ToolCall, number: int) -> None:
        if not any(armed.rule.settle_within for armed in self._armed):
            return
        self._approach.see(call, number, self._skills)
        # A call that is still running may be the one that decides.
        if not self._open_calls:
            for armed in self._armed:
                armed.settle(self._approach, self._calls_started)

    def _number_of(self, call: ToolCall) -> int:
        key = (call.tool_id, call.sequence_number)
        if key not in self._open_calls:
            self._calls_started += 1
            self._open_calls[key] = self._calls_started
        if call.result_status == "unknown":
            return self._open_calls[key]
        return self._open_calls.pop(key)

    def _stop_for_failure(self, number: int) -> EarlyStop | None:
        failures = [armed for armed in self._armed if armed.has_failed]
        if not failures or any(armed.may_still_pass for armed in self._armed):
            return None
        others = [armed for armed in self._armed if not armed.has_failed]
        if self._weighs_enough(others, self._armed):
            return None
        for armed in failures:
            if armed.state == "failed":
                return self._early_stop("criterion_failed", armed, number)
        return self._early_stop("decision_budget_exceeded", failures[0], number)

    def _stop_for_pass(self, number: int) -> EarlyStop | None:
        stoppers = [armed for armed in self._armed if armed.stops_on_pass]
        passed = [armed for armed in stoppers if armed.state == "passed"]
        if not passed or not self._weighs_enough(passed, stoppers):
            return None
        if any(armed.may_still_pass and not armed.stops_on_pass for armed in self._armed):
            return None
        last_to_pass = max(passed, key=lambda armed: max(armed.matched_calls))
        return self._early_stop("criterion_passed", last_to_pass, number)

    def _weighs_enough(self, part: list[_Armed], whole: list[_Armed]) -> bool:
        part_criteria = [armed.criterion for armed in part]
        whole_criteria = [armed.criterion for armed in whole]
        return holds_enough(part_criteria, whole_criteria, self._threshold)

    def _early_stop(self, reason: _StopReason, deciding: _Armed, number: int) -> EarlyStop:
        return EarlyStop(
            reason=reason,
            deciding_criterion_type=deciding.criterion.type,
            deciding_criterion_description=deciding.criterion.description,
            tool_call_index=number,
            gate_threshold=self._threshold,
        )
