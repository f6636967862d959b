"""The page's trials, compressed in small packs that it opens only when a trial is shown."""

import zlib
from base64 import b64encode
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from coder_eval.records import CommandResult, CriterionResult, Iteration, ToolCall, TrialResult
from coder_eval.reports.formats.exports import to_json
from coder_eval.reports.report import Report
from coder_eval.reports.trials import Trial, clip
from coder_eval.rundir import DIFF

TRANSCRIPTS = 2000
TRANSCRIPT_BYTES = 64 << 20
"""Transcripts are included, those most worth reading first, until either limit is reached."""
STEPS = 300
"""Calls, and messages, of each iteration."""
TEXT = 4000
DIFF_BYTES = 100_000

_PACK_BYTES = 256 << 10
_LETTERS = {"passed": "P", "failed": "F", "unscored": "U", "aborted": "A"}


def _text(text: str | None) -> str | None:
    return clip(text, TEXT) if text and len(text) > TEXT else text


def _criterion(one: CriterionResult) -> list[Any]:
    """Lists, not mappings, as there are many. `trial.js` names the places."""
    marks = [one.description, one.criterion_type, one.evaluation_status, one.passed, one.score, one.pass_threshold]
    findings = list(map(_text, one.findings[:20]))
    return [*marks, one.weight, _text(one.details), _text(one.error), findings, one.step, one.transcript_path]


def _facts(trial: Trial) -> list[Any]:
    figures = [trial.weighted_score, trial.duration, trial.agent_cost_usd, trial.total_tokens, trial.actual_commands]
    setting = [trial.model_used, trial.isolation, trial.reused_from, trial.early_stop_reason]
    trouble = [trial.error_category, trial.error_message, trial.question]
    folder = trial.planned.logging_dir.replace("${run_dir}", trial.run.path.name)
    phases = [trial.setup_ms, trial.startup_ms, trial.generation_ms, trial.tool_ms, trial.teardown_ms, trial.grading_ms]
    criteria = list(map(_criterion, trial.criteria))
    return [trial.status, *figures, *setting, *trouble, folder, phases, criteria, trial.abridged]


def _call(call: ToolCall) -> tuple[Any, ...]:
    parameters = [
        (clip(key, 100), _text(value if isinstance(value, str) else to_json(value, pretty=False).decode()))
        for key, value in islice(call.parameters.items(), 20)
    ]
    place = (call.tool_id, call.parent_tool_id, call.started_ms, call.duration_ms)
    return clip(call.tool_name, 100), parameters, call.result_status, _text(call.result_summary), *place


def _turn(turn: Iteration) -> dict[str, Any]:
    return {
        "prompt": _text(turn.user_input),
        "reply": _text(turn.agent_output),
        "crash": _text(turn.crash_reason),
        "ms": turn.duration_seconds * 1000,
        "total": turn.tool_calls,
        "calls": [_call(call) for call in turn.commands],
        "messages": [(one.kind, _text(one.text), one.calls_before, one.parent_tool_id) for one in turn.messages],
    }


def _command(stage: str, one: CommandResult) -> tuple[Any, ...]:
    return stage, _text(one.command), one.exit_code, _text("\n".join(filter(None, (one.stdout, one.stderr, one.error))))


def _diff(trial: Trial) -> tuple[str, bool]:
    try:
        with open(f"{trial.run.logs(trial.planned)}/{DIFF}", "rb") as file:
            return file.read(DIFF_BYTES).decode(errors="replace"), bool(file.read(1))
    except FileNotFoundError:
        return "", False


def _record(trial: Trial, result: TrialResult) -> dict[str, Any]:
    commands = [_command("pre_run", one) for one in result.pre_run_results]
    return {
        "description": _text(result.task_description),
        "error": _text(result.error_message),
        "criteria": [_criterion(one) for one in result.success_criteria_results],
        "turns": [_turn(turn) for turn in result.iterations],
        "commands": commands + [_command("post_run", one) for one in result.post_run_results],
        "changes": [(change.path, change.kind) for change in result.changes[:STEPS]],
        "changed": len(result.changes),
        "diff": _diff(trial) if result.changes else ("", False),
    }


class Packer:
    """`packs` makes them, and then `index` says which one holds what."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._made = 0
        self._task_packs: dict[str, int] = {}
        self._record_packs: dict[str, int] = {}
        self._tasks: dict[str, list[Trial]] = {}
        for trial in report.trials:
            self._tasks.setdefault(trial.task_id, []).append(trial)

    def packs(self) -> Iterator[bytes]:
        facts = ((task, [(one.name, _facts(one)) for one in trials]) for task, trials in self._tasks.items())
        yield from self._pack(((task, to_json([task, rows], pretty=False)) for task, rows in facts), self._task_packs)
        yield from self._pack(self._records(), self._record_packs)

    def _pack(self, entries: Iterable[tuple[str, bytes]], places: dict[str, int]) -> Iterator[bytes]:
        batch = bytearray()
        for key, entry in entries:
            if len(batch) > _PACK_BYTES:
                yield self._seal(batch)
                batch.clear()
            places[key] = self._made
            batch += entry + b","
        if batch:
            yield self._seal(batch)

    def _seal(self, batch: bytearray) -> bytes:
        self._made += 1
        return b64encode(zlib.compress(b"[" + batch[:-1] + b"]", 1))

    def _in_reading_order(self) -> Iterator[Trial]:
        """Each finding's examples with a counterpart under every variant, then the other leads, then the rest."""
        report = self._report
        for lead in (lead for finding in report.findings for lead in finding.examples(12)):
            yield lead.trial
            yield from (tasks[lead.trial.task_id][0] for tasks in report.cells.values() if lead.trial.task_id in tasks)
        yield from (lead.trial for finding in report.findings for lead in finding.leads)
        yield from report.trials

    def _records(self) -> Iterator[tuple[str, bytes]]:
        room = TRANSCRIPT_BYTES
        for trial in islice(dict.fromkeys(trial for trial in self._in_reading_order() if trial.abridged), TRANSCRIPTS):
            if room > 0 and (result := trial.result(transcript=STEPS)):
                entry = to_json([trial.name, _record(trial, result)], pretty=False)
                room -= len(entry)
                yield trial.name, entry

    def _cell(self, variant: str, task: str) -> tuple[str, float | None] | None:
        trials = self._report.cells[variant].get(task)
        if not trials:
            return None
        score = self._report.tallies[variant][task].score
        return "".join([_LETTERS[trial.outcome] for trial in trials]), score and round(score, 2)

    def index(self) -> dict[str, Any]:
        variants = self._report.statistics.variants
        return {
            "tasks": [
                (task, trials[0].tags, self._task_packs[task], [self._cell(variant, task) for variant in variants])
                for task, trials in self._tasks.items()
            ],
            "records": list(self._record_packs.items()),
            "limits": {"transcripts": TRANSCRIPTS, "megabytes": TRANSCRIPT_BYTES >> 20, "steps": STEPS, "text": TEXT},
        }
