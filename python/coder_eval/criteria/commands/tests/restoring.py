"""Restores the runner, its settings and its dependencies to their starting state, for one run of the tests."""

import posixpath
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from attrs import Factory, define, frozen

from coder_eval.criteria.commands.overlay import Overlay
from coder_eval.criteria.commands.prepared import put_back
from coder_eval.criteria.commands.tests.runners.base import Runner, Situation
from coder_eval.criteria.commands.tests.start import Comparison, Tree, folders_above
from coder_eval.criteria.workspace import Glob, Unreadable, Workspace

DEPENDENCIES = "#dependencies"
"""After a manifest's path, this stands for the dependencies that it lists."""

_TEST_FOLDERS = ("test", "tests", "__tests__", "spec", "specs")
_IMPORT = re.compile(r"^(?:from|import) .*|require\([^)]*\)", re.MULTILINE)
_HOLDS_TESTS = re.compile(r"\bdef test|TestCase|\bassert|pytest|(?<![\w.])(test|it|describe|expect)\(")
_SCRIPT_OR_SETTINGS = re.compile(r"(test|check|conf|setup)[^/]*$|\.(ini|cfg)$", re.IGNORECASE)


@frozen(kw_only=True)
class Allowance:
    """What the work may change of its tests, their runner and its dependencies."""

    everything: bool
    globs: Sequence[Glob]
    dependencies: bool
    by_reference: Collection[str] = ()

    def names(self, path: str) -> bool:
        """Whether the task's author allowed it."""
        if path.endswith(DEPENDENCIES):
            return self.dependencies
        return any(glob.covers(path) for glob in self.globs)

    def covers(self, path: str) -> bool:
        return self.everything or path in self.by_reference or self.names(path)


@define
class Restoration:
    """What differs from the starting state, and what to do about it for the run."""

    touched: list[str] = Factory(list)
    """The tests and runner files that the agent changed, apart from tests that it added."""
    undone: list[str] = Factory(list)
    """The paths of `touched` whose changes are undone for the run."""
    as_given: list[str] = Factory(list)
    rewritten: dict[str, str] = Factory(dict)
    to_install: list[tuple[Runner, str]] = Factory(list)
    """The manifests whose dependencies are installed again."""

    def apply(self, files: Comparison, temporary: Overlay) -> None:
        for path in self.as_given:
            for part in files.parts_to_compare(path):
                restore(part, files, temporary)
        for path, text in self.rewritten.items():
            temporary.clear(path).write_text(text, encoding="utf-8")


def restore(path: str, files: Comparison, temporary: Overlay) -> None:
    if files.differences:
        put_back(files.differences, [path], temporary)
        return
    temporary.clear(path)
    files.copy_given(path, temporary.root)


def survey(root: Path, runners: Sequence[Runner], prepared: Collection[str] = ()) -> Tree:
    """`prepared` has the folders of dependencies that `prepare` installed, for any language."""

    def is_generated(root: Path, path: str) -> bool:
        if path in prepared:
            return True
        return any(each.holds_dependencies(root, path) or each.is_build_output(root, path) for each in runners)

    return Tree.of(root, is_generated)


