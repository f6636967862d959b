"""Shows a run on stderr: a bar on a terminal, and a line for each trial anywhere else."""

import json
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self, TextIO

from coder_eval.executor.job import trial_name
from coder_eval.executor.observer import Observer
from coder_eval.plan import Trial
from coder_eval.providers.spending import Spending
from coder_eval.records import Message, ToolCall, TrialResult

if TYPE_CHECKING:
    import rich.progress


def _one_line(text: str, limit: int) -> str:
    """An agent's text must not move the cursor, or pass for a line of ours."""
    shown = "".join(c if c.isprintable() else " " for c in text[:limit])
    return shown + "…" * (len(text) > limit)


class Progress(Observer):
    def __init__(self, *, stream: str | None = None, verbose: bool = False, log_file: Path | None = None) -> None:
        self.live = stream is not None
        self._width = 2000 if stream == "full" else 100
        self._full, self._verbose, self._log_file = stream == "full", verbose, log_file
        self._counts: Counter[str] = Counter()
        self._total = 0
        self._spending = Spending()
        self._bar: rich.progress.Progress | None = None
        self._logs: list[TextIO] = []
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._log_file:
            self._log_to(self._log_file)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # a full disk is reported as the run's cause
            self._stack.close()

    def _log_to(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._logs.append(self._stack.enter_context(path.open("a", encoding="utf-8")))

    def began(self, run_dir: Path, *, kept: int, pending: int, parallel: int, spending: Spending) -> None:
        self._total, self._spending = pending, spending
        self._log_to(run_dir / "experiment.log")
        done = f"; {kept} finished before" if kept else ""
        at_once = f", {min(parallel, pending)} at once," if pending > 1 else ""
        self.note(f"Running {pending} trial{'s' * (pending != 1)}{at_once} into {run_dir}{done}")
        if sys.stderr.isatty() and pending and not self.live:
            self._start_bar()

    def _start_bar(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}"),  # formatted at each refresh, so the spend is live
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            speed_estimate_period=3600,
        )
        self._bar.add_task(self, total=self._total)  # type: ignore[arg-type]
        self._stack.enter_context(self._bar)

    def __str__(self) -> str:
        counts = self._counts
        tally = f"{counts['succeeded']} passed, {counts['failed']} failed, {counts['error']} unscored"
        return f"{tally}, ${self._spending.total_usd:.2f} spent, time left"

    def event(self, trial: Trial, event: ToolCall | Message) -> None:
        if isinstance(event, Message):
            text = event.text if self._full or event.kind == "text" else ""
        elif event.result_status == "unknown":
            text = f"{event.tool_name} {json.dumps(event.parameters, ensure_ascii=False)}"
        else:
            shown = event.result_summary if self._full else json.dumps(event.parameters, ensure_ascii=False)
            text = f"{event.tool_name} {event.result_status}: {shown or ''}"
        if text:
            self.note(f"{trial_name(trial)} | {_one_line(text, self._width)}")

    def finished(self, trial: Trial, result: TrialResult) -> None:
        category = result.final_status.category
        self._counts[category] += 1
        line = f"[{self._counts.total()}/{self._total}] {result.final_status} {trial_name(trial)}"
        if result.reused_from:
            line += f" (reused from {result.reused_from}{', regraded' * result.regraded})"
        else:
            line += " (regraded)" if result.regraded else f" {result.duration_seconds:.1f} s"
        line += f", ${self._spending.total_usd:.2f} so far" if self._spending.total_usd >= 0.005 else ""
        line += f": {_one_line(result.error_message, 200)}" if result.error_message else ""
        for each in result.success_criteria_results if self._verbose else ():
            line += f"\n    {each.score} {_one_line(f'{each.description}: {each.error or each.details}', 200)}"
        self.note(line, on_screen=not self._bar or self._verbose or category != "succeeded")
        if self._bar:
            self._bar.advance(self._bar.task_ids[0])

    def note(self, text: str, *, on_screen: bool = True) -> None:
        # Neither a closed terminal nor a full disk may lose a result.
        for file in (*self._logs, sys.stderr) if on_screen else self._logs:
            with suppress(OSError):
                file.write(text + "\n")
