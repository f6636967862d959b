"""The calls that MCP mocks answered, and the `mock_input` criterion."""

import re
from collections.abc import Iterator
from typing import Any

from attrs import frozen
from pydantic import Field, JsonValue, field_validator

from coder_eval.criteria.base import Evidence, Inspection, Verdict
from coder_eval.criteria.patterns import count_js
from coder_eval.harnesses.mcp import is_same_tool
from coder_eval.harnesses.mock_server import MISSING, answer, as_text, compact_json, field_at
from coder_eval.spec import js_regex
from coder_eval.text import clipped

_SLASHED_REGEX = re.compile(r"/(.+)/([imsu]*)", re.DOTALL)
_TYPES = {"string": (str,), "number": (int, float), "boolean": (bool,), "array": (list,), "object": (dict,)}
_SHOWN_CHARS = 200


@frozen
class MockCall:
    tool: str
    input: dict[str, Any]
    output: str
    is_error: bool


def mock_calls(evidence: Evidence) -> Iterator[MockCall]:
    """The agent could edit a log that the mock kept, so the calls come from the trial's record.

    Each harness wraps a reply in its own way, so the reply is worked out again.
    """
    tools = []
    for server, mock in evidence.mcp_mocks.items():
        settings = mock.model_dump()
        tools += [(f"mcp__{server}__{name}", settings, name) for name in mock.tools]
    for call in evidence.calls():
        for full_name, settings, name in tools:
            if is_same_tool(call.tool_name, full_name):
                arguments = dict(call.parameters)
                output, is_error = answer(settings, name, arguments)
                was_refused_by_harness = call.result_status == "error" and not is_error
                if not was_refused_by_harness:
                    yield MockCall(full_name, arguments, output, is_error)


class MockInput(Inspection):
    """Passes when every call of a mocked tool has the expected input. If it fails, so does every other criterion."""

    needs_agent = True
    vetoes = True
    default_threshold = 1.0

    weight: float = Field(0.0, ge=0, allow_inf_nan=False, description="By default a pass adds nothing to the score.")
    tool: str = Field(pattern=r"^mcp__.+__.+$", description="The mocked tool, as `mcp__<server>__<tool>`.")
    expect: dict[str, JsonValue] = Field(
        description=(
            "What each field must be: a type's name, a `/regex/`, a value, a list of allowed values, or nested fields."
        )
    )

    @field_validator("expect")
    @classmethod
    def _can_be_checked(cls, expect: dict[str, Any]) -> dict[str, Any]:
        for path, wanted in _rules(expect):
            if wanted is None:
                raise ValueError(f"nothing is expected of `{path}`; write a type's name, a `/regex/` or a value")
            regex = isinstance(wanted, str) and _SLASHED_REGEX.fullmatch(wanted)
            if regex:
                js_regex.compiled(regex[1], regex[2])
        return expect

    def inspect(self, evidence: Evidence) -> Verdict:
        for call in mock_calls(evidence):
            if call.tool != self.tool:
                continue
            for path, wanted in _rules(self.expect):
                value = field_at(call.input, path)
                if not _fits(value, wanted):
                    shown = "missing" if value is MISSING else evidence.redact(compact_json(value))
                    details = f"`{path}` was {clipped(shown, _SHOWN_CHARS)}; expected: {as_text(wanted)}"
                    return Verdict(score=0.0, details=details)
        return Verdict(score=1.0, details=f"every call of {self.tool} had the expected input")


def _rules(expect: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted path, with what is expected there."""
    for key, wanted in expect.items():
        if isinstance(wanted, dict):
            yield from _rules(wanted, f"{prefix}{key}.")
        else:
            yield prefix + key, wanted


def _fits(value: Any, wanted: Any) -> bool:
    """Values are compared as text, so `1` is `"1"`."""
    if isinstance(wanted, str) and wanted in _TYPES:
        return type(value) in _TYPES[wanted]
    if not isinstance(value, str | int | float):
        return False
    text = as_text(value)
    if isinstance(wanted, list):
        return text in map(as_text, wanted)
    regex = isinstance(wanted, str) and _SLASHED_REGEX.fullmatch(wanted)
    if regex:
        return count_js(regex[1], text, regex[2], most=1) > 0
    return text == as_text(wanted)
