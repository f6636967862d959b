"""Patterns in Python's syntax, for the `regex` library, which has the timeout that `re` lacks."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

_ESCAPE_OR_LITERAL_BRACE = re.compile(r"(\\N\{[^}]*\}|\\.)|\{(?!\d*,?\d*\})", re.DOTALL)


@lru_cache(maxsize=4096)
def compiled(pattern: str, flags: int) -> "regex.Pattern[str]":
    import regex

    plain = _ESCAPE_OR_LITERAL_BRACE.sub(lambda found: found[1] or r"\{", pattern)  # or `{e}` would match fuzzily
    return regex.compile(plain, int(flags) & ~int(re.ASCII) | (regex.ASCII if flags & re.ASCII else 0))
