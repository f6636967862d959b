"""`diff`: what changed between two plans, and what that does to the first one's results."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import orjson
from attrs import asdict, frozen

from coder_eval.compiler.diagnostics.wording import printable
from coder_eval.compiler.views.explain import DIGEST_WIDTH, brief, leaves, resolved
from coder_eval.plan import Cell, Plan, reuse_decision
from coder_eval.text import listed

_DECISIONS = ("keep", "regrade", "rerun", "new", "dropped")
_MOST_CELLS_NAMED = 5
_LEAD_IN = 15
"""This many characters of a long text are shown before its first difference."""
_NOT_SETTINGS = ("task_id", "tags", "suite_id", "row_id")
_EMPTY: tuple[object, ...] = (None, [], {})


@frozen
class ValueChange:
    key: str
    before: Any
    after: Any

    def __str__(self) -> str:
        before = self.before
        after = self.after
        if isinstance(before, str) and isinstance(after, str):
            alike = _length_of_common_start(before, after)
            if alike > 2 * _LEAD_IN:
                start = alike - _LEAD_IN
                before = "…" + before[start:]
                after = "…" + after[start:]
        return f"{self.key}: {brief(before)} → {brief(after)}"


def _length_of_common_start(first: str, second: str) -> int:
    shorter = min(len(first), len(second))
    for index in range(shorter):
        if first[index] != second[index]:
            return index
    return shorter


@frozen
class CellDiff:
    task_id: str
    variant_id: str
    fate: str
    """One of `_DECISIONS`."""
    trials: dict[str, int]
    """The number of trials by fate. A change of `repeats` adds or drops some."""
    changes: list[ValueChange]


def compare(before: Plan, after: Plan) -> Iterator[CellDiff]:
    unmatched = {(cell.task_id, cell.variant_id): cell for cell in before.cells}
    comparer = _CellComparer(before, after)
    for new in after.cells:
        old = unmatched.pop((new.task_id, new.variant_id), None)
        if old is None:
            yield _on_one_side(new, "new")
        else:
            yield comparer.compare(old, new)
    for old in unmatched.values():
        yield _on_one_side(old, "dropped")


def _on_one_side(cell: Cell, decision: str) -> CellDiff:
    return CellDiff(cell.task_id, cell.variant_id, decision, {decision: cell.repeats}, [])


class _CellComparer:
    """Compares a cell of one plan with its counterpart in another."""

    def __init__(self, before: Plan, after: Plan) -> None:
        self._before = before
        self._after = after
        self._known_changes: dict[tuple[str, bytes], list[ValueChange]] = {}
        """Resolving a task is slow and cells share their values, so each pair of values is compared once."""

    def compare(self, old: Cell, new: Cell) -> CellDiff:
        decision: str = reuse_decision(old, new)
        trials = {decision: min(old.repeats, new.repeats)}
        if new.repeats > old.repeats:
            trials["new"] = new.repeats - old.repeats
        elif new.repeats < old.repeats:
            trials["dropped"] = old.repeats - new.repeats

        changes = self._task_changes(old, new)
        changes += _changes(_beside_the_task(self._before, old), _beside_the_task(self._after, new))
        return CellDiff(new.task_id, new.variant_id, decision, trials, changes)

    def _task_changes(self, old: Cell, new: Cell) -> list[ValueChange]:
        old_written = self._before.written(old)
        new_written = self._after.written(new)
        old_task: dict[str, Any] = {}
        new_task: dict[str, Any] = {}
        changes = []
        for key in old_written | new_written:
            pair = (old_written.get(key), new_written.get(key))
            if key in _NOT_SETTINGS or pair[0] == pair[1]:
                continue
            cache_key = (key, orjson.dumps(pair))
            if cache_key not in self._known_changes:
                old_task = old_task or resolved(self._before, old)
                new_task = new_task or resolved(self._after, new)
                old_leaves = dict(leaves(old_task[key], key))
                new_leaves = dict(leaves(new_task[key], key))
                self._known_changes[cache_key] = _changes(old_leaves, new_leaves)
            changes += self._known_changes[cache_key]
        return changes


def _changes(before: dict[str, Any], after: dict[str, Any]) -> list[ValueChange]:
    changes = []
    for key in before | after:
        old = before.get(key)
        new = after.get(key)
        both_empty = old in _EMPTY and new in _EMPTY
        if old != new and not both_empty:
            changes.append(ValueChange(key, old, new))
    return changes


def _beside_the_task(plan: Plan, cell: Cell) -> dict[str, Any]:
    values: dict[str, Any] = {"tags": list(cell.tags), "repeats": cell.repeats}
    for index in cell.inputs:
        pinned = plan.inputs[index]
        values[f"{pinned.kind} {pinned.path}"] = pinned.digest[:DIGEST_WIDTH]
    return values


def as_json(diffs: list[CellDiff]) -> str:
    lines = []
    for diff in diffs:
        lines.append(orjson.dumps(asdict(diff)).decode())
    return "\n".join(lines)


def as_text(diffs: list[CellDiff]) -> str:
    """Each set of changes is shown once, with the cells that it touches."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    totals: Counter[str] = Counter()
    for diff in diffs:
        totals.update(diff.trials)
        if diff.fate != "keep" or diff.changes:
            changes = tuple(map(str, diff.changes))
            groups[diff.fate, changes].append(f"{diff.task_id} × {diff.variant_id}")

    lines = []
    for (decision, changes), names in groups.items():
        lines.append(f"{decision}: {listed(names, most=_MOST_CELLS_NAMED)}")
        for change in changes:
            lines.append(f"  {change}")
    if not lines:
        lines.append("no change")
    counts = [f"{totals[name]:,} {name}" for name in _DECISIONS]
    lines.append(f"trials: {', '.join(counts)}")
    return printable("\n".join(lines))
