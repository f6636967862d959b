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
from coder_eval.reports.trials import ResultRow, TrialSummary
from coder_eval.text import one_line

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def to_json(value: object) -> bytes:
    return orjson.dumps(value, _as_dict, orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def to_compact_json(value: object) -> bytes:
    return orjson.dumps(value, _as_dict)


def run_json(summary: RunSummary) -> Iterator[bytes]:
    """`run.json` with a line for each row, so that a large run is never in memory as text."""
    without_rows = to_json(attrs.evolve(summary, task_results=()))
    # `task_results` is the last field, so the rows belong in the last empty list.
    head, _, tail = without_rows.rpartition(b"[]")
    yield head + b"["
    separator = b"\n    "
    for row in summary.task_results:
        yield separator + to_compact_json(row)
        separator = b",\n    "
    yield b"\n  ]" + tail


def to_csv(report: Report) -> str:
    names, values_of = _exported_fields(ResultRow)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["run_id", *names, "failed_criteria"])
    for night in report.trend or [report]:
        for trial in night.trials:
            # Each night's shards may have the same names.
            run_id = night.name if report.trend else trial.run.path.name
            failed_criteria = "; ".join(result.description for result in trial.missed)
            writer.writerow(map(_spreadsheet_cell, (run_id, *values_of(trial), failed_criteria)))
    return text.getvalue()


@cache
def _exported_fields(kind: type) -> tuple[list[str], Callable[[Any], tuple[Any, ...]]]:
    """The names of a record's fields, and a function that gets all their values."""
    if kind is TrialSummary:
        kind = ResultRow
    names = [field.name for field in attrs.fields(kind)]
    return names, attrgetter(*names)


def _as_dict(record: Any) -> dict[str, Any]:
    names, values_of = _exported_fields(record.__class__)
    return dict(zip(names, values_of(record), strict=True))


def _spreadsheet_cell(value: object) -> object:
    if isinstance(value, tuple):
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        return value
    text = one_line(value)
    if value.lstrip().startswith(_FORMULA_PREFIXES):
        # Without the quote, a spreadsheet would run this text as a formula.
        return f"'{text}"
    return text
