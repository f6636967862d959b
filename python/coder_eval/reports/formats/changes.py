"""The sections on what changed over time: the trend over runs, and the tasks that fell since the baseline run."""

from attrs import evolve

from coder_eval.reports import times
from coder_eval.reports.formats.breakdowns import graded_variants, rate_cells
from coder_eval.reports.formats.tables import Section, and_more, table
from coder_eval.reports.report import Report
from coder_eval.text import counted

_MOST_UNSURE_FALLS = 30


def by_run(report: Report) -> Section:
    variants = graded_variants(report)
    rows = []
    for night in report.trend:
        started = f"{times.started(night.runs[0]):%Y-%m-%d %H:%M:%S} UTC"
        trials = f"{len(night.trials):,}"
        rows.append((night.name, started, trials, *rate_cells(night.rates, variants)))
    return table("By run", ("Run", "Started", "Trials", *variants), rows)


def fallen_tasks(report: Report, *, every: bool = False) -> Section:
    """Every regression is listed, and then the falls that may be luck. Only `every` lists all of those."""
    if not report.baseline:
        return Section("Tasks that fell")
    falls = report.falls
    sure = sum(fall.is_sure for fall in falls)
    shown = falls if every else falls[: sure + _MOST_UNSURE_FALLS]
    rows = []
    for fall in shown:
        before = f"{fall.before.passed}/{fall.before.scored}"
        after = f"{fall.after.passed}/{fall.after.scored}"
        rows.append((fall.task_id, fall.variant, before, after, "regression" if fall.is_sure else "may be luck"))
    title = f"Tasks that fell since {report.baseline.name}"
    lines = and_more(len(falls), len(shown), "fall", "report.html")
    if falls:
        lines.append(_count_line(len(falls), sure))
    section = table(title, ("Task", "Variant", "Before", "Now", "Finding"), rows, lines)
    return evolve(section, trials=[fall.example for fall in shown])


def _count_line(falls: int, sure: int) -> str:
    """A task that fell under several variants counts once for each."""
    if not sure:
        return f"The pass rate fell in {counted(falls, 'case')}, but never by more than luck can explain."
    return f"The pass rate fell in {counted(falls, 'case')}, and in {sure:,} by more than luck can explain."
