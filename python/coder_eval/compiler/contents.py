"""What a task asks and checks under every variant: its own blocks, and its prompt and criteria for each row."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from attrs import evolve

from coder_eval.compiler.check.problems import LocatedCriteria
from coder_eval.compiler.diagnostics.diagnostic import CompileError, compile_error
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.diagnostics.validation import errors_at
from coder_eval.compiler.expand.datasets import DatasetRow, inline_rows, read_rows, sample_rows
from coder_eval.compiler.expand.placeholders import fields_in, make_filler
from coder_eval.compiler.freeze.blocks import Block, Blocks, shares_of
from coder_eval.compiler.freeze.fingerprints import Shares, what_stops_early
from coder_eval.compiler.freeze.pins import Pins
from coder_eval.compiler.layer.merge import BLOCKS
from coder_eval.compiler.load.path_keys import anchored
from coder_eval.compiler.load.project import Project
from coder_eval.compiler.load.tasks import HEADER_KEYS, TASK_KEYS, TaskFile
from coder_eval.compiler.request import Request
from coder_eval.criteria.base import Criterion

_FILLED_BY_ROWS = ("success_criteria", "steps")
_SAME_FOR_EVERY_CELL = tuple(sorted(TASK_KEYS - {*HEADER_KEYS, *BLOCKS, *_FILLED_BY_ROWS}))
_MOST_CRITERIA_KEPT = 500


class Content(NamedTuple):
    """What one row, or a task without a dataset, asks and checks."""

    row_id: str | None
    prompt: str | None
    shares: Shares
    criteria: LocatedCriteria
    """Those of the steps come first."""
    step_criteria: tuple[Criterion, ...]
    armed_criteria: tuple[dict[str, Any], ...]
    criteria_with_needs: Mapping[int, Criterion]
    """Those that count and that need a skill or a tool, by their index in `criteria`."""
    is_repeat: bool = False
    """An earlier row has the same criteria."""


def own_blocks(file: TaskFile, blocks: Blocks) -> dict[str, Block]:
    """The valid ones among the blocks that no layer and no row changes. Their paths are anchored already."""
    built = {}
    for name in _SAME_FOR_EVERY_CELL:
        data = file.values.get(name)
        if data is not None:
            with blocks.diagnostics.collecting():
                built[name] = blocks.build(name, data, file.locate((name,)).at, blocks.project.root)
    return built


def rows_of(
    file: TaskFile, prompt: str | None, pins: Pins, request: Request, seed: int
) -> tuple[dict[str, DatasetRow], tuple[int, ...]]:
    """The dataset's chosen rows by id, and the inputs that they came from."""
    dataset = file.header.dataset
    if dataset is None:
        return {}, ()
    place = file.locate(("dataset",))
    rows = inline_rows(dataset, place)
    used_fields = fields_in(prompt, _written_sandbox(file), *map(file.values.get, _FILLED_BY_ROWS))
    inputs = []
    for index, text in enumerate(dataset.paths or ()):
        with errors_at(place.at, "paths", index):
            path = pins.project.existing(text, file.folder)
            rows += read_rows(pins.project.absolute(path), place.below("paths", index), dataset, used_fields)
            inputs.append(pins.pin(path, "dataset"))
    return sample_rows(rows, dataset, place, request, seed), tuple(inputs)


def contents(file: TaskFile, prompt: str | None, rows: Mapping[str, DatasetRow], blocks: Blocks) -> Iterator[Content]:
    if "success_criteria" not in file.values and not file.values.get("steps"):
        way_out = "add `success_criteria`, a list of checks"
        raise compile_error("missing-key", "`success_criteria` is missing", file.locate(()), way_out)
    written: dict[str, Any] = {"success_criteria": []}
    for name in _FILLED_BY_ROWS:
        if name in file.values:
            written[name] = file.values[name]
    locators = {name: file.locate((name,)).at for name in written}

    def build(row_id: str | None, prompt: str | None, filled: Mapping[str, Any]) -> Content:
        built = {name: blocks.build(name, data, locators[name], file.folder) for name, data in filled.items()}
        return _content(row_id, prompt, built)

    if not rows:
        yield build(None, prompt, written)
        return

    prompt_key = "initial_prompt_file" if file.header.initial_prompt_file else "initial_prompt"
    fill_prompt = make_filler(prompt, lambda _: file.locate((prompt_key,)))
    fill_blocks = make_filler(written, file.locate)
    fields = sorted(fields_in(written))
    # Rows often differ only in their prompts, and then share their criteria.
    by_values: dict[str, Content] = {}
    for row_id, row in rows.items():
        values = repr([row.fields.get(name, ...) for name in fields])
        try:
            if values in by_values:
                yield by_values[values]._replace(row_id=row_id, prompt=fill_prompt(row), is_repeat=True)
                continue
            content = build(row_id, fill_prompt(row), fill_blocks(row))
            if len(by_values) < _MOST_CRITERIA_KEPT:
                by_values[values] = content
            yield content
        except CompileError as error:
            raise _in_row(error, row_id, row) from None


def has_sandbox_per_row(file: TaskFile) -> bool:
    return file.header.dataset is not None and bool(fields_in(_written_sandbox(file)))


def with_sandbox_of_row(file: TaskFile, row_id: str, row: DatasetRow, project: Project) -> TaskFile:
    """The task, with the row's fields in its `sandbox`."""
    fill = make_filler(_written_sandbox(file), file.locate, ("sandbox",))
    try:
        filled = {"sandbox": fill(row)}
    except CompileError as error:
        raise _in_row(error, row_id, row) from None
    return evolve(file, values=file.values | anchored(filled, file.folder, project))


def _written_sandbox(file: TaskFile) -> Any:
    """Its paths are not anchored yet, since a row may make one of them absolute, or a URL."""
    return file.place.document.data.get("sandbox")


def _in_row(error: CompileError, row_id: str, row: DatasetRow) -> CompileError:
    note = f"in row `{row_id}`, at {row.place().position()}"
    return CompileError(*(evolve(found, note=note) for found in error.diagnostics))


def _content(row_id: str | None, prompt: str | None, built: Mapping[str, Block]) -> Content:
    located: list[tuple[KeyPath, Criterion]] = []
    if "steps" in built:
        for number, step in enumerate(built["steps"].spec):
            for index, criterion in enumerate(step.success_criteria):
                located.append((("steps", number, "success_criteria", index), criterion))
    step_criteria = tuple(criterion for _, criterion in located)
    for index, criterion in enumerate(built["success_criteria"].spec):
        located.append((("success_criteria", index), criterion))
    armed = what_stops_early(criterion for _, criterion in located)
    with_needs = {}
    for index, (_, criterion) in enumerate(located):
        if (criterion.needed_skill or criterion.needed_tool) and criterion.gating:
            with_needs[index] = criterion
    return Content(row_id, prompt, shares_of(built.values()), located, step_criteria, armed, with_needs)
