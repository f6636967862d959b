"""Pins the inputs that come from a commit: plugins, and the instructions in templates."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

from attrs import evolve

from coder_eval.compiler.diagnostics.places import display_path
from coder_eval.compiler.freeze.folders import Folders, entries_of
from coder_eval.compiler.freeze.plugin_files import Plugins
from coder_eval.compiler.load.plugins import is_plugin
from coder_eval.compiler.load.project import Project, within
from coder_eval.git import Repository
from coder_eval.plan import Input
from coder_eval.plan.checkouts import Checkouts
from coder_eval.plan.inputs import Revision
from coder_eval.sandboxes.workspace.ignore import AGENT_SETTINGS
from coder_eval.spec.base import Mistake


class _Tree(NamedTuple):
    """A whole commit, checked out."""

    top: str
    project: Project
    plugins: Plugins


class Revisions:
    """Paths are in the plan's form, and commits are whole ids. The methods raise `ValueError`."""

    def __init__(self, project: Project, folders: Folders, plugins: Plugins, checkouts: Checkouts) -> None:
        self.checkouts = checkouts
        self._project = project
        self._folders = folders
        self._plugins = plugins
        self._tree = cache(self._check_out)
        self.plugin = cache(self._plugin)

    def _repository_of(self, path: str) -> Repository:
        return self.checkouts.repository_of(self._project.absolute(path))

    def commit_of(self, path: str, name: str) -> str:
        """The commit with this name, in the repository that holds the path."""
        return self._repository_of(path).commit_of(name)

    def _check_out(self, repository: Repository, commit: str) -> _Tree:
        """The tasks of a commit say where its answers were, and its skills which files they link to."""
        top = self.checkouts.new_top(repository)
        repository.export(commit, lambda _: True, top)
        # This marks the top of a repository, which a skill's links must stay inside.
        os.mkdir(f"{top}/.git")

        def then(path: str) -> str:
            return os.path.normpath(f"{top}/{repository.relative(path)}")

        root = self._project.root
        project = Project(then(root) if within(root, repository.top) else top, self._project.env)
        task_files = {then(file) for file in self._folders.task_files if within(file, repository.top)}
        return _Tree(top, project, Plugins(project, Folders(project, dict.fromkeys(task_files))))

    def path_at(self, path: str, commit: str) -> str:
        """Where the compiler can read what the commit has at this path, which may be nothing."""
        repository = self._repository_of(path)
        inside = repository.relative(self._project.absolute(path))
        return os.path.normpath(f"{self._tree(repository, commit).top}/{inside}")

    def folder_of(self, item: Input) -> str:
        """A copy of an input that has a revision, made just as the executor will make it."""
        return self.checkouts.folder_of(item, self._project.absolute(item.path))

    def _plugin(self, path: str, commit: str) -> Input:
        """The plugin at that commit, as an input that has no digest yet."""
        repository = self._repository_of(path)
        tree = self._tree(repository, commit)
        folder = self.path_at(path, commit)
        if not os.path.isdir(folder):
            cause = f"`{display_path(self._project.absolute(path))}` is not a folder at the commit {commit[:7]}"
            raise Mistake("missing-input", cause, "correct the path or the commit")
        then = tree.plugins.as_input(folder)
        root = self._project.real(path)
        if then.skill:
            root = os.path.normpath(f"{repository.top}/{os.path.relpath(tree.project.real(then.path), tree.top)}")
        item = evolve(then, path=self._project.relative(root) if then.skill else path, revision=Revision(commit=commit))
        if not is_plugin(self._project.absolute(path)):
            return item
        return self._with_working_tree(item, path, repository)

    def _with_working_tree(self, item: Input, path: str, repository: Repository) -> Input:
        """The working tree's tasks are the ones that run, so what they keep from the agent is kept from it here too.

        A plugin may also need what git ignores, such as its `node_modules`, which `git switch` would leave in place.
        """
        assert item.revision
        folder = self._project.real(path)
        root = self._project.real(item.path)
        today = self._plugins.as_input(path)
        today_root = self._project.real(today.path)
        kept_today = today.filter()

        def is_kept_today(file: str) -> bool:
            return within(file, today_root) and kept_today.keeps(os.path.relpath(file, today_root))

        answers = [f"{today_root}/{name}" for name in today.without]
        answers += [entry.path for entry in entries_of(folder) if not is_kept_today(entry.path)]
        without = {os.path.relpath(file, root) for file in answers if within(file, root)}
        tops = {name.partition("/")[0] for name in item.only}
        without = {name for name in without if name.partition("/")[0] in tops}

        scope = [folder, *(f"{root}/{name}" for name in item.only)]
        unversioned = []
        for name in repository.unversioned():
            file = f"{repository.top}/{name}"
            if file != root and any(within(file, each) for each in scope) and is_kept_today(file):
                unversioned.append(os.path.relpath(file, root))
        return evolve(
            item,
            only=(*item.only, *unversioned),
            without=tuple(sorted(without.union(item.without))),
            revision=evolve(item.revision, unversioned=tuple(unversioned)),
        )

    def template(self, item: Input, commit: str) -> Input:
        """The template, with the instructions that it had at that commit."""
        repository = self._repository_of(item.path)
        inside = repository.relative(self._project.absolute(item.path))
        paths = instructions_among(repository.changed_since(commit), inside)
        if not paths:
            return item
        return evolve(item, revision=Revision(commit=commit, paths=paths))


def instructions_among(paths: Iterable[str], folder: str) -> tuple[str, ...]:
    """The files and folders below `folder` that hold any of these paths and that a harness loads, relative to it."""
    found = set()
    for path in map(PurePath, paths):
        if not path.is_relative_to(folder):
            continue
        names = path.relative_to(folder).parts
        for depth, name in enumerate(names, 1):
            with_parent = "/".join(names[:depth][-2:])
            if name in AGENT_SETTINGS or with_parent in AGENT_SETTINGS:
                found.add("/".join(names[:depth]))
                break
    return tuple(sorted(found))
