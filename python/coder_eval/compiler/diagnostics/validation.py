"""Validates with pydantic, and says what it found in the user's terms."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any, get_args

import orjson
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from coder_eval.compiler.diagnostics.found import CompileError, Diagnostic
from coder_eval.compiler.diagnostics.places import KeyPath, Place, dotted
from coder_eval.compiler.diagnostics.wording import nearest, suggest
from coder_eval.criteria import CRITERIA
from coder_eval.criteria.base import Criterion
from coder_eval.harnesses import HARNESSES
from coder_eval.harnesses.base import Agent
from coder_eval.spec.base import Anchors, Mistake
from coder_eval.spec.kinds import Kinds
from coder_eval.task import Task

Locate = Callable[[KeyPath], Place]

ANNOTATIONS: dict[str, Any] = {
    name: Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    for name, field in Task.model_fields.items()
}
"""The type of each of a task's top-level keys."""
_KINDS: dict[type, Kinds[Any]] = {Agent: HARNESSES, Criterion: CRITERIA}
_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "`true` or `false`",
    "tuple": "a list",
    "list": "a list",
    "dict": "a mapping",
    "model": "a mapping",
}
_HOW_TO_WRITE = {
    "text": "put the value in quotes",
    "a mapping": "write `key: value` pairs",
    "a list": "write `[a, b]`, or one `- item` on each line",
}
_BOUNDS = {"ge": "of at least {}", "gt": "above {}", "le": "of at most {}", "lt": "below {}"}
_VENDOR_ONLY = ("delegate", "system_one_judge")
_MISPLACED = {"by_type": "`by_type` belongs in an experiment's `defaults.agent`"}


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


@cache
def block_adapter(name: str) -> TypeAdapter[Any]:
    """By name, since hashing a nested annotation takes as long as validating a small block."""
    return TypeAdapter(ANNOTATIONS[name])


def validate(annotation: Any, data: Any, locate: Locate) -> Any:
    try:
        return _adapter(annotation).validate_python(data)
    except ValidationError as error:
        raise CompileError(*explain_errors(error.errors(), annotation, data, locate)) from None


def validate_block(name: str, data: Any, locate: Locate, anchors: Anchors) -> Any:
    try:
        return block_adapter(name).validator.validate_python(data, context=anchors)
    except ValidationError as error:
        raise CompileError(*explain_errors(error.errors(), ANNOTATIONS[name], data, locate)) from None


def explain_errors(errors: list[ErrorDetails], annotation: Any, data: Any, locate: Locate) -> list[Diagnostic]:
    paths = [_written_path(error, data) for error in errors]
    parents = {path[:length] for path in paths for length in range(len(path))}
    found: dict[KeyPath, Diagnostic] = {}
    meant: set[KeyPath] = set()
    # Each branch of a union complains; the one that got furthest, or has its own words, says the most.
    for error, path in sorted(zip(errors, paths, strict=True), key=lambda pair: _rank(pair[0])):
        if path in found or path in meant or (path in parents and _rank(error) == 2):
            continue
        if error["type"] == "extra_forbidden":
            known = _keys_at(annotation, data, path[:-1])
            meant.add((*path[:-1], nearest(path[-1], known) or ""))
            found[path] = _unknown_key(path, known, locate, _value_at(data, path[:-1]))
        else:
            found[path] = _describe(error, path, locate)
    return list(found.values())


def _rank(error: ErrorDetails) -> int:
    if error["type"] in ("extra_forbidden", "value_error"):
        return 0
    return 2 if error["type"].endswith("_type") or error["type"] == "too_short" else 1


def _written_path(error: ErrorDetails, data: Any) -> KeyPath:
    """The error's location without the labels that pydantic gives to the branches of a union."""
    path: list[str | int] = []
    for part in error["loc"]:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and part in range(len(data))):
            path.append(part)
            data = _value_at(data, (part,))
    return (*path, error["loc"][-1]) if error["type"] == "missing" else tuple(path)


def _value_at(data: Any, path: KeyPath) -> Any:
    for part in path:
        data = data[part]
    return data


def _models(annotation: Any, data: Any) -> Iterator[type[BaseModel]]:
    kind = data.get("type") if isinstance(data, dict) else None
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        for argument in get_args(annotation):
            yield from _models(argument, data)
    elif annotation in _KINDS and isinstance(kind, str) and kind in _KINDS[annotation]:
        yield _KINDS[annotation][kind]
    else:
        tags = get_args(annotation.model_fields["type"].annotation) if "type" in annotation.model_fields else ()
        if kind is None or not tags or kind in tags:
            yield annotation


