"""The texts of a trial that a pattern or a judge can be aimed at. They read the same on every harness."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from coder_eval.criteria.base import Evidence
from coder_eval.criteria.calls.mocked import mock_calls
from coder_eval.criteria.files.files_changed import files_of
from coder_eval.criteria.results import map_strings
from coder_eval.harnesses.mock_server import compact_json
from coder_eval.records import Iteration, Message, ToolCall
from coder_eval.spec.base import Spec, WorkspacePath

_Line = dict[str, Any]


class FileTarget(Spec):
    """The text of one file."""

    source: Literal["file"] = Field(description="Always `file`.")
    path: WorkspacePath = Field(description="The file's path, relative to the workspace.")


def _one_error(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        choices = "`last_message`, `trace`, `files`, `mock_calls`, or `{source: file, path: …}` inside the workspace"
        raise ValueError(f"this is not a part of the trial; write {choices}") from None


TextTarget = Literal["last_message", "trace", "files", "mock_calls"]
Target = Annotated[TextTarget | FileTarget, WrapValidator(_one_error)]

TITLES: dict[TextTarget, str] = {
    "last_message": "the agent's last reply",
    "trace": "the trace of the agent's messages and tool calls",
    "files": "the names of the files that the agent created",
    "mock_calls": "the calls of mocked tools",
}


def text_of(target: TextTarget, evidence: Evidence, mask: Callable[[str], str] = str) -> str:
    """`mask` changes each text before it is written as JSON, in which a credential might not be recognised."""
    if target == "last_message":
        return mask(last_reply(evidence))
    if target == "files":
        return mask("\n".join(created_files(evidence)))
    lines = _trace(evidence) if target == "trace" else _mock_lines(evidence)
    return "\n".join(compact_json(map_strings(mask, line)) for line in lines)


def last_reply(evidence: Evidence) -> str:
    if not evidence.iterations:
        return ""
    return evidence.iterations[-1].agent_output


def created_files(evidence: Evidence) -> list[str]:
    """The files that were not there at the start, sorted. Ignored ones count, apart from git's own."""
    paths = {change.path for change in evidence.changes if change.kind == "added"}
    for ignored in evidence.ignored_changes:
        if ignored.kind == "added" and ignored.ignored_name != ".git":
            paths.update(files_of(ignored, evidence))
    return sorted(paths)


def _mock_lines(evidence: Evidence) -> Iterator[_Line]:
    for call in mock_calls(evidence):
        line: _Line = {"tool": call.tool, "input": call.input, "output": call.output}
        if call.is_error:
            yield line | {"isError": True, "verdict": "tool_error"}
        else:
            yield line | {"verdict": "ok"}


def _trace(evidence: Evidence) -> Iterator[_Line]:
    """The lines have the form of Claude Code's stream, which is what patterns for a trace are written for."""
    for turn in evidence.iterations:
        for event in _in_order(turn):
            if isinstance(event, ToolCall):
                yield from _call_lines(event)
            else:
                yield _line("assistant", {"type": event.kind, event.kind: event.text}, event.parent_tool_id)
        yield {"result": turn.agent_output, "type": "result"}


def _in_order(turn: Iteration) -> Iterator[Message | ToolCall]:
    done = 0
    for message in turn.messages:
        while done < min(message.calls_before, len(turn.commands)):
            yield turn.commands[done]
            done += 1
        yield message
    for index in range(done, len(turn.commands)):
        yield turn.commands[index]


def _call_lines(call: ToolCall) -> Iterator[_Line]:
    use = {"type": "tool_use", "id": call.tool_id, "name": call.tool_name, "input": dict(call.parameters)}
    yield _line("assistant", use, call.parent_tool_id)
    if call.result_status == "unknown":
        return
    result: _Line = {"tool_use_id": call.tool_id, "type": "tool_result", "content": call.result_summary or ""}
    if call.result_status == "error":
        result["is_error"] = True
    yield _line("user", result, call.parent_tool_id)


def _line(role: str, block: _Line, parent: str | None) -> _Line:
    return {"type": role, "message": {"role": role, "content": [block]}, "parent_tool_use_id": parent}
