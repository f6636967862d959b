"""Runs a list of criteria over the evidence, and turns their results into a score and a pass or a failure."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

import anyio
from anyio import to_thread
from attrs import Factory, evolve, field, frozen

from coder_eval.concurrency import task_group
from coder_eval.criteria.base import (
    CannotGrade,
    CannotShowWork,
    Control,
    Controls,
    Criterion,
    Evidence,
    Inspection,
    Verdict,
)
from coder_eval.criteria.confinement import check_confined
from coder_eval.criteria.early_stop import holds_enough
from coder_eval.criteria.results import Recorder, assign_fingerprints, unevaluated_result
from coder_eval.criteria.workspace import Unreadable
from coder_eval.errors import Aborted, Fault, is_disk_full
from coder_eval.records import CriterionResult, EarlyStop

POST_FAILURE_SECONDS = 60


@frozen
class Grading:
    results: tuple[CriterionResult, ...]
    """There is one for each criterion, in their order."""
    fault: Fault | None = None
    """Why a criterion that counts could not be graded."""
    timed_out: bool = False
    outcomes: Mapping[int, Verdict | Fault] = field(factory=dict, repr=False)
    """What the checks gave, by index, before `results` were made of that."""


async def grade(
    criteria: Sequence[Criterion],
    evidence: Evidence,
    *,
    post_failure: bool = False,
    step: int | None = None,
    timeout: float | None = None,
    judged: Mapping[int, CriterionResult] | None = None,
    before_judges: Callable[[], None] | None = None,
) -> Grading:
    """Grades all but the judges in order, within `timeout`, and then the judges together.

    With `post_failure`, and once `timeout` has passed, only free read-only criteria run, and they do not count.
    A judge whose index is in `judged` is not asked again.
    """
    grader = _Grader(criteria, evidence, step)
    if post_failure:
        return Grading(await grader.grade_after_failure())

    if not await grader.grade_in_time(grader.pending(judges=False), timeout):
        in_time = dict(grader.outcomes)
        return Grading(await grader.grade_after_failure(), timed_out=True, outcomes=in_time)

    grader.apply_veto()
    grader.take_results(judged or {})
    judges = grader.pending(judges=True)
    if judges and not grader.fault:
        if before_judges:
            before_judges()
        await grader.grade_judges(judges)
    return Grading(grader.results(), grader.fault, outcomes=grader.outcomes)


@frozen
class _UntimedControls:
    """Stops a deadline's clock while a control is graded, since only the first trial to ask would pay for that."""

    _controls: Controls
    _scope: anyio.CancelScope
    _one_at_a_time: anyio.Lock = Factory(anyio.Lock)

    async def verdict(self, criterion: Criterion, control: Control, *, fresh: bool = False) -> Verdict | None:
        async with self._one_at_a_time:
            seconds_left = self._scope.deadline - anyio.current_time()
            self._scope.deadline = math.inf
            try:
                return await self._controls.verdict(criterion, control, fresh=fresh)
            finally:
                self._scope.deadline = anyio.current_time() + seconds_left


