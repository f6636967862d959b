"""How fast the Rust core accounts for a long stream of each dialect, beside `orjson.loads` on the same lines.

python -m tests.benchmarks.streams                   builds a stream of each shape for each dialect
python -m tests.benchmarks.streams --file pi FILE    times a stream that you have
"""

import argparse
import json
import random
import time
from pathlib import Path

import orjson

from coder_eval import _core
from coder_eval.providers.prices import Prices

MODEL = "claude-sonnet-4-6"
SESSION = "01a2d5c0-fa49-7f40-ba2a-567e699bc8d0"
STAMP = "2027-01-02T09:34:29.229Z"
TEXT = "Checking the parser."
CHUNK = 1 << 16
SHAPES = {"100 bytes": (20_000, 100), "2 KB": (20_000, 2048), "4 MB": (10, 4 << 20)}
"""By the size of a tool's result: the number of calls, and that size."""


def canonical(n, command, output):
    yield {"type": "reply", "id": f"r{n}", "model": MODEL, "usage": {"uncached_input": 10, "output": 20}}
    yield {"type": "text", "text": TEXT}
    yield {"type": "tool_call", "id": f"c{n}", "name": "Bash", "parameters": {"command": command}}
    yield {"type": "tool_result", "id": f"c{n}", "output": output}


def claude_code(n, command, output):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 90, "cache_read_input_tokens": 4000, "output_tokens": 1}
    message = {"id": f"msg_{n}", "type": "message", "role": "assistant", "model": MODEL, "content": [], "usage": usage}
    common = {"parent_tool_use_id": None, "session_id": SESSION, "uuid": SESSION, "timestamp": STAMP}
    call = {"type": "tool_use", "id": f"toolu_{n}", "name": "Bash", "input": {"command": command}}

    def partial(**event):
        return {"type": "stream_event", "event": event, **common, "api_message_id": message["id"]}

    yield partial(type="message_start", message=message)
    for block in ({"type": "text", "text": TEXT}, call):
        yield partial(type="content_block_start", index=0, content_block={"type": block["type"]})
        yield partial(type="content_block_delta", index=0, delta={"type": "text_delta", "text": TEXT})
        yield {"type": "assistant", "message": {**message, "content": [block]}, **common}
        yield partial(type="content_block_stop", index=0)
    yield partial(type="message_delta", delta={"stop_reason": "tool_use"}, usage={**usage, "output_tokens": 20})
    yield partial(type="message_stop")
    result = {"tool_use_id": call["id"], "type": "tool_result", "content": output, "is_error": False}
    details = {"stdout": output, "stderr": "", "interrupted": False}
    yield {"type": "user", "message": {"role": "user", "content": [result]}, **common, "tool_use_result": details}


def pi(n, command, output):
    call = {"toolCallId": f"call_{n}", "toolName": "bash"}
    asked = {"type": "toolCall", "id": f"call_{n}", "name": "bash", "arguments": {"command": command}}
    usage = {"input": 10, "output": 20, "cacheRead": 4000, "cacheWrite": 90, "cost": {"total": 0.0018675}}
    message = {"role": "assistant", "content": [{"type": "text", "text": TEXT}, asked], "model": MODEL, "usage": usage}
    content = {"content": [{"type": "text", "text": output}]}
    yield {"type": "turn_start"}
    yield {"type": "message_update", "assistantMessageEvent": {"type": "text_delta", "delta": TEXT}}
    yield {"type": "message_end", "message": {**message, "stopReason": "toolUse", "responseId": f"msg_{n}"}}
    yield {"type": "tool_execution_start", **call, "args": {"command": command}}
    yield {"type": "tool_execution_end", **call, "result": content, "isError": False}
    yield {"type": "message_end", "message": {"role": "toolResult", **call, **content}}
    yield {"type": "turn_end", "message": message, "toolResults": [content]}


def codex(n, command, output):
    def note(method, **params):
        return {
            "method": method,
            "params": {**params, "threadId": SESSION, "turnId": "turn"},
            "emittedAtMs": 1798882523,
        }

    def usage(times):
        counts = {"totalTokens": 4120, "inputTokens": 4100, "cachedInputTokens": 4000, "outputTokens": 20}
        return {key: count * times for key, count in counts.items()}

    if not n:
        yield note("turn/started", turn={"id": "turn"})
    said = {"type": "agentMessage", "id": f"msg_{n}", "text": TEXT, "phase": "commentary"}
    run = {"type": "commandExecution", "id": f"exec-{n}", "command": f"/bin/bash -lc '{command}'", "cwd": "/workspace"}
    yield note("item/started", item={**said, "text": ""})
    yield note("item/completed", item=said)
    yield note("rawResponse/completed", responseId=f"resp_{n}", usage=usage(1))
    yield note("item/started", item={**run, "status": "inProgress"})
    yield note("item/completed", item={**run, "status": "completed", "aggregatedOutput": output, "exitCode": 0})
    yield note("thread/tokenUsage/updated", tokenUsage={"total": usage(n + 1), "last": usage(1)})


