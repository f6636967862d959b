"""`import`, `export` and `harbor reward`."""

import sys
from pathlib import Path
from typing import Annotated, Literal, NoReturn

import typer
from typer import Argument, Option

from coder_eval.cli.compiling import CompileFlags, plan_from
from coder_eval.cli.flags import with_flags
from coder_eval.errors import BadInput

commands = typer.Typer()
harbor = typer.Typer(help="Commands for use inside Harbor.", no_args_is_help=True)
commands.add_typer(harbor, name="harbor")

OutputFolder = Annotated[Path, Option("-o", "--output", help="A folder that is empty or does not exist.")]
TaskFormat = Annotated[Literal["harbor"], Option("--format", help="Harbor is the only format.")]


@commands.command("import")
def import_(
    sources: Annotated[list[Path], Argument(help="Harbor tasks, or skills and plugins with evals.", exists=True)],
    output: OutputFolder,
    format: TaskFormat = "harbor",
) -> None:
    """Convert Harbor tasks, or a skill's own evals, into task files."""
    from coder_eval.compiler.load.skill_evals.importing import import_evals
    from coder_eval.compiler.load.skill_evals.search import find_sources
    from coder_eval.harbor.importing import import_tasks

    evals = [find_sources(str(source.resolve())) for source in sources]
    if all(evals):
        files = import_evals([found for of_source in evals for found in of_source], output)
    elif any(evals):
        odd_one = sources[evals.index([])]
        raise BadInput(f"the other paths hold a skill's evals, and {odd_one} does not; import it by itself")
    else:
        files = import_tasks(sources, output)
    for file in files:
        print(file)


@commands.command()
@with_flags
def export(tasks: CompileFlags, output: OutputFolder, format: TaskFormat = "harbor") -> None:
    """Convert tasks into Harbor task folders, one for each task and variant."""
    import anyio

    from coder_eval.harbor.exporting import export_plan

    plan = plan_from(tasks, graded=True)
    for folder in anyio.run(export_plan, plan, output, _warn):
        print(folder)


def _warn(text: str) -> None:
    print(text, file=sys.stderr)


@harbor.command()
def reward(
    run_dir: Annotated[Path, Argument(help="A trial's folder, or a run of one trial.")],
    out: Annotated[Path, Option(help="The reward file to write.")],
    verdict: Annotated[bool, Option("--verdict", help="Also write `passed`, as 1 or 0.")] = False,
) -> None:
    """Write a trial's weighted score as a Harbor reward. For an unscored trial, write nothing and exit with 1."""
    import json

    from coder_eval.rundir import read_result

    out.unlink(missing_ok=True)
    result = read_result(_trial_folder(run_dir), transcript=False)
    if not result:
        _exit_unscored("it did not finish")
    status = result.final_status
    if status.category in ("error", "ungraded"):
        _exit_unscored(f"{status} {result.error_message or ''}")

    rewards = {"reward": result.weighted_score or 0.0}
    if verdict:
        rewards["passed"] = int(status.category == "succeeded")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(rewards) + "\n")


def _trial_folder(path: Path) -> Path:
    """The path itself if it is a trial's folder, and otherwise the folder of its run's only trial."""
    from coder_eval.rundir import RESULT, RunDir

    if (path / RESULT).is_file():
        return path
    run = RunDir.open(path)
    if len(run.trials) != 1:
        raise BadInput(f"{path} has {len(run.trials)} trials; name the folder of one")
    logging_dir, _ = run.trials[0].folders(run.path)
    return logging_dir


def _exit_unscored(cause: str) -> NoReturn:
    _warn(f"no reward was written, because the trial is unscored: {cause}")
    raise typer.Exit(1)
