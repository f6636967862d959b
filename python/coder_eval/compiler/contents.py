"""What a task asks and checks under every variant: its own blocks, and its prompt and criteria for each row."""

from collections.abc import Iterator, Mapping
from typing import Any

from attrs import evolve, frozen

from coder_eval.compiler.check.problems import Placed
from coder_eval.compiler.diagnostics.found import CompileError, refusal
from coder_eval.compiler.diagnostics.validation import blaming
from coder_eval.compiler.expand.datasets import Row, choose, read_rows
from coder_eval.compiler.expand.placeholders import fields_in, filler
from coder_eval.compiler.freeze.blocks import Block, Blocks, bundle_of
from coder_eval.compiler.freeze.fingerprints import Bundle
from coder_eval.compiler.freeze.pins import Pins
from coder_eval.compiler.layer.merge import BLOCKS
from coder_eval.compiler.load.tasks import HEADER_KEYS, TASK_KEYS, TaskFile
from coder_eval.compiler.request import Request

_PER_ROW = ("success_criteria", "steps")
_OWN = tuple(sorted(TASK_KEYS - {*HEADER_KEYS, *BLOCKS, *_PER_ROW}))


@frozen(eq=False)
class Content:
    """What one row, or a task without a dataset, asks and checks."""

    row_id: str | None
    prompt: str | None
    bundle: Bundle
    criteria: Placed
    """Those of the steps first."""
    reference: bytes
    """Its digest, if there is one."""


def own_blocks(file: TaskFile, blocks: Blocks) -> dict[str, Block]:
    """The valid ones. Their paths are anchored already."""
    built = {}
    for name in _OWN:
        if (data := file.values.get(name)) is not None:
            with blocks.diagnostics.collecting():
                built[name] = blocks.build(name, data, file.locate((name,)).at, blocks.pins.project.root)
    return built


def rows_of(
    file: TaskFile, prompt: str | None, pins: Pins, request: Request, seed: int
) -> tuple[dict[str, Row], tuple[int, ...]]:
    """The rows that are kept, and the inputs that they came from."""
    dataset, place = file.header.dataset, file.locate(("dataset",))
    if dataset is None:
        return {}, ()
    rows = [Row(fields, place.below("rows"), index) for index, fields in enumerate(dataset.rows or ())]
    used, inputs = fields_in(prompt, *map(file.values.get, _PER_ROW)), []
    for index, text in enumerate(dataset.paths or ()):
        with blaming(place.at, "paths", index):
            path = pins.project.existing(text, file.folder)
            rows += read_rows(pins.project.absolute(path), place.below("paths", index), dataset, used)
            inputs.append(pins.pin(path, "dataset"))
    return choose(rows, dataset, place, request, seed), tuple(inputs)


def contents(
    file: TaskFile, prompt: str | None, rows: Mapping[str, Row], own: Mapping[str, Block], blocks: Blocks
) -> Iterator[Content]:
    values = file.values
    if "success_criteria" not in values and not values.get("steps"):
        way_out = "add `success_criteria`, a list of checks"
        raise refusal("missing-key", "`success_criteria` is missing", file.locate(()), way_out)
    written: dict[str, Any] = {"success_criteria": []} | {name: values[name] for name in _PER_ROW if name in values}
    places = {name: file.locate((name,)).at for name in written}
    reference = own["reference"].bundle.graded if "reference" in own else b""

    def content(row_id: str | None, prompt: str | None, filled: Mapping[str, Any]) -> Content:
        built = {name: blocks.build(name, data, places[name], file.folder) for name, data in filled.items()}
        return Content(row_id, prompt, bundle_of(built), list(_criteria(built)), reference)

    if not rows:
        yield content(None, prompt, written)
        return
    key = "initial_prompt_file" if file.header.initial_prompt_file else "initial_prompt"
    prompt_of, written_of = filler(prompt, lambda _: file.locate((key,))), filler(written, file.locate)
    for row_id, row in rows.items():
        try:
            yield content(row_id, prompt_of(row), written_of(row))
        except CompileError as error:
            note = f"in row `{row_id}`, at {row.place().position()}"
            raise CompileError(*(evolve(found, note=note) for found in error.diagnostics)) from None


def _criteria(built: Mapping[str, Block]) -> Iterator[Any]:
    for number, step in enumerate(built["steps"].spec if "steps" in built else ()):
        yield from ((("steps", number, "success_criteria", i), c) for i, c in enumerate(step.success_criteria))
    yield from ((("success_criteria", i), criterion) for i, criterion in enumerate(built["success_criteria"].spec))
