"""Ends a turn once its armed criteria have decided the trial."""

from collections.abc import Iterable, Sequence
from typing import Literal

from attrs import Factory, define
from pydantic import Field

from coder_eval.criteria.base import Criterion, Inspection
from coder_eval.criteria.pace import TooSlow, hurried
from coder_eval.records import EarlyStop, ToolCall
from coder_eval.spec.base import Spec
from coder_eval.spec.limits import RunLimits

_MATCH_SECONDS = 0.25


class StopEarly(Spec):
    """Arms a criterion, so that the agent is stopped once the trial is decided. `{}` is enough."""

    on_pass: Literal["continue", "stop"] = Field("continue", description="`stop` also stops when this one passes.")
    decide_within: int | None = Field(None, ge=1, description="It fails unless it has passed by this tool call.")


class CallCounter(Inspection):
    """A criterion that counts matching tool calls, and so can be decided while the agent runs."""

    needs_agent = True

    stop_early: StopEarly | None = Field(None, description="Stop the agent once the trial is decided.")

    @property
    def armed(self) -> bool:
        return self.stop_early is not None

    def matches(self, call: ToolCall) -> bool:
        raise TypeError(f"{type(self).__name__} defines no match")

    def matches_so_far(self, call: ToolCall) -> bool:
        """The call, which may still be running, will match however it ends."""
        return self.matches(call)

    def deciding_count(self) -> tuple[Literal["passed", "failed"], int] | None:
        """The verdict that no later call can undo, and the number of matches that brings it."""
        return None


@define
class _Armed:
    criterion: CallCounter
    rule: StopEarly
    verdict: Literal["undecided", "passed", "failed", "late"] = "undecided"
    matched: set[int] = Factory(set)

    @property
    def can_pass(self) -> bool:
        deciding = self.criterion.deciding_count()
        return deciding is not None and deciding[0] == "passed"

    def see(self, call: ToolCall, number: int, settled: int) -> None:
        deciding = self.criterion.deciding_count()
        if self.verdict != "undecided" or not deciding:
            return
        deadline = self.rule.decide_within if self.can_pass else None
        if (deadline is None or number <= deadline) and self.criterion.matches_so_far(call):
            self.matched.add(number)
        if len(self.matched) >= deciding[1]:
            self.verdict = deciding[0]
        elif deadline is not None and settled >= deadline:
            self.verdict = "late"


def holds_enough(part: Iterable[Criterion], whole: Iterable[Criterion], threshold: float) -> bool:
    """Whether `part` has at least this share of the weight of `whole`, rounding aside."""
    return sum(each.weight for each in part) >= threshold * sum(each.weight for each in whole) * (1 - 1e-12)


class Watcher:
    """Sees each main-thread call as it starts and as it ends, and says when to stop."""

    def __init__(self, criteria: Sequence[Criterion], limits: RunLimits) -> None:
        self.stop: EarlyStop | None = None
        self._threshold = limits.stop_early_gate_threshold
        counters = [each for each in criteria if isinstance(each, CallCounter) and limits.stop_early is not False]
        self._armed = [_Armed(each, each.stop_early) for each in counters if each.stop_early]
        self._started = 0
        self._open: dict[tuple[str, int], int] = {}

    def __call__(self, call: ToolCall) -> bool:
        if self._armed and not self.stop:
            number = self._number(call)
            settled = next(iter(self._open.values()), self._started + 1) - 1
            try:
                with hurried(_MATCH_SECONDS):
                    for armed in self._armed:
                        armed.see(call, number, settled)
            except TooSlow:
                # Stopping early only saves time. Without it, the agent finishes and is graded in full.
                self._armed = []
                return False
            self.stop = self._decide(number)
        return self.stop is not None

    def _number(self, call: ToolCall) -> int:
        key = (call.tool_id, call.sequence_number)
        if key not in self._open:
            self._started += 1
            self._open[key] = self._started
        return self._open[key] if call.result_status == "unknown" else self._open.pop(key)

    def _decide(self, number: int) -> EarlyStop | None:
        waiting = [each for each in self._armed if each.can_pass and each.verdict == "undecided"]
        lost = [each for each in self._armed if each.verdict in ("failed", "late")]
        if lost and not waiting and not self._enough([each for each in self._armed if each not in lost], self._armed):
            failed = next((each for each in lost if each.verdict == "failed"), None)
            return self._record("criterion_failed" if failed else "decision_budget_exceeded", failed or lost[0], number)
        stoppers = [each for each in self._armed if each.can_pass and each.rule.on_pass == "stop"]
        passed = [each for each in stoppers if each.verdict == "passed"]
        if passed and self._enough(passed, stoppers) and all(each in stoppers for each in waiting):
            return self._record("criterion_passed", max(passed, key=lambda each: max(each.matched)), number)
        return None

    def _enough(self, part: list[_Armed], whole: list[_Armed]) -> bool:
        return holds_enough((each.criterion for each in part), (each.criterion for each in whole), self._threshold)

    def _record(
        self,
        reason: Literal["criterion_passed", "criterion_failed", "decision_budget_exceeded"],
        deciding: _Armed,
        number: int,
    ) -> EarlyStop:
        return EarlyStop(
            reason=reason,
            deciding_criterion_type=deciding.criterion.type,
            deciding_criterion_description=deciding.criterion.description,
            tool_call_index=number,
            gate_threshold=self._threshold,
        )
