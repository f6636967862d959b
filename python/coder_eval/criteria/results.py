"""Turns verdicts into the results that are stored, without credentials and without the reference's text."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

from attrs import evolve

from coder_eval.criteria.base import Criterion, Evidence, Inspection, Verdict
from coder_eval.criteria.reference_text import without_reference
from coder_eval.errors import Fault
from coder_eval.records import CriterionResult, Part


def unevaluated_result(criterion: Criterion, step: int | None) -> CriterionResult:
    return _result(criterion, step, description=criterion.description)


def _result(criterion: Criterion, step: int | None, score: float | None = None, **fields: Any) -> CriterionResult:
    kind: Literal["judge", "classification", "basic"] = "basic"
    if criterion.judge:
        kind = "judge"
    elif criterion.classifies:
        kind = "classification"
    status: Literal["evaluated", "not_evaluated"] = "not_evaluated"
    if score is not None:
        status = "evaluated"
        # Without rounding, a mean of shares that equals its threshold could be a hair below it.
        score = round(float(score), 12)
    return CriterionResult(
        criterion_type=criterion.type,
        score=score,
        pass_threshold=criterion.threshold,
        weight=criterion.weight,
        gating=criterion.gating,
        evaluation_status=status,
        result_kind=kind,
        step=step,
        **fields,
    )


class Recorder:
    """Makes the results of one list of criteria, and writes their transcripts."""

    def __init__(self, criteria: Sequence[Criterion], evidence: Evidence, step: int | None) -> None:
        self._criteria = criteria
        self._evidence = evidence
        self._step = step
        self._reserved_transcripts: set[str] = set()

    def unevaluated(self, index: int) -> CriterionResult:
        return self._result(index)

    def is_slow(self, index: int, outcome: Verdict | Fault) -> bool:
        """Whether `record` writes a file or reads the reference, and so needs a thread."""
        if isinstance(outcome, Verdict):
            if outcome.transcript:
                return True
            if not (outcome.details or outcome.error or outcome.findings or outcome.parts):
                return False
        return self._reference_seen_by(index) is not None

    def record(self, index: int, outcome: Verdict | Fault, fingerprint: str | None = None) -> CriterionResult:
        scrub = partial(self._scrub, index)
        if isinstance(outcome, Fault):
            return self._result(index, error=scrub(str(outcome)))
        transcript_path = None
        if outcome.transcript:
            transcript_path = self._write_transcript(index, map_strings(scrub, outcome.transcript))
        rewards = {self._evidence.redact(name): value for name, value in (outcome.rewards or {}).items()}
        return self._result(
            index,
            score=outcome.score,
            details=map_strings(scrub, outcome.details),
            error=map_strings(scrub, outcome.error),
            findings=tuple(map_strings(scrub, outcome.findings)),
            parts=_map_parts(scrub, outcome.parts),
            touched=tuple(map(self._evidence.redact, outcome.touched)),
            suspect=tuple(map(self._evidence.redact, outcome.suspect)),
            # Reports compare the labels, so a label stays even if the reference holds it too.
            observed_label=map_strings(self._evidence.redact, outcome.observed_label),
            expected_label=map_strings(self._evidence.redact, outcome.expected_label),
            rewards=rewards or None,
            token_usage=outcome.usage,
            judge_fingerprint=fingerprint,
            transcript_path=transcript_path,
        )

    def keep(self, index: int, earlier: CriterionResult) -> CriterionResult:
        """An earlier verdict, under the description, weight and threshold that the judge has now."""
        redact = self._evidence.redact
        result = self._result(
            index,
            score=earlier.score,
            details=map_strings(redact, earlier.details),
            error=map_strings(redact, earlier.error),
            findings=tuple(map_strings(redact, earlier.findings)),
            parts=_map_parts(redact, earlier.parts),
            token_usage=earlier.token_usage,
            judge_fingerprint=earlier.judge_fingerprint,
        )
        if earlier.transcript_path and (self._evidence.log_dir / earlier.transcript_path).is_file():
            return evolve(result, transcript_path=earlier.transcript_path)
        return result

    def reserve_transcript(self, result: CriterionResult) -> None:
        """Keeps the judge that now has this result's old index from overwriting its transcript."""
        if result.transcript_path:
            self._reserved_transcripts.add(result.transcript_path)

    def _result(self, index: int, **fields: Any) -> CriterionResult:
        criterion = self._criteria[index]
        description = self._evidence.redact(criterion.description)
        return _result(criterion, self._step, description=description, **fields)

    def _reference_seen_by(self, index: int) -> Path | None:
        criterion = self._criteria[index]
        reference = self._evidence.reference
        if reference and isinstance(criterion, Inspection) and not criterion.needs_reference:
            return None
        return reference

    def _scrub(self, index: int, text: str) -> str:
        text = self._evidence.redact(text)
        reference = self._reference_seen_by(index)
        if reference and text:
            return without_reference(text, reference)
        return text

    def _write_transcript(self, index: int, transcript: Mapping[str, Any]) -> str:
        stem = f"judge-{index}" if self._step is None else f"judge-step{self._step}-{index}"
        name = f"{stem}.yaml"
        suffixes = count(2)
        while name in self._reserved_transcripts:
            name = f"{stem}-{next(suffixes)}.yaml"
        log_dir = self._evidence.log_dir
        log_dir.mkdir(parents=True, exist_ok=True)
        (log_dir / name).write_text(_as_yaml(transcript), encoding="utf-8")
        return name


def assign_fingerprints(
    digests: Mapping[int, str], descriptions: Mapping[int, str], earlier: Mapping[str, CriterionResult]
) -> dict[int, str]:
    """Adds a number to each judge's digest, so that identical judges each have a verdict of their own.

    A judge takes the earlier verdict with its description if there is one, and else the first that is left.
    """
    assigned: dict[int, str] = {}

    def free_earlier(digest: str) -> list[str]:
        free = set(earlier).difference(assigned.values())
        return sorted(fingerprint for fingerprint in free if fingerprint.startswith(f"{digest}."))

    for index, digest in digests.items():
        for fingerprint in free_earlier(digest):
            if earlier[fingerprint].description == descriptions[index]:
                assigned[index] = fingerprint
                break

    for index, digest in digests.items():
        if index in assigned:
            continue
        numbered = [f"{digest}.{number:02}" for number in range(len(digests))]
        for fingerprint in free_earlier(digest) + numbered:
            if fingerprint not in assigned.values():
                assigned[index] = fingerprint
                break
    return assigned


def map_strings(change: Callable[[str], str], value: Any) -> Any:
    """Applies the change to a string, or to each string within mappings and sequences."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {key: map_strings(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(change, item) for item in value]
    return value


def _as_yaml(data: Any) -> str:
    import yaml

    class BlockDumper(yaml.CSafeDumper):
        """Writes a text of several lines as a block, which people can read."""

        def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
            if "\n" in value:
                style = "|"
            return super().represent_scalar(tag, value, style)

    return yaml.dump(data, Dumper=BlockDumper, sort_keys=False, allow_unicode=True, width=120)


def _map_parts(change: Callable[[str], str], parts: Sequence[Part]) -> tuple[Part, ...]:
    changed = []
    for part in parts:
        changed.append(evolve(part, name=change(part.name), details=map_strings(change, part.details)))
    return tuple(changed)
