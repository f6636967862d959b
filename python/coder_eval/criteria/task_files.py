"""Graders read a copy of part of the project. This finds what a grader missed there, and the grant to add."""

import filecmp
import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from attrs import frozen

from coder_eval._core import TreeFilter
from coder_eval.criteria.workspace import is_glob
from coder_eval.sandboxes.workspace.ignore import CACHES

_END_OF_PATH = re.compile(r"""[\s'"`‘’“”:;,=|&<>()\[\]\\]|\.(?=\s|$)|$""")
_LONGEST_PATH = 500
_MOST_MENTIONS = 500
_MOST_FOLDERS = 20_000
_FAILED_PYTHON_IMPORT = re.compile(r"No module named '?([\w.]+)")
_FAILED_NODE_IMPORT = re.compile(r"Cannot find (?:module|package) '([^'\n]+)'")
_LEADING_DOTS = re.compile(r"^(\.\.?/)+")
_NODE_ENDINGS = ("", ".js", ".cjs", ".mjs", ".json", "/index.js")


@frozen
class ProjectCopy:
    copy: Path
    project: Path
    task_dir: Path
    """The task's folder, inside the copy."""
    reference: Path | None

    def advice(self, original: Path) -> str:
        """Tells the author how to let graders read this path of the project."""
        in_project = original.relative_to(self.project)
        entry = os.path.relpath(self.copy / in_project, self.task_dir)
        return f"graders cannot read the project's {in_project}; add `{entry}` to `sandbox.grading.readable`"

    def is_worth_searching(self, text: str) -> bool:
        """A quick test, which reads no file, of whether the text could name something that the copy lacks."""
        if str(self.copy) in text or str(self.project) in text:
            return True
        return bool(_files_of_failed_imports(text))

    def left_out(self, path: Path) -> Path | None:
        """The project's own file or folder for a path of the copy, if only the project has it."""
        path = Path(os.path.normpath(path))
        while is_glob(path.name) and not os.path.exists(self._original(path) or path):
            path = path.parent
        original = self._original(path)
        if original is None or os.path.lexists(path) or not self._can_grant(original):
            return None
        return original

    def left_out_in(self, text: str) -> Path | None:
        """The project's own file or folder for the first path in the text that the copy lacks."""
        for readings in _mentions(self.copy, text):
            for path in readings:
                if os.path.lexists(path):
                    break
                original = self.left_out(path)
                if original:
                    return original
        return None

    def project_paths_in(self, text: str) -> list[Path]:
        """The files and folders of the real project that the text names by their absolute paths."""
        paths = dict.fromkeys(existing_paths_in(self.project, text))
        return [path for path in paths if self._can_grant(path)]

    def module_left_out(self, text: str) -> Path | None:
        """The project's own file for an import that failed in the text, if the copy lacks that file."""
        names = _files_of_failed_imports(text)
        if not names:
            return None
        for folder in islice(_source_folders(self.project), _MOST_FOLDERS):
            for name in names:
                module = folder / name
                if os.path.isfile(module) and self.left_out(self.copy / module.relative_to(self.project)):
                    is_package = module.name in ("__init__.py", "index.js", "package.json")
                    return module.parent if is_package else module
        return None

    def _original(self, path: Path) -> Path | None:
        if not path.is_relative_to(self.copy):
            return None
        return self.project / path.relative_to(self.copy)

    def _can_grant(self, original: Path) -> bool:
        """Test runners warn of caches that they cannot write, and the reference is never read through a grant."""
        in_project = original.relative_to(self.project)
        if not os.path.exists(original) or not TreeFilter(ignore=CACHES).keeps(in_project):
            return False
        return not self._is_of_reference(original)

    def _is_of_reference(self, original: Path) -> bool:
        """Only a snapshot of the reference is at hand, so its place in the project is recognised by its contents."""
        if self.reference is None:
            return False
        in_project = original.relative_to(self.project)
        if (self.copy / in_project).is_relative_to(self.reference):
            return True
        for folder in (in_project, *in_project.parents):
            counterpart = self.reference / in_project.relative_to(folder)
            if counterpart.is_file() and original.is_file() and filecmp.cmp(counterpart, original, shallow=False):
                return True
            if counterpart.is_dir() and original.is_dir():
                names = set(os.listdir(counterpart))
                if names and names.issubset(os.listdir(original)):
                    return True
        return False


def existing_paths_in(folder: Path, text: str) -> Iterator[Path]:
    """The files and folders below `folder` that the text names."""
    for readings in _mentions(folder, text):
        path = next(filter(os.path.exists, readings), None)
        if path and folder in path.parents:
            yield path


def _mentions(folder: Path, text: str) -> Iterator[list[Path]]:
    """For each path under the folder in the text: its readings, longest first, since a name may hold a space."""
    rest_of_line = re.compile(rf"{re.escape(str(folder))}(?=(/[^\n\0]{{1,{_LONGEST_PATH}}}))")
    for rest in islice(dict.fromkeys(rest_of_line.findall(text)), _MOST_MENTIONS):
        readings = []
        for end in _END_OF_PATH.finditer(rest):
            written = f"{folder}{rest[: end.start()]}"
            readings.append(Path(os.path.normpath(written)))
        yield readings[::-1]


def _files_of_failed_imports(text: str) -> list[str]:
    """The relative paths that would hold the first Python module and the first Node module that were not found."""
    names = []
    python_import = _FAILED_PYTHON_IMPORT.search(text)
    if python_import:
        module = python_import[1].strip(".").replace(".", "/")
        names += [f"{module}.py", f"{module}/__init__.py"]
    node_import = _FAILED_NODE_IMPORT.search(text)
    if node_import:
        module = node_import[1]
        if module.startswith("."):
            stem = _LEADING_DOTS.sub("", module)
            names += [stem + ending for ending in _NODE_ENDINGS]
        elif not module.startswith("/"):
            names.append(f"node_modules/{module}/package.json")
    return [name for name in names if not name.startswith("/") and ".." not in name]


def _source_folders(project: Path) -> Iterator[Path]:
    """The project's folders, shallowest first, without hidden folders, installed packages and run directories."""
    pending = deque([project])
    while pending:
        folder = pending.popleft()
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError:
            continue
        if "pyvenv.cfg" in entries or "execution.json" in entries:
            continue
        yield folder
        for name in sorted(entries):
            is_skipped = name.startswith(".") or name == "node_modules"
            if not is_skipped and entries[name].is_dir(follow_symlinks=False):
                pending.append(folder / name)
