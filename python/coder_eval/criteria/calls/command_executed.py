"""`command_executed`, and its alias `command_not_executed`."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field, model_validator

from coder_eval.criteria.base import Evidence, Verdict
from coder_eval.criteria.calls.counts import impossible_range, wanted_range
from coder_eval.criteria.calls.shell_words import normal_form
from coder_eval.criteria.calls.writes import WRITING_TOOLS, written_paths
from coder_eval.criteria.early_stop import CallCounter
from coder_eval.criteria.patterns import matches_anything, search
from coder_eval.records import ToolCall
from coder_eval.spec.base import Regex

_PROSE_TOOLS = {"TodoWrite", "TaskCreate", "TaskUpdate", "Agent", "Task", "AskUser", "AskUserQuestion", "ExitPlanMode"}
_CANONICAL = {name.lower(): name for name in ("Bash", "Read", "Write", "Edit", "Glob", "Grep", "Skill", "WebFetch")}


class CommandExecuted(CallCounter):
    """Passes when the number of matching tool calls is in range. `command_not_executed` allows none."""

    default_threshold = 1.0

    tool_name: str | None = Field(None, description="Only calls of this tool, by its canonical name.")
    command_pattern: Regex | None = Field(
        None, description="Searched for in a shell command, or in any other call's parameters as JSON."
    )
    exclude_pattern: Regex | None = Field(None, description="Calls that match this do not count.")
    require_success: bool = Field(False, description="Only calls that succeeded.")
    min_count: int = Field(1, ge=0, description="The fewest calls that pass.")
    max_count: int | None = Field(None, ge=0, description="The most calls that pass.")

    @model_validator(mode="before")
    @classmethod
    def _expand_alias(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("type") == "command_not_executed":
            return data | {"type": "command_executed", "min_count": 0, "max_count": 0}
        return data

    def contradiction(self) -> str | None:
        if self.min_count and self._excludes_all():
            return "`exclude_pattern` drops every call that `command_pattern` matches; narrow it"
        within = self.stop_early.decide_within if self.stop_early else None
        if within and self.max_count is None and within < self.min_count * self.threshold:
            return "`decide_within` is below `min_count`; raise it"
        return impossible_range(self.min_count, self.max_count)

    def _excludes_all(self) -> bool:
        excluded = self.exclude_pattern
        return bool(excluded and (excluded == self.command_pattern or matches_anything(excluded)))

    def warnings(self) -> list[str]:
        if self.gating and self.min_count == 0 and (self.max_count is None or self._excludes_all()):
            return ["this criterion can never fail, as any number of calls passes; to forbid them, set `max_count: 0`"]
        canonical = _CANONICAL.get((self.tool_name or "").lower(), self.tool_name)
        if canonical != self.tool_name:
            return [f"no call is named `{self.tool_name}`: criteria see it as `{canonical}` on every harness"]
        return super().warnings()

    def matches(self, call: ToolCall) -> bool:
        if self.tool_name not in (None, call.tool_name) or (self.require_success and call.result_status != "success"):
            return False
        if self.command_pattern and not self._found(self.command_pattern, call):
            return False
        return not (self.exclude_pattern and self._found(self.exclude_pattern, call))

    def _found(self, pattern: str, call: ToolCall) -> bool:
        return any(search(pattern, text, re.DOTALL) for text in self._texts(call))

    def _texts(self, call: ToolCall) -> Iterator[str]:
        command = call.parameters.get("command")
        if call.tool_name == "Bash" and command and isinstance(command, str):
            yield command
            if (normal := normal_form(command)) and normal != command:
                yield normal
        elif self.tool_name or self.max_count == 0 or call.tool_name not in _PROSE_TOOLS | WRITING_TOOLS:
            yield from _as_json(dict(call.parameters))
        else:
            # Writing about a command is not running it.
            for path in written_paths(call):
                yield from _as_json({"file_path": path})

    def deciding_count(self) -> tuple[Literal["passed", "failed"], int] | None:
        if self.max_count is not None:
            return "failed", self.max_count + 1
        return ("passed", self.min_count) if self.min_count else None

    def inspect(self, evidence: Evidence) -> Verdict:
        count = sum(map(self.matches, evidence.calls()))
        if self.max_count is None:
            score = min(1.0, count / self.min_count) if self.min_count else 1.0
        else:
            score = float(self.min_count <= count <= self.max_count)
        details = f"matching calls: {count}; wanted: {wanted_range(self.min_count, self.max_count)}"
        return Verdict(score=score, details=details)


def _as_json(parameters: dict[str, Any]) -> Iterator[str]:
    escaped = json.dumps(parameters)
    yield escaped
    if "\\u" in escaped:
        yield json.dumps(parameters, ensure_ascii=False)
