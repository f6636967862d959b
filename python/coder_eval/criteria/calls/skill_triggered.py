"""The `skill_triggered` criterion."""

from collections.abc import Sequence

from pydantic import Field

from coder_eval.criteria.base import Evidence, Verdict
from coder_eval.criteria.early_stop import CallCounter, DecidingCount
from coder_eval.errors import Fault
from coder_eval.harnesses.skill_use import call_uses, is_loaded_by_prompt, names_of
from coder_eval.records import SkillRecord, ToolCall

_LABELS = {True: "yes", False: "no"}


class SkillTriggered(CallCounter):
    """Passes when the skill was expected and used, or was neither expected nor used."""

    classifies = True

    skill_name: str = Field(
        pattern=r"\S", description="The skill to watch: the name of its folder, or the name in its front matter."
    )
    expected_skill: str = Field(description='The skill that this task should trigger, or "" for none.')

    @property
    def expected(self) -> bool:
        return self.expected_skill == self.skill_name

    @property
    def needed_skill(self) -> str | None:
        return self.skill_name if self.expected else None

    def deciding_count(self) -> DecidingCount:
        return DecidingCount(1, "passed" if self.expected else "failed")

    def matches_prompt(self, skills: Sequence[SkillRecord]) -> bool:
        return is_loaded_by_prompt(names_of(self.skill_name, skills), skills)

    def matches_so_far(self, call: ToolCall, skills: Sequence[SkillRecord]) -> bool:
        return call.result_status != "unknown" and call_uses(call, names_of(self.skill_name, skills))

    def inspect(self, evidence: Evidence) -> Verdict:
        skills = [skill for iteration in evidence.iterations for skill in iteration.skills]
        names = names_of(self.skill_name, skills)
        used = self.matches_prompt(skills) or any(call_uses(call, names) for call in evidence.calls())
        if self.expected and not used:
            self._require_a_chance([skill for skill in skills if skill.name in names])
        usage = "used" if used else "not used"
        expectation = "expected" if self.expected else "not expected"
        return Verdict(
            score=float(used == self.expected),
            details=f"{self.skill_name}: {usage}; {expectation}",
            observed_label=_LABELS[used],
            expected_label=_LABELS[self.expected],
        )

    def _require_a_chance(self, records: Sequence[SkillRecord]) -> None:
        """Raises `Fault` if only a prompt may load the skill, since the model then had no way to use it."""
        if records and all(record.explicit_only for record in records):
            problem = f"only a prompt can load the skill `{self.skill_name}`, so the model could not have chosen it"
            raise Fault("agent_config_error", f"{problem}; call it in the prompt, or let the model invoke it")
