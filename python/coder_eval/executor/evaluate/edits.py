"""Lays edited criteria over the plan that the agents ran under."""

import os
from typing import Any

from attrs import evolve

from coder_eval.errors import BadInput
from coder_eval.plan import Cell, Plan

_GRADING_KEYS: dict[str, Any] = {
    **dict.fromkeys(("success_criteria", "reference", "checker_context", "expected_commands"), True),
    "agent": {"ignore_patterns"},
    "run_limits": {"expected_turns", "expected_tool_calls"},
    "sandbox": {"grading": True, "limits": {"timeout"}},
}
"""What `evaluate` takes from edited tasks: of some blocks, only the keys that the agent never meets."""


def with_criteria_of(edited: Plan, plan: Plan) -> Plan:
    """The plan that the agents ran under, graded as `edited` says. Tasks that it lacks stay as they are."""
    offers = {(cell.task_id, None): cell for cell in edited.cells} | {
        (c.task_id, c.variant_id): c for c in edited.cells
    }
    values, inputs = list(plan.values), list(plan.inputs)

    def rebased(path: str) -> str:
        return os.path.relpath(edited.locate(path), plan.root)

    inputs += [evolve(item, path=rebased(item.path)) for item in edited.inputs]
    cells: dict[int, Cell] = {}
    for cell in plan.cells:
        new = offers.get((cell.task_id, cell.variant_id)) or offers.get((cell.task_id, None))
        if new is None:
            cells[id(cell)] = cell
            continue
        written = edited.task(new, rebased).model_dump(mode="json", include=_GRADING_KEYS, exclude_unset=True)
        kept = {key: index for key, index in cell.task.items() if key != "reference"}
        for key, value in written.items():
            values.append(_laid_over(values[kept[key]] if key in kept else None, value, _GRADING_KEYS[key]))
            kept[key] = len(values) - 1
        for_agent = [i for i in cell.inputs if plan.inputs[i].kind in ("template", "plugin", "context")]
        for_grading = [len(plan.inputs) + i for i in new.inputs if edited.inputs[i].kind in ("reference", "helper")]
        cells[id(cell)] = evolve(
            cell,
            task=kept,
            task_path=rebased(new.task_path),
            inputs=(*for_agent, *for_grading),
            grading_fingerprint=new.grading_fingerprint,
        )
    if all(cells[id(cell)] is cell for cell in plan.cells):
        raise BadInput("none of these tasks is in that run")
    trials = tuple(evolve(trial, cell=cells[id(trial.cell)]) for trial in plan.trials)
    return evolve(plan, cells=tuple(cells.values()), trials=trials, values=tuple(values), inputs=tuple(inputs))


def _laid_over(old: Any, new: Any, keys: Any) -> Any:
    if keys is True:
        return new
    old, keys = old or {}, keys if isinstance(keys, dict) else dict.fromkeys(keys, True)
    return old | {key: _laid_over(old.get(key), new[key], keys[key]) for key in keys.keys() & new.keys()}
