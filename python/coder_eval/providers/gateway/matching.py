"""Tells when two runs of a trial make the same request, though times, ids and paths differ.

Recordings hold the keys that are computed here, so a change to a pattern or a digest needs a new format version.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping

from attrs import Factory, define, frozen

from coder_eval.providers.gateway.requests import MESSAGE_FIELDS, ModelRequest, strings_in

_CONVERSATION_FIELDS = ("system", "systemInstruction", "instructions", *MESSAGE_FIELDS)
_BOOKKEEPING_KEY = re.compile(r"(^|_)id$|Id$|[sS]ignature$|^cache_control$|metadata")
# The keys under which the APIs keep the arguments of a tool call.
_ARGUMENT_KEYS = {"input", "arguments", "args", "action"}

# A run makes these up, and a response may repeat them.
_ID_PATTERNS = (
    # A UUID.
    r"\b[0-9a-f]{8}-[0-9a-f-]{27}",
    # A long word with a digit in it.
    r"(?<![^\W_])(?=[a-zA-Z]{0,40}\d)[a-zA-Z0-9]{12,}",
    # A folder in the run's scratch folder.
    r"<coder-eval:scratch>/[\w-]+",
)
# These too can differ between two runs of the same commands.
_OTHER_VOLATILE_PATTERNS = (
    # A harness's description of the machine.
    r"(?i:\b(?:os version|operating system|platform|shell|timezone|local time)(?::| is:|>)).*",
    # The total, and the columns before the date, of `ls -l`.
    r"\btotal \d+(?=\s+[-dl][-r][-w])",
    r"[-dl](?:[-r][-w][-xsStT]){3}\S? +\d+ \S+ +\S+ +\d+",
    # A hash, and a name from `mktemp`.
    r"(?<![^\W_])[0-9a-f]{6,}\b",
    r"\btmp[._]?\w{6,}",
    # A weekday, and a day of a month.
    r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]*day)?\b",
    r"\b(?:Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6} +\d+",
    # A date, time or decimal; a duration; and a long number, such as a port or a process id.
    r"\d++(?:[-+:./T]\d+)+(?: ?m?s\b|Z| [A-Z]{3,4}\b)?",
    r"\d++ ?(?:[mµn]?s|seconds?)\b",
    r"\d{4,}",
    # Claude Code's checksum of the whole request, and the ids of requests after it on that line.
    r"\bcch=[0-9a-f]+;.*",
    # Copilot CLI numbers its shells as they start, which is in any order for the calls of one reply.
    r"<shellId: \d+",
    # What a harness measures about a tool call.
    r"(?:duration_ms|token[ _]count|time_seconds|PG?ID)[\\\":> ]+[\d.e-]+",
)
_ID = re.compile("|".join(_ID_PATTERNS))
_VOLATILE = re.compile("|".join(_ID_PATTERNS + _OTHER_VOLATILE_PATTERNS))

# Some harnesses quote a tool's output as JSON.
_QUOTED_NEWLINE = re.compile(r"(?<!\\)\\++[nr]")
_ATTACHMENT = re.compile(r"(data:[\w/.+-]+;base64,)?[A-Za-z0-9+/=]{1000,}")


@define
class RequestText:
    """What a request says. Lines are kept by their digests."""

    masked_lines: dict[str, str] = Factory(dict)
    """Every line, with `#` in the place of each value that may be volatile."""
    volatile_lines: dict[str, str] = Factory(dict)
    """The lines that hold such values, as they were sent."""
    new_ids: list[str] = Factory(list)
    """The ids in the texts that no earlier request had."""
    tool_arguments: list[str] = Factory(list)

    @property
    def key(self) -> str:
        """Two requests match when they have the same set of masked lines."""
        return digest("".join(sorted(self.masked_lines)))


@frozen
class _Lines:
    masked: dict[str, str]
    volatile: dict[str, str]


class RequestReader:
    """Reads the requests of one process. Each repeats the conversation so far, so a text is split only once."""

    def __init__(self, placeholders: Mapping[str, str]) -> None:
        """`placeholders` gives what stands for each of this run's paths and secrets."""
        self._placeholders = placeholders
        self._lines_by_text: dict[str, _Lines] = {}

    def read(self, request: ModelRequest) -> RequestText:
        result = RequestText()
        ids: list[str] = []
        for text, is_argument in _texts_of(request):
            if text not in self._lines_by_text:
                portable = _unquoted(replace_each(text, self._placeholders))
                self._lines_by_text[text] = _split(portable)
                if not _ATTACHMENT.fullmatch(text):
                    ids += _ID.findall(portable)
            lines = self._lines_by_text[text]
            result.masked_lines.update(lines.masked)
            result.volatile_lines.update(lines.volatile)
            if is_argument:
                result.tool_arguments.append(_unquoted(text))
        result.new_ids = list(dict.fromkeys(ids))
        return result


def volatile_values(line: str) -> list[str]:
    return _VOLATILE.findall(line)


def lines_by_digest(text: str) -> dict[str, str]:
    """The lines that are not blank, with single spaces between their words."""
    lines = {}
    for raw_line in text.splitlines():
        line = " ".join(raw_line.split())
        if line:
            lines[digest(line)] = line
    return lines


def replace_each(text: str, replacements: Mapping[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def _texts_of(request: ModelRequest) -> Iterator[tuple[str, bool]]:
    """Each text that must match, and whether it is among a tool call's arguments."""
    purpose = "model" if request.generates else "count for"
    # With dots or dashes, the model's version would be masked as a date or a decimal.
    model = request.model.replace(".", "_").replace("-", "_")
    yield f"{purpose} {model}", False

    for string in strings_in(request.fields.get("tools")):
        if string.path[-1:] == ("name",):
            yield f"tool {string.text}", False

    conversation = {key: request.fields.get(key) for key in _CONVERSATION_FIELDS}
    for string in strings_in(conversation):
        if not any(map(_BOOKKEEPING_KEY.search, string.path)):
            is_argument = not _ARGUMENT_KEYS.isdisjoint(string.path[1:])
            yield string.text, is_argument


def _unquoted(text: str) -> str:
    return _QUOTED_NEWLINE.sub("\n", text)


def _split(text: str) -> _Lines:
    masked = lines_by_digest(_VOLATILE.sub("#", text))
    exact = lines_by_digest(text)
    volatile = {key: line for key, line in exact.items() if key not in masked}
    return _Lines(masked, volatile)
