"""Finds the files of other folders that a `pre_run` script uses.

Such a script runs on the host, so nothing keeps it to the files that are pinned. But a path from the script to another
file goes up to a common folder and then down by names, and the script has to spell out those names. So every path
whose names are all words of the script is taken to be used. A wrong match can only cause a needless rerun.
"""

import os
import re
from collections.abc import Iterator, Set
from functools import cache

from coder_eval.compiler.freeze.folders import Folders, entries_of
from coder_eval.compiler.load.project import within
from coder_eval.compiler.load.reading import start_of

_CODE_SUFFIXES = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".ps1")
_LARGEST_SCRIPT = 1 << 20
_FILE_NAME = re.compile(r"[\w.-]+")
_MODULE_NAME = re.compile(r"[\w-]+")


class ScriptHelpers:
    def __init__(self, root: str, folders: Folders) -> None:
        self._root = root
        self._folders = folders
        self._entries = cache(entries_of)
        self._named_by = cache(self._find_named_by)

    def of(self, script: str) -> list[str]:
        """The files and folders that the script names, and those that they name in turn. Paths are absolute."""
        found = {script}
        unread = [script]
        while unread:
            for path in self._named_by(unread.pop()):
                if path not in found:
                    found.add(path)
                    unread.append(path)
        return sorted(found - {script})

    def _find_named_by(self, script: str) -> list[str]:
        if not _is_code(script):
            return []
        text = start_of(script, _LARGEST_SCRIPT).decode(errors="replace")
        # Python runs a package's `__init__.py` although no import names it, and Node does so with `index.js`.
        words = {*_FILE_NAME.findall(text), *_MODULE_NAME.findall(text), "__init__", "index"}
        folder = os.path.dirname(script)
        suite = self._folders.suite_of(folder)[-1]
        named: set[str] = set()
        while within(folder, self._root):
            named.update(self._named_in(folder, words, takes_data=within(folder, suite) and folder != self._root))
            if folder == self._root:
                break
            folder = os.path.dirname(folder)
        return [path for path in named if not within(script, path)]

    def _named_in(self, folder: str, words: Set[str], *, takes_data: bool) -> Iterator[str]:
        """Outside the suite only code is taken, since a common word such as `docs` or `out` may name anything there."""
        for entry in self._entries(folder):
            stem, suffix = os.path.splitext(entry.name)
            is_named = entry.name in words or (stem in words and suffix in _CODE_SUFFIXES)
            if not is_named or not os.access(entry, os.R_OK):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from self._named_in(entry.path, words, takes_data=takes_data)
                if takes_data and not self._folders.survey(entry.path).holds_tasks:
                    yield entry.path
            elif _is_code(entry.path) or (takes_data and self._is_data(entry)):
                yield entry.path

    def _is_data(self, entry: os.DirEntry[str]) -> bool:
        if entry.is_dir():
            return not self._folders.survey(entry.path).holds_tasks
        return entry.is_file() and not self._folders.is_task_or_plan(entry.path)


def _is_code(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    return path.endswith(_CODE_SUFFIXES) or start_of(path, 2) == b"#!"
