"""`diff`: what changed between two plans, and what that does to the first one's results."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from operator import eq
from typing import Any

import orjson
from attrs import asdict, frozen

from coder_eval.compiler.diagnostics.wording import printable
from coder_eval.compiler.views.explain import brief, leaves, resolved
from coder_eval.plan import Cell, Plan, fate

FATES = ("keep", "regrade", "rerun", "new", "dropped")
_NAMED = 5
_LEAD_IN = 15
"""Characters of a long text that are shown before its first difference."""
_EMPTY: tuple[object, ...] = (None, [], {})


@frozen
class Change:
    key: str
    before: Any
    after: Any

    def __str__(self) -> str:
        sides = [self.before, self.after]
        if isinstance(self.before, str) and isinstance(self.after, str):
            alike = sum(1 for _ in takewhile(bool, map(eq, self.before, self.after)))
            if alike > 2 * _LEAD_IN:
                sides = [f"…{side[alike - _LEAD_IN :]}" for side in sides]
        return f"{self.key}: {' → '.join(map(brief, sides))}"


@frozen
class Difference:
    task_id: str
    variant_id: str
    fate: str
    trials: dict[str, int]
    """By fate: a change in `repeats` adds or drops some."""
    changes: list[Change]


def compare(before: Plan, after: Plan) -> Iterator[Difference]:
    earlier = {(cell.task_id, cell.variant_id): cell for cell in before.cells}
    changes_of = _Changes(before, after).of
    for cell in after.cells:
        if (old := earlier.pop((cell.task_id, cell.variant_id), None)) is None:
            yield Difference(cell.task_id, cell.variant_id, "new", {"new": cell.repeats}, [])
            continue
        verdict, more = fate(old, cell), cell.repeats - old.repeats
        trials = {verdict: min(old.repeats, cell.repeats), "new": more, "dropped": -more}
        changes = changes_of(old, cell)
        yield Difference(cell.task_id, cell.variant_id, verdict, {k: n for k, n in trials.items() if n > 0}, changes)
    for old in earlier.values():
        yield Difference(old.task_id, old.variant_id, "dropped", {"dropped": old.repeats}, [])


class _Changes:
    """Cells share their values, so each pair of values is compared once."""

    def __init__(self, before: Plan, after: Plan) -> None:
        self._before, self._after = before, after
        self._known: dict[tuple[str, int | None, int | None], list[Change]] = {}

    def of(self, old: Cell, new: Cell) -> list[Change]:
        pairs = [(key, old.task.get(key), new.task.get(key)) for key in {**old.task, **new.task}]
        a, b = self._before.written(old), self._after.written(new)
        if unknown := [pair for pair in pairs if pair not in self._known and a.get(pair[0]) != b.get(pair[0])]:
            a, b = resolved(self._before, old), resolved(self._after, new)
            for pair in unknown:
                key = pair[0]
                self._known[pair] = _differences(dict(leaves(a[key], key)), dict(leaves(b[key], key)))
        beside = _differences(_beside_the_task(self._before, old), _beside_the_task(self._after, new))
        return [change for pair in pairs for change in self._known.get(pair, ())] + beside


def _differences(a: dict[str, Any], b: dict[str, Any]) -> list[Change]:
    return [
        Change(key, a.get(key), b.get(key))
        for key in a | b
        if a.get(key) != b.get(key) and any(side.get(key) not in _EMPTY for side in (a, b))
    ]


def _beside_the_task(plan: Plan, cell: Cell) -> dict[str, Any]:
    pins = (plan.inputs[index] for index in cell.inputs)
    return {"tags": list(cell.tags), "repeats": cell.repeats} | {
        f"{pin.kind} {pin.path}": pin.digest[:12] for pin in pins
    }


def as_json(differences: list[Difference]) -> str:
    return "\n".join(orjson.dumps(asdict(difference)).decode() for difference in differences)


def as_text(differences: list[Difference]) -> str:
    """One change is shown once, with the tasks that it touches."""
    groups: dict[tuple[str, ...], list[str]] = {}
    totals: Counter[str] = Counter()
    for found in differences:
        totals.update(found.trials)
        if found.fate != "keep" or found.changes:
            groups.setdefault((found.fate, *map(str, found.changes)), []).append(
                f"{found.task_id} × {found.variant_id}"
            )
    lines = []
    for (verdict, *changes), names in groups.items():
        more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
        lines += [f"{verdict}: {', '.join(names[:_NAMED])}{more}", *(f"  {change}" for change in changes)]
    counts = ", ".join(f"{totals[name]:,} {name}" for name in FATES)
    return printable("\n".join([*(lines or ["no change"]), f"trials: {counts}"]))
