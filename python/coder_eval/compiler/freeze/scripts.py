"""Which files a script can reach, as far as its text tells.

A command starts in the workspace. So a script finds the project's other files only by importing them, or by first
working out where it is itself. Guessing too many only redoes some work, while guessing too few keeps a stale result.
"""

import os
import re
from typing import NamedTuple

SUFFIXES = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".php", ".ps1", ".lua")
NAME = re.compile(r"[\w.-]+")

_SHELLS = ("", ".sh", ".bash", ".ps1")
_COMMENT = re.compile(r"^[ \t]*(?:#|//).*", re.M)
_IMPORT = re.compile(
    r"(?:^[ \t]*(?:from|use|include)|\b(?:import\w*|__import__|require\w*)|\} from)\b(?: *\([^()]*\))?.*", re.M
)
_QUOTED = re.compile(r"""(?<=["'`/])[^"'`/\n]{1,100}(?=["'`/])""")
_ITSELF = re.compile(
    r"__file__|__dir|__filename|import\.meta|(?:argv|path)\[0\]|\$\{?0|BASH_SOURCE|PSScriptRoot|TASK_DIR", re.I
)
_VARIABLE = re.compile(r"""\$\{?[A-Z_]+\}?"?/|\benviron\b|getenv|process\.env|\bENV\b""")
_CLIMB = re.compile(r"""\.\./|["'/]\.\.(?!\.)|cd \.\.|parents|pardir|--show-toplevel""")
_STEP_UP = re.compile("parent|dirname|__dir|TASK_DIR")
_LOADED_UNASKED = {"__init__.py", "__main__.py", "conftest.py", "index.js", "package.json"}
_TASK = re.compile(r"""(^|\A\{.*)["']?(task_id|experiment_id)["']?:""", re.M)
_PLAN = '{\n"format_version"'
_READ = 1 << 22


class Reach(NamedTuple):
    beside: set[str]
    """What may be the name of a file, a folder or a module in the script's folder."""
    above: set[str]
    """Likewise, in the folders above."""
    knows_where: bool
    """It can open any file beside it, under a name that it computes."""


def reach_of(script: str) -> Reach:
    text = _COMMENT.sub("", _head(script))
    imports = "\n".join(_IMPORT.findall(text))
    imported = {*_LOADED_UNASKED, *NAME.findall(imports), *NAME.findall(imports.replace(".", " "))}
    through_variable = _VARIABLE.search(text)
    if not (through_variable or _ITSELF.search(text)):
        return Reach(imported, imported, knows_where=False)
    quoted = _QUOTED.findall(text)
    words = text if os.path.splitext(script)[1] in _SHELLS else " ".join(quoted)
    names = {*imported, *quoted, *NAME.findall(words)}
    climbs = through_variable or _CLIMB.search(text) or len(_STEP_UP.findall(text)) > 1
    return Reach(names, names if climbs else imported, knows_where=True)


def scripts_in(path: str) -> list[str]:
    if os.path.isdir(path):
        return sorted(file for top, _, names in os.walk(path) for name in names if is_script(file := f"{top}/{name}"))
    return [path] if is_script(path) else []


def is_script(path: str) -> bool:
    suffix = os.path.splitext(path)[1]
    return os.path.isfile(path) and (suffix in SUFFIXES or (not suffix and _head(path, 2) == "#!"))


def is_data(path: str) -> bool:
    """A file that is not a script, a task or something that a run writes."""
    if not os.path.isfile(path) or os.path.basename(path).startswith(".") or path.endswith((*SUFFIXES, ".log", ".out")):
        return False
    if path.lower().endswith((".yaml", ".yml")):
        return not _TASK.search(_head(path))
    return _head(path, len(_PLAN)) != _PLAN


def _head(path: str, size: int = _READ) -> str:
    with open(path, "rb") as file:
        return file.read(min(size, os.path.getsize(path))).decode("utf-8-sig", errors="replace")
