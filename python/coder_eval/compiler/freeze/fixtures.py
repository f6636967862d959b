"""Tells whose starting files and references are whose, in a folder that holds several tasks.

Without this, each task's graders would depend on every other task's files, and an export would copy them all into each.
"""

import os
from collections import Counter
from functools import cache

from coder_eval.compiler.freeze.folders import Folders, is_covered
from coder_eval.compiler.load import path_keys
from coder_eval.compiler.load.project import Project, within

_KEYS = path_keys.key_tree(("sandbox.template_sources.*.path", "reference.directory", "reference.file"))


class Fixtures:
    """All paths are absolute."""

    def __init__(self, project: Project, folders: Folders) -> None:
        self._project = project
        self._folders = folders
        self._named_by = cache(self._find_named_by)
        self.owned_in = cache(self._owned_in)

    def _owned_in(self, folder: str) -> frozenset[str]:
        """The fixtures below the folder that just one of its tasks names, and the folders that hold nothing else."""
        task_files = [entry.path for entry in self._folders.entries(folder) if self._folders.is_task_file(entry.path)]
        if len(task_files) < 2:
            return frozenset()
        users = Counter(path for file in task_files for path in self._named_by(file))
        owned = {path for path, count in users.items() if count == 1 and path != folder and within(path, folder)}

        added = set(owned)
        while added:
            parents = set(map(os.path.dirname, added)) - owned - {folder}
            added = {parent for parent in parents if self._holds_only(parent, owned)}
            owned |= added
        return frozenset(owned)

    def _holds_only(self, folder: str, paths: set[str]) -> bool:
        return all(entry.path in paths for entry in self._folders.entries(folder))

    def own(self, task_file: str) -> list[str]:
        """The task's fixtures that its suite's shared files leave out."""
        suite = self._folders.suite_of(os.path.dirname(task_file))
        owned_by_folder = [owned for owned in map(self.owned_in, suite) if owned]
        if not owned_by_folder:
            return []
        paths = sorted(self._named_by(task_file))
        return [path for path in paths if any(is_covered(path, owned) for owned in owned_by_folder)]

    def _find_named_by(self, task_file: str) -> set[str]:
        document = self._folders.document(task_file)
        if document is None:
            return set()
        paths = set()
        for _, text in path_keys.paths_in(document.data, _KEYS):
            path = self._project.named_in(task_file, text)
            if path and os.path.exists(path):
                paths.add(path)
        return paths
