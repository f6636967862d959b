"""Turns files into text and documents."""

import os
import stat

from coder_eval import _core
from coder_eval.compiler.diagnostics import CompileError, Diagnostic
from coder_eval.compiler.documents import Document, Place, shown

MAX_FILE_MB = 32
MAX_DATASET_MB = 512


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
    document = Document(path, text)
    try:
        document.data = _core.parse_yaml(text)
    except ValueError as error:
        message, line, column = error.args
        if message.startswith("duplicate key"):
            code, way_out = "duplicate-key", "keep one of the two"
        else:
            code, way_out = "invalid-yaml", "indent with spaces, close quotes and brackets, and quote text with `: `"
        raise CompileError(Diagnostic(code, message, Place(document, point=(line, column)), way_out)) from None
    return document


def read_document(path: str, named_at: Place | None = None) -> Document:
    return parse_document(path, read_text(path, named_at))


def read_prompt(path: str, named_at: Place) -> str:
    if text := read_text(path, named_at).strip():
        return text
    raise CompileError(Diagnostic("invalid-value", f"`{shown(path)}` is empty", named_at, "write the prompt in it"))
