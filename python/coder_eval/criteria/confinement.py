"""What the grader does around a criterion that may run commands.

Before the check it keeps the answers out of reach. After a failure it asks whether the checker itself was at fault.
"""

import os
from pathlib import Path
from typing import Any, cast

from anyio import to_thread
from attrs import evolve

from coder_eval.criteria.base import Criterion, Evidence, Trouble, Verdict
from coder_eval.criteria.blame import confirm_outage, settle
from coder_eval.criteria.checker_text import asks_for_reference, checker_text
from coder_eval.criteria.commands.prepared import prepared_dependencies
from coder_eval.criteria.downloads import DownloadFailed, failed_download
from coder_eval.criteria.missing_grants import hidden_reference, import_advice, missing_grant, unreadable_folder
from coder_eval.criteria.troubles import Failure, absent_checker, broken_script, crashed_script
from coder_eval.criteria.workspace import Unreadable
from coder_eval.sandboxes.base import Box, Command, Output

_FEW_CHANGES = 32
"""Checking this many paths takes less time than switching to a thread."""


async def check_confined(criterion: Criterion, evidence: Evidence) -> Verdict:
    """Runs the criterion's check. Raises `Fault` if it failed through no fault of the agent's."""
    if len(evidence.changes) <= _FEW_CHANGES:
        _refuse_links_to_answers(evidence)
    else:
        await to_thread.run_sync(_refuse_links_to_answers, evidence, abandon_on_cancel=True)
    if not criterion.runs_commands:
        return await criterion.check(evidence)
    if criterion.needs_starting_state:
        return await _check_with_commands(criterion, evidence)  # It decides for itself what to restore.
    async with prepared_dependencies(evidence.box):
        return await _check_with_commands(criterion, evidence)


async def _check_with_commands(criterion: Criterion, evidence: Evidence) -> Verdict:
    check = _ObservedCheck(criterion, evidence)
    verdict = await check.run()
    if verdict.score >= criterion.threshold:
        return verdict

    download = None
    if not evidence.read_only:
        download = await to_thread.run_sync(check.failed_download, abandon_on_cancel=True)
    if download:
        if evidence.controls is None:
            raise DownloadFailed(download)
        await confirm_outage(criterion, evidence.controls)
        # The outage may only just have ended.
        verdict = await check.run()
        if verdict.score >= criterion.threshold:
            return verdict

    verdict, trouble = await to_thread.run_sync(check.examine, verdict, abandon_on_cancel=True)
    if trouble is None:
        return verdict
    return await settle(criterion, verdict, trouble, evidence)


def _refuse_links_to_answers(evidence: Evidence) -> None:
    """A grading command can read the task's files and the reference, so a link to them would work for it."""
    own_folders = (evidence.box.workspace, evidence.agent_cwd)
    private_folders = (evidence.project, evidence.task_files, evidence.task_dir, evidence.reference)
    for change in evidence.changes:
        path = f"{evidence.box.workspace}/{change.path}"
        if not os.path.islink(path):
            continue
        target = Path(os.path.realpath(path))
        if any(target.is_relative_to(folder) for folder in own_folders):
            continue
        if any(folder and target.is_relative_to(folder) for folder in private_folders):
            raise Unreadable(f"{change.path} is a link to the task's own files")


class _ObservedCheck:
    """Wraps the sandbox during one criterion's check, to withhold the reference and to keep the output."""

    def __init__(self, criterion: Criterion, evidence: Evidence) -> None:
        self._criterion = criterion
        self._evidence = evidence
        self._runs: list[tuple[Command, Output]] = []

    async def run(self) -> Verdict:
        self._runs.clear()
        box = _BoxWithRun(self._evidence.box, self._run_command)
        return await self._criterion.check(evolve(self._evidence, box=cast(Box, box)))

    async def _run_command(self, command: Command, timeout: float, stdin: bytes = b"") -> Output:
        if self._evidence.reference and command.can_read_task_files:
            asks = await to_thread.run_sync(self._asks_for_reference, command, abandon_on_cancel=True)
            command = evolve(command, without_reference=not asks)
        output = await self._evidence.box.run(command, timeout, stdin)
        self._runs.append((command, output))
        return output

    def _asks_for_reference(self, command: Command) -> bool:
        evidence = self._evidence
        # A plugin's criterion may hand its command the path itself.
        given = (*command.argv, *command.env.values(), *map(str, command.readable))
        if any(str(evidence.reference) in text for text in given):
            return True
        text = f"{command.script}\n{checker_text(self._criterion, evidence)}"
        return asks_for_reference(text, evidence.reference_places)

    def _printed(self) -> str:
        return "\n".join(f"{output.stderr}\n{output.stdout}" for _, output in self._runs)

    def failed_download(self) -> str | None:
        return failed_download(self._evidence.redact(self._printed()))

    def examine(self, verdict: Verdict) -> tuple[Verdict, Trouble | None]:
        """The failed verdict with any advice, and the reason to doubt the checker, if there is one."""
        criterion = self._criterion
        commands = [command for command, _ in self._runs]
        failure = Failure(
            printed=self._evidence.redact(self._printed()),
            command="\n".join(command.script for command in commands),
            checker_text=checker_text(criterion, self._evidence),
            evidence=self._evidence,
        )
        trouble = None
        if commands and all(command.can_read_task_files for command in commands):
            # A test runner may name a path only in its report.
            reported = [verdict.details or "", *(part.details or "" for part in verdict.parts)]
            with_report = evolve(failure, printed="\n".join([failure.printed, *reported]))
            trouble = missing_grant(criterion, with_report) or unreadable_folder(with_report)
            if any(command.without_reference for command in commands):
                trouble = trouble or hidden_reference(with_report)
            advice = import_advice(with_report)
            if advice:
                verdict = evolve(verdict, details=f"{verdict.details or ''}\n{advice}".lstrip())

        trouble = trouble or absent_checker(failure) or broken_script(failure) or _without_verdict(verdict, failure)
        if any(command.role == "host" for command in commands) and trouble:
            trouble = evolve(trouble, probe=None)  # A probe is confined, so it says nothing about the host.
        return verdict, trouble


def _without_verdict(verdict: Verdict, failure: Failure) -> Trouble | None:
    """A criterion that knows how its checker ended says so itself. Otherwise there is only the output to go by."""
    if verdict.trouble:
        return verdict.trouble
    if verdict.inconclusive:
        message = verdict.error or "the checker gave no verdict"
        return Trouble(key=message, message=message)
    if verdict.parts:
        return None  # A runner that reports on tests has not crashed.
    return crashed_script(failure)


class _BoxWithRun:
    """A box with another `run`."""

    def __init__(self, box: Box, run: Any) -> None:
        self._box = box
        self.run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._box, name)
