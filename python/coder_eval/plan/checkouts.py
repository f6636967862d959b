"""Makes an input as it was at a commit. The compiler digests it, and the executor makes it again."""

import os
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from attrs import evolve

from coder_eval._core import copy_tree, remove_tree
from coder_eval.git import GitFailed, Repository, work_tree_around
from coder_eval.plan.inputs import Input, Revision


class Checkouts:
    def __init__(self, make_scratch: Callable[[], str | Path], env: Mapping[str, str]) -> None:
        """`make_scratch` is called once at most, and not at all if nothing is checked out."""
        self._scratch = cache(make_scratch)
        self._env = env
        self._repositories: dict[str, Repository] = {}
        self._made: dict[tuple[str, Input], str] = {}

    def repository_of(self, path: str) -> Repository:
        top = work_tree_around(path)
        if top is None:
            raise GitFailed(f"`{path}` is in no git repository; work in a clone")
        if top not in self._repositories:
            self._repositories[top] = Repository(top, self._env)
        return self._repositories[top]

    def new_folder(self) -> str:
        """An empty folder in the scratch folder, which the next command clears if this one is killed."""
        return tempfile.mkdtemp(dir=os.path.realpath(self._scratch()))

    def new_top(self, repository: Repository) -> str:
        """A place for a copy of the repository, with its name, since a plugin may be named after its folder."""
        return os.path.join(self.new_folder(), os.path.basename(repository.top))

    def folder_of(self, item: Input, origin: str) -> str:
        """A folder that holds the input, whose place in the working tree is `origin`. Raises `GitFailed`."""
        assert item.revision
        key = (origin, evolve(item, key=()))
        if key not in self._made:
            self._made[key] = self._make(item, item.revision, origin)
        return self._made[key]

    def _make(self, item: Input, revision: Revision, origin: str) -> str:
        repository = self.repository_of(origin)
        commit = repository.commit_of(revision.commit)
        inside = repository.relative(origin)
        top = self.new_top(repository)
        folder = os.path.normpath(f"{top}/{inside}")

        if revision.paths:
            copy_tree(origin, _made_folder(folder), item.filter())
            for path in revision.paths:
                remove_tree(f"{folder}/{path}")
        elif revision.unversioned:
            copy_tree(origin, _made_folder(folder), evolve(item, only=revision.unversioned).filter())
        roots = tuple(os.path.normpath(f"{inside}/{path}") + "/" for path in revision.paths or item.only)

        def is_wanted(path: str) -> bool:
            # A root may also lie inside a submodule.
            return f"{path}/".startswith(roots) or any(root.startswith(f"{path}/") for root in roots)

        repository.export(commit, is_wanted, top)
        return _made_folder(folder)


def _made_folder(path: str) -> str:
    os.makedirs(path, exist_ok=True)
    return path
