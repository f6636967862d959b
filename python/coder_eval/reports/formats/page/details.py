"""A trial's record for the page: its criteria in full, its transcript and its changes.

Calls, messages and criteria are stored as lists, which `transcript.js` and `criteria.js` take apart in the same order.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from attrs import frozen

from coder_eval.records import CommandResult, CriterionResult, Iteration, Part, ToolCall, TrialResult
from coder_eval.reports.excerpts import SUBJECT_PARAMETERS, abridge, call_label, cut_notice, excerpt
from coder_eval.reports.formats.exports import to_compact_json
from coder_eval.reports.formats.page import diffs
from coder_eval.reports.trials import TrialSummary
from coder_eval.rundir import DIFF, RESULT
from coder_eval.rundir.storage import MOST_BYTES_OF_A_LIST
from coder_eval.text import rounded_against

_PATH_PARAMETERS = ("file_path", "path", "file_paths")


@frozen(kw_only=True)
class Cuts:
    """How much of a trial is kept. The defaults keep all of it."""

    text: int = sys.maxsize
    """The characters of any one text."""
    items: int = sys.maxsize
    """The most calls, sub-agents' calls and messages of each iteration, and the most changed files."""
    read: int = sys.maxsize
    """The calls, and the messages, that are read of each iteration to choose those from."""
    short_items: int = sys.maxsize
    """A call's parameters, and a criterion's findings."""
    parts: int = sys.maxsize
    """A criterion's tests or statements."""
    diff_bytes: int = sys.maxsize


def pack_record(trial: TrialSummary, result: TrialResult, cuts: Cuts) -> dict[str, Any]:
    result_file = f"{trial.run.logs(trial.planned)}/{RESULT}"
    was_read_whole = cuts == Cuts() or os.path.getsize(result_file) <= MOST_BYTES_OF_A_LIST
    return _RecordPacker(result, cuts, was_read_whole=was_read_whole).record(trial)


def pack_criterion(result: CriterionResult, cuts: Cuts) -> list[Any]:
    findings = [_cut(finding, cuts) for finding in result.findings[: cuts.short_items]]
    if len(result.findings) > len(findings):
        findings.append(cut_notice(len(result.findings) - len(findings), "more finding"))
    return [
        result.description,
        result.criterion_type,
        result.evaluation_status,
        result.passed,
        _score_text(result.score, result.pass_threshold),
        result.pass_threshold,
        result.weight,
        result.gating,
        _cut(result.details, cuts),
        _cut(result.error, cuts),
        findings,
        result.step,
        result.transcript_path,
        _parts(result, cuts),
        len(result.parts),
    ]


@lru_cache(maxsize=1024)
def _score_text(score: float | None, threshold: float) -> str | None:
    if score is None:
        return None
    return rounded_against(score, threshold)


def _parts(result: CriterionResult, cuts: Cuts) -> list[Any]:
    parts: Sequence[Part] = result.parts
    if len(parts) > cuts.parts:
        failed_first = sorted(parts, key=lambda part: part.passed)
        parts = failed_first[: cuts.parts]
    return [(_cut(part.name, cuts), part.passed, _cut(part.details, cuts), part.kind) for part in parts]


def _cut(text: str | None, cuts: Cuts) -> str | None:
    return text and abridge(text, cuts.text)


