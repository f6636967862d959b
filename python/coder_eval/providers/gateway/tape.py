"""A recording of a model's replies, which a later run of the same trial is answered from."""

import base64
import hashlib
import re
from codecs import BOM_UTF8
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio
import orjson
from attrs import Factory, asdict, define, frozen
from cattrs import BaseValidationError, structure

from coder_eval.errors import Fault
from coder_eval.providers.gateway.calls import Call
from coder_eval.providers.gateway.edits import is_binary, replace_in_reply, strings
from coder_eval.providers.routes import SHORTEST_SECRET
from coder_eval.records import FORMAT_VERSION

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


class Diverged(Exception):
    """The agent asked for something that it did not ask for when it was recorded."""


@define
class Take:
    """One reply. Without a status, none came."""

    status: int = 0
    content_type: str = ""
    chunks: list[bytes] = Factory(list)


@frozen(kw_only=True)
class _Entry:
    """A line of a recording."""

    format_version: int = FORMAT_VERSION
    request: str
    has_tools: bool
    new_lines: list[str]
    ids: list[str]
    status: int
    content_type: str
    body: str


class Tape:
    """A request is known by the set of lines in its conversation, less what is volatile. Only digests are stored."""

    def __init__(
        self, record_to: Path | None, replay_from: Path | None, places: Mapping[str, Path], secrets: Sequence[str]
    ) -> None:
        self.playing = replay_from is not None
        self.has_tools = False
        self._record_to = record_to
        self._busy = anyio.Lock()
        paths = sorted(((str(path), name) for name, path in places.items()), key=lambda place: -len(place[0]))
        # Claude Code names a folder after the workspace's path, with a dash for each other character.
        paths += [(re.sub(r"[^a-zA-Z0-9]", "-", path), f"{name}-slug") for path, name in paths]
        # Gemini CLI names one after its last part.
        paths += [(f".gemini/tmp/{path.name}", f"{name}-notes") for name, path in places.items()]
        portable = {path: f"<coder-eval:{name}>" for path, name in paths}
        self._to_tape = {secret: "[redacted]" for secret in secrets if len(secret) >= SHORTEST_SECRET} | portable
        self._from_tape = {mark: path for path, mark in portable.items()}
        self._digests: dict[str, dict[str, str]] = {}
        self._written: set[str] = set()
        self._known: set[str] = set()
        self._entries: defaultdict[str, deque[_Entry]] = defaultdict(deque)
        if replay_from:
            self._load(replay_from)
        if record_to:
            record_to.write_bytes(b"")

    async def record(self, call: Call, take: Take) -> None:
        if self._record_to and take.status:
            async with self._busy:
                await anyio.to_thread.run_sync(self._record, self._record_to, call, take)

    async def play(self, call: Call) -> Take:
        async with self._busy:
            return await anyio.to_thread.run_sync(self._play, call)

    def _load(self, path: Path) -> None:
        try:
            for line in filter(bytes.strip, path.read_bytes().removeprefix(BOM_UTF8).splitlines()):
                fields = orjson.loads(line)
                if fields["format_version"] > FORMAT_VERSION:
                    raise Fault(
                        "replay_diverged", f"the recording {path} is from a newer coder-eval; upgrade to use it"
                    )
                entry = structure(fields, _Entry)
                self._entries[entry.request].append(entry)
                self._known.update(entry.new_lines)
                self.has_tools |= entry.has_tools
        except FileNotFoundError:
            raise Fault("replay_diverged", f"the replay diverged: nothing was recorded at {path}") from None
        except OSError as error:
            raise Fault("replay_diverged", f"the recording {path} cannot be read: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, BaseValidationError):
            raise Fault("replay_diverged", f"the recording {path} is damaged; record it again") from None

    def _record(self, path: Path, call: Call, take: Take) -> None:
        key, lines, ids = self._read(call)
        body = replace_in_reply(b"".join(take.chunks), take.content_type, self._to_tape)
        entry = _Entry(
            request=key,
            has_tools=call.has_tools,
            new_lines=sorted(lines.keys() - self._written),
            ids=ids,
            status=take.status,
            content_type=take.content_type,
            body=(base64.b64encode(body) if is_binary(take.content_type) else body).decode(errors="replace"),
        )
        self._written.update(lines)
        with path.open("ab") as file:
            file.write(orjson.dumps(asdict(entry)) + b"\n")

    def _play(self, call: Call) -> Take:
        key, lines, ids = self._read(call)
        if not self._entries[key]:
            unknown = next((line for digest, line in lines.items() if digest not in self._known), None)
            shown = (
                f"{unknown[:200]!r}, which no recorded one did" if unknown else "less, or more often, than was recorded"
            )
            raise Diverged(f"a request says {shown}")
        entry = self._entries[key].popleft()
        same = set(ids) & set(entry.ids)
        gone, fresh = ([each for each in listed if each not in same] for listed in (entry.ids, ids))
        if len(gone) == len(fresh):
            self._from_tape |= {old: _replace(new, self._from_tape) for old, new in zip(gone, fresh, strict=True)}
        body = base64.b64decode(entry.body) if is_binary(entry.content_type) else entry.body.encode()
        return Take(entry.status, entry.content_type, [replace_in_reply(body, entry.content_type, self._from_tape)])

    def _read(self, call: Call) -> tuple[str, dict[str, str], list[str]]:
        """A request's key, its lines by digest, and the ids in its newest text, which a reply may repeat."""
        lines, ids = {}, []
        for text in _texts(call):
            if text not in self._digests:
                # Some harnesses quote a tool's output as JSON.
                portable = re.sub(r"\\+[nr]", "\n", _replace(text, self._to_tape))
                steady = (" ".join(line.split()) for line in _VOLATILE.sub("#", portable).splitlines())
                self._digests[text] = {_digest(line): line for line in steady if line}
                ids += re.findall(_IDS, portable)
            lines.update(self._digests[text])
        return _digest("".join(sorted(lines))), lines, list(dict.fromkeys(ids))


def _texts(call: Call) -> Iterator[str]:
    yield f"{'model' if call.generates else 'count for'} {call.model.replace('.', '_').replace('-', '_')}"
    yield from (f"tool {text}" for path, text in _leaves(call.fields.get("tools")) if path[-1:] == ("name",))
    conversation = {key: call.fields.get(key) for key in _CONVERSATION}
    yield from (text for path, text in _leaves(conversation) if not any(map(_BOOKKEEPING.search, path)))


def _leaves(value: Any) -> Iterator[tuple[tuple[str, ...], str]]:
    return ((path, holder[key]) for path, holder, key in strings(value))


def _replace(text: str, changes: Mapping[str, str]) -> str:
    for old, new in changes.items():
        text = text.replace(old, new)
    return text


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
