"""`compile`, `plan`, `explain`, `diff` and `init`."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from coder_eval.cli.flags import with_flags
from coder_eval.errors import BadInput
from coder_eval.memory import gc_exempt
from coder_eval.text import counted

if TYPE_CHECKING:
    from coder_eval.compiler import Request
    from coder_eval.compiler.diagnostics.diagnostic import Diagnostic
    from coder_eval.plan import Plan

commands = typer.Typer()


class DiagnosticFormat(StrEnum):
    text = "text"
    json = "json"
    github = "github"


def _as_share(margin: float | None) -> float | None:
    """Reports speak of points and experiment files of shares, so the flag takes either."""
    if margin is None:
        return None
    if not 0 < margin < 100:
        raise BadInput(f"--margin takes points, such as 5, or a share, such as 0.05, and not {margin:g}")
    return margin / 100 if margin >= 1 else margin


UntilDecided = Annotated[
    bool | None, Option(help="Run in rounds, and stop once the verdict is known. --repeats is then the upper limit.")
]
Margin = Annotated[
    float | None,
    Option(callback=_as_share, metavar="POINTS", help="Variants that differ by less count as the same. By default 10."),
]


@dataclass(frozen=True)
class CompileFlags:
    """Every flag that changes a plan."""

    tasks: Annotated[
        list[str] | None,
        Argument(
            help="Task files, globs, folders, or a skill with evals. By default the experiment's tasks, or ./tasks."
        ),
    ] = None
    experiment: Annotated[
        Path | None, Option("--experiment", "-e", help="The experiment file, which lists the variants to compare.")
    ] = None
    overrides: Annotated[
        list[str] | None,
        Option("--set", "-D", metavar="PATH=VALUE", help="Override a setting, such as run_limits.max_turns=30."),
    ] = None
    model: Annotated[str | None, Option("--model", "-m", help="The agent's model. Short for -D agent.model.")] = None
    agent_type: Annotated[
        str | None, Option("--type", "-T", help="The agent, such as codex. Short for -D agent.type.")
    ] = None
    driver: Annotated[str | None, Option(help="The sandbox: tempdir or docker. Short for -D sandbox.driver.")] = None
    against: Annotated[
        str | None, Option(metavar="REF", help="Compare your skills and prompts with those of this git revision.")
    ] = None
    repeats: Annotated[int | None, Option(min=1, max=99, help="How often to run each task under each variant.")] = None
    until_decided: UntilDecided = None
    margin: Margin = None
    tags: Annotated[
        list[str] | None,
        Option("--tags", "-t", metavar="A,B", help="Use only the tasks that have one of these tags."),
    ] = None
    exclude_tags: Annotated[
        list[str] | None, Option(metavar="A,B", help="Leave out the tasks that have one of these tags.")
    ] = None
    include_skipped: Annotated[bool, Option("--include-skipped", help="Also use the tasks that say skip: true.")] = (
        False
    )
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Leave out each task that has a mistake, list it, and keep the rest.")
    ] = False
    sample: Annotated[int | None, Option(min=1, help="Use this many random rows of each dataset.")] = None
    sample_per_stratum: Annotated[
        int | None, Option(min=1, help="Use this many random rows for each value of a dataset's stratify_field.")
    ] = None
    seed: Annotated[
        int | None, Option(min=0, max=2**63 - 1, help="The random seed for sampling and for the order of trials.")
    ] = None
    logging_dir: Annotated[
        str | None,
        Option(help="Where each trial's results go. It may use ${run_dir}, ${variant}, ${task} and ${repeat}."),
    ] = None
    artifacts_dir: Annotated[
        str | None, Option(help="Where each trial's workspace is kept. It takes the same placeholders.")
    ] = None
    diagnostics: Annotated[
        DiagnosticFormat,
        Option(help="Print mistakes as text on stderr, or as JSON lines or GitHub annotations on stdout."),
    ] = DiagnosticFormat.text


def plan_from(flags: CompileFlags, *, graded: bool) -> "Plan":
    """Compiles a plan and prints the diagnostics. Exits with 2 if any of them is an error."""
    with gc_exempt():
        return _compile(flags, graded)


def _compile(flags: CompileFlags, graded: bool) -> "Plan":
    from coder_eval.compiler import CompileError, compile_plan

    try:
        plan, warnings = compile_plan(_request(flags, graded))
    except CompileError as error:
        _print_diagnostics(error.diagnostics, flags.diagnostics)
        errors = [diagnostic for diagnostic in error.diagnostics if diagnostic.severity == "error"]
        print(f"{counted(len(errors), 'error')}; nothing ran", file=sys.stderr)
        raise typer.Exit(2) from None
    _print_diagnostics(warnings, flags.diagnostics)
    if plan.has_skill_evals:
        _print_first_forecast(plan)
    return plan


def _print_first_forecast(plan: "Plan") -> None:
    """The user did not choose the size of a plan for a skill's evals, so its likely cost is always shown."""
    from coder_eval.compiler.views.first_forecast import first_forecast

    forecast = first_forecast(plan)
    if forecast:
        print(forecast, file=sys.stderr)


