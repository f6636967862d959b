"""`audit`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coder_eval.cli.compiling import CompileFlags, plan_from
from coder_eval.cli.flags import with_flags
from coder_eval.cli.running import Parallel
from coder_eval.text import counted

if TYPE_CHECKING:
    from coder_eval.executor.audit import TaskAudit

commands = typer.Typer()


@commands.command()
@with_flags
def audit(
    tasks: CompileFlags,
    max_parallel: Parallel = None,
    run_dir: Annotated[Path | None, typer.Option(help="Keep the audit's trials in this folder.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line for each task.")] = False,
) -> None:
    """Check that the tasks are sound, without calling a model.

    A sound task passes with its reference solution, fails if the agent does nothing, and cannot be passed by cheating.
    The exit code is 1 if any task has a finding.
    """
    from attrs import asdict

    from coder_eval.cli.audit_progress import AuditProgress
    from coder_eval.executor import audit as auditor
    from coder_eval.executor.machine.overlays import allow_overlays
    from coder_eval.executor.options import Options
    from coder_eval.executor.run import INTERRUPTED
    from coder_eval.sandboxes.scratch import scratch_folder

    plan = plan_from(tasks, graded=True)
    allow_overlays(plan)
    with scratch_folder() as folder:
        options = Options(run_dir=run_dir or folder / "run", max_parallel=max_parallel)
        reports, stop_reason = auditor.audit(plan, options, AuditProgress())
    if stop_reason:
        print(f"error: the audit did not finish: {stop_reason}", file=sys.stderr)
        raise typer.Exit(130 if stop_reason == INTERRUPTED else 1)
    for report in reports:
        print(json.dumps(asdict(report)) if as_json else _described(report))
    unsound = sum(bool(report.findings) for report in reports)
    total = f"Found problems in {unsound:,} of {counted(len(reports), 'task')}."
    print(total, file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(1 if unsound else 0)


def _described(report: "TaskAudit") -> str:
    lines = [f"{'FAIL' if report.findings else 'ok  '} {report.task_id} ({report.task_path})"]
    for finding in report.findings:
        problem = finding.problem.replace("\n", "\n      ")
        lines.append(f"  {finding.check}: {problem}")
        lines.append(f"    remedy: {finding.remedy}")
    for note in report.not_audited:
        lines.append(f"  not audited: {note}")
    return "".join(char if char.isprintable() or char == "\n" else " " for char in "\n".join(lines))
