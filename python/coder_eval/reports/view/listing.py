"""The list of the runs in a folder."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson

from coder_eval.errors import BadInput
from coder_eval.reports import times
from coder_eval.reports.formats import page
from coder_eval.reports.formats.tables import and_more
from coder_eval.reports.view.watching import Stamp, stamp_of
from coder_eval.reports.wording import percent
from coder_eval.rundir import EXECUTION, PLAN, RunDir
from coder_eval.text import counted

_DEPTH = 2
"""Deep enough for `runs/tonight/shard-1`."""
_SUMMARY = "experiment.json"
_MOST_VARIANTS = 8


def is_run(path: Path) -> bool:
    return (path / EXECUTION).is_file()


def find_runs(paths: Sequence[Path]) -> dict[str, Path]:
    """The runs that are named or lie in a named folder, by their path from the folder that holds them all."""
    found = [run for path in paths for run in _runs_in(path, _DEPTH)]
    top = paths[0]
    while not all(path.is_relative_to(top) for path in paths):
        top = top.parent
    return {str(run.relative_to(top)): run for run in found}


def _runs_in(folder: Path, depth: int) -> Iterator[Path]:
    try:
        if is_run(folder):
            yield folder
        elif depth:
            for child in folder.iterdir():
                # A link, such as `latest`, leads to a run that is listed anyway or to one outside the folder.
                if child.is_dir() and not child.is_symlink():
                    yield from _runs_in(child, depth - 1)
    except (PermissionError, FileNotFoundError):
        return


def render(title: str, runs: Mapping[str, Path]) -> bytes:
    newest_first = sorted((_item(name, path) for name, path in runs.items()), reverse=True)
    items = "".join(item for _, item in newest_first)
    body = f"<h1>Runs <span>in {escape(title)}</span></h1>"
    body += f'<p class="muted">{counted(len(runs), "run")}, newest first</p>'
    if runs:
        button = "<button>Open the chosen runs together</button>"
        body += f'<form class="card"><ul id="run-list">{items}</ul>{button}</form>'
    return page.plain_page(f"Runs in {title}", body)


def _item(name: str, path: Path) -> tuple[datetime, str]:
    """When the run started, and its item of the list."""
    try:
        run = _opened(path, stamp_of(path / PLAN), stamp_of(path / EXECUTION))
        started = times.started(run)
        badge = _badge(run)
        facts = f"{run.plan.experiment_id} · {counted(len(run.trials), 'trial')} · {started:%Y-%m-%d %H:%M} UTC"
        rates = _rates(path / _SUMMARY, stamp_of(path / _SUMMARY)) if run.execution.end_time else ""
    except (BadInput, OSError) as error:
        started = datetime.min.replace(tzinfo=UTC)
        badge = '<span class="badge failed">unreadable</span>'
        facts = str(error)
        rates = ""
    box = f'<input type="checkbox" name="open" value="{escape(name)}" aria-label="Choose {escape(name)}">'
    link = f'<a href="?open={quote(name, safe="")}">{escape(name)}</a>'
    text = f'<p class="muted">{escape(facts)}</p><p class="rates">{rates}</p>'
    return started, f"<li>{box}<div>{link}{badge}</div>{text}</li>"


def _badge(run: RunDir) -> str:
    if run.is_running():
        return '<span class="badge same">running</span>'
    if run.execution.stop_reason or not run.execution.end_time:
        return '<span class="badge undecided">stopped early</span>'
    return ""


@lru_cache(maxsize=64)
def _opened(path: Path, *_: Stamp) -> RunDir:
    return RunDir.open(path)


@lru_cache(maxsize=1024)
def _rates(path: Path, _: Stamp) -> str:
    """Reading every trial of every run would be slow, so this is from what the run wrote when it ended."""
    try:
        statistics = orjson.loads(path.read_bytes())["statistics"]
        comparisons = {each["variant"]: each for each in statistics["comparisons"]}
        variants = list(statistics["variants"].items())
        items = [_rate(name, figures, comparisons.get(name)) for name, figures in variants[:_MOST_VARIANTS]]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return ""
    items += and_more(len(variants), _MOST_VARIANTS, "variant", "the run")
    return "".join(f"<span>{item}</span>" for item in items)


def _rate(variant: str, figures: Mapping[str, Any], comparison: Mapping[str, Any] | None) -> str:
    rate = "no score" if figures["pass_rate"] is None else percent(figures["pass_rate"])
    text = f"{escape(variant)} <b>{rate}</b>"
    # A run of format version 1 has no verdict on its own tasks.
    verdict = comparison and comparison.get("on_these_tasks", {}).get("verdict")
    if comparison and verdict in ("better", "worse"):
        text += f' <span class="badge {verdict}">{verdict} than {escape(comparison["baseline"])}</span>'
    return text
