"""The `tests` criterion."""

import posixpath
import re
from collections.abc import Sequence
from typing import Self

from anyio import to_thread
from attrs import evolve
from pydantic import Field, model_validator

from coder_eval.criteria.base import Control, Criterion, Evidence, Trouble, Verdict
from coder_eval.criteria.commands.run_command import describe
from coder_eval.criteria.commands.tests import scoring
from coder_eval.criteria.commands.tests.names import with_known_names
from coder_eval.criteria.commands.tests.reported import ReportedTest
from coder_eval.criteria.commands.tests.restoring import Allowance, Planner, Restoration, survey
from coder_eval.criteria.commands.tests.runners import RUNNERS, runners_for
from coder_eval.criteria.commands.tests.runners.base import Runner, Situation
from coder_eval.criteria.commands.tests.running import HiddenFiles, RunResult, TestRun
from coder_eval.criteria.commands.tests.start import Comparison
from coder_eval.criteria.commands.tests.suspicion import suspect_code
from coder_eval.criteria.workspace import Glob
from coder_eval.spec.base import WorkspacePath
from coder_eval.text import listed
from coder_eval.variables import split_leading

HANG = Trouble(key="the tests hang", message="", may_be_work=True)
_MAY_NAME_REPORT = re.compile(r"JUNIT_REPORT|TASK_DIR|REFERENCE_DIR")
_MISSING_FILE = re.compile(r"not found|No such file|[Cc]an(no|')t open|No rule to make")
_BUILD_FAILURE = re.compile(
    r":\d+: (fatal )?error|error TS\d+|undefined reference to"
    r"|\b(Import|ModuleNotFound|Syntax)Error\b|Cannot find module"
)
_SKIPS = re.compile(
    r"skip|xfail|expectedFailure|\btodo\b|\bx(it|test)\b|\[ignore|@Disabled|@Ignore|assum", re.IGNORECASE
)


