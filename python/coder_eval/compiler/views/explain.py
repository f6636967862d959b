"""`explain`: each resolved value of a plan, and the layer that wrote it."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import orjson

from coder_eval.compiler.diagnostics.wording import printable, suggest
from coder_eval.errors import BadInput
from coder_eval.plan import Cell, Plan
from coder_eval.task import Task

_VALUE_WIDTH = 60
DIGEST_WIDTH = 12


def select(plan: Plan, task: str | None, variant: str | None) -> list[Cell]:
    """The cells that these ids or globs select. The id of a task with a dataset selects all its rows."""
    cells = list(plan.cells)
    if task is not None:
        cells = [cell for cell in cells if task == cell.suite_id or _matches(cell.task_id, task)]
        if not cells:
            known = {cell.suite_id or cell.task_id for cell in plan.cells}
            raise BadInput(f"the plan has no task `{task}`; {suggest(task, known)}")
    if variant is not None:
        cells = [cell for cell in cells if _matches(cell.variant_id, variant)]
        if not cells:
            known = {cell.variant_id for cell in plan.cells}
            raise BadInput(f"the plan has no variant `{variant}`; {suggest(variant, known)}")
    return cells


def _matches(name: str, pattern: str) -> bool:
    """An id may hold brackets, and does not match itself as a glob then."""
    return name == pattern or fnmatchcase(name, pattern)


def resolved(plan: Plan, cell: Cell) -> dict[str, Any]:
    """The cell's whole task, defaults included, with paths in the plan's form."""
    task = plan.unanchored(cell)
    data = task.model_dump(mode="json", by_alias=True)
    dumped_criteria = [keys for stage in (*data["steps"], data) for keys in stage["success_criteria"]]
    for criterion, keys in zip(task.all_criteria, dumped_criteria, strict=True):
        keys["pass_threshold"] = criterion.threshold
    return data


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each value inside this one, after its dotted key. A list of plain values is one leaf."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict) or not value:
        yield key, value
        return
    for name, item in value.items():
        inner_key = f"{key}.{name}" if key else name
        yield from leaves(item, inner_key)


def brief(value: Any) -> str:
    """The value as JSON, cut to fit a column."""
    text = orjson.dumps(value).decode()
    if len(text) <= _VALUE_WIDTH:
        return text
    return text[: _VALUE_WIDTH - 1] + "…"


def as_json(plan: Plan, cell: Cell) -> str:
    record = {
        "task_id": cell.task_id,
        "variant_id": cell.variant_id,
        "repeats": cell.repeats,
        "task": resolved(plan, cell),
        "sources": _sources(plan, cell),
    }
    return orjson.dumps(record).decode()


class _ExplainedValue(NamedTuple):
    key: str
    value: str
    source: str


def as_text(plan: Plan, cell: Cell) -> str:
    files = ", ".join(filter(None, (cell.task_path, plan.experiment_path)))
    lines = [f"{cell.task_id} × {cell.variant_id}  ({files})"]

    rows = list(_explained_values(plan, cell))
    key_width = max(len(row.key) for row in rows)
    value_width = max(len(row.value) for row in rows)
    for row in rows:
        lines.append(f"  {row.key:{key_width}}  {row.value:{value_width}}  {row.source}")

    agent = cell.agent_fingerprint[:DIGEST_WIDTH]
    grading = cell.grading_fingerprint[:DIGEST_WIDTH]
    lines.append(f"  fingerprints: agent {agent}, grading {grading}\n")
    return printable("\n".join(lines))


def _explained_values(plan: Plan, cell: Cell) -> Iterator[_ExplainedValue]:
    sources = _sources(plan, cell)
    written = plan.written(cell)
    for name in Task.model_fields:
        if name == "task_id" or not written.get(name):
            continue
        for key, value in leaves(_sorted_keys(written[name]), name):
            yield _ExplainedValue(key, brief(value), _source_of(key, value, sources))
    yield _ExplainedValue("repeats", str(cell.repeats), sources.get("repeats", "default"))
    for index in cell.inputs:
        pinned = plan.inputs[index]
        yield _ExplainedValue(f"({pinned.kind})", brief(pinned.path), pinned.digest[:DIGEST_WIDTH])


def _sorted_keys(value: Any) -> Any:
    """The keys of a block come from both halves of its cell, and are shown as one sorted list."""
    return orjson.loads(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))


def _sources(plan: Plan, cell: Cell) -> dict[str, str]:
    if cell.sources is None:
        return {}
    sources: dict[str, str] = plan.values[cell.sources]
    return sources


def _source_of(key: str, value: Any, sources: Mapping[str, str]) -> str:
    """The layer that wrote this key or the nearest one above it. A combined list names each of its layers."""
    if isinstance(value, list) and f"{key}.0" in sources:
        layers = []
        for index in range(len(value)):
            layer = sources.get(f"{key}.{index}", sources[key])
            if layer not in layers:
                layers.append(layer)
        return " + ".join(layers)
    while key and key not in sources:
        key = key.rpartition(".")[0]
    return sources.get(key, "task")
