"""Pins the files of the project that a task's commands can read.

Graders get a copy of exactly these files, so they cannot depend on anything that their fingerprint does not cover.
`pre_run` is not confined, so the files that its scripts name are pinned as well.
"""

import glob
import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from coder_eval import variables
from coder_eval.compiler.check.problems import LocatedCriteria
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.freeze.fingerprints import digest_of
from coder_eval.compiler.freeze.fixtures import Fixtures
from coder_eval.compiler.freeze.folders import NEVER_PINNED, Folders
from coder_eval.compiler.freeze.pins import Pins
from coder_eval.compiler.freeze.script_helpers import ScriptHelpers
from coder_eval.compiler.load.project import within
from coder_eval.criteria import CRITERIA
from coder_eval.criteria.base import Criterion

_WORD = re.compile(r"""[^\s"'`;|&<>()=:,]+""")
_PATH_AFTER_VARIABLE = re.compile(r"""(?:"?/["']?([^"'\n]{0,1000}))?""")
_LITERAL = re.compile(r"""\\?["']([\w./-]+)\\?["']""")
_JOINED_IN_CODE = re.compile(
    rf"""(?:["']|env\.)(?P<name>\w+)(?:\\?["'][\])]+)?(?P<literals>(?:\s*[,/+]\s*{_LITERAL.pattern})+)"""
)
"""A path that inline code builds, as in `os.path.join(os.environ["REPO"], "checks", "run.py")`."""
_ENDS_WITH_A_WRITE = re.compile(r"""(>|\b(touch|mkdir|tee|rm)\s(\s*-\w+\s)*)\s*"?\Z""")


Reader = Literal["grader", "pre_run", "agent", "coder-eval"]
"""Who reads the paths in a text: a grading command, `pre_run`, a `command` agent, or a criterion's own code."""
_AGENT_HALF = ("pre_run", "agent")


class Script(NamedTuple):
    """A command or a path, as an author wrote it."""

    key: KeyPath
    text: str
    reader: Reader


def reads_files(criterion: Criterion) -> bool:
    return _reader(criterion) == "grader" or bool(criterion.scripts())


def scripts_of(criteria: LocatedCriteria) -> Iterator[Script]:
    for key, criterion in criteria:
        reader = _reader(criterion)
        texts = criterion.scripts()
        if not texts and reader == "grader":
            texts = ("",)
        for text in texts:
            yield Script(key, text, reader)


def _reader(criterion: Criterion) -> Reader:
    """Nothing tells what a plugin's criterion reads, so it gets all that a command would."""
    if criterion.runs_commands or criterion.type not in CRITERIA.built_in:
        return "grader"
    return "coder-eval"


class PinnedFiles(NamedTuple):
    inputs: tuple[int, ...]
    missing: tuple[str, ...]
    """Paths below `$TASK_DIR` that are not there."""


_NO_FILES = PinnedFiles((), ())


class _Mention(NamedTuple):
    """A path in a command that starts with a variable."""

    variable: str
    start: str
    """The variable's value."""
    rest: str
    """The text after it, up to the next quote, which may hold further words."""


