"""Does one job on this machine, and writes its result. The local scheduler and Ray's workers both call it."""

import shutil
from pathlib import Path

import anyio
from attrs import evolve

from coder_eval.errors import Aborted, Fault, is_disk_full
from coder_eval.executor.folders import SPEND, attempt_key, earlier_folder, free_subfolder, judge_files
from coder_eval.executor.job import Earlier, Job
from coder_eval.executor.replay import Recorded
from coder_eval.executor.station import Station
from coder_eval.executor.station.preflight import Preflight
from coder_eval.executor.trial import run_trial
from coder_eval.executor.trial.attempt import Attempt
from coder_eval.executor.trial.regrade import regrade, take_over
from coder_eval.records import TrialResult
from coder_eval.rundir import RESULT, TRAJECTORY, read_result, write_record

_SETUP_RETRY_DELAYS = (1.0, 4.0)
_SMALL_RECORD = 200  # calls that are quicker to write than to hand to a thread


class LocalCrew(Preflight):
    """This machine, working in the run directory."""

    def __init__(self, station: Station, run_dir: Path) -> None:
        super().__init__(station)
        self._run_dir = run_dir

    async def work(self, job: Job) -> TrialResult:
        async with self._station.ramp.admit():
            return await do_job(job, self._station, *job.trial.folders(self._run_dir))


async def do_job(
    job: Job, station: Station, logs: Path, artifacts: Path, *, bound_for: tuple[Path, str] | None = None
) -> TrialResult:
    """`bound_for` is the folder and subfolder where the artifacts will end up, if that is on another machine."""
    logs.mkdir(parents=True, exist_ok=True)
    attempt = Attempt(job, station.snapshot.task(job.trial.cell), station, logs)
    try:
        if job.action == "run":
            result = await _run(attempt, artifacts)
        else:
            assert job.earlier
            result = await _carry_over(attempt, job.earlier, artifacts)
        if bound_for and artifacts.exists():
            result = evolve(result, sandbox_path=str(Path(*bound_for)), artifacts_subfolder=bound_for[1])
        if sum(len(turn.commands) + len(turn.messages) for turn in result.iterations) < _SMALL_RECORD:
            _write(result, station, logs)
        else:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(_write, result, station, logs)
    except BaseException:
        if spend := attempt.spend:
            key = attempt_key(logs) if job.action == "run" else None
            station.abandoned[key or f"{logs}@{attempt.started_at}"] = spend
        raise
    return result


async def _run(attempt: Attempt, artifacts: Path) -> TrialResult:
    if (earlier := attempt.job.earlier) and (before := read_result(earlier.logs, transcript=False)):
        attempt.recorded = Recorded(before, earlier.same_criteria)
    for delay in (*_SETUP_RETRY_DELAYS, None):
        subfolder = "" if attempt.station.options.preservation == "NONE" else free_subfolder(artifacts)
        attempt.fault = None
        try:
            result = await run_trial(attempt, artifacts / subfolder)
        except Aborted:
            raise
        except Exception as error:  # a plugin's bug, or ours, must not take the other trials with it
            attempt.fault = Fault("unknown", f"{type(error).__name__}: {error}")
            attempt.fault.__cause__ = error
            result = attempt.result()
        if attempt.fault and is_disk_full(attempt.fault):
            raise attempt.fault
        if delay is None or attempt.agent_cwd or not (attempt.fault and attempt.fault.retryable):
            break
        await anyio.sleep(delay)
    return evolve(result, artifacts_subfolder=subfolder) if subfolder else result


async def _carry_over(attempt: Attempt, earlier: Earlier, artifacts: Path) -> TrialResult:
    result = await anyio.to_thread.run_sync(_take_up, attempt, earlier, artifacts)
    if attempt.job.action == "reuse":
        return result
    assert earlier.workspace
    return await regrade(attempt, result, earlier.workspace)


def _take_up(attempt: Attempt, earlier: Earlier, artifacts: Path) -> TrialResult:
    """Brings an earlier trial's files into this one's folders, and keeps a copy of what a regrade will replace."""
    logs, result = attempt.logs, read_result(earlier.logs)
    if result is None:
        raise Aborted(f"{earlier.logs / RESULT} has gone")
    if earlier.run_id:
        subfolder = free_subfolder(artifacts)
        target = None if attempt.station.options.preservation == "NONE" else artifacts / subfolder
        result = take_over(result, earlier, logs, target)
        result = evolve(result, variant_id=attempt.job.trial.cell.variant_id, artifacts_subfolder=subfolder)
    if attempt.job.action == "regrade":
        record = earlier_folder(logs)
        shutil.copyfile(earlier.logs / RESULT, record / "result.json")
        for transcript in judge_files(logs):
            shutil.copyfile(transcript, record / transcript.name)
    return result


def _write(result: TrialResult, station: Station, logs: Path) -> None:
    if station.options.trajectories:
        from coder_eval.harbor.atif import write_trajectory

        write_trajectory(result, logs / TRAJECTORY)
    write_record(logs / RESULT, result)
    if result.judge_usage or result.simulation:
        (logs / SPEND).unlink(missing_ok=True)