class Tests(Criterion):
    """Runs hidden tests.

    The score is the share of failing tests that the agent fixed, or 0 if it broke a passing one.
    """

    runs_commands = True
    needs_starting_state = True
    default_threshold = 1.0

    hidden: dict[WorkspacePath, str] = Field(
        {},
        description=(
            "Maps each workspace path to the file or folder to put there, from `$TASK_DIR/` or `$REFERENCE_DIR/`."
        ),
    )
    command: str | None = Field(
        None,
        description=(
            "A known test runner, or a command that writes JUnit XML to `$JUNIT_REPORT`. By default a built-in "
            "runner runs the hidden Python tests."
        ),
    )
    report: WorkspacePath | None = Field(
        None, description="The path or glob of the report, for a runner that chooses its own."
    )
    required: tuple[str, ...] = Field(
        (), description="Count only these tests, matched by the end of their names. `*` is a wildcard."
    )
    may_change: tuple[WorkspacePath, ...] = Field(
        (),
        description=(
            "Paths or globs of the tests and runner files that the agent may change. Others are restored first."
        ),
    )
    may_change_dependencies: bool = Field(
        False,
        description="Install the dependencies again from the agent's manifest.",
    )
    timeout: int = Field(120, ge=1, description="The time limit, in seconds.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        for target, source in self.hidden.items():
            if posixpath.normpath(target) == ".":
                raise ValueError("hidden tests cannot replace the whole workspace; name a file or folder in it")
            variable, _ = split_leading(source)
            if variable not in ("TASK_DIR", "REFERENCE_DIR"):
                raise ValueError(f"hidden tests come from outside the workspace; write `$TASK_DIR/{source}`")
        if not self.command and (self.report or not self.hidden):
            raise ValueError("give a `command`, or only `hidden` test files for `unittest` to run")
        return self

    def scripts(self) -> tuple[str, ...]:
        sources = tuple(self.hidden.values())
        if self.command:
            return (*sources, self.command)
        return sources

    def warnings(self) -> list[str]:
        if not self.command or self.report or _MAY_NAME_REPORT.search(self.command):
            return super().warnings()
        if any(runner.programs.search(self.command) for runner in RUNNERS):
            return super().warnings()
        return ['the command does not name its report; add `--junitxml="$JUNIT_REPORT"` or the like, or set `report`']

    @property
    def reads_only(self) -> bool:
        return False

    async def check(self, evidence: Evidence) -> Verdict:
        hidden = await to_thread.run_sync(HiddenFiles.find, self.hidden, evidence)
        runners = runners_for(self.command or "python", hidden.sources)
        situation = await to_thread.run_sync(self._situation, evidence, hidden, runners)
        restoration = await self._plan(evidence, situation, runners)
        suspect = await to_thread.run_sync(suspect_code, situation, runners, set(restoration.as_given))
        run = TestRun(
            evidence=evidence,
            situation=situation,
            runners=runners,
            hidden=hidden,
            restoration=restoration,
            report=self.report,
            timeout=self.timeout,
        )
        result = await run.perform()
        verdict = await self._verdict(evidence, situation, runners, result)
        details = verdict.details
        if restoration.undone:
            details = f"{details}\nThe agent's changes to {listed(restoration.undone)} were left out of the test run."
        return evolve(verdict, details=details, touched=tuple(restoration.touched), suspect=suspect)

    def _situation(self, evidence: Evidence, hidden: HiddenFiles, runners: Sequence[Runner]) -> Situation:
        box = evidence.box
        differences = box.start.differences if box.start else None
        prepared = differences.dependencies if differences else ()
        work = survey(box.workspace, runners, prepared)
        files = Comparison(given=work, work=work)
        if box.start:
            recorded = None
            if box.start.is_rebuilt:
                recorded = frozenset(change.path for change in evidence.changes)
                recorded |= {change.path for change in evidence.ignored_changes}
            given = survey(box.start.folder, runners, prepared)
            changed = differences.changed() if differences else []
            files = Comparison(
                given=given,
                work=work,
                recorded=recorded,
                is_whole=box.start.is_whole,
                differences=differences,
                changed=changed,
            )
        python = evidence.sandbox.python
        return Situation(
            command=self.command or "",
            files=files,
            tests=hidden.texts(),
            prompts="\n".join(iteration.user_input for iteration in evidence.iterations),
            packages=python.env_packages if python else (),
            is_control=evidence.controls is None,
        )

    async def _plan(self, evidence: Evidence, situation: Situation, runners: Sequence[Runner]) -> Restoration:
        """The agent may change what the task names, and what the reference changes."""
        allowance = Allowance(
            everything=situation.is_control,
            globs=[Glob(pattern) for pattern in self.may_change],
            dependencies=self.may_change_dependencies,
        )
        restoration = await to_thread.run_sync(Planner(situation, runners, allowance).plan)
        if not restoration.undone:
            return restoration
        reference = await self._control(evidence, "reference")
        if reference is None or not reference.touched:
            return restoration
        allowance = evolve(allowance, by_reference=set(reference.touched))
        return await to_thread.run_sync(Planner(situation, runners, allowance).plan)

    async def _control(self, evidence: Evidence, control: Control) -> Verdict | None:
        if evidence.controls is None:
            return None
        return await evidence.controls.verdict(self, control)

    async def _verdict(
        self, evidence: Evidence, situation: Situation, runners: Sequence[Runner], result: RunResult
    ) -> Verdict:
        output = result.output
        ending = describe(output, evidence)
        tests = await to_thread.run_sync(_tests_of_task, result.tests, situation, runners)
        if not tests:
            return _without_tests(evidence, runners, result)
        if output.exit_code != 0 and not any(test.outcome in ("failed", "broken") for test in (*result.tests, *tests)):
            tests.append(ReportedTest("the command", "broken", ending))

        start = scoring.outcomes_of(await self._control(evidence, "start"))
        reference = scoring.outcomes_of(await self._control(evidence, "reference"))
        known = scoring.KnownTests(
            start=with_known_names(start, reference),
            reference=reference,
            declared=await to_thread.run_sync(_declared, situation, runners),
            may_skip=await to_thread.run_sync(_may_skip, situation, runners),
        )
        counts_own_tests = not self.hidden
        verdict = await to_thread.run_sync(scoring.score, tests, known, self.required, counts_own_tests)
        if situation.is_control:
            return evolve(verdict, parts=scoring.control_parts(tests))

        lines = [verdict.details or ""]
        reported = {test.name for test in tests}
        if any(not part.passed and part.name not in reported for part in verdict.parts):
            lines.append(ending)  # Only the runner's output can tell why a test did not run.
        excused = scoring.failed_by_reference(known)
        if excused and scoring.has_usable_reference(known) and not self.required:
            finding = f"These fail with the reference too, and do not count: {listed(excused)}."
            verdict = evolve(verdict, findings=(finding,))
        return evolve(verdict, details="\n".join(lines))


def _without_tests(evidence: Evidence, runners: Sequence[Runner], result: RunResult) -> Verdict:
    """The verdict for a run that reported no test. If it is inconclusive, a control decides whose fault that is."""
    output = result.output
    verdict = Verdict(score=0.0, details=describe(output, evidence), error=result.problem)
    printed = output.stdout + output.stderr
    if _BUILD_FAILURE.search(printed) or any(runner.build_failure.search(printed) for runner in runners):
        return evolve(verdict, error="the code or its tests did not build")
    # The starting state may hang too, or lack a file, if that is what the agent had to fix.
    if output.exit_code is None:
        return evolve(verdict, trouble=evolve(HANG, message=result.problem))
    if _MISSING_FILE.search(printed):
        return evolve(verdict, trouble=Trouble(key=result.problem, message=result.problem, may_be_work=True))
    return evolve(verdict, inconclusive=True)


def _tests_of_task(tests: list[ReportedTest], situation: Situation, runners: Sequence[Runner]) -> list[ReportedTest]:
    for runner in runners:
        tests = runner.review(tests, situation)
    return list(tests)


def _may_skip(situation: Situation, runners: Sequence[Runner]) -> bool:
    """Whether the task's own tests or hooks mention skipping."""
    if any(map(_SKIPS.search, situation.tests.values())):
        return True
    given = situation.files.given
    for path in given.files:
        is_for_tests = any(runner.test_files.search(path) or runner.hooks.search(path) for runner in runners)
        if is_for_tests and _SKIPS.search(given.text(path)):
            return True
    return False


def _declared(situation: Situation, runners: Sequence[Runner]) -> list[str]:
    """The tests in the hidden files that the command surely runs."""
    words = {posixpath.normpath(word) for word in re.findall(r"[\w./-]*\w[\w./-]*", situation.command)}
    paths = [word.removesuffix("/...") for word in words]
    named = [path for path in situation.tests if any(f"{path}/".startswith(f"{each}/") for each in paths)]
    names = []
    for runner in runners:
        if runner.filters.search(situation.command):
            continue
        for path in named or situation.tests:
            if path.endswith(runner.suffixes) and (runner.test_files.search(path) or not situation.command):
                names += runner.declared_tests(situation.tests[path])
    return list(dict.fromkeys(names))
