"""The Python API: compile a plan, run it, and load results.

plan = compile(Request(tasks=["tasks"], experiment="experiments/nightly.yaml"))
report = run(plan, Options(max_parallel=8))
print(report.headline)
"""

import warnings

from coder_eval.compiler import CompileError, Request, compile_plan
from coder_eval.errors import BadInput
from coder_eval.executor.observer import Observer
from coder_eval.executor.options import Options
from coder_eval.executor.run import INTERRUPTED, execute
from coder_eval.plan import Plan
from coder_eval.records import Status, TrialResult
from coder_eval.reports import Report, load, render, write_reports

__all__ = [
    "BadInput",
    "CompileError",
    "Observer",
    "Options",
    "Plan",
    "Report",
    "Request",
    "Status",
    "TrialResult",
    "compile",
    "load",
    "render",
    "run",
]


def compile(request: Request) -> Plan:
    """Raises `CompileError`, which holds every diagnostic. The compiler's warnings become Python's."""
    compiled = compile_plan(request)
    for warning in compiled.warnings:
        warnings.warn(str(warning), stacklevel=2)
    return compiled.plan


def run(plan: Plan, options: Options | None = None, observer: Observer | None = None) -> Report:
    """Runs the plan and writes its reports. It blocks, so from async code or a notebook, call it in a thread."""
    finished = execute(plan, options or Options(), observer)
    report = write_reports(finished)
    if finished.execution.stop_reason == INTERRUPTED:
        raise KeyboardInterrupt
    return report
