"""Tells when two runs of a trial make the same request, though times, ids and paths differ."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from coder_eval.providers.gateway.calls import Call
from coder_eval.providers.gateway.edits import strings

_CONVERSATION = ("system", "systemInstruction", "instructions", "messages", "input", "contents")
_BOOKKEEPING = re.compile(r"(^|_)id$|Id$|[sS]ignature$|^cache_control$|metadata")
# What a run makes up, and a reply may repeat: UUIDs, other long ids, and the names of folders in the run's scratch.
_IDS = r"\b[0-9a-f]{8}-[0-9a-f-]{27}|(?<![^\W_])(?=[a-zA-Z]{0,40}\d)[a-zA-Z0-9]{12,}|<coder-eval:scratch>/[\w-]+"
# What else differs between two runs of the same commands.
_MACHINE = r"(?i:\b(?:os version|operating system|platform|shell|timezone|local time)(?::| is:|>)).*"
_LISTINGS = r"\btotal \d+(?=\s+[-dl][-r][-w])|[-dl](?:[-r][-w][-xsStT]){3}\S? +\d+ \S+ +\S+ +\d+"
_NAMES = r"(?<![^\W_])[0-9a-f]{6,}\b|\btmp[._]?\w{6,}"
_DAYS = r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]*day)?\b"
_DATES = r"\b(?:Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6} +\d+"
_NUMBERS = r"\d++(?:[-+:./T]\d+)+(?: ?m?s\b|Z| [A-Z]{3,4}\b)?|\d++ ?(?:[mµn]?s|seconds?)\b|\d{4,}"
_MEASURES = r"(?:duration_ms|token[ _]count|time_seconds|PG?ID)[\\\":> ]+[\d.e-]+"
_VOLATILE = re.compile("|".join((_IDS, _MACHINE, _LISTINGS, _NAMES, _DAYS, _DATES, _NUMBERS, _MEASURES)))
# Some harnesses quote a tool's output as JSON.
_QUOTED_NEWLINE = re.compile(r"(?<!\\)\\++[nr]")
_ATTACHMENT = re.compile(r"(data:[\w/.+-]+;base64,)?[A-Za-z0-9+/=]{1000,}")


class Matcher:
    """A request is known by the set of lines in its conversation, less what is volatile."""

    def __init__(self, portable: Mapping[str, str]) -> None:
        self._portable = portable
        self._digests: dict[str, dict[str, str]] = {}

    def read(self, call: Call) -> tuple[str, dict[str, str], list[str]]:
        """A request's key, its lines by digest, and the ids in its newest text, which a reply may repeat."""
        lines: dict[str, str] = {}
        ids: list[str] = []
        for text in _texts(call):
            if text not in self._digests:
                portable = _QUOTED_NEWLINE.sub("\n", replace_each(text, self._portable))
                steady = (" ".join(line.split()) for line in _VOLATILE.sub("#", portable).splitlines())
                self._digests[text] = {_digest(line): line for line in steady if line}
                ids += () if _ATTACHMENT.fullmatch(text) else re.findall(_IDS, portable)
            lines.update(self._digests[text])
        return _digest("".join(sorted(lines))), lines, list(dict.fromkeys(ids))


def _texts(call: Call) -> Iterator[str]:
    yield f"{'model' if call.generates else 'count for'} {call.model.replace('.', '_').replace('-', '_')}"
    yield from (f"tool {text}" for path, text in _leaves(call.fields.get("tools")) if path[-1:] == ("name",))
    conversation = {key: call.fields.get(key) for key in _CONVERSATION}
    yield from (text for path, text in _leaves(conversation) if not any(map(_BOOKKEEPING.search, path)))


def _leaves(value: Any) -> Iterator[tuple[tuple[str, ...], str]]:
    return ((path, holder[key]) for path, holder, key in strings(value))


def replace_each(text: str, changes: Mapping[str, str]) -> str:
    for old, new in changes.items():
        text = text.replace(old, new)
    return text


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
