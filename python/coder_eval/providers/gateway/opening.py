"""Looks at the first events of a stream, where a provider that has answered 200 may still say that it is busy."""

import re
from contextlib import suppress
from typing import Any

import anyio
import orjson
from attrs import evolve

from coder_eval.providers.gateway.session import GatewaySession
from coder_eval.providers.gateway.upstream import NETWORK_ERRORS, UpstreamResponse

_END_OF_EVENT = re.compile(rb"\r?\n\r?\n")
_BEFORE_OUTPUT = ("response.created", "response.queued", "response.in_progress", "keepalive", "ping")
"""These events hold no output and no usage, so the request can still be sent again."""
_LONGEST_HOLD_SECONDS = 20.0
"""How long the first events may be buffered. Agents time out after a long silence, and refusals come at once."""


async def read_opening(response: UpstreamResponse, session: GatewaySession) -> tuple[UpstreamResponse, str | None]:
    """Returns the response, which still yields every byte, and the error that came before any output."""
    read = response.read
    if read is None or "event-stream" not in response.headers.get("content-type", ""):
        return response, None
    held: list[bytes] = []
    pending = b""
    event = None
    # The stream raises its error again at the next read, where it counts as a reply that broke off.
    with anyio.move_on_after(_LONGEST_HOLD_SECONDS), suppress(*NETWORK_ERRORS):
        while event is None and (chunk := await session.receive(read())):
            held.append(chunk)
            *whole, pending = _END_OF_EVENT.split(pending + chunk)
            event = _first_output_event(whole)

    async def read_again() -> bytes:
        return held.pop(0) if held else await read()

    return evolve(response, read=read_again), _error_in(event)


def _first_output_event(events: list[bytes]) -> dict[str, Any] | None:
    for event in events:
        lines = [line.removeprefix(b"data:") for line in event.splitlines() if line.startswith(b"data:")]
        if not lines:
            continue
        try:
            fields = orjson.loads(b"\n".join(lines))
        except orjson.JSONDecodeError:
            return {}
        if not isinstance(fields, dict):
            return {}
        if fields.get("type") not in _BEFORE_OUTPUT:
            return fields
    return None


def _error_in(event: dict[str, Any] | None) -> str | None:
    if not event:
        return None
    reply = event.get("response", event)
    # A failure that has used tokens must reach the meter.
    if not isinstance(reply, dict) or _has_tokens(reply.get("usage")):
        return None
    if reply.get("error"):
        return orjson.dumps(reply["error"]).decode()
    if event.get("type") == "error":
        return orjson.dumps(event).decode()
    return None


def _has_tokens(usage: Any) -> bool:
    return isinstance(usage, dict) and any(isinstance(count, int) and count for count in usage.values())