class _Grader:
    """One grading in progress. Criteria are known by their indexes, and none is ever started twice."""

    def __init__(self, criteria: Sequence[Criterion], evidence: Evidence, step: int | None) -> None:
        self.fault: Fault | None = None
        self.outcomes: dict[int, Verdict | Fault] = {}
        self._criteria = criteria
        self._evidence = evidence
        self._step = step
        self._recorder = Recorder(criteria, evidence, step)
        self._started: set[int] = set()
        self._results: dict[int, CriterionResult] = {}

    def pending(self, *, judges: bool) -> list[int]:
        indexes = []
        for index, criterion in enumerate(self._criteria):
            if criterion.active and criterion.judge == judges and index not in self._started:
                indexes.append(index)
        return indexes

    def take_results(self, results: Mapping[int, CriterionResult]) -> None:
        for index, result in results.items():
            self._started.add(index)
            self._results[index] = result
            self._recorder.reserve_transcript(result)

    def results(self) -> tuple[CriterionResult, ...]:
        indexes = range(len(self._criteria))
        return tuple(self._results.get(index) or self._recorder.unevaluated(index) for index in indexes)

    def apply_veto(self) -> None:
        """Scores every other criterion 0 if one that vetoes has failed."""
        vetoing = [index for index, criterion in enumerate(self._criteria) if criterion.vetoes]
        results = [self._results[index] for index in vetoing if index in self._results]
        failed = [result for result in results if result.score is not None and not result.passed]
        if not failed:
            return
        verdict = Verdict(score=0.0, details=f"`{failed[0].description}` failed, which fails every criterion")
        self.fault = None
        for index, criterion in enumerate(self._criteria):
            if criterion.active and not criterion.vetoes:
                self._started.add(index)
                self._store(index, verdict, self._recorder.record(index, verdict))

    async def grade_after_failure(self) -> tuple[CriterionResult, ...]:
        """Shows what the agent achieved, without counting it."""
        self._evidence = evolve(self._evidence, read_only=True)
        indexes = [index for index in self.pending(judges=False) if self._criteria[index].reads_only]
        await self.grade_in_time(indexes, POST_FAILURE_SECONDS)
        for index, result in self._results.items():
            if result.score is not None:
                self._results[index] = evolve(result, evaluation_status="evaluated_post_failure")
        return self.results()

    async def grade_in_time(self, indexes: list[int], seconds: float | None) -> bool:
        """Returns whether the time was enough."""
        evidence = self._evidence
        with anyio.move_on_after(seconds) as scope:
            if evidence.controls and seconds is not None and not all(map(self._is_plain_inspection, indexes)):
                self._evidence = evolve(evidence, controls=_UntimedControls(evidence.controls, scope))
            await self._grade_in_order(indexes)
        self._evidence = evidence
        return not scope.cancelled_caught

    async def _grade_in_order(self, indexes: list[int]) -> None:
        for are_inspections, stretch in groupby(indexes, key=self._is_plain_inspection):
            if are_inspections:
                await self._inspect_in_thread(list(stretch))
            else:
                for index in stretch:
                    await self._check(index)

    def _is_plain_inspection(self, index: int) -> bool:
        """A plugin's inspection may have a `check` of its own, which must then be awaited."""
        return type(self._criteria[index]).check is Inspection.check

    async def _inspect_in_thread(self, indexes: list[int]) -> None:
        """Runs all these inspections in one thread, since switching threads costs more than most of them do.

        A thread cannot be stopped. After a deadline, its current result is discarded, and it starts no other.
        """
        evidence = self._evidence
        lock = threading.Lock()
        abandoned = False

        def inspect_each() -> None:
            for index in indexes:
                with lock:
                    if abandoned:
                        return
                    self._started.add(index)
                outcome = _inspect(self._criteria[index], evidence)
                result = self._recorder.record(index, outcome)
                with lock:
                    if not abandoned:
                        self._store(index, outcome, result)

        try:
            await to_thread.run_sync(inspect_each, abandon_on_cancel=True)
        finally:
            with lock:
                abandoned = True

    async def _check(self, index: int, fingerprint: str | None = None) -> None:
        self._started.add(index)
        outcome = await _check(self._criteria[index], self._evidence)
        await self._record(index, outcome, fingerprint)

    async def _record(self, index: int, outcome: Verdict | Fault, fingerprint: str | None = None) -> None:
        if self._recorder.is_slow(index, outcome):
            # The verdict may have been paid for, so a deadline or another judge's failure does not discard it.
            with anyio.CancelScope(shield=True):
                result = await to_thread.run_sync(self._recorder.record, index, outcome, fingerprint)
        else:
            result = self._recorder.record(index, outcome, fingerprint)
        self._store(index, outcome, result)

    def _store(self, index: int, outcome: Verdict | Fault, result: CriterionResult) -> None:
        self._results[index] = result
        self.outcomes[index] = outcome
        if isinstance(outcome, CannotShowWork) and self._has_failed_without_judges():
            return
        if isinstance(outcome, Fault) and result.gating and not self.fault:
            message = f"could not grade `{result.description}`: {result.error}"
            self.fault = Fault(outcome.category, message, retryable=outcome.retryable)

    def _has_failed_without_judges(self) -> bool:
        results = [result for result in self._results.values() if result.result_kind != "judge"]
        return any(result.gating and result.score is not None and not result.passed for result in results)

    async def grade_judges(self, indexes: list[int]) -> None:
        """Keeps the earlier verdicts that still stand, and asks the other judges together."""
        fingerprints = await to_thread.run_sync(self._fingerprints, indexes, abandon_on_cancel=True)
        to_ask = []
        for index in indexes:
            earlier = self._evidence.earlier_verdicts.get(fingerprints.get(index, ""))
            if earlier and earlier.score is not None:
                self.take_results({index: self._recorder.keep(index, earlier)})
            else:
                to_ask.append(index)

        async def ask(index: int) -> None:
            await self._check(index, fingerprints.get(index))
            if self.fault:
                group.cancel_scope.cancel()

        async with task_group() as group:
            for index in to_ask:
                group.start_soon(ask, index)

    def _fingerprints(self, indexes: list[int]) -> dict[int, str]:
        digests = {}
        descriptions = {}
        for index in indexes:
            judge = self._criteria[index]
            try:
                digest = judge.judge_fingerprint(self._evidence)
            except (Fault, Unreadable, OSError):
                continue  # The judge is asked, and its check reports whatever is wrong.
            if digest:
                digests[index] = digest if self._step is None else f"{digest}-step{self._step}"
                descriptions[index] = self._evidence.redact(judge.description)
        return assign_fingerprints(digests, descriptions, self._evidence.earlier_verdicts)