class _RecordPacker:
    def __init__(self, result: TrialResult, cuts: Cuts, *, was_read_whole: bool) -> None:
        self._was_read_whole = was_read_whole
        self._result = result
        self._cuts = cuts
        self._workspace = (result.agent_cwd or "").rstrip("/")

    def record(self, trial: TrialSummary) -> dict[str, Any]:
        result = self._result
        commands = []
        for command in result.pre_run_results:
            commands.append(self._command("pre_run", command))
        for command in result.post_run_results:
            commands.append(self._command("post_run", command))
        file_diffs, missing_bytes = self._diff(trial)
        return {
            "description": _cut(result.task_description, self._cuts),
            "error": _cut(result.error_message, self._cuts),
            "question": _cut(result.iterations[-1].question, self._cuts) if result.iterations else None,
            "criteria": [pack_criterion(each, self._cuts) for each in result.success_criteria_results],
            "simulated": result.simulation is not None,
            "turns": list(map(self._turn, result.iterations)),
            "commands": commands,
            "changes": [(change.path, change.kind) for change in result.changes[: self._cuts.items]],
            "totalChanges": len(result.changes),
            "ignoredChanges": len(result.ignored_changes),
            "diffs": file_diffs,
            "missingDiffBytes": missing_bytes,
        }

    def _relative(self, text: str, prefix: str = "") -> str:
        """Writes the workspace's paths relative to it, since each trial's workspace has another name."""
        if not self._workspace or self._workspace not in text:
            return text

        def replacement(match: re.Match[str]) -> str:
            return prefix if match[1] else "."

        # The workspace's path may be the start or the end of another, as /app is of /apple and /usr/app.
        # A colour code, which ends in a letter, may come just before it.
        before = r"(?:(?<![\w./~-])|(?<=\[\dm)|(?<=[\[;]\d\dm))"
        after = r"(?:(/)(?=[\w.*])|(?![\w-]|\.\w))"
        return re.sub(before + re.escape(self._workspace) + after, replacement, text)

    def _text(self, text: str | None) -> str | None:
        return _cut(text and self._relative(text), self._cuts)

    def _turn(self, iteration: Iteration) -> dict[str, Any]:
        calls = []
        own_calls = 0
        subagent_calls = 0
        for position, call in enumerate(iteration.commands):
            # Each kind has its own limit, so that a busy sub-agent does not crowd out the agent's later calls.
            if call.parent_tool_id and subagent_calls < self._cuts.items:
                subagent_calls += 1
            elif not call.parent_tool_id and own_calls < self._cuts.items:
                own_calls += 1
            else:
                continue
            calls.append(self._tool_call(call, position))

        messages = []
        for message in islice(iteration.messages, self._cuts.items):
            messages.append((message.kind, self._text(message.text), message.calls_before, message.parent_tool_id))

        return {
            "number": iteration.iteration,
            "prompt": _cut(iteration.user_input, self._cuts),
            "reply": self._text(iteration.agent_output),
            "crash": self._text(iteration.crash_reason),
            "ms": iteration.duration_seconds * 1000,
            "throttledMs": iteration.timing.throttled_ms,
            "calls": calls,
            "messages": messages,
            "hasAllRecordedCalls": len(calls) == len(iteration.commands) and self._was_read_whole,
            "missingCalls": max(iteration.tool_calls - own_calls, 0),
            "missingSubagentCalls": max(iteration.subagent_tool_calls - subagent_calls, 0),
            "missingMessages": len(iteration.messages) - len(messages),
            "mayMissMore": len(iteration.messages) >= self._cuts.read,
        }

    def _tool_call(self, call: ToolCall, position: int) -> list[Any]:
        edits = []
        for path, lines in diffs.of_call(call):
            edits.append((self._relative(path), self._edit_text(lines)))

        parameters = dict(call.parameters)
        if edits:
            for key in (*diffs.EDIT_PARAMETERS, *_PATH_PARAMETERS):
                parameters.pop(key, None)
            if not parameters.get("replace_all"):
                parameters.pop("replace_all", None)
        texts = self._parameter_texts(parameters)

        subject = ", ".join(path for path, _ in edits) or _subject(parameters, texts)
        if diffs.has_diff_as_output(call) or (edits and diffs.repeats_edit(call)):
            output = None
        elif call.tool_name == "Read":
            # A file is shown as it is, since a path of the workspace in it may be the agent's mistake.
            output = _cut(call.result_summary, self._cuts)
        else:
            output = self._text(call.result_summary)
        return [
            excerpt(call.tool_name, 100),
            call_label(subject, 300),
            list(texts.items()),
            edits,
            call.result_status,
            output,
            call.tool_id,
            call.parent_tool_id,
            call.started_ms,
            call.duration_ms,
            position,
        ]

    def _parameter_texts(self, parameters: Mapping[str, Any]) -> dict[str, str]:
        texts = {}
        for key, value in islice(parameters.items(), self._cuts.short_items):
            if not isinstance(value, str):
                value = to_compact_json(value).decode()
            # In a command, `./run.sh` and `run.sh` are not the same.
            value = self._relative(value, "./" if key == "command" else "")
            texts[excerpt(key, 100)] = abridge(value, self._cuts.text)
        if len(parameters) > self._cuts.short_items:
            texts["…"] = cut_notice(len(parameters) - self._cuts.short_items, "more parameter")
        return texts

    def _edit_text(self, lines: list[str]) -> str:
        """The first lines. A cut in the middle of the text would leave a line without its mark."""
        kept: list[str] = []
        room = self._cuts.text
        for line in lines:
            if room <= 0:
                kept.append(cut_notice(len(lines) - len(kept), "more line"))
                break
            kept.append(abridge(line, self._cuts.text))
            room -= len(line) + 1
        return "\n".join(kept)

    def _command(self, stage: str, result: CommandResult) -> list[Any]:
        streams = (result.stdout, result.stderr, result.error)
        output = "\n".join(filter(None, streams))
        return [stage, _cut(result.command, self._cuts), result.exit_code, self._text(output)]

    def _diff(self, trial: TrialSummary) -> tuple[list[tuple[str, str]], int]:
        """The start of the trial's diff by file, and how many bytes of it are left out."""
        if not self._result.changes:
            return [], 0
        try:
            with open(f"{trial.run.logs(trial.planned)}/{DIFF}", "rb") as file:
                size = os.fstat(file.fileno()).st_size
                start = file.read(min(size, self._cuts.diff_bytes))
        except FileNotFoundError:
            return [], 0
        files = diffs.of_unified(start.decode(errors="replace"))
        return [(path, "\n".join(lines)) for path, lines in files], size - len(start)


def _subject(parameters: Mapping[str, Any], texts: Mapping[str, str]) -> str:
    """What the call is about: a well-known parameter, or else its first one that is text, or else all of them."""
    for key in (*SUBJECT_PARAMETERS, *texts):
        if texts.get(key) and isinstance(parameters.get(key), str):
            return texts[key]
    return ", ".join(f"{key}: {text}" for key, text in texts.items())
