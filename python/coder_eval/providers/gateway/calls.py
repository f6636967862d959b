"""The requests that the gateway carries: which are a model's, and how each API is given its key."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import orjson
from attrs import frozen

from coder_eval.providers.gateway.edits import strings
from coder_eval.providers.routes import Route

_MODEL_PATHS = {
    "anthropic": r"/v1/messages(?P<count>/count_tokens)?",
    "openai": r"/v1/(chat/completions|responses(/compact|(?P<count>/input_tokens))?)",
    "google": r"/v1(alpha|beta)?/models/(?P<model>\w[\w.@-]*):((streamG|g)enerateContent|(?P<count>countTokens))",
    "bedrock": r"/model/(?P<model>\w[\w.:%-]*)/((invoke|converse)(-[a-z-]*stream)?|(?P<count>count-tokens))",
}
KEY_HEADERS = ("x-api-key", "x-goog-api-key", "authorization")
# Each side of the gateway has its own connection, and bodies cross it decoded.
_CONNECTION_HEADERS = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "host"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("accept-encoding", "content-encoding", "content-length"),
}


@frozen(kw_only=True)
class Call:
    url: str
    headers: list[tuple[str, str]]
    body: bytes
    fields: Mapping[str, Any]
    model: str
    generates: bool
    """False for a count of tokens, which costs nothing."""

    @property
    def has_tools(self) -> bool:
        converse = self.fields.get("toolConfig")
        return bool(self.fields.get("tools") or (isinstance(converse, dict) and converse.get("tools")))

    def conversation(self) -> frozenset[int]:
        """A digest of each text. A retry has them all, and a request from another thread of the agent does not."""
        messages = {"messages": [self.fields.get(key) for key in ("messages", "input", "contents")]}
        # A harness moves its cache marks, and a plain text becomes a block to carry one.
        texts = ((path[-1], holder[key]) for path, holder, key in strings(messages) if "cache_control" not in path)
        return frozenset(hash(("text" if name == "content" else name, text)) for name, text in texts if name != "type")


def prefix(route: Route) -> str:
    """The part of the path that the provider's SDK expects in its base URL."""
    return "/v1" if route.protocol == "openai" else ""


def read_call(route: Route, target: str, headers: Mapping[str, str], body: bytes) -> Call | None:
    """The request as it is to be sent on, or None if it is no model request of the route's API."""
    path, _, query = target.partition("?")
    found = re.fullmatch(_MODEL_PATHS[route.protocol], path, re.ASCII)
    if not found or ".." in unquote(path):
        return None
    try:
        fields = orjson.loads(body)
    except orjson.JSONDecodeError:
        fields = None
    # What is malformed is the provider's to refuse, in its own words.
    fields = fields if isinstance(fields, dict) else {}
    query = "&".join(part for part in query.split("&") if part.partition("=")[0] != "key")
    kept = [(name, value) for name, value in end_to_end(headers) if name.lower() not in KEY_HEADERS]
    return Call(
        url=route.base_url + path.removeprefix(prefix(route)) + (f"?{query}" if query else ""),
        headers=[*kept, _credential(route), ("accept-encoding", "identity")],
        body=body,
        fields=fields,
        model=unquote(found.groupdict().get("model") or "") or str(fields.get("model") or ""),
        generates=not found["count"],
    )


def end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _CONNECTION_HEADERS]


def _credential(route: Route) -> tuple[str, str]:
    if route.bearer or route.protocol in ("openai", "bedrock"):
        return "authorization", f"Bearer {route.key}"
    return "x-goog-api-key" if route.protocol == "google" else "x-api-key", route.key
