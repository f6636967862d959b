"""A recording of a model's responses to one process, from which a later run of the same trial is answered.

It is a file of JSON lines: a header, and then an entry for each response. Of a request, only digests and ids are
stored. Version 1 has no header, so its replay cannot notice a change to a value that looks volatile.
"""

import base64
import re
from codecs import BOM_UTF8
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anyio
import orjson
from attrs import Factory, asdict, define, frozen
from cattrs import BaseValidationError, structure

from coder_eval._core import secret_forms
from coder_eval.errors import Fault
from coder_eval.providers.gateway.authored import ChangedFile, first_shown
from coder_eval.providers.gateway.edits import is_binary, replace_in_response
from coder_eval.providers.gateway.matching import RequestReader, RequestText, digest, replace_each
from coder_eval.providers.gateway.requests import ModelRequest
from coder_eval.redaction import MASK

RECORDING_VERSION = 2
REPLAY_DIVERGED = "replay_diverged"


class Diverged(Exception):
    """The agent asked for something that it did not ask for when it was recorded."""


@define
class RecordedResponse:
    status: int = 0
    """0 until a response comes."""
    content_type: str = ""
    chunks: list[bytes] = Factory(list)


@frozen(kw_only=True)
class RecordingHeader:
    """What the author gave the agent."""

    format_version: int = RECORDING_VERSION
    prompt: str = ""
    """A digest of the process's prompt and the task's system prompt."""
    agent_fingerprint: str | None = None
    upstream_url: str | None = None
    """Some CLIs send different requests to their own vendor's API, so a replay must claim the same address."""
    files: list[str] = Factory(list)
    """A digest of each file that the agent started with. Only a trial's first recording lists them."""


@frozen(kw_only=True)
class _Entry:
    format_version: int
    request: str
    """The request's key."""
    has_tools: bool
    new_lines: list[str]
    """The digests of those of the request's lines that no earlier entry has."""
    ids: list[str]
    status: int
    content_type: str
    body: str


class Placeholders:
    """What a recording holds in the place of secrets, and of the paths that differ from run to run."""

    def __init__(self, folders: Mapping[str, Path], secrets: Sequence[str]) -> None:
        self.for_recording: dict[str, str] = {}
        # The longest comes first, since one secret or path may hold another.
        for secret in sorted(secrets, key=len, reverse=True):
            for spelling in secret_forms(secret):
                self.for_recording[spelling.decode()] = MASK

        paths = {}
        for path, name in _spellings(folders):
            paths[path] = f"<coder-eval:{name}>"
        self.for_recording.update(paths)
        self.for_replay = {placeholder: path for path, placeholder in paths.items()}

    def portable(self, text: str) -> str:
        return replace_each(text, self.for_recording)

    def digest(self, text: str) -> str:
        return digest(self.portable(text))


def read_header(path: Path) -> RecordingHeader:
    """Raises `Fault` if the recording is missing, damaged or too new."""
    with _reading(path):
        header, _ = _read_lines(path)
    return header


