"""Chooses the task files, and reads what no layer changes in each."""

import os
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from coder_eval.compiler.diagnostics.found import CompileError, Diagnostics, refusal
from coder_eval.compiler.diagnostics.places import Document, KeyPath, Place
from coder_eval.compiler.diagnostics.validation import unknown_key, validate
from coder_eval.compiler.diagnostics.wording import nearest, suggest
from coder_eval.compiler.load.project import Project
from coder_eval.compiler.load.reading import read_prompt
from coder_eval.compiler.load.slots import anchored
from coder_eval.compiler.load.specs import Header
from coder_eval.compiler.request import Request
from coder_eval.plan import Skipped
from coder_eval.task import Task

HEADER_KEYS = frozenset(Header.model_fields)
TASK_KEYS = HEADER_KEYS | Task.model_fields.keys() - {"suite_id", "row_id"}
RETIRED = {"max_iterations": "a task has one attempt; remove the key", "llm_reviewer": "use an `llm_judge` criterion"}


@frozen(eq=False)
class TaskFile:
    header: Header
    values: dict[str, Any]
    """All that the file holds, with its paths anchored."""
    place: Place
    path: str
    """As the plan holds it."""
    folder: str

    def locate(self, path: KeyPath) -> Place:
        return self.place.at(path)


def select_tasks(
    documents: Sequence[Document], request: Request, project: Project, diagnostics: Diagnostics
) -> tuple[list[TaskFile], list[Skipped]]:
    files, skipped, tags = [], [], set()
    for document in documents:
        with diagnostics.collecting():
            parked = _is_parked(document) and not request.include_skipped
            file = None if parked else _read_header(document, project, diagnostics)
            if file is None or (file.header.skip and not request.include_skipped):
                skipped.append(Skipped(path=project.relative(document.path), reason="skip: true"))
                continue
            tags.update(own := set(file.header.tags))
            if (not request.tags or own & {*request.tags}) and not own & {*request.exclude_tags}:
                files.append(file)
    if not files and len(skipped) == len(documents):
        nothing_selected(diagnostics, "every task says `skip: true`", "pass `--include-skipped` to run them")
    elif not files and not diagnostics.failures:
        unknown = [tag for tag in request.tags if tag not in tags]
        way_out = suggest(unknown[0], tags) if unknown and tags else "change `--tags` or `--exclude-tags`"
        nothing_selected(diagnostics, "the tags select no task", way_out)
    return files, skipped


def nothing_selected(diagnostics: Diagnostics, message: str, way_out: str) -> None:
    if not diagnostics.failures:
        diagnostics.error("no-tasks", message, None, way_out)
    diagnostics.finish()


def _is_parked(document: Document) -> bool:
    """A task is often skipped because it is broken, so nothing else in it is looked at."""
    return isinstance(document.data, dict) and document.data.get("skip") is True


def _read_header(document: Document, project: Project, diagnostics: Diagnostics) -> TaskFile:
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
    return TaskFile(header, anchored(data, folder, project), place, project.relative(document.path), folder)


def task_prompt(file: TaskFile) -> str | None:
    header, place = file.header, file.locate(("initial_prompt_file",))
    if header.initial_prompt_file is None:
        return header.initial_prompt
    if header.initial_prompt is not None:
        message = "`initial_prompt` and `initial_prompt_file` are both set"
        raise refusal("invalid-value", message, place, "keep one of the two")
    return read_prompt(os.path.join(file.folder, header.initial_prompt_file), place)