def _inspect(criterion: Criterion, evidence: Evidence) -> Verdict | Fault:
    assert isinstance(criterion, Inspection)
    try:
        return _in_range(criterion.inspect(evidence))
    except Exception as error:
        return _outcome_of_error(error)


async def _check(criterion: Criterion, evidence: Evidence) -> Verdict | Fault:
    try:
        if criterion.judge or isinstance(criterion, Inspection):
            return _in_range(await criterion.check(evidence))
        return _in_range(await check_confined(criterion, evidence))
    except Exception as error:
        return _outcome_of_error(error)


def _in_range(verdict: Verdict) -> Verdict:
    if not 0 <= verdict.score <= 1:
        raise CannotGrade(f"its score, {verdict.score}, is not from 0 to 1")
    return verdict


def _outcome_of_error(error: Exception) -> Verdict | Fault:
    """A missing or unreadable file of the agent's scores 0. Any other error is the grader's fault."""
    if isinstance(error, Unreadable):
        return Verdict(score=0.0, error=str(error))
    if isinstance(error, Fault):
        return error
    if isinstance(error, Aborted) or is_disk_full(error):
        raise error
    return CannotGrade(f"{type(error).__name__}: {error}")


def not_evaluated(criteria: Sequence[Criterion], step: int | None = None) -> tuple[CriterionResult, ...]:
    return tuple(unevaluated_result(criterion, step) for criterion in criteria)


def criteria_pass(
    criteria: Sequence[Criterion], results: Sequence[CriterionResult], early_stop: EarlyStop | None
) -> bool:
    """Every criterion that counts has passed. After an early stop, enough of the armed ones have."""
    passed = []
    failed = []
    for criterion, result in zip(criteria, results, strict=True):
        if result.passed and result.evaluation_status == "evaluated":
            passed.append(criterion)
        else:
            failed.append(criterion)
    armed = [criterion for criterion in criteria if criterion.armed]
    if early_stop and armed:
        armed_and_passed = [criterion for criterion in passed if criterion.armed]
        return holds_enough(armed_and_passed, armed, early_stop.gate_threshold)
    return not any(criterion.gating for criterion in failed)
