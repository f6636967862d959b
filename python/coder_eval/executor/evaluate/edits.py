"""Joins the agent's halves of a recorded plan with the grading halves of an edited one."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from attrs import evolve

from coder_eval.plan import Cell, Half, Input, Plan
from coder_eval.plan.halves import split_value
from coder_eval.plan.model import validate_task
from coder_eval.spec.base import Anchors
from coder_eval.text import listed


def with_grading_of(edited: Plan, recorded: Plan, note: Callable[[str], None]) -> Plan:
    """The plan that the agents ran under, graded as `edited` says. The tasks that it lacks stay as they are."""
    if recorded.root != edited.root:
        recorded = _with_root(recorded, edited.root)
    tables = _Tables(recorded, edited)
    of_variant = {(cell.task_id, cell.variant_id): cell for cell in edited.cells}
    of_any_variant = {cell.task_id: cell for cell in edited.cells}

    cells = []
    changed_for_the_agent = []
    for cell in recorded.cells:
        namesake = of_variant.get((cell.task_id, cell.variant_id))
        new = namesake or of_any_variant.get(cell.task_id)
        if new is None:
            cells.append(cell)
            continue
        cells.append(evolve(cell, task_path=new.task_path, grading=tables.adopt(new.grading)))
        if namesake and new.agent.version == cell.agent.version and new.agent.fingerprint != cell.agent.fingerprint:
            changed_for_the_agent.append(cell.task_id)

    if changed_for_the_agent:
        note(outdated_work("its prompt, files or settings changed", changed_for_the_agent))
    recorded = evolve(recorded, providers={**recorded.providers, **edited.providers})
    return _with_cells(recorded, cells, tables.values, tables.inputs)


def outdated_work(change: str, task_ids: Iterable[str]) -> str:
    names = listed(dict.fromkeys(task_ids), most=5)
    return f"since the agent worked on {names}, {change}. Its earlier work is graded; use `run` to have it work again"


class _Tables:
    """The recorded plan's values and inputs, with those of the edited plan added as they are needed."""

    def __init__(self, recorded: Plan, edited: Plan) -> None:
        self.values = list(recorded.values)
        self.inputs = list(recorded.inputs)
        self._value = cache(lambda index: _appended(self.values, edited.values[index]))
        self._input = cache(lambda index: _appended(self.inputs, edited.inputs[index]))

    def adopt(self, half: Half) -> Half:
        keys = {name: self._value(index) for name, index in half.keys.items()}
        return evolve(half, keys=keys, inputs=tuple(map(self._input, half.inputs)))


def _appended(table: list[Any], item: Any) -> int:
    table.append(item)
    return len(table) - 1


def _with_root(plan: Plan, root: Path) -> Plan:
    """The same plan, with its paths starting from another folder."""
    # A run that was copied from elsewhere is taken to belong to this project.
    same_project = root.is_relative_to(plan.root) or plan.root.is_relative_to(root)
    if not same_project or not all(os.path.exists(plan.locate(cell.task_path)) for cell in plan.cells):
        return evolve(plan, root=root)

    def rebased(path: str) -> str:
        return path if path.startswith(("/", "~")) else os.path.relpath(plan.locate(path), root)

    values = list(plan.values)
    cells = []
    for cell in plan.cells:
        task = validate_task(plan.written(cell), Anchors(host=rebased, input=rebased))
        written = task.model_dump(mode="json", by_alias=True, exclude_unset=True)
        agent_keys = {}
        grading_keys = {}
        for name in cell.key_names:
            for_agent, for_grading = split_value(name, written[name])
            if for_agent is not None:
                agent_keys[name] = _appended(values, for_agent)
            if for_grading is not None:
                grading_keys[name] = _appended(values, for_grading)
        agent = evolve(cell.agent, keys=agent_keys)
        grading = evolve(cell.grading, keys=grading_keys)
        cells.append(evolve(cell, task_path=rebased(cell.task_path), agent=agent, grading=grading))
    inputs = [evolve(item, path=rebased(item.path)) for item in plan.inputs]
    experiment_path = plan.experiment_path and rebased(plan.experiment_path)
    return _with_cells(evolve(plan, root=root, experiment_path=experiment_path), cells, values, inputs)


def _with_cells(plan: Plan, cells: list[Cell], values: list[Any], inputs: list[Input]) -> Plan:
    """`cells` take the places of the plan's own, one for one."""
    replacements = dict(zip(map(id, plan.cells), cells, strict=True))
    trials = tuple(evolve(trial, cell=replacements[id(trial.cell)]) for trial in plan.trials)
    return evolve(plan, cells=tuple(cells), trials=trials, values=tuple(values), inputs=tuple(inputs))
