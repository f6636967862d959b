"""The `cli_called` criterion."""

import json
import os
import posixpath
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

from anyio import to_thread
from pydantic import Field, model_validator

from coder_eval.criteria.base import Criterion, Evidence, Verdict
from coder_eval.criteria.calls.matching import describe_range, range_contradiction
from coder_eval.criteria.workspace import Unreadable
from coder_eval.spec.base import WorkspacePath
from coder_eval.spec.record_cli import CLI_LOG, ArgvMatcher


class CliCalled(ArgvMatcher, Criterion):
    """Passes when the number of matching calls of a stub command is in range."""

    log: WorkspacePath = Field(
        CLI_LOG, description="The log to read: that of the `record_cli` stubs, or one that your own mocks write."
    )
    tool: str | None = Field(None, description="Count only calls of this command.")
    ignore_flags: tuple[str, ...] = Field(("output",), description="Flags that are dropped before matching.")
    min_count: int = Field(1, ge=0, description="The fewest calls that pass.")
    max_count: int | None = Field(None, ge=0, description="The most calls that pass.")

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if self.is_empty() and not self.tool:
            raise ValueError("say which calls count, with `tool`, `verb`, `verb_any_of`, `positional` or `flags`")
        if self.min_count == 0 and self.max_count is None:
            raise ValueError("any number of calls would pass; to forbid them, set `max_count: 0` too")
        return self

    def contradiction(self) -> str | None:
        return range_contradiction(self.min_count, self.max_count)

    async def check(self, evidence: Evidence) -> Verdict:
        stubs_log = None
        if evidence.sandbox.record_cli and posixpath.normpath(self.log) == CLI_LOG:
            stubs_log = await evidence.box.cli_log()
        return await to_thread.run_sync(self._count, evidence, stubs_log, abandon_on_cancel=True)

    def _count(self, evidence: Evidence, log: bytes | None) -> Verdict:
        if log is None:
            log = self._log_in_workspace(evidence)
        certain = 0
        possible = 0
        for argv in self._calls(log):
            if self.matches(argv):
                certain += 1
                possible += 1
            elif self.max_count is not None and any(map(self.matches, self._other_readings(argv))):
                possible += 1

        enough = certain >= self.min_count
        too_many = self.max_count is not None and possible > self.max_count
        details = f"matching calls: {certain}"
        if possible > certain:
            details += f", or {possible} if undeclared flags take values"
        details += f"; wanted: {describe_range(self.min_count, self.max_count)}"
        return Verdict(score=float(enough and not too_many), details=details)

    def _log_in_workspace(self, evidence: Evidence) -> bytes:
        if os.path.lexists(evidence.box.workspace / f"{self.log}.error"):
            raise Unreadable(f"{self.log}.error exists, so the log is incomplete")
        return evidence.workspace.read_bytes(self.log)

    def _calls(self, log: bytes) -> Iterator[list[str]]:
        """The arguments of each recorded call of the tool."""
        for number, line in enumerate(log.split(b"\n"), 1):
            if not line.strip():
                continue
            record = _parse_record(line)
            if record is None:
                raise Unreadable(f"line {number} of {self.log} is not a recorded call")
            if self.tool is not None and record.get("tool") != self.tool:
                continue
            problem = record.get("rule_error") or record.get("sidecar_error")
            if problem:
                raise Unreadable(f"the stub failed on line {number} of {self.log}: {problem}")
            yield record["argv"]

    def _other_readings(self, argv: Sequence[str]) -> Iterator[list[str]]:
        """The call as it would be if undeclared flags took values: `--profile prod delete` may well delete."""
        possible_values = self._possible_values(argv)
        wanted_words = set(self.positional or ())
        for verb in self.verbs():
            wanted_words.update(verb)
        # A word that the criterion asks for is more likely to be itself than a flag's value, but may be either.
        yield [word for index, word in enumerate(argv) if index not in possible_values or word in wanted_words]
        yield [word for index, word in enumerate(argv) if index not in possible_values]

    def _possible_values(self, argv: Sequence[str]) -> set[int]:
        """The indexes of the words that follow an undeclared flag."""
        declared = set(self.value_flags)
        for name, flag_test in (self.flags or {}).items():
            declared.add(name)
            declared.update(flag_test.aliases)
        indexes = set()
        for index, (flag, word) in enumerate(pairwise(argv), 1):
            name = flag.lstrip("-")
            is_bare_flag = flag.startswith("-") and name and "=" not in flag
            if is_bare_flag and name not in declared and not word.startswith("-"):
                indexes.add(index)
        return indexes


def _parse_record(line: bytes) -> dict[str, Any] | None:
    """None unless the line is a JSON object whose `argv` is a list of strings."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("argv"), list):
        return None
    if not all(isinstance(word, str) for word in record["argv"]):
        return None
    return record
