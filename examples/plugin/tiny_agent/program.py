"""The agent itself. It runs inside the sandbox, and prints canonical events."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

TOOLS = {"Bash": ["command"], "Read": ["file_path"], "Write": ["file_path", "content"]}


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def ask(orders, messages):
    tools = [
        {"name": name, "input_schema": {"type": "object", "properties": {key: {"type": "string"} for key in keys}}}
        for name, keys in TOOLS.items()
    ]
    body = {"model": orders["model"], "max_tokens": 8000, "tools": tools, "messages": messages}
    headers = {"x-api-key": orders["key"], "anthropic-version": "2023-06-01", "content-type": "application/json"}
    with urlopen(Request(f"{orders['url']}/v1/messages", json.dumps(body).encode(), headers)) as response:
        return json.load(response)


def use(name, arguments):
    """Returns the tool's output, and whether it failed."""
    try:
        if name == "Read":
            return Path(arguments["file_path"]).read_text(), False
        if name == "Write":
            Path(arguments["file_path"]).write_text(arguments["content"])
            return "Written", False
        done = subprocess.run(arguments["command"], shell=True, capture_output=True, text=True, errors="replace")
        return (done.stdout + done.stderr)[-10_000:], done.returncode != 0
    except (OSError, KeyError, ValueError) as error:
        return str(error), True


def work(orders):
    messages, calls, cap = [{"role": "user", "content": orders["prompt"]}], 0, orders["max_tool_calls"]
    while cap is None or calls <= cap:
        reply, results = ask(orders, messages), []
        emit("reply", id=reply["id"], model=reply["model"])
        usage = reply["usage"]
        cache = {bucket: usage.get(f"{bucket}_input_tokens", 0) for bucket in ("cache_creation", "cache_read")}
        emit("usage", uncached_input=usage["input_tokens"], output=usage["output_tokens"], **cache)
        uses = [block for block in reply["content"] if block["type"] == "tool_use"]
        for block in reply["content"]:
            if block["type"] == "text":
                emit("text", text=block["text"])
            elif block["type"] == "tool_use":
                emit("tool_call", id=block["id"], name=block["name"], parameters=block["input"])
        for block in uses:
            calls += 1
            blocked = cap is not None and calls > cap
            output, failed = (orders["cap_message"], True) if blocked else use(block["name"], block["input"])
            emit("tool_result", id=block["id"], output=output, error=failed)
            results.append({"type": "tool_result", "tool_use_id": block["id"], "content": output, "is_error": failed})
        if not uses:
            return
        messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": results}]


if __name__ == "__main__":
    try:
        work(json.load(sys.stdin))
        emit("end")
    except HTTPError as error:
        emit("end", error=error.read().decode(), status=error.code)
