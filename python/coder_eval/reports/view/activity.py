"""What the unfinished trials of a run are doing, as their folders tell. A stream is saved without its secrets."""

import os
import re
import time
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from coder_eval._core import Ledger
from coder_eval.reports.excerpts import SUBJECT_PARAMETERS, call_label
from coder_eval.reports.report import Report
from coder_eval.reports.trials import TrialSummary
from coder_eval.reports.wording import dollars
from coder_eval.rundir import EARLIER, EXECUTION, ON_A_NODE, RunDir

MOST_TRIALS = 12
_LATEST_CALLS = 3
_CHUNK_BYTES = 1 << 20
_STREAM = re.compile(r"stream-(\d+)\.jsonl")


class _Stream:
    """A saved stream, read as far as it has been written."""

    def __init__(self, dialect: str) -> None:
        self.ledger = Ledger(dialect)
        self._offset = 0

    def read_more(self, path: str) -> None:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            file.seek(self._offset)
            while chunk := file.read(_CHUNK_BYTES):
                self.ledger.feed(chunk)
                self._offset += len(chunk)


class _StartedTrial(NamedTuple):
    """A trial that has a folder and no result."""

    trial: TrialSummary
    stage: str
    started: float
    streams: list[str]


class Activity:
    def __init__(self) -> None:
        self._streams: dict[tuple[str, int], _Stream] = {}
        """By path and inode, since a resume writes new files under the old names."""
        self._started: dict[tuple[str, float], float] = {}
        """By folder and by when its run was begun or resumed, since a resume starts its trials again."""

    def of(self, report: Report) -> dict[str, Any] | None:
        """None unless a run is still going."""
        known = self._streams
        self._streams = {}
        if not report.running:
            self._started = {}
            return None

        begun = self._started_trials(report)
        stages = Counter(each.stage for each in begun[MOST_TRIALS:])
        shown = []
        for each in begun[:MOST_TRIALS]:
            ledgers = self._ledgers(each, known)
            stage = "grading" if ledgers and ledgers[-1].ended else each.stage
            stages[stage] += 1
            shown.append(
                {
                    "name": each.trial.name,
                    "stage": stage,
                    "seconds": max(time.time() - each.started, 0),
                    "calls": sum(ledger.call_count for ledger in ledgers),
                    "latestCalls": _latest_calls(ledgers),
                }
            )
        return {
            "finished": sum(trial.status is not None for trial in report.trials),
            "planned": len(report.trials),
            "spent": dollars(report.spend.total) if report.spend.total else None,
            "stages": stages,
            "trials": shown,
        }

    def _started_trials(self, report: Report) -> list[_StartedTrial]:
        """The oldest comes first."""
        begun = []
        started = {}
        opened = {run.path: _opened_at(run) for run in report.running}
        for trial in report.trials:
            if trial.outcome != "pending":
                continue
            folder = trial.run.logs(trial.planned)
            # Most have no folder yet, and this is several times as quick as an exception.
            if not os.access(folder, os.F_OK):
                continue
            with suppress(OSError):
                names = os.listdir(folder)
                numbers = sorted(int(match[1]) for match in map(_STREAM.fullmatch, names) if match)
                stage = _stage(names, has_streams=bool(numbers))
                if stage:
                    since = opened.get(trial.run.path, 0)
                    key = folder, since
                    started[key] = self._started.get(key) or max(os.stat(folder).st_mtime, since)
                    streams = [f"{folder}/stream-{number}.jsonl" for number in numbers]
                    begun.append(_StartedTrial(trial, stage, started[key], streams))
        self._started = started
        return sorted(begun, key=lambda each: each.started)

    def _ledgers(self, begun: _StartedTrial, known: dict[tuple[str, int], _Stream]) -> list[Ledger]:
        ledgers = []
        for path in begun.streams:
            with suppress(OSError):
                key = path, os.stat(path).st_ino
                if key not in known and not stays_in_its_run(begun.trial):
                    continue
                stream = known.get(key) or _Stream(_dialect_of(begun.trial.planned.cell.agent_type))
                stream.read_more(path)
                self._streams[key] = stream
                ledgers.append(stream.ledger)
        return ledgers


def stays_in_its_run(trial: TrialSummary) -> bool:
    """A run may have been downloaded, so a link in it is not followed to the rest of this machine."""
    folder = trial.folder
    root = trial.run.path if trial.planned.logging_dir.startswith("${run_dir}") else folder.resolve()
    files = folder.iterdir() if folder.is_dir() else ()
    return all(path.resolve().is_relative_to(root) for path in (folder, *files))


def _opened_at(run: RunDir) -> float:
    """When the run was begun, or last resumed."""
    with suppress(OSError):
        return (run.path / EXECUTION).stat().st_mtime
    return 0


def _dialect_of(agent_type: str) -> str:
    from coder_eval.harnesses import HARNESSES

    return HARNESSES[agent_type].dialect if agent_type in HARNESSES else "canonical"


def _stage(names: list[str], *, has_streams: bool) -> str | None:
    """The stage that the files in a trial's folder show. None if a resume has only queued the trial."""
    if ON_A_NODE in names:
        return "on a node"
    if has_streams:
        return "running"
    return None if EARLIER in names else "setting up"


def _latest_calls(ledgers: list[Ledger]) -> list[dict[str, str]]:
    calls = []
    for ledger in ledgers:
        for index in range(ledger.call_count)[-_LATEST_CALLS:]:
            call = orjson.loads(ledger.call(index))
            parameters = call["parameters"]
            subject = next((parameters[key] for key in SUBJECT_PARAMETERS if key in parameters), "")
            label = call_label(str(subject), 200)
            calls.append({"tool": call["tool_name"], "subject": label, "status": call["result_status"]})
    return calls[-_LATEST_CALLS:]
