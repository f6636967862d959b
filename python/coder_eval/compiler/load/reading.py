"""Turns files into text and documents."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import orjson

from coder_eval import _core
from coder_eval.compiler.diagnostics.diagnostic import CompileError, compile_error
from coder_eval.compiler.diagnostics.places import Document, Place, display_path

MAX_FILE_MB = 32
_HELP_BY_PARSER_WORDING = {
    "mapping values are not allowed": "put text that holds `: ` in quotes, or correct the indentation",
    "comments must be separated": "put a space before the `#`",
    "escape": "write `\\\\` for a backslash, or use single quotes",
    "quote": "close each quote, here or on a line above, and quote the whole value or none of it",
}
"""The YAML library tells its syntax errors apart only by their text."""
_NO_BREAK_SPACE = "\xa0"


def is_utf8_name(path: str) -> bool:
    """False for a name that is not UTF-8, which a plan cannot hold."""
    return path.isascii() or path.encode(errors="replace").decode() == path


def is_yaml(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def start_of(path: str, size: int) -> bytes:
    """The first bytes of a file, or none if it is not a regular file that can be read."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(min(size, os.path.getsize(path)))


@contextmanager
def opened(path: str, named_at: Place | None = None, limit_mb: int = MAX_FILE_MB) -> Iterator[TextIO]:
    """The text has no byte order mark, and `\\n` for line ends. Raises `CompileError` if it cannot be read."""

    def unreadable(complaint: str, way_out: str) -> CompileError:
        return compile_error("unreadable-file", f"`{display_path(path)}` {complaint}", named_at, way_out)

    try:
        status = os.stat(path)
        if not is_utf8_name(path):
            raise unreadable("has a name that is not UTF-8", "rename it")
        if not stat.S_ISREG(status.st_mode):
            raise unreadable("is not a file", "name a regular file")
        if status.st_size > limit_mb * 2**20:
            raise unreadable(f"is larger than {limit_mb} MB", "split it")
        with open(path, encoding="utf-8-sig") as file:
            yield file
    except FileNotFoundError:
        raise unreadable("does not exist", "create it, or correct the path") from None
    except UnicodeDecodeError:
        line = _first_undecodable_line(path)
        raise unreadable(f"is not UTF-8 text (see its line {line})", "save it as UTF-8") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise unreadable(f"cannot be read: {reason}", "check its path and permissions") from None


def _first_undecodable_line(path: str) -> int:
    with open(path, "rb") as file:
        for number, line in enumerate(file, 1):
            try:
                line.decode()
            except UnicodeDecodeError:
                return number
    return 1


def read_text(path: str, named_at: Place | None = None) -> str:
    with opened(path, named_at) as file:
        return file.read()


def read_prompt(path: str, named_at: Place) -> str:
    text = read_text(path, named_at).strip()
    if not text:
        raise compile_error("invalid-value", f"`{display_path(path)}` is empty", named_at, "write the prompt in it")
    return text


def read_document(path: str, named_at: Place | None = None) -> Document:
    return parse_document(path, read_text(path, named_at))


def read_json(path: str) -> Document:
    """JSON is YAML too, so the document finds its lines as any other does."""
    text = read_text(path)
    try:
        return Document(path, text, orjson.loads(text))
    except orjson.JSONDecodeError as error:
        place = Place(Document(path, text), point=(error.lineno, error.colno))
        way_out = "close each quote and bracket, and leave out comments and a comma after the last item"
        raise compile_error("invalid-json", f"this is not JSON: {error.msg}", place, way_out) from None


def parse_document(path: str, text: str) -> Document:
    try:
        data = _core.parse_yaml(text)
    except ValueError as error:
        raise _yaml_error(Document(path, text), *error.args) from None
    return Document(path, text, data)


def _yaml_error(document: Document, text: str, line: int, column: int) -> CompileError:
    message, _, way_out = text.partition("; ")
    if message.startswith("duplicate key"):
        code = "duplicate-key"
        way_out = "keep one of the two"
    elif " more than " in message or "limit exceeded" in message:
        code = "too-large"
        way_out = "write the file out more plainly, or split it"
    else:
        code = "invalid-yaml"
        way_out = way_out or _syntax_help(message)
    if _NO_BREAK_SPACE in document.line(line - 1) + document.line(line):
        way_out = "a no-break space, which looks like a space, is on this line or the one above; retype it"
    return compile_error(code, message, Place(document, point=(line, column)), way_out)


def _syntax_help(message: str) -> str:
    for wording, way_out in _HELP_BY_PARSER_WORDING.items():
        if wording in message:
            return way_out
    return "indent with spaces, and close each bracket"
