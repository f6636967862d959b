"""Reads a failed command's output for signs that the checker itself is broken. `blame.py` tests each sign."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from coder_eval.criteria.base import Evidence, Trouble

_NO_PROGRAM = re.compile(
    r"(?<!\S)([^\s:]{1,300}): (?:command )?not found$"
    r"|env: .([\w.+-]+).: No such file"
    r"|Error: spawn(?:Sync)? ([\w.+-]+) ENOENT"
    r"|in _execute_child\n(?:  .*\n){1,3}FileNotFoundError: .*: '([\w.+-]+)'$",
    re.MULTILINE,
)
_NO_PACKAGE = re.compile(r"npm (?:error|ERR!) 404 +(?:The requested resource )?'(@?[\w./-]+)@")
_NO_MODULE = re.compile(r"No module named '?(\w+)|Cannot find (?:module|package) '([\w-]+)'")
_WELL_KNOWN = frozenset(
    """
    ajv bandit black bs4 cargo chai coverage docx eslint flake8 git go hypothesis isort java jest jq jsonschema lxml
    make matplotlib mocha mvn mypy node nox npm npx numpy openpyxl pandas PIL playwright pptx prettier pydantic pylint
    pypdf pyright pytest python python3 requests ruff scipy shellcheck tox tsc typescript uv vitest yaml yamllint
    """.split()  # noqa: SIM905
)
"""Tools and libraries that no task asks an agent to write."""

_BEFORE_A_PROGRAM = frozenset({"!", "do", "elif", "else", "env", "exec", "if", "then", "time", "until", "while", "{"})
_OPERATOR = re.compile(r"[;&|(\n]+")
_ASSIGNMENT = re.compile(r"\w+=")
_CANNOT_RUN = re.compile(r"can't open|[Cc]annot open|Cannot find module|No such file|Permission denied|[Ss]yntax error")
_BAD_SHELL = re.compile(r"\Ash: (?:\d+|-c: line \d+): [Ss]yntax error.*")
_BAD_JAVASCRIPT = re.compile(r"^(?:file://)?(/.+):\d+\n.*\n.*\n\n((?:Syntax|Reference)Error: .*)", re.MULTILINE)
_UNSET_IN_SHELL = re.compile(r": (\w+): (?:parameter (?:null or )?not set|unbound variable)")

TRACEBACK = "Traceback (most recent call last):"
_FRAME = re.compile(r'^  File "(.+)", line \d+(?:, in (.+))?$', re.MULTILINE)
_ERROR_LINE = re.compile(r"^([A-Za-z_][\w.]*)(?:: (.*))?$", re.MULTILINE)
_QUOTED_AT_END = re.compile(r"'([^']*)'$")
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_MISTAKES_IN_CODE = (*_SYNTAX_ERRORS, "NameError", "UnboundLocalError")
_IMPORT_ERRORS = ("ModuleNotFoundError", "ImportError")


@frozen
class Failure:
    """A criterion's failed check."""

    printed: str
    command: str
    checker_text: str
    evidence: Evidence

    def author_wrote(self, name: str) -> bool:
        return _has_word(self.checker_text, name)

    def agent_was_to_supply(self, name: str) -> bool:
        """A program or module that the prompt names may be the very work that is missing."""
        for turn in self.evidence.iterations:
            is_work = name not in _WELL_KNOWN or "install" in turn.user_input.lower()
            if is_work and _has_word(turn.user_input, name):
                return True
        return False

    def is_task_file(self, path: str) -> bool:
        return Path(path).is_relative_to(self.evidence.task_files or self.evidence.task_dir)

    def is_work(self, path: str) -> bool:
        if path.startswith("<"):
            return False
        return not path.startswith("/") or Path(path).is_relative_to(self.evidence.box.cwd)

    def without_folders(self, text: str) -> str:
        """Each sandbox has folders of its own, which must not make one trouble look like two."""
        evidence = self.evidence
        for folder in (evidence.box.cwd, evidence.task_files, evidence.reference):
            if folder:
                text = text.replace(str(folder), "")
        return text


def absent_checker(failure: Failure) -> Trouble | None:
    """A program, package or library that the author's text uses, and that is not there."""
    for name in _names(_NO_PROGRAM, failure.printed):
        if "/" in name and failure.is_work(name):
            continue
        if not failure.author_wrote(Path(name).name):
            continue
        message = f"`{name}` is not installed; install it, or grant its folder in `sandbox.grading.readable`"
        probe = None
        if name in _programs_in(failure.command) or name in _WELL_KNOWN:
            probe = f"! command -v {shlex.quote(name)}"
        may_be_work = failure.agent_was_to_supply(name)
        return Trouble(key=failure.without_folders(message), message=message, probe=probe, may_be_work=may_be_work)

    packages = list(_names(_NO_PACKAGE, failure.printed))
    packages += [name for name in _names(_NO_MODULE, failure.printed) if name in _WELL_KNOWN]
    for name in packages:
        if failure.author_wrote(name):
            message = f"`{name}` is not installed; add it to the packages of the task's `sandbox`"
            return Trouble(key=message, message=message, may_be_work=failure.agent_was_to_supply(name))
    return None


