"""Runs a list of criteria over the evidence, and turns their results into a score and a gate."""

import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import anyio
from attrs import evolve, frozen

from coder_eval.criteria.base import Criterion, Evidence, Inspection, Verdict
from coder_eval.criteria.early_stop import holds_enough
from coder_eval.criteria.pace import heavy, promptly
from coder_eval.criteria.problems import CannotGrade, Unreadable
from coder_eval.criteria.reference_text import without_reference
from coder_eval.errors import Aborted, Fault, is_disk_full
from coder_eval.providers.routes import without_secrets
from coder_eval.records import CriterionResult, EarlyStop

POST_FAILURE_SECONDS = 60


@frozen
class Grading:
    results: tuple[CriterionResult, ...]
    """One for each criterion, in their order."""
    fault: Fault | None = None
    """Why a criterion that counts could not be graded."""
    timed_out: bool = False


async def grade(
    criteria: Sequence[Criterion],
    evidence: Evidence,
    *,
    post_failure: bool = False,
    step: int | None = None,
    timeout: float | None = None,
    judged: Mapping[int, CriterionResult] | None = None,
) -> Grading:
    """Grades all but the judges in order, within `timeout`, and then the judges together.

    With `post_failure`, and once `timeout` has passed, only free read-only criteria run, and only to inform.
    A judge whose index is in `judged` is not asked again.
    """
    grader = _Grader(criteria, evidence, step)
    checks = [index for index, criterion in enumerate(criteria) if criterion.active and not criterion.judge]
    timed_out = not post_failure and not await grader.in_order(checks, timeout)
    if post_failure or timed_out:
        grader.evidence = evolve(evidence, read_only=True)
        await grader.in_order([index for index in checks if criteria[index].reads_only], POST_FAILURE_SECONDS)
        results = tuple(
            evolve(result, evaluation_status="evaluated_post_failure") if result.score is not None else result
            for result in grader.results()
        )
        return Grading(results, timed_out=timed_out)
    judged = judged or {}
    judges = [index for index, each in enumerate(criteria) if each.active and each.judge and index not in judged]
    if judges and not grader.fault:
        await grader.together(judges)
    return Grading(tuple(judged.get(index, result) for index, result in enumerate(grader.results())), grader.fault)


