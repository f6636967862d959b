"""The page's trials, compressed in small packs that it opens only when a trial is shown.

Trials and tasks are stored as lists and not as objects, to keep the page small and quick to write.
`summary.js` takes a summary apart in the same order.
"""

import zlib
from base64 import b64encode
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from coder_eval.reports.analysis.suites import ROUNDING_ERROR
from coder_eval.reports.formats.exports import to_compact_json
from coder_eval.reports.formats.page.details import Cuts, pack_criterion, pack_record
from coder_eval.reports.report import Report
from coder_eval.reports.trials import TrialSummary

TRANSCRIPTS = 2000
TRANSCRIPT_BYTES = 64 << 20
"""Transcripts are included, those most worth reading first, until either limit is reached."""
EXAMPLES = 12
"""The most trials that the page links to for each cause."""

_RECORD_CUTS = Cuts(text=4000, items=300, read=1000, short_items=20, parts=200, diff_bytes=100_000)
_SUMMARY_CUTS = Cuts(text=4000, short_items=20, parts=5)
_PACK_BYTES = 256 << 10
_OUTCOME_LETTERS = {"passed": "P", "failed": "F", "unscored": "U", "aborted": "A", "pending": "W"}


class Packer:
    """`packs()` makes the packs. After that, `index()` says which pack holds what."""

    def __init__(self, report: Report, *, share: float = 1) -> None:
        """`share` is the part of the limits on transcripts that this report may use."""
        self._report = report
        self._transcripts = int(TRANSCRIPTS * share)
        self._transcript_bytes = int(TRANSCRIPT_BYTES * share)
        self._packs_made = 0
        self._pack_by_task: dict[str, int] = {}
        self._pack_by_trial: dict[str, int] = {}
        self._tools = {tool.name for tool in report.why.tools}
        self._trials_by_task: dict[str, list[TrialSummary]] = {}
        for trial in report.trials:
            self._trials_by_task.setdefault(trial.task_id, []).append(trial)

    def packs(self) -> Iterator[bytes]:
        yield from self._pack(self._summary_entries(), self._pack_by_task)
        yield from self._pack(self._record_entries(), self._pack_by_trial)

    def index(self) -> dict[str, Any]:
        variants = self._report.statistics.variants
        tasks = []
        for task, trials in self._trials_by_task.items():
            cells = [self._heat_map_cell(variant, task) for variant in variants]
            tasks.append((task, trials[0].tags, self._pack_by_task.get(task), cells))
        return {
            "tasks": tasks,
            "records": list(self._pack_by_trial.items()),
            "tools": sorted(self._tools),
            "limits": {"transcripts": self._transcripts, "megabytes": self._transcript_bytes >> 20},
        }

    def _pack(self, entries: Iterable[tuple[str, bytes]], pack_by_key: dict[str, int]) -> Iterator[bytes]:
        """Gathers JSON entries into packs, and notes in `pack_by_key` where each went."""
        batch: list[bytes] = []
        size = 0
        for key, entry in entries:
            if size > _PACK_BYTES:
                yield self._compress(batch)
                batch = []
                size = 0
            pack_by_key[key] = self._packs_made
            batch.append(entry)
            size += len(entry)
        if batch:
            yield self._compress(batch)

    def _compress(self, entries: list[bytes]) -> bytes:
        self._packs_made += 1
        array = b"[%b]" % b",".join(entries)
        return b64encode(zlib.compress(array, level=4))

    def _summary_entries(self) -> Iterator[tuple[str, bytes]]:
        for task, trials in self._trials_by_task.items():
            summaries = [(trial.name, pack_summary(trial)) for trial in trials]
            yield task, to_compact_json([task, summaries])

    def _record_entries(self) -> Iterator[tuple[str, bytes]]:
        abridged = dict.fromkeys(trial for trial in self._in_reading_order() if trial.abridged)
        bytes_left = self._transcript_bytes
        for trial in islice(abridged, self._transcripts):
            if bytes_left <= 0:
                break
            record = pack_trial(trial)["record"]
            if record:
                for turn in record["turns"]:
                    self._tools.update(name for name, *_ in turn["calls"])
                entry = to_compact_json([trial.name, record])
                bytes_left -= len(entry)
                yield trial.name, entry

    def _in_reading_order(self) -> Iterator[TrialSummary]:
        """The trials, those most worth reading first. A trial may come more than once."""
        report = self._report
        for group in report.findings:
            for lead in group.examples(EXAMPLES):
                yield lead.trial
                # The reader will want a pass and a failure of the same task, under each variant, beside it.
                for tasks in report.cells.values():
                    yield from _first_of_each_outcome(tasks.get(lead.trial.task_id, ()))
        for group in report.findings:
            for lead in group.leads:
                yield lead.trial
        yield from report.trials

    def _heat_map_cell(self, variant: str, task: str) -> tuple[str, float | None] | None:
        """A letter for the outcome of each repeat, and the mean score."""
        trials = self._report.cells[variant].get(task)
        if not trials:
            return None
        letters = "".join([_OUTCOME_LETTERS[trial.outcome] for trial in trials])
        score = self._report.tallies[variant][task].score
        if score is None:
            return letters, None
        if score < 1 - ROUNDING_ERROR:
            # Rounding must not make a score look perfect.
            score = min(score, 0.99)
        return letters, round(score, 2)


def pack_trial(trial: TrialSummary, *, whole: bool = False) -> dict[str, Any]:
    """All that the page shows of a trial. With `whole`, nothing is cut. A trial with no result has no record."""
    cuts = Cuts() if whole else _RECORD_CUTS
    result = trial.result(transcript=True if whole else cuts.read)
    record = pack_record(trial, result, cuts) if result else None
    return {"summary": pack_summary(trial), "record": record}


def pack_summary(trial: TrialSummary) -> list[Any]:
    """What the page has of every trial."""
    phases = [
        trial.setup_ms,
        trial.startup_ms,
        trial.generation_ms,
        trial.throttled_ms,
        trial.tool_ms,
        trial.teardown_ms,
        trial.grading_ms,
    ]
    early_stop = None
    if trial.early_stop:
        stop = trial.early_stop
        early_stop = (stop.reason, stop.deciding_criterion_description, stop.tool_call_index)
    return [
        trial.outcome,
        trial.status,
        trial.ending,
        trial.weighted_score,
        trial.duration,
        (trial.agent_cost_usd, trial.judge_cost_usd, trial.simulator_cost_usd),
        trial.cost_complete and trial.agent_cost_complete,
        trial.total_tokens,
        trial.actual_commands,
        trial.subagent_tool_calls,
        trial.model_used,
        trial.isolation,
        trial.reused_from,
        early_stop,
        trial.error_category,
        trial.error_message,
        trial.question,
        trial.planned.logging_dir.replace("${run_dir}", trial.run.path.name),
        phases,
        [pack_criterion(criterion, _SUMMARY_CUTS) for criterion in trial.criteria],
        trial.skills_given,
        trial.skills_used,
        trial.undescribed_skills,
        trial.abridged,
    ]


def _first_of_each_outcome(trials: Iterable[TrialSummary]) -> Iterable[TrialSummary]:
    firsts: dict[str, TrialSummary] = {}
    for trial in trials:
        firsts.setdefault(trial.outcome, trial)
    return firsts.values()
