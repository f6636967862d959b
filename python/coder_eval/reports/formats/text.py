"""Lays sections out for the terminal and as Markdown. Whatever a task or an agent wrote stays text."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from coder_eval.reports.formats import sections
from coder_eval.reports.formats.sections import Section
from coder_eval.reports.report import Report
from coder_eval.reports.wording import one_line

_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_MENTION = re.compile(r"@(?!k\b)")
_WIDTH = 120
_HEADLINES = 20
_COLOURS = {"passed": "32", "failed": "31", "undecided": "33"}

MARKDOWN_LIMIT = 60_000
"""Characters. A comment on a pull request holds 65,536."""


def _style(text: str, code: str, colour: bool) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if colour else text


def _terminal_lines(section: Section, colour: bool) -> Iterator[str]:
    yield ""
    yield _style(one_line(section.title), "1", colour)
    rows = [list(map(one_line, row)) for row in (section.header, *section.rows)] if section.rows else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    indent = sum(widths[:-1]) + 2 * len(widths)
    for index, row in enumerate(rows):
        first, *rest = row[-1].split("; ") if indent + len(row[-1]) > _WIDTH else row[-1:]
        yield _style("  " + "  ".join(map(str.ljust, (*row[:-1], first), widths)).rstrip(), "2", colour and not index)
        yield from (" " * indent + line for line in rest)
    yield from (f"  {one_line(line)}" for line in section.lines)


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def terminal(report: Report, parts: Iterable[Section], *, colour: bool = False) -> str:
    """The verdict comes last, where the eye is when the output ends."""
    lines = [one_line(f"{report.name}: {sections.overview(report)}")]
    lines += (line for part in parts if part for line in _terminal_lines(part, colour))
    verdict = [_style(one_line(line), "1", colour) for line in sections.verdict(report)]
    if report.gate:
        verdict.append(_style(verdict.pop(0), _COLOURS[report.gate.decision], colour))
    return "\n".join([*lines, "", *verdict, ""])


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", one_line(text).strip()).translate(_ENTITIES)
    return _MENTION.sub("@&#8203;", escaped)


def _markdown_body(section: Section) -> str:
    rows = [[_escape(cell) for cell in row] for row in (section.header, *section.rows)]
    rows.insert(1, ["---"] * len(section.header))
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows) if section.rows else ""
    items = "".join(f"{' ' * (len(line) - len(line.lstrip(' ')))}- {_escape(line)}\n" for line in section.lines)
    return "\n".join(filter(None, (table, items)))


def markdown(report: Report, shown: Sequence[Section], folded: Sequence[Section]) -> str:
    """Leaves out whole sections, and says so, where they would not fit in a comment."""
    text = f"# {_escape(report.runs[-1].plan.experiment_id)}: {_escape(report.name)}\n\n"
    verdict = sections.verdict(report)
    lines = verdict[:_HEADLINES] + sections.rest(len(verdict), _HEADLINES, "variant")
    text += "".join(f"**{_escape(line)}**\n\n" for line in lines)
    text += f"{_escape(sections.overview(report))}\n"
    frames = ((shown, "\n## {}\n\n{}"), (folded, "\n<details><summary>{}</summary>\n\n{}\n</details>\n"))
    for parts, frame in frames:
        for part in filter(None, parts):
            body = _markdown_body(part)
            fits = len(text) + len(body) < MARKDOWN_LIMIT
            text += frame.format(_escape(part.title), body if fits else "Too long to show here; see report.html.\n")
    return text
