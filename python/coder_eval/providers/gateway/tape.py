"""A recording of a model's replies, which a later run of the same trial is answered from."""

import base64
import re
from codecs import BOM_UTF8
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio
import orjson
from attrs import Factory, asdict, define, frozen
from cattrs import BaseValidationError, structure

from coder_eval.errors import Fault
from coder_eval.providers.gateway.calls import Call
from coder_eval.providers.gateway.edits import is_binary, replace_in_reply
from coder_eval.providers.gateway.matching import Matcher, replace_each
from coder_eval.providers.routes import SHORTEST_SECRET
from coder_eval.records import FORMAT_VERSION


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
    """Of a request, only digests and ids are stored."""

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
        self._paths = {mark: path for path, mark in portable.items()}
        self._from_tape = dict(self._paths)
        self._matcher = Matcher(self._to_tape)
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
        key, lines, ids = self._matcher.read(call)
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
        key, lines, ids = self._matcher.read(call)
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
            self._from_tape |= {old: replace_each(new, self._paths) for old, new in zip(gone, fresh, strict=True)}
        body = base64.b64decode(entry.body) if is_binary(entry.content_type) else entry.body.encode()
        return Take(entry.status, entry.content_type, [replace_in_reply(body, entry.content_type, self._from_tape)])
