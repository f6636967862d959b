"""`run`, `exec` and `execute`."""

import re
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from coder_eval.cli.compiling import CompileFlags, Margin, UntilDecided, plan_from
from coder_eval.cli.flags import with_flags
from coder_eval.errors import BadInput
from coder_eval.memory import gc_exempt

if TYPE_CHECKING:
    from coder_eval.executor.options import Options
    from coder_eval.plan import Plan
    from coder_eval.rundir import RunDir

commands = typer.Typer()

Parallel = Annotated[
    int | None,
    Option(
        "-j", "--max-parallel", min=1, metavar="N", help="How many trials run at once. The default suits the machine."
    ),
]
BackendFlag = Annotated[
    Literal["direct", "bedrock", "vertex", "foundry", "litellm"] | None,
    Option("-b", "--backend", help="The service through which Claude models are reached."),
]
Verbose = Annotated[bool, Option("-v", "--verbose", help="Show each criterion as its trial ends.")]


@dataclass
class ExecFlags:
    """Every flag that leaves the plan as it is."""

    run_dir: Annotated[Path | None, Option(help="Where results go. By default a new folder in runs/.")] = None
    max_parallel: Parallel = None
    model_limit: Annotated[
        list[str] | None, Option(metavar="MODEL=N", help="How many trials of this model run at once.")
    ] = None
    resume: Annotated[bool, Option("--resume", help="Finish the run in --run-dir.")] = False
    reuse: Annotated[Path | None, Option(metavar="RUN", help="Take unchanged trials from this earlier run.")] = None
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Split the tasks into N parts, and run part I, such as 1/4.")
    ] = None
    max_usd: Annotated[float | None, Option(min=0, help="The most that the whole run may spend, in dollars.")] = None
    backend: BackendFlag = None
    preservation_mode: Annotated[
        Literal["NONE", "MOVE_ON_WRITE", "DIRECT_WRITE"],
        Option(case_sensitive=False, help="Delete each workspace, move it to artifacts/ afterwards, or work there."),
    ] = "MOVE_ON_WRITE"
    workspace_dir: Annotated[Path | None, Option(help="Use this folder as the workspace of a single trial.")] = None
    gateway: Annotated[bool, Option(help="Keep API keys out of the sandbox, and count every request.")] = True
    record: Annotated[bool, Option("--record", help="Store the model's replies, for --replay.")] = False
    replay: Annotated[
        Path | None, Option(metavar="RUN", help="Take the model's replies from this recorded run, at no cost.")
    ] = None
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run the trials on this Ray cluster.")] = None
    format: Annotated[
        Literal["harbor"] | None, Option(help="Also write a trajectory.json for Harbor in each trial.")
    ] = None
    junit_xml: Annotated[Path | None, Option(help="Also write a JUnit report to this file.")] = None
    stream: Annotated[
        Literal["full", "minimal"] | None,
        Option("-s", "--stream", help="Show the agents' messages and tool calls as they happen."),
    ] = None
    verbose: Verbose = False
    log_file: Annotated[Path | None, Option(help="Also append the progress lines to this file.")] = None
    # Grading is confined, so there is nothing to allow; upstream's scripts pass it all the same.
    allow_host_grading: Annotated[bool, Option("--allow-host-grading", hidden=True)] = False

    def options(self, *, graded: bool) -> "Options":
        from coder_eval.executor.options import Options

        return Options(
            run_dir=self.run_dir,
            max_parallel=self.max_parallel,
            model_limits=dict(map(_parse_model_limit, self.model_limit or ())),
            resume=self.resume,
            reuse=self.reuse,
            shard=_parse_shard(self.shard) if self.shard else None,
            max_usd=self.max_usd,
            backend=self.backend,
            preservation=self.preservation_mode,
            workspace_dir=self.workspace_dir,
            graded=graded,
            trajectories=self.format == "harbor",
            gateway=self.gateway,
            record=self.record,
            replay=self.replay,
            ray=self.ray,
        )


def _parse_model_limit(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)=([1-9]\d*)", text)
    if not match:
        raise BadInput(f"--model-limit takes MODEL=N, not `{text}`")
    return match[1], int(match[2])


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d*)/([1-9]\d*)", text)
    if not match:
        raise BadInput(f"--shard takes I/N, such as 1/4, not `{text}`")
    index = int(match[1])
    count = int(match[2])
    if index > count:
        raise BadInput(f"--shard {text}: there are only {count} parts")
    return index, count


