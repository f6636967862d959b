"""Turns files into text and documents."""

import os
import re
import stat

from coder_eval import _core
from coder_eval.compiler.diagnostics import CompileError, Diagnostic
from coder_eval.compiler.documents import Document, Place, shown

MAX_FILE_MB = 32
MAX_DATASET_MB = 512
_MAX_REPAIRS = 200
_LOOSE = ("invalid indentation", "invalid indentation in flow construct")
_WAYS_OUT = {
    "mapping values are not allowed in this context": "put text that holds `: ` in quotes, or correct the indentation",
    "invalid indentation in quoted scalar": "close the quote that opens here",
}
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^']|'')*+'""", re.S)


def read_text(path: str, named_at: Place | None = None, limit_mb: int = MAX_FILE_MB) -> str:
    """With any byte order mark removed and `\\n` for line ends."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            problem, way_out = "is not a file", "name a regular file"
        elif status.st_size > limit_mb << 20:
            problem, way_out = f"is larger than {limit_mb} MB", "split it"
        else:
            with open(path, encoding="utf-8-sig") as file:
                return file.read()
    except FileNotFoundError:
        problem, way_out = "does not exist", "create it, or correct the path"
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem, way_out = f"is not UTF-8 text (see its line {line})", "save it as UTF-8"
    except (OSError, ValueError) as error:
        problem, way_out = f"cannot be read: {getattr(error, 'strerror', error)}", "check its path and permissions"
    raise CompileError(Diagnostic("unreadable-file", f"`{shown(path)}` {problem}", named_at, way_out))


def parse_document(path: str, text: str) -> Document:
    errors: list[tuple[str, int, int]] = []
    attempt: str | None = text
    while attempt is not None and len(errors) <= _MAX_REPAIRS:
        try:
            return Document(path, attempt, _core.parse_yaml(attempt))
        except ValueError as error:
            errors.append(error.args)
            attempt = _with_spacing(attempt, *error.args)
    message, line, column = errors[-1]
    if message.startswith("duplicate key"):
        code, way_out = "duplicate-key", "keep one of the two"
    elif " more than " in message:
        code, way_out = "too-large", "write the file out more plainly, or split it"
    else:
        # An unclosed quote or bracket looks like loose spacing, and is best shown where it first did.
        message, line, column = errors[0]
        message, _, way_out = message.partition("; ")
        code, way_out = "invalid-yaml", way_out or _WAYS_OUT.get(message, "indent with spaces, and close each bracket")
    place = Place(Document(path, text), point=(line, column))
    if "\xa0" in "".join(text.split("\n")[max(0, line - 2) : line]):
        way_out = "a no-break space, which looks like a space, is on this line or the one above; retype it"
    raise CompileError(Diagnostic(code, message, place, way_out))


def _with_spacing(text: str, message: str, line: int, column: int) -> str | None:
    """Adds spaces that mean nothing. YAML asks for them, but PyYAML does not, so existing files lack them."""
    rest = text.split("\n", line - 1)[-1][column - 1 :]
    before = text[: len(text) - len(rest)]
    if message in _LOOSE or message.startswith("comments must be separated"):
        return f"{before}  {rest}"
    if message == "invalid indentation in quoted scalar" and (quoted := _QUOTED.match(rest)):
        return before + quoted[0].replace("\n", "\n" + " " * column) + rest[quoted.end() :]
    return None


def read_document(path: str, named_at: Place | None = None) -> Document:
    return parse_document(path, read_text(path, named_at))


def read_prompt(path: str, named_at: Place) -> str:
    if text := read_text(path, named_at).strip():
        return text
    raise CompileError(Diagnostic("invalid-value", f"`{shown(path)}` is empty", named_at, "write the prompt in it"))
