"""One trial: prepare the workspace, let the agent work, grade, and keep what is to be kept."""

import time
from pathlib import Path

from attrs import evolve

from coder_eval.errors import Fault
from coder_eval.executor.trial.attempt import Attempt
from coder_eval.executor.trial.dialog import converse
from coder_eval.executor.trial.disk import check_space
from coder_eval.executor.trial.hooks import post_run, pre_run
from coder_eval.records import TrialResult
from coder_eval.sandboxes.base import Box
from coder_eval.sandboxes.workspace.changes import Baseline, Stamp, stamp
from coder_eval.sandboxes.workspace.keep import move_workspace, scrub_workspace


async def run_trial(attempt: Attempt, artifacts: Path) -> TrialResult:
    """Whatever goes wrong with this trial alone becomes its result."""
    options = attempt.station.options
    in_place = options.workspace_dir or (artifacts if options.preservation == "DIRECT_WRITE" else None)
    kept = in_place or (None if options.preservation == "NONE" else artifacts)
    try:
        async with attempt.open_box(workspace=in_place) as box:
            try:
                as_left = await _play(attempt, box, kept=bool(kept))
            finally:
                if kept:
                    await scrub_workspace(box, attempt.station.providers.secrets, in_place=bool(in_place))
            added = await as_left.additions() if as_left else None  # a file that was scrubbed is no longer evidence
            if kept and not in_place:
                await move_workspace(box, kept)
    except Fault as fault:
        attempt.fault, added = fault, None
    return evolve(
        attempt.result(),
        sandbox_path=str(kept) if kept and kept.is_dir() else None,
        evidence_intact=added is not None,
        added_by_grading=added or (),
    )


async def _play(attempt: Attempt, box: Box, *, kept: bool) -> Stamp | None:
    """From `pre_run` to `post_run`. Returns how the agent left the workspace, if that could be graded again."""
    attempt.agent_cwd, as_left = box.cwd, None
    if await pre_run(attempt, box):
        await _let_the_agent_work(attempt, box)
        if kept and _regradable(attempt, box):
            as_left = await stamp(box.workspace)
        if None not in attempt.graded:  # a dialog may have graded its last turn already
            await attempt.grade(box)
    await post_run(attempt, box)
    if attempt.interrupted or not attempt.passes():
        check_space(box.workspace, attempt.logs)
    return as_left


def _regradable(attempt: Attempt, box: Box) -> bool:
    """Whether the workspace is all the evidence: a server, or a container's other files, would not be kept."""
    whole = not box.servers_running() and all(criterion.regradable for criterion in attempt.task.success_criteria)
    return whole and attempt.blame() is None and not attempt.grading_timed_out


async def _let_the_agent_work(attempt: Attempt, box: Box) -> None:
    if attempt.task.agent.type != "none":
        attempt.baseline = await Baseline.take(box, attempt.task.sandbox)
    attempt.setup_ms = (time.monotonic() - attempt.started) * 1000
    await converse(attempt, box)
    await attempt.note_changes()
