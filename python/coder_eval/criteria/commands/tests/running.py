"""One run of a criterion's tests: it restores the runner, adds the hidden files, and reads the report."""

import os
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from anyio import to_thread
from attrs import frozen

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.criteria.base import CannotGrade, Evidence
from coder_eval.criteria.commands.confined import program
from coder_eval.criteria.commands.overlay import Overlay, overlay
from coder_eval.criteria.commands.tests.reported import ReportedTest
from coder_eval.criteria.commands.tests.reports import take_reports
from coder_eval.criteria.commands.tests.restoring import Restoration, restore
from coder_eval.criteria.commands.tests.runners.base import Runner, Situation
from coder_eval.criteria.workspace import Unreadable
from coder_eval.sandboxes.base import Command, Output, shell

_NAMES_TASK_FILES = re.compile(r"TASK_DIR|REFERENCE_DIR")
_TEST_FILE = re.compile(r"/(test[^/]*|[^/]*_test)\.py$")
_PYTHON_FILE = re.compile(r"(?<!conftest)\.py$")
_INSTALL_SECONDS = 1800
_MOST_LINKS = 40
# A command's own output is kept only in part, so it goes to a file. No file may grow past 2 GiB, in blocks of 512.
_TO_FILE = '(ulimit -f 4194304; {script}\n) >>{file} 2>&1; status=$?; tail -c 100000 {file} >&2; exit "$status"'


@frozen
class HiddenFiles:
    targets: tuple[str, ...]
    """The workspace's paths that are replaced."""
    sources: Mapping[str, Path]
    """Each file, by its path in the workspace."""

    @staticmethod
    def find(hidden: Mapping[str, str], evidence: Evidence) -> "HiddenFiles":
        """Follows the author's links."""
        targets = []
        waiting = []
        for target, source in sorted(hidden.items()):
            folder, name = evidence.locate(source)
            targets.append(posixpath.normpath(target))
            waiting.append((targets[-1], folder.root / name, 0))
        sources = {}
        for path, place, links in waiting:
            if not place.exists() or links > _MOST_LINKS:
                raise CannotGrade(f"the hidden test {path} is a link to nothing that graders can read, or a loop")
            if not place.is_dir():
                sources[path] = place.resolve()
                continue
            for entry in sorted(place.iterdir()):
                if entry.name != "__pycache__":
                    waiting.append((f"{path}/{entry.name}", entry, links + entry.is_symlink()))
        return HiddenFiles(tuple(targets), sources)

    def texts(self) -> dict[str, str]:
        texts = {}
        for path, source in self.sources.items():
            with source.open(encoding="utf-8-sig", errors="replace") as file:
                texts[path] = file.read(1 << 20)
        return texts

    def place(self, temporary: Overlay) -> None:
        for target in self.targets:
            temporary.clear(target)
        for path, source in self.sources.items():
            copy_tree(source, temporary.root, TreeFilter(), path)
            # With older times on the files, cargo and make would run what they had built from other tests.
            os.utime(temporary.root / path)

    def for_unittest(self) -> list[str]:
        """A Python file that `hidden` lists by itself is run whatever its name. In a folder, only test files are."""
        files = []
        for path in self.sources:
            wanted = _PYTHON_FILE if path in self.targets else _TEST_FILE
            if wanted.search(path):
                files.append(path)
        if not files:
            raise CannotGrade("`hidden` has no test*.py or *_test.py; rename them, or give a `command`")
        return files


@frozen(kw_only=True)
class RunResult:
    tests: list[ReportedTest]
    output: Output
    problem: str = "the test command reported no tests"
    """What to say if there are no tests."""


@frozen(kw_only=True)
class TestRun:
    evidence: Evidence
    situation: Situation
    runners: Sequence[Runner]
    hidden: HiddenFiles
    restoration: Restoration
    report: str | None
    timeout: int

    async def perform(self) -> RunResult:
        async with overlay(self.evidence.box.workspace) as temporary:
            await to_thread.run_sync(self._restore, temporary)
            failed_install = await self._install(temporary)
            if failed_install:
                return RunResult(tests=[], output=failed_install, problem="the dependencies could not be installed")
            command = await to_thread.run_sync(self._prepare, temporary)
            output = await self.evidence.box.run(command, self.timeout)
            if output.exit_code is None:
                return RunResult(tests=[], output=output, problem=f"the tests did not end within {self.timeout} s")
            try:
                return RunResult(tests=await to_thread.run_sync(self._read, temporary), output=output)
            except Unreadable as unreadable:
                return RunResult(tests=[], output=output, problem=str(unreadable))

    def _restore(self, temporary: Overlay) -> None:
        self.restoration.apply(self.situation.files, temporary)
        # A build that the task brought must not look newer than the source that has replaced its own.
        given = self.situation.files.given
        if any(runner.is_build_output(given.root, path) for runner in self.runners for path in given.generated):
            for change in self.evidence.changes:
                place = temporary.root / change.path
                if os.path.isfile(place) and os.path.realpath(place) == str(place):
                    os.utime(place)

    async def _install(self, temporary: Overlay) -> Output | None:
        """Returns the output of an install that failed."""
        files = self.situation.files
        for runner, manifest in self.restoration.to_install:
            script = runner.install(manifest, files, f"{self.evidence.box.cwd}/{temporary.private}")
            if script is None:
                continue
            output = await self.evidence.box.run(shell(script, "grader", sealed=True), _INSTALL_SECONDS)
            if output.exit_code != 0:
                return output
            for path in runner.own_packages(manifest, files):
                await to_thread.run_sync(restore, path, files, temporary)
        return None

    def _reports(self, temporary: Overlay) -> list[str]:
        """Where the report may be. The first place that has tests counts."""
        if self.report:
            return [self.report]
        places = [f"{temporary.private}/report"]
        if self._finds_own_report():
            defaults = [runner.default_report(self.situation.command) for runner in self.runners]
            places += [*filter(None, defaults), f"{temporary.private}/output"]
        return places

    def _finds_own_report(self) -> bool:
        command = self.situation.command
        return bool(command) and not self.report and "JUNIT_REPORT" not in command

    def _prepare(self, temporary: Overlay) -> Command:
        evidence = self.evidence
        reports = self._reports(temporary)
        for report in reports:
            for planted in list(evidence.workspace.glob(report, everywhere=True)):
                temporary.clear(planted)
        self.hidden.place(temporary)

        private = f"{evidence.box.cwd}/{temporary.private}"
        env = {"JUNIT_REPORT": str(evidence.box.cwd / reports[0])}
        installers = [runner for runner, _ in self.restoration.to_install]
        for runner in self.runners:
            env |= runner.variables(private, installed=runner in installers)
        # The code under test can read whatever the runner can, so the answers are in reach only if the tests use them.
        script = self.situation.command
        sealed = not any(map(_NAMES_TASK_FILES.search, [script, *self.situation.tests.values()]))
        if not script:
            argv = (*program("run_unittest"), *self.hidden.for_unittest())
            return Command(argv=argv, role="grader", env=env, sealed=sealed)
        if self._finds_own_report():
            for runner in self.runners:
                script = runner.with_report(script)
            script = _TO_FILE.format(script=script, file=shlex.quote(f"{private}/output"))
        return Command(argv=("sh", "-c", script), script=self.situation.command, role="grader", env=env, sealed=sealed)

    def _read(self, temporary: Overlay) -> list[ReportedTest]:
        for report in self._reports(temporary):
            tests = take_reports(self.evidence.workspace, report, printed=report == f"{temporary.private}/output")
            if tests:
                return tests
        return []
