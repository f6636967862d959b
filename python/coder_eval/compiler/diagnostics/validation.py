"""Validates with pydantic, and says what it found in the user's terms."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from typing import Annotated, Any, get_args

import orjson
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from coder_eval.compiler.diagnostics.diagnostic import CompileError, Diagnostic
from coder_eval.compiler.diagnostics.places import KeyPath, Place, dotted
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.criteria import CRITERIA
from coder_eval.criteria.base import Criterion
from coder_eval.harnesses import HARNESSES
from coder_eval.harnesses.base import Agent
from coder_eval.spec.base import Anchors, Mistake
from coder_eval.spec.kinds import Kinds
from coder_eval.task import Task
from coder_eval.text import nearest

Locate = Callable[[KeyPath], Place]
"""Gives the place where a part of the data under validation was written."""

_KINDS: dict[type, Kinds[Any]] = {Agent: HARNESSES, Criterion: CRITERIA}
_TYPE_WORDING = {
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
    "string": "put the value in quotes",
    "tuple": "write `[a, b]`, or one `- item` on each line",
    "list": "write `[a, b]`, or one `- item` on each line",
    "dict": "write `key: value` pairs",
    "model": "write `key: value` pairs",
}
_BOUND_WORDING = {"ge": "of at least", "gt": "above", "le": "of at most", "lt": "below"}
_VENDOR_ONLY_TYPES = ("delegate", "system_one_judge")
_MISPLACED_KEYS = {"by_type": "`by_type` belongs in an experiment's `defaults.agent`"}


def block_annotation(name: str) -> Any:
    """The type of one of a task's top-level keys."""
    field = Task.model_fields[name]
    if field.metadata:
        return Annotated[(field.annotation, *field.metadata)]
    return field.annotation


@cache
def block_adapter(name: str) -> TypeAdapter[Any]:
    """It is cached by name, since hashing a nested annotation takes as long as validating a small block."""
    return TypeAdapter(block_annotation(name))


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def validate(annotation: Any, data: Any, locate: Locate) -> Any:
    """Raises `CompileError`."""
    try:
        return _adapter(annotation).validate_python(data)
    except ValidationError as error:
        diagnostics = explain_errors(error.errors(), annotation, data, locate)
        raise CompileError(*diagnostics) from None


def validate_block(name: str, data: Any, locate: Locate, anchors: Anchors) -> Any:
    """Validates the value of one of a task's top-level keys. Raises `CompileError`."""
    try:
        return block_adapter(name).validator.validate_python(data, context=anchors)
    except ValidationError as error:
        diagnostics = explain_errors(error.errors(), block_annotation(name), data, locate)
        raise CompileError(*diagnostics) from None


