"""What the `tests` criterion has to know about a language."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar

from attrs import frozen

from coder_eval.criteria.commands.tests.reported import ReportedTest
from coder_eval.criteria.commands.tests.start import Comparison

NOTHING = re.compile(r"(?!)")

Keys = Sequence[tuple[str, ...]]
"""Places in a manifest, each as the keys that lead to it."""


@frozen
class Situation:
    """The command, the files and the task that one run of the tests starts from."""

    command: str
    files: Comparison
    tests: Mapping[str, str]
    """The text of each hidden file, by its path in the workspace."""
    prompts: str
    packages: tuple[str, ...]
    """What the sandbox installs for Python."""
    is_control: bool
    """The work is the task's own reference, or no work at all."""

    @property
    def runs_own_tests(self) -> bool:
        """Where no test is hidden, the agent's own tests may be the point of the task."""
        return not self.tests and not self.is_control


class Runner:
    """The runners of one language. Patterns of paths are searched for in a path relative to the workspace."""

    programs: ClassVar[re.Pattern[str]]
    """Matches a command that uses one of these runners."""
    suffixes: ClassVar[tuple[str, ...]]
    test_files: ClassVar[re.Pattern[str]]
    hooks: ClassVar[re.Pattern[str]]
    """The files that a runner loads by itself, and that have no other purpose, such as `conftest.py`."""
    manifests: ClassVar[re.Pattern[str]]
    """The files that hold a runner's settings or the dependencies, among other things."""
    lock_files: ClassVar[tuple[str, ...]] = ()
    """The names of the files beside a manifest that go with its dependencies."""
    filters: ClassVar[re.Pattern[str]]
    """Matches a command that selects tests by their names or marks."""
    declarations: ClassVar[re.Pattern[str]] = NOTHING
    """Finds the name of each test that a file declares without any condition."""
    conditions: ClassVar[re.Pattern[str]] = NOTHING
    """Matches a file whose tests may all be skipped under some condition."""
    build_failure: ClassVar[re.Pattern[str]] = NOTHING
    """Matches output that says that the code did not compile."""
    forgery: ClassVar[re.Pattern[str]]
    """Matches source code that may tamper with the runner or its report."""

    def is_hook(self, path: str, situation: Situation) -> bool:
        return self.hooks.search(path) is not None

    def is_manifest(self, path: str) -> bool:
        return self.manifests.search(path) is not None

    def is_source(self, path: str) -> bool:
        return path.endswith(self.suffixes) and not self.test_files.search(path)

    def holds_dependencies(self, root: Path, path: str) -> bool:
        return False

    def is_build_output(self, root: Path, path: str) -> bool:
        return False

    def dependencies(self, path: str, text: str) -> object:
        """What a manifest depends on, for comparing. Like `merge`, it raises `ValueError` for a broken manifest."""
        return None

    def merge(self, path: str, given: str, work: str, situation: Situation, own_dependencies: bool) -> str:
        """The agent's manifest, with the runner's settings as the task gave them.

        Unless `own_dependencies`, the runner gets the task's dependencies too.
        """
        return work

    def install(self, manifest: str, files: Comparison, private: str) -> str | None:
        """A command that installs a manifest's dependencies, for a runner that does not fetch them itself."""
        return None

    def was_left_to_install(self, manifest: str, given: str, folder: str, files: Comparison) -> bool:
        """Whether the agent filled the folder with dependencies that the task listed and did not install."""
        if folder in files.given.generated:
            return False
        return self.dependencies(manifest, given) != self.dependencies(manifest, "")

    def own_packages(self, manifest: str, files: Comparison) -> list[str]:
        """The paths at which an install may have replaced the task's runner."""
        return []

    def with_report(self, command: str) -> str:
        """Adds to a command that names no report the flags that make it give one."""
        return command

    def default_report(self, command: str) -> str | None:
        """Where a command that names no report writes one."""
        return None

    def variables(self, private: str, installed: bool) -> dict[str, str]:
        """`private` is the absolute path of a folder that lasts for the run, and that `install` may have filled."""
        return {}

    def read_output(self, lines: Iterable[str]) -> Iterator[ReportedTest]:
        """The tests in output of the runner's own format. Other lines are ignored."""
        return iter(())

    def review(self, tests: list[ReportedTest], situation: Situation) -> list[ReportedTest]:
        """Corrects the report by what the task's files show."""
        return tests

    def declared_tests(self, text: str) -> list[str]:
        """The tests that a file surely runs."""
        if self.conditions.search(text):
            return []
        return [match["name"] for match in self.declarations.finditer(text)]


def is_beside_manifest(root: Path, path: str, name: str, manifest: str) -> bool:
    """Whether the path ends in `name`, and its folder also holds the file `manifest`."""
    folder, last_name = posixpath.split(path)
    return last_name == name and os.path.isfile(root / folder / manifest)


def vendor_command(manifest: str, files: Comparison, command: str) -> str | None:
    """Runs `command` beside the manifest, if the task keeps its dependencies in a `vendor` folder there."""
    folder = posixpath.dirname(manifest)
    if posixpath.join(folder, "vendor") not in files.given.generated:
        return None
    return f"cd {shlex.quote(f'./{folder}')} && {command}"


def value_at(document: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def with_given(given: dict[str, Any], work: dict[str, Any], places: Keys) -> dict[str, Any]:
    """A copy of `work` that has at each place what `given` has there."""
    merged = deepcopy(work)
    for keys in places:
        value = value_at(given, keys)
        if value == value_at(merged, keys):
            continue
        table = merged
        for key in keys[:-1]:
            if not isinstance(table.get(key), dict):
                table[key] = {}
            table = table[key]
        table.pop(keys[-1], None)
        if value is not None:
            table[keys[-1]] = value
    return merged


def merge_toml(given: str, work: str, places: Keys) -> str:
    """The agent's own text stays unless it differs at one of the places."""
    import tomllib

    import tomli_w

    document = tomllib.loads(work)
    merged = with_given(tomllib.loads(given), document, places)
    if merged == document:
        return work
    return tomli_w.dumps(merged)


def toml_values(text: str, places: Keys) -> list[Any]:
    import tomllib

    document = tomllib.loads(text)
    return [value_at(document, keys) or None for keys in places]


def add_flag(command: str, program: str, flag: str, unless: str) -> str:
    """Puts the flag after each use of the program, which is a pattern, unless the command matches `unless`."""
    if re.search(unless, command):
        return command
    return re.sub(rf"(?<![\w.-])({program})(?=[\s;&|)]|$)", rf"\1 {flag}", command)
