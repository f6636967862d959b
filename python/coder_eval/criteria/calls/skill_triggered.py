"""`skill_triggered`."""

import re
from typing import Literal

from pydantic import Field

from coder_eval.criteria.base import Evidence, Verdict
from coder_eval.criteria.calls.writes import WRITING_TOOLS
from coder_eval.criteria.early_stop import CallCounter
from coder_eval.records import ToolCall

_NOT_READING = {*WRITING_TOOLS, "Glob", "LS", "TodoWrite", "Agent", "Task"}
_SHELL = re.compile(r"""^\S*sh +-\w*c +["']?""")
_ONLY_NAMES_FILES = re.compile(r"\s*(ls|find|tree|stat|test|\[|echo|printf|mkdir|touch|rm|du|wc)\s(?!.*(-exec|\$\())")


class SkillTriggered(CallCounter):
    """Passes when the skill was used if it is the expected one, and was not used otherwise."""

    classifies = True

    skill_name: str = Field(pattern=r"\S", description="The skill to watch, by its folder's name.")
    expected_skill: str = Field(description='The skill that this task should trigger, or "" for none.')

    @property
    def expected(self) -> bool:
        return self.expected_skill == self.skill_name

    def matches(self, call: ToolCall) -> bool:
        """A skill is used by loading it with the skill tool, or by reading or running one of its files."""
        name = self.skill_name.rpartition(":")[2]
        if call.tool_name == "Skill":
            return call.result_status != "error" and str(call.parameters.get("skill")).rpartition(":")[2] == name
        if call.tool_name in _NOT_READING:
            return False
        # A command can show the skill, whose front matter names it, and then fail at something else.
        if call.result_status == "error" and f"name: {name}\n" not in (call.result_summary or ""):
            return False
        keys = ("command",) if call.tool_name == "Bash" else call.parameters
        texts = (text for key in keys if isinstance(text := call.parameters.get(key), str) and name in text)
        return any(_opens_file_of(name, text) for text in texts)

    def matches_so_far(self, call: ToolCall) -> bool:
        return call.result_status != "unknown" and self.matches(call)

    def deciding_count(self) -> tuple[Literal["passed", "failed"], int]:
        return "passed" if self.expected else "failed", 1

    def inspect(self, evidence: Evidence) -> Verdict:
        used = any(map(self.matches, evidence.calls()))
        return Verdict(
            score=float(used == self.expected),
            details=f"{self.skill_name}: {'' if used else 'not '}used; {'' if self.expected else 'not '}expected",
            observed_label="yes" if used else "no",
            expected_label="yes" if self.expected else "no",
        )


def _opens_file_of(skill: str, text: str) -> bool:
    folder = rf"skills[/\\]+{re.escape(skill)}"
    commands = [each for each in re.split(r"[;&|\n]", _SHELL.sub("", text)) if not _ONLY_NAMES_FILES.match(each)]
    by_path = any(re.search(rf"""{folder}["']?[/\\]+[\w*.]""", each) for each in commands)
    after_cd = re.search(rf"{folder}(?![\w-])", text) and any(
        re.search(r"\s(\./)?SKILL\.md", each) for each in commands
    )
    return by_path or bool(after_cd)
