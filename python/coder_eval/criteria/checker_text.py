"""The text that an author wrote for one criterion: its command, and the task's files that the command leads to."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path, PurePath

from coder_eval.criteria.base import Criterion, Evidence
from coder_eval.variables import SET_BY_THE_SANDBOX, names_in, names_in_code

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
    command = "\n".join(criterion.scripts())
    named = _files_named_through_variables(command, folder, evidence)
    return _followed(command, named, evidence.task_dir, folder, evidence.reference_places)


def folders_in_variables(text: str, env: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    """The host's variables that the text reads and that hold an absolute path."""
    names = {*names_in(text), *names_in_code(text)} - SET_BY_THE_SANDBOX
    for name in sorted(names):
        folder = Path(env.get(name, ""))
        if folder.is_absolute():
            yield name, folder


def spells_path(text: str, variable: str, path: PurePath) -> bool:
    """Whether the text goes from the variable along this relative path, with slashes or as a function's arguments."""
    way = r"\W{1,8}".join(map(re.escape, (variable, *path.parts)))
    return re.search(rf"{way}(?![\w-])", text) is not None


def _files_named_through_variables(command: str, folder: Path, evidence: Evidence) -> tuple[Path, ...]:
    """A suite may reach its checkers through a variable of its own, as in `$REPO/checks/run.py`."""
    files = []
    for name, original in folders_in_variables(command, evidence.providers.env):
        original = original.resolve()
        if not original.is_relative_to(evidence.project):
            continue
        start = (evidence.task_files or evidence.project) / original.relative_to(evidence.project)
        by_stem = _files_by_stem(folder)
        for word in sorted(by_stem.keys() & _WORD.findall(command)):
            for path in by_stem[word]:
                if path.is_relative_to(start) and spells_path(command, name, path.relative_to(start)):
                    files.append(path)
    return tuple(files)


def asks_for_reference(text: str, places: tuple[Path, ...]) -> bool:
    """Whether a checker's text names the reference: by its variable, or by a path from the task's folder."""
    if _NAMES_REFERENCE.search(text):
        return True
    return any(re.search(rf"{_FROM_TASK_DIR}{re.escape(place.name)}(?![\w.-])", text) for place in places)


@lru_cache(maxsize=32)
def _followed(command: str, named: tuple[Path, ...], task_dir: Path, folder: Path, skipped: tuple[Path, ...]) -> str:
    by_stem = _files_by_stem(folder)
    texts = [command]
    pending = [*named, *_named_files(command, task_dir)]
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
