"""An MCP server on stdio with one tool, for the conformance suite. It needs only the standard library."""

import json
import os
import sys
from typing import Any


def answer(method: str, params: Any) -> Any:
    if method == "initialize":
        about = {"name": "demo", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        schema = {"type": "object", "properties": {"name": {"type": "string"}}}
        return {"tools": [{"name": "greet", "description": "Greets someone.", "inputSchema": schema}]}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": f"{os.environ['GREETING']}, {params['arguments']['name']}"}]}
    return None


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request.get("params"))
            outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
