"""JSON Schema validation that fetches nothing, and whose patterns cannot hang a run."""

from types import SimpleNamespace
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, _keywords, _legacy_keywords, _utils, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from coder_eval.criteria.patterns import search
from coder_eval.criteria.problems import Unreadable

# jsonschema takes no other engine, and replacing its keywords would miss the searches in its helpers.
for module in (_keywords, _legacy_keywords, _utils):
    vars(module)["re"] = SimpleNamespace(search=search)


def violation(document: Any, schema: Any) -> str | None:
    """The first way in which the document breaks the schema."""
    try:
        draft = validators.validator_for(schema, default=Draft202012Validator)
        draft.check_schema(schema)
    except (SchemaError, TypeError, AttributeError) as error:
        raise Unreadable(f"it is malformed: {str(error).splitlines()[0]}") from None
    validator = draft(schema, registry=Registry())
    try:
        found = next(validator.iter_errors(document), None)
    except Unresolvable as error:
        raise Unreadable(f"its `$ref` {error.ref} is not in the same file") from None
    return f"breaks the schema at {found.json_path}: {found.message}" if found else None
