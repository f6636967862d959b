"""Removes the reference's text from all that is stored."""

import re
from functools import lru_cache
from pathlib import Path

from coder_eval.criteria.pace import heavy
from coder_eval.criteria.workspace import Workspace

REDACTED = "[reference redacted]"
_TOKEN = re.compile(r"\\[nrt]|(\w+|[^\s\\])")  # escapes count as spaces, so that text inside JSON is found too
_QUOTED = re.compile(r"""["'`]([^"'`\n]{8,200})["'`]""")
_WORD = re.compile(r"\w[\w-]+")
_RUN = 8
"""Any run of this many tokens of the reference is a quotation. So is a shorter whole line, string or unusual word."""
_SHORTEST_PIECE = 8
_LONG_WORD = 16
_QUICK_CHARS = 500


def _tokens(text: str) -> list[str]:
    return list(filter(None, _TOKEN.findall(text)))


@lru_cache(maxsize=16)
def _quotations(folder: Path) -> set[int]:
    runs: set[int] = set()
    for _, text in Workspace(folder).texts():
        tokens = _tokens(text)
        runs.update(map(hash, zip(*(tokens[start:] for start in range(_RUN)), strict=False)))
        lines = [line for each in set(text.splitlines()) for line in (each.strip(), each.strip(" \t#/*"))]
        words = [word for word in set(_WORD.findall(text)) if len(word) >= _LONG_WORD or any(map(str.isdigit, word))]
        pieces = {piece for piece in (*lines, *words, *_QUOTED.findall(text)) if len(piece) >= _SHORTEST_PIECE}
        runs.update(hash(tuple(run)) for run in (tokens, *map(_tokens, pieces)) if 0 < len(run) < _RUN)
    return runs


def without_reference(text: str, folder: Path) -> str:
    """Replaces quotations, however they are indented or wrapped, in time linear in both texts."""
    if len(text) > _QUICK_CHARS:
        heavy()
    quotations = _quotations(folder)
    found = [token for token in _TOKEN.finditer(text) if token[1]]
    tokens = tuple(token[1] for token in found)
    kept: list[str] = []
    position, covered = 0, -1
    for start in range(len(tokens)):
        longest = min(start + _RUN, len(tokens))
        end = next((end for end in range(longest, max(start, covered), -1) if hash(tokens[start:end]) in quotations), 0)
        if end:
            if start > covered:
                kept += text[position : found[start].start()], REDACTED
            position, covered = found[end - 1].end(), end
    return "".join(kept) + text[position:]
