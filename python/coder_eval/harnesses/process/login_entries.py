"""One provider's entry of a credential file: its tokens, its expiry, and what a refresh does to it."""

import base64
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import orjson

from coder_eval.providers.routes import SHORTEST_SECRET

Entry = dict[str, Any]

WITHHELD = "held-by-another-trial"
"""A placeholder for the refresh token, since the CLIs reject an entry that has none."""

_SECRET_FIELD = re.compile(r"key|token|secret|^access$|^refresh$", re.IGNORECASE)
_REFRESH_FIELD = re.compile(r"refresh(_?token)?", re.IGNORECASE)
_EXPIRY_FIELDS = ("expiresAt", "expires", "expiry_date")
"""The field of the expiry time, in milliseconds: in Claude Code, in Pi and OpenCode, and in Gemini CLI."""
_CODEX_REFRESH_SECONDS = 8 * 24 * 3600


def tokens_in(value: Any) -> list[str]:
    tokens = []
    for name, text in _string_fields(value):
        if _SECRET_FIELD.search(name) and len(text) >= SHORTEST_SECRET and text != WITHHELD:
            tokens.append(text)
    return tokens


def can_refresh(entry: Entry) -> bool:
    return any(_REFRESH_FIELD.fullmatch(name) and text for name, text in _string_fields(entry))


def without_refresh_token(entry: Entry) -> Entry:
    return _replacing(entry, lambda name, value: WITHHELD if _REFRESH_FIELD.fullmatch(name) else value)


def expiring_at(entry: Entry, seconds: float) -> Entry:
    return _replacing(entry, lambda name, value: int(seconds * 1000) if name in _EXPIRY_FIELDS else value)


def expiry(entry: Entry) -> float | None:
    """When the access token ends, in Unix seconds, if the entry tells."""
    for name in _EXPIRY_FIELDS:
        if isinstance(entry.get(name), int | float):
            return float(entry[name] / 1000)
    # Codex reads the time from the token itself, or else counts from the last refresh.
    try:
        claims = entry["tokens"]["access_token"].split(".")[1]
        return float(orjson.loads(base64.urlsafe_b64decode(claims + "=="))["exp"])
    except (LookupError, TypeError, ValueError, AttributeError):
        pass
    try:
        return datetime.fromisoformat(entry["last_refresh"]).timestamp() + _CODEX_REFRESH_SECONDS
    except (LookupError, TypeError, ValueError):
        return None


def is_refresh_of(before: Entry, after: Entry) -> bool:
    """Whether a refresh could have made this change. A refresh replaces tokens, and removes none."""
    if not can_refresh(before) or not can_refresh(after) or after.get("type") != before.get("type"):
        return False
    old = _secret_fields(before)
    new = _secret_fields(after)
    if new == old or WITHHELD in new.values():
        return False
    # Pi runs a value that starts with `!`, so an agent that planted one would escape at the user's next start.
    if any(text.startswith("!") for _, text in _string_fields(after)):
        return False
    return old.keys() <= new.keys()


def _secret_fields(entry: Entry) -> dict[str, str]:
    return {name: text for name, text in _string_fields(entry) if _SECRET_FIELD.search(name) and text.strip()}


def _replacing(entry: Entry, replacement: Callable[[str, Any], Any]) -> Entry:
    replaced = {}
    for name, value in entry.items():
        if isinstance(value, dict):
            replaced[name] = _replacing(value, replacement)
        else:
            replaced[name] = replacement(name, value)
    return replaced


def _string_fields(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string in a JSON value, with the nearest key above it."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _string_fields(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _string_fields(item, name)