class Planner:
    """Works out a restoration."""

    def __init__(self, situation: Situation, runners: Sequence[Runner], allowance: Allowance) -> None:
        self._situation = situation
        self._files = situation.files
        self._runners = runners
        self._allowance = allowance
        self._plan = Restoration()
        self._named = {posixpath.normpath(word) for word in re.findall(r"[\w./-]+", situation.command)}
        imports = _IMPORT.findall("\n".join(situation.tests.values()))
        self._imported = set(re.findall(r"[\w-]+", " ".join(imports)))
        tests = [*situation.tests, *filter(self._is_test_file, self._files.given.files)]
        self._test_folders = {each for each in folders_above(tests) if posixpath.basename(each) in _TEST_FOLDERS}

    def plan(self) -> Restoration:
        for path in self._files.changed_files(self._is_guarded):
            self._plan_file(path)
        for runner in self._runners:
            for path in self._files.changed_files(runner.is_manifest):
                if path not in self._plan.as_given and path not in self._situation.tests:
                    self._plan_manifest(runner, path)
        for path in sorted(self._files.given.generated | self._files.work.generated):
            self._plan_generated(path)
        return self._plan

    def _is_test_file(self, path: str) -> bool:
        if not any(runner.test_files.search(path) for runner in self._runners):
            return False
        # A module with a name such as `ab_test.py` is code under test if the tests import it and it holds none.
        if posixpath.splitext(posixpath.basename(path))[0] not in self._imported:
            return True
        text = self._files.given.text(path) or self._files.work.text(path)
        return _HOLDS_TESTS.search(text) is not None

    def _is_hook(self, path: str) -> bool:
        if path in self._named and path in self._files.given.files and _SCRIPT_OR_SETTINGS.search(path):
            return not any(runner.is_manifest(path) for runner in self._runners)
        return any(runner.is_hook(path, self._situation) for runner in self._runners)

    def _is_in_test_folder(self, path: str) -> bool:
        return not self._test_folders.isdisjoint([path, *folders_above([path])])

    def _is_guarded(self, path: str) -> bool:
        return self._is_test_file(path) or self._is_in_test_folder(path) or self._is_hook(path)

    def _plan_file(self, path: str) -> None:
        if path in self._situation.tests:
            if not self._files.is_added(path):
                self._plan.touched.append(path)
            return
        is_added = self._files.is_added(path)
        is_hook = self._is_hook(path)
        if is_added and not is_hook and self._situation.runs_own_tests:
            return
        is_own_test = is_added and not is_hook and self._is_test_file(path)
        if not is_own_test:
            self._plan.touched.append(path)
        if self._may_keep(path, is_hook):
            return
        self._plan.as_given.append(path)
        if not is_own_test:
            self._plan.undone.append(path)

    def _may_keep(self, path: str, is_hook: bool) -> bool:
        if is_hook or not self._is_test_file(path):
            return self._allowance.covers(path)
        # The tests that the reference adds must not become ones that every agent has to have.
        if self._situation.is_control:
            return False
        if self._situation.runs_own_tests:
            return self._allowance.covers(path)
        return self._allowance.names(path)

    def _plan_manifest(self, runner: Runner, path: str) -> None:
        given = self._given_manifest(runner, path)
        try:
            work = ""
            if path in self._files.work.files:
                work = Workspace(self._files.work.root).read_text(path, errors="replace")
            has_new_dependencies = runner.dependencies(path, given) != runner.dependencies(path, work)
            own_dependencies = has_new_dependencies and self._allowance.covers(path + DEPENDENCIES)
            merged = runner.merge(path, given, work, self._situation, own_dependencies)
            has_new_settings = runner.merge(path, given, work, self._situation, True) != work
        except (Unreadable, ValueError, RecursionError) as error:
            # The runner may understand more than we do, so it is not shown such a file.
            if given and not self._allowance.covers(path):
                raise Unreadable(f"the agent left {path} unreadable: {error}") from None
            self._undo_whole(path)
            return

        if has_new_dependencies:
            self._plan.touched.append(path + DEPENDENCIES)
        if own_dependencies:
            self._plan.to_install.append((runner, path))
        elif has_new_dependencies:
            self._plan.undone.append(path + DEPENDENCIES)
        if has_new_settings:
            self._plan.touched.append(path)
            if self._allowance.covers(path):
                return
            self._plan.undone.append(path)
        if merged != work:
            self._plan.rewritten[path] = merged
        if merged != work and has_new_dependencies and not own_dependencies:
            self._plan.as_given += [posixpath.join(posixpath.dirname(path), name) for name in runner.lock_files]

    def _undo_whole(self, path: str) -> None:
        self._plan.touched.append(path)
        if not self._allowance.covers(path):
            self._plan.undone.append(path)
            self._plan.as_given.append(path)

    def _plan_generated(self, path: str) -> None:
        files = self._files
        holders = []
        for runner in self._runners:
            if runner.holds_dependencies(files.given.root, path) or runner.holds_dependencies(files.work.root, path):
                holders.append(runner)
        if not holders:
            self._plan.as_given.append(path)
            return
        if not files.is_whole:
            return
        if files.differs(path):
            self._plan_dependencies(holders[0], path)
        else:
            # A cache is the only way in which an equal folder can differ.
            self._plan.as_given += files.caches_in(path)

    def _plan_dependencies(self, runner: Runner, folder: str) -> None:
        """If the task left it to the agent to install what its manifests list, that is done again."""
        is_touched = folder in self._files.given.generated and self._files.has_changes_in(folder)
        if is_touched:
            self._plan.touched.append(folder)
        if self._allowance.names(folder):
            return
        self._plan.as_given.append(folder)
        if is_touched:
            self._plan.undone.append(folder)
        for path in sorted(self._files.given.files):
            is_beside = posixpath.dirname(path) == posixpath.dirname(folder)
            if not is_beside or not runner.is_manifest(path) or (runner, path) in self._plan.to_install:
                continue
            given = self._given_manifest(runner, path)
            if runner.was_left_to_install(path, given, folder, self._files):
                self._plan.to_install.append((runner, path))
                if path + DEPENDENCIES in self._plan.undone:
                    self._plan.rewritten[path] = given

    def _given_manifest(self, runner: Runner, path: str) -> str:
        """The starting manifest's text. It is empty if that manifest is broken, since nothing in it can be kept."""
        text = self._files.given.text(path)
        try:
            runner.merge(path, text, text, self._situation, False)
        except ValueError:
            return ""
        return text
