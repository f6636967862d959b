"""Follows run directories, and reads again only the files that have changed."""

import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from coder_eval.plan import Trial
from coder_eval.reports import merging, times
from coder_eval.reports.loading import report_from
from coder_eval.reports.reading import read_trials
from coder_eval.reports.report import Report
from coder_eval.reports.trials import TrialSummary
from coder_eval.rundir import EXECUTION, PLAN, RESULT, RunDir, read_execution
from coder_eval.rundir.spend_log import SPEND_LOG

Stamp = tuple[int, int, int] | None
"""What tells that a file was written again. None if it is absent."""


def stamp_of(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


class WatchedRun:
    run: RunDir

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamps: dict[str, Stamp] = {}
        self._result_stamps: dict[str, Stamp] = {}
        self._planned: list[tuple[Trial, str]] = []
        self.trials: dict[str, TrialSummary] = {}
        self.is_running = False
        self.refresh(thorough=True)

    def refresh(self, *, thorough: bool) -> bool:
        """Whether anything has changed. The trials of a run that has ended are looked at only if `thorough`."""
        # A file is stamped before it is read, so that a write in between is seen next time.
        stamps = {name: stamp_of(self._path / name) for name in (PLAN, EXECUTION, SPEND_LOG)}
        changed = {name for name in stamps if name not in self._stamps or stamps[name] != self._stamps[name]}
        if PLAN in changed:
            self._start_over(RunDir.open(self._path))
        elif EXECUTION in changed:
            run = RunDir(self.run.path, self.run.plan, read_execution(self._path))
            if run.trials != self.run.trials:
                self._start_over(run)
            self.run = run

        running = self.run.is_running()
        started_or_ended = running != self.is_running
        has_changed = bool(changed) or started_or_ended
        if running or has_changed or thorough:
            has_changed |= self._read_results(running, unfinished_too=started_or_ended)
        self._stamps = stamps
        self.is_running = running
        return has_changed

    def _start_over(self, run: RunDir) -> None:
        self.run = run
        self._planned = [(trial, f"{run.logs(trial)}/{RESULT}") for trial in run.trials]
        self._result_stamps = {}
        self.trials = {}

    def _read_results(self, running: bool, *, unfinished_too: bool) -> bool:
        stamps = {}
        stale = []
        for trial, path in self._planned:
            stamp = stamp_of(path)
            is_known = path in self._result_stamps and self._result_stamps[path] == stamp
            if not is_known or (unfinished_too and not self.trials[trial.name].status):
                stamps[path] = stamp
                stale.append(trial)
        if stale:
            self.trials.update((trial.name, trial) for trial in read_trials(self.run, running=running, only=stale))
            self._result_stamps.update(stamps)
        return bool(stale)


class Watcher:
    """The report of some runs, as they are now."""

    def __init__(self, paths: Sequence[Path], baseline: Report | None) -> None:
        self._runs = sorted(map(WatchedRun, paths), key=lambda each: (times.started(each.run), each.run.path))
        self._baseline = baseline
        self._rests_until = 0.0
        merging.check_independent([each.run for each in self._runs])
        self._rebuild()

    def refresh(self, *, thorough: bool = False) -> None:
        if not thorough and time.monotonic() < self._rests_until:
            return
        for each in self._runs:
            # The report is rebuilt after each run, since reading the next one may raise.
            if each.refresh(thorough=thorough):
                self._rebuild()

    def rest(self, seconds: float) -> None:
        """Leaves the runs unread for a while."""
        self._rests_until = max(self._rests_until, time.monotonic() + seconds)

    def _rebuild(self) -> None:
        self.version = secrets.token_hex(8)
        self.report = report_from(
            [each.run for each in self._runs],
            [list(each.trials.values()) for each in self._runs],
            [each.run for each in self._runs if each.is_running],
            baseline=self._baseline,
        )
