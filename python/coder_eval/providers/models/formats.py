"""How each API writes a prompt and an answer. A reader raises an error of lookup or type for a malformed response."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from attrs import frozen

from coder_eval.providers.models.prompts import Answer, Json, Part, Prompt, PromptMessage
from coder_eval.providers.router import vendor_of
from coder_eval.spec.providers import Api

_SHORTEST_CACHED_CHARS = 4096
"""About 1,024 tokens. A prefix that is marked, but is below its model's minimum, costs nothing extra."""
_CHAT_ENDINGS = {"stop": None, "tool_calls": None, "length": "max_tokens", "content_filter": "refusal"}
_RESPONSES_ENDINGS = {"completed": None, "max_output_tokens": "max_tokens", "content_filter": "refusal"}
_GEMINI_ENDINGS = {"STOP": None, "MAX_TOKENS": "max_tokens", "SAFETY": "refusal", "PROHIBITED_CONTENT": "refusal"}


def _write_anthropic(prompt: Prompt, model: str) -> Json:
    system = _anthropic_block(prompt.system)
    messages: list[Json] = []
    for message in prompt.messages:
        messages.append({"role": message.role, "content": [_anthropic_block(part) for part in message.parts]})

    repeated_chars = len(prompt.system)
    last_repeated = system
    if prompt.continues:
        repeated_chars += sum(len(message.text or "") for message in prompt.messages)
        last_repeated = messages[-1]["content"][-1]
    if repeated_chars >= _SHORTEST_CACHED_CHARS:
        last_repeated["cache_control"] = {"type": "ephemeral"}

    body: Json = {"model": model, "max_tokens": prompt.max_tokens, "system": [system], "messages": messages}
    if tool := prompt.tool:
        body["tools"] = [{"name": tool.name, "description": tool.description, "input_schema": tool.schema}]
        body["tool_choice"] = {"type": "tool", "name": tool.name} if tool.forced else {"type": "auto"}
    return body | _temperature(prompt)


def _anthropic_block(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.base64}}


def _read_anthropic(message: Json, tool: str | None) -> Answer:
    text = ""
    submitted = []
    for block in message["content"]:
        if block.get("type") == "text":
            text += block["text"]
        elif block.get("type") == "tool_use" and block.get("name") == tool:
            submitted.append(block.get("input"))
    ending = str(message.get("stop_reason"))
    finished = ending in ("end_turn", "tool_use")
    return Answer(text=text, submitted=submitted, cut_short_by=None if finished else ending)


def _write_chat(prompt: Prompt, model: str) -> Json:
    messages: list[Json] = [{"role": "system", "content": prompt.system}]
    for message in prompt.messages:
        messages.append({"role": message.role, "content": _openai_content(message, _chat_part)})
    # OpenAI's reasoning models refuse the older name, and some other servers know no newer one.
    limit = "max_completion_tokens" if vendor_of(model) == "openai" else "max_tokens"
    body: Json = {"model": model, limit: prompt.max_tokens, "messages": messages}
    if tool := prompt.tool:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        body["tools"] = [{"type": "function", "function": function}]
        body["tool_choice"] = "required" if tool.forced else "auto"
    return body | _temperature(prompt)


def _openai_content(message: PromptMessage, write_part: Callable[[Part], Json]) -> str | list[Json]:
    """Every server takes a plain string, in any role."""
    if message.text is not None:
        return message.text
    return [write_part(part) for part in message.parts]


def _chat_part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": part.data_url}}


def _read_chat(completion: Json, tool: str | None) -> Answer:
    choice = completion["choices"][0]
    message = choice["message"]
    submitted = []
    for call in message.get("tool_calls") or ():
        if call["function"]["name"] == tool:
            submitted.append(_parsed(call["function"]["arguments"]))
    ending = str(choice.get("finish_reason"))
    cut_short_by = "refusal" if message.get("refusal") else _CHAT_ENDINGS.get(ending, ending)
    return Answer(text=str(message.get("content") or ""), submitted=submitted, cut_short_by=cut_short_by)


