"""The project's folder, and paths in the plan's form.

In that form a path is relative to the project, unless it was written as an absolute path that leads outside it.
"""

import glob
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import PurePath

from coder_eval import variables
from coder_eval.compiler.diagnostics.diagnostic import compile_error
from coder_eval.compiler.diagnostics.places import Document, display_path
from coder_eval.compiler.load.plugins import PluginContents, inspect_plugin
from coder_eval.compiler.load.skill_evals.case import EvalCase
from coder_eval.spec.base import Mistake

_REST_OF_PATH = re.compile(r'"?/([\w./-]+)')
_LEADING_PARENTS = re.compile(r"\.\.(/\.\.)*")
_DEEPEST_SHARED = 100


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class RealPaths:
    """As `os.path.realpath`, for the many paths that share their folders. Each folder is looked at once."""

    def __init__(self) -> None:
        self._real: dict[str, str] = {}

    def __call__(self, path: str) -> str:
        if path not in self._real:
            self._real[path] = self._resolve(path)
        return self._real[path]

    def _resolve(self, path: str) -> str:
        folder, name = os.path.split(path)
        if not folder or not name or path.count("/") > _DEEPEST_SHARED:
            return os.path.realpath(path)
        joined = os.path.join(self(folder), name)
        if os.path.islink(joined):
            return os.path.realpath(joined)
        return os.path.normpath(joined)


def expand(text: str, env: Mapping[str, str]) -> str:
    """Fills in a path's variables. An empty one counts as unset, since it would make this another path."""

    def replace(reference: re.Match[str]) -> str:
        name = variables.name_of(reference)
        if not env.get(name) and not reference["default"]:
            raise Mistake("unset-variable", f"`${name}` is not set", "export it, or put it in `.env`")
        return variables.value_of(reference, env)

    return variables.REFERENCE.sub(replace, text)


def task_dir_paths(text: str) -> Iterator[str]:
    """Each relative path that follows `$TASK_DIR/` in the text."""
    if "TASK_DIR" not in text:
        return
    for reference in variables.REFERENCE.finditer(text):
        if variables.name_of(reference) == "TASK_DIR":
            rest = _REST_OF_PATH.match(text, reference.end())
            if rest:
                yield rest[1]


def find_root(tasks: Iterable[Document], experiment: Document | None, env: Mapping[str, str]) -> str:
    """The tasks' repository, or else the folder that holds `tasks`, the experiment and the helper files.

    The root is never widened to hold the home or the temporary folder, since those hold more than a project.
    """
    home = os.path.realpath(env.get("HOME") or os.path.expanduser("~"))
    temp = os.path.realpath(tempfile.gettempdir())

    def is_too_wide(folder: str) -> bool:
        return within(home, folder) or within(temp, folder)

    documents = [experiment] if experiment else []
    task_folders = set()
    to_include: set[str] = set()
    for task in tasks:
        documents.append(task)
        task_folders.add(os.path.dirname(task.path))
        to_include.update(_folders_climbed_to(task))
        if isinstance(task, EvalCase):
            to_include.update(filter(None, (task.source.skill, task.source.plugin)))

    common = os.path.commonpath(task_folders)
    if common not in task_folders and within(home, common):
        message = f"the tasks have no folder in common below `{common}`, which is too wide to be a project"
        raise compile_error("scattered-tasks", message, None, "put them in one project, or run them separately")

    ancestors = [common, *map(str, PurePath(common).parents)]
    ancestors = [folder for folder in ancestors if not is_too_wide(folder)]
    repository = next((folder for folder in ancestors if os.path.exists(f"{folder}/.git")), None)
    if repository:
        to_include.add(repository)
    else:
        to_include.update(_project_markers(ancestors, experiment))
        to_include.update(_ancestors_named_by_variables(ancestors, documents, env))

    root = common
    for folder in to_include:
        widened = os.path.commonpath((root, folder))
        if not is_too_wide(widened):
            root = widened
    return root


