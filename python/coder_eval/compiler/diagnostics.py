"""What the compiler has to say, as data, and the three ways to print it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, Literal

import orjson
from attrs import field, frozen

from coder_eval.compiler.documents import Place, Position
from coder_eval.errors import BadInput

SHOWN = 50
"""Text has this many diagnostics at most. The other formats have all."""
_WIDTH = 160
_NAMED = 24


@frozen
class Diagnostic:
    code: str
    message: str
    place: Place | None
    help: str | None = None
    note: str | None = field(default=None, eq=False)
    severity: Literal["error", "warning"] = "error"

    @property
    def position(self) -> Position | None:
        return self.place.position() if self.place else None

    def __str__(self) -> str:
        return _text(self)


class CompileError(BadInput):
    """Every mistake that was found, and the warnings too."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return as_text(self.diagnostics)


class Diagnostics:
    """Collects diagnostics. One mistake is kept once, however many trials it touches."""

    def __init__(self) -> None:
        self._found: dict[object, Diagnostic] = {}
        self.failures = 0
        """Errors reported so far, repeats included, so that a step can tell whether it failed."""

    def add(self, *diagnostics: Diagnostic) -> None:
        for found in diagnostics:
            self.failures += found.severity == "error"
            self._found.setdefault(found, found)

    def error(self, code: str, message: str, place: Place | None, help: str, note: str | None = None) -> None:
        self.add(Diagnostic(code, message, place, help, note))

    def warn(self, code: str, message: str, place: Place | None, help: str | None = None) -> None:
        self.add(Diagnostic(code, message, place, help, severity="warning"))

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Goes on after a step that raises `CompileError`."""
        try:
            yield
        except CompileError as error:
            self.add(*error.diagnostics)

    def finish(self) -> tuple[Diagnostic, ...]:
        """The warnings, unless there is an error to raise."""
        found = sorted(self._found.values(), key=_order)
        if self.failures:
            raise CompileError(*found)
        return tuple(found)


def _order(diagnostic: Diagnostic) -> tuple[str, str, int]:
    at = diagnostic.position
    return (diagnostic.severity, at.file, at.line) if at else (diagnostic.severity, "", 0)


def nearest(word: object, known: Iterable[str]) -> str | None:
    by_spelling = {name.lower(): name for name in known}
    near = get_close_matches(str(word).lower(), by_spelling, n=1, cutoff=0.7)
    return by_spelling[near[0]] if near else None


def suggest(word: object, known: Iterable[str]) -> str:
    names = sorted(known)
    if near := nearest(word, names):
        return f"did you mean `{near}`?"
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return "use one of " + ", ".join(f"`{name}`" for name in names[:_NAMED]) + more if names else "remove it"


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def _excerpt(at: Position, label: str) -> list[str]:
    start = max(0, at.column - _WIDTH // 2) if len(at.source) > _WIDTH else 0
    source, column = at.source[start : start + _WIDTH], at.column - 1 - start
    number = str(at.line or "")
    gutter = " " * max(len(number), 2)
    carets = "^" * max(1, min(at.width, len(source) - column))
    return [
        f"{gutter}--> {at}",
        f"{gutter} |",
        f"{number:>2} | {source}".rstrip(),
        f"{gutter} | {' ' * column}{carets} {label}".rstrip(),
        f"{gutter} |",
    ]


def _text(diagnostic: Diagnostic) -> str:
    lines = [f"{diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}"]
    if diagnostic.place:
        at, layer = diagnostic.place.position(), diagnostic.place.layer
        lines += _excerpt(at, f"set by {layer}" if layer else "") if at.source else [f"  --> {at}"]
    lines += [f"{kind}: {text}" for kind, text in (("note", diagnostic.note), ("help", diagnostic.help)) if text]
    return printable("\n".join(lines))


def as_text(diagnostics: Sequence[Diagnostic]) -> str:
    shown = [_text(diagnostic) for diagnostic in diagnostics[:SHOWN]]
    if len(diagnostics) > SHOWN:
        shown.append(f"… and {len(diagnostics) - SHOWN} more; `--diagnostics json` lists all")
    return "\n\n".join(shown)


def _record(diagnostic: Diagnostic) -> dict[str, Any]:
    at = diagnostic.position
    return {
        "severity": diagnostic.severity,
        "code": diagnostic.code,
        "message": diagnostic.message,
        "file": at and at.file,
        "line": at.line if at and at.line else None,
        "column": at.column if at and at.line else None,
        "source": at and at.source[:1000],
        "layer": (diagnostic.place and diagnostic.place.layer) or None,
        "note": diagnostic.note,
        "help": diagnostic.help,
    }


def as_json(diagnostics: Sequence[Diagnostic]) -> str:
    return "\n".join(orjson.dumps(_record(diagnostic)).decode() for diagnostic in diagnostics)


def _annotation(diagnostic: Diagnostic) -> str:
    def escaped(text: str, also: str = "") -> str:
        return re.sub(f"[%\r\n{also}]", lambda match: f"%{ord(match[0]):02X}", text)

    at = diagnostic.position
    where = f"file={escaped(at.file, ':,')},line={at.line},col={at.column}," if at and at.line else ""
    text = "\n".join(filter(None, (diagnostic.message, diagnostic.note, diagnostic.help)))
    return f"::{diagnostic.severity} {where}title={diagnostic.code}::{escaped(text)}"


def as_github(diagnostics: Sequence[Diagnostic]) -> str:
    return "\n".join(map(_annotation, diagnostics))


FORMATS = {"text": as_text, "json": as_json, "github": as_github}
