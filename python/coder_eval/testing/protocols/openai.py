"""OpenAI's Responses and Chat Completions APIs."""

import json
import re
from collections.abc import Iterator
from typing import Any

from coder_eval.testing.protocols.parts import Json, RequestContent, new_id, server_sent_event, text_of
from coder_eval.testing.script import Call, ChatMessage, Reply

_EMPTY_FIELDS: Json = {"content": [], "summary": [], "arguments": "", "input": ""}
"""What an item of a streamed response holds before its deltas arrive."""
_INCOMPLETE_REASONS = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
_CHAT_FINISH_REASONS = {"max_tokens": "length", "refusal": "content_filter"}


def read(body: Json) -> RequestContent:
    """Reads a request of either API."""
    items: Any = body.get("input", body.get("messages", []))
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]

    system = [body.get("instructions") or ""]
    tools = list(body.get("tools") or [])
    messages = []
    for item in items:
        role = item.get("role")
        kind = item.get("type", "")
        text = text_of(item.get("content", item.get("output")))
        tools += item.get("tools", [])
        if role in ("system", "developer"):
            system.append(text)
        elif kind == "compaction":
            messages += [ChatMessage("assistant", ""), ChatMessage("tool", "")] * int(item["encrypted_content"])
        elif role == "tool" or kind.endswith("_output"):
            messages.append(ChatMessage("tool", text))
        elif role == "assistant" or kind == "reasoning" or kind.endswith("_call"):
            messages.append(ChatMessage("assistant", text))
        else:
            messages.append(ChatMessage("user", text))
    return RequestContent(
        system="\n".join(filter(None, system)),
        messages=messages,
        tools=list(_tool_names(tools)),
    )


def asks_for_compaction(body: Json) -> bool:
    items = body.get("input")
    return isinstance(items, list) and any(item.get("type") == "compaction_trigger" for item in items)


def compaction_item(replies: int) -> Json:
    """It holds the number of replies that it stands for, so that a script goes on where it was."""
    return {"type": "compaction", "id": new_id("cmp"), "encrypted_content": str(replies)}


def _tool_names(tools: list[Json]) -> Iterator[str]:
    for tool in tools:
        if "tools" in tool:
            yield from _tool_names(tool["tools"])
            continue
        definition: Json = tool.get("function") or tool.get("custom") or tool
        name: str = definition.get("name") or tool["type"]
        yield name
        if name == "exec":
            # Codex's code mode lists the real tools in this one's description.
            yield from re.findall(r"^### `(\w+)`", tool.get("description", ""), re.MULTILINE)


def response(reply: Reply, model: str) -> Json:
    status = "completed"
    incomplete_details = None
    if reply.ending in _INCOMPLETE_REASONS:
        status = "incomplete"
        incomplete_details = {"reason": _INCOMPLETE_REASONS[reply.ending]}
    tokens = reply.tokens
    input_tokens = tokens.uncached_input + tokens.cache_creation + tokens.cache_read
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": status,
        "incomplete_details": incomplete_details,
        "output": list(_output_items(reply)),
        "usage": {
            "input_tokens": input_tokens,
            "input_tokens_details": {
                "cached_tokens": tokens.cache_read,
                "cache_write_tokens": tokens.cache_creation,
            },
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input_tokens + tokens.output,
        },
    }


def _output_items(reply: Reply) -> Iterator[Json]:
    if reply.thinking:
        yield {
            "type": "reasoning",
            "id": new_id("rs"),
            "summary": [{"type": "summary_text", "text": reply.thinking}],
        }
    if reply.text:
        yield {
            "type": "message",
            "id": new_id("msg"),
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
        }
    for call in reply.calls:
        yield _call_item(call)


def _call_item(call: Call) -> Json:
    namespace, _, name = call.name.rpartition(".")
    item = {
        "id": new_id("fc"),
        "call_id": new_id("call"),
        "name": name,
        "status": "completed",
    }
    if namespace:
        item["namespace"] = namespace
    if isinstance(call.arguments, str):
        return item | {"type": "custom_tool_call", "input": call.arguments}
    return item | {"type": "function_call", "arguments": json.dumps(call.arguments)}


def frames(whole: Json) -> list[bytes]:
    opening: Json = whole | {"status": "in_progress", "output": [], "usage": None}
    events: list[Json] = [{"type": "response.created", "response": opening}]
    for index, item in enumerate(whole["output"]):
        events += _item_events(index, item)
    events.append({"type": f"response.{whole['status']}", "response": whole})
    return list(map(server_sent_event, events))


def _item_events(index: int, item: Json) -> Iterator[Json]:
    position = {"output_index": index, "item_id": item["id"]}
    empty_item = {key: _EMPTY_FIELDS.get(key, value) for key, value in item.items()}
    yield {"type": "response.output_item.added", **position, "item": empty_item}
    for part in item.get("content", []):
        empty_part = part | {"text": ""}
        yield {"type": "response.content_part.added", **position, "content_index": 0, "part": empty_part}
        yield {"type": "response.output_text.delta", **position, "content_index": 0, "delta": part["text"]}
    if "arguments" in item:
        yield {"type": "response.function_call_arguments.delta", **position, "delta": item["arguments"]}
    yield {"type": "response.output_item.done", **position, "item": item}


def chat_response(reply: Reply, model: str) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    finish_reason = "stop"
    if reply.calls:
        message["tool_calls"] = [_chat_call(index, call) for index, call in enumerate(reply.calls)]
        finish_reason = "tool_calls"
    finish_reason = _CHAT_FINISH_REASONS.get(reply.ending, finish_reason)
    tokens = reply.tokens
    prompt_tokens = tokens.uncached_input + tokens.cache_read
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "prompt_tokens_details": {"cached_tokens": tokens.cache_read},
            "completion_tokens": tokens.output,
            "total_tokens": prompt_tokens + tokens.output,
        },
    }


def _chat_call(index: int, call: Call) -> Json:
    if isinstance(call.arguments, str):
        custom = {"name": call.name, "input": call.arguments}
        return {"index": index, "id": new_id("call"), "type": "custom", "custom": custom}
    return {
        "index": index,
        "id": new_id("call"),
        "type": "function",
        "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
    }


def chat_frames(whole: Json) -> list[bytes]:
    chunk = whole | {"object": "chat.completion.chunk", "usage": None}
    choice = whole["choices"][0]
    content = {"index": 0, "delta": choice["message"], "finish_reason": None}
    finish = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    return [
        server_sent_event(chunk | {"choices": [content]}),
        server_sent_event(chunk | {"choices": [finish]}),
        server_sent_event(chunk | {"choices": [], "usage": whole["usage"]}),
        b"data: [DONE]\n\n",
    ]
