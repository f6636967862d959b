"""A task's `pre_run` and `post_run` commands."""

import os

from coder_eval.errors import Fault
from coder_eval.executor.trial.attempt import Attempt
from coder_eval.records import CommandResult
from coder_eval.sandboxes.base import Box, Command, shell
from coder_eval.task import CLEAN_UP

_MAX_OUTPUT = 100_000


async def pre_run(attempt: Attempt, box: Box) -> bool:
    for item in attempt.task.pre_run:
        done = await _run(attempt, box, shell(item.command, "host"), item.timeout)
        attempt.pre_run.append(done)
        if done.error and item.fail_on_error:
            attempt.fault = Fault("sandbox_setup_error", f"pre_run `{item.command}` {done.error}: {done.stderr[-500:]}")
            return False
    return True


async def post_run(attempt: Attempt, box: Box) -> None:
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
