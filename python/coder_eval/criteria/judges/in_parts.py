"""Reads evidence that one request cannot hold: a model takes notes on each part, and the notes take its place."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from attrs import evolve

from coder_eval.criteria.base import CannotShowWork
from coder_eval.criteria.judges.material import Item, size_of
from coder_eval.providers.models import Tool, TooLong

MAX_REQUEST_CHARS = 1_000_000
_SMALLEST_PART_CHARS = 1000

NOTES_TOOL = Tool(
    name="submit_notes",
    description="Record what this part of the evidence shows. Call it exactly once.",
    schema={"type": "object", "properties": {"notes": {"type": "string"}}, "required": ["notes"]},
)
NOTES_QUESTION = (
    "This is only one part of the evidence, so give no verdict. Whoever gives it will see nothing of this part but "
    "your notes. Name each file or item here, and record all in it that bears on the rubric, for or against, with "
    f"the exact figures and lines that matter. Answer by calling `{NOTES_TOOL.name}`."
)

TakeNotes = Callable[[Sequence[Item]], Awaitable[str]]


async def notes_on(items: Sequence[Item], take_notes: TakeNotes) -> list[Item]:
    """Notes on every part of the items, in order. Parts get smaller for as long as `take_notes` raises `TooLong`."""
    part_chars = min(size_of(items) * 2 // 3, MAX_REQUEST_CHARS)
    unread = deque(items)
    notes: list[Item] = []
    while unread:
        if part_chars < _SMALLEST_PART_CHARS:
            raise CannotShowWork("the judge's context is too small for its rubric and reference; show it fewer files")
        part = _next_part(unread, part_chars)
        try:
            text = await take_notes(part)
        except TooLong:
            unread.extendleft(reversed(part))
            part_chars = min(part_chars, size_of(part)) // 2
        else:
            notes.append(Item(f"a reader's notes on part {len(notes) + 1} of the evidence", text))
    if size_of(notes) > size_of(items) // 2:
        raise CannotShowWork("the judge's notes are nearly as long as the evidence; choose a larger model")
    return notes


def _next_part(unread: deque[Item], chars: int) -> list[Item]:
    """Only a text that is longer than a whole part is divided, at the end of a line if it has one."""
    first = unread.popleft()
    if isinstance(first.content, str) and len(first.content) > chars:
        end = first.content.rfind("\n", chars // 2, chars) + 1 or chars
        name = first.name.removesuffix(" (continued)")
        unread.appendleft(Item(f"{name} (continued)", first.content[end:]))
        return [evolve(first, content=first.content[:end])]
    part = [first]
    room = chars - first.size
    while unread and unread[0].size <= room:
        part.append(unread.popleft())
        room -= part[-1].size
    return part