def broken_script(failure: Failure) -> Trouble | None:
    """A file of the task's own that cannot be opened or parsed, or that reads a variable which it was not given."""
    printed = failure.printed
    for name in _names(_UNSET_IN_SHELL, printed):
        if failure.author_wrote(name):
            return Trouble(key=name, message=_variable_advice(name))

    lines = _BAD_SHELL.findall(printed.lstrip())
    for path, error in _BAD_JAVASCRIPT.findall(printed):
        if failure.is_task_file(path):
            lines.append(f"{path}: {error}")
    folder = f"{failure.evidence.task_files or failure.evidence.task_dir}/"
    lines += [line for line in printed.splitlines() if folder in line and _CANNOT_RUN.search(line)]
    if not lines:
        return None
    return Trouble(key=failure.without_folders(lines[0]), message="the checker cannot run")


@frozen
class Crash:
    """The end of a Python traceback."""

    kind: str
    text: str
    files: tuple[str, ...]
    """The file of each frame, with the innermost last."""
    in_function: bool

    @staticmethod
    def last_in(printed: str) -> "Crash | None":
        traceback = printed.rpartition(TRACEBACK)[2]
        frames = list(_FRAME.finditer(traceback))
        error = _ERROR_LINE.search(traceback, frames[-1].end()) if frames else None
        if error is None:
            return None
        in_function = frames[-1][2] not in (None, "<module>")
        return Crash(error[1], error[2] or "", tuple(frame[1] for frame in frames), in_function)

    @property
    def subject(self) -> str:
        """The path, key or module that the error ends with."""
        quoted = _QUOTED_AT_END.search(self.text)
        return quoted[1] if quoted else ""

    @property
    def is_import(self) -> bool:
        return self.kind in _IMPORT_ERRORS

    def is_mistake_of_checker(self, failure: Failure) -> bool:
        """The checker's own code could not have run, whatever it was given."""
        return self.kind in _MISTAKES_IN_CODE and failure.is_task_file(self.files[-1])

    def is_caused_by_work(self, failure: Failure) -> bool:
        """These are the ordinary ways in which a script says that the work is wrong."""
        if self.kind == "AssertionError" or any(map(failure.is_work, self.files)):
            return True
        if self.kind in _SYNTAX_ERRORS:
            return not failure.is_task_file(self.files[-1])
        if self.is_import:
            return bool(self.subject) and failure.agent_was_to_supply(self.subject.partition(".")[0])
        return self.text.startswith("[Errno") and bool(self.subject) and failure.is_work(self.subject)


def crashed_script(failure: Failure) -> Trouble | None:
    """Many scripts fail the work by raising, so most exceptions count only if the reference raises them too."""
    crash = Crash.last_in(failure.printed)
    if crash is None or crash.is_caused_by_work(failure):
        return None
    key = failure.without_folders(f"{crash.files[-1]}: {crash.kind}: {crash.text}")
    name = crash.subject
    if crash.kind == "KeyError" and crash.files[-1].endswith(("<frozen os>", "/os.py")) and failure.author_wrote(name):
        probe = None
        is_required = re.search(rf"environ\[.{re.escape(name)}.\]", failure.checker_text)
        if is_required and not _has_word(failure.command, name):
            probe = f"! env | grep -q {shlex.quote(f'^{name}=')}"
        return Trouble(key=key, message=_variable_advice(name), probe=probe)
    message = f"the checker crashed with {crash.kind}"
    return Trouble(key=key, message=message, may_be_work=not crash.is_mistake_of_checker(failure))


def _variable_advice(name: str) -> str:
    if name == "REFERENCE_DIR":
        return "the checker was not given the reference; name `$REFERENCE_DIR` in its command"
    return f"the checker was not given `{name}`; set it, and add it to `sandbox.grading.env_passthrough`"


def _names(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    for found in pattern.finditer(text):
        yield found[found.lastindex or 0]


def _has_word(text: str, word: str) -> bool:
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) is not None


def _programs_in(command: str) -> set[str]:
    """The words that start the simple commands of a script, as far as its first here-document."""
    words = shlex.shlex(command.partition("<<")[0].replace("\\\n", " "), posix=True, punctuation_chars=";&|()\n")
    words.whitespace = " \t"
    words.whitespace_split = True
    programs = set()
    starts_command = True
    with suppress(ValueError):  # A quote is left open.
        for word in words:
            if _OPERATOR.fullmatch(word):
                starts_command = True
            elif starts_command and word not in _BEFORE_A_PROGRAM and not _ASSIGNMENT.match(word):
                programs.add(word)
                starts_command = False
    return programs
