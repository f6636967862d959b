"""Records, for one turn, which skills the agent has and how much of each its model was shown."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from attrs import evolve

from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.skill_use import without_plugin
from coder_eval.harnesses.skills import Skill
from coder_eval.providers.gateway.requests import ModelRequest, strings_in
from coder_eval.records import Shown, SkillRecord

# Every harness lists its skills either as bullets or as XML.
_ENTRY = re.compile(r"^- (?P<bullet>[^\n]{1,200}?)(?:: | \(|:?$)|<name>(?P<tag>[^<]{1,200})</name>", re.MULTILINE)
_NOT_A_LETTER = re.compile(r"\W+")
_LETTERS_OF_A_START = 12
"""A description of which the model sees fewer letters than this counts as left out."""
_LONGEST_ENTRY = 20_000


def skill_records(agent: Agent, skills: Iterable[Skill], prompt: str) -> tuple[SkillRecord, ...]:
    """What is known before the turn starts."""
    records = []
    for skill in skills:
        record = SkillRecord(
            name=skill.folder,
            alias=skill.name if skill.name != skill.folder else None,
            explicit_only=agent.keeps_from_model(skill),
            loaded_by_prompt=agent.loads_for_prompt(skill, prompt),
        )
        records.append(record)
    return tuple(records)


def with_shown(
    records: Sequence[SkillRecord], skills: Sequence[Skill], request: ModelRequest
) -> tuple[SkillRecord, ...]:
    """Adds what the turn's first request shows of each skill. `records` and `skills` are in the same order."""
    entries = _entries_in(request)
    completed = []
    for record, skill in zip(records, skills, strict=True):
        own_entries = [entry for name in record.names for entry in entries[name]]
        completed.append(evolve(record, shown=_shown(skill, own_entries)))
    return tuple(completed)


class _Entry:
    """One entry of a list, which may be the list of skills."""

    def __init__(self, text: str, start: int, end: int) -> None:
        self._text = text
        self._start = start
        self._end = end

    def starts(self, description: str) -> bool:
        own_text = self._text[self._start : self._end]
        return description[:_LETTERS_OF_A_START] in _letters(own_text)

    def holds(self, description: str) -> bool:
        """A description may have bullets of its own, so it can reach past what looks like the next entry."""
        from_here = self._text[self._start : self._start + _LONGEST_ENTRY]
        return self.starts(description) and description in _letters(from_here)


def _entries_in(request: ModelRequest) -> defaultdict[str, list[_Entry]]:
    entries = defaultdict(list)
    for string in strings_in(request.fields):
        text = string.text
        end = len(text)
        for match in reversed(list(_ENTRY.finditer(text))):
            name = without_plugin(html.unescape(match["bullet"] or match["tag"]).strip())
            entries[name].append(_Entry(text, match.end(), end))
            end = match.start()
    return entries


def _shown(skill: Skill, entries: Sequence[_Entry]) -> Shown:
    if not entries:
        return "nothing"
    description = _letters(str(skill.front_matter.get("description") or ""))
    if any(entry.holds(description) for entry in entries):
        return "description"
    if any(entry.starts(description) for entry in entries):
        return "cut_description"
    return "name"


def _letters(text: str) -> str:
    """Harnesses escape and fold a description in different ways, and none changes its letters."""
    return _NOT_A_LETTER.sub("", html.unescape(text))
