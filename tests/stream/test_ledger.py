"""What events mean, whatever dialect they come in."""

import json
import subprocess
import sys

import orjson
import pytest

from coder_eval import _core
from coder_eval.harnesses.base import CAP_MESSAGE
from coder_eval.providers.prices import Prices
from tests.project import REPO
from tests.stream.ledgers import buckets, calls, finished, lines, messages, summary

CARD = Prices({"mine": {"input": 1, "output": 10}})
SECRET = 'sk-"quoted"-0123456789'


def call(id, name="Bash", **more):
    return {"type": "tool_call", "id": id, "name": name, **more}


def result(id, output="", **more):
    return {"type": "tool_result", "id": id, "output": output, **more}


def reply(id, model=None, parent=None, **usage):
    return {"type": "reply", "id": id, "model": model, "parent": parent, "usage": usage or None}


def reasons(dialect, *events, **limits):
    """The stop reason after each event. A wrapped event suits any dialect."""
    ledger = _core.Ledger(dialect, rates=CARD.rates, **limits)
    return [ledger.feed(lines({"coder_eval": event})) or ledger.stop_reason for event in events]


def test_bad_lines_are_survived_and_counted():
    def tool(kind, **fields):
        return {"type": f"tool_execution_{kind}", "toolCallId": "a", **fields}

    huge = tool("end", result={"content": [{"type": "text", "text": "x\u2028" * 2_500_000}]})
    bad_utf8 = lines(tool("start", toolName="bash", args={"command": "é"})).replace(b"\\u00e9", b"\xff")
    ledger = finished("pi", b"warning: slow\n\n[1]\n", bad_utf8, {"type": "novel"}, huge, b'{"type":"turn_end","mess')
    counted = {"non_json_lines": 1, "unknown_events": 2, "bad_utf8_lines": 1, "long_lines": 1, "cut_lines": 1}
    assert summary(ledger)["stream_anomalies"] == counted
    assert not summary(ledger)["complete"]
    [kept] = calls(ledger)
    assert (kept["parameters"], len(kept["result_summary"])) == ({"command": "\ufffd"}, 5_000_000)


def test_an_event_past_the_limit_is_counted_and_is_no_part_of_the_reply():
    ledger = finished("canonical", call("a"), b'{"type":"tool_result","id":"a","output":"%s"}\n' % (b"x" * (64 << 20)))
    assert (summary(ledger)["agent_output"], summary(ledger)["stream_anomalies"]["long_lines"]) == ("", 1)
    assert calls(ledger)[0]["result_status"] == "unknown"


def test_calls_are_counted_once_and_keep_their_first_result():
    ledger = _core.Ledger("canonical")
    events = [call("a"), call("a"), result("a", "first"), result("a", "second", error=True), result("b"), call("c")]
    for now, event in enumerate(events):
        ledger.feed(lines(event), now)
    assert ledger.open_calls() == [1]
    ledger.finish(9)
    shown = [(c["sequence_number"], c["result_status"], c["result_summary"], c["duration_ms"]) for c in calls(ledger)]
    assert shown == [(0, "success", "first", 2), (1, "unknown", None, None)]
    assert summary(ledger)["stream_anomalies"] == {"results_without_a_call": 1}


def test_a_plain_programs_output_is_its_reply():
    told = summary(finished("canonical", b'one\n\n{"answer": 42}\n{"type": "cat"}\nlast'))
    assert told["agent_output"] == 'one\n\n{"answer": 42}\n{"type": "cat"}\nlast'
    assert (told["complete"], told["token_usage"], told["stream_anomalies"]) == (True, None, {})


def test_only_the_end_of_endless_plain_output_is_kept():
    told = summary(finished("canonical", (b"y" * 99 + b"\n") * 100_000, b"done\n"))
    assert told["agent_output"].endswith("y\ndone")
    assert len(told["agent_output"]) + told["stream_anomalies"]["dropped_text_bytes"] == 10_000_004
    assert len(told["agent_output"]) < 3 << 20


def test_text_is_placed_among_the_calls():
    events = [b"Looking.\n", call("a"), {"type": "text", "text": "child", "parent": "a"}, result("a"), b"Done.\n"]
    ledger = finished("canonical", *events)
    placed = [(m["text"], m["calls_before"], m["assistant_turn_index"]) for m in messages(ledger)]
    assert placed == [("Looking.", 0, 0), ("child", 1, None), ("Done.", 1, 1)]
    assert summary(ledger)["final_text"] == "Done."


