"""`report`, `view`, `triage` and `gate`: commands that only read run directories."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from coder_eval.errors import BadInput
from coder_eval.memory import gc_exempt
from coder_eval.text import one_line

if TYPE_CHECKING:
    from coder_eval.spec.gate import Gate

commands = typer.Typer()

Runs = Annotated[list[Path], Argument(metavar="RUN", help="Run directories, such as runs/latest. Several are merged.")]
Baseline = Annotated[
    list[Path] | None,
    Option("--baseline", metavar="RUN", help="An earlier run to compare with. Give it again for more."),
]
Format = Literal["terminal", "md", "html", "junit", "json", "csv"]

_FORMAT_OF_SUFFIX: dict[str, Format] = {
    ".html": "html",
    ".xml": "junit",
    ".json": "json",
    ".csv": "csv",
    ".txt": "terminal",
}
_DEFAULT_FILE_NAMES = {"html": "report.html", "junit": "junit.xml"}
"""These formats are always written to a file."""


@commands.command()
def report(
    runs: Runs,
    format: Annotated[
        Format | None,
        Option(
            "-f",
            "--format",
            help="By default it follows the suffix of -o. Without -o, it is terminal on a screen and md in a pipe.",
        ),
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="Write to this file.")] = None,
    baseline: Baseline = None,
    rebuild: Annotated[bool, Option("--rebuild", help="Write the report files in each run directory again.")] = False,
) -> None:
    """Show the results of a run, or of several runs together."""
    with gc_exempt():
        from coder_eval.reports import files, load

    if rebuild:
        if format or output or baseline:
            raise BadInput("--rebuild rewrites the run's own reports, so it takes no other option")
        _rebuild(runs)
        return
    format = format or _default_format(output)
    output = output or _default_output(runs, format)
    loaded = load(runs, baseline=baseline)
    pieces = files.render(loaded, format)
    if output:
        files.save(output, pieces)
        print(output)
    else:
        sys.stdout.buffer.writelines(pieces)


def _rebuild(runs: list[Path]) -> None:
    from coder_eval.reports import files
    from coder_eval.rundir import RunDir

    for run in runs:
        files.write_reports(RunDir.open(run))
        print(run / files.PAGE)


def _default_format(output: Path | None) -> Format:
    if output:
        return _FORMAT_OF_SUFFIX.get(output.suffix.lower(), "md")
    if sys.stdout.isatty():
        return "terminal"
    return "md"


def _default_output(runs: list[Path], format: Format) -> Path | None:
    """None stands for stdout."""
    name = _DEFAULT_FILE_NAMES.get(format)
    if name is None:
        return None
    if len(runs) == 1:
        return runs[0] / name
    return Path(name)


@commands.command()
def view(
    runs: Annotated[list[Path], Argument(metavar="RUN", help="Run directories, or a folder of them such as runs.")],
    baseline: Baseline = None,
    port: Annotated[int, Option(min=0, max=65535, show_default=False, help="By default, any free port.")] = 0,
) -> None:
    """Show runs in a browser, with whole transcripts and live progress."""
    with gc_exempt():
        from coder_eval.reports.view.server import serve

    def announce(address: str) -> None:
        print(address, flush=True)
        print("Open that address in a browser. Ctrl-C stops the server.", file=sys.stderr)

    serve(runs, baseline or (), port, announce)


@commands.command()
def triage(
    runs: Runs,
    baseline: Baseline = None,
    limit: Annotated[int, Option(min=1, help="How many causes to show.")] = 20,
    examples: Annotated[int, Option(min=1, help="How many trials to show for each cause.")] = 3,
) -> None:
    """List the trials that are most worth reading, grouped by cause."""
    from coder_eval.reports import load
    from coder_eval.reports.formats import notes, sections

    loaded = load(runs, baseline=baseline)
    findings = sections.findings(loaded, limit, examples, paths=True)
    lines = list(findings.lines) or ["Nothing stands out."]
    lines += notes.changed_criteria(loaded.latest)
    if loaded.trend:
        lines.insert(0, loaded.headlines[0].text)
    for line in lines:
        print(one_line(line))


@commands.command()
def gate(
    runs: Runs,
    baseline: Baseline = None,
    min_pass_rate: Annotated[float | None, Option(help="Each variant needs this pass rate, from 0 to 1.")] = None,
    min_scored: Annotated[int | None, Option(help="Each task needs this many scored trials.")] = None,
    max_regression: Annotated[float | None, Option(help="The largest fall to allow, from 0 to 1.")] = None,
    variant: Annotated[list[str] | None, Option(help="Check only this variant. Give it again for more.")] = None,
    format: Annotated[
        Literal["terminal", "md", "json"], Option("-f", "--format", help="The output format.")
    ] = "terminal",
) -> None:
    """Check results for CI: exit with 0 if they pass, 1 if they fail, and 3 if it is undecided."""
    from coder_eval.reports import load
    from coder_eval.reports.formats import exports, sections, text

    requested = _gate_from_flags(
        min_pass_rate=min_pass_rate,
        min_scored=min_scored,
        max_regression=max_regression,
        variants=variant or None,
    )
    loaded = load(runs, gate=requested, baseline=baseline)
    if format == "json":
        sys.stdout.buffer.write(exports.to_json(loaded.gate))
    elif format == "md":
        print(text.markdown(loaded, sections.summary(loaded), sections.details(loaded)), end="")
    else:
        print(text.terminal(loaded, sections.for_the_gate(loaded), colour=text.wants_colour()), end="")
    raise typer.Exit(loaded.exit_code)


def _gate_from_flags(**flags: Any) -> "Gate":
    from pydantic import ValidationError

    from coder_eval.spec.gate import Gate

    given = {key: value for key, value in flags.items() if value is not None}
    try:
        return Gate.model_validate(given)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = str(first_error["loc"][0])
        flag = "--" + key.replace("_", "-")
        expected = "at least 1" if key == "min_scored" else "a share between 0 and 1, such as 0.8"
        raise BadInput(f"{flag} must be {expected}, not {flags[key]}") from None
