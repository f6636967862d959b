"""`cli_called`."""

import json
import os
import posixpath
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

from pydantic import Field, model_validator

from coder_eval.criteria.base import Criterion, Evidence, Verdict
from coder_eval.criteria.calls.counts import impossible_range, wanted_range
from coder_eval.criteria.pace import heavy, promptly
from coder_eval.criteria.problems import Unreadable
from coder_eval.spec.base import WorkspacePath
from coder_eval.spec.record_cli import CLI_LOG, ArgvMatcher


class CliCalled(ArgvMatcher, Criterion):
    """Passes when the number of matching calls of a stub command is in range."""

    log: WorkspacePath = Field(CLI_LOG, description="The `record_cli` stubs' log, or one that your own mocks write.")
    tool: str | None = Field(None, description="Only calls of this command.")
    ignore_flags: tuple[str, ...] = Field(("output",), description="Flags that are dropped before matching.")
    min_count: int = Field(1, ge=0, description="The fewest calls that pass.")
    max_count: int | None = Field(None, ge=0, description="The most calls that pass.")

    @model_validator(mode="after")
    def _selects(self) -> Self:
        if self.is_empty() and not self.tool:
            raise ValueError("say which calls count, with `tool`, `verb`, `verb_any_of`, `positional` or `flags`")
        if self.min_count == 0 and self.max_count is None:
            raise ValueError("any number of calls would pass; to forbid them, set `max_count: 0` too")
        return self

    def contradiction(self) -> str | None:
        return impossible_range(self.min_count, self.max_count)

    async def check(self, evidence: Evidence) -> Verdict:
        protected = evidence.sandbox.record_cli and posixpath.normpath(self.log) == CLI_LOG
        recorded = await evidence.box.cli_log() if protected else None
        return await promptly(lambda: self._count(self._own_log(evidence) if recorded is None else recorded))

    def _own_log(self, evidence: Evidence) -> bytes:
        if os.path.lexists(evidence.box.workspace / f"{self.log}.error"):
            raise Unreadable(f"{self.log}.error exists, so the log is incomplete")
        return evidence.workspace.read_bytes(self.log)

    def _count(self, log: bytes) -> Verdict:
        heavy()
        certain = possible = 0
        for argv in self._calls(log):
            plain = self.matches(argv)
            certain += plain
            possible += plain or (self.max_count is not None and any(map(self.matches, self._other_readings(argv))))
        in_range = self.min_count <= certain and (self.max_count is None or possible <= self.max_count)
        unsure = f", or {possible} if undeclared flags take values" if possible > certain else ""
        details = f"matching calls: {certain}{unsure}; wanted: {wanted_range(self.min_count, self.max_count)}"
        return Verdict(score=float(in_range), details=details)

    def _calls(self, log: bytes) -> Iterator[list[str]]:
        for number, line in enumerate(log.split(b"\n"), 1):
            match _parsed(line) if line.strip() else None:
                case None:
                    pass
                case {"argv": [*argv], **record} if all(isinstance(word, str) for word in argv):
                    if self.tool in (None, record.get("tool")):
                        if problem := record.get("rule_error") or record.get("sidecar_error"):
                            raise Unreadable(f"the stub failed on line {number} of {self.log}: {problem}")
                        yield argv
                case _:
                    raise Unreadable(f"line {number} of {self.log} is not a recorded call")

    def _other_readings(self, argv: Sequence[str]) -> Iterator[list[str]]:
        """The call as it would be if undeclared flags took values: `--profile prod delete` may well delete."""
        declared = {*self.value_flags, *(n for name, test in (self.flags or {}).items() for n in (name, *test.aliases))}
        maybe_values = {
            index
            for index, (flag, word) in enumerate(pairwise(argv), 1)
            if flag.startswith("-") and flag.strip("-") and "=" not in flag and flag.lstrip("-") not in declared
            if not word.startswith("-")
        }
        for kept in ({*(self.positional or ()), *(word for verb in self.verbs() for word in verb)}, ()):
            yield [word for index, word in enumerate(argv) if index not in maybe_values or word in kept]


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line) or {}
    except (ValueError, RecursionError):
        return {}
