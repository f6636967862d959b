"""The `python` criterion."""

import json
import re
from typing import Any

from anyio import to_thread
from attrs import asdict, evolve
from pydantic import Field, JsonValue, field_validator

from coder_eval.criteria.base import Criterion, Evidence, Trouble, Verdict
from coder_eval.criteria.checker_text import checker_text
from coder_eval.criteria.commands.confined import program
from coder_eval.criteria.commands.run_command import describe, out_of_time
from coder_eval.criteria.troubles import TRACEBACK, Crash, Failure, crashed_script
from coder_eval.sandboxes.base import Command
from coder_eval.text import clipped
from coder_eval.variables import split_leading

_FUNCTION = re.compile(r"[^/$].*\.py:[A-Za-z_]\w*")
_DETAILS_CHARS = 10_000


class Python(Criterion):
    """Calls your Python function in the sandbox. It returns a score, or `{"score": …, "details": …}`."""

    runs_commands = True

    function: str = Field(description="The function, as `file.py:name`. The path is relative to the task file.")
    args: dict[str, JsonValue] = Field({}, description="Keyword arguments to pass after `evidence`.")
    timeout: int = Field(30, ge=1, description="The time limit, in seconds.")
    read_only: bool = Field(
        True, description="Make the workspace read-only. The function then also runs after a crash or timeout."
    )

    @field_validator("function")
    @classmethod
    def _names_a_function(cls, function: str) -> str:
        if not _FUNCTION.fullmatch(_without_task_dir(function)):
            raise ValueError("write it as `grade.py:score`, with the file relative to the task's")
        return function

    @property
    def _file(self) -> str:
        """The function's file, relative to the task's folder."""
        return _without_task_dir(self.function).rpartition(":")[0]

    @property
    def reads_only(self) -> bool:
        return self.read_only

    def scripts(self) -> tuple[str, ...]:
        return (f"$TASK_DIR/{self._file}",)

    async def check(self, evidence: Evidence) -> Verdict:
        request = await to_thread.run_sync(self._request, evidence, abandon_on_cancel=True)
        command = Command(argv=program("call_function"), role="grader", stdin=True, read_only_workspace=self.read_only)
        output = await evidence.box.run(command, self.timeout, request)
        if output.exit_code is None:
            return out_of_time(self.timeout, output, evidence)
        try:
            reply = json.loads(output.stdout)
            has_loaded_work = bool(reply["has_loaded_work"])
        except (ValueError, KeyError, TypeError):
            error = f"`{self.function}` returned nothing"
            return Verdict(score=0.0, details=describe(output, evidence), error=error, inconclusive=True)
        if "error" in reply:
            summary = str(reply["error"])
            return await to_thread.run_sync(self._crashed, summary, output.stderr, has_loaded_work, evidence)
        return self._returned(reply.get("returned"), has_loaded_work, evidence)

    def _returned(self, answer: Any, has_loaded_work: bool, evidence: Evidence) -> Verdict:
        if not isinstance(answer, dict):
            answer = {"score": answer}
        score = answer.get("score")
        if not isinstance(score, int | float) or not 0 <= score <= 1:
            shown = clipped(evidence.redact(json.dumps(score)), 200)
            error = f"`{self.function}` returned {shown}, not a score from 0 to 1"
            trouble = Trouble(key="no score", message=error, may_be_work=has_loaded_work, is_certain=True)
            return Verdict(score=0.0, error=error, trouble=trouble)
        if "details" not in answer:
            return Verdict(score=score)
        details = evidence.redact(str(answer["details"]))
        return Verdict(score=score, details=clipped(details, _DETAILS_CHARS))

    def _crashed(self, summary: str, stderr: str, has_loaded_work: bool, evidence: Evidence) -> Verdict:
        """A function fails the work by returning 0, so an exception suggests a bug more strongly than in a script."""
        printed = evidence.redact(stderr)
        error = clipped(evidence.redact(summary), _DETAILS_CHARS)
        before_traceback = printed.partition(TRACEBACK)[0].strip()
        verdict = Verdict(score=0.0, details=clipped(before_traceback, _DETAILS_CHARS) or None, error=error)

        failure = Failure(printed, "", checker_text(self, evidence), evidence)
        crash = Crash.last_in(printed)
        trouble = crashed_script(failure)
        if crash is None or trouble is None:
            return verdict
        has_run_work = has_loaded_work or crash.kind.startswith("subprocess.")
        is_own_mistake = crash.is_mistake_of_checker(failure)
        may_be_work = trouble.may_be_work and (has_run_work or (crash.is_import and crash.in_function))
        trouble = evolve(trouble, may_be_work=may_be_work, is_certain=is_own_mistake and not has_run_work)
        return evolve(verdict, trouble=trouble)

    def _request(self, evidence: Evidence) -> bytes:
        request = {
            "file": self._file,
            "function": self.function.rpartition(":")[2],
            "args": self.args,
            "turns": [{"prompt": turn.user_input, "reply": turn.agent_output} for turn in evidence.iterations],
            "tool_calls": [asdict(call) for call in evidence.calls()],
            "changes": [asdict(change) for change in evidence.changes],
        }
        return json.dumps(request).encode()


def _without_task_dir(path: str) -> str:
    variable, rest = split_leading(path)
    if variable == "TASK_DIR":
        return rest
    return path
