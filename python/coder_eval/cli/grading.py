"""`evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from coder_eval.cli.compiling import CompileFlags, plan_from
from coder_eval.cli.running import BackendFlag, Parallel, Verbose, conclude
from coder_eval.errors import BadInput

commands = typer.Typer()


@commands.command()
def evaluate(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="[TASKS]... FOLDER",
            help="What to grade: a run, one of its trials or a plain folder. Task files may come before it.",
        ),
    ],
    experiment: Annotated[
        Path | None, Option("-e", "--experiment", help="The experiment file. By default the one that the run used.")
    ] = None,
    workspace: Annotated[Path | None, Option(help="For one trial: grade this folder as its workspace.")] = None,
    force: Annotated[bool, Option("--force", help="Also grade trials whose workspace was only partly kept.")] = False,
    in_place: Annotated[
        bool, Option("--in-place/--copy", help="For a plain folder: grade the folder itself, or a copy.")
    ] = False,
    preserve: Annotated[
        bool, Option("-p/-P", "--preserve/--no-preserve", help="For a plain folder: keep the copy afterwards.")
    ] = True,
    run_dir: Annotated[Path | None, Option(help="For a plain folder: where the result goes.")] = None,
    trajectory: Annotated[
        Path | None, Option(help="For a plain folder: an ATIF file with the agent's tool calls.")
    ] = None,
    format: Annotated[Literal["harbor"] | None, Option(hidden=True)] = None,
    allow_recorded_commands: Annotated[
        bool, Option("--allow-recorded-commands", help="Let the criteria stored in the run act outside the sandbox.")
    ] = False,
    allow_host_grading: Annotated[bool, Option("--allow-host-grading", hidden=True)] = False,
    max_parallel: Parallel = None,
    max_usd: Annotated[float | None, Option(min=0, help="The most that judges may spend, in dollars.")] = None,
    backend: BackendFlag = None,
    junit_xml: Annotated[Path | None, Option(help="Also write a JUnit report to this file.")] = None,
    verbose: Verbose = False,
) -> None:
    """Grade a run, a trial or a folder, without running an agent.

    If you name TASKS, their current criteria are used. Otherwise the criteria that the run stored are used.
    """
    from coder_eval.cli.progress import Progress
    from coder_eval.executor.evaluate import RegradeOptions, evaluate_folder, evaluate_run
    from coder_eval.executor.options import Options
    from coder_eval.rundir import EXECUTION, RESULT

    *tasks, last = paths
    folder = Path(last)
    is_recorded = (folder / EXECUTION).is_file() or (folder / RESULT).is_file()
    if is_recorded and (run_dir or trajectory):
        raise BadInput("--run-dir and --trajectory are for a plain folder; a run is graded where it is")
    plan = None
    if tasks:
        if is_recorded and not experiment:
            experiment = _experiment_of_the_run(folder)
        plan = plan_from(CompileFlags(tasks=tasks, experiment=experiment), graded=True)
    options = Options(
        run_dir=run_dir,
        max_parallel=max_parallel,
        max_usd=max_usd,
        backend=backend,
        preservation="MOVE_ON_WRITE" if preserve else "NONE",
    )

    trial = None
    with Progress(verbose=verbose) as progress:
        if is_recorded:
            regrade = RegradeOptions(
                edited=plan, workspace=workspace, force=force, trust_recorded=allow_recorded_commands
            )
            done, trial = evaluate_run(folder, regrade, options, progress)
        elif plan:
            from coder_eval.harbor.atif import read_trajectory

            iterations = read_trajectory(trajectory) if trajectory else ()
            done = evaluate_folder(plan, folder, options, progress, in_place=in_place, iterations=iterations)
        else:
            remedy = "to grade a plain folder, name a task file before it"
            raise BadInput(f"{folder} is neither a run nor a trial; {remedy}")

    exit_code = None
    result = done.result(trial, transcript=False) if trial else None
    if done.execution.stop_reason:
        exit_code = 1
    elif result:
        exit_code = 0 if result.final_status.category == "succeeded" else 1
    conclude(done, junit_xml, exit_code=exit_code)


def _experiment_of_the_run(folder: Path) -> Path | None:
    """The run's experiment may hold grading settings, which compiling the tasks without it would drop."""
    from coder_eval.executor.evaluate import run_dir_around
    from coder_eval.rundir import RunDir

    run = RunDir.open(run_dir_around(folder))
    if not run.plan.experiment_path:
        return None
    path = Path(run.plan.locate(run.plan.experiment_path))
    # A run directory may be a download, so it cannot bring an experiment of its own.
    is_the_users = path.is_relative_to(Path.cwd()) and not path.is_relative_to(run.path)
    return path if is_the_users and path.is_file() else None
