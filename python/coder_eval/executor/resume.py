"""Decides what earlier work a run can keep, regrade or take from another run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from attrs import Factory, define

from coder_eval.executor.job import Job, PriorTrial, RegradeJob, ReuseJob, RunJob, queue_name
from coder_eval.executor.local import Executor
from coder_eval.executor.machine.differences import first_difference
from coder_eval.executor.options import Options
from coder_eval.executor.trial.files import EARLIER_RESULT, earlier_folders
from coder_eval.executor.trial.replay import RecordedRun
from coder_eval.memory import gc_paused
from coder_eval.outcomes import is_excluded, stays_in_lower_bound
from coder_eval.plan import Cell, ReuseDecision, Trial, reuse_decision
from coder_eval.records import Setting, Status, TrialResult, dollars
from coder_eval.rundir import Damaged, RunDir, read_outcome


@define
class PendingWork:
    jobs: list[Job] = Factory(list)
    kept: int = 0
    """How many trials need no job."""
    costs: dict[str, list[float]] = Factory(lambda: defaultdict(list))
    """What the finished trials of each queue cost, which tells the scheduler what to expect."""
    machine_changes: Counter[str] = Factory(Counter)
    """How many finished trials run again for each change that no plan shows, such as a new version of a CLI."""


@gc_paused()
def pending_work(run: RunDir, options: Options, executor: Executor) -> PendingWork:
    pending = PendingWork()
    other_run = _ReusableRun(RunDir.open(options.reuse), run) if options.reuse else None
    recorded_run = RecordedRun(options.replay) if options.replay else None
    # What may fail again goes last, or it would stop its queue before the rest at every resume.
    after_errors: list[Job] = []

    def decide(result: TrialResult | None, source: RunDir, source_trial: Trial, cell: Cell) -> ReuseDecision:
        if result is None:
            return "rerun"
        decision = _decision(result, cell, executor.settings(cell), graded=options.graded)
        if decision != "regrade":
            return decision
        can_be_restored = result.evidence_intact and source.workspace(source_trial, result)
        return "regrade" if can_be_restored and executor.can_reveal(result.redactions) else "rerun"

    def new_job(trial: Trial) -> Job:
        earlier_tries = _tries_at(run, trial) if options.resume else []
        if other_run and (match := other_run.match_for(trial)):
            result = readable_outcome(other_run.run, match)
            decision = decide(result, other_run.run, match, trial.cell)
            if result and decision != "rerun":
                prior = prior_trial(other_run.run, match, result, run_id=other_run.run.path.name)
                return ReuseJob(trial, prior) if decision == "keep" else RegradeJob(trial, prior)
            earlier_tries += _tries_at(other_run.run, match)
        recording = recorded_run.recording_of(trial, run.plan) if recorded_run else None
        settings = executor.settings(trial.cell)
        if earlier_tries and (change := _machine_change(earlier_tries[0], trial.cell, settings)):
            pending.machine_changes[change] += 1
        crashed = any(_is_crash_of(trial.cell, settings, each) for each in earlier_tries)
        return RunJob(trial, recording, crashed_earlier=crashed)

    for trial in run.trials:
        result = readable_outcome(run, trial) if options.resume else None
        decision = decide(result, run, trial, trial.cell)
        jobs = after_errors if result and result.final_status.category == "error" else pending.jobs
        if result is None or decision == "rerun":
            jobs.append(new_job(trial))
            continue
        if not result.error_details:
            pending.costs[queue_name(RunJob(trial))].append(dollars(*result.usages))
        if decision == "keep":
            pending.kept += 1
        else:
            jobs.append(RegradeJob(trial, prior_trial(run, trial, result)))
    pending.jobs += after_errors
    return pending


def _decision(result: TrialResult, cell: Cell, settings: Sequence[Setting], *, graded: bool) -> ReuseDecision:
    """A result is kept only if both the plan and the machine are as they were for both of its halves."""
    by_fingerprints = reuse_decision(result, cell)
    alike = [setting for setting in settings if _same_agent_setting(result, setting)]
    if by_fingerprints == "rerun" or not alike:
        return "rerun"
    if is_excluded(result):
        return "keep"
    if by_fingerprints == "regrade" or result.final_status.category == "error":
        return "regrade"
    if not graded:
        return "keep"
    if result.final_status is Status.NOT_GRADED:
        return "regrade"
    if result.setting and not any(setting.grading == result.setting.grading for setting in alike):
        return "regrade"
    return "keep"


def _machine_change(result: TrialResult, cell: Cell, settings: Sequence[Setting]) -> str | None:
    """What has changed on this machine, if nothing else keeps the result from being used."""
    if not result.setting or result.final_status.category == "error" or reuse_decision(result, cell) == "rerun":
        return None
    if any(_same_agent_setting(result, setting) for setting in settings):
        return None
    return first_difference(result.setting.agent, settings[0].agent)


def _tries_at(run: RunDir, trial: Trial) -> list[TrialResult]:
    """The trial's result and those that were set aside, since a resume that was cut short leaves only those."""
    results = [readable_outcome(run, trial)]
    for folder in earlier_folders(Path(run.logs(trial))):
        with suppress(Damaged, NotADirectoryError):
            results.append(read_outcome(folder, EARLIER_RESULT))
    return [result for result in results if result]


