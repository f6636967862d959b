from typing import Any, TypeAlias

_Span: TypeAlias = tuple[int, int, int, int]

def parse_yaml(text: str) -> Any:
    """One document as plain values. Raises `ValueError(message, line, column)`."""

def yaml_positions(text: str) -> tuple[_Span, _Span, Any]:
    """The same tree with each node as (its key's span, its own span, its value).

    A span is a start and an end, each a line and a column counted from 1.
    """