class Recording:
    """Records to one file, replays from another, or does both. The constructor does file I/O."""

    def __init__(
        self,
        *,
        header: RecordingHeader,
        placeholders: Placeholders,
        record_to: Path | None,
        replay_from: Path | None,
        changed_files: Sequence[ChangedFile] = (),
    ) -> None:
        """`header` describes the present run."""
        self.replaying = replay_from is not None
        self.has_tools = False
        """Some recorded request offered the model tools."""
        self._version = header.format_version
        self._placeholders = placeholders
        self._record_to = record_to
        self._changed_files = changed_files
        self._prompt_changed = False
        self._reader = RequestReader(placeholders.for_recording)
        self._lock = anyio.Lock()
        self._written_lines: set[str] = set()
        self._recorded_lines: set[str] = set()
        self._entries: defaultdict[str, deque[_Entry]] = defaultdict(deque)
        self._replay_edits = dict(placeholders.for_replay)

        if replay_from:
            recorded = self._load(replay_from)
            self._prompt_changed = recorded.format_version > 1 and recorded.prompt != header.prompt
        if record_to:
            record_to.write_bytes(b"")
            if self._version > 1:
                _append(record_to, header)

    async def record(self, request: ModelRequest, response: RecordedResponse) -> None:
        if self._record_to and response.status:
            async with self._lock:
                await anyio.to_thread.run_sync(self._record, self._record_to, request, response)

    async def replay(self, request: ModelRequest) -> RecordedResponse:
        """Raises `Diverged`."""
        async with self._lock:
            return await anyio.to_thread.run_sync(self._replay, request)

    def _load(self, path: Path) -> RecordingHeader:
        with _reading(path):
            header, lines = _read_lines(path)
            for line in lines:
                entry = structure(orjson.loads(line), _Entry)
                self._entries[entry.request].append(entry)
                self._recorded_lines.update(entry.new_lines)
                self.has_tools |= entry.has_tools
        return header

    def _record(self, path: Path, request: ModelRequest, response: RecordedResponse) -> None:
        text = self._reader.read(request)
        lines = text.masked_lines.keys() | text.volatile_lines.keys()
        body = b"".join(response.chunks)
        body = replace_in_response(body, response.content_type, self._placeholders.for_recording)
        if is_binary(response.content_type):
            body = base64.b64encode(body)
        entry = _Entry(
            format_version=self._version,
            request=text.key,
            has_tools=request.has_tools,
            new_lines=sorted(lines - self._written_lines),
            ids=text.new_ids,
            status=response.status,
            content_type=response.content_type,
            body=body.decode(errors="replace"),
        )
        self._written_lines.update(lines)
        _append(path, entry)

    def _replay(self, request: ModelRequest) -> RecordedResponse:
        text = self._reader.read(request)
        entry = self._take_entry(text)
        self._pair_ids(entry.ids, text.new_ids)
        body = entry.body.encode()
        if is_binary(entry.content_type):
            body = base64.b64decode(body)
        body = replace_in_response(body, entry.content_type, self._replay_edits)
        return RecordedResponse(entry.status, entry.content_type, [body])

    def _take_entry(self, text: RequestText) -> _Entry:
        entries = self._entries[text.key]
        if not entries:
            for line_digest, line in text.masked_lines.items():
                if line_digest not in self._recorded_lines:
                    raise Diverged(f"a request says {line[:200]!r}, which is in no recorded request")
            raise Diverged("a request lacks text that the recorded one had, or was sent more often")
        if self._prompt_changed:
            raise Diverged("the prompt or the system prompt has changed since the recording")
        changed = first_shown(self._changed_files, text, self._recorded_lines)
        if changed:
            raise Diverged(f"a request depends on {changed.name}, which has changed since the recording")
        return entries.popleft()

    def _pair_ids(self, recorded: list[str], present: list[str]) -> None:
        """Notes which of this run's ids stands for each recorded one, since later responses may repeat them."""
        unchanged = set(recorded) & set(present)
        old_ids = [each for each in recorded if each not in unchanged]
        new_ids = [each for each in present if each not in unchanged]
        if len(old_ids) != len(new_ids):
            return
        for old, new in zip(old_ids, new_ids, strict=True):
            self._replay_edits[old] = replace_each(new, self._placeholders.for_replay)


def _spellings(folders: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
    """Each way in which a folder's path may appear in a request, with a name for it."""
    longest_first = sorted(folders, key=lambda name: len(str(folders[name])), reverse=True)
    for name in longest_first:
        yield str(folders[name]), name
    # Claude Code names a folder after the workspace's path, with a dash for each other character.
    for name in longest_first:
        yield re.sub(r"[^a-zA-Z0-9]", "-", str(folders[name])), f"{name}-slug"
    # Gemini CLI names a folder after the last part of that path.
    for name, path in folders.items():
        yield f".gemini/tmp/{path.name}", f"{name}-notes"


def _read_lines(path: Path) -> tuple[RecordingHeader, list[bytes]]:
    """The header, and the lines of the entries."""
    content = path.read_bytes().removeprefix(BOM_UTF8)
    lines = [line for line in content.splitlines() if line.strip()]
    # Version 1 left the file empty when no response came.
    first: dict[str, Any] = orjson.loads(lines[0]) if lines else {"format_version": 1}
    if first["format_version"] > RECORDING_VERSION:
        raise Fault(REPLAY_DIVERGED, f"the recording {path} is from a newer coder-eval; upgrade to use it")
    if first["format_version"] == 1:
        return RecordingHeader(format_version=1), lines
    if "files" not in first:
        raise ValueError("the header is missing")
    return structure(first, RecordingHeader), lines[1:]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Fault(REPLAY_DIVERGED, f"the replay diverged: nothing was recorded at {path}") from None
    except OSError as error:
        raise Fault(REPLAY_DIVERGED, f"the recording {path} cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, BaseValidationError):
        raise Fault(REPLAY_DIVERGED, f"the recording {path} is damaged; record it again") from None


def _append(path: Path, line: RecordingHeader | _Entry) -> None:
    with path.open("ab") as file:
        file.write(orjson.dumps(asdict(line)) + b"\n")
