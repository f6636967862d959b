"""Each format of a report, and the files that every run directory gets."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from coder_eval.files import replacing
from coder_eval.memory import gc_paused
from coder_eval.reports.formats import exports, page, results, sections, text
from coder_eval.reports.loading import report_of
from coder_eval.reports.report import Report
from coder_eval.rundir import RunDir
from coder_eval.text import one_line

Format = Literal["terminal", "md", "html", "junit", "json", "csv"]
PAGE = "report.html"


def render(report: Report, format: Format) -> Iterable[bytes]:
    """The report as UTF-8, in pieces."""
    match format:
        case "terminal":
            parts = sections.details(report) + sections.summary(report)
            return [text.terminal(report, parts).encode()]
        case "md":
            markdown = text.markdown(report, sections.summary(report), sections.details(report))
            return [markdown.encode()]
        case "html":
            return page.render(report)
        case "junit":
            from coder_eval.reports.formats.junit import to_junit

            return map(str.encode, to_junit(report))
        case "json":
            return exports.run_json(results.run_summary(report))
        case "csv":
            return [exports.to_csv(report).encode()]


def save(path: Path, pieces: Iterable[bytes]) -> None:
    """Writes to a path that the user names. It may be a link or a device, so it is not replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(pieces)


def _replace(path: Path, pieces: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.writelines(pieces)


def _replace_json(path: Path, record: object) -> None:
    _replace(path, [exports.to_json(record)])


@gc_paused()
def write_reports(run: RunDir, *, junit: Path | None = None) -> Report:
    """Derives every report in the run directory from the plan and the trials' records."""
    report = report_of([run])
    _replace(run.path / "run.json", render(report, "json"))

    experiment = results.experiment_summary(report)
    _replace_json(run.path / "experiment.json", experiment)
    for variant, summary in experiment.variant_aggregates.items():
        _replace_json(run.path / variant / "variant.json", summary)
    for suite in report.suites:
        _replace_json(run.path / suite.variant_id / suite.suite_id / "suite.json", suite)

    markdown = list(render(report, "md"))
    _replace(run.path / "run.md", markdown)
    _replace(run.path / "experiment.md", markdown)
    _replace(run.path / PAGE, render(report, "html"))
    if junit:
        save(junit, render(report, "junit"))
    return report


def print_summary(report: Report) -> None:
    summary = text.terminal(report, sections.summary(report), colour=text.wants_colour())
    print(summary, end="")
    if len(report.runs) == 1:
        print(one_line(f"Report: {report.runs[0].path / PAGE}"))
