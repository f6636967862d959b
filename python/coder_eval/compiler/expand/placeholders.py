"""Puts a row's fields in place of `${row.x}`."""

import re
from collections.abc import Callable
from operator import add
from typing import Any

from coder_eval.compiler.diagnostics.found import CompileError
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.diagnostics.validation import Locate, mistaken
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.expand import shell
from coder_eval.compiler.expand.datasets import Row

_PLACEHOLDER = re.compile(r"\$\{row\.([^{}|]*)(\|[^{}]*)?\}")
_REGEX_KEYS = ("pattern", "command_pattern", "exclude_pattern", "matches_regex")
_REGEX_WHEN = {"expected_stdout": "stdout_match", "expected": "operator"}
"""Keys that are regular expressions when this other key says `regex`."""


def filler(value: Any, locate: Locate, path: KeyPath = (), parent: Any = None) -> Callable[[Row], Any]:
    """Gives `value` with a row's fields in each of its strings: literal in a command and in a regular expression."""
    if not fields_in(value):
        return lambda _: value
    if isinstance(value, dict):
        changing = [(key, filler(item, locate, (*path, key), value)) for key, item in value.items() if fields_in(item)]
        return lambda row: value | {key: fill(row) for key, fill in changing}
    if isinstance(value, list):
        items = [filler(item, locate, (*path, index)) for index, item in enumerate(value)]
        return lambda row: [fill(row) for fill in items]
    # Below these keys, the names are the author's own: a flag may be called `command`.
    key = (
        str(path[-1]) if parent and path[-2:-1] not in (("flags",), ("hidden",)) and "expected" not in path[:-1] else ""
    )
    is_regex = key in _REGEX_KEYS or (key in _REGEX_WHEN and parent.get(_REGEX_WHEN[key]) == "regex")
    first, *rest = _PLACEHOLDER.split(value)
    placeholders = list(zip(rest[::3], rest[1::3], rest[2::3], strict=True))

    def fill(row: Row) -> str:
        try:
            pieces, texts = _cut(first, placeholders, row)
            if key == "command":
                return shell.fill(pieces, texts)
        except ValueError as error:
            raise CompileError(mistaken(error, locate(path), "invalid-placeholder")) from None
        return "".join(map(add, pieces, map(re.escape, texts) if is_regex else texts)) + pieces[-1]

    return fill


def _cut(first: str, placeholders: list[tuple[str, str | None, str]], row: Row) -> tuple[list[str], list[str]]:
    """The text around the placeholders, with each raw value in it, and the values that must stay literal."""
    pieces, texts = [first], []
    for name, option, after in placeholders:
        if option not in (None, "|raw"):
            raise ValueError(f"`{option}` is not an option of a placeholder; the only one is `|raw`")
        if name not in row.fields:
            way_out = f"add it to the row, or {suggest(name, row.fields).replace('did you mean', 'write').rstrip('?')}"
            raise ValueError(f"the row has no field `{name}`; {way_out}")
        if isinstance(field := row.fields[name], (dict, list)):
            raise ValueError(f"the row's `{name}` is a list or a mapping; store it as text")
        text = "" if field is None else str(field)
        if option:
            pieces[-1] += text + after
        else:
            texts.append(text)
            pieces.append(after)
    return pieces, texts


def fields_in(*values: Any) -> set[str]:
    """The names of the fields that these values ask a row for."""
    found: set[str] = set()
    for value in values:
        if isinstance(value, str):
            found.update(name for name, _ in _PLACEHOLDER.findall(value))
        elif isinstance(value, dict | list):
            found |= fields_in(*(value.values() if isinstance(value, dict) else value))
    return found
