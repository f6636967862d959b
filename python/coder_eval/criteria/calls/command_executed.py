"""The `command_executed` criterion, and its alias `command_not_executed`."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from pydantic import Field, model_validator

from coder_eval.criteria.base import Evidence, Verdict
from coder_eval.criteria.calls.matching import (
    describe_range,
    normal_form,
    range_contradiction,
    written_paths,
)
from coder_eval.criteria.calls.written_text import WRITERS, as_run
from coder_eval.criteria.early_stop import CallCounter, DecidingCount
from coder_eval.criteria.patterns import matches_anything, search, search_briefly
from coder_eval.harnesses.contract import WRITING_TOOLS
from coder_eval.records import SkillRecord, ToolCall
from coder_eval.spec.base import Regex

_PROSE_TOOLS = {"TodoWrite", "TaskCreate", "TaskUpdate", "Agent", "Task", "AskUser", "AskUserQuestion", "ExitPlanMode"}
_TOOLS_THAT_ONLY_WRITE = _PROSE_TOOLS | WRITING_TOOLS
_COMMON_TOOLS = ("Bash", "Read", "Write", "Edit", "Glob", "Grep", "Skill", "WebFetch")

_Search = Callable[[str, str, int], bool]


class CommandExecuted(CallCounter):
    """Passes when the number of matching tool calls is in range. `command_not_executed` allows none."""

    default_threshold = 1.0

    tool_name: str | None = Field(
        None, description="Count only calls of this tool. Use Claude Code's name for it, such as `Bash`."
    )
    command_pattern: Regex | None = Field(
        None,
        description="A regular expression, searched for in a shell command, or in another tool's parameters as JSON.",
    )
    exclude_pattern: Regex | None = Field(None, description="Calls that match this regular expression do not count.")
    require_success: bool = Field(False, description="Count only calls that succeeded.")
    min_count: int = Field(1, ge=0, description="The fewest calls that pass.")
    max_count: int | None = Field(None, ge=0, description="The most calls that pass.")

    @model_validator(mode="before")
    @classmethod
    def _expand_alias(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("type") == "command_not_executed":
            return data | {"type": "command_executed", "min_count": 0, "max_count": 0}
        return data

    @property
    def needed_tool(self) -> str | None:
        return self.tool_name if self.min_count else None

    def contradiction(self) -> str | None:
        if self.min_count and self._excludes_all():
            return "`exclude_pattern` drops every call that `command_pattern` matches; narrow it"
        if self.stop_early and self.stop_early.decide_within and self.max_count is None:
            calls_needed = self.min_count * self.threshold
            if self.stop_early.decide_within < calls_needed:
                return "`decide_within` is below `min_count`; raise it"
        return range_contradiction(self.min_count, self.max_count)

    def _excludes_all(self) -> bool:
        if not self.exclude_pattern:
            return False
        return self.exclude_pattern == self.command_pattern or matches_anything(self.exclude_pattern)

    def warnings(self) -> list[str]:
        cannot_exceed = self.max_count is None or self._excludes_all()
        if self.gating and self.min_count == 0 and cannot_exceed:
            return ["this criterion can never fail, as any number of calls passes; to forbid them, set `max_count: 0`"]
        written = self.tool_name or ""
        for canonical in _COMMON_TOOLS:
            if written != canonical and written.lower() == canonical.lower():
                return [f"no call is named `{written}`: criteria see it as `{canonical}` on every harness"]
        return super().warnings()

    def deciding_count(self) -> DecidingCount | None:
        if self.max_count is not None:
            return DecidingCount(self.max_count + 1, "failed")
        if self.min_count:
            return DecidingCount(self.min_count, "passed")
        return None

    def matches_so_far(self, call: ToolCall, skills: Sequence[SkillRecord]) -> bool:
        return self._matches(call, search_briefly)

    def inspect(self, evidence: Evidence) -> Verdict:
        count = sum(1 for call in evidence.calls() if self._matches(call, search))
        if self.max_count is not None:
            score = float(self.min_count <= count <= self.max_count)
        elif count >= self.min_count:
            score = 1.0
        else:
            score = count / self.min_count
        wanted = describe_range(self.min_count, self.max_count)
        return Verdict(score=score, details=f"matching calls: {count}; wanted: {wanted}")

    def _matches(self, call: ToolCall, search: _Search) -> bool:
        if self.tool_name is not None and call.tool_name != self.tool_name:
            return False
        if self.require_success and call.result_status != "success":
            return False
        if self.command_pattern and not self._found(self.command_pattern, call, search):
            return False
        if self.exclude_pattern:
            return not self._found(self.exclude_pattern, call, search)
        return True

    def _found(self, pattern: str, call: ToolCall, search: _Search) -> bool:
        return any(search(pattern, text, re.DOTALL) for text in self._texts(call))

    def _texts(self, call: ToolCall) -> Iterator[str]:
        """The forms of a call in which patterns are searched for."""
        command = call.parameters.get("command")
        if call.tool_name == "Bash" and command and isinstance(command, str):
            command = as_run(command, spared=_writers_named_in(self.command_pattern or ""))
            yield command
            normal = normal_form(command)
            if normal and normal != command:
                yield normal
        elif self.tool_name or call.tool_name not in _TOOLS_THAT_ONLY_WRITE:
            yield from _as_json(dict(call.parameters))
        else:
            # Writing about a command is not running it.
            for path in written_paths(call):
                yield from _as_json({"file_path": path})


@cache
def _writers_named_in(pattern: str) -> frozenset[str]:
    """The writing programs that the pattern names. A pattern with `echo` in it must still see what was echoed."""
    words = set(re.findall(r"[a-z_]+", re.sub(r"\\[a-zA-Z]", " ", pattern)))
    if "<<" in pattern:
        words.add("cat")
    # Most patterns that name `git` or `gh` are not about a commit's message or a pull request's text.
    if "commit" in words or "-m" in pattern:
        words.add("git")
    else:
        words.discard("git")
    if "--title" not in pattern and "--body" not in pattern:
        words.discard("gh")
    return frozenset(words & WRITERS)


def _as_json(parameters: dict[str, Any]) -> Iterator[str]:
    """A pattern may spell a letter such as `é` as itself or as its escape, so both forms are given."""
    escaped = json.dumps(parameters)
    yield escaped
    if "\\u" in escaped:
        yield json.dumps(parameters, ensure_ascii=False)
