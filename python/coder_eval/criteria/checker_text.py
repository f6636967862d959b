"""The text that an author wrote for one criterion: its command, and the task's files that the command leads to."""

import os
import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from coder_eval.criteria.base import Criterion, Evidence

_WORD = re.compile(r"[\w-]+")
_PATH_IN_TASK_DIR = re.compile(r"""TASK_DIR\}?"?(/[^\s"'`;|&<>()*]*)?""")
_LOADED_WITH_NEIGHBOURS = ("conftest.py", "__init__.py")
_LARGEST_SCRIPT = 1 << 20
_NAMES_REFERENCE = re.compile(r"REFERENCE_DIR|\.reference\b")
_FROM_TASK_DIR = r"""(?:TASK_DIR|task_dir|__file__|__dirname|dirname).{0,60}?[/,(]\s*["']?/?"""


def checker_text(criterion: Criterion, evidence: Evidence) -> str:
    """The command, the files that it names, the files that those name, and so on. Call it in a thread."""
    folder = evidence.task_files
    if folder is None or folder == evidence.project:
        folder = evidence.task_dir
    return _followed("\n".join(criterion.scripts()), evidence.task_dir, folder, evidence.reference_places)


def asks_for_reference(text: str, places: tuple[Path, ...]) -> bool:
    """Whether a checker's text names the reference: by its variable, or by a path from the task's folder."""
    if _NAMES_REFERENCE.search(text):
        return True
    return any(re.search(rf"{_FROM_TASK_DIR}{re.escape(place.name)}(?![\w.-])", text) for place in places)


@lru_cache(maxsize=32)
def _followed(command: str, task_dir: Path, folder: Path, skipped: tuple[Path, ...]) -> str:
    by_stem = _files_by_stem(folder)
    texts = [command]
    pending = _named_files(command, task_dir)
    seen: set[Path] = set()
    while pending:
        path = pending.pop()
        if path in seen or any(path.is_relative_to(place) for place in skipped):
            continue
        seen.add(path)
        text = _read(path)
        texts.append(text)
        pending += [path.with_name(name) for name in _LOADED_WITH_NEIGHBOURS]
        for word in by_stem.keys() & _WORD.findall(text):
            pending += by_stem[word]
    return "\n".join(texts)


def _named_files(command: str, task_dir: Path) -> list[Path]:
    """A command that names a folder, as `cd "$TASK_DIR"` does, may run any file in it."""
    files = []
    for named in _PATH_IN_TASK_DIR.finditer(command):
        path = Path(os.path.normpath(f"{task_dir}{named[1] or ''}"))
        if os.path.isfile(path):
            files.append(path)
            continue
        if not os.path.isdir(path):
            path = path.parent  # The rest is a glob or a variable, or has a space.
        if path.is_relative_to(task_dir) or named[1]:
            for paths in _files_by_stem(path).values():
                files += paths
    return files


@lru_cache(maxsize=32)
def _files_by_stem(folder: Path) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in (".git", ".venv", "node_modules")]
        for name in names:
            files[name.partition(".")[0]].append(Path(parent, name))
    return files


def _read(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_SCRIPT:
            return ""
        content = path.read_bytes()
    except OSError:
        return ""
    if b"\0" in content:
        return ""
    return content.decode(errors="replace")
