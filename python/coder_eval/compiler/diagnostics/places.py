"""Files that people wrote, and places in them. Positions are worked out only when a diagnostic asks."""

import os
from functools import cached_property
from itertools import islice
from typing import Any

from attrs import evolve, field, frozen

from coder_eval import _core

KeyPath = tuple[str | int, ...]


def dotted(path: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def shown(path: str) -> str:
    """A path as the user would type it from here."""
    return path.removeprefix(os.getcwd().rstrip("/") + "/").encode(errors="replace").decode()


@frozen
class Position:
    file: str
    line: int
    """0 where there are no lines, as on the command line."""
    column: int
    width: int
    source: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class Document:
    def __init__(self, path: str, text: str = "", data: Any = None) -> None:
        self.path = path
        self.text = text
        self.data = data

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _outline(self) -> "_core.YamlOutline":
        return _core.YamlOutline(self.text)

    def line(self, number: int) -> str:
        return self._lines[number - 1] if 0 < number <= len(self._lines) else ""

    def at(self, line: int, column: int, width: int = 1) -> Position:
        return Position(shown(self.path), line, column, width, self.line(line))

    def find(self, path: KeyPath, on_key: bool) -> Position:
        """A scalar's own text, or else the nearest key."""
        if not self.text:
            return self.at(0, 1)
        (line, column), (end_line, end_column) = self._outline.find(path, on_key)
        return self.at(line, column, end_column - column if end_line == line else 1)


class Streamed(Document):
    """A file that may be too large to keep. A line is read again when a diagnostic shows it."""

    def line(self, number: int) -> str:
        with open(self.path, encoding="utf-8-sig", errors="replace") as file:
            return next(islice(file, number - 1, None), "").removesuffix("\n")


class Flag(Document):
    """An argument on the command line."""

    def __init__(self, text: str) -> None:
        super().__init__("command line", " ".join(text.splitlines()))

    def find(self, path: KeyPath, on_key: bool) -> Position:
        return Position(self.path, 0, 1, len(self.text), self.text)


@frozen
class Place:
    document: Document
    path: KeyPath = ()
    layer: str = field(default="", eq=False)
    on_key: bool = False
    point: tuple[int, int] | None = None
    """A line and column, where there is no tree to find a path in."""

    def at(self, path: KeyPath) -> "Place":
        return Place(self.document, self.path + path, self.layer, point=self.point)

    def below(self, *path: str | int) -> "Place":
        return self.at(path)

    def key(self) -> "Place":
        return evolve(self, on_key=True)

    def position(self) -> Position:
        return self.document.at(*self.point) if self.point else self.document.find(self.path, self.on_key)
