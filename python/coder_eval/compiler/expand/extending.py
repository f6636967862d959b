"""`extend`: the plan of an earlier run, with more repeats of some of its tasks."""

from collections.abc import Collection, Sequence

from attrs import evolve

from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.expand.trials import make_trials
from coder_eval.compiler.request import Request
from coder_eval.errors import BadInput
from coder_eval.plan import Cell, Plan
from coder_eval.rundir import RunDir


def extended_plan(run: RunDir, repeats: int, tasks: Sequence[str], variants: Sequence[str]) -> Plan:
    """The run's own trials, and `repeats` trials of each named task and variant. No names select all of them."""
    plan = run.plan
    if run.execution.shard or run.execution.replay:
        raise BadInput(f"{run.path} is a shard or a replay; only a whole run that asked a model can be extended")
    task_ids = {cell.task_id for cell in plan.cells} | {cell.suite_id for cell in plan.cells if cell.suite_id}
    _check_names("task", tasks, task_ids)
    _check_names("variant", variants, [variant.variant_id for variant in plan.variants])

    def is_named(cell: Cell) -> bool:
        if variants and cell.variant_id not in variants:
            return False
        return not tasks or cell.task_id in tasks or cell.suite_id in tasks

    cells = []
    for cell in plan.cells:
        if is_named(cell):
            cell = evolve(cell, repeats=max(cell.repeats, repeats))
        cells.append(cell)

    # The trials that a run did not need stay out, unless they are asked for now.
    earlier = {trial.name for trial in run.trials}
    trials = []
    for trial in make_trials(cells, Request(env={}), plan.seed):
        if trial.name in earlier or (trial.repeat < repeats and is_named(trial.cell)):
            trials.append(trial)
    if len(trials) == len(earlier):
        raise BadInput(f"these tasks have {repeats} repeats already; --repeats counts the earlier ones too")
    return evolve(plan, cells=tuple(cells), trials=tuple(trials), until_decided=False, extends=run.path.name)


def _check_names(kind: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise BadInput(f"the run has no {kind} `{name}`; {suggest(name, known)}")
