"""Lays sections out for the terminal and as Markdown. Whatever a task or an agent wrote stays text."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from coder_eval.reports.formats import sections
from coder_eval.reports.formats.tables import Section, and_more
from coder_eval.reports.report import Report
from coder_eval.text import one_line

MARKDOWN_LIMIT = 60_000
"""The most characters of Markdown. A comment on a pull request holds 65,536."""
_MOST_MARKDOWN_HEADLINES = 20
_MARKUP = re.compile(
    r"""
    [\\`*\[\]|~#$]      # characters that always have a meaning
    | (?<![^\W_])_      # an underscore at the start of a word
    | _(?![^\W_])       # an underscore at the end of a word
    | :(?=//|\w+:)      # the colon of a URL or of an emoji's name
    | (?<=www)\.        # the dot that would make a link
    """,
    re.VERBOSE,
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_MENTION = re.compile(r"@(?!k\b)")
"""An at sign would notify a user, except in our own `pass@k`."""

_TERMINAL_WIDTH = 120
_COLUMN_GAP = "  "
_BOLD = "1"
_DIM = "2"
_DECISION_COLOURS = {"passed": "32", "failed": "31", "undecided": "33"}
_DIFF_COLOURS = {"+": "32", "-": "31"}


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def terminal(report: Report, parts: Iterable[Section], *, colour: bool = False) -> str:
    """The conclusion comes last, since that is where the reader looks when the output ends."""
    lines = [one_line(f"{report.name}: {sections.overview(report)}")]
    for section in parts:
        if section:
            lines.extend(_terminal_section(section, colour))

    lines.append("")
    for headline in sections.conclusion(report):
        lines.append(_styled(one_line(headline.text), _BOLD, colour))
    if report.gate:
        gate_line = one_line(sections.gate_line(report.gate, report.is_shard))
        bold = _styled(gate_line, _BOLD, colour)
        lines.append(_styled(bold, _DECISION_COLOURS[report.gate.decision], colour))
    return "\n".join(lines) + "\n"


def _styled(text: str, ansi_code: str, colour: bool) -> str:
    if not colour:
        return text
    return f"\x1b[{ansi_code}m{text}\x1b[0m"


def _terminal_section(section: Section, colour: bool) -> Iterator[str]:
    yield ""
    yield _styled(one_line(section.title), _BOLD, colour)
    if section.rows:
        header, *rows = _terminal_table([section.header, *section.rows])
        yield _styled(header, _DIM, colour)
        yield from rows
    for line in section.lines:
        yield f"  {one_line(line)}"
    for line in section.diff:
        yield _styled(f"  {one_line(line)}", _DIFF_COLOURS.get(line[:1], _DIM), colour)
    if section.command:
        yield f"    {one_line(section.command)}"


def _terminal_table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Aligns the columns. A last cell that is too wide goes on further lines, broken at its semicolons."""
    cleaned = [list(map(one_line, row)) for row in rows]
    widths = []
    for column in zip(*cleaned, strict=True):
        widths.append(max(map(len, column)))

    for *cells, last_cell in cleaned:
        start = _COLUMN_GAP
        for cell, width in zip(cells, widths, strict=False):
            start += cell.ljust(width) + _COLUMN_GAP
        pieces = [last_cell]
        if len(start) + len(last_cell) > _TERMINAL_WIDTH:
            pieces = last_cell.split("; ")
        yield (start + pieces[0]).rstrip()
        indent = " " * len(start)
        for piece in pieces[1:]:
            yield indent + piece


def markdown(report: Report, shown: Sequence[Section], folded: Sequence[Section]) -> str:
    """Leaves out whole sections, and says so, where they would not fit in a comment."""
    experiment_id = report.runs[-1].plan.experiment_id
    text = f"# {_escape(experiment_id)}: {_escape(report.name)}\n\n"
    for line in _markdown_conclusion(report):
        text += f"**{_escape(line)}**\n\n"
    text += f"{_escape(sections.overview(report))}\n"

    for section in shown:
        if section:
            body = _markdown_body(section, room=MARKDOWN_LIMIT - len(text))
            text += f"\n## {_escape(section.title)}\n\n{body}"
    for section in folded:
        if section:
            body = _markdown_body(section, room=MARKDOWN_LIMIT - len(text))
            text += f"\n<details><summary>{_escape(section.title)}</summary>\n\n{body}\n</details>\n"
    return text


def _markdown_conclusion(report: Report) -> list[str]:
    lines = []
    if report.gate:
        lines.append(sections.gate_line(report.gate, report.is_shard))
    lines.extend(headline.text for headline in sections.conclusion(report))
    left_out = and_more(len(lines), _MOST_MARKDOWN_HEADLINES, "variant", "report.html")
    return lines[:_MOST_MARKDOWN_HEADLINES] + left_out


def _markdown_body(section: Section, room: int) -> str:
    blocks = []
    if section.rows:
        blocks.append(_markdown_table(section))
    if section.lines:
        blocks.append("".join(map(_markdown_item, section.lines)))
    if section.diff:
        blocks.append(_markdown_code("diff", section.diff))
    if section.command:
        blocks.append(_markdown_code("sh", [section.command]))
    body = "\n".join(blocks)
    if len(body) >= room:
        return "Too long to show here; see report.html.\n"
    return body


def _markdown_table(section: Section) -> str:
    rule = ["---"] * len(section.header)
    text = ""
    for row in (section.header, rule, *section.rows):
        cells = " | ".join(map(_escape, row))
        text += f"| {cells} |\n"
    return text


def _markdown_code(language: str, lines: Iterable[str]) -> str:
    """No line starts with a backtick or has a break in it, so none can close the fence."""
    text = "\n".join(map(one_line, lines))
    return f"```{language}\n{text}\n```\n"


def _markdown_item(line: str) -> str:
    depth = len(line) - len(line.lstrip(" "))
    indent = " " * depth
    return f"{indent}- {_escape(line)}\n"


def _escape(text: str) -> str:
    text = one_line(text).strip()
    text = _MARKUP.sub(r"\\\g<0>", text)
    text = text.translate(_ENTITIES)
    # A zero-width space after the at sign breaks the mention.
    return _MENTION.sub("@&#8203;", text)
