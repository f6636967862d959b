"""The providers' wire formats: how each request is read, and each reply written."""

import base64
import json
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote
from uuid import uuid4

from attrs import frozen

from coder_eval.testing.script import Call, Error, Reply, Request, Said

Json = dict[str, Any]
Contents = tuple[str, list[Said], list[str]]
"""A request's system prompt, messages and tool names."""


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex[:24]}"


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    return _text(content.get("text", content.get("encrypted_content"))) if isinstance(content, dict) else content or ""


def _sse(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _read_anthropic(body: Json) -> Contents:
    messages = []
    for message in body.get("messages", []):
        for block in message["content"] if isinstance(message["content"], list) else [message["content"]]:
            if isinstance(block, dict) and block["type"] == "tool_result":
                messages.append(Said("tool", _text(block.get("content"))))
            else:
                messages.append(Said("assistant" if message["role"] == "assistant" else "user", _text(block)))
    return _text(body.get("system")), messages, [tool["name"] for tool in body.get("tools", [])]


def _anthropic(reply: Reply, model: str) -> Json:
    content: list[Json] = []
    if reply.thinking:
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": "scripted"})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    content += [{"type": "tool_use", "id": _id("toolu"), "name": c.name, "input": c.arguments} for c in reply.calls]
    return {
        "type": "message",
        "id": _id("msg"),
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "max_tokens" if reply.ending == "max_tokens" else "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.tokens.uncached_input,
            "output_tokens": reply.tokens.output,
            "cache_creation_input_tokens": reply.tokens.cache_creation,
            "cache_read_input_tokens": reply.tokens.cache_read,
        },
    }


def _anthropic_events(whole: Json) -> Iterator[Json]:
    # As with the real API, the first count of output tokens is a placeholder.
    opening: Json = {"content": [], "stop_reason": None, "usage": {**whole["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": whole | opening}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            empty: Json = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            empty = {key: "" for key in block if key != "type"}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in empty]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": whole["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}


def _aws_frame(event: Json) -> bytes:
    """One message of `application/vnd.amazon.eventstream`."""
    fields = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def _openai_tools(tools: list[Json]) -> Iterator[str]:
    for tool in tools:
        if "tools" in tool:
            yield from _openai_tools(tool["tools"])
            continue
        name = tool.get("function", tool).get("name", tool["type"])
        yield name
        if name == "exec":  # Codex's code mode lists the real tools in this one's description.
            yield from re.findall(r"^### `(\w+)`", tool.get("description", ""), re.MULTILINE)


def _read_openai(body: Json) -> Contents:
    system, messages, tools = [body.get("instructions") or ""], [], list(body.get("tools") or [])
    items: Any = body.get("input", body.get("messages", []))
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        role, kind, text = item.get("role"), item.get("type", ""), _text(item.get("content", item.get("output")))
        tools += item.get("tools", [])
        if role in ("system", "developer"):
            system.append(text)
        elif role == "tool" or kind.endswith("_output"):
            messages.append(Said("tool", text))
        else:
            from_model = role == "assistant" or kind == "reasoning" or kind.endswith("_call")
            messages.append(Said("assistant" if from_model else "user", text))
    return "\n".join(filter(None, system)), messages, list(_openai_tools(tools))


def _response_call(call: Call) -> Json:
    namespace, _, name = call.name.rpartition(".")
    item = {"id": _id("fc"), "call_id": _id("call"), "name": name, "status": "completed"}
    item |= {"namespace": namespace} if namespace else {}
    if isinstance(call.arguments, str):
        return item | {"type": "custom_tool_call", "input": call.arguments}
    return item | {"type": "function_call", "arguments": json.dumps(call.arguments)}


def _responses(reply: Reply, model: str) -> Json:
    output: list[Json] = []
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        output.append({"type": "reasoning", "id": _id("rs"), "summary": summary})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append(
            {"type": "message", "id": _id("msg"), "role": "assistant", "status": "completed", "content": content}
        )
    tokens, short = reply.tokens, reply.ending == "max_tokens"
    input_tokens = tokens.uncached_input + tokens.cache_creation + tokens.cache_read
    return {
        "id": _id("resp"),
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": "incomplete" if short else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if short else None,
        "output": output + [_response_call(call) for call in reply.calls],
        "usage": {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_creation},
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input_tokens + tokens.output,
        },
    }


def _responses_events(whole: Json) -> Iterator[Json]:
    yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {key: type(item[key])() for key in ("content", "summary", "arguments", "input") if key in item}
        yield {"type": "response.output_item.added", **at, "item": item | empty}
        for part in item.get("content", []):
            yield {"type": "response.content_part.added", **at, "content_index": 0, "part": part | {"text": ""}}
            yield {"type": "response.output_text.delta", **at, "content_index": 0, "delta": part["text"]}
        if "arguments" in item:
            yield {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]}
        yield {"type": "response.output_item.done", **at, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


def _chat(reply: Reply, model: str) -> Json:
    functions = [{"name": call.name, "arguments": json.dumps(call.arguments)} for call in reply.calls]
    calls = [{"index": i, "id": _id("call"), "type": "function", "function": f} for i, f in enumerate(functions)]
    message = {"role": "assistant", "content": reply.text or None, **({"tool_calls": calls} if calls else {})}
    finish = "length" if reply.ending == "max_tokens" else "tool_calls" if calls else "stop"
    prompt = reply.tokens.uncached_input + reply.tokens.cache_read
    return {
        "id": _id("chatcmpl"),
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": prompt,
            "prompt_tokens_details": {"cached_tokens": reply.tokens.cache_read},
            "completion_tokens": reply.tokens.output,
            "total_tokens": prompt + reply.tokens.output,
        },
    }


