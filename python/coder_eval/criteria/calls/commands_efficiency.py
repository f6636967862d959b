"""The `commands_efficiency` criterion."""

from pydantic import Field

from coder_eval.criteria.base import Evidence, Inspection, Verdict


class CommandsEfficiency(Inspection):
    """Scores the expected number of tool calls divided by the number made. Making no call scores 0."""

    needs_agent = True

    expected_commands: int = Field(ge=1, description="The most tool calls that still score 1.")

    def inspect(self, evidence: Evidence) -> Verdict:
        made = sum(len(iteration.commands) for iteration in evidence.iterations)
        score = 0.0
        if made:
            score = min(1.0, self.expected_commands / made)
        return Verdict(score=score, details=f"tool calls: {made}; expected: {self.expected_commands}")
