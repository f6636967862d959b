"""Does jobs on this machine, and stores their results. The local executor and Ray's nodes both use it."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

import anyio
from anyio.to_thread import run_sync
from attrs import evolve

from coder_eval.executor.job import NO_AGENT, FolderJob, FreePlace, Job, PriorTrial, RegradeJob, ReuseJob, RunJob
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.machine.control_store import ControlStore
from coder_eval.executor.machine.preflight import default_parallel, preflight
from coder_eval.executor.machine.ramp import Ramp
from coder_eval.executor.machine.settings import SettingFinder
from coder_eval.executor.reuse import read_prior, take_over
from coder_eval.executor.trial import run_trial
from coder_eval.executor.trial.controls import TrialControls
from coder_eval.executor.trial.files import (
    BEFORE_POST_RUN,
    EARLIER_RESULT,
    free_subfolder,
    judge_files,
    new_earlier_folder,
)
from coder_eval.executor.trial.folder import grade_folder
from coder_eval.executor.trial.redacting import redact_result
from coder_eval.executor.trial.regrade import regrade_trial
from coder_eval.executor.trial.replay import Replay
from coder_eval.executor.trial.rewards import with_reward_settings
from coder_eval.executor.trial.values import TrialSetup
from coder_eval.outcomes import policy_for
from coder_eval.plan import Cell
from coder_eval.records import Redactions, Setting, TrialResult
from coder_eval.rundir import RESULT, TRAJECTORY, write_record

_SMALL_RESULT = 200
"""Fewer calls, messages and changed files than this are quicker to redact and write than to hand to a thread."""


class Executor(Protocol):
    """Where a run's jobs are done: on this machine, or on a cluster."""

    async def find_settings(self, cells: Sequence[Cell]) -> None: ...

    def settings(self, cell: Cell) -> Sequence[Setting]:
        """The cell's setting on each machine, once it has been found."""

    def can_reveal(self, redactions: Redactions | None) -> bool: ...

    async def preflight(self, running: Sequence[Cell], grading: Sequence[Cell]) -> None: ...

    def default_parallel(self, cells: Iterable[Cell]) -> int: ...

    async def work(self, job: Job, free_place: FreePlace) -> TrialResult: ...


