"""`report`, `triage` and `gate`: commands that only read run directories."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from coder_eval.errors import BadInput

commands = typer.Typer()

Runs = Annotated[
    list[Path], typer.Argument(metavar="RUN", help="Run directories, such as runs/latest. Several are merged.")
]
Baseline = Annotated[
    list[Path] | None, typer.Option("--baseline", metavar="RUN", help="An earlier run to compare with. Repeatable.")
]
Format = Literal["terminal", "md", "html", "junit", "json", "csv"]

_BY_SUFFIX: dict[str, Format] = {".html": "html", ".xml": "junit", ".json": "json", ".csv": "csv", ".txt": "terminal"}
_FILES = {"html": "report.html", "junit": "junit.xml"}


@commands.command()
def report(
    runs: Runs,
    format: Annotated[
        Format | None,
        typer.Option("-f", "--format", help="By default, what -o ends in; else terminal on a screen and md in a pipe."),
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Write to this file.")] = None,
    baseline: Baseline = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Rewrite every report inside each run.")] = False,
) -> None:
    """Show the results of a run, or of several merged."""
    from coder_eval.reports import files, load
    from coder_eval.rundir import RunDir

    if rebuild:
        if format or output or baseline:
            raise BadInput("--rebuild rewrites the run's own reports, so it takes no other option")
        for run in runs:
            files.write_reports(RunDir.open(run))
            print(run / files.PAGE)
        return
    if output:
        format = format or _BY_SUFFIX.get(output.suffix.lower())
    format = format or ("terminal" if sys.stdout.isatty() and not output else "md")
    if not output and format in _FILES:
        output = (runs[0] if len(runs) == 1 else Path()) / _FILES[format]
    pieces = files.render(load(runs, baseline=baseline), format)
    if output:
        files.save(output, pieces)
        print(output)
    else:
        sys.stdout.buffer.writelines(pieces)


@commands.command()
def triage(
    runs: Runs,
    baseline: Baseline = None,
    limit: Annotated[int, typer.Option(min=1, help="Causes to show.")] = 20,
    examples: Annotated[int, typer.Option(min=1, help="Trials to show for each cause.")] = 3,
) -> None:
    """Rank the trials by how much reading each is worth."""
    from coder_eval.reports import load, wording
    from coder_eval.reports.formats import sections

    loaded = load(runs, baseline=baseline)
    lines = sections.findings(loaded, limit, examples, paths=True).lines or ["Nothing stands out."]
    print("\n".join(map(wording.one_line, (*lines, *sections.changed_criteria(loaded)))))


@commands.command()
def gate(
    runs: Runs,
    baseline: Baseline = None,
    min_pass_rate: Annotated[float | None, typer.Option(help="The lowest pass rate of each variant, 0 to 1.")] = None,
    min_scored: Annotated[int | None, typer.Option(help="The fewest scored trials of each task and variant.")] = None,
    max_regression: Annotated[float | None, typer.Option(help="The largest fall in pass rate, 0 to 1.")] = None,
    variant: Annotated[list[str] | None, typer.Option(help="Gate only this variant. Repeatable.")] = None,
    format: Annotated[Literal["terminal", "md", "json"], typer.Option("-f", "--format")] = "terminal",
) -> None:
    """Judge the results: exit 0 if good enough, 1 if not, 3 if the evidence cannot tell."""
    from pydantic import ValidationError

    from coder_eval.reports import load
    from coder_eval.reports.formats import exports, sections, text
    from coder_eval.spec.gate import Gate

    flags = {"min_pass_rate": min_pass_rate, "min_scored": min_scored, "max_regression": max_regression}
    try:
        asked = Gate.model_validate({k: v for k, v in (flags | {"variants": variant or None}).items() if v is not None})
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        wanted = "at least 1" if key == "min_scored" else "a share between 0 and 1, such as 0.8"
        raise BadInput(f"--{key.replace('_', '-')} must be {wanted}, not {flags[key]}") from None
    judged = load(runs, gate=asked, baseline=baseline)
    if format == "json":
        sys.stdout.buffer.write(exports.to_json(judged.gate))
    elif format == "md":
        print(text.markdown(judged, sections.summary(judged), sections.details(judged)), end="")
    else:
        parts = [sections.variants(judged), sections.checks(judged), sections.notes(judged)]
        print(text.terminal(judged, parts, colour=text.wants_colour()), end="")
    raise typer.Exit(judged.exit_code)
