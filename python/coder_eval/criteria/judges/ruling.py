"""The tool through which a judge gives its verdict, and what counts as one."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field, ValidationError, field_validator

VERDICT_TOOL = "submit_verdict"
VERDICT_DESCRIPTION = "Record your verdict on the work. Call it exactly once."
VERDICT_SCHEMA = {
    "type": "object",
    "properties": {
        "findings": {"type": "array", "items": {"type": "string"}, "description": "What you observed, one fact each."},
        "rationale": {"type": "string", "description": "Why the work deserves the score."},
        "score": {"type": "number", "minimum": 0, "maximum": 1, "description": "0 fails the rubric, 1 meets it fully."},
    },
    "required": ["findings", "rationale", "score"],
}


class NoVerdict(Exception):
    """The judge answered, but with nothing that can be used."""


class Ruling(BaseModel):
    """The arguments of the verdict tool."""

    score: float = Field(ge=0, le=1, allow_inf_nan=False, strict=True)
    rationale: str = ""
    findings: tuple[str, ...] = ()

    @field_validator("findings", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value or ()

    @staticmethod
    def among(submitted: Sequence[Any]) -> "Ruling":
        if not submitted:
            raise NoVerdict("it submitted no verdict")
        try:
            rulings = [Ruling.model_validate(each) for each in submitted]
        except ValidationError as invalid:
            first = invalid.errors()[0]
            raise NoVerdict(f"its verdict is invalid: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        if len({ruling.score for ruling in rulings}) > 1:
            raise NoVerdict("it submitted verdicts that disagree")
        return rulings[0]
