"""Removes quotations of the reference from a text.

Texts are compared as tokens, so indentation and wrapping do not matter. A quotation is any run of eight tokens of the
reference, or a shorter whole line, string or unusual word of it.
"""

import re
import threading
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from coder_eval.criteria.workspace import Workspace

REDACTED = "[reference redacted]"
_TOKEN = re.compile(r"\\[nrt]|(\w+|[^\s\\])")  # Escapes count as spaces, so that text inside JSON is found too.
_QUOTED = re.compile(r"""["'`]([^"'`\n]{8,200})["'`]""")
_WORD = re.compile(r"\w[\w-]+")
_RUN_TOKENS = 8
_SHORTEST_PIECE = 8
_LONG_WORD = 16
_BUCKETS = 256
_indexing = threading.Lock()
"""Trials that end together wait for one index of their reference, and do not each build their own."""


class _Hashes:
    """A set of hashes at 8 bytes each, where Python's own takes about 70. Buckets keep each sort small."""

    def __init__(self, hashes: Iterable[int]) -> None:
        self._buckets = [array("q") for _ in range(_BUCKETS)]
        for value in hashes:
            self._buckets[value % _BUCKETS].append(value)
        for index, bucket in enumerate(self._buckets):
            self._buckets[index] = array("q", sorted(set(bucket)))

    def __contains__(self, value: int) -> bool:
        bucket = self._buckets[value % _BUCKETS]
        index = bisect_left(bucket, value)
        return index < len(bucket) and bucket[index] == value


def without_reference(text: str, folder: Path) -> str:
    """Replaces each quotation, in time linear in the text and the reference."""
    with _indexing:
        quotations = _index(folder)
    matches = [match for match in _TOKEN.finditer(text) if match[1]]
    tokens = tuple(match[1] for match in matches)
    pieces: list[str] = []
    copied_chars = 0
    covered_tokens = -1
    for start in range(len(tokens)):
        end = start + _quoted_length(tokens[start : start + _RUN_TOKENS], quotations)
        if end == start or end <= covered_tokens:
            continue
        # Quotations that touch or overlap share one replacement.
        if start > covered_tokens:
            pieces.append(text[copied_chars : matches[start].start()])
            pieces.append(REDACTED)
        copied_chars = matches[end - 1].end()
        covered_tokens = end
    pieces.append(text[copied_chars:])
    return "".join(pieces)


@lru_cache(maxsize=1 << 14)
def _quoted_length(tokens: tuple[str, ...], quotations: _Hashes) -> int:
    """How many of the first tokens are a quotation. It is cached because the names of a suite's tests are so alike."""
    for length in range(len(tokens), 0, -1):
        if hash(tokens[:length]) in quotations:
            return length
    return 0


@lru_cache(maxsize=64)
def _index(folder: Path) -> _Hashes:
    return _Hashes(_quotation_hashes(folder))


def _quotation_hashes(folder: Path) -> Iterator[int]:
    for _, text in Workspace(folder).texts():
        run: deque[str] = deque(maxlen=_RUN_TOKENS)
        for line in text.splitlines():
            for token in _tokens(line):
                run.append(token)
                if len(run) == _RUN_TOKENS:
                    yield hash(tuple(run))
        yield hash(tuple(run))
        for piece in set(_telling_pieces(text)):
            if len(piece) < _SHORTEST_PIECE:
                continue
            piece_tokens = _tokens(piece)
            if len(piece_tokens) < _RUN_TOKENS:
                yield hash(piece_tokens)


def _telling_pieces(text: str) -> Iterator[str]:
    """The lines, strings and unusual words, each of which could give an answer away."""
    for line in set(text.splitlines()):
        yield line.strip()
        yield line.strip(" \t#/*")
    for word in set(_WORD.findall(text)):
        if len(word) >= _LONG_WORD or any(map(str.isdigit, word)):
            yield word
    yield from _QUOTED.findall(text)


def _tokens(text: str) -> tuple[str, ...]:
    return tuple(filter(None, _TOKEN.findall(text)))
