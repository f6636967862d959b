"""One commit or merged branch, split into its tests and its fix."""

import posixpath
import re
from functools import cached_property

from coder_eval.criteria.commands.tests.runners import RUNNERS
from coder_eval.mining.repository import SUBMODULE, ChangedFile, Commit, Repository, Tree

_TEST_PATH = re.compile(
    r"(^|/)(tests?|__tests__|__snapshots__|__fixtures__|__mocks__|testdata)/|^specs?/"
    r"|(^|/)(conftest\.py|tests\.(py|rs))$|\.test-d\.ts$"
)
_PROSE = re.compile(
    r"^(docs?|\.github|\.changeset|changelog\.d)/|^[^/]*\.(md|rst)$|^(CHANGE(S|LOG)|AUTHORS|NEWS|HISTORY)(\.txt)?$"
)
_NOT_THE_PRODUCT = re.compile(
    r"^(examples?|bench(es|marks?)?|fuzz)/|(^|/)(setup\.py|noxfile\.py|\.[^/]*|[^/]*\.config\.\w+|[^/]*\.d\.[cm]?ts)$"
)
PYTHON_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock")
_LOCK_FILES = {*PYTHON_LOCK_FILES, *(name for runner in RUNNERS for name in runner.lock_files)}
_RUST_TEST_MODULE = re.compile(r"#\[cfg\(test\)]\s*(#\[.*]\s*)*mod \w+ \{\n(([ \t].*)?\n)*}\s*")
_MERGE_SUBJECT = re.compile(r"Merged? (pull request|branch|remote-tracking branch|in|PR)\b.*\s*")
_MOST_MESSAGES = 10


class Unsuitable(Exception):
    """A change makes no task. The message says why."""


def is_test(path: str) -> bool:
    return bool(_TEST_PATH.search(path)) or any(runner.test_files.search(path) for runner in RUNNERS)


def is_code(path: str) -> bool:
    if is_test(path) or _PROSE.search(path) or _NOT_THE_PRODUCT.search(path):
        return False
    return any(runner.is_source(path) for runner in RUNNERS)


def split_rust(text: str) -> tuple[str, str]:
    """A source file's code, and the test module that it ends with, if it does."""
    for mark in re.finditer(r"^#\[cfg\(test\)]", text, re.MULTILINE):
        if _RUST_TEST_MODULE.fullmatch(text, mark.start()):
            return text[: mark.start()], text[mark.start() :]
    return text, ""


def code_in(tree: Tree, path: str) -> str:
    """A file's text, without the tests in it."""
    if path.endswith(".rs"):
        return split_rust(tree.text(path))[0]
    return tree.text(path)


class Change:
    """With `needs_dependencies`, the agent starts with the manifests and lock files as the change left them."""

    def __init__(self, repository: Repository, commit: Commit, *, needs_dependencies: bool = False) -> None:
        self.repository = repository
        self.commit = commit
        self.before = Tree(repository, commit.parents[0])
        self.after = Tree(repository, commit.id)
        files = repository.changed_files(self.before.commit, commit.id)
        self.files = [file for file in files if SUBMODULE not in (file.mode, file.old_mode)]
        self.tests = [file for file in self.files if is_test(file.path) and not file.is_deleted]
        self.deleted_tests = [file.path for file in self.files if is_test(file.path) and file.is_deleted]
        self.prose = [file.path for file in self.files if _PROSE.search(file.path) and not is_test(file.path)]
        self.given_files: list[str] = []
        if needs_dependencies:
            self.given_files = [path for path in self.dependency_files if path in self.after.paths]

    @cached_property
    def start(self) -> Tree:
        """The files that the agent starts with."""
        return self.before.with_files(self.after, self.given_files)

    @cached_property
    def code(self) -> list[str]:
        """The source files that it changes in more than their tests."""
        paths = []
        for file in self.files:
            path = file.path
            if is_code(path) and (not path.endswith(".rs") or code_in(self.before, path) != code_in(self.after, path)):
                paths.append(path)
        return paths

    @cached_property
    def inline_tests(self) -> dict[str, str]:
        """The new text of each changed test module that lies in a Rust source file."""
        modules = {}
        for file in self.files:
            if file.path.endswith(".rs") and is_code(file.path):
                _, module = split_rust(self.after.text(file.path))
                if module and module != split_rust(self.before.text(file.path))[1]:
                    modules[file.path] = module
        return modules

    @property
    def test_paths(self) -> list[str]:
        return [*(file.path for file in self.tests), *self.inline_tests]

    def test_texts(self, path: str) -> tuple[str, str]:
        """The tests in a file, before and after."""
        if path in self.inline_tests:
            return split_rust(self.before.text(path))[1], self.inline_tests[path]
        return self.before.text(path), self.after.text(path)

    @cached_property
    def fix(self) -> list[ChangedFile]:
        """It has no change of dependencies, since neither an agent nor a grader could fetch them."""
        left_out = {*self.prose, *self.dependency_files}
        return [file for file in self.files if not is_test(file.path) and file.path not in left_out]

    @cached_property
    def dependency_files(self) -> list[str]:
        return [file.path for file in self.files if not is_test(file.path) and self._changes_dependencies(file.path)]

    def _changes_dependencies(self, path: str) -> bool:
        if posixpath.basename(path) in _LOCK_FILES:
            return True
        for runner in RUNNERS:
            if runner.is_manifest(path):
                try:
                    before = runner.dependencies(path, self.before.text(path))
                    return before != runner.dependencies(path, self.after.text(path))
                except ValueError:
                    return False
        return False

    @cached_property
    def merged_commits(self) -> list[Commit]:
        """Those of the branch, oldest first, if this is a merge."""
        if len(self.commit.parents) < 2:
            return []
        return list(self.repository.commits(*self.commit.parents[1:], f"^{self.before.commit}"))[::-1]

    @cached_property
    def messages(self) -> list[str]:
        """What its authors wrote, without git's own words for a merge."""
        messages = []
        for commit in (self.commit, *self.merged_commits[:_MOST_MESSAGES]):
            merge = _MERGE_SUBJECT.match(commit.message)
            messages.append(commit.message[merge.end() :] if merge else commit.message)
        return list(dict.fromkeys(filter(None, messages)))

    @property
    def subject(self) -> str:
        message = next(iter(self.messages), self.commit.message)
        return message.partition("\n")[0].strip()