def _is_crash_of(cell: Cell, settings: Sequence[Setting], result: TrialResult) -> bool:
    """A crash says nothing about an agent that has been changed since, perhaps to mend it."""
    category = result.error_details.error_category if result.error_details else None
    if not stays_in_lower_bound(result.ending, category, result.crashed_earlier):
        return False
    if reuse_decision(result, cell) == "rerun":
        return False
    return any(_same_agent_setting(result, setting) for setting in settings)


def _same_agent_setting(result: TrialResult, setting: Setting) -> bool:
    if result.setting:
        return result.setting.agent == setting.agent
    # Format version 1 recorded only these two.
    version = setting.agent.versions.get(result.agent_type)
    return result.harness_version == version and result.isolation == setting.agent.isolation


def readable_outcome(run: RunDir, trial: Trial) -> TrialResult | None:
    """A result that a power cut has damaged counts as none."""
    try:
        return read_outcome(run.logs(trial))
    except Damaged:
        return None


def prior_trial(run: RunDir, trial: Trial, result: TrialResult, *, run_id: str | None = None) -> PriorTrial:
    return PriorTrial(run_id=run_id, logs=Path(run.logs(trial)), workspace=run.workspace(trial, result))


class _ReusableRun:
    """Another run's trials, each given out once: two variants that are alike must not share a sample."""

    def __init__(self, other: RunDir, run: RunDir) -> None:
        self.run = other
        self._matches: dict[str, Trial] = {}
        if not _is_comparable(other, run):
            return

        unmatched: dict[tuple[str, str, int], dict[str, Trial]] = defaultdict(dict)
        for trial in other.trials:
            unmatched[_agent_half_of(trial)][trial.cell.variant_id] = trial
        # A variant takes the trials of its own name first. One that was only renamed gets what is left.
        for trial in run.trials:
            candidates = unmatched[_agent_half_of(trial)]
            if trial.cell.variant_id in candidates:
                self._matches[trial.name] = candidates.pop(trial.cell.variant_id)
        for trial in run.trials:
            candidates = unmatched[_agent_half_of(trial)]
            if candidates and trial.name not in self._matches:
                _, self._matches[trial.name] = candidates.popitem()

    def match_for(self, trial: Trial) -> Trial | None:
        return self._matches.get(trial.name)


def _is_comparable(other: RunDir, run: RunDir) -> bool:
    theirs = other.execution.environment_info
    ours = run.execution.environment_info
    if ours.get("recorded") and not theirs.get("recorded"):
        return False
    return all(theirs.get(key) == ours.get(key) for key in ("api_routing", "replay_of", "workspace_dir"))


def _agent_half_of(trial: Trial) -> tuple[str, str, int]:
    return trial.cell.task_id, trial.cell.agent.fingerprint, trial.repeat