def _chat_frames(whole: Json) -> list[bytes]:
    chunk, choice = whole | {"object": "chat.completion.chunk", "usage": None}, whole["choices"][0]
    return [
        _sse(chunk | {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]}),
        _sse(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}),
        _sse(chunk | {"choices": [], "usage": whole["usage"]}),
        b"data: [DONE]\n\n",
    ]


def _read_gemini(body: Json) -> Contents:
    messages = [
        Said("tool", json.dumps(part["functionResponse"].get("response"), ensure_ascii=False))
        if "functionResponse" in part
        else Said("assistant" if content.get("role") == "model" else "user", _text(part))
        for content in body.get("contents", [])
        for part in content.get("parts", [])
    ]
    tools = [function["name"] for tool in body.get("tools", []) for function in tool.get("functionDeclarations", [])]
    return _text(body.get("systemInstruction", {}).get("parts")), messages, tools


def _gemini(reply: Reply, model: str) -> Json:
    parts: list[Json] = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
    parts += [{"text": reply.text}] if reply.text else []
    parts += [{"functionCall": {"id": _id("call"), "name": c.name, "args": c.arguments}} for c in reply.calls]
    tokens = reply.tokens
    prompt, thoughts = tokens.uncached_input + tokens.cache_read, tokens.output // 2 if reply.thinking else 0
    finish = "MAX_TOKENS" if reply.ending == "max_tokens" else "STOP"
    return {
        "responseId": _id("resp"),
        "modelVersion": model,
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": finish}],
        "usageMetadata": {
            "promptTokenCount": prompt,
            "cachedContentTokenCount": tokens.cache_read,
            "candidatesTokenCount": tokens.output - thoughts,
            "thoughtsTokenCount": thoughts,
            "totalTokenCount": prompt + tokens.output,
        },
    }


@frozen
class Protocol:
    path: str
    read: Callable[[Json], Contents]
    whole: Callable[[Reply, str], Json]
    frames: Callable[[Json], list[bytes]]
    cache_writes: bool = True
    stream_type: str = "text/event-stream"


PROTOCOLS = {
    "anthropic": Protocol(r"/messages$", _read_anthropic, _anthropic, lambda w: [*map(_sse, _anthropic_events(w))]),
    "bedrock": Protocol(
        r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$",
        _read_anthropic,
        _anthropic,
        lambda whole: [*map(_aws_frame, _anthropic_events(whole))],
        stream_type="application/vnd.amazon.eventstream",
    ),
    "responses": Protocol(r"/responses$", _read_openai, _responses, lambda w: [*map(_sse, _responses_events(w))]),
    "chat": Protocol(r"/chat/completions$", _read_openai, _chat, _chat_frames, cache_writes=False),
    "gemini": Protocol(
        r"/models/(?P<model>.+):((?P<stream>streamG)|g)enerateContent$",
        _read_gemini,
        _gemini,
        lambda whole: [_sse(whole)],
        cache_writes=False,
    ),
}


def read_request(path: str, headers: Mapping[str, str], raw: bytes) -> Request | None:
    """None for a path that asks no model for a reply."""
    for name, protocol in PROTOCOLS.items():
        if match := re.search(protocol.path, path.partition("?")[0]):
            body, in_path = json.loads(raw), match.groupdict()
            system, messages, tools = protocol.read(body)
            return Request(
                protocol=name,
                path=path,
                headers=headers,
                body=body,
                model=unquote(in_path.get("model", "")) or body.get("model", ""),
                stream=bool(in_path.get("stream") or body.get("stream")),
                system=system,
                messages=tuple(messages),
                tools=tuple(tools),
            )
    return None


_ERROR_NAMES = {
    400: ("invalid_request_error", "INVALID_ARGUMENT"),
    401: ("authentication_error", "UNAUTHENTICATED"),
    403: ("permission_error", "PERMISSION_DENIED"),
    404: ("not_found_error", "NOT_FOUND"),
    429: ("rate_limit_error", "RESOURCE_EXHAUSTED"),
    503: ("api_error", "UNAVAILABLE"),
    529: ("overloaded_error", "UNAVAILABLE"),
}


def error_body(error: Error, protocol: str) -> Json:
    kind, status = _ERROR_NAMES.get(error.status, ("api_error", "INTERNAL"))
    if protocol == "gemini":
        return {"error": {"code": error.status, "message": error.message, "status": status}}
    if protocol == "bedrock":
        return {"message": error.message}
    return {"type": "error", "error": {"type": kind, "message": error.message}}
