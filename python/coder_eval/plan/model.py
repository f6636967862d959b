"""What a plan holds."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from attrs import Factory, frozen
from pydantic import ValidationError

from coder_eval.errors import BadInput
from coder_eval.plan.halves import Half, join_values
from coder_eval.plan.inputs import Input
from coder_eval.spec.base import Anchors
from coder_eval.spec.gate import DEFAULT_MARGIN, Gate, VerdictOn

if TYPE_CHECKING:
    from coder_eval.task import Task

FORMAT_VERSION = 2

ReuseDecision = Literal["keep", "regrade", "rerun"]


class Fingerprinted(Protocol):
    @property
    def agent_fingerprint(self) -> str: ...

    @property
    def grading_fingerprint(self) -> str: ...


def reuse_decision(before: Fingerprinted, after: Fingerprinted) -> ReuseDecision:
    """What the fingerprints say to do with a result that was made under `before`, now that `after` is wanted."""
    if before.agent_fingerprint != after.agent_fingerprint:
        return "rerun"
    if before.grading_fingerprint != after.grading_fingerprint:
        return "regrade"
    return "keep"


@frozen(kw_only=True)
class Variant:
    variant_id: str
    description: str = ""
    axes: Mapping[str, str] = Factory(dict)
    baseline: str | None = None
    """The variant that it is compared with. If any variant has one, no others are compared."""


@frozen(kw_only=True)
class Against:
    """The revision that the working tree is compared with."""

    name: str
    commit: str
    unchanged_tasks: int
    """How many tasks were left out, because their two sides are the same."""


@frozen(kw_only=True)
class Need:
    """A skill or a tool without which a criterion cannot be met."""

    criterion: int
    """An index into the task's criteria, where those of the steps come first."""
    name: str
    """Such as "the skill release"."""
    given: bool

    @staticmethod
    def name_of_skill(skill: str) -> str:
        return f"the skill {skill}"


@frozen(kw_only=True, slots=False)
class Cell:
    """One task under one variant, with what schedulers and reports need without building its `Task`."""

    task_id: str
    variant_id: str
    task_path: str
    repeats: int
    agent_type: str
    model: str | None
    tags: tuple[str, ...] = ()
    suite_id: str | None = None
    row_id: str | None = None
    agent: Half
    grading: Half
    sources: int | None = None
    """Where `Plan.values` has the layer that wrote each dotted key."""
    needs: tuple[Need, ...] = ()

    @property
    def agent_fingerprint(self) -> str:
        return self.agent.fingerprint

    @property
    def grading_fingerprint(self) -> str:
        return self.grading.fingerprint

    @property
    def inputs(self) -> tuple[int, ...]:
        """The inputs of both halves, each once."""
        return tuple(dict.fromkeys(self.agent.inputs + self.grading.inputs))

    @property
    def key_names(self) -> tuple[str, ...]:
        """The top-level keys that its task has."""
        return tuple({**self.agent.keys, **self.grading.keys})

    def identity_of(self, *names: str) -> tuple[int | None, ...]:
        """Equal for the cells of a plan that have the same values under these top-level keys."""
        return (*map(self.agent.keys.get, names), *map(self.grading.keys.get, names))


@frozen(kw_only=True)
class Trial:
    """One repeat of a cell. In its folders, only `${run_dir}` is still to be filled in."""

    cell: Cell
    repeat: int
    logging_dir: str
    artifacts_dir: str

    @property
    def name(self) -> str:
        return f"{self.cell.variant_id}/{self.cell.task_id}/{self.repeat:02}"

    def folders(self, run_dir: Path) -> tuple[Path, Path]:
        """The logging folder, which holds `task.json`, and the folder of the kept workspace."""
        logs = self.logging_dir.replace("${run_dir}", str(run_dir))
        artifacts = self.artifacts_dir.replace("${run_dir}", str(run_dir))
        return Path(logs), Path(artifacts)


@frozen(kw_only=True)
class Skipped:
    path: str
    reason: str
    invalid: bool = False
    """It has a mistake, which `reason` gives, and `--skip-invalid` left it out."""
    line: int | None = None
    """The line of the mistake. A file may hold several tasks."""

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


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
    verdict_on: VerdictOn = "pass_rate"
    margin: float = DEFAULT_MARGIN
    until_decided: bool = False
    against: Against | None = None
    has_skill_evals: bool = False
    extends: str | None = None
    """The run whose results were seen before more repeats of it were asked for."""
    seed: int = 0
    cells: tuple[Cell, ...]
    """In the order that results are reported in."""
    trials: tuple[Trial, ...]
    """In the order that they start in."""
    inputs: tuple[Input, ...] = ()
    values: tuple[Any, ...] = ()
    """Each distinct value of a task's key, once. Most are shared by many cells."""
    skipped: tuple[Skipped, ...] = ()
    prices: Mapping[str, Any] = Factory(dict)
    """The user's rate card, as `providers.prices.Prices` takes it."""
    providers: Mapping[str, Any] = Factory(dict)
    """The experiment's further endpoints by name, each with the keys of `spec.providers.Provider`."""

    @property
    def is_sequential(self) -> bool:
        """Whether earlier results decide which of its trials run."""
        return self.until_decided or self.extends is not None

    @property
    def own_baselines(self) -> dict[str, str]:
        """Each variant that names its own baseline, with that variant."""
        return {variant.variant_id: variant.baseline for variant in self.variants if variant.baseline}

    def locate(self, path: str) -> str:
        """Where one of the plan's paths is on this machine."""
        return os.path.normpath(os.path.join(self.root, os.path.expanduser(path)))

    def written(self, cell: Cell) -> dict[str, Any]:
        """The cell's task as a task file would hold it, with the plan's own paths."""
        task: dict[str, Any] = {
            "task_id": cell.task_id,
            "tags": cell.tags,
            "suite_id": cell.suite_id,
            "row_id": cell.row_id,
        }
        for name, index in cell.agent.keys.items():
            task[name] = self.values[index]
        for name, index in cell.grading.keys.items():
            task[name] = join_values(task.get(name), self.values[index])
        return task

    def task(self, cell: Cell, relocate: Callable[[str], str] = str) -> "Task":
        """The cell's task with absolute paths. `relocate` changes the absolute path of each input."""
        anchors = Anchors(host=self.locate, input=lambda path: relocate(self.locate(path)))
        return validate_task(self.written(cell), anchors)

    def unanchored(self, cell: Cell) -> "Task":
        """The cell's task with the plan's own paths."""
        return validate_task(self.written(cell), None)

    def write(self, path: Path) -> None:
        from coder_eval.plan.storage import write_plan

        write_plan(self, path)

    @staticmethod
    def read(path: Path) -> "Plan":
        from coder_eval.plan.storage import read_plan

        return read_plan(path)


def validate_task(written: Mapping[str, Any], anchors: Anchors | None) -> "Task":
    # Reports read plans too, and should not pay for importing harnesses and criteria.
    from coder_eval.task import Task

    try:
        return Task.model_validate(written, context=anchors)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        problem = f"the plan's task `{written['task_id']}` cannot be used here (`{key}`: {first['msg']})"
        raise BadInput(f"{problem}; compile again") from None