@contextmanager
def errors_at(locate: Locate, *path: str | int) -> Iterator[None]:
    """Turns a `ValueError` or an `OSError` from the block into a `CompileError` at this path."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise CompileError(from_exception(error, locate(path))) from None


def from_exception(error: Exception, place: Place, code: str = "invalid-value") -> Diagnostic:
    """Validators word their messages as "cause; way out"."""
    message, _, way_out = str(error).partition("; ")
    if isinstance(error, Mistake):
        code = error.code
    return Diagnostic(code, message, place, way_out or "correct the value")


def unknown_key(key: object, known: Iterable[str], place: Place) -> Diagnostic:
    way_out = _MISPLACED_KEYS.get(str(key)) or suggest(key, known)
    return Diagnostic("unknown-key", f"unknown key `{key}`", place.key(), way_out)


def unknown_type(name: object, known: list[str], place: Place, group: str = "") -> Diagnostic:
    """`group` is the group of entry points through which a plugin could add the type."""
    if name is None:
        return Diagnostic("missing-key", "`type` is missing", place, suggest("", known))
    if name in _VENDOR_ONLY_TYPES:
        message = f"`{name}` needs one vendor's own service, and is not built in"
        way_out = f"write `skip: true` in the task, or install a plugin that adds it to the entry points `{group}`"
        return Diagnostic("not-built-in", message, place, way_out)
    return Diagnostic("unknown-type", f"unknown type `{name}`", place, suggest(name, known))


def harnesses_with(key: object) -> list[str]:
    """The built-in harnesses that have this setting."""
    return [name for name in HARNESSES.built_in if key in HARNESSES[name].model_fields]


class _Vagueness(IntEnum):
    """Every branch of a union reports an error, and the least vague one is the one to show."""

    SPECIFIC = 0
    GENERAL = 1
    WRONG_SHAPE = 2


def _vagueness(error: ErrorDetails) -> _Vagueness:
    kind = error["type"]
    if kind in ("extra_forbidden", "value_error"):
        return _Vagueness.SPECIFIC
    if kind.endswith("_type") or kind == "too_short":
        return _Vagueness.WRONG_SHAPE
    return _Vagueness.GENERAL


def explain_errors(errors: list[ErrorDetails], annotation: Any, data: Any, locate: Locate) -> list[Diagnostic]:
    """Gives one diagnostic for each value that is wrong."""
    has_error_inside: set[KeyPath] = set()
    for error in errors:
        path = _written_path(error, data)
        for length in range(len(path)):
            has_error_inside.add(path[:length])

    diagnostics: dict[KeyPath, Diagnostic] = {}
    misspelled: set[KeyPath] = set()
    for error in sorted(errors, key=_vagueness):
        path = _written_path(error, data)
        if path in diagnostics or path in misspelled:
            continue
        if path in has_error_inside and _vagueness(error) is _Vagueness.WRONG_SHAPE:
            continue
        if error["type"] != "extra_forbidden":
            diagnostics[path] = _describe(error, path, locate)
            continue
        parent = path[:-1]
        known = _keys_allowed_at(annotation, data, parent)
        diagnostics[path] = _describe_extra_key(path, known, data, locate)
        # A misspelled key is one mistake, so the key that was meant is not also reported as missing.
        meant = nearest(path[-1], known)
        if meant:
            misspelled.add((*parent, meant))
    return list(diagnostics.values())


def _written_path(error: ErrorDetails, data: Any) -> KeyPath:
    """The error's location without the labels that pydantic gives to the branches of a union."""
    path = []
    for key in error["loc"]:
        if _has_key(data, key):
            path.append(key)
            data = data[key]
    if error["type"] == "missing":
        path.append(error["loc"][-1])
    return tuple(path)


def _has_key(data: Any, key: str | int) -> bool:
    if isinstance(data, list):
        return key in range(len(data))
    return isinstance(data, dict) and key in data


def _keys_allowed_at(annotation: Any, data: Any, path: KeyPath) -> set[str]:
    for key in path:
        for model in _models_for(annotation, data):
            if key in model.model_fields:
                annotation = model.model_fields[str(key)].annotation
                break
        data = data[key]
    keys = set()
    for model in _models_for(annotation, data):
        for name, field in model.model_fields.items():
            keys.add(field.alias or name)
    return keys


