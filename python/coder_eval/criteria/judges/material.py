"""Gathers what a judge is shown, whatever it will be asked. Nothing is cut: an item is whole, or named as left out."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from attrs import frozen

from coder_eval.criteria.base import CannotShowWork, Evidence
from coder_eval.criteria.judges import contents
from coder_eval.criteria.results import map_strings
from coder_eval.criteria.targets import TITLES, FileTarget, Target, text_of
from coder_eval.criteria.workspace import Missing, Unreadable, Workspace
from coder_eval.providers.models import Image, Part
from coder_eval.records import Iteration
from coder_eval.text import listed

Mask = Callable[[str], str]
"""Changes each text, as by removing credentials."""

MAX_CHARS = 4_000_000
"""The most that is shown of one trial, which is about a million tokens."""
_IMAGE_CHARS = 20_000
"""An image or a document counts as this much text at least, so that a request holds no more than providers take."""
_DELIMITER_CHARS = 60
_REFERENCE_CHARS = 200_000
_NAMES_LISTED = 200
_FILE_IN_DIFF = re.compile(r"^(?=diff --git )", re.MULTILINE)
_NEW_REGULAR_FILE = re.compile(r".*\nnew file mode 100")


@frozen
class Item:
    name: str
    content: Part

    @property
    def size(self) -> int:
        """In characters, or what an image counts as."""
        if isinstance(self.content, Image):
            return max(_IMAGE_CHARS, len(self.content.data) // 10)
        return len(self.name) + len(self.content) + _DELIMITER_CHARS


def size_of(items: Sequence[Item]) -> int:
    return sum(item.size for item in items)


@frozen(kw_only=True)
class Wanted:
    """What the author asks to have shown."""

    files: Sequence[str]
    diff: bool
    withheld: Callable[[str], bool]
    """Tells whether a changed path is to be left out of the changes."""
    reference: bool
    reply: bool
    tool_calls: bool
    dialog: bool
    focus: Target | None = None


@frozen(kw_only=True)
class Material:
    from_author: Sequence[Item]
    from_agent: Sequence[Item]
    left_out: Sequence[str] = ()
    """The work that there was no room for. It may hide a flaw, so only a failing verdict counts."""
    unreadable: Sequence[str] = ()
    """The files, such as compiled programs, that are only described."""


def is_authors(path: str) -> bool:
    return path.startswith("$")


def gather(evidence: Evidence, wanted: Wanted, mask: Mask) -> Material:
    """Raises `CannotShowWork` if something that the author named individually cannot be shown.

    No other file can cause that, since the agent could then escape a failure by leaving one.
    """
    gatherer = _Gatherer(evidence, wanted, mask)
    from_author = []
    for path in filter(is_authors, wanted.files):
        folder, rest = evidence.locate(path)
        for name in _matches(folder, rest):
            from_author += gatherer.file(folder, name, path if name == rest else name, required=True)
    conversation = [gatherer.required(item) for item in _conversation(evidence, wanted, mask)]
    paths = [path for path in wanted.files if not is_authors(path)]
    if isinstance(wanted.focus, FileTarget):
        evidence.workspace.find(wanted.focus.path)  # This raises `Missing`, which scores 0 with no request.
        paths.append(wanted.focus.path)
    work = gatherer.work(paths, with_changes=wanted.diff)
    if wanted.reference and evidence.reference:
        from_author += _reference(Workspace(evidence.reference), evidence, mask)
    return Material(
        from_author=from_author,
        from_agent=work + conversation,
        left_out=gatherer.left_out,
        unreadable=gatherer.unreadable,
    )


class _Gatherer:
    def __init__(self, evidence: Evidence, wanted: Wanted, mask: Mask) -> None:
        self.left_out: list[str] = []
        self.unreadable: list[str] = []
        self._evidence = evidence
        self._changes = [change for change in evidence.changes if not wanted.withheld(change.path)]
        self._mask = mask
        self._room = MAX_CHARS

    def work(self, paths: Sequence[str], *, with_changes: bool) -> list[Item]:
        """The changes come first. Room goes to the files that are named, and then to the smallest."""
        workspace = self._evidence.workspace
        changed = [change.path for change in self._changes if change.kind != "deleted"]
        listed_files: list[str] = []
        named = set()
        for path in paths:
            matches = _matches(workspace, path)
            listed_files += matches
            if matches == [os.path.normpath(path)]:
                named.update(matches)
        if not with_changes:
            changed = sorted(set(changed) & set(listed_files))

        shown: dict[str, list[Item]] = {name: [] for name in changed + listed_files}
        for name in sorted(shown, key=lambda name: (name not in named, _bytes_in(workspace, name))):
            shown[name] = self.file(workspace, name, name, required=name in named)
        items = self._diff() if with_changes else []
        items += chain.from_iterable(shown.values())
        if self.left_out:
            items.append(self._item("not shown, for lack of room", listed(self.left_out, most=_NAMES_LISTED)))
        return items

    def file(self, folder: Workspace, name: str, label: str, *, required: bool) -> list[Item]:
        title = f"file: {label}"
        try:
            parts = self._read(folder, name)
        except contents.CannotShow as problem:
            # A damaged file in the workspace is the agent's work, so it is judged like any other flaw.
            is_flaw = isinstance(problem, contents.Damaged) and folder.root == self._evidence.box.workspace
            if required and not is_flaw:
                raise CannotShowWork(f"the judge cannot be shown {label}: {problem}") from None
            self.unreadable.append(label)
            parts = [f"(not available: {problem})"]
        except Unreadable as problem:
            place = folder.root / name
            has_no_content = isinstance(problem, Missing) or os.path.islink(place) or os.path.isdir(place)
            if not has_no_content:
                self.left_out.append(label)
            parts = [f"(not available: {problem})"]
        if parts is not None:
            items = [self._item(title, part) for part in parts]
            if self._take_room(size_of(items)):
                return items
        if required:
            raise _too_much(label)
        self.left_out.append(label)
        return []

    def _read(self, folder: Workspace, name: str) -> list[Part] | None:
        """None if there is no room for the file."""
        with folder.open(name) as file:
            size = os.fstat(file.fileno()).st_size
            start = file.read(contents.SNIFFED_BYTES)
        if contents.can_convert(name, start):
            has_room = self._take_room(_IMAGE_CHARS)
        elif contents.is_text(name, start):
            has_room = size <= self._room
        elif contents.should_be_readable(name):
            raise contents.Damaged(f"its {size:,} bytes are not what its name says")
        else:
            raise contents.CannotShow(f"its {size:,} bytes are not text, an image, xlsx, docx, pptx, PDF or notebook")
        if not has_room:
            return None
        return contents.contents_of(name, folder.read_bytes(name))

    def _diff(self) -> list[Item]:
        """A new file is left out of it, as it is shown whole."""
        evidence = self._evidence
        if not evidence.changes:
            if not evidence.iterations:
                return []
            return [Item("changes", "The agent changed no file.")]
        text = "".join(f"{change.kind}: {change.path}\n" for change in self._changes)
        if evidence.diff:
            with suppress(FileNotFoundError):
                sections = _FILE_IN_DIFF.split(evidence.diff.read_text("utf-8", errors="replace"))
                withheld = {change.path for change in evidence.changes} - {change.path for change in self._changes}
                headers = {f"diff --git a/{path} b/{path}" for path in withheld}
                for section in sections:
                    if not _NEW_REGULAR_FILE.match(section) and section.partition("\n")[0] not in headers:
                        text += section
        item = self._item("changes", text)
        if self._take_room(item.size):
            return [item]
        self.left_out.append("the diff")
        return []

    def required(self, item: Item) -> Item:
        if not self._take_room(item.size):
            raise _too_much(item.name)
        return item

    def _take_room(self, chars: int) -> bool:
        if chars > self._room:
            return False
        self._room -= chars
        return True

    def _item(self, name: str, content: Part) -> Item:
        if isinstance(content, str):
            # A file's name need not be UTF-8, but a request must be.
            content = self._mask(content.encode(errors="replace").decode())
        return Item(self._mask(name), content)


def _too_much(name: str) -> CannotShowWork:
    return CannotShowWork(f"with {name}, the judge would be shown over {MAX_CHARS:,} characters; show it fewer files")


def _matches(folder: Workspace, path: str) -> list[str]:
    """The files that an entry of `files` stands for, or else the entry itself."""
    matches = []
    if not folder.is_file(path):
        matches = sorted({*folder.glob(path), *folder.glob(f"{path}/**")})
    return matches or [os.path.normpath(path)]


def _bytes_in(folder: Workspace, name: str) -> int:
    try:
        return os.lstat(folder.root / name).st_size
    except OSError:
        return 0


def _reference(reference: Workspace, evidence: Evidence, mask: Mask) -> Iterator[Item]:
    """The reference is not what is judged, so a large one is shown in part, starting with files the agent changed."""
    changed = {change.path for change in evidence.changes}
    room = _REFERENCE_CHARS
    not_shown = []
    for name in sorted(reference.glob("**"), key=lambda name: name not in changed):
        items = []
        with suppress(Unreadable, contents.CannotShow):
            with reference.open(name) as file:
                start = file.read(contents.SNIFFED_BYTES)
            fits = contents.is_text(name, start) and _bytes_in(reference, name) <= room
            if fits or (contents.can_convert(name, start) and room >= _IMAGE_CHARS):
                parts = contents.contents_of(name, reference.read_bytes(name))
                items = [Item(f"reference solution: {name}", map_strings(mask, part)) for part in parts]
        if items and size_of(items) <= room:
            room -= size_of(items)
            yield from items
        else:
            not_shown.append(name.encode(errors="replace").decode())
    if not_shown:
        yield Item("files of the reference solution that are not shown", listed(not_shown, most=_NAMES_LISTED))


def _conversation(evidence: Evidence, wanted: Wanted, mask: Mask) -> Iterator[Item]:
    turns = evidence.iterations
    if isinstance(wanted.focus, str):
        yield Item(TITLES[wanted.focus], text_of(wanted.focus, evidence, mask))
    if wanted.dialog:
        lines = []
        for turn in turns:
            for speaker, text in (("user", turn.user_input), ("agent", turn.agent_output)):
                lines.append(json.dumps({speaker: mask(text)}, ensure_ascii=False))
        yield Item("dialog", "\n".join(lines))
    if wanted.tool_calls and turns:
        yield Item("tool calls of the last turn", "\n".join(call_lines(turns[-1], mask)))
    if wanted.reply and turns:
        yield Item("the agent's last reply", mask(turns[-1].agent_output))


def call_lines(turn: Iteration, mask: Mask) -> Iterator[str]:
    for call in turn.commands:
        parameters = json.dumps(map_strings(mask, call.parameters), ensure_ascii=False)
        yield f"{call.tool_name} ({call.result_status}) {parameters}"
