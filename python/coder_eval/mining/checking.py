"""Checks a drafted task by running it as any other task is run, and then auditing it."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from attrs import evolve, frozen

from coder_eval.compiler import CompileError, Request, compile_plan
from coder_eval.criteria.commands.tests import HANG
from coder_eval.criteria.commands.tests.scoring import FAIL_TO_PASS
from coder_eval.criteria.reference_text import without_reference
from coder_eval.executor.audit import audit
from coder_eval.executor.audit.probes import NOTHING, REFERENCE, AuditedTask, Probe, audited_tasks, probe_plan
from coder_eval.executor.machine.control_store import KeptControl
from coder_eval.executor.machine.overlays import allow_overlays
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.executor.run import INTERRUPTED, execute
from coder_eval.mining.change import Unsuitable
from coder_eval.plan import Plan
from coder_eval.records import CriterionResult, Part, Status, TrialResult
from coder_eval.rundir import CONTROLS
from coder_eval.rundir.storage import read_record
from coder_eval.sandboxes.scratch import scratch_folder

_RUN = "run"


class NotChecked(Unsuitable):
    """The machine or the network may be the cause, so the next `mine` tries again."""


class FixFails(Unsuitable):
    """The tests do not pass with the change's own fix."""


class TooSlow(Exception):
    """With the fix, the tests do not end in the time that they were given."""


@frozen(kw_only=True)
class FixEffect:
    fixed: frozenset[str]
    """The tests that go from failing to passing, by their names in a result."""
    excused: str | None
    """Names the tests that fail with the fix too."""


class _Notes(Observer):
    """Each candidate has runs of its own, which would all say the same of the machine."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._shown: set[str] = set()

    def note(self, text: str) -> None:
        if text not in self._shown:
            self._shown.add(text)
            self._show(text)


class Checker:
    def __init__(self, env: Mapping[str, str], max_parallel: int | None, note: Callable[[str], None]) -> None:
        self._env = env
        self._max_parallel = max_parallel
        self._observer = _Notes(note)

    def try_fix(self, task_file: Path, test_seconds: int) -> FixEffect:
        """Runs the reference, whose controls show what failed before. Raises `Unsuitable` unless it mends a test."""
        with scratch_folder() as folder:
            trial = self._run(task_file, REFERENCE, folder)
            start_hangs = _start_hangs(folder / _RUN / CONTROLS)
        if _is_ungraded(trial) and trial.duration_seconds >= test_seconds:
            raise TooSlow
        result = _tests_result(trial)
        if start_hangs:
            raise Unsuitable(f"without its fix, its tests do not end within {test_seconds} s")
        if not result.passed:
            said = "\n".join(filter(None, (result.error, result.details)))
            raise FixFails(f"its tests do not pass with its fix: {said}")
        fixed = frozenset(part.name for part in result.parts if part.passed and part.kind == FAIL_TO_PASS)
        if not fixed:
            raise Unsuitable("its tests pass without its fix")
        return FixEffect(fixed=fixed, excused=next(iter(result.findings), None))

    def failures(self, task_file: Path, effect: FixEffect, reference: Path) -> list[Part]:
        """What the tests print before the fix, or what the build does.

        The task must name no reference, since a result hides each string that it shares with one.
        """
        with scratch_folder() as folder:
            trial = self._run(task_file, NOTHING, folder)
        if _is_ungraded(trial):
            return []  # The code ends the runner. Without the reference, that looks like a broken task.
        result = _tests_result(trial)
        if not result.parts:
            return [Part(name="The build", passed=False, details=result.details)]
        # A test that did not run has nothing to say. The broken file does.
        failing = [part for part in result.parts if not part.passed and not (part.details or "").startswith(part.name)]
        mended = [part for part in failing if without_reference(part.name, reference) in effect.fixed]
        if mended or effect.excused:
            return mended
        return failing

    def audit(self, task_file: Path) -> None:
        """The audit repeats both runs, and tries the stock cheats. Raises `Unsuitable` for any finding."""
        with scratch_folder() as folder:
            reports, stop_reason = audit(self._compile(task_file), self._options(folder), self._observer)
        _require_finished(stop_reason)
        findings = reports[0].findings
        if any(finding.check == "error" for finding in findings):
            raise NotChecked(findings[0].problem)
        # The first runs went as they should, so these findings mean that a repeat did not.
        unsteady = [finding for finding in findings if finding.check in (NOTHING, REFERENCE, "repeatable")]
        if unsteady:
            raise Unsuitable(f"its tests are not steady over repeats: {unsteady[0].problem}")
        if findings:
            raise Unsuitable(f"it fails the audit: {findings[0].problem}")

    def _run(self, task_file: Path, probe_name: str, folder: Path) -> TrialResult:
        def once(audited: AuditedTask) -> Iterator[Probe]:
            for probe in audited.honest_probes():
                if probe.name == probe_name:
                    yield evolve(probe, repeats=1, grades_twice=False)

        plan = self._compile(task_file)
        allow_overlays(plan)
        plan = probe_plan(plan, audited_tasks(plan), once)
        run = execute(plan, self._options(folder), self._observer)
        _require_finished(run.execution.stop_reason)
        result = run.result(plan.trials[0])
        if result is None:
            raise NotChecked("a trial left no result")
        return result

    def _options(self, folder: Path) -> Options:
        return Options(run_dir=folder / _RUN, max_parallel=self._max_parallel)

    def _compile(self, task_file: Path) -> Plan:
        try:
            return compile_plan(Request(tasks=[task_file], env=self._env)).plan
        except CompileError as error:
            raise Unsuitable(f"its task does not compile: {error}") from None


def _require_finished(stop_reason: str | None) -> None:
    if stop_reason == INTERRUPTED:
        raise KeyboardInterrupt
    if stop_reason:
        raise NotChecked(stop_reason)


def _is_ungraded(trial: TrialResult) -> bool:
    return any(each.score is None and each.error for each in trial.success_criteria_results)


def _start_hangs(controls: Path) -> bool:
    for path in controls.glob("*/start-*.json"):
        for verdict in read_record(path, KeptControl).verdicts.values():
            if verdict.trouble and verdict.trouble.key == HANG.digest:
                return True
    return False


def _tests_result(result: TrialResult) -> CriterionResult:
    if result.final_status not in (Status.SUCCESS, Status.FAILURE) or not result.success_criteria_results:
        raise NotChecked(f"it could not be run: {result.error_message}")
    return result.success_criteria_results[0]