class LocalExecutor:
    def __init__(self, context: RunContext, run_dir: Path, *, is_trusted: bool = True) -> None:
        """Without `is_trusted`, the plan's `pre_run` and `post_run` may not act outside the sandbox."""
        self.controls = ControlStore(run_dir, context.snapshot, may_run_pre_run=is_trusted)
        self._is_trusted = is_trusted
        self._context = context
        self._run_dir = run_dir
        self.finder = SettingFinder(context)
        self._ramp = Ramp()

    async def find_settings(self, cells: Sequence[Cell], *, runs_agents: bool = True) -> None:
        await self.finder.find_settings(cells, runs_agents=runs_agents)

    def settings(self, cell: Cell) -> Sequence[Setting]:
        return [self.finder.of(cell)]

    def can_reveal(self, redactions: Redactions | None) -> bool:
        return self._context.secrets.can_reveal(redactions)

    async def preflight(self, running: Sequence[Cell], grading: Sequence[Cell]) -> None:
        await preflight(self._context, self.finder, running, grading)

    def default_parallel(self, cells: Iterable[Cell]) -> int:
        return default_parallel(cells)

    async def work(self, job: Job, free_place: FreePlace) -> TrialResult:
        logs, artifacts = job.trial.folders(self._run_dir)
        async with self._ramp.admit():
            result = await self.do(job, logs, artifacts, free_place)
            await self.store(result, logs)
        return result

    async def do(self, job: Job, logs: Path, artifacts: Path, free_place: FreePlace | None = None) -> TrialResult:
        """Fills the two folders with all but the result, which it returns as it is to be stored."""
        if isinstance(job, ReuseJob):
            return await take_over(job, logs, artifacts, self._context)
        logs.mkdir(parents=True, exist_ok=True)
        match job:
            case RunJob():
                return await self._run(job, logs, artifacts, free_place)
            case RegradeJob():
                return await self._regrade(job, logs, artifacts)
            case FolderJob():
                return await self._grade_folder(job, logs, artifacts)

    async def store(self, result: TrialResult, logs: Path) -> None:
        if _is_small(result):
            self._write(result, logs)
            return
        with anyio.CancelScope(shield=True):
            await run_sync(self._write, result, logs)

    def _write(self, result: TrialResult, logs: Path) -> None:
        if self._context.options.trajectories:
            from coder_eval.harbor.atif import write_trajectory

            write_trajectory(result, logs / TRAJECTORY)
        write_record(logs / RESULT, result)

    async def _set_up(self, job: Job, logs: Path, artifacts: Path) -> TrialSetup:
        context = self._context
        options = context.options
        cell = job.trial.cell
        task = context.snapshot.task(cell)
        if task.reward:
            task = with_reward_settings(task)
        site = await context.task_files.site(cell, task)
        if task.sandbox.prepare:
            site = evolve(site, granted_files=self.finder.of(cell).grading.files)
        if options.workspace_dir:
            site = evolve(site, workspace=options.workspace_dir)
        elif options.preservation == "DIRECT_WRITE":
            site = evolve(site, workspace=artifacts)
        replay = None
        if isinstance(job, RunJob) and job.recording:
            replay = Replay.of(job.recording)
        setup = TrialSetup(
            trial=job.trial,
            task=task,
            setting=self.finder.of(cell),
            site=site,
            providers=evolve(context.providers, secrets=context.secrets.of_trial(cell, task)),
            logs=logs,
            artifacts=artifacts,
            graded=options.graded,
            replay=replay,
        )
        return evolve(setup, controls=TrialControls(setup, context, self.controls))

    async def _run(self, job: RunJob, logs: Path, artifacts: Path, free_place: FreePlace | None) -> TrialResult:
        """A fault in preparing the workspace, such as a failed download, may pass, and is tried again."""
        retries = 0
        while True:
            subfolder = self._subfolder_in(artifacts)
            setup = await self._set_up(job, logs, artifacts / subfolder)
            result = await run_trial(setup, self._context, free_place)
            delays = _retry_delays(result)
            if retries >= len(delays):
                break
            await anyio.sleep(delays[retries])
            retries += 1
        if self._context.snapshot.plan.is_sequential:
            result = evolve(result, sequential=True)
        if subfolder:
            result = evolve(result, artifacts_subfolder=subfolder)
        if job.crashed_earlier:
            result = evolve(result, crashed_earlier=True)
        return await _redacted(result, setup.providers.secrets)

    def _subfolder_in(self, artifacts: Path) -> str:
        if self._context.options.preservation == "NONE":
            return ""
        return free_subfolder(artifacts)

    async def _grade_folder(self, job: FolderJob, logs: Path, artifacts: Path) -> TrialResult:
        setup = await self._set_up(job, logs, artifacts)
        result = await grade_folder(setup, job.folder, job.iterations, self._context, in_place=job.in_place)
        result = evolve(result, agent_type="none", model_used=None, harness_version=NO_AGENT, setting=None)
        return await _redacted(result, setup.providers.secrets)

    async def _regrade(self, job: RegradeJob, logs: Path, artifacts: Path) -> TrialResult:
        assert job.prior.workspace
        if job.prior.run_id:
            before = await take_over(job, logs, artifacts, self._context)
        else:
            before = await read_prior(job.prior)
        await run_sync(_keep_earlier_grading, job.prior, logs)
        setup = await self._set_up(job, logs, artifacts)
        if job.of_other_work:
            result = await self._regrade_other_work(setup, before, job.prior.workspace)
        else:
            originals = job.prior.logs / BEFORE_POST_RUN
            result = await regrade_trial(
                setup, before, job.prior.workspace, originals, self._context, is_trusted=self._is_trusted
            )
        return evolve(result, evaluated_alone=job.by_other_criteria)

    async def _regrade_other_work(self, setup: TrialSetup, before: TrialResult, folder: Path) -> TrialResult:
        """Grades the user's folder with the trial's transcript. Nothing was added to that folder, or redacted in it."""
        transcript_marks = (before.redactions or Redactions()).transcript
        as_given = evolve(before, added_afterwards=(), redactions=Redactions(transcript=transcript_marks))
        as_given = evolve(as_given, deleted_from_prepared=None)
        result = await regrade_trial(setup, as_given, folder, None, self._context, is_trusted=self._is_trusted)
        return evolve(
            result,
            harness_version=NO_AGENT,
            setting=None,
            added_afterwards=before.added_afterwards,
            deleted_from_prepared=before.deleted_from_prepared,
            redactions=before.redactions,
        )


def _keep_earlier_grading(prior: PriorTrial, logs: Path) -> None:
    """Keeps a copy of what a regrade will replace."""
    if not prior.run_id and prior.logs != logs:  # A node of a cluster is sent the trial's folder.
        _copy_files(judge_files(prior.logs), logs)
    earlier = new_earlier_folder(logs)
    shutil.copyfile(prior.logs / RESULT, earlier / EARLIER_RESULT)
    _copy_files(judge_files(logs), earlier)


def _retry_delays(result: TrialResult) -> Sequence[float]:
    error = result.error_details
    workspace_was_ready = result.agent_cwd is not None
    if workspace_was_ready or error is None or not error.is_retryable:
        return ()
    return policy_for(error.error_category).retry_delays


def _copy_files(files: Iterable[Path], folder: Path) -> None:
    for file in files:
        shutil.copyfile(file, folder / file.name)


def _is_small(result: TrialResult) -> bool:
    items = sum(len(turn.commands) + len(turn.messages) for turn in result.iterations)
    return items + len(result.changes) < _SMALL_RESULT


async def _redacted(result: TrialResult, secrets: Sequence[str]) -> TrialResult:
    """The graders saw the transcript as it was. What is stored has no secret in it."""
    if secrets and _is_small(result):
        result = redact_result(result, secrets)
    elif secrets:
        with anyio.CancelScope(shield=True):
            result = await run_sync(redact_result, result, secrets)
    return result
