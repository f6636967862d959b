"""The project's files that a command depends on: those that it names, and those that they can reach.

A command starts in the workspace. So a script finds the project's other files only by importing them, or by first
working out where it is itself. Pinning too much only redoes some work, while pinning too little keeps a stale result.
"""

import glob
import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

from coder_eval.compiler.freeze.pins import OUTPUTS, Pins
from coder_eval.compiler.load.project import VARIABLE, within
from coder_eval.compiler.load.reading import is_text
from coder_eval.sandboxes.workspace.ignore import CACHES

_WORD = re.compile(r"""[^\s"'`;|&<>()=:,]+""")
_BELOW = re.compile(r"""(?:"?/["']?([^"'\n]{0,1000}))?""")
_WRITES = re.compile(r"""(>|\b(touch|mkdir|tee|rm)\s(\s*-\w+\s)*)\s*"?\Z""")
_NOT_FILES = ("REFERENCE_DIR", "HOME", "PWD", "OLDPWD", "VIRTUAL_ENV", "TMPDIR")

_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".php", ".ps1", ".lua")
_IMPORT = re.compile(r"\b(?:import\w*|__import__|from|require\w*|include|use)\b(?: *\([^()]*\))?.*", re.M)
_FINDS_ITSELF = r"__file__|__dir|__filename|import\.meta|argv\[0\]|path\[0\]|\$\{?0|BASH_SOURCE|PSScriptRoot|task_dir"
_LOADED_UNASKED = {"__init__.py", "__main__.py", "conftest.py", "index.js", "package.json"}
_TASK = re.compile(r"""(^|\A\{.*)["']?(task_id|experiment_id)["']?:""", re.M)
_PLAN = '{\n"format_version"'
_READ = 1 << 22


class Named(NamedTuple):
    inputs: tuple[int, ...]
    missing: tuple[str, ...]
    """Paths below `$TASK_DIR` that are not there."""


class Helpers:
    def __init__(self, pins: Pins) -> None:
        self._pins, self._project = pins, pins.project
        self._starts = {
            name: real
            for name, value in pins.project.env.items()
            if name not in _NOT_FILES and os.path.isabs(value) and self._inside(real := os.path.realpath(value))
        }
        self._finds_itself = re.compile(
            "|".join((_FINDS_ITSELF, *(rf"\b{re.escape(name)}\b" for name in self._starts))), re.I
        )
        self.of = lru_cache(10_000)(self._of)
        self._matches = cache(_matches)
        self._entries = cache(_entries)
        self._read = cache(self._read_script)
        self._reach = cache(self._reach_of)
        self._loose = cache(self._loose_files)

    def _inside(self, path: str) -> bool:
        return within(path, self._project.root)

    def _of(self, command: str, task_dir: str) -> Named:
        """Raises `Mistake` for a file that cannot be read."""
        paths, missing = self._named_in(command, task_dir)
        # A folder that holds the task file is not pinned whole: it often holds other tasks too.
        entered = {path for path in paths if within(task_dir, path)}
        named = {*paths - entered, *(path for folder in entered for path in _entries_named(command, folder))}
        named = set(filter(self._inside, named))
        inputs = {self._pin(path) for path in sorted(named) if not _is_below(path, named)}
        for folder in sorted(entered):
            inputs.update(self._loose(folder, not any(within(path, folder) for path in named)))
        words = set(re.findall(r"[\w.-]+", command))
        for path in sorted(named):
            arguments = frozenset(self._entries(os.path.dirname(path)).keys() & words)
            inputs.update(self._reach(path, arguments, task_dir))
        return Named(tuple(sorted(inputs, key=self._order)), tuple(missing))

    def _order(self, index: int) -> tuple[str, str]:
        return self._pins.inputs[index].path, self._pins.inputs[index].digest

    def _named_in(self, command: str, task_dir: str) -> tuple[set[str], list[str]]:
        """What follows `$TASK_DIR`, or another variable that leads into the project."""
        found: set[str] = set()
        missing = []
        for variable in VARIABLE.finditer(command):
            name = variable[1] or variable[2]
            start = task_dir if name == "TASK_DIR" else self._starts.get(name)
            rest = _BELOW.match(command, variable.end())[1] or ""  # type: ignore[index]
            # What a command writes is no input, and a variable alone is as likely to name an output.
            written = _WRITES.search(command, max(0, variable.start() - 100), variable.start())
            if not start or written or (name != "TASK_DIR" and not re.match(r"[^\s$*]", rest)):
                continue
            word = _WORD.match(rest)
            # The whole of it, in case it was quoted, or else its first word.
            whole = " " in rest and os.path.exists(path := f"{start}/{rest}") and [os.path.normpath(path)]
            paths = whole or self._matches(start, word[0] if word else "")
            if rest and not paths and name == "TASK_DIR":
                missing.append(rest.split()[0] if rest.strip() else rest)
            found.update(filter(self._inside, paths))
        return found, missing

    def _pin(self, path: str, **rules: Any) -> int:
        return self._pins.pin(self._project.relative(path), "helper", ignore=CACHES, **rules)

    def _reach_of(self, helper: str, arguments: frozenset[str], task_dir: str) -> list[int]:
        """What the helper mentions beside or above itself, and so on from those; and loose data that it could open."""
        seen, inputs, pending = {helper}, [], _scripts_in(helper)
        while pending:
            words, roams = self._read(script := pending.pop())
            if roams:
                words = words | arguments
                inputs += self._loose(os.path.dirname(script), False)
            for path in self._mentioned(words, os.path.dirname(script), task_dir):
                if path not in seen:
                    seen.add(path)
                    pending += [path] if _is_script(path) else []
        reached = sorted(path for path in seen - {helper} if not _is_below(path, seen))
        return inputs + [self._pin(path, implied=True) for path in reached]

    def _read_script(self, path: str) -> tuple[set[str], bool]:
        """The names that may lead to files, and whether it works out where it is."""
        roams = bool(self._finds_itself.search(text := _head(path)))
        return _words(text if roams else "\n".join(_IMPORT.findall(text))), roams

    def _mentioned(self, words: set[str], folder: str, task_dir: str) -> Iterator[str]:
        """The entries with these names in this folder, in those above it, and in the folders among them."""
        pending = [above for above in (folder, *map(str, PurePath(folder).parents)) if self._inside(above)]
        searched = set(map(os.path.realpath, pending))
        while pending:
            entries = self._entries(pending.pop())
            for path in (path for word in sorted(entries.keys() & words) for path in entries[word]):
                if not within(task_dir, real := os.path.realpath(path)):
                    yield path
                if real not in searched and os.path.isdir(real):
                    searched.add(real)
                    pending.append(path)

    def _loose_files(self, folder: str, scripts_too: bool) -> list[int]:
        """The files directly in a folder, for a script that may compute their names."""
        paths = sorted({path for paths in self._entries(folder).values() for path in paths if os.path.isfile(path)})
        paths = [path for path in paths if _is_data(path) or (scripts_too and path.endswith(_SCRIPTS))]
        # Inside a folder, a link counts by where it leads and not by what is there.
        links = [self._pin(path, implied=True) for path in paths if os.path.islink(path)]
        names = tuple(os.path.basename(path) for path in paths if not os.path.islink(path))
        return [*links, self._pin(folder, implied=True, only=names)] if names else links