@pytest.mark.parametrize(
    ("model", "reported", "cost"),
    [
        ("claude-sonnet-4-6", 0.5, 0.5),
        ("claude-sonnet-4-6", 0, 0.018),
        ("claude-sonnet-4-6", -1, 0.018),
        ("mine", 0.5, 0.011),
        ("unheard-of", 0.5, 0.5),
        ("unheard-of", 0, None),
    ],
)
def test_cost_is_the_rate_card_else_the_report_else_the_table_else_null(model, reported, cost):
    event = reply("r", model, uncached_input=1000, output=1000, cost_usd=reported)
    usage = summary(finished("canonical", event, rates=CARD.rates))["token_usage"]
    assert (usage["total_cost_usd"], usage["cost_complete"]) == (pytest.approx(cost), cost is not None)


def test_each_request_is_priced_at_its_own_tier_and_cache_lifetime():
    small, large = reply("a", uncached_input=150_000), reply("b", uncached_input=1000, cache_read=250_000)
    lasting = reply("c", cache_creation=3000, cache_creation_1h=1000)
    ledger = finished("canonical", small, large, lasting, model="claude-sonnet-4-5", rates=CARD.rates)
    assert ledger.cost_usd == pytest.approx(0.15 * 3 + (0.001 * 6 + 0.25 * 0.6) + (0.002 * 3.75 + 0.001 * 6))


def test_a_cost_with_a_part_missing_says_so():
    for missing in (reply("b", "unheard-of", output=5), reply("b")):
        usage = summary(finished("canonical", reply("a", "mine", output=100), missing, rates=CARD.rates))["token_usage"]
        assert (usage["total_cost_usd"], usage["cost_complete"]) == (0.001, False)


def test_caps_see_the_main_thread_and_budgets_see_everything():
    child = [reply(n, "other", "a", output=40) for n in "xy"], call("k", parent="a"), result("k")
    events = [reply("r", "mine", output=40), call("a"), *child[1:], *child[0]]
    assert reasons("canonical", *events, max_turns=1, max_tool_calls=1) == [None] * 6
    assert reasons("canonical", *events, max_output_tokens=100) == [None] * 5 + ["token_budget"]
    told = summary(finished("canonical", *events))
    assert (told["model_used"], told["assistant_turn_count"], buckets(told["token_usage"])[1]) == ("mine", 1, 120)


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"max_input_tokens": 10}, None),
        ({"max_input_tokens": 9}, "token_budget"),
        ({"max_input_tokens": 1009, "count_cached_input": True}, "token_budget"),
        ({"max_input_tokens": 109, "count_cache_creation": True}, "token_budget"),
        ({"max_total_tokens": 11}, None),
        ({"max_total_tokens": 10}, "token_budget"),
        ({"max_usd": 0.002}, None),
        ({"max_usd": 0.001}, "cost_budget"),
    ],
)
def test_budgets(limits, reason):
    event = reply("r", "mine", uncached_input=10, output=1, cache_creation=100, cache_read=1000)
    assert reasons("canonical", event, **limits) == [reason]


def test_a_gated_agent_is_stopped_once_its_allowed_calls_are_done():
    batch = [reply("r", output=1), *map(call, "abc"), result("b", CAP_MESSAGE, error=True), result("a"), result("c")]
    assert reasons("pi", *batch, max_tool_calls=2) == [None] * 6 + ["max_tool_calls"]
    ledger = finished("canonical", *batch, max_tool_calls=2)
    assert [(c["tool_id"], c["sequence_number"]) for c in calls(ledger)] == [("a", 0), ("c", 1)]
    assert (summary(ledger)["blocked_tool_calls"], summary(ledger)["failed_tool_calls"]) == (1, 0)
    assert summary(finished("canonical", *batch))["failed_tool_calls"] == 1


