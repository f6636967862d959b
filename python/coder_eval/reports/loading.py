"""From run directories to their report."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from coder_eval.errors import BadInput
from coder_eval.reports import merging, times
from coder_eval.reports.reading import read_trials
from coder_eval.reports.report import Report
from coder_eval.reports.trials import TrialSummary
from coder_eval.rundir import RunDir
from coder_eval.spec.gate import Gate

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]


def load(paths: Paths, *, gate: Gate | None = None, baseline: Paths | None = None) -> Report:
    """Reads run directories and merges them. What `gate` sets replaces the same keys of the experiment's gate."""
    if isinstance(paths, str | PathLike):
        paths = [paths]
    folders = dict.fromkeys(Path(path).resolve() for path in paths)
    if not folders:
        raise BadInput("name at least one run directory")
    runs = [RunDir.open(folder) for folder in folders]
    runs.sort(key=lambda run: (times.started(run), run.path))
    merging.check_independent(runs)

    if not baseline:
        return report_of(runs, gate=gate)
    earlier = load(baseline)
    for run in earlier.runs:
        if run.path in folders:
            raise BadInput(f"{run.path} is also the baseline; name an earlier run to compare it with")
    return report_of(runs, gate=gate, baseline=earlier)


def report_of(runs: Sequence[RunDir], *, gate: Gate | None = None, baseline: Report | None = None) -> Report:
    """The report of runs that are given oldest first."""
    # A run may end while it is being read, so its lock is tried first.
    running = tuple(run for run in runs if run.is_running())
    trials_by_run = [read_trials(run, running=any(run is each for each in running)) for run in runs]
    return report_from(runs, trials_by_run, running, gate=gate, baseline=baseline)


def report_from(
    runs: Sequence[RunDir],
    trials_by_run: Sequence[Sequence[TrialSummary]],
    running: Sequence[RunDir],
    *,
    gate: Gate | None = None,
    baseline: Report | None = None,
) -> Report:
    """The report of runs whose trials have been read."""
    requirements = _requirements(runs, gate)
    if baseline and not requirements:
        requirements = Gate.model_construct()
    # A gate that the caller asks for speaks for the whole plan, so the trials of absent shards count as aborted.
    is_shard = len(runs) == 1 and gate is None and runs[0].execution.shard is not None
    return Report(
        runs=tuple(runs),
        trials_by_run=trials_by_run,
        running=tuple(running),
        requirements=requirements,
        baseline=baseline,
        is_shard=is_shard,
    )


def _requirements(runs: Sequence[RunDir], asked: Gate | None) -> Gate | None:
    """The gate of the newest graded run that has one, with the keys that `asked` sets replaced."""
    for run in reversed(runs):
        planned = run.plan.gate
        if not planned or not run.execution.graded:
            continue
        if not asked:
            return planned
        overrides = {key: getattr(asked, key) for key in asked.model_fields_set}
        return planned.model_copy(update=overrides)
    return asked
