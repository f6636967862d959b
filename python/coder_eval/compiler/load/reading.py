"""Turns files into text and documents."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from coder_eval import _core
from coder_eval.compiler.diagnostics.found import refusal
from coder_eval.compiler.diagnostics.places import Document, Place, shown

MAX_FILE_MB = 32
_WAYS_OUT = {
    "mapping values are not allowed": "put text that holds `: ` in quotes, or correct the indentation",
    "comments must be separated": "put a space before the `#`",
    "escape": "write `\\\\` for a backslash, or use single quotes",
    "quote": "close each quote, here or on a line above, and quote the whole value or none of it",
}


def is_text(path: str) -> bool:
    """False for a name that is not UTF-8, which a plan cannot hold."""
    return path.isascii() or path.encode(errors="replace").decode() == path


@contextmanager
def opened(path: str, named_at: Place | None = None, limit_mb: int = MAX_FILE_MB) -> Iterator[TextIO]:
    """The text has no byte order mark, and `\\n` for line ends. Raises `CompileError` if it cannot be read."""
    try:
        status = os.stat(path)
        if not is_text(path):
            problem, way_out = "has a name that is not UTF-8", "rename it"
        elif not stat.S_ISREG(status.st_mode):
            problem, way_out = "is not a file", "name a regular file"
        elif status.st_size > limit_mb << 20:
            problem, way_out = f"is larger than {limit_mb} MB", "split it"
        else:
            with open(path, encoding="utf-8-sig") as file:
                yield file
            return
    except FileNotFoundError:
        problem, way_out = "does not exist", "create it, or correct the path"
    except UnicodeDecodeError:
        problem, way_out = f"is not UTF-8 text (see its line {_first_undecodable(path)})", "save it as UTF-8"
    except (OSError, ValueError) as error:
        problem, way_out = f"cannot be read: {getattr(error, 'strerror', error)}", "check its path and permissions"
    raise refusal("unreadable-file", f"`{shown(path)}` {problem}", named_at, way_out)


def _first_undecodable(path: str) -> int:
    with open(path, "rb") as file:
        return next((n for n, line in enumerate(file, 1) if line.decode(errors="ignore").encode() != line), 1)


def read_text(path: str, named_at: Place | None = None) -> str:
    with opened(path, named_at) as file:
        return file.read()


def parse_document(path: str, text: str) -> Document:
    try:
        return Document(path, text, _core.parse_yaml(text))
    except ValueError as error:
        message, line, column = error.args
    message, _, way_out = message.partition("; ")
    if message.startswith("duplicate key"):
        code, way_out = "duplicate-key", "keep one of the two"
    elif " more than " in message or "limit exceeded" in message:
        code, way_out = "too-large", "write the file out more plainly, or split it"
    else:
        known = next((advice for words, advice in _WAYS_OUT.items() if words in message), None)
        code, way_out = "invalid-yaml", way_out or known or "indent with spaces, and close each bracket"
    document = Document(path, text)
    if any("\xa0" in document.line(number) for number in (line - 1, line)):
        way_out = "a no-break space, which looks like a space, is on this line or the one above; retype it"
    raise refusal(code, message, Place(document, point=(line, column)), way_out)


def read_document(path: str, named_at: Place | None = None) -> Document:
    return parse_document(path, read_text(path, named_at))


def read_prompt(path: str, named_at: Place) -> str:
    if text := read_text(path, named_at).strip():
        return text
    raise refusal("invalid-value", f"`{shown(path)}` is empty", named_at, "write the prompt in it")
