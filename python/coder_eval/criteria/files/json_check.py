"""The `json_check` criterion."""

import json
import operator
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import AfterValidator, Field, JsonValue, SerializerFunctionWrapHandler, model_serializer, model_validator

from coder_eval.criteria import patterns
from coder_eval.criteria.base import CannotGrade, Evidence, Inspection, Verdict, from_row
from coder_eval.criteria.files.json_schema import BadSchema, first_violation
from coder_eval.criteria.workspace import Unreadable
from coder_eval.spec.base import Spec, WorkspacePath
from coder_eval.text import clipped

_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_TYPE_NAMES = ("string", "number", "boolean", "array", "object", "null")
_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_SHORTEST_CONTAINS = 8


def _type_of(value: Any) -> str:
    return _TYPES.get(type(value), "null")


def _json_equal(left: Any, right: Any) -> bool:
    """Equality as JSON has it: 2 is 2.0, but true is not 1."""
    if _type_of(left) != _type_of(right):
        return False
    if isinstance(left, list):
        return len(left) == len(right) and all(map(_json_equal, left, right))
    if isinstance(left, dict):
        if left.keys() != right.keys():
            return False
        return all(_json_equal(left[key], right[key]) for key in left)
    return bool(left == right)


def _contains(value: Any, expected: Any) -> bool:
    """An array contains its items, an object its keys, and a string its substrings."""
    if isinstance(value, list):
        return any(_json_equal(item, expected) for item in value)
    if isinstance(value, str | dict) and isinstance(expected, str):
        return expected in value
    return False


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if value is None:
        return False
    return value


def _function_names(node: Any) -> Iterator[str]:
    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        yield node["value"]
    for child in node["children"]:
        yield from _function_names(child)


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
    for name in _function_names(tree):
        if name not in Functions.FUNCTION_TABLE:
            raise ValueError(f"JMESPath has no function `{name}`; it has {', '.join(Functions.FUNCTION_TABLE)}")
    return expression


class Assertion(Spec):
    """A test of one value in the document."""

    expression: Annotated[str, AfterValidator(_valid_jmespath)] = Field(
        description="A JMESPath expression that selects the value. A missing key gives null."
    )
    operator: Literal["equals", "not_equals", "gt", "gte", "lt", "lte", "contains", "regex", "type", "exists"] = Field(
        "equals", description="How to compare. `exists` means not null, and `not_equals` needs the key to be there."
    )
    expected: JsonValue = Field(
        None, description="The value to compare with, which may be null. Every operator but `exists` requires it."
    )

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.operator == "exists":
            if self.expected is False:
                raise ValueError("`exists` ignores `expected`; to require absence, use `equals` with `expected: null`")
            return self
        if "expected" not in self.model_fields_set:
            raise ValueError(f"`{self.operator}` needs `expected`; write `expected: null` to compare with null")
        if not from_row(self.expected):
            self._check_expected(self.expected)
        return self

    def _check_expected(self, expected: Any) -> None:
        if self.operator == "type":
            if expected not in _TYPE_NAMES:
                names = ", ".join(_TYPE_NAMES)
                raise ValueError(f'{json.dumps(expected)} is not a JSON type; write one of "{names}"')
        elif self.operator in _ORDERINGS:
            if _type_of(expected) not in ("number", "string"):
                raise ValueError(f"`{self.operator}` orders numbers or strings; make `expected` one")
        elif self.operator == "contains":
            if isinstance(expected, str) and len(expected.strip()) < _SHORTEST_CONTAINS:
                raise ValueError(f"`contains` needs {_SHORTEST_CONTAINS} or more characters of text; use `regex`")
        elif self.operator == "regex":
            try:
                re.compile(expected)
            except (re.error, TypeError) as error:
                raise ValueError(f"`expected` is not a valid regular expression: {error}") from None

    @model_serializer(mode="wrap")
    def _keep_expected_null(self, dump: SerializerFunctionWrapHandler) -> Any:
        return dump(self) | {"expected": self.expected}

    def complaint(self, document: Any, evidence: Evidence) -> str | None:
        import jmespath.exceptions

        try:
            value = jmespath.search(self.expression, document)
            if value is None and self.operator == "not_equals" and self._is_absent(document):
                return f"`{self.expression}` is absent"
        except (jmespath.exceptions.JMESPathError, TypeError, ValueError, ArithmeticError) as error:
            problem = clipped(evidence.redact(str(error)), 200)
            return f"`{self.expression}` does not fit the document: {problem}"
        if self._holds(value):
            return None
        shown = clipped(evidence.redact(json.dumps(value)), 200)
        complaint = f"`{self.expression}` is {shown}, which fails {self.operator}"
        if self.operator != "exists":
            complaint += f" {json.dumps(self.expected)}"
        return complaint

    def _is_absent(self, document: Any) -> bool:
        """JMESPath gives null for an absent key too. Only a real null changes when the nulls are replaced."""
        import jmespath

        return jmespath.search(self.expression, _without_nulls(document)) is None

    def _holds(self, value: Any) -> bool:
        expected: Any = self.expected
        match self.operator:
            case "exists":
                return value is not None
            case "equals":
                return _json_equal(value, expected)
            case "not_equals":
                return not _json_equal(value, expected)
            case "type":
                return bool(_type_of(value) == expected)
            case "regex":
                return isinstance(value, str) and patterns.search(expected, value)
            case "contains":
                return _contains(value, expected)
        if _type_of(value) != _type_of(expected):
            return False
        is_ordered = _ORDERINGS[self.operator]
        return bool(is_ordered(value, expected))


