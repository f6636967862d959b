"""The `checklist_judge` criterion."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, StrictBool, field_validator, model_validator

from coder_eval.criteria.judges.llm_judge import LlmJudge
from coder_eval.criteria.judges.output import JudgeOutput, NoVerdict, validated
from coder_eval.providers.models import Tool
from coder_eval.records import Part

_RULING_SCHEMA = {
    "type": "object",
    "properties": {
        "statement": {"type": "integer", "description": "The statement's number."},
        "evidence": {"type": "string", "description": "A short quotation from the work, or what is missing from it."},
        "passed": {"type": "boolean", "description": "Whether the evidence shows that the statement holds."},
    },
    "required": ["statement", "evidence", "passed"],
}
_RUBRIC = """\
Rule on each numbered statement by itself. It passes only if the evidence shows that it holds, in substance and not \
only in wording. The agent's claim that it did something does not show that it did. The score is the share of the \
statements that pass, and is worked out from your rulings.
"""


class _Ruling(BaseModel):
    statement: int
    evidence: str = Field(pattern=r"\S")
    passed: StrictBool


class _Rulings(BaseModel):
    rulings: tuple[_Ruling, ...]


class ChecklistJudge(LlmJudge):
    """Asks a model, in one request, whether each of some statements holds. The score is the share that do."""

    default_threshold = 1.0

    statements: tuple[Annotated[str, Field(pattern=r"\S")], ...] = Field(
        min_length=1, description="Statements that are true of good work. Reports give the pass rate of each."
    )
    weights: tuple[Annotated[float, Field(ge=0, allow_inf_nan=False)], ...] | None = Field(
        None, description="Each statement's share of the score. By default they are equal."
    )
    prompt: str = Field("", description="Background for the judge, such as an example of a good answer.")
    include_agent_output: bool = Field(True, description="Show the agent's last reply.")
    include_tool_calls: bool = Field(True, description="Show the tool calls of the last turn.")

    @field_validator("statements")
    @classmethod
    def _distinct(cls, statements: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(statements)) < len(statements):
            raise ValueError("a statement is listed twice; keep one of the two")
        return statements

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if self.weights is not None and (len(self.weights) != len(self.statements) or not any(self.weights)):
            raise ValueError("`weights` do not fit the statements; write one for each, and at least one above 0")
        return self

    @property
    def rubric(self) -> str:
        numbered = [f"{number}. {text}" for number, text in enumerate(self.statements, 1)]
        return "\n".join([_RUBRIC, *numbered, "", self.prompt]).strip()

    @property
    def verdict_tool(self) -> Tool:
        count = len(self.statements)
        rulings = {"type": "array", "items": _RULING_SCHEMA, "minItems": count, "maxItems": count}
        return Tool(
            name="submit_rulings",
            description="Record your ruling on every statement, in order. Call it exactly once.",
            schema={"type": "object", "properties": {"rulings": rulings}, "required": ["rulings"]},
        )

    def read_verdict(self, submitted: Sequence[Any]) -> JudgeOutput:
        by_number: dict[int, _Ruling] = {}
        for call in validated(_Rulings, submitted):
            for ruling in call.rulings:
                if by_number.setdefault(ruling.statement, ruling).passed != ruling.passed:
                    raise NoVerdict(f"its rulings on statement {ruling.statement} disagree")
        count = len(self.statements)
        if sorted(by_number) != list(range(1, count + 1)):
            raise NoVerdict(f"it must rule on each statement from 1 to {count}, and ruled on {sorted(by_number)}")

        parts = []
        for number, text in enumerate(self.statements, 1):
            ruling = by_number[number]
            parts.append(Part(name=text, passed=ruling.passed, details=ruling.evidence, kind="statement"))
        held = sum(part.passed for part in parts)
        weights = self.weights or (1.0,) * count
        earned = sum(weight for weight, part in zip(weights, parts, strict=True) if part.passed)
        return JudgeOutput(
            score=earned / sum(weights),
            rationale=f"{held} of {count} statements hold",
            parts=tuple(parts),
        )
