"""`tests`."""

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from anyio import to_thread
from pydantic import Field, model_validator

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.criteria.base import Criterion, Evidence, Verdict, listed
from coder_eval.criteria.commands.confined import program
from coder_eval.criteria.commands.junit import Report, cases
from coder_eval.criteria.commands.overlay import Overlay, overlay
from coder_eval.criteria.commands.run_command import describe
from coder_eval.criteria.commands.runner_hooks import disarm_hooks
from coder_eval.criteria.workspace import Workspace
from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Command, Output, shell
from coder_eval.spec.base import WorkspacePath

_NO_RUNNER = re.compile(r"No module named '?pytest'?$", re.MULTILINE)
_NOT_FOUND = 127


class Tests(Criterion):
    """Puts hidden tests in place, runs them, and passes when the required ones are in the JUnit report as passed."""

    default_threshold = 1.0

    hidden: dict[WorkspacePath, str] = Field(
        {},
        description="Workspace paths, each with the file or folder in `$TASK_DIR/` or `$REFERENCE_DIR/` to put there.",
    )
    command: str | None = Field(
        None, description="Writes a JUnit report to `$JUNIT_REPORT`. By default `unittest` runs the hidden test files."
    )
    report: WorkspacePath | None = Field(None, description="A path or glob, for a runner that picks its own file.")
    required: tuple[str, ...] = Field(
        (), description="Tests that must pass, by the end of their names; `*` is a wildcard. By default, all."
    )
    timeout: int = Field(120, ge=1, description="Seconds.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        for target, source in self.hidden.items():
            if posixpath.normpath(target) == ".":
                raise ValueError("hidden tests cannot replace the whole workspace; name a file or folder in it")
            if not re.match(r"\$\{?(TASK|REFERENCE)_DIR\b", source):
                raise ValueError(f"hidden tests come from outside the workspace; write `$TASK_DIR/{source}`")
        if not self.command and (self.report or not self.hidden):
            raise ValueError("give a `command`, or only `hidden` test files for `unittest` to run")
        return self

    def scripts(self) -> tuple[str, ...]:
        return (*self.hidden.values(), *filter(None, [self.command]))

    def warnings(self) -> list[str]:
        if self.command and not self.report and not re.search(r"JUNIT_REPORT|TASK_DIR|REFERENCE_DIR", self.command):
            return [
                'the command does not name its report; add `--junitxml="$JUNIT_REPORT"` or the like, or set `report`'
            ]
        return super().warnings()

    @property
    def reads_only(self) -> bool:
        return False

    async def check(self, evidence: Evidence) -> Verdict:
        async with overlay(evidence.box.workspace) as temporary:
            report = self.report or f"{temporary.private}/report.xml"
            disarmed, test_files = await to_thread.run_sync(self._prepare, evidence, temporary)
            output = await evidence.box.run(self._command(evidence.box.cwd / report, test_files), self.timeout)
            verdict = await to_thread.run_sync(self._read, evidence.workspace, report, output)
        note = f"\nThe agent's changes to {listed(disarmed)} were left out of the test run." if disarmed else ""
        return Verdict(score=verdict.score, details=f"{verdict.details}{note}", error=verdict.error)

    def _prepare(self, evidence: Evidence, temporary: Overlay) -> tuple[list[str], list[str]]:
        disarmed = disarm_hooks(evidence, temporary)
        if self.report:
            for planted in list(evidence.workspace.glob(self.report, everywhere=True)):
                temporary.clear(planted)
        test_files = [path for item in sorted(self.hidden.items()) for path in _place(*item, evidence, temporary)]
        if not self.command and not test_files:
            raise Fault(
                "criterion_check_error", "`hidden` has no test*.py or *_test.py; rename them, or give a `command`"
            )
        return disarmed, test_files

    def _command(self, report: Path, test_files: list[str]) -> Command:
        env = {"JUNIT_REPORT": str(report), "PYTHONDONTWRITEBYTECODE": "1", "PYTEST_ADDOPTS": "-p no:cacheprovider"}
        if self.command:
            return shell(self.command, "grader", env=env)
        return Command(argv=(*program("run_unittest"), *test_files), role="grader", env=env)

    def _read(self, workspace: Workspace, report: str, output: Output) -> Verdict:
        paths = list(workspace.glob(report, everywhere=True))
        found = [case for path in paths for case in cases(workspace.read_bytes(path))]
        for path in paths:  # a report quotes the hidden tests
            os.unlink(workspace.resolve(path))
        if not paths and _runner_is_missing(self.command, output):
            raise Fault("criterion_check_error", f"the test runner is not installed: {describe(output)}")
        if not found or output.exit_code is None:
            return Verdict(score=0.0, details=describe(output), error="the run did not end with a report of any test")
        if self.required:
            parts = list(map(Report(found).complaint, self.required))
        else:
            parts = [case.problem for case in found]
            if output.exit_code and not any(parts):
                parts.append(f"the command failed with {describe(output)}")
        verdict = Verdict.of_parts(f"{parts.count(None)} of {len(parts)} tests passed", parts)
        unexplained = any(part and part.endswith("did not run") for part in parts)
        return (
            Verdict(score=verdict.score, details=f"{verdict.details}\n{describe(output)}") if unexplained else verdict
        )


def _runner_is_missing(command: str | None, output: Output) -> bool:
    """A program that is named by a path may be one that the agent had to write, or has removed."""
    missing = re.search(r"(\S+): (command )?not found", output.stderr) if output.exit_code == _NOT_FOUND else None
    named = bool(missing and "/" not in missing[1] and missing[1] in (command or "python3").split())
    return named or (output.stderr.count("\n") <= 1 and bool(_NO_RUNNER.search(output.stderr)))


def _place(target: str, source: str, evidence: Evidence, temporary: Overlay) -> Iterator[str]:
    """Copies hidden tests over whatever is at their path, and names the Python test files among them."""
    folder, name = evidence.locate(source)
    target = posixpath.normpath(target)
    place = temporary.clear(target)
    copy_tree(folder.root / name, temporary.root, TreeFilter(ignore=["__pycache__"]), target)
    temporary.clear(posixpath.join(posixpath.dirname(target), "__pycache__"))
    if place.is_file() and target.endswith(".py") and os.path.basename(target) != "conftest.py":
        yield target
    for path in Workspace(place).glob("**/*.py") if place.is_dir() else ():
        if any(fnmatch.fnmatch(os.path.basename(path), pattern) for pattern in ("test*.py", "*_test.py")):
            yield f"{target}/{path}"