def _folders_climbed_to(task: Document) -> Iterator[str]:
    """The folders above its own that a task reaches with `$TASK_DIR/..`."""
    for path in task_dir_paths(task.text):
        parents = _LEADING_PARENTS.match(path)
        if parents:
            folder = os.path.dirname(task.path)
            yield os.path.normpath(f"{folder}/{parents[0]}")


def _project_markers(ancestors: list[str], experiment: Document | None) -> list[str]:
    """The parent of the nearest `tasks`, and the experiment's folder."""
    markers = []
    for folder in ancestors:
        if folder.endswith("/tasks"):
            markers.append(os.path.dirname(folder))
            break
    if experiment:
        markers.append(os.path.dirname(experiment.path))
    return markers


def _ancestors_named_by_variables(
    ancestors: list[str], documents: list[Document], env: Mapping[str, str]
) -> Iterator[str]:
    """A suite may find its own files through a variable for its repository, also in a copy that has no `.git`."""
    for name, value in env.items():
        if name in variables.SET_BY_THE_SANDBOX or not os.path.isabs(value):
            continue
        folder = os.path.realpath(value)
        if folder in ancestors:
            word = re.compile(rf"\b{re.escape(name)}\b")
            if any(word.search(document.text) for document in documents):
                yield folder


class Project:
    """Answers questions about paths. Each is answered once, however many tasks ask it."""

    def __init__(self, root: str, env: Mapping[str, str]) -> None:
        self.root = root
        self.env = env
        self._prefix = root.rstrip("/") + "/"
        self._anchored: set[str] = set()
        self.absolute = cache(self._absolute)
        self.resolve = RealPaths()
        self.real = cache(self._real)
        self.anchor = cache(self._anchor)
        self.existing = cache(self._existing)
        self.plugin = cache(self._plugin)
        self.skills_in = cache(self._skills_in)

    def relative(self, path: str) -> str:
        """The plan's form of an absolute path."""
        if path.startswith(self._prefix):
            return path.removeprefix(self._prefix)
        return os.path.relpath(path, self.root)

    def named_in(self, file: str, text: str) -> str | None:
        """The real path that a file means by this text. None if a variable in it is not set."""
        try:
            written = expand(text, self.env)
        except ValueError:
            return None
        return self.resolve(os.path.join(os.path.dirname(file), written))

    def _absolute(self, path: str) -> str:
        """Where a path in the plan's form is on this machine."""
        joined = os.path.join(self.root, os.path.expanduser(path))
        return os.path.normpath(joined)

    def _skills_in(self, path: str) -> set[str]:
        """The names of the skills that are anywhere in a folder."""
        files = glob.glob("**/*/SKILL.md", root_dir=self.absolute(path), recursive=True, include_hidden=True)
        return {PurePath(file).parent.name for file in files}

    def _real(self, path: str) -> str:
        """As `absolute`, with links followed."""
        return self.resolve(self.absolute(path))

    def _anchor(self, text: str, folder: str) -> str:
        """The plan's form of a path that was written in `folder`. Raises `ValueError`."""
        # A path is anchored again after the merge, and a `$` in a folder's name must not be expanded then.
        already_anchored = folder == self.root and text in self._anchored
        path = text if already_anchored else expand(text, self.env)
        if not path.strip() or "\0" in path:
            raise ValueError("this is not a path; name a file or a folder")
        if os.path.isabs(path):
            path = self._anchor_absolute(path)
        elif not path.startswith("~"):
            joined = os.path.join(folder, path)
            path = self.relative(os.path.normpath(joined))
        self._anchored.add(path)
        return path

    def _anchor_absolute(self, path: str) -> str:
        real = self.resolve(path)
        if within(real, self.root):
            return self.relative(real)
        return os.path.normpath(path)

    def _existing(self, text: str, folder: str) -> str:
        """As `anchor`, for a path that must exist."""
        path = self.anchor(text, folder)
        absolute = self.absolute(path)
        if not os.path.exists(absolute):
            way_out = "create it, or correct the path, which starts at the folder of the file that holds it"
            raise Mistake("missing-input", f"`{display_path(absolute)}` does not exist", way_out)
        return path

    def _plugin(self, path: str) -> PluginContents:
        return inspect_plugin(self.absolute(path))