def test_an_agent_that_finishes_at_its_caps_has_not_exhausted_them():
    events = [reply("r"), call("a"), result("a"), reply("s"), {"type": "text", "text": "Done."}, {"type": "end"}]
    assert reasons("canonical", *events, max_tool_calls=1, max_turns=2) == [None] * 6
    assert reasons("canonical", *events, max_turns=1)[2:4] == [None, "max_turns"]
    assert reasons("canonical", *events[:3], {"type": "end"}, max_turns=1)[-1] == "max_turns"
    assert reasons("canonical", *events[:3], call("b"), max_tool_calls=1)[2:] == [None, "max_tool_calls"]


def test_a_question_stops_the_agent():
    asked = call("q", "AskUserQuestion", parameters={"questions": [{"question": "Tabs?"}, {"question": "Sure?"}]})
    ledger = finished("canonical", asked)
    assert (ledger.stop_reason, summary(ledger)["question"]) == ("question", "Tabs?\nSure?")


def test_the_phases_add_up_to_the_wall_time():
    ledger = _core.Ledger("canonical")
    timeline = {100: {"type": "start"}, 300: call("a"), 350: call("b"), 400: result("a"), 700: result("b")}
    for now, event in {**timeline, 750: {"type": "end"}}.items():
        ledger.feed(lines(event), now)
    ledger.finish(760)
    assert summary(ledger)["timing"] == {"startup_ms": 100, "generation_ms": 250, "tool_ms": 400, "teardown_ms": 10}
    assert set(summary(finished("canonical", *timeline.values()))["timing"].values()) == {None}


def test_a_watcher_hears_of_each_start_and_end():
    ledger = _core.Ledger("canonical", watch=True)
    heard = [
        ledger.feed(lines(event)) or ledger.take_updates() for event in (call("a"), call("b"), b"x\n", result("a"))
    ]
    assert heard == [[0], [1], [], [0]]


def test_secrets_are_masked_in_the_saved_stream_and_real_for_graders(tmp_path):
    halves = [
        {"type": "message", "role": "assistant", "content": half, "delta": True} for half in (SECRET[:9], SECRET[9:])
    ]
    use = {"type": "tool_use", "tool_id": "a", "tool_name": "x", "parameters": {"key": SECRET}}
    ledger = _core.Ledger("gemini", secrets=[SECRET], raw_path=str(tmp_path / "raw"))
    for byte in lines(use, *halves, SECRET.encode(), b" sk-"):
        ledger.feed(bytes([byte]))
    ledger.finish()
    assert (calls(ledger)[0]["parameters"], summary(ledger)["agent_output"]) == ({"key": SECRET}, SECRET)
    masked = [half | {"content": "[redacted]"} for half in halves]
    assert (tmp_path / "raw").read_bytes() == lines(
        {**use, "parameters": {"key": "[redacted]"}}, *masked, b"[redacted] sk-"
    )


def test_a_secret_that_is_added_midway_is_masked_from_then_on(tmp_path):
    ledger = _core.Ledger("canonical", raw_path=str(tmp_path / "raw"))
    ledger.feed(b"before\n")
    ledger.add_secrets([SECRET])
    ledger.feed(SECRET.encode())
    ledger.finish()
    assert (tmp_path / "raw").read_text() == "before\n[redacted]"


def test_a_secret_that_is_a_word_of_the_stream_changes_nothing_that_is_read(tmp_path):
    stream = lines({"type": "tool_use", "tool_id": "a", "tool_name": "x", "parameters": {"sort": "created_at"}})

    ledger = finished("gemini", stream, secrets=["tool_use", "created_at"], raw_path=str(tmp_path / "raw"))

    assert [call["parameters"] for call in calls(ledger)] == [{"sort": "created_at"}]
    assert (tmp_path / "raw").read_bytes().count(b"[redacted]") == 2


@pytest.mark.parametrize("shift", [1, 5, 11])
def test_cutting_long_text_splits_no_secret(shift):
    secret = b"QWXYZQWXYZQW"
    most = 1 << 20
    long_line = b"." * (most - shift) + secret + b"\n"
    filler = b"." * (most - 2)
    long_reply = b"\n".join([filler, b"." * 99 + secret, filler[shift:], b""])

    for stream in (long_line, long_reply):
        said = summary(finished("canonical", stream, secrets=[secret.decode()]))
        assert said["stream_anomalies"]
        assert not said["agent_output"].replace(secret.decode(), "").strip(".\n")