class _Grader:
    def __init__(self, criteria: Sequence[Criterion], evidence: Evidence, step: int | None) -> None:
        self.criteria, self.evidence, self.step = criteria, evidence, step
        self.fault: Fault | None = None
        self._started: set[int] = set()
        self._results: dict[int, CriterionResult] = {}

    def results(self) -> tuple[CriterionResult, ...]:
        return tuple(self._results.get(index) or _result(each, self.step) for index, each in enumerate(self.criteria))

    async def in_order(self, indexes: list[int], timeout: float | None) -> bool:
        """Returns whether there was time for them all. None is ever started twice."""
        with anyio.move_on_after(timeout) as scope:
            for index in indexes:
                if index not in self._started:
                    self._started.add(index)
                    await self._grade(index)
        return not scope.cancelled_caught

    async def together(self, indexes: list[int]) -> None:
        async def judge(index: int) -> None:
            await self._grade(index)
            if self.fault:
                group.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as group:
                for index in indexes:
                    group.start_soon(judge, index)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _grade(self, index: int) -> None:
        criterion = self.criteria[index]
        try:
            verdict = await _verdict(criterion, self.evidence)
        except Fault as fault:
            message = await promptly(partial(self._scrub, criterion, str(fault)))
            self._results[index] = evolve(_result(criterion, self.step), error=message)
            if criterion.gating and not self.fault:
                cause = f"could not grade `{criterion.description}`: {message}"
                self.fault = Fault(fault.category, cause, retryable=fault.retryable)
        else:
            self._results[index] = await promptly(lambda: self._record(index, verdict))

    def _record(self, index: int, verdict: Verdict) -> CriterionResult:
        criterion = self.criteria[index]
        transcript = self._write_transcript(index, verdict.transcript) if verdict.transcript else None
        return _result(
            criterion,
            self.step,
            score=verdict.score,
            details=self._scrub(criterion, verdict.details),
            error=self._scrub(criterion, verdict.error),
            findings=tuple(self._scrub(criterion, finding) for finding in verdict.findings),
            observed_label=verdict.observed_label,
            expected_label=verdict.expected_label,
            token_usage=verdict.usage,
            transcript_path=transcript,
        )

    def _write_transcript(self, index: int, transcript: Mapping[str, Any]) -> str:
        heavy()
        name = f"judge-{index}.yaml" if self.step is None else f"judge-step{self.step}-{index}.yaml"
        self.evidence.log_dir.mkdir(parents=True, exist_ok=True)
        text = _as_yaml(self._scrub(self.criteria[index], transcript))
        (self.evidence.log_dir / name).write_text(text, encoding="utf-8")
        return name

    def _scrub(self, criterion: Criterion, value: Any) -> Any:
        """Without credentials, and without the reference's text if the criterion could have seen that."""
        if isinstance(value, Mapping):
            return {key: self._scrub(criterion, item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._scrub(criterion, item) for item in value]
        if not isinstance(value, str):
            return value
        # A file's name need not be UTF-8, but a record must be.
        text = without_secrets(value.encode(errors="replace").decode(), self.evidence.providers.secrets)
        if self.evidence.reference and (criterion.needs_reference or not isinstance(criterion, Inspection)):
            return without_reference(text, self.evidence.reference)
        return text


def _as_yaml(data: Any) -> str:
    import yaml

    class InBlocks(yaml.CSafeDumper):
        def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
            return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    return yaml.dump(data, Dumper=InBlocks, sort_keys=False, allow_unicode=True, width=120)


async def _verdict(criterion: Criterion, evidence: Evidence) -> Verdict:
    """A file that the agent did not leave is its 0. Whatever else goes wrong is the grader's `Fault`."""
    try:
        if not (criterion.judge or isinstance(criterion, Inspection)):
            await promptly(lambda: _refuse_links_to_answers(evidence))
        verdict = await criterion.check(evidence)
    except Unreadable as unreadable:
        return Verdict(score=0.0, error=str(unreadable))
    except (Fault, Aborted):
        raise
    except Exception as error:
        if is_disk_full(error):
            raise
        raise CannotGrade(f"{type(error).__name__}: {error}") from error
    if not 0 <= verdict.score <= 1:
        raise CannotGrade(f"its score, {verdict.score}, is not from 0 to 1")
    return verdict


def _refuse_links_to_answers(evidence: Evidence) -> None:
    """A grading command may read the project and the reference, so a link to them would work for it."""
    heavy(len(evidence.changes))
    own = (evidence.box.workspace, evidence.agent_cwd)
    private = (evidence.project, evidence.task_dir, *filter(None, [evidence.reference]))
    for change in evidence.changes:
        if os.path.islink(link := f"{evidence.box.workspace}/{change.path}"):
            leads_into = Path(os.path.realpath(link)).is_relative_to
            if any(map(leads_into, private)) and not any(map(leads_into, own)):
                raise Unreadable(f"{change.path} is a link to the task's own files")


def _result(criterion: Criterion, step: int | None, score: float | None = None, **found: Any) -> CriterionResult:
    kind: Literal["judge", "classification", "basic"]
    kind = "judge" if criterion.judge else "classification" if criterion.classifies else "basic"
    return CriterionResult(
        criterion_type=criterion.type,
        description=criterion.description,
        # Rounded, so that a mean of shares that equals its threshold is not a hair below it.
        score=None if score is None else round(float(score), 12),
        pass_threshold=criterion.threshold,
        weight=criterion.weight,
        gating=criterion.gating,
        evaluation_status="not_evaluated" if score is None else "evaluated",
        result_kind=kind,
        step=step,
        **found,
    )


def not_evaluated(criteria: Sequence[Criterion], step: int | None = None) -> tuple[CriterionResult, ...]:
    return tuple(_result(criterion, step) for criterion in criteria)


def weighted_score(results: Sequence[CriterionResult]) -> float | None:
    """Over the results that were evaluated in the ordinary way. None if these have no weight."""
    counted = [(each.weight, each.score or 0.0) for each in results if each.evaluation_status == "evaluated"]
    total = math.fsum(weight for weight, _ in counted)
    return math.fsum(weight * score for weight, score in counted) / total if total else None


def gate_holds(criteria: Sequence[Criterion], results: Sequence[CriterionResult], early_stop: EarlyStop | None) -> bool:
    """Every criterion that counts has passed; after an early stop, enough of the armed ones have."""
    pairs = zip(criteria, results, strict=True)
    passed = [(criterion, result.passed and result.evaluation_status == "evaluated") for criterion, result in pairs]
    armed = [criterion for criterion in criteria if criterion.armed]
    if early_stop and armed:
        return holds_enough((each for each, ok in passed if each.armed and ok), armed, early_stop.gate_threshold)
    return all(ok for criterion, ok in passed if criterion.gating)
