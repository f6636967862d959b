"""Shows a run on stderr: a bar on a terminal, and a line for each trial anywhere else."""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self, TextIO

from attrs import Factory, define

from coder_eval.executor.observer import Observer
from coder_eval.plan import Trial
from coder_eval.providers.spending import Spending
from coder_eval.records import Message, ToolCall, TrialResult
from coder_eval.stats import Estimate
from coder_eval.text import counted

if TYPE_CHECKING:
    import rich.progress

_FULL_EVENT_WIDTH = 2000
_EVENT_WIDTH = 100
_MESSAGE_WIDTH = 200
_HALF_A_CENT = 0.005
_SCALE_STEPS = 20


@define
class _RunningTotals:
    """The text beside the bar. It is formatted at each refresh, so the spend is live."""

    by_category: Counter[str] = Factory(Counter)
    spending: Spending = Factory(Spending)

    def __str__(self) -> str:
        counts = self.by_category
        trials = f"{counts['succeeded']} passed, {counts['failed']} failed, {counts['error']} unscored"
        return f"{trials}, ${self.spending.total_usd:.2f} spent, time left"


class Progress(Observer):
    def __init__(self, *, stream: str | None = None, verbose: bool = False, log_file: Path | None = None) -> None:
        self.live = stream is not None
        self._full_events = stream == "full"
        self._verbose = verbose
        self._log_file = log_file
        self._pending = 0
        self._baseline: str | None = None
        """Set in a run that goes in rounds."""
        self._totals = _RunningTotals()
        self._bar: rich.progress.Progress | None = None
        self._logs: list[TextIO] = []
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._log_file:
            self._open_log(self._log_file)
        return self

    def __exit__(self, *_: object) -> None:
        # A full disk is already reported as the reason why the run stopped.
        with suppress(OSError):
            self._stack.close()

    def until_decided(self, baseline: str) -> None:
        self._baseline = baseline

    def began(self, run_dir: Path, *, kept: int, pending: int, parallel: int, spending: Spending) -> None:
        self._pending = pending
        self._totals.spending = spending
        self._open_log(run_dir / "experiment.log")

        line = f"Running {counted(pending, 'trial')}"
        if self._baseline and pending:
            line += " at most"
        if pending > 1:
            line += f", {min(parallel, pending)} at once,"
        line += f" into {run_dir}"
        if kept:
            line += f"; {kept} had finished before"
        self.note(line)
        if sys.stderr.isatty() and pending and not self.live:
            self._start_bar()

    def round_chosen(self, number: int, estimates: Mapping[str, Estimate], trials: int) -> None:
        width = max(map(len, estimates), default=0)
        lines = []
        for variant, estimate in estimates.items():
            if estimate.difference is not None:
                lines.append(f"  {variant:{width}}  {_describe_estimate(estimate)}")
        if lines:
            lines.insert(0, f"Against {self._baseline}, {'so far' if trials else 'in the end'}:")
        if trials:
            lines.append(f"Round {number}: {counted(trials, 'trial')}")
        if lines:
            self.note("\n".join(lines))

    def event(self, trial: Trial, event: ToolCall | Message) -> None:
        text = self._describe_event(event)
        if text:
            width = _FULL_EVENT_WIDTH if self._full_events else _EVENT_WIDTH
            self.note(f"{trial.name} | {_excerpt(text, width)}")

    def finished(self, trial: Trial, result: TrialResult) -> None:
        category = result.final_status.category
        self._totals.by_category[category] += 1
        lines = [self._describe_result(trial, result)]
        if self._verbose:
            for criterion in result.success_criteria_results:
                reason = criterion.description
                if criterion.error or criterion.details:
                    reason += f": {criterion.error or criterion.details}"
                lines.append(f"    {criterion.score} {_excerpt(reason, _MESSAGE_WIDTH)}")
        # The bar already counts a trial that passed.
        on_screen = self._bar is None or self._verbose or category != "succeeded"
        self.note("\n".join(lines), on_screen=on_screen)
        if self._bar:
            self._bar.advance(self._bar.task_ids[0])

    def note(self, text: str, *, on_screen: bool = True) -> None:
        files = list(self._logs)
        if on_screen:
            files.append(sys.stderr)
        for file in files:
            # Neither a closed terminal nor a full disk may lose a result.
            with suppress(OSError):
                file.write(text + "\n")

    def _open_log(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        log = self._stack.enter_context(path.open("a", encoding="utf-8"))
        self._logs.append(log)

    def _start_bar(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[totals]}"),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            speed_estimate_period=3600,
        )
        self._bar.add_task("", total=self._pending, totals=self._totals)
        self._stack.enter_context(self._bar)

    def _describe_event(self, event: ToolCall | Message) -> str:
        """The text is empty for an event that is not shown."""
        if isinstance(event, Message):
            if self._full_events or event.kind == "text":
                return event.text
            return ""
        is_running = event.result_status == "unknown"
        if self._full_events and not is_running:
            return f"{event.tool_name} {event.result_status}: {event.result_summary or ''}"
        parameters = json.dumps(event.parameters, ensure_ascii=False)
        if is_running:
            return f"{event.tool_name} {parameters}"
        return f"{event.tool_name} {event.result_status}: {parameters}"

    def _describe_result(self, trial: Trial, result: TrialResult) -> str:
        finished = self._totals.by_category.total()
        line = f"[{finished}/{self._pending}] {result.final_status} {trial.name}"
        if result.reused_from and result.regraded:
            line += f" (reused from {result.reused_from}, regraded)"
        elif result.reused_from:
            line += f" (reused from {result.reused_from})"
        elif result.regraded:
            line += " (regraded)"
        else:
            line += f" {result.duration_seconds:.1f} s"
        spent = self._totals.spending.total_usd
        if spent >= _HALF_A_CENT:
            line += f", ${spent:.2f} so far"
        if result.error_message:
            line += f": {_excerpt(result.error_message, _MESSAGE_WIDTH)}"
        return line


def _describe_estimate(estimate: Estimate) -> str:
    """Draws the interval on a fixed scale from -100 to +100 points, so that it is seen to narrow."""
    low, high = estimate.interval
    marks = []
    for step in range(-_SCALE_STEPS, _SCALE_STEPS + 1):
        if step == 0:
            marks.append("|")
        elif round(low * _SCALE_STEPS) <= step <= round(high * _SCALE_STEPS):
            marks.append("=")
        else:
            marks.append(" ")
    points = f"{(estimate.difference or 0) * 100:+z.0f} points ({low * 100:+z.0f} to {high * 100:+z.0f})"
    return f"[{''.join(marks)}] {points}, {estimate.verdict}"


def _excerpt(text: str, width: int) -> str:
    """The start of an agent's text, which must not move the cursor or pass for a line of ours.

    This is stricter than `text.one_line`, since half of a surrogate pair could not be written to the log.
    """
    start = "".join(character if character.isprintable() else " " for character in text[:width])
    if len(text) > width:
        return start + "…"
    return start
