"""`compile`, `plan`, `explain`, `diff` and `init`."""

import gc
import shlex
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from coder_eval.cli.flags import with_flags
from coder_eval.errors import BadInput

if TYPE_CHECKING:
    from coder_eval.plan import Plan

commands = typer.Typer()


class DiagnosticFormat(StrEnum):
    text = "text"
    json = "json"
    github = "github"


@dataclass(frozen=True)
class CompileFlags:
    """Every flag that changes a plan."""

    tasks: Annotated[
        list[str] | None, Argument(help="Task files, globs or folders. By default the experiment's, or ./tasks.")
    ] = None
    experiment: Annotated[Path | None, Option("--experiment", "-e", help="The variants to compare.")] = None
    overrides: Annotated[
        list[str] | None,
        Option("--set", "-D", metavar="PATH=VALUE", help="Override a key, as run_limits.max_turns=30."),
    ] = None
    model: Annotated[str | None, Option("--model", "-m", help="Short for -D agent.model.")] = None
    agent_type: Annotated[str | None, Option("--type", "-T", help="Short for -D agent.type.")] = None
    driver: Annotated[str | None, Option(help="Short for -D sandbox.driver.")] = None
    repeats: Annotated[int | None, Option(min=1, max=99, help="Trials of each task and variant.")] = None
    tags: Annotated[list[str] | None, Option("--tags", "-t", metavar="A,B", help="Keep tasks with any of these.")] = (
        None
    )
    exclude_tags: Annotated[list[str] | None, Option(metavar="A,B", help="Drop tasks with any of these.")] = None
    include_skipped: Annotated[bool, Option("--include-skipped", help="Keep tasks that say skip: true.")] = False
    sample: Annotated[int | None, Option(min=1, help="Keep this many rows of each dataset.")] = None
    sample_per_stratum: Annotated[int | None, Option(min=1, help="Keep this many rows of each stratum.")] = None
    seed: Annotated[int | None, Option(min=0, max=2**63 - 1, help="Seeds sampling and the order of trials.")] = None
    logging_dir: Annotated[
        str | None, Option(help="Each trial's folder, from ${run_dir}, ${variant}, ${task} and ${repeat}.")
    ] = None
    artifacts_dir: Annotated[str | None, Option(help="Where each trial's workspace is kept, likewise.")] = None
    diagnostics: Annotated[
        DiagnosticFormat, Option(help="Mistakes as text on stderr, or as JSON lines or GitHub annotations on stdout.")
    ] = DiagnosticFormat.text


def plan_from(flags: CompileFlags, *, graded: bool) -> "Plan":
    """Prints the diagnostics, and exits 2 if any is an error."""
    # The modules and the plan live until the process ends, so no collection, not even the last, need look at them.
    gc.disable()
    try:
        return _compiled(flags, graded)
    finally:
        gc.freeze()
        gc.enable()


def _compiled(flags: CompileFlags, graded: bool) -> "Plan":
    from coder_eval.compiler import CompileError, Request, compile_plan
    from coder_eval.compiler.diagnostics.formats import FORMATS

    def names(lists: list[str] | None) -> list[str]:
        return [name.strip() for text in lists or () for name in text.split(",") if name.strip()]

    given = {name: value for name, value in vars(flags).items() if value is not None and name != "diagnostics"}
    given |= {"tags": names(flags.tags), "exclude_tags": names(flags.exclude_tags), "graded": graded}
    try:
        plan, found = compile_plan(Request(**given))
    except CompileError as error:
        plan, found = None, error.diagnostics
    as_text = flags.diagnostics is DiagnosticFormat.text
    if found:
        print(FORMATS[flags.diagnostics](found), end="\n\n" if as_text else "\n", file=sys.stderr if as_text else None)
    if plan is None:
        errors = sum(diagnostic.severity == "error" for diagnostic in found)
        print(f"{errors} error{'s' * (errors != 1)}; nothing ran", file=sys.stderr)
        raise typer.Exit(2)
    return plan


