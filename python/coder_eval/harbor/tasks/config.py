"""Reads the values that several parts of a Harbor task share."""

import math
import re
from pathlib import Path
from typing import Any

Table = dict[str, Any]

_CANARY = re.compile(r"(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|$))+(?:[ \t]*\n)*", re.IGNORECASE)
"""Comment lines that mark an instruction as benchmark data, and the blank lines after them."""

_SHORTEST_TIMEOUT = 10


def checked_name(name: str) -> str:
    """Raises `ValueError` unless the name is safe for a folder."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(f"the name `{name}` may have only letters, digits, `.`, `_` and `-`")
    return name


def read_instruction(folder: Path) -> str:
    text = (folder / "instruction.md").read_text("utf-8-sig")
    canary = _CANARY.match(text)
    if canary:
        return text[canary.end() :]
    return text


def agent_timeout(table: Table) -> int | None:
    seconds: float | None = table.get("agent", {}).get("timeout_sec")
    if seconds is None:
        return None
    return max(_SHORTEST_TIMEOUT, math.ceil(seconds))


def user_of(table: Table) -> str | None:
    return str(table["user"]) if "user" in table else None
