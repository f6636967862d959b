"""`explain`: each resolved value of a plan, and the layer that wrote it."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import orjson

from coder_eval.compiler.diagnostics.wording import printable, suggest
from coder_eval.errors import BadInput
from coder_eval.plan import Cell, Plan
from coder_eval.task import Task

_VALUE_WIDTH = 60


def select(plan: Plan, task: str | None, variant: str | None) -> list[Cell]:
    """By id or glob. A dataset task's id selects all its rows."""
    cells = list(plan.cells)
    if task is not None:
        cells = [cell for cell in cells if task in (cell.task_id, cell.suite_id) or fnmatchcase(cell.task_id, task)]
        if not cells:
            known = {cell.suite_id or cell.task_id for cell in plan.cells}
            raise BadInput(f"the plan has no task `{task}`; {suggest(task, known)}")
    if variant is not None:
        cells = [cell for cell in cells if cell.variant_id == variant or fnmatchcase(cell.variant_id, variant)]
        if not cells:
            known = {known.variant_id for known in plan.variants}
            raise BadInput(f"the plan has no variant `{variant}`; {suggest(variant, known)}")
    return cells


def resolved(plan: Plan, cell: Cell) -> dict[str, Any]:
    """The whole task, defaults included, with the plan's own paths."""
    task = plan.unanchored(cell)
    keys = task.model_dump(mode="json", by_alias=True)
    for criterion, data in zip(task.success_criteria, keys["success_criteria"], strict=True):
        data["pass_threshold"] = criterion.threshold
    return keys


def _sources(plan: Plan, cell: Cell) -> dict[str, str]:
    return {} if cell.sources is None else plan.values[cell.sources]


def as_json(plan: Plan, cell: Cell) -> str:
    ids = {"task_id": cell.task_id, "variant_id": cell.variant_id, "repeats": cell.repeats}
    return orjson.dumps(ids | {"task": resolved(plan, cell), "sources": _sources(plan, cell)}).decode()


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys. A list of plain values is one leaf."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from leaves(item, f"{key}.{name}" if key else name)
    else:
        yield key, value


def brief(value: Any) -> str:
    text = orjson.dumps(value).decode()
    return text if len(text) <= _VALUE_WIDTH else f"{text[: _VALUE_WIDTH - 1]}…"


def _source(key: str, value: Any, sources: Mapping[str, str]) -> str:
    if isinstance(value, list) and f"{key}.0" in sources:
        return " + ".join(dict.fromkeys(sources.get(f"{key}.{index}", sources[key]) for index in range(len(value))))
    while key and key not in sources:
        key = key.rpartition(".")[0]
    return sources.get(key, "task")


def as_text(plan: Plan, cell: Cell) -> str:
    sources, written = _sources(plan, cell), plan.written(cell)
    ordered = {key: written[key] for key in Task.model_fields if written.get(key) and key != "task_id"}
    rows = [(key, brief(value), _source(key, value, sources)) for key, value in leaves(ordered)]
    rows.append(("repeats", str(cell.repeats), sources.get("repeats", "default")))
    rows += [(f"({(pin := plan.inputs[i]).kind})", brief(pin.path), pin.digest[:12]) for i in cell.inputs]
    keys, values = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = [
        f"{cell.task_id} × {cell.variant_id}  ({', '.join(filter(None, (cell.task_path, plan.experiment_path)))})",
        *(f"  {key:{keys}}  {value:{values}}  {source}" for key, value, source in rows),
        f"  fingerprints: agent {cell.agent_fingerprint[:12]}, grading {cell.grading_fingerprint[:12]}\n",
    ]
    return printable("\n".join(lines))
