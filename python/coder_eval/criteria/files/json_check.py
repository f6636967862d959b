"""`json_check`."""

import json
import operator
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import AfterValidator, Field, JsonValue, SerializerFunctionWrapHandler, model_serializer, model_validator

from coder_eval.criteria.base import Evidence, Inspection, Verdict, clipped, from_row
from coder_eval.criteria.pace import heavy
from coder_eval.criteria.patterns import search
from coder_eval.criteria.problems import CannotGrade, Unreadable
from coder_eval.spec.base import Spec, WorkspacePath

_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_TYPE_NAMES = ("string", "number", "boolean", "array", "object", "null")
_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_SHORTEST_CONTAINS = 8


def _type_of(value: Any) -> str:
    return _TYPES.get(type(value), "null")


def _same(left: Any, right: Any) -> bool:
    """Equality as JSON has it: 2 is 2.0, but true is not 1."""
    if _type_of(left) != _type_of(right):
        return False
    if isinstance(left, list):
        return len(left) == len(right) and all(map(_same, left, right))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(_same(value, right[key]) for key, value in left.items())
    return bool(left == right)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return False if value is None else value


def _functions(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if node["type"] == "function_expression":
            yield node["value"]
        for child in node["children"]:
            yield from _functions(child)


def _valid_jmespath(expression: str) -> str:
    import jmespath.exceptions
    from jmespath.functions import Functions

    if from_row(expression):
        return expression
    try:
        tree = jmespath.compile(expression).parsed
    except jmespath.exceptions.JMESPathError as error:
        problem = str(error).splitlines()[0].rstrip(":")
        raise ValueError(f'not valid JMESPath ({problem}); put a key with odd characters in "quotes"') from None
    for name in _functions(tree):
        if name not in Functions.FUNCTION_TABLE:
            raise ValueError(f"JMESPath has no function `{name}`; it has {', '.join(Functions.FUNCTION_TABLE)}")
    return expression


class Assertion(Spec):
    """A test of one value in the document."""

    expression: Annotated[str, AfterValidator(_valid_jmespath)] = Field(description="JMESPath. An absent key is null.")
    operator: Literal["equals", "not_equals", "gt", "gte", "lt", "lte", "contains", "regex", "type", "exists"] = Field(
        "equals", description="How to compare. `exists` means not null, and `not_equals` needs the key to be there."
    )
    expected: JsonValue = Field(None, description="What to compare with. Required, even if null, except for `exists`.")

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        expected = self.expected
        if self.operator == "exists" and expected is False:
            raise ValueError("`exists` ignores `expected`; to require absence, use `equals` with `expected: null`")
        if self.operator == "exists" or from_row(expected):
            return self
        if "expected" not in self.model_fields_set:
            raise ValueError(f"`{self.operator}` needs `expected`; write `expected: null` to compare with null")
        if self.operator == "type" and expected not in _TYPE_NAMES:
            raise ValueError(f'{json.dumps(expected)} is not a JSON type; write one of "{", ".join(_TYPE_NAMES)}"')
        if self.operator in _ORDERINGS and _type_of(expected) not in ("number", "string"):
            raise ValueError(f"`{self.operator}` orders numbers or strings; make `expected` one")
        if self.operator == "contains" and isinstance(expected, str) and len(expected.strip()) < _SHORTEST_CONTAINS:
            raise ValueError(f"under {_SHORTEST_CONTAINS} characters, `contains` matches by chance; use `regex`")
        if self.operator == "regex":
            try:
                re.compile(expected)  # type: ignore[type-var]
            except (re.error, TypeError) as error:
                raise ValueError(f"`expected` is not a valid regular expression: {error}") from None
        return self

    @model_serializer(mode="wrap")
    def _keep_expected_null(self, dump: SerializerFunctionWrapHandler) -> Any:
        return dump(self) | {"expected": self.expected}

    def complaint(self, document: Any) -> str | None:
        import jmespath.exceptions

        try:
            value = jmespath.search(self.expression, document)
            # JMESPath gives null for an absent key too. Only a real null changes when nulls are replaced.
            checks_presence = value is None and self.operator == "not_equals"
            if checks_presence and jmespath.search(self.expression, _without_nulls(document)) is None:
                return f"`{self.expression}` is absent"
        except (jmespath.exceptions.JMESPathError, TypeError, ValueError, ArithmeticError) as error:
            return f"`{self.expression}` does not fit the document: {clipped(str(error), 200)}"
        if self._holds(value):
            return None
        wanted = "" if self.operator == "exists" else f" {json.dumps(self.expected)}"
        return f"`{self.expression}` is {clipped(json.dumps(value), 200)}, which fails {self.operator}{wanted}"

    def _holds(self, value: Any) -> bool:
        expected: Any = self.expected
        match self.operator:
            case "exists":
                return value is not None
            case "equals" | "not_equals":
                return _same(value, expected) == (self.operator == "equals")
            case "type":
                return bool(_type_of(value) == expected)
            case "regex":
                return isinstance(value, str) and search(expected, value)
            case "contains" if isinstance(value, list):
                return any(_same(item, expected) for item in value)
            case "contains":
                return isinstance(value, str | dict) and isinstance(expected, str) and expected in value
        return _type_of(value) == _type_of(expected) and bool(_ORDERINGS[self.operator](value, expected))


class JsonCheck(Inspection):
    """Passes when a file is JSON, fits the schema and satisfies every assertion."""

    default_threshold = 1.0

    path: WorkspacePath = Field(description="A path, or a glob that matches one file, relative to the workspace.")
    json_schema: WorkspacePath | None = Field(None, description="A JSON Schema in the workspace, or in `$TASK_DIR/`.")
    assertions: tuple[Assertion, ...] = Field((), description="Tests of single values. Skipped if the schema fails.")

    def scripts(self) -> tuple[str, ...]:
        return (self.json_schema,) if self.json_schema else ()

    def inspect(self, evidence: Evidence) -> Verdict:
        try:
            document = _parse(evidence.workspace.read_text(self.path), self.path)
            if self.json_schema and (violation := _violation(document, self.json_schema, evidence)):
                return Verdict(score=0.0, details=f"{self.path}: {clipped(violation, 500)}")
            complaints = [assertion.complaint(document) for assertion in self.assertions]
        except RecursionError:
            raise Unreadable(f"{self.path} is nested too deeply") from None
        return Verdict.of_parts(self.path, [None] if self.json_schema else [], complaints)


def _parse(text: str, path: str) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    try:
        return json.loads(text, parse_constant=refuse)
    except ValueError as error:
        raise Unreadable(f"{path} is not JSON: {error}") from None


def _violation(document: Any, schema_path: str, evidence: Evidence) -> str | None:
    heavy()
    from coder_eval.criteria.files.json_schema import violation

    try:
        return violation(document, _parse(evidence.read_text(schema_path), schema_path))
    except Unreadable as unreadable:
        if schema_path.startswith("$"):  # the author's file, which the agent cannot have broken
            raise CannotGrade(f"the schema {schema_path} is unusable: {unreadable}") from None
        return f"has no schema to fit: {unreadable}"
