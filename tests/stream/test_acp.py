"""The dialect of the Agent Client Protocol.

Each file in `acp/` is what a real agent wrote for one script, less its lists of commands and options.
"""

import json
from pathlib import Path

import pytest

from coder_eval import _core
from tests.stream.ledgers import calls, finished, lines, messages, summary

STREAMS = Path(__file__).with_name("acp")
AGENTS = ["copilot", "qwen", "vibe", "gemini", "opencode"]
END = {"id": 3, "result": {"stopReason": "end_turn"}}


def update(kind, /, **fields):
    return {"method": "session/update", "params": {"update": {"sessionUpdate": kind, **fields}}}


def chunk(text, kind="agent_message_chunk"):
    return update(kind, content={"type": "text", "text": text})


def command(call_id, text, **more):
    return update("tool_call", toolCallId=call_id, kind="execute", rawInput={"command": text}, **more)


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_gives_the_same_record_with_no_gateway(agent):
    ledger = finished("acp", (STREAMS / f"{agent}.jsonl").read_bytes(), mcp_servers=["issue-tracker"])
    write, read, failing, passing, skill, _, mcp = calls(ledger)

    names = [call["tool_name"] for call in (write, read, failing, passing, skill, mcp)]
    assert names == ["Write", "Read", "Bash", "Bash", "Skill", "mcp__issue-tracker__read_file"]
    assert write["parameters"]["file_path"].endswith("out.txt")
    assert read["parameters"]["file_path"].endswith("out.txt")
    assert failing["parameters"]["command"] == "echo a; exit 3"
    tells_exit_codes = agent not in ("vibe", "gemini")
    assert failing["result_status"] == ("error" if tells_exit_codes else "success")
    assert (passing["result_status"], mcp["result_status"]) == ("success", "error")
    told = summary(ledger)
    assert (told["final_text"], told["token_usage"], told["stream_anomalies"]) == ("One.", None, {})


@pytest.mark.parametrize(("harness", "agent"), [("acp", "opencode"), ("copilot", "copilot"), ("qwen", "qwen")])
def test_parse_reads_a_stream(project, harness, agent):
    totals = json.loads(project.cli("parse", "--harness", harness, "--json", STREAMS / f"{agent}.jsonl").stdout)
    counts = [totals[key] for key in ("tool_calls", "failed_tool_calls", "model_turns", "complete", "cost_usd")]
    assert counts == [7, 2, 7, True, None]


def test_thinking_in_chunks_is_one_message():
    thoughts = [chunk(text, "agent_thought_chunk") for text in ("Let me ", "see.")]
    ledger = finished("acp", *thoughts, chunk("Do"), chunk("ne."), END)
    assert [(each["kind"], each["text"]) for each in messages(ledger)] == [
        ("thinking", "Let me see."),
        ("text", "Done."),
    ]


def test_a_call_whose_input_never_came_is_kept():
    [call] = calls(finished("acp", update("tool_call", toolCallId="a", kind="execute", title="make", status="pending")))
    assert (call["tool_name"], call["parameters"], call["result_status"]) == ("Bash", {"command": "make"}, "unknown")


def rounds(api, call_id, code):
    """A call of `make` and its result, as each API carries them."""
    arguments = {"command": "make"}
    result = json.dumps({"returncode": code, "stdout": ""})
    function = {"name": "bash", "arguments": json.dumps(arguments)}
    if api == "chat":
        call = {"id": call_id, "type": "function", "function": function}
        return [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    if api == "responses":
        call = {"type": "function_call", "call_id": call_id, **function}
        return [call, {"type": "function_call_output", "call_id": call_id, "output": result}]
    if api == "anthropic":
        call = {"type": "tool_use", "id": call_id, "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": call_id, "content": [{"type": "text", "text": result}]}
        return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]
    output = f"Output: Exit Code: 9\nExit Code: {code}\nProcess Group PGID: 5"
    call = {"functionCall": {"id": call_id, "args": arguments}}
    answer = {"functionResponse": {"id": call_id, "response": {"output": output}}}
    return [{"role": "model", "parts": [call]}, {"role": "user", "parts": [answer]}]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini"])
@pytest.mark.parametrize("stream_lags", [False, True])
def test_exit_codes_come_from_the_requests_even_when_those_are_sent_twice(api, stream_lags):
    key = {"responses": "input", "gemini": "contents"}.get(api, "messages")
    ledger = _core.Ledger("acp")
    history = rounds(api, "of-an-earlier-process", 1)
    ledger.read_request(json.dumps({key: history}).encode(), "m")
    unread = b""
    for number, code in enumerate([0, 2, 0, 1]):
        unread += lines(command(f"own-{number}", "make", status="completed"))
        if not stream_lags:
            ledger.feed(unread)
            unread = b""
        history += rounds(api, f"call-{number}", code)
        for _ in range(2):
            ledger.read_request(json.dumps({key: history}).encode(), "m")
    ledger.feed(unread)
    ledger.finish()

    assert [call["result_status"] for call in calls(ledger)] == ["success", "error", "success", "error"]


def test_each_of_copilots_sub_agents_has_its_own_call():
    def spawn(call_id):
        return update("tool_call", toolCallId=call_id, kind="other", title="ls", rawInput={"agent_type": "explore"})

    def nested(call_id, agent):
        return command(call_id, "ls", status="completed", _meta={"github.com/copilot": {"agentId": agent}})

    ledger = finished("acp", spawn("a"), spawn("b"), nested("1", "x"), nested("2", "y"), nested("3", "x"))
    assert [call["parent_tool_id"] for call in calls(ledger)] == [None, None, "a", "b", "a"]


@pytest.mark.parametrize("answers_first", [True, False])
def test_the_turn_that_qwen_takes_when_a_background_agent_ends_is_part_of_the_prompt(answers_first):
    launched = {"status": "completed", "rawOutput": {"executionMode": "background"}, "_meta": {"toolName": "agent"}}
    notice = chunk("An agent has completed.")
    notice["params"]["update"]["_meta"] = {"source": "background_task_completed", "backgroundTask": {"toolUseId": "a"}}
    wakes = [notice, {"id": 9, "method": "_qwencode/start_turn"}]
    ledger = _core.Ledger("acp")
    ledger.feed(lines(update("tool_call", toolCallId="a", **launched), chunk("Waiting.")))
    if answers_first:
        ledger.feed(lines(END))
        assert ledger.ended and ledger.has_background_work
        ledger.feed(lines(*wakes))
    else:
        ledger.feed(lines(*wakes, END))
    assert not ledger.ended

    ledger.feed(lines(chunk("Got it."), {"method": "_qwencode/end_turn", "params": {"reason": "end_turn"}}))
    assert ledger.ended and not ledger.has_background_work
    assert [each["text"] for each in messages(ledger)] == ["Waiting.", "Got it."]
