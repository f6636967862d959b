"""The frozen plan: all that the compiler decided, and all that the executor is told."""

import gc
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args

import orjson
from attrs import Factory, evolve, field, fields_dict, frozen
from pydantic import ValidationError

from coder_eval import _core
from coder_eval.errors import BadInput
from coder_eval.files import replacing
from coder_eval.spec.base import Anchors
from coder_eval.spec.gate import Gate

if TYPE_CHECKING:
    from cattrs import Converter

    from coder_eval.task import Task

FORMAT_VERSION = 1

InputKind = Literal["template", "reference", "plugin", "dataset", "helper", "context"]
Fate = Literal["keep", "regrade", "rerun"]
TrialRow = tuple[int, int, str, str]
"""A trial in the file: its cell's index, its repeat, and its two folders."""


@contextmanager
def no_collections() -> Iterator[None]:
    """For work that makes many objects that stay and few cycles, where the collector would only waste time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Fingerprinted(Protocol):
    @property
    def agent_fingerprint(self) -> str: ...

    @property
    def grading_fingerprint(self) -> str: ...


def fate(before: Fingerprinted, after: Fingerprinted) -> Fate:
    """What becomes of a result that was made under `before`, now that `after` is wanted."""
    if before.agent_fingerprint != after.agent_fingerprint:
        return "rerun"
    return "keep" if before.grading_fingerprint == after.grading_fingerprint else "regrade"


@frozen(kw_only=True)
class Input:
    """A pinned file or folder. `ignore`, `include`, `only` and `links` are what `_core.TreeFilter` takes."""

    path: str
    kind: InputKind
    digest: str
    ignore: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    links: bool = True
    implied: bool = False
    """No command names it, but a helper can reach it."""

    def filter(self) -> "_core.TreeFilter":
        return _core.TreeFilter(ignore=self.ignore, include=self.include, only=self.only, links=self.links)

    def measure(self, path: str) -> str:
        """The digest of what is at `path`: this input, or a copy. A dataset's ignores how its lines were saved."""
        if self.kind != "dataset":
            return _core.digest_tree(path, self.filter())
        digest = hashlib.sha256()
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            for line in filter(str.strip, file):
                digest.update(line.removesuffix("\n").encode(errors="surrogateescape") + b"\n")
        return digest.hexdigest()


@frozen(kw_only=True)
class Variant:
    variant_id: str
    description: str = ""
    axes: Mapping[str, str] = Factory(dict)


@frozen(kw_only=True)
class Cell:
    """One task under one variant, with what schedulers and reports need without building its `Task`."""

    task_id: str
    variant_id: str
    task_path: str
    repeats: int
    agent_fingerprint: str
    grading_fingerprint: str
    agent_type: str
    model: str | None
    tags: tuple[str, ...] = ()
    suite_id: str | None = None
    row_id: str | None = None
    inputs: tuple[int, ...] = ()
    """Indexes into `Plan.inputs`."""
    task: Mapping[str, int] = field(factory=dict, hash=False)
    """The task's other top-level keys, as indexes into `Plan.values`: most values are shared by many cells."""
    sources: int | None = None
    """Where `Plan.values` has the layer that wrote each dotted key."""


@frozen(kw_only=True)
class Trial:
    """One repeat of a cell. In its folders, only `${run_dir}` is still to be filled in."""

    cell: Cell
    repeat: int
    logging_dir: str
    artifacts_dir: str

    def folders(self, run_dir: Path) -> tuple[Path, Path]:
        """The logging folder, which holds `task.json`, and the folder of the kept workspace."""
        logs, artifacts = (Path(t.replace("${run_dir}", str(run_dir))) for t in (self.logging_dir, self.artifacts_dir))
        return logs, artifacts


def folder_clash(trials: Iterable[Trial], run_dir: str = "${run_dir}") -> str | None:
    """Why these trials would write over one another. Only a trial's artifacts may lie inside its logging folder."""
    owners: dict[str, tuple[Trial, str]] = {}

    def describe(trial: Trial, kind: str) -> str:
        return f"the {kind} folder of {trial.cell.variant_id}/{trial.cell.task_id}/{trial.repeat:02}"

    for trial in trials:
        for kind, template in (("logging", trial.logging_dir), ("artifacts", trial.artifacts_dir)):
            folder = os.path.normpath("/" + template.replace("${run_dir}", run_dir).lstrip("/")).casefold()
            if folder in owners:
                return f"`{template}` is both {describe(*owners[folder])} and {describe(trial, kind)}"
            owners[folder] = trial, kind
    for folder, (trial, kind) in owners.items():
        while folder != "/":
            outer = owners.get(folder := os.path.dirname(folder))
            if outer and (outer[0] is not trial or kind == "logging"):
                return f"{describe(trial, kind)} is inside {describe(*outer)}"
    return None


@frozen(kw_only=True)
class Skipped:
    path: str
    reason: str