def _models_for(annotation: Any, data: Any) -> Iterator[type[BaseModel]]:
    """The models within an annotation that the data may be meant as, going by its `type`."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        for argument in get_args(annotation):
            yield from _models_for(argument, data)
        return

    written_type = data.get("type") if isinstance(data, dict) else None
    kinds = _KINDS.get(annotation)
    if kinds is not None and isinstance(written_type, str) and written_type in kinds:
        yield kinds[written_type]
        return

    own_types: tuple[str, ...] = ()
    if "type" in annotation.model_fields:
        own_types = get_args(annotation.model_fields["type"].annotation)
    if written_type is None or not own_types or written_type in own_types:
        yield annotation


def _describe_extra_key(path: KeyPath, known: set[str], data: Any, locate: Locate) -> Diagnostic:
    key = path[-1]
    place = locate(path).key()
    in_agent = "permission_mode" in known
    owners = harnesses_with(key) if in_agent else []
    if not owners:
        return unknown_key(key, known, place)

    agent = data
    for step in path[:-1]:
        agent = agent[step]
    type_place = locate((*path[:-1], "type"))
    return Diagnostic(
        code="unsupported-setting",
        message=f"harness `{agent['type']}` has no setting `{key}`",
        place=place,
        help=f"remove it, or move it to an experiment's `defaults.agent.by_type.{owners[0]}`",
        note=f"the harness was chosen at {type_place.position()}",
    )


def _describe(error: ErrorDetails, path: KeyPath, locate: Locate) -> Diagnostic:
    kind = error["type"]
    context = error.get("ctx", {})
    place = locate(path)
    if kind == "missing":
        return _missing_key(path[-1], place)
    if kind == "union_tag_not_found":
        return _missing_key("type", place)
    if kind == "union_tag_invalid":
        known = context["expected_tags"].replace("'", "").split(", ")
        return unknown_type(context["tag"], known, locate((*path, "type")))
    if kind == "unknown_kind":
        return unknown_type(context["name"], context["known"], locate((*path, "type")), context["group"])
    if kind == "value_error":
        return from_exception(context["error"], place)
    complaint, way_out = _broken_rule(error)
    return Diagnostic("invalid-value", f"{_name_of(place)} {complaint}", place, way_out)


def _missing_key(key: str | int, place: Place) -> Diagnostic:
    return Diagnostic("missing-key", f"`{key}` is missing", place, f"add `{key}` here")


def _name_of(place: Place) -> str:
    """An item of a list is named with the list's key, as in `tags[1]`."""
    if not place.path:
        return "the file"
    length = 2 if isinstance(place.path[-1], int) else 1
    return f"`{dotted(place.path[-length:])}`"


def _broken_rule(error: ErrorDetails) -> tuple[str, str]:
    """What is wrong with a value, worded to follow its name, and the way out."""
    kind = error["type"]
    context = error.get("ctx", {})
    value = error["input"]
    written = _brief_value(value)

    is_empty_file = value is None and not error["loc"]
    needs_one_item = kind.endswith("too_short") and context["min_length"] == 1
    if is_empty_file or needs_one_item:
        return "is empty", "fill it in"

    if kind == "string_pattern_mismatch":
        if context["pattern"] == r"\S":
            return "is blank", "fill it in"
        return f"cannot be {written}", f"write text that matches `{context['pattern']}`"

    if kind == "literal_error":
        return f"cannot be {written}", suggest(value, _literal_choices(context["expected"]))

    type_name = kind.partition("_")[0]
    if type_name in _TYPE_WORDING and kind.endswith(("_type", "_parsing", "_from_float")):
        expected = _TYPE_WORDING[type_name]
        way_out = f"write {expected}"
        if value is not None:
            way_out = _HOW_TO_WRITE.get(type_name, way_out)
        return f"must be {expected}, not {written}", way_out

    for bound, wording in _BOUND_WORDING.items():
        if bound in context:
            return f"cannot be {written}", f"write a number {wording} {context[bound]}"

    # pydantic words its other errors as "X should RULE, not Y".
    rule = error["msg"].partition(" should ")[2]
    rule = rule.removesuffix(" after validation").partition(", not")[0]
    if rule:
        return f"must {rule}, not {written}", "correct the value"
    return f"is not valid: {error['msg']}", "correct the value"


def _brief_value(value: Any) -> str:
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    text = orjson.dumps(value, default=str).decode()
    return f"`{text[:60]}`"


def _literal_choices(expected: str) -> list[str]:
    """pydantic gives the choices only as text, such as "'a', 'b' or False"."""
    plain = expected.replace("'", "").replace("False", "false")
    return plain.replace(" or ", ", ").split(", ")
