"""Keeps the verdicts of controls with the run, so that each is found once for all the trials that share it."""

import hashlib
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import orjson
from anyio.to_thread import run_sync
from attrs import frozen, resolve_types

from coder_eval.criteria.base import Control, Verdict
from coder_eval.executor.machine.snapshot import Snapshot
from coder_eval.files import replacing
from coder_eval.plan import Cell, Plan
from coder_eval.records import FORMAT_VERSION, Part, Setting, Usage
from coder_eval.rundir import CONTROLS, Damaged, write_record
from coder_eval.rundir.storage import read_record
from coder_eval.sandboxes import variables_given
from coder_eval.task import Task
from coder_eval.variables import names_in

# Storing a verdict needs these two types. Its own module only names them, so that the compiler need not import them.
resolve_types(Verdict, localns={"Part": Part, "Usage": Usage})


@frozen(kw_only=True)
class KeptControl:
    """One file in a run's `controls` folder."""

    format_version: int = FORMAT_VERSION
    verdicts: Mapping[str, Verdict]
    """By the position of each criterion in its stage."""


class ControlStore:
    def __init__(self, run_dir: Path, snapshot: Snapshot, *, may_run_pre_run: bool) -> None:
        self.folder = run_dir / CONTROLS
        self.may_run_pre_run = may_run_pre_run
        """Whether a regrade may run the task's `pre_run` to make a control that was not kept."""
        self._snapshot = snapshot
        self._locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._taking = anyio.Lock()
        self._doubtful: dict[str, dict[str, Verdict]] = {}
        """A hang, a crash or an absent program may have been put right by the time of a resume."""

    @asynccontextmanager
    async def open(self, name: str) -> AsyncIterator[dict[str, Verdict]]:
        """One control's verdicts, for one trial at a time. What the trial adds to them is kept."""
        async with self._locks[name]:
            path = self.folder / name
            kept = await run_sync(_read, path)
            verdicts = self._doubtful.get(name, {}) | kept
            yield verdicts
            doubtful = {key: each for key, each in verdicts.items() if _is_doubtful(each, name)}
            self._doubtful[name] = doubtful
            lasting = {key: each for key, each in verdicts.items() if key not in doubtful}
            if lasting.keys() != kept.keys():
                path.parent.mkdir(parents=True, exist_ok=True)
                await run_sync(write_record, path, KeptControl(verdicts=lasting))

    async def take_inputs(self, cell: Cell) -> None:
        """`evaluate` copies the templates only once a control needs them. Raises `BadInput` if they have changed."""
        snapshot = self._snapshot
        async with self._taking:
            missing = [index for index in _set_up_inputs(snapshot.plan, cell) if not snapshot.places[index].exists()]
            if missing:
                await run_sync(snapshot.take, missing, "Run the task again.")


def _is_doubtful(verdict: Verdict, name: str) -> bool:
    if verdict.trouble is None:
        return verdict.inconclusive
    # It is in order for a checker to stumble over the missing work of the starting workspace.
    is_start = os.path.basename(name).startswith("start")
    return not (is_start and verdict.trouble.may_be_work)


def _read(path: Path) -> dict[str, Verdict]:
    try:
        return dict(read_record(path, KeptControl).verdicts)
    except (FileNotFoundError, Damaged):
        return {}


def copy_controls(source: Path, target: Path) -> None:
    """Adds the controls of one set-up to another folder, where trials may be reading them meanwhile."""
    for path in source.glob("*.json"):
        copy = target / path.name
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy) as file:
                file.write(path.read_bytes())


def copy_run_controls(source_run: Path, target_run: Path) -> None:
    # A variant may be called `controls` too. Its trials lie deeper in the same folder, and are not copied.
    for set_up in (source_run / CONTROLS).glob("*/"):
        copy_controls(set_up, target_run / CONTROLS / set_up.name)


def digest_of(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:24]


def set_up_name(plan: Plan, cell: Cell) -> str:
    """A digest of all that the plan knows to decide a control: the starting workspace and the grading."""
    written = plan.written(cell)
    inputs = set()
    for index in _set_up_inputs(plan, cell):
        item = plan.inputs[index]
        inputs.add((item.path, item.kind, item.digest))
    steps = [{key: value for key, value in step.items() if key != "prompt"} for step in written.get("steps", ())]
    return digest_of(
        {
            "grading": cell.grading.fingerprint,
            "task_folder": os.path.dirname(cell.task_path),
            "sandbox": written.get("sandbox"),
            "pre_run": written.get("pre_run"),
            "steps": steps,
            "task_timeout": (written.get("run_limits") or {}).get("task_timeout"),
            "inputs": sorted(inputs),
        }
    )


def control_name(plan: Plan, cell: Cell, task: Task, setting: Setting, control: Control, step: int | None) -> str:
    """Where a control is kept, by all that it depends on. The agent, its plugins and its prompt are no part of that."""
    names = set(variables_given(task.sandbox, "agent"))
    commands = [item.command for item in task.pre_run] + [item.command for item in task.sandbox.prepare]
    for command in commands:
        names.update(names_in(command))
    if task.steps:
        names.update(cell.agent.variables)
    grading = setting.grading
    variables = {name: value for name, value in setting.agent.variables.items() if name in names}
    machine = digest_of([grading.isolation, grading.image, grading.variables, grading.files, variables])
    stage = "final" if step is None else f"step{step}"
    return f"{set_up_name(plan, cell)}/{control}-{stage}-{machine}.json"


def _set_up_inputs(plan: Plan, cell: Cell) -> list[int]:
    indexes = []
    for index in cell.inputs:
        item = plan.inputs[index]
        if item.kind != "dataset" and item.key[:1] != ("agent",):
            indexes.append(index)
    return indexes
