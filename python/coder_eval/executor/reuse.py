"""Copies a trial of another run into this one. Neither run may change with the other, so no file is linked."""

import os
from pathlib import Path
from typing import NamedTuple

from anyio.to_thread import run_sync
from attrs import evolve

from coder_eval._core import copy_all
from coder_eval.errors import Aborted
from coder_eval.executor.job import PriorTrial, RegradeJob, ReuseJob
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.trial.files import AGENT_FILES, BEFORE_POST_RUN, JUDGE_FILES, free_subfolder
from coder_eval.records import TrialResult
from coder_eval.rundir import RESULT, read_result

_SMALL_RESULT_BYTES = 1 << 16
"""A smaller result is quicker to read than to hand to a thread."""


class _Copies(NamedTuple):
    """Pairs of a source and its target."""

    files: list[tuple[str, str]]
    folders: list[tuple[Path, Path]]


async def take_over(job: ReuseJob | RegradeJob, logs: Path, artifacts: Path, context: RunContext) -> TrialResult:
    """Fills the two folders with all but the result, which it returns as it is to be stored."""
    prior = job.prior
    before = await read_prior(prior)
    keeps_workspaces = context.options.preservation != "NONE"
    subfolder = free_subfolder(artifacts) if keeps_workspaces else ""
    kept = None
    if prior.workspace and keeps_workspaces:
        kept = artifacts / subfolder
    await run_sync(copy_all, *_copies(prior, logs, kept))
    logs.mkdir(parents=True, exist_ok=True)

    cell = job.trial.cell
    return evolve(
        before,
        variant_id=cell.variant_id,
        task_description=context.snapshot.plan.written(cell)["description"],
        reused_from=before.reused_from or prior.run_id,
        regraded=False,
        sandbox_path=str(kept) if kept else None,
        artifacts_subfolder=subfolder,
        evidence_intact=before.evidence_intact and kept is not None,
    )


def _copies(prior: PriorTrial, logs: Path, kept: Path | None) -> _Copies:
    names = os.listdir(prior.logs)
    files = []
    for name in names:
        if name.startswith(AGENT_FILES + JUDGE_FILES):
            files.append((f"{prior.logs}/{name}", f"{logs}/{name}"))
    folders = []
    if prior.workspace and kept:
        folders.append((prior.workspace, kept))
        if BEFORE_POST_RUN in names:
            folders.append((prior.logs / BEFORE_POST_RUN, logs / BEFORE_POST_RUN))
    return _Copies(files, folders)


async def read_prior(prior: PriorTrial) -> TrialResult:
    path = f"{prior.logs}/{RESULT}"
    if os.path.exists(path) and os.path.getsize(path) < _SMALL_RESULT_BYTES:
        result = read_result(prior.logs)
    else:
        result = await run_sync(read_result, prior.logs)
    if result is None:
        raise Aborted(f"{path} has gone")
    return result
