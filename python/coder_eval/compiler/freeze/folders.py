"""Which entries of a folder are shared by the tasks around it, and which belong to a task, a skill or a run.

The answer depends on the file system alone, so a fingerprint is the same whichever tasks are selected.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import PurePath

from attrs import Factory, define

from coder_eval.compiler.diagnostics.diagnostic import CompileError
from coder_eval.compiler.diagnostics.places import Document
from coder_eval.compiler.load.generated import is_run_dir
from coder_eval.compiler.load.project import Project, within
from coder_eval.compiler.load.reading import is_utf8_name, is_yaml, read_document, start_of
from coder_eval.sandboxes.workspace.ignore import CACHES

NEVER_PINNED = (*CACHES, ".git", ".env", ".venv", "node_modules", ".DS_Store")
"""Names that no helper folder brings with it, at any depth."""

_TASK_OR_EXPERIMENT = re.compile(rb"""(^|\A(\xef\xbb\xbf)?(\{.*)?)["']?(task_id|experiment_id)["']?:""", re.MULTILINE)
_START_OF_A_PLAN = b'{\n"format_version"'
_LARGEST_TASK_FILE = 1 << 22
OUTPUT_SUFFIXES = (".log", ".out")


@define
class Survey:
    """What lies below a folder. The paths are absolute."""

    holds_tasks: bool = False
    """A task or a run is in it, at any depth."""
    left_out: list[str] = Factory(list)
    """Skills, virtual environments, and what cannot be read."""
    links: list[str] = Factory(list)


@define
class SharedFiles:
    """The part of a folder that is no task's own."""

    names: list[str] = Factory(list)
    left_out: list[str] = Factory(list)
    """Absolute paths below those names."""
    links: list[str] = Factory(list)
    """The absolute paths of the symbolic links in it."""


class Folders:
    def __init__(self, project: Project, task_files: Mapping[str, Document | None]) -> None:
        """`task_files` are known to be tasks, which spares reading them again. Some have their documents."""
        self._project = project
        self.task_files = task_files
        self.entries = cache(entries_of)
        self.survey = cache(self._survey)
        self.suite_of = cache(self._suite_of)

    def document(self, task_file: str) -> Document | None:
        """The task file as it is written. None if it cannot be read, which is reported when it is compiled."""
        document = self.task_files.get(task_file)
        # A Harbor task's document is a translation of its file.
        if document and document.text:
            return document
        try:
            return read_document(task_file)
        except CompileError:
            return None

    def _suite_of(self, task_folder: str) -> list[str]:
        """The task's folder, and those above it as far as the one called `tasks`, or else only its parent.

        The project's own folder holds much more than a suite's helpers, so it is never one of those above.
        """
        root = self._project.root
        folders = [task_folder]
        while within(parent := os.path.dirname(folders[-1]), root) and parent != root:
            folders.append(parent)
        for count in range(len(folders), 0, -1):
            if os.path.basename(folders[count - 1]) == "tasks":
                return folders[:count]
        return folders[:2]

    def shared_files(self, folder: str, owned: frozenset[str]) -> SharedFiles:
        """`owned` has the paths below the folder that belong to one task."""
        is_root = folder == self._project.root
        files_only = is_root and self._is_more_than_a_suite()
        shared = SharedFiles()
        for entry in self.entries(folder):
            if entry.path in owned or entry.name.upper().startswith("README") or self.is_task_or_plan(entry.path):
                continue
            # A run is usually started here, and its output is often sent to a file.
            if is_root and (entry.name == "runs" or entry.name.endswith(OUTPUT_SUFFIXES)):
                continue
            if not os.access(entry, os.R_OK) or (files_only and entry.is_dir()):
                continue
            if entry.is_symlink():
                shared.links.append(entry.path)
            elif not entry.is_dir():
                shared.names.append(entry.name)
            else:
                below = self.survey(entry.path)
                if not below.holds_tasks and entry.path not in below.left_out:
                    shared.names.append(entry.name)
                    shared.left_out += below.left_out
                    shared.links += below.links
        if owned:
            shared.links = [link for link in shared.links if not is_covered(link, owned)]
            shared.left_out += sorted(_outermost_below(folder, owned))
        return shared

    def _is_more_than_a_suite(self) -> bool:
        """Whether the project's folder is a repository, a home or a temp folder, which may hold anything."""
        root = self._project.root
        home = self._project.env.get("HOME") or os.path.expanduser("~")
        wide = [os.path.realpath(home), os.path.realpath(tempfile.gettempdir())]
        return os.path.exists(f"{root}/.git") or any(within(folder, root) for folder in wide)

    def _survey(self, folder: str) -> Survey:
        entries = self.entries(folder)
        names = {entry.name for entry in entries}
        if self.holds_a_task_or_run(entries, names):
            return Survey(holds_tasks=True)
        is_skill = "SKILL.md" in names and os.path.basename(os.path.dirname(folder)) == "skills"
        if is_skill or "pyvenv.cfg" in names:
            return Survey(left_out=[folder])

        found = Survey()
        for entry in entries:
            if entry.is_symlink():
                found.links.append(entry.path)
            elif not os.access(entry, os.R_OK):
                found.left_out.append(entry.path)
            elif entry.is_dir():
                below = self.survey(entry.path)
                if below.holds_tasks:
                    return below
                found.left_out += below.left_out
                found.links += below.links
        return found

    def holds_a_task_or_run(self, entries: list[os.DirEntry[str]], names: set[str]) -> bool:
        is_harbor_task = {"task.toml", "tests"} <= names or {"task.toml", "steps"} <= names
        return is_harbor_task or is_run_dir(names) or any(self.is_task_file(entry.path) for entry in entries)

    def is_task_or_plan(self, path: str) -> bool:
        if path.endswith(".json") and start_of(path, len(_START_OF_A_PLAN)) == _START_OF_A_PLAN:
            return True
        return self.is_task_file(path)

    def is_task_file(self, path: str) -> bool:
        """Experiments count too: neither kind of file is data for a grader."""
        if not is_yaml(path):
            return False
        if path in self.task_files:
            return True
        return _TASK_OR_EXPERIMENT.search(start_of(path, _LARGEST_TASK_FILE)) is not None


def is_covered(path: str, paths: frozenset[str]) -> bool:
    """Whether the path is one of these, or lies in one."""
    return path in paths or any(str(parent) in paths for parent in PurePath(path).parents)


def _outermost_below(folder: str, paths: frozenset[str]) -> Iterator[str]:
    """The paths that lie in a subfolder, and not in another of the paths."""
    for path in paths:
        parent = os.path.dirname(path)
        if parent != folder and parent not in paths:
            yield path


def entries_of(folder: str) -> list[os.DirEntry[str]]:
    """In order of name. A name that is not UTF-8 is left out, since a plan could not hold it."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return []
    entries = [entry for entry in entries if entry.name not in NEVER_PINNED and is_utf8_name(entry.name)]
    return sorted(entries, key=lambda entry: entry.name)
