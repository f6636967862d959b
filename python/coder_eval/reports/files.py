"""Each format of a report, and the files that every run directory gets."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from coder_eval.reports import exports, page, results, sections, text
from coder_eval.reports.report import Report, report_of
from coder_eval.rundir import RunDir, replacing

Format = Literal["terminal", "md", "html", "junit", "json", "csv"]
PAGE = "report.html"


def render(report: Report, format: Format) -> Iterable[bytes]:
    """The report as UTF-8, in pieces."""
    match format:
        case "terminal":
            return [text.terminal(report, sections.details(report) + sections.summary(report)).encode()]
        case "md":
            return [text.markdown(report, sections.summary(report), sections.details(report)).encode()]
        case "html":
            return page.render(report)
        case "junit":
            from coder_eval.reports.junit import to_junit

            return [to_junit(report).encode()]
        case "json":
            return exports.run_json(results.run_summary(report))
        case "csv":
            return [exports.to_csv(report).encode()]


def save(path: Path, pieces: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.writelines(pieces)


def write_reports(run: RunDir, *, junit: Path | None = None) -> Report:
    """Derives every report in the run directory from the plan and the trials' records."""
    report = report_of([run])
    save(run.path / "run.json", render(report, "json"))
    experiment = results.experiment_summary(report)
    save(run.path / "experiment.json", [exports.to_json(experiment)])
    for variant, summary in experiment.variant_aggregates.items():
        save(run.path / variant / "variant.json", [exports.to_json(summary)])
    for suite in report.suites:
        save(run.path / suite.variant_id / suite.suite_id / "suite.json", [exports.to_json(suite)])
    markdown = list(render(report, "md"))
    save(run.path / "run.md", markdown)
    save(run.path / "experiment.md", markdown)
    save(run.path / PAGE, render(report, "html"))
    if junit:
        save(junit, render(report, "junit"))
    return report


def print_summary(report: Report) -> None:
    print(text.terminal(report, sections.summary(report), colour=text.wants_colour()), end="")
    if len(report.runs) == 1:
        print(text.one_line(f"Report: {report.runs[0].path / PAGE}"))
