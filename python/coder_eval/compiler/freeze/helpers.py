"""The project's files that a command depends on: those that it names, and those that they can reach."""

import glob
import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

from coder_eval.compiler.freeze.pins import OUTPUTS, Pins
from coder_eval.compiler.freeze.scripts import NAME, SUFFIXES, is_data, is_script, reach_of, scripts_in
from coder_eval.compiler.load.discovery import is_generated
from coder_eval.compiler.load.project import VARIABLE, within
from coder_eval.compiler.load.reading import is_text
from coder_eval.sandboxes.workspace.ignore import CACHES

_WORD = re.compile(r"""[^\s"'`;|&<>()=:,]+""")
_BELOW = re.compile(r"""(?:"?/["']?([^"'\n]{0,1000}))?""")
_WRITES = re.compile(r"""(>|\b(touch|mkdir|tee|rm)\s(\s*-\w+\s)*)\s*"?\Z""")
_NOT_FILES = ("REFERENCE_DIR", "HOME", "PWD", "OLDPWD", "VIRTUAL_ENV", "TMPDIR")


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
        self.of = lru_cache(10_000)(self._of)
        self._matches = cache(_matches)
        self._is_output = cache(_is_output)
        self._entries = cache(_entries)
        self._read = cache(reach_of)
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
            # As in `pytest "$TASK_DIR"`, where nothing says what is read.
            whole = folder == task_dir != self._project.root and not any(within(path, folder) for path in named)
            inputs.update(self._loose(folder, whole), self._reach(folder, frozenset(), task_dir) if whole else ())
        words = set(NAME.findall(command))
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
        seen, homes, pending = {helper}, set(), scripts_in(helper)
        while pending:
            reach, home = self._read(script := pending.pop()), os.path.dirname(script)
            above = [folder for folder in map(str, PurePath(home).parents) if self._inside(folder)]
            beside = reach.beside | arguments if reach.knows_where else reach.beside
            homes.update([home] * reach.knows_where)
            found = {*self._mentioned(beside, [home], task_dir), *self._mentioned(reach.above, above, task_dir)} - seen
            seen |= found
            pending += filter(is_script, found)
        reached = sorted(path for path in seen - {helper} if not _is_below(path, seen))
        loose = sorted(home for home in homes if home not in seen and not _is_below(home, seen))
        inputs = [self._pin(path, implied=True) for path in reached]
        return inputs + [index for home in loose for index in self._loose(home, False)]

    def _mentioned(self, words: set[str], folders: list[str], task_dir: str) -> Iterator[str]:
        """The entries with these names in these folders, and in the folders among those entries."""
        searched = set(map(os.path.realpath, folders))
        while folders:
            entries = self._entries(folders.pop())
            for path in (path for word in sorted(entries.keys() & words) for path in entries[word]):
                if within(task_dir, real := os.path.realpath(path)) or self._is_output(real):
                    continue
                yield path
                if real not in searched and os.path.isdir(real):
                    searched.add(real)
                    folders.append(path)

    def _loose_files(self, folder: str, whole: bool) -> list[int]:
        """The data directly in a folder. With `whole`, its scripts and folders too."""
        paths = sorted({path for paths in self._entries(folder).values() for path in paths})
        more = [path for path in paths if whole and (is_script(path) or os.path.isdir(path))]
        paths = sorted({*filter(is_data, paths), *(path for path in more if not self._is_output(path))})
        # Inside a folder, a link counts by where it leads and not by what is there.
        links = [self._pin(path, implied=True) for path in paths if os.path.islink(path)]
        names = tuple(os.path.basename(path) for path in paths if not os.path.islink(path))
        return [*links, self._pin(folder, implied=True, only=names)] if names else links


def _is_output(path: str) -> bool:
    """A virtual environment, a run directory or a folder of those, which a script may mention by chance."""
    if not os.path.isdir(path):
        return False
    inner = [entry.path for entry in os.scandir(path) if entry.is_dir() and os.access(entry, os.R_OK)]
    return any(is_generated(os.listdir(folder)) for folder in (path, *inner))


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
            for word in (name, stem) if suffix in SUFFIXES else (name,):
                entries.setdefault(word, []).append(path)
    return entries


def _is_below(path: str, others: set[str]) -> bool:
    return len(others) > 1 and any(str(parent) in others for parent in PurePath(path).parents)
