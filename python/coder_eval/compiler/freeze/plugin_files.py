"""Which files of a plugin's folder the agent gets: all but the answers, and what runs and tools have left there.

The folder is often a whole repository, with tasks inside. What is left out depends on all the tasks that lie in it or
beside the selected ones, so a fingerprint is the same whichever of them run.
"""

import os
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

from attrs import Factory, define, evolve, frozen

from coder_eval.compiler.freeze.folders import OUTPUT_SUFFIXES, Folders
from coder_eval.compiler.load import path_keys
from coder_eval.compiler.load.case_folders import is_case_folder
from coder_eval.compiler.load.discovery import named_paths
from coder_eval.compiler.load.generated import holds_graded_evals
from coder_eval.compiler.load.plugins import PARTS
from coder_eval.compiler.load.project import Project, within
from coder_eval.compiler.load.reading import is_utf8_name
from coder_eval.harnesses.skills import named_evals_folder
from coder_eval.plan import Input
from coder_eval.sandboxes.workspace.ignore import CACHES

_NOT_PART_OF_A_PLUGIN = (*CACHES, ".git", ".env", ".venv", ".DS_Store")
_MARKS_OF_GENERATED_FOLDERS = {"pyvenv.cfg", "CACHEDIR.TAG"}
_DATA_KEYS = path_keys.key_tree(("initial_prompt_file", "dataset.paths.*"))
_SAMPLE_SUFFIXES = (".example", ".sample", ".template")


@frozen
class PluginFiles:
    """The paths are relative to the plugin."""

    only: tuple[str, ...]
    """The entries at its top. A plan or a report that is written there later is no part of it."""
    without: tuple[str, ...]

    def has(self, path: str) -> bool:
        is_selected = path == "." or path.partition("/")[0] in self.only
        return is_selected and not any(within(path, answer) for answer in self.without)


class Plugins:
    def __init__(self, project: Project, folders: Folders) -> None:
        self._project = project
        self._folders = folders
        self.files_of = cache(self._files_of)
        self.as_input = cache(self._as_input)
        self._named_by = cache(self._paths_named_by)

    def _as_input(self, path: str) -> Input:
        """The plugin as an input that has no digest yet."""
        files = self.files_of(path)
        skill = ""
        if self._project.plugin(path).linked:
            base, files = self.with_linked_files(path)
            if base != self._project.real(path):
                skill = os.path.relpath(self._project.real(path), base)
                path = self._project.relative(base)
        rules: dict[str, Any] = {"ignore": _NOT_PART_OF_A_PLUGIN, "only": files.only, "without": files.without}
        return Input(path=path, kind="plugin", digest="", skill=skill, **rules)

    def with_parts_only(self, item: Input, plugin: str) -> Input:
        """`item` is the input of the plugin at `plugin`. A single skill has nothing but its parts already."""
        contents = self._project.plugin(plugin)
        if any(os.path.samefile(skill.file.parent, self._project.real(plugin)) for skill in contents.skills):
            return item
        parts = [part for part in contents.parts if part.partition("/")[0] in item.only]
        return evolve(item, only=tuple(parts))

    def _files_of(self, plugin: str) -> PluginFiles:
        """`plugin` is in the plan's form."""
        root = self._project.real(plugin)
        parts = {f"{root}/{part}" for part in self._project.plugin(plugin).parts}
        search = _Search(self._folders, root, parts)
        search.look_in(root)
        evals = named_evals_folder(root)
        if evals:
            search.leave_out_unless_needed(evals)

        task_files = search.task_files
        if any(entry.is_dir() and entry.path not in parts for entry in self._folders.entries(root)):
            task_files = task_files | self._tasks_around
        for file in sorted(task_files):
            for path in self._named_by(file):
                search.leave_out_unless_needed(path)
        return search.result()

    def with_linked_files(self, skill: str) -> tuple[str, PluginFiles]:
        """For a single skill, the real folder that holds it and all that it links to, and the files to take from it."""
        root = self._project.real(skill)
        linked = []
        for path in self._project.plugin(skill).linked or ():
            below_shared_folder = os.path.relpath(path, os.path.commonpath([root, path])).split("/")
            is_secret = _is_settings_with_secrets(os.path.basename(path)) or self._folders.is_task_file(path)
            if not is_secret and not {"evals", "evals.json"}.intersection(below_shared_folder):
                linked.append(path)
        own = self.files_of(skill)
        if not linked:
            return root, own

        search = _Search(self._folders, root, parts=set())
        for path in filter(os.path.isdir, linked):
            search.look_in(path)
        # A skill beside its links is still given the folder above `skills`, which is the root of its plugin.
        base = os.path.commonpath([root, *linked])
        if os.path.basename(base) == "skills":
            base = os.path.dirname(base)
        only = [*(f"{root}/{name}" for name in own.only), *linked]
        without = [*(f"{root}/{path}" for path in own.without), *sorted(search.left_out)]
        return base, PluginFiles(
            only=tuple(os.path.relpath(path, base) for path in only),
            without=tuple(os.path.relpath(path, base) for path in without),
        )

    @cached_property
    def _tasks_around(self) -> set[str]:
        """The selected tasks, and the others of their suites."""
        own_folders = set(map(os.path.dirname, self._folders.task_files))
        suites = {self._folders.suite_of(folder)[-1] for folder in own_folders}
        files = set(self._folders.task_files)
        for suite in suites - {self._project.root}:
            files.update(_tasks_below(suite, self._folders))
        return files

    def _paths_named_by(self, task_file: str) -> list[str]:
        """The task's reference, hidden tests, starting files, dataset and graders."""
        document = self._folders.document(task_file)
        if document is None:
            return []
        paths = []
        for key, text in named_paths(document) | path_keys.paths_in(document.data, _DATA_KEYS):
            if key == path_keys.PLUGIN or key.endswith(".url"):
                continue
            path = self._project.named_in(task_file, text)
            if path is None:
                continue
            paths.append(path)
            if key == "helper" and os.path.isfile(path):
                # A grader can read what lies beside its script, such as the expected output.
                paths.append(os.path.dirname(path))
        return paths


