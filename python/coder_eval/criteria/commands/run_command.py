"""The `run_command` criterion, and what the criteria that run commands share."""

import math
import re
from typing import Literal, Self

from anyio import to_thread
from pydantic import Field, model_validator

from coder_eval.criteria.base import Criterion, Evidence, Trouble, Verdict
from coder_eval.criteria.patterns import search
from coder_eval.sandboxes.base import Output, Role, shell
from coder_eval.text import clipped

NOT_FOUND = 127
"""The shell's exit code for a program that is not there."""
_SHOWN_CHARS = 2000
_ROUNDING = 1e-9
_TIMED_OUT = -1
_ENDS_WITH_TRUE = re.compile(r"[^\n#]*(\|\||;)\s*(true|:)")
_MAY_EXIT_EARLY = re.compile(r"\b(exit|exec|set)\b")


def describe(output: Output, evidence: Evidence) -> str:
    """How a command ended, and what it printed."""
    lines = ["timed out" if output.exit_code is None else f"exit code {output.exit_code}"]
    for name, printed in (("stdout", output.stdout), ("stderr", output.stderr)):
        text = evidence.redact(printed.strip())
        if text:
            lines.append(f"{name}: {clipped(text, _SHOWN_CHARS)}")
    return "\n".join(lines)


def out_of_time(seconds: int, output: Output, evidence: Evidence) -> Verdict:
    error = f"the checker did not end within its `timeout` of {seconds} s"
    return Verdict(score=0.0, details=describe(output, evidence), error=error, inconclusive=True)


class RunCommand(Criterion):
    """Passes when a shell command exits as expected and prints what is expected."""

    runs_commands = True

    command: str = Field(pattern=r"\S", description="The command. It runs under `sh -c`, in the sandboxed workspace.")
    timeout: int = Field(30, ge=1, description="The time limit, in seconds. A timeout counts as exit code -1.")
    expected_exit_code: int = Field(0, ge=-1, le=255, description="The exit code that passes.")
    expected_stdout: str | None = Field(None, description="What the command must print.")
    stdout_match: Literal["exact", "contains", "regex"] = Field(
        "exact", description="How `expected_stdout` is compared. `exact` and `contains` ignore surrounding whitespace."
    )
    score_from_stdout: bool = Field(
        False, description="Read the score, from 0 to 1, from the first line that the command prints."
    )
    read_only: bool = Field(
        False, description="Declare that the command changes nothing. It then also runs after a crash or timeout."
    )
    host: bool = Field(False, description="Run outside the sandbox, with all your environment variables.")

    @model_validator(mode="after")
    def _one_use_of_stdout(self) -> Self:
        if self.score_from_stdout and self.expected_stdout is not None:
            raise ValueError("`score_from_stdout` and `expected_stdout` exclude each other; remove one")
        if self.stdout_match == "regex":
            try:
                re.compile(self.expected_stdout or "")
            except re.error as error:
                raise ValueError(f"`expected_stdout` is not a valid regular expression: {error}") from None
        return self

    @property
    def reads_only(self) -> bool:
        return self.read_only

    def scripts(self) -> tuple[str, ...]:
        return (self.command,)

    def warnings(self) -> list[str]:
        uses_stdout = self.expected_stdout is not None or self.score_from_stdout
        if self.gating and not uses_stdout and self.expected_exit_code == 0 and self._always_exits_0():
            return ["this criterion can never fail, as its command always exits 0; remove the final `true`"]
        return super().warnings()

    def _always_exits_0(self) -> bool:
        if _MAY_EXIT_EARLY.search(self.command):
            return False
        return _ENDS_WITH_TRUE.fullmatch(self.command.strip()) is not None

    async def check(self, evidence: Evidence) -> Verdict:
        role: Role = "host" if self.host else "grader"
        command = shell(self.command, role, read_only_workspace=evidence.read_only)
        output = await evidence.box.run(command, self.timeout)

        exit_code = _TIMED_OUT if output.exit_code is None else output.exit_code
        if exit_code != self.expected_exit_code:
            if output.exit_code is None:
                return out_of_time(self.timeout, output, evidence)
            error = None
            if self.score_from_stdout:
                error = "the command failed, so it gave no score"
            return Verdict(score=0.0, details=describe(output, evidence), error=error)
        if self.score_from_stdout:
            return _printed_score(output, evidence)
        if self.expected_stdout is None or await self._has_printed(self.expected_stdout, output):
            return Verdict(score=1.0)

        details = f"expected stdout ({self.stdout_match}): {self.expected_stdout!r}\n{describe(output, evidence)}"
        error = None
        if output.truncated:
            error = "the output was too long to keep whole; filter it in the command"
        return Verdict(score=0.0, details=details, error=error)

    async def _has_printed(self, expected: str, output: Output) -> bool:
        stdout = output.stdout.replace("\r\n", "\n")
        if output.exit_code is None:
            stdout = ""
        if self.stdout_match == "exact":
            return expected.strip() == stdout.strip()
        if self.stdout_match == "contains":
            return expected.strip() in stdout
        # A pattern that forbids something would have to see all of the output.
        if output.truncated and "(?!" in expected:
            return False
        return await to_thread.run_sync(search, expected, stdout, abandon_on_cancel=True)


def _printed_score(output: Output, evidence: Evidence) -> Verdict:
    first_line = output.stdout.partition("\n")[0]
    details = describe(output, evidence)
    try:
        score = float(first_line)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        error = "the first line of stdout is not a number"
        trouble = Trouble(key=error, message=error, may_be_work=True)
        return Verdict(score=0.0, details=details, error=error, trouble=trouble)
    if not -_ROUNDING <= score <= 1 + _ROUNDING:
        error = f"the command printed the score {score:g}; scale it to lie from 0 to 1"
        # The agent's code may have printed a number before the checker printed its own.
        is_alone = output.stdout.strip() == first_line.strip()
        trouble = Trouble(key="out of range", message=error, is_certain=is_alone)
        return Verdict(score=0.0, details=details, error=error, trouble=trouble)
    return Verdict(score=min(max(score, 0.0), 1.0), details=details)
