"""JSON Schema validation that fetches nothing, and whose patterns cannot hang a run."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from coder_eval.criteria.support.patterns import search
from coder_eval.criteria.support.workspace import Unreadable


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not search(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    for key, value in instance.items() if isinstance(instance, dict) else ():
        for pattern, subschema in patterns.items():
            if search(pattern, key):
                yield from validator.descend(value, subschema, path=key)


def _additional_properties(validator: Any, subschema: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    named, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for key, value in instance.items() if isinstance(instance, dict) else ():
        if key in named or any(search(pattern, key) for pattern in patterns):
            continue
        if subschema is False:
            yield ValidationError(f"the property {key!r} is not allowed")
        else:
            yield from validator.descend(value, subschema, path=key)


_TIMED = {"pattern": _pattern, "patternProperties": _pattern_properties, "additionalProperties": _additional_properties}


def violation(document: Any, schema: Any) -> str | None:
    """The first way in which the document breaks the schema."""
    try:
        draft = validators.validator_for(schema, default=Draft202012Validator)
        draft.check_schema(schema)
    except (SchemaError, TypeError, AttributeError) as error:
        raise Unreadable(f"it is malformed: {str(error).splitlines()[0]}") from None
    if isinstance(schema, dict):
        # Following a `$ref` to a schema that names its draft would bring the untimed keywords back.
        schema.pop("$schema", None)
    validator = validators.extend(draft, _TIMED)(schema, registry=Registry())  # type: ignore[no-untyped-call]
    try:
        found = next(validator.iter_errors(document), None)
    except Unresolvable as error:
        raise Unreadable(f"its `$ref` {error.ref} is not in the same file") from None
    return f"breaks the schema at {found.json_path}: {found.message}" if found else None
