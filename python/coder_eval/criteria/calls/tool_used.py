"""The `tool_used` and `tool_order` criteria, which match a call by its tool and its whole input."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from coder_eval.criteria.base import Evidence, Inspection, Verdict, from_row
from coder_eval.criteria.calls.matching import describe_range
from coder_eval.criteria.patterns import count_js
from coder_eval.harnesses.mcp import is_same_tool
from coder_eval.harnesses.mock_server import compact_json
from coder_eval.harnesses.skill_use import call_uses
from coder_eval.records import SkillRecord, ToolCall
from coder_eval.spec import js_regex
from coder_eval.spec.base import Spec


def _compiles(pattern: str) -> str:
    if not from_row(pattern):
        js_regex.compiled(pattern)
    return pattern


class CallPattern(Spec):
    """Selects the calls of one tool, optionally by their input."""

    tool: str = Field(
        min_length=1, description="Claude Code's name for the tool, such as `Bash`. It works on every harness."
    )
    input_match: Annotated[str, AfterValidator(_compiles)] | None = Field(
        None, description="A JavaScript regular expression, searched for in the input as JSON without spaces."
    )

    def positions(self, evidence: Evidence) -> Iterator[int]:
        """Where the matching calls are among all the trial's calls, failed ones and sub-agents' too."""
        skills = [skill for iteration in evidence.iterations for skill in iteration.skills]
        for position, call in enumerate(evidence.calls()):
            if any(map(self._accepts, self._inputs(call, skills))):
                yield position

    def _inputs(self, call: ToolCall, skills: Sequence[SkillRecord]) -> Iterator[dict[str, Any]]:
        if is_same_tool(call.tool_name, self.tool):
            yield dict(call.parameters)
        elif self.tool == "Skill" and "SKILL.md" in str(call.parameters):
            # Some harnesses have no skill tool, and load a skill by reading its file.
            for skill in skills:
                if call_uses(call, skill.names):
                    yield from ({"skill": name} for name in skill.names)

    def _accepts(self, arguments: dict[str, Any]) -> bool:
        if not self.input_match:
            return True
        return count_js(self.input_match, compact_json(arguments), most=1) > 0


class ToolUsed(CallPattern, Inspection):
    """Passes when the number of a tool's calls whose input matches is in range."""

    needs_agent = True
    default_threshold = 1.0

    min: int = Field(1, ge=0, description="The fewest calls that pass.")
    max: int | None = Field(None, ge=0, description="The most calls that pass.")

    @property
    def needed_tool(self) -> str | None:
        return self.tool if self.min else None

    def contradiction(self) -> str | None:
        if self.max is not None and self.max < self.min:
            return f"`max` is below `min` ({self.min}); to forbid a call, set `min: 0` too"
        return None

    def warnings(self) -> list[str]:
        if self.gating and self.min == 0 and self.max is None:
            return ["this criterion can never fail, as any number of calls passes; to forbid them, set `max: 0`"]
        return super().warnings()

    def inspect(self, evidence: Evidence) -> Verdict:
        count = sum(1 for _ in self.positions(evidence))
        in_range = count >= self.min and (self.max is None or count <= self.max)
        wanted = describe_range(self.min, self.max)
        return Verdict(score=float(in_range), details=f"matching calls of {self.tool}: {count}; wanted: {wanted}")


class ToolOrder(Inspection):
    """Passes when both tools were called, and the first call of one came before the first call of the other."""

    needs_agent = True
    default_threshold = 1.0

    before: CallPattern = Field(
        description="The call that must come first: a tool's name, or `{tool: …, input_match: …}`."
    )
    after: CallPattern = Field(description="The call that must come later, in the same form as `before`.")

    @field_validator("before", "after", mode="before", json_schema_input_type=CallPattern | str)
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value

    def contradiction(self) -> str | None:
        if self.before.tool == self.after.tool and self.after.input_match in (None, self.before.input_match):
            return "every call that matches `before` matches `after` too; narrow `after` with `input_match`"
        return None

    def inspect(self, evidence: Evidence) -> Verdict:
        earlier = next(self.before.positions(evidence), None)
        later = next(self.after.positions(evidence), None)
        if earlier is None:
            return Verdict(score=0.0, details=f"no matching call of {self.before.tool}")
        if later is None:
            return Verdict(score=0.0, details=f"no matching call of {self.after.tool}")
        details = f"{self.before.tool} was first matched in call {earlier + 1}, {self.after.tool} in call {later + 1}"
        return Verdict(score=float(earlier < later), details=details)