PIECES = {
    "acp": lambda piece, _: {
        "params": {"update": {"sessionUpdate": "agent_message_chunk", "content": {"text": piece}}}
    },
    "claude-code": lambda piece, _: {"event": {"type": "content_block_delta", "delta": {"partial_json": piece}}},
    "codex": lambda piece, _: {"method": "item/reasoning/textDelta", "params": {"itemId": "a", "delta": piece}},
    "pi": lambda piece, so_far: {"assistantMessageEvent": {"delta": piece, "partial": {"text": so_far}}},
    "gemini": lambda piece, _: {"type": "message", "role": "assistant", "content": piece, "delta": True},
    "antigravity": lambda piece, so_far: {"id": "a", "content": so_far, "content_delta": piece},
}


@pytest.mark.parametrize("dialect", PIECES)
@pytest.mark.parametrize("size", [1, 3, 11])
def test_a_secret_that_is_streamed_in_pieces_is_not_saved(tmp_path, dialect, size):
    def saved(text):
        pieces = [PIECES[dialect](text[at : at + size], text[: at + size]) for at in range(0, len(text), size)]
        other_thread = {"params": {"itemId": "b", "delta": "@"}}
        sent = lines(*(event for piece in pieces for event in (piece, other_thread)))
        finished(dialect, sent, secrets=[secret], raw_path=str(tmp_path / "raw"))
        return sent, (tmp_path / "raw").read_bytes()

    secret = "sk-proj-QWXYZQWXYZQWXYZQWXYZ"
    _, kept = saved(f"The key is {secret}; keep it.")
    assert all(map(json.loads, kept.splitlines())) and b"[redacted]" in kept
    assert not set(kept) & set(b"QWXYZ")
    sent, kept = saved("Ask for an sk-pro key.")
    assert kept == sent


def test_invalid_calls_do_not_take_the_record_past_the_cap():
    def asked(name, error=None):
        ended = {"status": "error", "error": {"type": error}} if error else {"status": "success"}
        return {"type": "tool_use", "tool_id": name, "tool_name": name}, {
            "type": "tool_result",
            "tool_id": name,
            **ended,
        }

    events = [*asked("a", "tool_not_registered"), *asked("b"), *asked("c", "file_not_found")]
    ledger = finished("gemini", *events, max_tool_calls=2)
    assert [each["tool_id"] for each in calls(ledger)] == ["b", "c"]
    assert [summary(ledger)[f"{kind}tool_calls"] for kind in ("", "failed_", "blocked_")] == [2, 1, 1]


@pytest.mark.parametrize("own", ["mcp__my_db__run", "mcp_my-db_run", "my-db_run", "mcp__my-db__run"])
def test_a_tool_of_an_mcp_server_has_one_name(own):
    ledger = finished("canonical", call("a", own), mcp_servers=["my", "my-db"])
    assert calls(ledger)[0]["tool_name"] == "mcp__my-db__run"


def test_calls_that_spilled_to_disk_are_written_one_to_a_line(tmp_path):
    outputs = [f"{n}\n" * (n % 700) for n in range(2000)]
    events = [*(call(n) for n in range(2000)), *(result(n, outputs[n]) for n in reversed(range(2000)))]
    with (tmp_path / "calls").open("wb") as file:
        finished("canonical", *events, spill_dir=str(tmp_path)).write_calls(file.fileno())
    written = (tmp_path / "calls").read_bytes()
    assert [each["result_summary"] for each in orjson.loads(written)] == outputs
    assert [line for line in written.splitlines() if not line.startswith(b"\t")] == [b"[", b"]"]
    assert [path.name for path in tmp_path.iterdir()] == ["calls"]


def test_memory_does_not_follow_the_size_of_the_results():
    script = """if True:
        import json, resource
        from coder_eval import _core
        ledger, before = _core.Ledger("canonical"), resource.getrusage(0).ru_maxrss
        for n in range(2000):
            ledger.feed(b'{"type":"tool_call","id":%d,"name":"Bash"}\\n' % n)
            ledger.feed(b'{"type":"tool_result","id":%d,"output":"%s"}\\n' % (n, b"x" * 50_000))
        for n in range(2000):
            ledger.feed(b"y" * 50_000)
        print(json.dumps([ledger.call_count, resource.getrusage(0).ru_maxrss / before]))
    """
    count, growth = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=REPO))
    assert count == 2000
    assert growth < 1.5
