"""Compose's variables. They are filled in here, so that what is checked is exactly what the engine gets."""

import re
from collections.abc import Callable, Mapping
from typing import Any

_TOKEN = re.compile(r"\$\$|\$(?P<bare>[A-Za-z_]\w*)|\$\{(?P<braced>[A-Za-z_]\w*)(?P<operator>:?[-+?])?|\}", re.ASCII)


class Variables:
    def __init__(self, values: Mapping[str, str]) -> None:
        self.names_read: set[str] = set()
        self.missing: set[str] = set()
        """The names that the file requires, as in `${NAME:?}`, and that have no value."""
        self._values = values

    def get(self, name: str) -> str | None:
        self.names_read.add(name)
        return self._values.get(name)

    def fill(self, text: str) -> str:
        pieces: list[str] = []
        unclosed: list[tuple[re.Match[str], list[str]]] = []
        position = 0
        for token in _TOKEN.finditer(text):
            pieces.append(text[position : token.start()])
            position = token.end()
            if token["bare"]:
                pieces.append(self.get(token["bare"]) or "")
            elif token["braced"]:
                unclosed.append((token, pieces))
                pieces = []
            elif token[0] == "}" and unclosed:
                operand = "".join(pieces)
                opening, pieces = unclosed.pop()
                pieces.append(self._value(opening["braced"], opening["operator"], operand))
            else:
                pieces.append(token[0][0])
        if unclosed:
            raise ValueError(f"`{text}` lacks a `}}`")
        return "".join(pieces) + text[position:]

    def _value(self, name: str, operator: str | None, operand: str) -> str:
        value = self.get(name)
        if operator is None:
            if operand:
                raise ValueError(f"`${{{name}{operand}}}` is not a form that Compose knows; write `$$` for a `$`")
            return value or ""
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith("+"):
            return operand if is_set else ""
        if is_set:
            return value or ""
        if operator.endswith("?"):
            self.missing.add(name)
            return ""
        return operand


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy with each text changed, apart from the keys of mappings."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(item, change) for item in value]
    return value


def escaped(document: Any) -> Any:
    """A copy in which Compose finds no variable."""
    return map_texts(document, lambda text: text.replace("$", "$$"))