def _request(flags: CompileFlags, graded: bool) -> "Request":
    from coder_eval.compiler import Request

    # A flag that was not given leaves the request's own default.
    fields = {name: value for name, value in vars(flags).items() if value is not None}
    del fields["diagnostics"]
    fields["tags"] = _split_at_commas(flags.tags)
    fields["exclude_tags"] = _split_at_commas(flags.exclude_tags)
    return Request(**fields, graded=graded)


def _split_at_commas(values: list[str] | None) -> list[str]:
    names = []
    for value in values or ():
        for name in value.split(","):
            if name.strip():
                names.append(name.strip())
    return names


def _print_diagnostics(diagnostics: Sequence["Diagnostic"], format: DiagnosticFormat) -> None:
    from coder_eval.compiler.diagnostics.formats import FORMATS

    if not diagnostics:
        return
    rendered = FORMATS[format](diagnostics)
    if format is DiagnosticFormat.text:
        print(rendered + "\n", file=sys.stderr)
    else:
        print(rendered)


def _print_summary(flags: CompileFlags, lines: list[str]) -> None:
    # JSON diagnostics have stdout to themselves.
    file = sys.stderr if flags.diagnostics is DiagnosticFormat.json else sys.stdout
    for line in lines:
        print(line, file=file)


@commands.command("compile")
@with_flags
def compile_(
    flags: CompileFlags,
    output: Annotated[Path, Option("--output", "-o", help="Where to write the plan.")] = Path("plan.json"),
    forecast: Annotated[
        Path | None, Option(metavar="RUN", help="Estimate cost and time from this earlier run.")
    ] = None,
) -> None:
    """Check tasks and an experiment, and write a plan for `exec` to run."""
    with gc_exempt():
        from coder_eval.compiler.views.summary import summary

    if output.is_dir() or output.suffix.lower() in (".yaml", ".yml"):
        raise BadInput(f"-o would overwrite {output}; name a file for the plan, such as plan.json")
    plan = plan_from(flags, graded=True)
    lines = [f"{summary(plan)}; wrote {output}"]
    if forecast:
        lines.append(_forecast(plan, forecast))
    output.parent.mkdir(parents=True, exist_ok=True)
    plan.write(output)
    _print_summary(flags, lines)


def _forecast(plan: "Plan", run: Path) -> str:
    from coder_eval.compiler.views.forecast import forecast
    from coder_eval.rundir import RunDir

    return forecast(plan, RunDir.open(run))


@commands.command("plan")
@with_flags
def plan_(flags: CompileFlags) -> None:
    """Check tasks and an experiment, and show what would run, without running it."""
    with gc_exempt():
        from coder_eval.compiler.views.summary import overview, summary

    plan = plan_from(flags, graded=False)
    _print_summary(flags, [overview(plan), summary(plan)])


def _read_plan(path: Path) -> "Plan":
    from coder_eval.plan import Plan

    if path.is_dir():
        return Plan.read(path / "plan.json")
    return Plan.read(path)


@commands.command()
def explain(
    plan: Annotated[Path, Argument(help="A plan, or a run directory.")],
    task: Annotated[str | None, Option(help="Show only this task. Give an id or a glob.")] = None,
    variant: Annotated[str | None, Option(help="Show only this variant. Give an id or a glob.")] = None,
    json: Annotated[
        bool, Option("--json", help="Print a JSON line for each task and variant, with the default values too.")
    ] = False,
) -> None:
    """Show each task's final settings in a plan, and where each one was set."""
    from coder_eval.compiler.views.explain import as_json, as_text, select

    render = as_json if json else as_text
    loaded = _read_plan(plan)
    for cell in select(loaded, task, variant):
        print(render(loaded, cell))


@commands.command()
def diff(
    before: Annotated[Path, Argument(help="The earlier plan or run directory.")],
    after: Annotated[Path, Argument(help="The later plan or run directory.")],
    json: Annotated[bool, Option("--json", help="Print a JSON line for each task and variant.")] = False,
) -> None:
    """Show what changed between two plans, and which trials would be kept, regraded or rerun."""
    from coder_eval.compiler.views.diff import as_json, as_text, compare

    render = as_json if json else as_text
    changes = list(compare(_read_plan(before), _read_plan(after)))
    print(render(changes))


@commands.command()
def init(folder: Annotated[Path, Argument(help="The folder to write the project in.")] = Path()) -> None:
    """Write a starter project that runs at once, with no API key."""
    starter = Path(__file__).parent.parent / "compiler" / "starter"
    sources = {}
    for source in sorted(starter.rglob("*")):
        if source.is_file():
            sources[folder / source.relative_to(starter)] = source
    for target in sources:
        if target.exists():
            raise BadInput(f"{target} exists already, and nothing was written; name another folder")

    for target, source in sources.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())
        print(f"wrote {target}")
    gitignore = folder / ".gitignore"
    if not gitignore.exists():
        gitignore.write_text("runs/\nplan.json\n.env\n")
        print(f"wrote {gitignore}")

    _suggest_run("Run it now, with scripted agents", folder / "experiments/scripted.yaml")
    _suggest_run("Then with Claude Code", folder / "experiments/claude.yaml")


def _suggest_run(title: str, experiment: Path) -> None:
    print(f"\n{title}:")
    print(f"  coder-eval run -e {shlex.quote(str(experiment))}")
