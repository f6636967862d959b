"""One task file, read as far as no variant matters: its header, its own blocks and its rows."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from attrs import evolve, frozen

from coder_eval.compiler.blocks import Block, Blocks, blaming, bundle_of
from coder_eval.compiler.checks import Placed
from coder_eval.compiler.datasets import Row, choose, filler, read_rows
from coder_eval.compiler.diagnostics import CompileError, Diagnostic, Diagnostics, nearest
from coder_eval.compiler.documents import Document, KeyPath, Place
from coder_eval.compiler.fingerprints import Bundle
from coder_eval.compiler.layers import BLOCKS, Layer
from coder_eval.compiler.pins import Pins
from coder_eval.compiler.reading import read_prompt
from coder_eval.compiler.request import Request
from coder_eval.compiler.slots import anchored
from coder_eval.compiler.specs import Header
from coder_eval.compiler.validation import unknown_key, validate
from coder_eval.task import Task

HEADER_KEYS = frozenset(Header.model_fields)
TASK_KEYS = HEADER_KEYS | Task.model_fields.keys() - {"suite_id", "row_id"}
PER_ROW = ("success_criteria", "steps")
OWN = tuple(sorted(TASK_KEYS - {*HEADER_KEYS, *BLOCKS, *PER_ROW}))
RETIRED = {"max_iterations": "a task has one attempt; remove the key", "llm_reviewer": "use an `llm_judge` criterion"}


@frozen(eq=False)
class TaskFile:
    header: Header
    layer: Layer
    path: str
    """As the plan holds it."""
    folder: str

    def locate(self, path: KeyPath) -> Place:
        return self.layer.locate(path)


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


def is_parked(document: Document) -> bool:
    """A task is often skipped because it is broken, so nothing else in it is looked at."""
    return isinstance(document.data, dict) and document.data.get("skip") is True


def read_header(document: Document, pins: Pins, diagnostics: Diagnostics) -> TaskFile:
    place = Place(document, layer="the task")
    data = validate(dict[str, Any], document.data, lambda _: Place(document))
    meant = set()
    for key in data.keys() - TASK_KEYS:
        if key in RETIRED:
            diagnostics.warn("retired-key", f"`{key}` has no effect", place.below(key).key(), RETIRED[key])
        else:
            diagnostics.add(unknown_key(key, TASK_KEYS, place.below(key)))
            meant.add(nearest(key, TASK_KEYS))
    written = dict.fromkeys(meant & {"task_id", "description"}, "?") | {k: data[k] for k in data if k in HEADER_KEYS}
    header: Header = validate(Header, written, place.at)
    if meant & {"success_criteria", "initial_prompt", "task_id"}:
        raise CompileError()
    folder = os.path.dirname(document.path)
    layer = Layer("task", anchored(data, folder, pins.project), place)
    return TaskFile(header, layer, pins.project.relative(document.path), folder)


def own_blocks(file: TaskFile, blocks: Blocks) -> dict[str, Block]:
    """The valid ones. Their paths are anchored already."""
    built = {}
    for name in OWN:
        if (data := file.layer.values.get(name)) is not None:
            with blocks.diagnostics.collecting():
                built[name] = blocks.build(name, data, file.locate((name,)).at, blocks.pins.project.root)
    return built


def read_rows_of(file: TaskFile, pins: Pins, request: Request, seed: int) -> tuple[dict[str, Row], tuple[int, ...]]:
    """The rows that are kept, and the inputs that they came from."""
    dataset, place = file.header.dataset, file.locate(("dataset",))
    if dataset is None:
        return {}, ()
    rows = [Row(fields, place.below("rows", index)) for index, fields in enumerate(dataset.rows or ())]
    inputs = []
    for index, text in enumerate(dataset.paths or ()):
        with blaming(place.at, "paths", index):
            path = pins.project.existing(text, file.folder)
            rows += read_rows(pins.project.absolute(path), place.below("paths", index), dataset.id_field)
            inputs.append(pins.pin(path, "dataset"))
    return choose(rows, dataset, place, request, seed), tuple(inputs)


def task_prompt(file: TaskFile) -> str | None:
    header, place = file.header, file.locate(("initial_prompt_file",))
    if header.initial_prompt_file is None:
        return header.initial_prompt
    if header.initial_prompt is not None:
        message = "`initial_prompt` and `initial_prompt_file` are both set"
        raise CompileError(Diagnostic("invalid-value", message, place, "keep one of the two"))
    return read_prompt(os.path.join(file.folder, header.initial_prompt_file), place)


def contents(
    file: TaskFile, prompt: str | None, rows: Mapping[str, Row], own: Mapping[str, Block], blocks: Blocks
) -> Iterator[Content]:
    values = file.layer.values
    if "success_criteria" not in values and not values.get("steps"):
        way_out = "add `success_criteria`, a list of checks"
        raise CompileError(Diagnostic("missing-key", "`success_criteria` is missing", file.locate(()), way_out))
    written: dict[str, Any] = {"success_criteria": []} | {name: values[name] for name in PER_ROW if name in values}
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
            note = f"in row `{row_id}`, at {row.place.position()}"
            raise CompileError(*(evolve(found, note=note) for found in error.diagnostics)) from None


def _criteria(built: Mapping[str, Block]) -> Iterator[Any]:
    for number, step in enumerate(built["steps"].spec if "steps" in built else ()):
        yield from ((("steps", number, "success_criteria", i), c) for i, c in enumerate(step.success_criteria))
    yield from ((("success_criteria", i), criterion) for i, criterion in enumerate(built["success_criteria"].spec))
