"""A task's `pre_run` and `post_run` commands."""

import os
from collections.abc import Sequence

from coder_eval.errors import Fault
from coder_eval.executor.trial.values import TrialSetup
from coder_eval.records import CommandResult
from coder_eval.redaction import redact
from coder_eval.sandboxes.base import Box, Command, shell
from coder_eval.task import CLEANED_UP, PostRun
from coder_eval.text import clipped

_MOST_OUTPUT_CHARS = 100_000


async def run_pre_run(setup: TrialSetup, box: Box) -> tuple[tuple[CommandResult, ...], Fault | None]:
    """Returns each command's result, and the fault if one that had to succeed did not."""
    results = []
    for item in setup.task.pre_run:
        result = await _run(setup, box, shell(item.command, "host"), item.timeout)
        results.append(result)
        if result.error and item.fail_on_error:
            message = f"pre_run `{item.command}` {result.error}: {clipped(result.stderr, 1000)}"
            return tuple(results), Fault("sandbox_setup_error", message)
    return tuple(results), None


async def run_post_run(setup: TrialSetup, box: Box) -> tuple[CommandResult, ...]:
    results = []
    for item in setup.task.post_run:
        if _has_work(item, setup, box):
            results.append(await _run_item(item, setup, box))
    return tuple(results)


async def finish_post_run(
    setup: TrialSetup, box: Box, earlier: Sequence[CommandResult], *, is_trusted: bool
) -> tuple[CommandResult, ...]:
    """In a regrade, runs the commands that are new, have failed or have never run.

    One that has succeeded keeps its result, since it may have removed something that cannot be removed twice.
    """
    succeeded = {result.command: result for result in earlier if not result.error}
    results = []
    for item in setup.task.post_run:
        if item.command in succeeded:
            results.append(succeeded[item.command])
        elif item.is_clean_up:
            continue  # The copy that a regrade works on is thrown away.
        elif not is_trusted and (item.host or setup.task.sandbox.can_write_outside):
            error = "was not run, since it can write outside the sandbox; add --allow-recorded-commands"
            results.append(CommandResult(command=item.command, exit_code=None, error=error))
        else:
            results.append(await _run_item(item, setup, box))
    return tuple(results)


def post_run_has_work(setup: TrialSetup, box: Box) -> bool:
    return any(_has_work(item, setup, box) for item in setup.task.post_run)


def _has_work(item: PostRun, setup: TrialSetup, box: Box) -> bool:
    if not setup.graded:
        return False
    if item.is_clean_up and setup.task.sandbox.prepare:
        return False  # The prepared dependencies are not kept anyway.
    if item.is_clean_up:
        # A sandbox is dear to start for nothing.
        return any(os.path.lexists(f"{box.workspace}/{name}") for name in CLEANED_UP)
    return True


async def _run_item(item: PostRun, setup: TrialSetup, box: Box) -> CommandResult:
    command = shell(item.command, "host" if item.host else "grader")
    return await _run(setup, box, command, item.timeout)


async def _run(setup: TrialSetup, box: Box, command: Command, timeout: int) -> CommandResult:
    try:
        output = await box.run(command, timeout)
    except Fault as fault:
        return CommandResult(command=command.script, exit_code=None, error=f"could not start: {fault}")
    error = None
    if output.exit_code is None:
        error = f"timed out after {timeout} s"
    elif output.exit_code != 0:
        error = f"exited with {output.exit_code}"
    secrets = setup.providers.secrets
    return CommandResult(
        command=command.script,
        exit_code=output.exit_code,
        stdout=redact(output.stdout, secrets)[:_MOST_OUTPUT_CHARS],
        stderr=redact(output.stderr, secrets)[:_MOST_OUTPUT_CHARS],
        duration_seconds=output.duration_seconds,
        error=error,
    )