@define
class _Search:
    """Collects what one plugin's copy leaves out. The paths are absolute."""

    folders: Folders
    root: str
    parts: set[str]
    """What the harness loads, and what that names. These stay, even where a task names them too."""
    task_files: set[str] = Factory(set)
    left_out: set[str] = Factory(set)

    def look_in(self, folder: str) -> None:
        for entry in self.folders.entries(folder):
            if self.folders.is_task_file(entry.path):
                self._note_task(entry.path)
            elif _is_evals(entry):
                self.left_out.add(entry.path)
                self.task_files.update(_tasks_below(entry.path, self.folders))
            elif _is_settings_with_secrets(entry.name) or not _is_readable(entry):
                self.left_out.add(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                self._look_at_folder(entry.path)
            elif self._is_output(entry):
                self.leave_out_unless_needed(entry.path)

    def _look_at_folder(self, folder: str) -> None:
        entries = self.folders.entries(folder)
        names = {entry.name for entry in entries}
        is_skill_or_part = "SKILL.md" in names or os.path.basename(folder) == "skills" or folder in self.parts
        if not is_skill_or_part and self.folders.holds_a_task_or_run(entries, names):
            self._leave_out_all_but_parts(folder)
            if "run.json" not in names and "execution.json" not in names:
                self._leave_out_suite(folder)
                self.task_files.update(_tasks_below(folder, self.folders))
            return
        if not is_skill_or_part and is_case_folder(folder, names):
            self._leave_out_all_but_parts(folder)
            self._leave_out_suite(folder)
            return
        if not self._is_in_a_part(folder) and _is_generated(folder, names, self.root):
            self._leave_out_all_but_parts(folder)
            return
        self.look_in(folder)

    def _note_task(self, file: str) -> None:
        self.left_out.add(file)
        self.task_files.add(file)

    def _leave_out_suite(self, task_folder: str) -> None:
        """The folders around a task's own hold what its graders share."""
        above = []
        folder = os.path.dirname(task_folder)
        while folder != self.root:
            above.append(folder)
            folder = os.path.dirname(folder)
        named_tasks = [folder for folder in (task_folder, *above) if os.path.basename(folder) == "tasks"]
        suite = named_tasks[-1:] or above[:1]
        for folder in suite:
            self.leave_out_unless_needed(folder)

    def _is_output(self, entry: os.DirEntry[str]) -> bool:
        is_at_top = os.path.dirname(entry.path) == self.root
        return (is_at_top and entry.name.endswith(OUTPUT_SUFFIXES)) or self.folders.is_task_or_plan(entry.path)

    def _is_in_a_part(self, path: str) -> bool:
        return any(within(path, part) for part in self.parts)

    def leave_out_unless_needed(self, path: str) -> None:
        is_inside = path != self.root and within(path, self.root)
        if is_inside and path not in self.left_out and not self._is_in_a_part(path):
            self._leave_out_all_but_parts(path)

    def _leave_out_all_but_parts(self, path: str) -> None:
        parts_inside = [part for part in self.parts if within(part, path) and os.path.lexists(part)]
        if not parts_inside:
            self.left_out.add(path)
        elif path not in parts_inside:
            for entry in self.folders.entries(path):
                self._leave_out_all_but_parts(entry.path)
        elif self.folders.is_task_file(path):
            self._note_task(path)
        elif os.path.isdir(path):
            self.look_in(path)

    def result(self) -> PluginFiles:
        only = set(PARTS)
        for name in os.listdir(self.root):
            if is_utf8_name(name) and self._has_content(f"{self.root}/{name}"):
                only.add(name)
        without = []
        for path in sorted(self.left_out):
            relative = os.path.relpath(path, self.root)
            if relative.partition("/")[0] in only:
                without.append(relative)
        return PluginFiles(only=tuple(sorted(only)), without=tuple(without))

    def _has_content(self, path: str) -> bool:
        """A folder that holds only plans or runs is no part of the plugin, so that another of them changes nothing."""
        if path in self.left_out:
            return False
        if os.path.islink(path) or not os.path.isdir(path) or path.endswith("/node_modules"):
            return True
        return any(self._has_content(entry.path) for entry in self.folders.entries(path))


def _tasks_below(folder: str, folders: Folders) -> Iterator[str]:
    entries = folders.entries(folder)
    if any(entry.name == "execution.json" for entry in entries):
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _tasks_below(entry.path, folders)
        elif folders.is_task_file(entry.path):
            yield entry.path


def _is_evals(entry: os.DirEntry[str]) -> bool:
    """A skill that happens to be called `evals` is part of its plugin."""
    if entry.name == "evals.json":
        return True
    if entry.name != "evals" or not entry.is_dir():
        return False
    return not (entry.path.endswith("/skills/evals") and os.path.exists(f"{entry.path}/SKILL.md"))


def _is_settings_with_secrets(name: str) -> bool:
    return name == ".envrc" or (name.startswith(".env.") and not name.endswith(_SAMPLE_SUFFIXES))


def _is_readable(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() or os.access(entry, os.R_OK)


def _is_generated(folder: str, names: set[str], root: str) -> bool:
    return holds_graded_evals(folder, names) or folder == f"{root}/runs" or bool(names & _MARKS_OF_GENERATED_FOLDERS)
