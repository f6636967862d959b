"""Usage in the shapes of response that the scripted server does not send."""

import json
import struct

import pytest

from coder_eval import _core
from coder_eval.providers.prices import Prices
from tests.stream.ledgers import buckets, summary

SSE, FRAMES = "text/event-stream", "application/vnd.amazon.eventstream"
MODEL = "claude-sonnet-4-6"


def events(*documents):
    return b"".join(b"event: x\r\ndata: %s\r\n\r\n" % json.dumps(document).encode() for document in documents)


def frame(document, headers=b""):
    payload = json.dumps(document).encode()
    return struct.pack(">III", 16 + len(headers) + len(payload), len(headers), 0) + headers + payload + bytes(4)


def gemini(output, **candidate):
    usage = {
        "promptTokenCount": 50,
        "cachedContentTokenCount": 40,
        "candidatesTokenCount": output,
        "thoughtsTokenCount": 5,
    }
    return {"candidates": [candidate], "usageMetadata": usage}


def metered(content_type, body):
    ledger = _core.Ledger("canonical", rates=Prices({}).rates)
    meter = ledger.meter(content_type, MODEL, has_tools=True, replayed=False)
    for byte in body:
        meter.feed(bytes([byte]))
    return meter.finish(), summary(ledger)["token_usage"]


OPENING = {"input_tokens": 10, "output_tokens": 1, "cache_creation_input_tokens": 30, "cache_read_input_tokens": 40}
START = {
    "type": "message_start",
    "message": {"usage": {**OPENING, "cache_creation": {"ephemeral_1h_input_tokens": 30}}},
}
CONVERSE = {"inputTokens": 10, "outputTokens": 20, "cacheWriteInputTokens": 30, "cacheReadInputTokens": 40}
CONVERSE["cacheDetails"] = [{"ttl": "1h", "inputTokens": 30}]


@pytest.mark.parametrize(
    ("content_type", "body", "written"),
    [
        (SSE, events(START, {"type": "message_delta", "usage": {"output_tokens": 20}}), 30),
        (FRAMES, frame({"delta": {"text": "usage"}}) + frame({"usage": CONVERSE}, b":event-type"), 30),
        ("application/json", json.dumps({"usage": CONVERSE}, indent=2).encode(), 30),
        (SSE, events(gemini(3), gemini(15, finishReason="STOP")).rstrip(), 0),
        ("application/json", json.dumps([gemini(3), gemini(15, finishReason="STOP")], indent=2).encode(), 0),
    ],
    ids=["messages", "converse stream", "converse", "gemini events", "gemini array"],
)
def test_the_last_snapshot_counts_with_its_cache_lifetime(content_type, body, written):
    failure, usage = metered(content_type, body)
    assert (failure, buckets(usage), usage["cost_complete"]) == (None, (10, 20, written, 40), True)
    assert usage["total_cost_usd"] == pytest.approx((10 * 3 + 20 * 15 + written * 6 + 40 * 0.3) / 1e6)


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        (SSE, events(START, {"type": "error", "error": {"message": "Overloaded"}})),
        (SSE, events({"type": "response.failed", "response": {"error": {"message": "Overloaded"}}})),
        (FRAMES, frame({"message": "Overloaded"}, b":exception-type") + bytes(40)),
    ],
    ids=["messages", "responses", "bedrock"],
)
def test_an_error_inside_a_successful_response_is_reported(content_type, body):
    failure, usage = metered(content_type, body)
    assert "Overloaded" in failure
    assert not (usage and usage["cost_complete"])
