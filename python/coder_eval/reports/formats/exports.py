"""Reports for programs: JSON and CSV."""

import csv
import io
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any

import attrs
import orjson

from coder_eval.reports.formats.results import RunSummary
from coder_eval.reports.report import Report
from coder_eval.reports.trials import Row, Trial
from coder_eval.reports.wording import one_line


@cache
def _fields(kind: type) -> tuple[list[str], Callable[[Any], tuple[Any, ...]]]:
    names = [field.name for field in attrs.fields(Row if kind is Trial else kind)]
    return names, attrgetter(*names)


def _mapping(record: Any) -> dict[str, Any]:
    names, values = _fields(record.__class__)
    return dict(zip(names, values(record), strict=True))


def to_json(value: object, *, pretty: bool = True) -> bytes:
    return orjson.dumps(value, _mapping, orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE if pretty else None)


def run_json(summary: RunSummary) -> Iterator[bytes]:
    """A line for each row, so that a large run is never in memory as text."""
    head, _, tail = to_json(attrs.evolve(summary, task_results=())).rpartition(b"[]")
    yield head + b"["
    for index, row in enumerate(summary.task_results):
        yield (b",\n    " if index else b"\n    ") + to_json(row, pretty=False)
    yield b"\n  ]" + tail


def _spreadsheet_cell(value: object) -> object:
    if isinstance(value, tuple):
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        return value
    # A spreadsheet would run such text as a formula.
    return f"'{one_line(value)}" if value.lstrip().startswith(("=", "+", "-", "@")) else one_line(value)


def to_csv(report: Report) -> str:
    names, values = _fields(Row)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["run_id", *names, "failed_criteria"])
    for trial in report.trials:
        missed = "; ".join(one.description for one in trial.missed)
        writer.writerow(map(_spreadsheet_cell, (trial.run.path.name, *values(trial), missed)))
    return text.getvalue()
