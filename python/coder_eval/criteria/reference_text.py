"""The reference's text: shown to judges, and removed from all that is stored."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from coder_eval.criteria.pace import heavy
from coder_eval.criteria.workspace import Unreadable, Workspace

REDACTED = "[reference redacted]"
_TOKEN = re.compile(r"\\[nrt]|(\w+|[^\s\\])")  # escapes count as spaces, so that text inside JSON is found too
_QUOTED = re.compile(r"""["'`]([^"'`\n]{8,200})["'`]""")
_WORD = re.compile(r"\w[\w-]+")
_RUN = 8
"""Any run of this many tokens of the reference is a quotation. So is a shorter whole line, string or unusual word."""
_SHORTEST_PIECE = 8
_LONG_WORD = 16
_QUICK_CHARS = 500


def text_files(folder: Path, skip: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """The path and text of each text file in it."""
    files = Workspace(folder, skip.__contains__)
    for path in files.glob("**"):
        try:
            text = files.read_text(path)
        except Unreadable:
            continue
        if "\0" not in text:
            yield path, text


def _tokens(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if token]


@lru_cache(maxsize=16)
def _quotations(folder: Path) -> frozenset[int]:
    runs: set[int] = set()
    for _, text in text_files(folder):
        tokens = _tokens(text)
        runs.update(hash(tuple(tokens[start : start + _RUN])) for start in range(len(tokens) - _RUN + 1))
        lines = [line for each in text.splitlines() for line in (each.strip(), each.strip(" \t#/*"))]
        words = [word for word in _WORD.findall(text) if len(word) >= _LONG_WORD or any(map(str.isdigit, word))]
        pieces = {piece for piece in (*lines, *words, *_QUOTED.findall(text)) if len(piece) >= _SHORTEST_PIECE}
        runs.update(hash(tuple(run)) for run in (tokens, *map(_tokens, pieces)) if 0 < len(run) < _RUN)
    return frozenset(runs)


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