@frozen(kw_only=True)
class Plan:
    root: Path
    """The project's folder. Other paths are relative to it, and the file holds it relative to itself."""
    experiment_id: str
    experiment_path: str | None = None
    description: str = ""
    variants: tuple[Variant, ...]
    baseline: str
    gate: Gate | None = None
    seed: int = 0
    cells: tuple[Cell, ...]
    """In the order that results are reported in."""
    trials: tuple[Trial, ...]
    """In the order that they start in."""
    inputs: tuple[Input, ...] = ()
    values: tuple[Any, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    prices: Mapping[str, Any] = Factory(dict)
    """The user's rate card, as `providers.prices.Prices` takes it."""

    def locate(self, path: str) -> str:
        """Where one of the plan's paths is on this machine."""
        return os.path.normpath(os.path.join(self.root, os.path.expanduser(path)))

    def written(self, cell: Cell) -> dict[str, Any]:
        """The cell's task as a task file would hold it, with the plan's own paths."""
        ids = {"task_id": cell.task_id, "tags": cell.tags, "suite_id": cell.suite_id, "row_id": cell.row_id}
        return ids | {key: self.values[index] for key, index in cell.task.items()}

    def task(self, cell: Cell, relocate: Callable[[str], str] = str, **built: Any) -> "Task":
        """The cell's task with absolute paths. `relocate` maps an input's absolute path to that of its snapshot.

        `built` has keys whose values an earlier task has already validated.
        """
        return self._validated(cell, Anchors(host=self.locate, input=lambda path: relocate(self.locate(path))), built)

    def unanchored(self, cell: Cell) -> "Task":
        """The cell's task with the plan's own paths."""
        return self._validated(cell, None, {})

    def _validated(self, cell: Cell, anchors: Anchors | None, built: Mapping[str, Any]) -> "Task":
        from coder_eval.task import Task  # Reports read plans, and need no harness or criterion.

        try:
            return Task.model_validate({**self.written(cell), **built}, context=anchors)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}"
            raise BadInput(f"the plan's task `{cell.task_id}` cannot be used here ({cause}); compile again") from None

    @no_collections()
    def write(self, path: Path) -> None:
        """Atomically, with one item of each list on a line, so that plans can be compared as text."""
        position = {id(cell): index for index, cell in enumerate(self.cells)}
        data = {"format_version": FORMAT_VERSION, **_plain(self)}
        data["root"] = os.path.relpath(self.root, path.parent.resolve())
        data["trials"] = tuple((position[id(t.cell)], t.repeat, t.logging_dir, t.artifacts_dir) for t in self.trials)
        with replacing(path) as file:
            file.writelines(_pieces(data))

    @staticmethod
    @no_collections()
    def read(path: Path) -> "Plan":
        try:
            data = orjson.loads(path.read_bytes())
            if data.pop("format_version") != FORMAT_VERSION:
                raise BadInput(f"{path} was written by another version of coder-eval; compile it again")
            return _structure(data, path.resolve().parent)
        except (BadInput, OSError):
            raise
        except Exception as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
            if path.suffix in (".yaml", ".yml"):
                raise BadInput(f"{path} is not a plan; `run` takes YAML, and `compile -o` makes a plan of it") from None
            raise BadInput(f"{path} is not a plan, or is damaged ({cause}); make one with `compile -o`") from None


@cache
def _fields(kind: type) -> tuple[tuple[str, ...], Callable[[Any], tuple[Any, ...]]]:
    return tuple(fields_dict(kind)), attrgetter(*fields_dict(kind))


def _plain(record: Any) -> dict[str, Any]:
    if type(record) is Gate:
        return record.model_dump(mode="json", exclude_unset=True)
    names, values = _fields(record.__class__)
    return dict(zip(names, values(record), strict=True))


def _pieces(data: Mapping[str, Any]) -> Iterator[bytes]:
    for number, (key, value) in enumerate(data.items()):
        yield b'%b\n"%b": ' % (b"," if number else b"{", key.encode())
        if value and isinstance(value, tuple):
            for index, item in enumerate(value):
                yield (b",\n" if index else b"[\n") + orjson.dumps(item, _plain)
            yield b"\n]"
        else:
            yield orjson.dumps(value, _plain)
    yield b"\n}\n"


def _exactly(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {value!r:.40}")
    return value


@cache
def _converter() -> "Converter":
    from cattrs import Converter

    converter = Converter(forbid_extra_keys=True, detailed_validation=False)
    for kind in (str, int, bool):
        converter.register_structure_hook(kind, _exactly)
    converter.register_structure_hook(Gate, lambda value, _: Gate.model_validate(value))
    return converter


def _structure(data: dict[str, Any], folder: Path) -> Plan:
    rows = data["trials"]
    if {tuple(map(type, row)) for row in rows} - {get_args(TrialRow)}:
        raise TypeError("a trial is not a cell's index, a repeat and two folders")
    plan = _converter().structure(data | {"root": os.path.normpath(folder / data["root"]), "trials": ()}, Plan)
    _check_cells(plan)
    _check_trials(rows, plan.cells)
    trials = (Trial(cell=plan.cells[c], repeat=n, logging_dir=logs, artifacts_dir=kept) for c, n, logs, kept in rows)
    return evolve(plan, trials=tuple(trials))


def _check_cells(plan: Plan) -> None:
    variants = {variant.variant_id for variant in plan.variants}
    if unknown := {plan.baseline, *(cell.variant_id for cell in plan.cells)} - variants:
        raise ValueError(f"variant `{min(unknown)}` is not there")
    values, inputs = set(range(len(plan.values))), set(range(len(plan.inputs)))
    sources = {None, *(index for index, value in enumerate(plan.values) if isinstance(value, dict))}
    for cell in plan.cells:
        if not (values.issuperset(cell.task.values()) and inputs.issuperset(cell.inputs) and cell.sources in sources):
            raise ValueError(f"task `{cell.task_id}` refers to a value that is not there")


def _check_trials(rows: list[TrialRow], cells: tuple[Cell, ...]) -> None:
    if not rows or not all(0 <= cell < len(cells) and 0 <= repeat < cells[cell].repeats for cell, repeat, _, _ in rows):
        raise ValueError("its trials are not those of its tasks")
    if len({(cell, repeat) for cell, repeat, _, _ in rows}) < len(rows):
        raise ValueError("a trial is listed twice")