def _keys_at(annotation: Any, data: Any, path: KeyPath) -> set[str]:
    for part in path:
        fields = (model.model_fields.get(str(part)) for model in _models(annotation, data))
        annotation = next((field.annotation for field in fields if field), annotation)
        data = data[part]
    return {field.alias or name for model in _models(annotation, data) for name, field in model.model_fields.items()}


def harnesses_with(key: object) -> list[str]:
    return [name for name in HARNESSES.built_in if key in HARNESSES[name].model_fields]


def _unknown_key(path: KeyPath, known: set[str], locate: Locate, parent: dict[str, Any]) -> Diagnostic:
    key, place = path[-1], locate(path).key()
    if "permission_mode" in known and (owners := harnesses_with(key)):
        return Diagnostic(
            "unsupported-setting",
            f"harness `{parent['type']}` has no setting `{key}`",
            place,
            f"remove it, or move it to an experiment's `defaults.agent.by_type.{owners[0]}`",
            f"the harness was chosen at {locate((*path[:-1], 'type')).position()}",
        )
    return unknown_key(key, known, place)


def unknown_key(key: object, known: Iterable[str], place: Place) -> Diagnostic:
    way_out = _MISPLACED.get(str(key)) or suggest(key, known)
    return Diagnostic("unknown-key", f"unknown key `{key}`", place.key(), way_out)


def unknown_type(name: object, known: list[str], place: Place, group: str = "") -> Diagnostic:
    if name is None:
        return Diagnostic("missing-key", "`type` is missing", place, suggest("", known))
    if name in _VENDOR_ONLY:
        way_out = f"write `skip: true` in the task, or install a plugin that adds it to the entry points `{group}`"
        return Diagnostic("not-built-in", f"`{name}` is a vendor's part, and is not built in", place, way_out)
    return Diagnostic("unknown-type", f"unknown type `{name}`", place, suggest(name, known))


def mistaken(error: Exception, place: Place, code: str = "invalid-value") -> Diagnostic:
    """Validators write their messages as "cause; way out"."""
    message, _, way_out = str(error).partition("; ")
    return Diagnostic(
        error.code if isinstance(error, Mistake) else code, message, place, way_out or "correct the value"
    )


def _describe(error: ErrorDetails, path: KeyPath, locate: Locate) -> Diagnostic:
    kind, context, place = error["type"], error.get("ctx", {}), locate(path)
    if kind == "missing":
        return Diagnostic("missing-key", f"`{path[-1]}` is missing", place, f"add `{path[-1]}` here")
    if kind == "unknown_kind":
        return unknown_type(context["name"], context["known"], locate((*path, "type")), context["group"])
    if kind.startswith("union_tag"):
        known = context.get("expected_tags", "").replace("'", "").split(", ")
        if kind == "union_tag_not_found":
            return Diagnostic("missing-key", "`type` is missing", place, "add `type` here")
        return unknown_type(context["tag"], known, locate((*path, "type")))
    if kind == "value_error":
        return mistaken(context["error"], place)
    name = dotted(place.path[-2:] if place.path and isinstance(place.path[-1], int) else place.path[-1:])
    rule, way_out = _rule(error)
    return Diagnostic("invalid-value", f"{f'`{name}`' if name else 'the file'} {rule}", place, way_out)


def _rule(error: ErrorDetails) -> tuple[str, str]:
    kind, context, value = error["type"], error.get("ctx", {}), error["input"]
    written = {"dict": "a mapping", "list": "a list"}.get(
        type(value).__name__
    ) or f"`{orjson.dumps(value, str).decode():.60}`"
    if (value is None and not error["loc"]) or (kind.endswith("too_short") and context["min_length"] == 1):
        return "is empty", "fill it in"
    if kind == "string_pattern_mismatch":
        if context["pattern"] == r"\S":
            return "is blank", "fill it in"
        return f"cannot be {written}", f"write text that matches `{context['pattern']}`"
    if kind == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "").replace("False", "false").split(", ")
        return f"cannot be {written}", suggest(value, choices)
    if kind.endswith(("_type", "_parsing", "_from_float")) and (expected := _EXPECTED.get(kind.partition("_")[0])):
        way_out = _HOW_TO_WRITE.get(expected) if value is not None else None
        return f"must be {expected}, not {written}", way_out or f"write {expected}"
    if bound := next((words.format(context[key]) for key, words in _BOUNDS.items() if key in context), None):
        return f"cannot be {written}", f"write a number {bound}"
    rule = error["msg"].partition(" should ")[2].removesuffix(" after validation").partition(", not")[0]
    return (f"must {rule}, not {written}" if rule else f"is not valid: {error['msg']}"), "correct the value"


@contextmanager
def blaming(locate: Locate, *path: str | int) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise CompileError(mistaken(error, locate(path))) from None
