"""`import`, `export` and `harbor reward`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from coder_eval.cli.compiling import CompileFlags, plan_from
from coder_eval.cli.flags import with_flags

commands = typer.Typer()
harbor = typer.Typer(help="Commands for use inside Harbor.", no_args_is_help=True)
commands.add_typer(harbor, name="harbor")

Output = Annotated[Path, Option("-o", "--output", help="A folder that is empty or does not exist.")]
Format = Annotated[Literal["harbor"], Option("--format", help="The only format.")]


@commands.command("import")
def import_(
    sources: Annotated[list[Path], Argument(help="Harbor task folders, or folders of them.", exists=True)],
    output: Output,
    format: Format = "harbor",
) -> None:
    """Write Harbor tasks out as task files."""
    from coder_eval.harbor.importing import import_tasks

    print(*import_tasks(sources, output), sep="\n")


@commands.command()
@with_flags
def export(tasks: CompileFlags, output: Output, format: Format = "harbor") -> None:
    """Write tasks, under each variant of an experiment, as Harbor task folders."""
    import anyio

    from coder_eval.harbor.exporting import export_plan

    written = anyio.run(export_plan, plan_from(tasks, graded=True), output, lambda text: print(text, file=sys.stderr))
    print(*written, sep="\n")


@harbor.command()
def reward(
    run_dir: Annotated[Path, Argument(help="A trial's folder, or a run of one trial.")],
    out: Annotated[Path, Option(help="The reward file to write.")],
    verdict: Annotated[bool, Option("--verdict", help="Also write `passed`, as 1 or 0.")] = False,
) -> None:
    """Write a trial's weighted score as a Harbor reward. A trial that is unscored gives no file, and exit 1."""
    import json

    from coder_eval.errors import BadInput
    from coder_eval.rundir import RESULT, RunDir, read_result

    out.unlink(missing_ok=True)
    if not (run_dir / RESULT).is_file():
        run = RunDir.open(run_dir)
        if len(run.trials) != 1:
            raise BadInput(f"{run_dir} has {len(run.trials)} trials; name the folder of one")
        run_dir = run.trials[0].folders(run.path)[0]
    result = read_result(run_dir, transcript=False)
    if not result or result.final_status.category in ("error", "ungraded"):
        cause = f"{result.final_status} {result.error_message or ''}" if result else "it did not finish"
        print(f"no reward, as the trial is unscored: {cause}", file=sys.stderr)
        raise typer.Exit(1)
    passed = {"passed": int(result.final_status.category == "succeeded")} if verdict else {}
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps({"reward": result.weighted_score or 0.0, **passed}) + "\n")
