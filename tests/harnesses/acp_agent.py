"""An agent that speaks the Agent Client Protocol, for what a real one cannot be made to do on demand.

Its prompt is Python, which it runs with this module's functions. If its home has `on_prompt.py`, it runs that instead.
Its arguments name the ways in which it is odd.
"""

import json
import os
import sys
import urllib.request
from pathlib import Path

ODDITIES = sys.argv[1:]
session = {}
messages = [{"role": "user", "content": "Go."}]
tool_names = ["shell"]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline()
    if not line:
        sys.exit()
    return json.loads(line)


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "s-1", "update": {"sessionUpdate": kind, **fields}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def start(command):
    call = {"toolCallId": command, "title": command, "kind": "execute", "rawInput": {"command": command}}
    update("tool_call", status="in_progress", **call)


def run(command):
    """Like Vibe, it tells the exit code to its model and not to its client."""
    start(command)
    code = os.waitstatus_to_exitcode(os.system(command))
    update("tool_call_update", toolCallId=command, status="completed")
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    result = json.dumps({"returncode": code, "stdout": ""})
    messages.append({"role": "assistant", "tool_calls": [{"id": command, "type": "function", "function": function}]})
    messages.append({"role": "tool", "tool_call_id": command, "content": result})


def ask_client(method, **params):
    send(id="question", method=method, params={"sessionId": "s-1", **params})
    return receive()


def ask_model():
    tools = [{"type": "function", "function": {"name": name}} for name in tool_names]
    body = json.dumps({"model": os.environ["OPENAI_MODEL"], "messages": messages, "tools": tools})
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body.encode(), headers)
    try:
        urllib.request.urlopen(request).read()
    except urllib.error.HTTPError:
        say("Something went wrong.")
        return False
    return True


def wait_for_cancel():
    Path("cancel.json").write_text(json.dumps(receive()))
    session["stop"] = "cancelled"


def answer(method, params):
    if method == "initialize":
        capabilities = {"loadSession": "forgets" not in ODDITIES}
        version = 2 if "newer" in ODDITIES else 1
        agent = {"name": "fake", "version": "7.1"}
        return {"result": {"protocolVersion": version, "agentCapabilities": capabilities, "agentInfo": agent}}
    if method == "session/prompt":
        prompt = params["prompt"][0]["text"]
        program = Path.home() / "on_prompt.py"
        exec(program.read_text() if program.exists() else prompt)
        if "error" in session:
            return {"error": session["error"]}
        return {"result": {"stopReason": session.get("stop", "end_turn"), "usage": {"inputTokens": 10**6}}}
    if "logged-out" in ODDITIES:
        return {"error": {"code": -32000, "message": "Authentication required"}}
    session.update(params, method=method)
    if method == "session/load":
        start("an old command")
        say("Old words.")
        return {"result": None}
    return {"result": {"sessionId": "s-1"}}


print("A banner that is not JSON.")
while True:
    request = receive()
    if "id" in request:
        send(id=request["id"], **answer(request["method"], request["params"]))
