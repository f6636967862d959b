"""One trial: prepare the workspace, let the agent work, grade, and keep what is to be kept."""

import os
import time
from pathlib import Path

from attrs import evolve

from coder_eval.errors import Fault
from coder_eval.executor.trial.attempt import Attempt
from coder_eval.executor.trial.dialog import converse
from coder_eval.executor.trial.disk import check_space
from coder_eval.records import CommandResult, TrialResult
from coder_eval.sandboxes.base import Box, Command, shell
from coder_eval.sandboxes.workspace.changes import Baseline, stamp
from coder_eval.sandboxes.workspace.keep import keep_workspace
from coder_eval.task import CLEAN_UP

_MAX_OUTPUT = 100_000


async def run_trial(attempt: Attempt, artifacts: Path) -> TrialResult:
    """Whatever goes wrong with this trial alone becomes its result."""
    options, sandbox = attempt.station.options, attempt.task.sandbox
    in_place = options.workspace_dir or (artifacts if options.preservation == "DIRECT_WRITE" else None)
    kept = in_place or (None if options.preservation == "NONE" else artifacts)
    added = None
    try:
        async with attempt.station.driver(sandbox).open(sandbox, attempt.site(in_place)) as box:
            attempt.agent_cwd = box.cwd
            as_left = None
            if await _pre_run(attempt, box):
                await _work(attempt, box)
                as_left = await stamp(box.workspace) if kept and _regradable(attempt, box) else None
                if None not in attempt.graded:  # a dialog may have graded its last turn already
                    await attempt.grade(box)
            await _post_run(attempt, box)
            if attempt.interrupted or not attempt.passes():
                check_space(box.workspace, attempt.logs)
            added = await as_left.additions() if as_left else None
            if kept:
                await keep_workspace(box, kept, attempt.station.providers.secrets)
    except Fault as fault:
        attempt.fault, added = fault, None
    return evolve(
        attempt.result(),
        sandbox_path=str(kept) if kept and kept.is_dir() else None,
        evidence_intact=added is not None,
        added_by_grading=added or (),
    )


def _regradable(attempt: Attempt, box: Box) -> bool:
    """Whether the workspace is all the evidence: a server, or a container's other files, would not be kept."""
    whole = not box.servers_running() and all(criterion.regradable for criterion in attempt.task.success_criteria)
    return whole and attempt.blame() is None


async def _work(attempt: Attempt, box: Box) -> None:
    if attempt.task.agent.type != "none":
        attempt.baseline = await Baseline.take(box, attempt.task.sandbox)
    attempt.setup_ms = (time.monotonic() - attempt.started) * 1000
    await converse(attempt, box)
    await attempt.note_changes()


async def _pre_run(attempt: Attempt, box: Box) -> bool:
    for item in attempt.task.pre_run:
        done = await _run(attempt, box, shell(item.command, "host"), item.timeout)
        attempt.pre_run.append(done)
        if done.error and item.fail_on_error:
            attempt.fault = Fault("sandbox_setup_error", f"pre_run `{item.command}` {done.error}: {done.stderr[-500:]}")
            return False
    return True


async def _post_run(attempt: Attempt, box: Box) -> None:
    for item in attempt.task.post_run if attempt.station.options.graded else ():
        if item.command == CLEAN_UP and not any(os.path.lexists(box.workspace / name) for name in CLEAN_UP.split()[2:]):
            continue  # it is in most tasks, and a sandbox is dear to start for nothing
        command = shell(item.command, "host" if item.host else "grader")
        attempt.post_run.append(await _run(attempt, box, command, item.timeout))


async def _run(attempt: Attempt, box: Box, command: Command, timeout: int) -> CommandResult:
    try:
        output = await box.run(command, timeout)
    except Fault as fault:
        return CommandResult(command=command.script, exit_code=None, error=f"could not start: {fault}")
    errors = {0: None, None: f"timed out after {timeout} s"}
    return CommandResult(
        command=command.script,
        exit_code=output.exit_code,
        stdout=attempt.station.redact(output.stdout)[:_MAX_OUTPUT],
        stderr=attempt.station.redact(output.stderr)[:_MAX_OUTPUT],
        duration_seconds=output.duration_seconds,
        error=errors.get(output.exit_code, f"exited with {output.exit_code}"),
    )
