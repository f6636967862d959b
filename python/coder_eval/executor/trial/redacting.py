"""Takes the secrets out of a result before it is stored, and puts them back for a regrade."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from coder_eval.records import Redactions, TrialResult
from coder_eval.redaction import redact_record, reveal_record

_FIELDS = ("iterations", "changes", "added_afterwards", "network_refusals")
"""What a regrade needs as it was. Stored marks name these by position, so a new one goes at the end."""


def redact_result(result: TrialResult, secrets: Sequence[str]) -> TrialResult:
    values = _values(result)
    if not any(values):
        return result
    values, marks = redact_record(values, secrets)
    if not marks:
        return result
    redactions = evolve(result.redactions or Redactions(), transcript=marks)
    return evolve(_with_values(result, values), redactions=redactions)


def reveal_result(result: TrialResult, known_secrets: Sequence[str]) -> TrialResult:
    """What this returns must not be stored."""
    if result.redactions is None:
        return result
    return _with_values(result, reveal_record(_values(result), result.redactions.transcript, known_secrets))


def _values(result: TrialResult) -> list[Any]:
    return [getattr(result, name) for name in _FIELDS]


def _with_values(result: TrialResult, values: list[Any]) -> TrialResult:
    return evolve(result, **dict(zip(_FIELDS, values, strict=True)))