@commands.command()
@with_flags
def run(tasks: CompileFlags, flags: ExecFlags) -> None:
    """Run tasks, grade them, and compare the variants."""
    _run(plan_from(tasks, graded=True), flags)


@commands.command("exec")
@with_flags
def exec_(
    plan: Annotated[Path, typer.Argument(help="A plan from `compile`.")],
    flags: ExecFlags,
    until_decided: UntilDecided = None,
    margin: Margin = None,
) -> None:
    """Run a plan that `compile` wrote."""
    from attrs import evolve

    from coder_eval.plan import Plan

    if plan.is_dir():
        raise BadInput(f"{plan} is a folder; `exec` takes a plan, such as a run's plan.json, and `run` takes tasks")
    compiled = Plan.read(plan)
    if until_decided is not None:
        compiled = evolve(compiled, until_decided=until_decided)
    if margin is not None:
        compiled = evolve(compiled, margin=margin)
    _run(compiled, flags, plan_file=plan)


@commands.command()
@with_flags
def execute(tasks: CompileFlags, flags: ExecFlags) -> None:
    """Run tasks without grading them."""
    _run(plan_from(tasks, graded=False), flags, graded=False)


@commands.command()
@with_flags
def extend(
    run: Annotated[Path, typer.Argument(help="A run that is undecided, such as runs/latest.")],
    repeats: Annotated[int, Option(min=1, max=99, help="The total number of repeats, the earlier ones included.")],
    flags: ExecFlags,
    task: Annotated[list[str] | None, Option(help="Repeat only this task or dataset. Give it again for more.")] = None,
    variant: Annotated[list[str] | None, Option(help="Repeat only this variant. Give it again for more.")] = None,
) -> None:
    """Add repeats to a run. The result is a new run that reuses the earlier trials."""
    from coder_eval.compiler.expand.extending import extended_plan
    from coder_eval.rundir import RunDir

    if flags.reuse or flags.shard or flags.replay:
        raise BadInput("`extend` reuses the run that it is given, and takes no --reuse, --shard or --replay")
    earlier = RunDir.open(run)
    is_own_run = flags.run_dir is not None and flags.run_dir.resolve() == earlier.path
    if flags.resume and is_own_run and earlier.plan.extends and earlier.execution.reuse:
        # By the time of a resume, `runs/latest` leads to the new run itself.
        earlier = RunDir.open(earlier.path / earlier.execution.reuse)
    plan = extended_plan(earlier, repeats, task or (), variant or ())
    _run(plan, replace(flags, reuse=earlier.path), graded=earlier.execution.graded)


def _run(plan: "Plan", flags: ExecFlags, *, graded: bool = True, plan_file: Path | None = None) -> None:
    with gc_exempt():
        from coder_eval.cli.progress import Progress
        from coder_eval.executor.machine.overlays import allow_overlays
        from coder_eval.executor.run import execute

    if not flags.ray:
        allow_overlays(plan)
    with Progress(stream=flags.stream, verbose=flags.verbose, log_file=flags.log_file) as progress:
        finished = execute(plan, flags.options(graded=graded), progress, plan_file=plan_file)
    try:
        conclude(finished, flags.junit_xml)
    finally:
        # This comes last, or the summary would scroll it away.
        if finished.execution.stop_reason:
            print(f"To finish this run: {_resume_command(flags, finished.path)}", file=sys.stderr)


def _resume_command(flags: ExecFlags, run_dir: Path) -> str:
    arguments = ["coder-eval", *sys.argv[1:]]
    if not flags.resume:
        arguments.append("--resume")
    if not flags.run_dir:
        arguments += ["--run-dir", str(run_dir)]
    return shlex.join(arguments)


def conclude(finished: "RunDir", junit: Path | None = None, *, exit_code: int | None = None) -> None:
    """Writes the reports, prints the summary, and exits by the verdict."""
    with gc_exempt():
        from coder_eval.executor.run import INTERRUPTED
        from coder_eval.reports import print_summary, write_reports

    try:
        report = write_reports(finished, junit=junit)
        print_summary(report)
        code = report.exit_code if exit_code is None else exit_code
    except OSError as error:
        print(f"error: the trials' results are saved, but the reports are not: {error}", file=sys.stderr)
        code = 1
    raise typer.Exit(130 if finished.execution.stop_reason == INTERRUPTED else code)
