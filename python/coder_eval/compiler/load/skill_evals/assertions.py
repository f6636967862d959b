"""Turns what a case of an `evals.json` says of a good answer into criteria."""

from collections.abc import Iterator
from typing import Any

import orjson
from attrs import Factory, define

from coder_eval.compiler.diagnostics.diagnostic import compile_error
from coder_eval.compiler.diagnostics.places import KeyPath, Place

_EXPECTED = ("expected_output", "ground_truth", "expected", "expected_outcome", "expected_result")
_STATEMENTS = ("assertions", "expectations", "expected_behavior", "expected_behaviors", "criteria")
_TEXT = ("text", "assertion", "statement", "description", "check", "criterion")
_EXACT_KINDS = ("contains", "contains_phrase", "contains_pattern", "matches", "regex")
_LABELS = ("id", "name", "trap")


@define
class Checks:
    criteria: list[dict[str, Any]] = Factory(list)
    origins: dict[KeyPath, Place] = Factory(dict)
    """Where each part of `criteria` was written."""

    def add(self, criterion: dict[str, Any], place: Place) -> None:
        self.origins[len(self.criteria),] = place
        self.criteria.append(criterion)


def checks_of(case: dict[str, Any], place: Place) -> Checks:
    """Each statement has the same share of the score."""
    checks = Checks()
    statements = []
    for entry, entry_place in _entries(case, _STATEMENTS, place):
        reply_check = _reply_check(entry)
        if reply_check:
            checks.add(reply_check, entry_place)
        else:
            statements.append(_statement(entry, entry_place))
    for entry, entry_place in _entries(case, ("must_not",), place):
        statements.append(f"The agent does not do this: {_statement(entry, entry_place)}")

    expected = "\n\n".join(_as_text(case[key]) for key in _EXPECTED if case.get(key)).strip()
    judge: dict[str, Any] = {"type": "checklist_judge", "description": "The statements about a good answer hold"}
    if expected and not statements and not checks.criteria:
        statements.append(f"The work agrees with this description of a good answer: {expected}")
    elif expected:
        judge["prompt"] = f"The author describes a good answer like this:\n\n{expected}"
    script = case.get("expected_script")
    if script and str(script).lower() not in ("none", "null"):
        statements.append(f"The agent ran or wrote the script {_as_text(script)}")

    if statements:
        distinct = list(dict.fromkeys(statements))
        checks.add(judge | {"statements": distinct, "weight": len(distinct)}, place)
    return checks


def _entries(case: dict[str, Any], keys: tuple[str, ...], place: Place) -> Iterator[tuple[Any, Place]]:
    for key in keys:
        written = case.get(key)
        if isinstance(written, list):
            for index, entry in enumerate(written):
                yield entry, place.below(key, index)
        elif written:
            yield written, place.below(key)


def _reply_check(entry: Any) -> dict[str, Any] | None:
    """The criterion for an assertion that names the exact text to look for, and so needs no judge."""
    if not isinstance(entry, dict) or not isinstance(entry.get("type"), str):
        return None
    kind = entry["type"].removeprefix("not_")
    is_wanted = kind == entry["type"]
    if kind not in _EXACT_KINDS:
        return None

    keys: dict[str, Any]
    if "pattern" in entry:
        keys = {"patterns": [{"pattern": entry["pattern"], "must_match": is_wanted}]}
        sought = f"a match for {entry['pattern']}"
    elif "phrase" in entry:
        keys = {"includes" if is_wanted else "excludes": [entry["phrase"]]}
        sought = entry["phrase"]
    else:
        return None
    description = entry.get("text") or f"The reply {'has' if is_wanted else 'lacks'} {sought}"
    return {"type": "reply_check", "description": description, **keys}


def _statement(entry: Any, place: Place) -> str:
    text = _text_of(entry) if isinstance(entry, dict) else entry
    if not isinstance(text, str) or not text.strip():
        raise compile_error("invalid-value", "this is not a statement", place, 'write a sentence, or `{"text": …}`')
    return text.strip()


def _text_of(entry: dict[str, Any]) -> Any:
    """An object without a sentence, such as `{"type": "contains", "value": "x"}`, is judged as it is written."""
    details = {key: value for key, value in entry.items() if key not in (*_LABELS, *_TEXT)}
    text = next((entry[key] for key in _TEXT if entry.get(key)), None)
    if details.keys() <= {"type", "weight"}:
        return text or entry.get("name")
    return f"{text or 'The work passes this check'} ({_as_text(details)})"


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return orjson.dumps(value).decode()