def _write_responses(prompt: Prompt, model: str) -> Json:
    items = []
    for message in prompt.messages:
        items.append({"role": message.role, "content": _openai_content(message, _responses_part)})
    body: Json = {
        "model": model,
        "max_output_tokens": prompt.max_tokens,
        "instructions": prompt.system,
        "input": items,
        # The provider would otherwise keep the reference and the agent's work.
        "store": False,
    }
    if tool := prompt.tool:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        body["tools"] = [{"type": "function", "strict": False, **function}]
        body["tool_choice"] = "required" if tool.forced else "auto"
    return body | _temperature(prompt)


def _responses_part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": part.data_url, "detail": "auto"}


def _read_responses(response: Json, tool: str | None) -> Answer:
    details = response.get("incomplete_details") or {}
    ending = str(details.get("reason") or response.get("status"))
    text = ""
    submitted = []
    for item in response["output"]:
        if item["type"] == "function_call" and item["name"] == tool:
            submitted.append(_parsed(item["arguments"]))
        elif item["type"] == "message":
            for part in item["content"]:
                text += part.get("text", "")
                if part["type"] == "refusal":
                    ending = "refusal"
    return Answer(text=text, submitted=submitted, cut_short_by=_RESPONSES_ENDINGS.get(ending, ending))


def _write_gemini(prompt: Prompt, model: str) -> Json:
    contents = []
    for message in prompt.messages:
        role = "model" if message.role == "assistant" else "user"
        contents.append({"role": role, "parts": [_gemini_part(part) for part in message.parts]})
    body: Json = {
        "systemInstruction": {"parts": [{"text": prompt.system}]},
        "contents": contents,
        "generationConfig": {"maxOutputTokens": prompt.max_tokens} | _temperature(prompt),
    }
    if tool := prompt.tool:
        function = {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}
        body["tools"] = [{"functionDeclarations": [function]}]
        body["toolConfig"] = {"functionCallingConfig": {"mode": "ANY" if tool.forced else "AUTO"}}
    return body


def _gemini_part(part: Part) -> Json:
    if isinstance(part, str):
        return {"text": part}
    return {"inlineData": {"mimeType": part.media_type, "data": part.base64}}


def _read_gemini(response: Json, tool: str | None) -> Answer:
    if response.get("promptFeedback", {}).get("blockReason"):
        return Answer(text="", cut_short_by="refusal")
    candidate = response["candidates"][0]
    text = ""
    submitted = []
    for part in candidate.get("content", {}).get("parts", ()):
        call = part.get("functionCall")
        if call and call["name"] == tool:
            submitted.append(call.get("args"))
        elif not part.get("thought"):
            text += part.get("text", "")
    ending = str(candidate.get("finishReason"))
    return Answer(text=text, submitted=submitted, cut_short_by=_GEMINI_ENDINGS.get(ending, ending))


def _temperature(prompt: Prompt) -> Json:
    if prompt.temperature is None:
        return {}
    return {"temperature": prompt.temperature}


def _parsed(arguments: Any) -> Any:
    """Arguments that are not JSON are passed on as they are, for the caller to refuse."""
    try:
        return json.loads(arguments)
    except (TypeError, ValueError):
        return arguments


@frozen
class ApiFormat:
    path: str
    """The path that is appended to the route's address."""
    write: Callable[[Prompt, str], Json]
    """Makes the body, from a prompt and the provider's name for the model."""
    read: Callable[[Json, str | None], Answer]
    """Reads a response, given the name of the prompt's tool."""


FORMATS: Mapping[Api, ApiFormat] = {
    "openai-chat": ApiFormat("/chat/completions", _write_chat, _read_chat),
    "anthropic": ApiFormat("/v1/messages", _write_anthropic, _read_anthropic),
    "openai-responses": ApiFormat("/responses", _write_responses, _read_responses),
    "gemini": ApiFormat("/v1beta/models/{model}:generateContent", _write_gemini, _read_gemini),
}
"""If a provider supports several of these APIs, the first is used."""
