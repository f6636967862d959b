"""The ways to print diagnostics: as text, JSON lines or GitHub annotations."""

import re
from collections.abc import Sequence
from typing import Any

import orjson

from coder_eval.compiler.diagnostics.found import Diagnostic, as_text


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