def opencode(n, command, output):
    def line(kind, **part):
        part = {"id": f"prt_{n}{kind}", "messageID": f"msg_{n}", "sessionID": SESSION, **part}
        return {"type": kind, "timestamp": 1798882483598, "sessionID": SESSION, "part": part}

    state = {"input": {"command": command}, "output": output, "metadata": {"output": output, "exit": 0}}
    tokens = {"total": 4120, "input": 10, "output": 20, "reasoning": 0, "cache": {"write": 90, "read": 4000}}
    yield line("step_start")
    yield line("text", text=TEXT)
    yield line("tool_use", tool="bash", callID=f"toolu_{n}", state={"status": "completed", **state})
    yield line("step_finish", reason="tool-calls", tokens=tokens, cost=0.0018675)


def gemini(n, command, output):
    call = {"timestamp": STAMP, "tool_id": f"run_shell_command__{n}"}
    for piece in (TEXT[:9], TEXT[9:]):
        yield {"type": "message", "timestamp": STAMP, "role": "assistant", "content": piece, "delta": True}
    yield {"type": "tool_use", **call, "tool_name": "run_shell_command", "parameters": {"command": command}}
    yield {"type": "tool_result", **call, "status": "success", "output": output}


def antigravity(n, command, output):
    def step(index, status, **fields):
        place = {"id": f"{SESSION}:{index}", "step_index": index, "trajectory_id": SESSION}
        return {"event": "step", "ts": 1798882657.7, **place, "source": "MODEL", "status": status, **fields}

    def call(status, **results):
        calls = [{"name": "run_command", "args": {"command_line": command, **results}, "id": f"{SESSION}:{2 * n + 1}"}]
        return step(2 * n + 1, status, type="TOOL_CALL", target="TARGET_ENVIRONMENT", tool_calls=calls)

    used = {"prompt_token_count": 4100 * (n + 1), "candidates_token_count": 20 * (n + 1), "thoughts_token_count": 0}
    yield step(2 * n, "DONE", type="TEXT_RESPONSE", target="TARGET_USER", content=TEXT, content_delta=TEXT)
    yield {"event": "usage", "ts": 1798882657.7, "total": used, "trajectories": {SESSION: used}}
    yield from (call("ACTIVE"), call("ACTIVE"), call("DONE", exit_code=0, combined_output=output))


def acp(n, command, output):
    def update(kind, /, **fields):
        params = {"sessionId": SESSION, "update": {"sessionUpdate": kind, **fields}}
        return {"jsonrpc": "2.0", "method": "session/update", "params": params}

    for piece in (TEXT[:9], TEXT[9:]):
        yield update("agent_message_chunk", content={"type": "text", "text": piece})
    call = {"toolCallId": f"call_{n}"}
    yield update("tool_call", **call, title=command, kind="execute", status="pending", rawInput={"command": command})
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    yield update("tool_call_update", **call, status="completed", content=content, rawOutput={"exitCode": 0})


ROUNDS = {
    step.__name__.replace("_", "-"): step
    for step in (canonical, claude_code, pi, codex, opencode, gemini, antigravity, acp)
}


def build(dialect, calls, result_size):
    """Each round is a reply with some text and one shell call, whose result is code with quotes and newlines."""
    rng = random.Random(0)
    words = ["account", "batch", "cache", "cursor", "header", "ledger", "parser", "record", "schema", "total"]

    def code():
        lines = ('    {}_{} = {}.get("{}", 0)\n'.format(*rng.choices(words, k=4)) for _ in range(result_size // 25 + 1))
        return "".join(lines)[:result_size]

    results = [code() for _ in range(min(64, calls // 5))]
    rounds = (ROUNDS[dialect](n, f"grep -rn {rng.choice(words)} src", rng.choice(results)) for n in range(calls))
    return b"".join(orjson.dumps(event) + b"\n" for events in rounds for event in events)


def account(dialect, chunks, prices):
    ledger = _core.Ledger(dialect, model=MODEL, rates=prices.rates)
    for chunk in chunks:
        ledger.feed(chunk)
    ledger.finish()
    return json.loads(ledger.summary())


def merely_parse(lines):
    for line in lines:
        orjson.loads(line)


def cpu_seconds(work, *arguments):
    """The least of five runs."""
    times = []
    for _ in range(5):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def report(case, dialect, data, goal):
    prices, megabytes = Prices({}), len(data) / 1e6
    chunks = [data[at : at + CHUNK] for at in range(0, len(data), CHUNK)]
    calls = account(dialect, chunks, prices)["tool_calls"]
    core, parser = cpu_seconds(account, dialect, chunks, prices), cpu_seconds(merely_parse, data.splitlines())
    speeds = f"{megabytes / core:,.0f} MB/s | `orjson.loads` {megabytes / parser:,.0f} MB/s | {parser / core:.1f}×"
    print(f"| The core on `{dialect}`, {calls:,} calls, {case} | {speeds} | {goal} |", flush=True)


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--file", nargs=2, metavar=("DIALECT", "FILE"))
    if chosen := flags.parse_args().file:
        data = Path(chosen[1]).read_bytes()
        report(f"{len(data) / 1e6:.0f} MB", chosen[0], data, "1.5×")
    else:
        for size, shape in SHAPES.items():
            for name in ROUNDS:
                report(f"results of {size}", name, build(name, *shape), "500 MB/s")
