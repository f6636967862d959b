"""The tool through which a judge gives its verdict, and what counts as a verdict."""

from collections.abc import Sequence
from typing import Any, TypeVar

from attrs import frozen
from pydantic import BaseModel, Field, ValidationError, field_validator

from coder_eval.providers.models import Tool
from coder_eval.records import Part

Arguments = TypeVar("Arguments", bound=BaseModel)

VERDICT_SCHEMA = {
    "type": "object",
    "properties": {
        "findings": {"type": "array", "items": {"type": "string"}, "description": "What you observed, one fact each."},
        "rationale": {"type": "string", "description": "Why the work deserves the score."},
        "score": {"type": "number", "minimum": 0, "maximum": 1, "description": "0 fails the rubric, 1 meets it fully."},
    },
    "required": ["findings", "rationale", "score"],
}


VERDICT_TOOL = Tool(
    name="submit_verdict", description="Record your verdict on the work. Call it exactly once.", schema=VERDICT_SCHEMA
)


class NoVerdict(Exception):
    """The judge answered, but with nothing that can be used."""


@frozen(kw_only=True)
class JudgeOutput:
    score: float
    rationale: str = ""
    findings: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()


class _Verdict(BaseModel):
    """The arguments of the verdict tool."""

    score: float = Field(ge=0, le=1, allow_inf_nan=False, strict=True)
    rationale: str = ""
    findings: tuple[str, ...] = ()

    @field_validator("findings", mode="before")
    @classmethod
    def _as_sequence(cls, findings: Any) -> Any:
        if isinstance(findings, str):
            return [findings]
        return findings or ()


def validated(model: type[Arguments], submitted: Sequence[Any]) -> list[Arguments]:
    """The arguments of each of a judge's calls of its tool. There is at least one."""
    if not submitted:
        raise NoVerdict("it submitted no verdict")
    try:
        return [model.model_validate(arguments) for arguments in submitted]
    except ValidationError as invalid:
        first = invalid.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise NoVerdict(f"its verdict is invalid: {key}: {first['msg']}") from None


def parse_output(submitted: Sequence[Any]) -> JudgeOutput:
    """The one verdict in the arguments of a judge's calls of the verdict tool."""
    outputs = validated(_Verdict, submitted)
    scores = {output.score for output in outputs}
    if len(scores) > 1:
        raise NoVerdict("it submitted verdicts that disagree")
    return JudgeOutput(**outputs[0].model_dump())
