"""Decides, by fingerprint, what earlier work a run can keep, regrade or take over."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from attrs import Factory, define, evolve

from coder_eval.errors import BadInput
from coder_eval.executor.folders import REUSED, attempt_key, noted_spend, streams
from coder_eval.executor.job import Earlier, Job, Setting, queue_name, trial_name
from coder_eval.executor.replay import Recordings
from coder_eval.executor.station import Station
from coder_eval.harnesses import HARNESSES
from coder_eval.plan import Cell, Plan, Trial, fate, no_collections
from coder_eval.records import Status, TrialResult, Usage, dollars
from coder_eval.rundir import PLAN, Damaged, RunDir, read_outcome, stands


@define
class Backlog:
    jobs: list[Job] = Factory(list)
    kept: int = 0
    spent_usd: float = 0.0
    """By the results that stay."""
    abandoned: dict[str, Usage] = Factory(dict)
    """By every attempt of the run that does not."""
    costs: dict[str, list[float]] = Factory(lambda: defaultdict(list))
    """Of the results that stay, by queue."""

    def reclaim(self, logs: Path | str) -> None:
        """The result in this folder counts again, although an earlier start left it out."""
        for name in os.listdir(logs) if self.abandoned else ():
            self.abandoned.pop(name, None)


@no_collections()
def backlog(run: RunDir, station: Station, setting: Callable[[Cell], Setting]) -> Backlog:
    options = station.options
    found = Backlog(abandoned={**dict(_left_out(run) if options.resume else ()), **run.execution.abandoned})
    errored: list[Job] = []
    lender = _Lender(RunDir.open(options.reuse), run) if options.reuse else None
    recordings = Recordings(options.replay) if options.replay else None
    for trial in run.trials:
        job = Job(trial=trial, setting=setting(trial.cell))
        result = _result(run, trial) if options.resume else None
        # What may fail again goes last, or it would trip the breaker before the rest at every resume.
        jobs = errored if result and result.final_status.category == "error" else found.jobs
        verdict = _verdict(result, run, trial, job, graded=options.graded)
        if result and verdict != "rerun":
            _count_as_staying(found, run, job, result)
            if verdict == "keep":
                found.kept += 1
            else:
                jobs.append(evolve(job, action="regrade", earlier=_earlier(run, trial, result, None)))
            continue
        spend = result.spend if result else _streamed(job, run, station) if options.resume else None
        if spend and (key := attempt_key(Path(run.logs(trial)))):
            found.abandoned.setdefault(key, spend)
        if lender:
            job = lender.lend(job, graded=options.graded)
        if recordings and job.action == "run":
            job = evolve(job, earlier=recordings.of(trial, run.plan))
        jobs.append(job)
    found.jobs += errored
    return found


def _count_as_staying(found: Backlog, run: RunDir, job: Job, result: TrialResult) -> None:
    found.spent_usd += dollars(result.spend)
    if not result.error_details:
        found.costs[queue_name(job)].append(dollars(*result.usages))
    found.reclaim(run.logs(job.trial))


def _left_out(run: RunDir) -> Iterator[tuple[str, Usage]]:
    """The spend of finished trials that the directory's last plan had, and this one has not."""
    folders = {trial.logging_dir for trial in run.plan.trials}
    with suppress(BadInput, FileNotFoundError):  # a resume needs no earlier plan, and writes a new one
        for trial in Plan.read(run.path / PLAN).trials:
            result = None if trial.logging_dir in folders else _result(run, trial)
            if result and result.spend and (key := attempt_key(Path(run.logs(trial)))):
                yield key, result.spend


def awaiting_regrade(run: RunDir, jobs: Iterable[Job]) -> Iterator[tuple[str, Usage]]:
    """The spend of results that reports leave out until these jobs have regraded them."""
    for trial in (job.trial for job in jobs if job.action == "regrade" and not job.alone):
        result = _result(run, trial)
        spend = result.spend if result and not stands(result, trial) else None
        if spend and (key := attempt_key(Path(run.logs(trial)))):
            yield key, spend


def _result(run: RunDir, trial: Trial) -> TrialResult | None:
    try:
        return read_outcome(run.logs(trial))
    except Damaged:  # as a power cut can leave it
        return None


def _earlier(run: RunDir, trial: Trial, result: TrialResult, run_id: str | None) -> Earlier:
    return Earlier(run_id=run_id, logs=trial.folders(run.path)[0], workspace=run.workspace(trial, result))


def _verdict(
    result: TrialResult | None, run: RunDir, trial: Trial, job: Job, *, graded: bool
) -> Literal["keep", "regrade", "rerun"]:
    """What to do for `job`, given the result that `trial` has in `run`."""
    cell = job.trial.cell
    if result is None or (by_fingerprint := fate(result, cell)) == "rerun":
        return "rerun"
    if (result.harness_version, result.isolation) != (job.setting.versions[cell.agent_type], job.setting.isolation):
        return "rerun"
    unscored = result.final_status.category == "error" or (graded and result.final_status is Status.NOT_GRADED)
    if by_fingerprint == "keep" and not unscored:
        return "keep"
    return "regrade" if result.evidence_intact and run.workspace(trial, result) else "rerun"


def _streamed(job: Job, run: RunDir, station: Station) -> Usage | None:
    """What an attempt had spent when its executor was killed, as far as its files tell."""
    from coder_eval.harnesses.spool import usage_in_file

    cell, logs = job.trial.cell, Path(run.logs(job.trial))
    if station.options.replay or (logs / REUSED).exists():
        return None
    dialect = HARNESSES[cell.agent_type].dialect
    agents = (usage_in_file(file, dialect, cell.model, station.providers.prices) for file in streams(logs))
    usage = Usage.total((*agents, *noted_spend(logs)))
    return usage and evolve(usage, cost_complete=False)


class _Lender:
    """Another run's trials, each given out once: two variants that are alike must not share a sample."""

    def __init__(self, other: RunDir, run: RunDir) -> None:
        self._run = other
        theirs, ours = other.execution.environment_info, run.execution.environment_info
        self._comparable = all(
            theirs.get(key) == ours.get(key) for key in ("api_routing", "replay_of", "workspace_dir")
        )
        self._comparable &= bool(theirs.get("recorded") or not ours.get("recorded"))
        offers: dict[tuple[str, str, int], dict[str, Trial]] = defaultdict(dict)
        for trial in other.trials:
            offers[_likeness(trial)][trial.cell.variant_id] = trial
        # Namesakes choose first; a variant that was only renamed gets what is left.
        self._offers = {trial_name(t): offers[_likeness(t)].pop(t.cell.variant_id, None) for t in run.trials}
        for trial in run.trials:
            if not self._offers[trial_name(trial)] and offers[_likeness(trial)]:
                self._offers[trial_name(trial)] = offers[_likeness(trial)].popitem()[1]

    def lend(self, job: Job, *, graded: bool) -> Job:
        trial = self._offers[trial_name(job.trial)] if self._comparable else None
        result = _result(self._run, trial) if trial else None
        if trial is None or result is None:
            return job
        verdict = _verdict(result, self._run, trial, job, graded=graded)
        if verdict == "rerun":
            return job
        earlier = _earlier(self._run, trial, result, self._run.path.name)
        return evolve(job, action="reuse" if verdict == "keep" else "regrade", earlier=earlier)


def _likeness(trial: Trial) -> tuple[str, str, int]:
    return trial.cell.task_id, trial.cell.agent_fingerprint, trial.repeat
