"""An MCP server on stdio that gives fixed replies. It runs in the sandbox, so it needs only the standard library.

Its one argument is a JSON file that holds `tools` and `fixtures`, as an entry of `agent.mcp_mocks` does.
"""

from __future__ import annotations

import json
import re
import sys
from typing import Any

MISSING = object()

_PLACEHOLDER = re.compile(r"\{\{\s*(?:input\.([\w.-]+)|file:((?:[^{}\s]|\{input\.[\w.-]+\})+))\s*\}\}")
_FIELD_IN_NAME = re.compile(r"\{input\.([\w.-]+)\}")
_NO_SUCH_METHOD = {"code": -32601, "message": "no such method"}


def compact_json(value: Any) -> str:
    """JSON without spaces, as JavaScript writes it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def field_at(value: Any, path: str) -> Any:
    """The value at a path such as `issue.labels.0`, or `MISSING`."""
    for key in path.split("."):
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return MISSING
    return value


def as_text(value: Any) -> str:
    if value is MISSING:
        return ""
    return value if isinstance(value, str) else compact_json(value)


def fixture_globs(reply: str) -> list[str]:
    """The names of the fixtures that a reply inserts, with `*` for each part that a call fills in."""
    return [_FIELD_IN_NAME.sub("*", name) for _, name in _PLACEHOLDER.findall(reply) if name]


def fill_in(reply: str, arguments: Any, fixtures: dict[str, str]) -> str:
    """Raises `LookupError` if the reply names a fixture that does not exist."""

    def field(found: re.Match[str]) -> str:
        return as_text(field_at(arguments, found[1]))

    def placeholder(found: re.Match[str]) -> str:
        if found[1]:
            return field(found)
        name = _FIELD_IN_NAME.sub(field, found[2])
        if name not in fixtures:
            raise LookupError(f"{name}: no such fixture")
        return fixtures[name]

    return _PLACEHOLDER.sub(placeholder, reply)


def answer(mock: dict[str, Any], name: str, arguments: Any) -> tuple[str, bool]:
    """The text of the reply to a call, and whether it is an error."""
    tool = mock["tools"].get(name)
    if tool is None:
        return f"{name}: no such tool", True
    try:
        return fill_in(tool["reply"], arguments, mock["fixtures"]), tool["error"]
    except LookupError as error:
        return str(error), True


def _result_of(mock: dict[str, Any], method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "server", "version": "1"},
        }
    if method == "ping":
        return {}
    if method == "tools/list":
        tools = []
        for name, tool in mock["tools"].items():
            tools.append(
                {"name": name, "description": tool["description"] or name, "inputSchema": tool["input_schema"]}
            )
        return {"tools": tools}
    if method == "tools/call":
        text, is_error = answer(mock, params["name"], params.get("arguments"))
        return {"content": [{"type": "text", "text": text}], "isError": is_error}
    return None


def serve(mock: dict[str, Any]) -> None:
    """Answers the requests on stdin until it closes."""
    for line in sys.stdin.buffer:
        request = json.loads(line.strip() or "{}")
        if "id" not in request or "method" not in request:
            continue  # Only a request gets a response.
        response = {"jsonrpc": "2.0", "id": request["id"]}
        result = _result_of(mock, request["method"], request.get("params") or {})
        if result is None:
            response["error"] = _NO_SUCH_METHOD
        else:
            response["result"] = result
        print(json.dumps(response), flush=True)


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:
        serve(json.load(file))