@commands.command("compile")
@with_flags
def compile_(
    flags: CompileFlags,
    output: Annotated[Path, Option("--output", "-o", help="Where to write the plan.")] = Path("plan.json"),
    forecast: Annotated[
        Path | None, Option(metavar="RUN", help="Estimate cost and time from this earlier run.")
    ] = None,
) -> None:
    """Check tasks and an experiment, and freeze them into a plan for exec."""
    from coder_eval.compiler.views.summary import summary

    if output.is_dir() or output.suffix.lower() in (".yaml", ".yml"):
        raise BadInput(f"-o names the plan's own file, such as plan.json, and would overwrite {output}")
    plan = plan_from(flags, graded=True)
    estimate = _forecast(plan, forecast) if forecast else []
    output.parent.mkdir(parents=True, exist_ok=True)
    plan.write(output)
    _tell(flags, f"{summary(plan)}; wrote {output}", *estimate)


def _forecast(plan: "Plan", run: Path) -> list[str]:
    from coder_eval.compiler.views.forecast import forecast
    from coder_eval.rundir import RunDir

    return [forecast(plan, RunDir.open(run))]


def _tell(flags: CompileFlags, *lines: str) -> None:
    """JSON diagnostics have stdout to themselves."""
    print(*lines, sep="\n", file=sys.stderr if flags.diagnostics is DiagnosticFormat.json else None)


@commands.command("plan")
@with_flags
def plan_(flags: CompileFlags) -> None:
    """Check tasks and an experiment, and say what would run. Writes nothing."""
    from coder_eval.compiler.views.summary import overview, summary

    plan = plan_from(flags, graded=False)
    _tell(flags, overview(plan), summary(plan))


def _read(path: Path) -> "Plan":
    from coder_eval.plan import Plan

    return Plan.read(path / "plan.json" if path.is_dir() else path)


@commands.command()
def explain(
    plan: Annotated[Path, Argument(help="A plan, or a run directory.")],
    task: Annotated[str | None, Option(help="Only this task: an id or a glob.")] = None,
    variant: Annotated[str | None, Option(help="Only this variant, likewise.")] = None,
    json: Annotated[bool, Option("--json", help="A JSON line for each task and variant, with defaults.")] = False,
) -> None:
    """Show each resolved value, and the layer that wrote it."""
    from coder_eval.compiler.views.explain import as_json, as_text, select

    loaded = _read(plan)
    for cell in select(loaded, task, variant):
        print((as_json if json else as_text)(loaded, cell))


@commands.command()
def diff(
    before: Annotated[Path, Argument(help="A plan, or a run directory.")],
    after: Annotated[Path, Argument(help="Another.")],
    json: Annotated[bool, Option("--json", help="A JSON line for each task and variant.")] = False,
) -> None:
    """Show what changed, and which results would be kept, regraded or rerun."""
    from coder_eval.compiler.views.diff import as_json, as_text, compare

    print((as_json if json else as_text)(list(compare(_read(before), _read(after)))))


@commands.command()
def init(folder: Annotated[Path, Argument(help="Where the project goes.")] = Path()) -> None:
    """Write a starter project that runs at once, with no key."""
    starter = Path(__file__).parent.parent / "compiler" / "starter"
    files = {folder / file.relative_to(starter): file for file in sorted(starter.rglob("*")) if file.is_file()}
    if taken := [str(path) for path in files if path.exists()]:
        raise BadInput(f"{taken[0]} exists already, and nothing was written; name another folder")
    for path, file in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.read_bytes())
        print(f"wrote {path}")
    if not (ignored := folder / ".gitignore").exists():
        ignored.write_text("runs/\nplan.json\n.env\n")
        print(f"wrote {ignored}")
    for name, what in (("scripted", "Run it now, with scripted agents"), ("claude", "Then with Claude Code")):
        print(f"\n{what}:\n  coder-eval run -e {shlex.quote(str(folder / 'experiments' / f'{name}.yaml'))}")