class TaskFiles:
    """Its methods return indexes into the plan's inputs, and raise `Mistake` for a file that cannot be read."""

    def __init__(self, pins: Pins, folders: Folders) -> None:
        self._pins = pins
        self._project = pins.project
        self._folders = folders
        self._fixtures = Fixtures(pins.project, folders)
        self._helpers = ScriptHelpers(pins.project.root, folders)
        self._places = self._variables_inside_the_project()
        names = "|".join(map(re.escape, ["TASK_DIR", *self._places]))
        self._variable_name = re.compile(rf"\b({names})\b")
        self._quoted_variable_name = re.compile(rf"""["']({names})\\?["']|\benv\.({names})\b""")
        self._read_by = lru_cache(10_000)(self._pin_read_by)
        self.digest = lru_cache(10_000)(self._digest)
        self._around = cache(self._pin_around)
        self._pin_shared = cache(self._pin_shared_files)
        self._own_fixtures = cache(self._pin_own_fixtures)
        self._matches = cache(_matches)

    def _variables_inside_the_project(self) -> dict[str, str]:
        places = {}
        for name, value in self._project.env.items():
            if name not in variables.SET_BY_THE_SANDBOX and os.path.isabs(value):
                place = os.path.realpath(value)
                if self._is_inside(place):
                    places[name] = place
        return places

    def _is_inside(self, path: str) -> bool:
        return within(path, self._project.root)

    def _pin_around(self, task_folder: str) -> tuple[int, ...]:
        """What every grading command can read: the task's folder, and the shared files of its suite."""
        own, *above = self._folders.suite_of(task_folder)
        inputs = self._pin_shared(own)
        for folder in above:
            inputs += self._pin_shared(folder, "README*")
        return inputs

    def read_by(self, text: str, reader: Reader, task_folder: str) -> PinnedFiles:
        if not self._variable_name.search(text):
            if reader != "grader":
                return _NO_FILES
            text = ""  # It names no path of the project, so the rows of a dataset share one answer.
        return self._read_by(text, reader, task_folder)

    def own_fixtures(self, script: Script, task_file: str) -> tuple[int, ...]:
        """A command that can read its task's folder finds the task's starting files and reference there."""
        if script.reader == "grader" or (script.reader in _AGENT_HALF and "TASK_DIR" in script.text):
            return self._own_fixtures(task_file)
        return ()

    def _pin_own_fixtures(self, task_file: str) -> tuple[int, ...]:
        inputs: list[int] = []
        for path in self._fixtures.own(task_file):
            inputs += self._pin_named(path)
        return tuple(inputs)

    def _pin_read_by(self, text: str, reader: Reader, task_folder: str) -> PinnedFiles:
        """A criterion's own code reads just the paths that it names. A command may read what lies beside them too."""
        paths, missing = self._paths_in(text, reader, task_folder)
        inputs: list[int] = []
        if reader == "grader":
            inputs += self._around(task_folder)
        elif reader in _AGENT_HALF and self._quoted_variable_name.search(text):
            # Code such as `os.environ["TASK_DIR"]` builds its own path, most likely to a file of the task.
            inputs += self._pin_shared(task_folder)
        for path in paths:
            inputs += self._pin_named(path)
            if reader != "coder-eval" and not os.path.isdir(path):
                inputs += self._pin_shared(os.path.dirname(path))
            if reader == "pre_run":
                for helper in self._helpers.of(path):
                    inputs += self._pin_named(helper)
        return PinnedFiles(tuple(inputs), tuple(missing))

    def _digest(self, inputs: tuple[int, ...], task_folder: str) -> bytes:
        """Covers where each input is as seen from the task's folder, since scripts find one another that way."""
        places = []
        for index in inputs:
            item = self._pins.inputs[index]
            places.append((_seen_from(task_folder, self._project.absolute(item.path)), item.digest))
        return digest_of(sorted(places))

    def _paths_in(self, text: str, reader: Reader, task_folder: str) -> tuple[list[str], list[str]]:
        """The paths of the project that a text names through a variable, and the missing ones below `$TASK_DIR`."""
        paths: set[str] = set()
        missing = []
        for mention in self._mentions(text, task_folder):
            is_bare = mention.variable != "TASK_DIR" and not re.match(r"[^\s$*]", mention.rest)
            if is_bare and reader in _AGENT_HALF:
                continue  # On the host, a variable by itself is as likely to name an output as an input.
            found = self._paths_of(mention)
            if not found and mention.variable == "TASK_DIR":
                missing.append(mention.rest.strip().partition(" ")[0])
            for path in found:
                paths.update(_words_below(path, text))
                if not (is_bare and path == self._project.root):
                    paths.add(path)
        return sorted(filter(self._is_inside, paths)), missing

    def _mentions(self, text: str, task_folder: str) -> list[_Mention]:
        mentions = []
        for reference in variables.REFERENCE.finditer(text):
            name = variables.name_of(reference)
            start = task_folder if name == "TASK_DIR" else self._places.get(name)
            # What a command writes is no input of it.
            is_written = _ENDS_WITH_A_WRITE.search(text, max(0, reference.start() - 100), reference.start())
            after = _PATH_AFTER_VARIABLE.match(text, reference.end())
            if start and after and not is_written:
                mentions.append(_Mention(name, start, after[1] or ""))
        for joined in _JOINED_IN_CODE.finditer(text):
            start = task_folder if joined["name"] == "TASK_DIR" else self._places.get(joined["name"])
            rest = "/".join(_LITERAL.findall(joined["literals"]))
            if start and os.path.exists(f"{start}/{rest}"):
                mentions.append(_Mention(joined["name"], start, rest))
        return mentions

    def _paths_of(self, mention: _Mention) -> list[str]:
        quoted_path = f"{mention.start}/{mention.rest}"
        if " " in mention.rest and os.path.exists(quoted_path):
            return [os.path.normpath(quoted_path)]
        word = _WORD.match(mention.rest)
        return self._matches(mention.start, word[0] if word else "")

    def _pin_named(self, path: str) -> tuple[int, ...]:
        """A path that the author names is pinned whole, unless other tasks lie in it."""
        if not os.path.isdir(path):
            return (self._pin(path),)
        survey = self._folders.survey(path)
        if survey.holds_tasks or path == self._project.root:
            return self._pin_shared(path)
        return (self._pin(path), *self._pin_links(survey.links, path))

    def _pin_shared_files(self, folder: str, *ignored: str) -> tuple[int, ...]:
        shared = self._folders.shared_files(folder, self._fixtures.owned_in(folder))
        inputs = self._pin_links(shared.links, folder)
        if not shared.names:
            return inputs
        without = tuple(os.path.relpath(path, folder) for path in shared.left_out)
        return (self._pin(folder, ignored, only=tuple(shared.names), without=without), *inputs)

    def _pin_links(self, links: list[str], folder: str) -> tuple[int, ...]:
        """What a link leads to is copied in the link's place, since the rest of the project will not be there."""
        inputs = []
        for link in links:
            target = os.path.realpath(link)
            if not os.path.exists(target) or within(folder, target):
                continue
            if os.path.isfile(target) or not self._folders.survey(target).holds_tasks:
                inputs.append(self._pin(link))
        return tuple(inputs)

    def _pin(self, path: str, ignored: tuple[str, ...] = (), **rules: tuple[str, ...]) -> int:
        return self._pins.pin(self._project.relative(path), "helper", ignore=NEVER_PINNED + ignored, **rules)


@lru_cache(1024)
def _seen_from(folder: str, path: str) -> str:
    return os.path.relpath(path, folder)


def _matches(start: str, word: str) -> list[str]:
    """The paths that a word below `start` can stand for. A variable in the word matches anything."""
    path = os.path.normpath(f"{start}/{word}")
    if os.path.exists(path):
        return [path]
    pattern = variables.REFERENCE.sub("*", word).partition("$")[0]
    return [os.path.normpath(f"{start}/{match}") for match in glob.glob(pattern or ".", root_dir=start)]


def _words_below(folder: str, command: str) -> list[str]:
    """The words of a command that are paths from this folder, as in `cd "$TASK_DIR" && sh ../check.sh`."""
    if not os.path.isdir(folder):
        return []
    paths = []
    for word in _WORD.findall(command):
        path = os.path.normpath(f"{folder}/{word}")
        if not word.startswith("/") and os.path.exists(path) and not within(folder, path):
            paths.append(path)
    return paths