def _matches(start: str, word: str) -> list[str]:
    """A variable in `word` matches anything."""
    if os.path.exists(path := os.path.normpath(f"{start}/{word}")):
        return [path]
    pattern = VARIABLE.sub("*", word).partition("$")[0]
    return [os.path.normpath(f"{start}/{path}") for path in glob.glob(pattern or ".", root_dir=start)]


def _entries_named(command: str, folder: str) -> Iterator[str]:
    """For `cd "$TASK_DIR" && sh check.sh`, and for `python -m checks.run`."""
    for word in _WORD.findall(command):
        for name in (word, f"{word}.py", word.partition(".")[0]):
            path = os.path.normpath(f"{folder}/{name}")
            if not name.startswith("/") and os.path.exists(path) and not within(folder, path):
                yield path
                break


def _entries(folder: str) -> dict[str, list[str]]:
    """By each word that can stand for them: an import leaves out a script's suffix."""
    entries: dict[str, list[str]] = {}
    for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else ():
        path = os.path.join(folder, name)
        if name not in (*OUTPUTS, *CACHES, "node_modules") and is_text(name) and os.access(path, os.R_OK):
            stem, suffix = os.path.splitext(name)
            for word in (name, stem) if suffix in _SCRIPTS else (name,):
                entries.setdefault(word, []).append(path)
    return entries


def _words(text: str) -> set[str]:
    """Whatever could be a file's or a module's name."""
    names = set(re.findall(r"[\w.-]+", text))
    quoted = re.findall(r"""(?<=["'/])[^"'/\n]{1,100}(?=["'/])""", text)
    return {*names, *quoted, *_LOADED_UNASKED, *(part for name in names for part in name.split("."))}


def _scripts_in(path: str) -> list[str]:
    if os.path.isdir(path):
        return [file for top, _, names in os.walk(path) for name in names if _is_script(file := f"{top}/{name}")]
    return [path] if _is_script(path) else []


def _is_script(path: str) -> bool:
    suffix = os.path.splitext(path)[1]
    return os.path.isfile(path) and (suffix in _SCRIPTS or (not suffix and _head(path, 2) == "#!"))


def _is_data(path: str) -> bool:
    """Not a script, a task file or something that a run writes."""
    if os.path.basename(path).startswith(".") or path.endswith((*_SCRIPTS, ".log", ".out")):
        return False
    if path.lower().endswith((".yaml", ".yml")):
        return not _TASK.search(_head(path))
    return not _head(path, len(_PLAN)).startswith(_PLAN)


def _is_below(path: str, others: set[str]) -> bool:
    return len(others) > 1 and any(str(parent) in others for parent in PurePath(path).parents)


def _head(path: str, size: int = _READ) -> str:
    with open(path, "rb") as file:
        return file.read(min(size, os.path.getsize(path))).decode("utf-8-sig", errors="replace")
