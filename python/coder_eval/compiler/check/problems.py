"""A mistake, named by a task file's keys until its place is looked up."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.criteria.base import Criterion

Placed = Sequence[tuple[KeyPath, Criterion]]


class Problem(NamedTuple):
    code: str
    path: KeyPath
    """Under a task file's keys."""
    message: str
    help: str | None
    severity: Literal["error", "warning"] = "error"


def said(code: str, path: KeyPath, text: str, severity: Literal["error", "warning"] = "error") -> Problem:
    """From text that reads "cause; way out"."""
    message, _, way_out = text.partition("; ")
    return Problem(code, path, message, way_out or None, severity)


def unfilled(path: KeyPath) -> Problem:
    way_out = "rows fill in only the prompts, steps and criteria in the file of a task that has a `dataset`"
    return Problem("invalid-placeholder", path, "`${row.…}` stays as it is here", way_out, "warning")