class JsonCheck(Inspection):
    """Passes when a file is JSON, fits the schema and satisfies every assertion."""

    default_threshold = 1.0

    path: WorkspacePath = Field(description="A path, or a glob that matches one file, relative to the workspace.")
    json_schema: WorkspacePath | None = Field(
        None, description="The path of a JSON Schema, in the workspace or under `$TASK_DIR/`."
    )
    assertions: tuple[Assertion, ...] = Field(
        (), description="Tests of single values. They are skipped if the file does not fit the schema."
    )

    def scripts(self) -> tuple[str, ...]:
        if self.json_schema:
            return (self.json_schema,)
        return ()

    def inspect(self, evidence: Evidence) -> Verdict:
        try:
            return self._inspect_document(evidence)
        except RecursionError:
            raise Unreadable(f"{self.path} is nested too deeply") from None

    def _inspect_document(self, evidence: Evidence) -> Verdict:
        document = _parse(evidence.workspace.read_text(self.path), self.path)
        about_schema: list[str | None] = []
        if self.json_schema:
            violation = _schema_violation(document, self.json_schema, evidence)
            if violation:
                shown = clipped(evidence.redact(violation), 500)
                return Verdict(score=0.0, details=f"{self.path}: {shown}")
            about_schema.append(None)
        about_assertions = [assertion.complaint(document, evidence) for assertion in self.assertions]
        return Verdict.of_parts(self.path, about_schema, about_assertions)


def _parse(text: str, path: str) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    try:
        return json.loads(text, parse_constant=refuse)
    except ValueError as error:
        raise Unreadable(f"{path} is not JSON: {error}") from None


def _schema_violation(document: Any, schema_path: str, evidence: Evidence) -> str | None:
    seconds = patterns.SEARCH_SECONDS
    try:
        schema = _parse(evidence.read_text(schema_path), schema_path)
        return first_violation(document, schema, seconds)
    except TimeoutError:
        problem = f"the schema {schema_path} ran for over {seconds} s; anchor its patterns, or remove nested repeats"
        raise CannotGrade(problem) from None
    except (Unreadable, BadSchema) as unusable:
        # The agent cannot have broken a file of the author's.
        if schema_path.startswith("$"):
            raise CannotGrade(f"the schema {schema_path} is unusable: {unusable}") from None
        return f"its schema is unusable: {unusable}"
