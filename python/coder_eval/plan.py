"""The frozen plan: all that the compiler decided, and all that the executor is told."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import Factory, frozen

from coder_eval.spec.gate import Gate
from coder_eval.task import Task


@frozen(kw_only=True)
class Input:
    """A pinned file or folder. The last four fields are what `_core.TreeFilter` takes."""

    path: str
    kind: Literal["template", "reference", "plugin", "dataset", "helper", "context"]
    digest: str
    ignore: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    links: bool = True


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
    task: Mapping[str, int] = Factory(dict)
    """The task's top-level keys, as indexes into `Plan.values`: most values are shared by many cells."""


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


@frozen(kw_only=True)
class Skipped:
    path: str
    reason: str


@frozen(kw_only=True)
class Plan:
    root: Path
    """The project's folder. Other paths are relative to it, and the file holds it relative to itself."""
    experiment_id: str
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

    def task(self, cell: Cell, relocate: Callable[[str], str] = str) -> Task:
        """The cell's task with absolute paths. `relocate` maps a pinned input's path to that of its snapshot."""
        ...

    def write(self, path: Path) -> None: ...

    @staticmethod
    def read(path: Path) -> "Plan": ...
