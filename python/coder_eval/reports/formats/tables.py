"""A section of a report, as plain text that any format can lay out."""

from collections.abc import Sequence

from attrs import frozen

from coder_eval.reports.wording import UNKNOWN
from coder_eval.text import counted


@frozen
class Section:
    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    lines: Sequence[str] = ()
    """The sentences that follow the table. A line that is indented belongs to the one above it."""
    diff: Sequence[str] = ()
    """Lines that start with `-`, `+` or `@@`."""
    command: str | None = None
    """A shell command, which is laid out so that it can be pasted."""
    trials: Sequence[str] = ()
    """For each row, the name of the trial that its first cell leads to on the page."""

    def __bool__(self) -> bool:
        return bool(self.rows or self.lines)


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], lines: Sequence[str] = ()) -> Section:
    """A section without the columns that have nothing to show."""
    shown = []
    for column in range(len(header)):
        if any(row[column] != UNKNOWN for row in rows):
            shown.append(column)

    def shown_cells(row: Sequence[str]) -> list[str]:
        return [row[column] for column in shown]

    return Section(title, shown_cells(header), list(map(shown_cells, rows)), lines)


def and_more(total: int, limit: int, noun: str, place: str = "the JSON report") -> list[str]:
    """A line that counts what a limit left out and says where it is, or no line if it left out nothing."""
    if total <= limit:
        return []
    left_out = counted(total - limit, f"more {noun}")
    return [f"And {left_out}, in {place}."]
