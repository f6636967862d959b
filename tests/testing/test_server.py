import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import pytest

from coder_eval.testing import Call, Error, ModelServer, Reply, Tokens, bash

TOKENS = Tokens(uncached_input=1, output=20, cache_creation=300, cache_read=4000)


def ask(server, *turns, **more):
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]
    return httpx2.post(f"{server.url}/v1/messages", json={"model": "m", "messages": messages, **more}, timeout=60)


def said(server, *turns, **more):
    return ask(server, *turns, **more).json()["content"][0]["text"]


@pytest.mark.parametrize("stream", [False, True])
def test_the_anthropic_sdk_reads_a_reply(stream):
    with ModelServer([Reply("Looking", bash("ls"), thinking="Hm", tokens=TOKENS)]) as server:
        client = anthropic.Anthropic(base_url=server.url, api_key=server.key)
        request = {"model": "m", "max_tokens": 9, "system": "Be brief", "messages": [{"role": "user", "content": "Hi"}]}
        if stream:
            with client.messages.stream(**request) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**request)

    thinking, text, call = message.content
    assert (thinking.thinking, text.text, call.name, call.input) == ("Hm", "Looking", "Bash", {"command": "ls"})
    usage = message.usage
    counts = usage.input_tokens, usage.output_tokens, usage.cache_creation_input_tokens, usage.cache_read_input_tokens
    assert Tokens(*counts) == TOKENS == server.tokens()
    (seen,) = server.requests()
    assert (seen.system, seen.prompt, seen.stream) == ("Be brief", "Hi", stream)
    assert server.key in str(seen.headers)


def test_the_conversation_chooses_the_script_and_the_place_in_it():
    with ModelServer({"fix": ["a", "b"], "fix it well": ["longer"], "test": ["t"], "": ["other"]}) as server:
        assert said(server, "please fix") == "a"
        assert said(server, "please fix", "a", "go on") == "b"
        assert said(server, "please fix", "a", "go on", "b", "more") == "Done."
        assert said(server, "please fix", "a", "now test") == "t"
        assert said(server, "fix it well") == "longer"
        assert said(server, "hello", "fix", "again") == "Done.", "the model's own words are no cue"
        assert said(server, "hello") == "other"
        assert len(server.requests("fix")) == 3


def test_a_request_that_no_script_answers_is_refused():
    with ModelServer({"fix": ["a"]}) as server:
        response = ask(server, "hello")
    assert response.status_code == 400 and "cue" in response.text
    assert [exchange.cue for exchange in server.exchanges] == [None]


def test_an_error_is_served_once_unless_it_is_last():
    with ModelServer([Error(429, retry_after=2), Error(500), "a", Error(401)]) as server:
        first = [ask(server, "hi") for _ in range(4)]
        later = [ask(server, "hi", "a", "more") for _ in range(2)]
    assert [response.status_code for response in first + later] == [429, 500, 200, 200, 401, 401]
    assert first[0].headers["retry-after"] == "2"
    assert len(server.replies()) == 2


def test_requests_are_answered_at_the_same_time_by_a_function():
    barrier = threading.Barrier(8, timeout=60)
    with ModelServer(lambda request: Reply(request.prompt.upper(), wait=barrier.wait)) as server:
        answers = ThreadPoolExecutor(8).map(lambda word: said(server, word), "abcdefgh")
        assert "".join(answers) == "ABCDEFGH"


def test_a_reply_can_be_cut_short():
    with ModelServer({"room": [Reply("a", ending="max_tokens")], "wire": [Reply("a", ending="cut")]}) as server:
        assert ask(server, "room").json()["stop_reason"] == "max_tokens"
        with pytest.raises(httpx2.RemoteProtocolError):
            ask(server, "wire", stream=True)


def test_a_side_request_is_kept_apart_from_the_script():
    with ModelServer({"fix": ["a"]}) as server:
        assert said(server, "fix", system="You are a title generator.") != "a"
    assert not server.exchanges and len(server.side_exchanges) == 1


def test_a_protocol_without_cache_writes_serves_them_as_input():
    with ModelServer([Reply(Call("verdict", {"score": 1}), tokens=TOKENS)]) as server:
        request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
        reply = httpx2.post(f"{server.url}/v1/chat/completions", json=request).json()
    assert reply["choices"][0]["message"]["tool_calls"][0]["function"] == {
        "name": "verdict",
        "arguments": '{"score": 1}',
    }
    assert (reply["usage"]["prompt_tokens"], server.tokens()) == (4301, Tokens(301, 20, 0, 4000))


def test_bedrock_names_the_model_in_the_path():
    with ModelServer(["a"]) as server:
        request = {"messages": [{"role": "user", "content": "Hi"}]}
        reply = httpx2.post(f"{server.url}/model/us.anthropic.claude-v1%3A0/invoke", json=request).json()
    assert (reply["model"], reply["content"][0]["text"]) == ("us.anthropic.claude-v1:0", "a")
