"""`compile` and `plan`: a plan's size."""

from coder_eval.compiler.diagnostics.wording import printable
from coder_eval.plan import Plan


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def summary(plan: Plan) -> str:
    """The matrix's size."""
    tasks, repeats = {cell.task_id for cell in plan.cells}, {cell.repeats for cell in plan.cells}
    times = counted(max(repeats), "repeat") if len(repeats) == 1 else f"{min(repeats)}–{max(repeats)} repeats"
    size = f"{counted(len(tasks), 'task')} × {counted(len(plan.variants), 'variant')} × {times}"
    skipped = f"; {counted(len(plan.skipped), 'task')} with `skip: true` left out" if plan.skipped else ""
    return f"{size} = {counted(len(plan.trials), 'trial')}{skipped}"


def overview(plan: Plan) -> str:
    """A line for each variant: who runs it, and how often."""
    agents: dict[str, dict[str, int]] = {variant.variant_id: {} for variant in plan.variants}
    for cell in plan.cells:
        name = f"{cell.agent_type} ({cell.model})" if cell.model else cell.agent_type
        agents[cell.variant_id][name] = agents[cell.variant_id].get(name, 0) + cell.repeats
    width = max(map(len, agents))
    lines = (
        f"{variant:{width}}  " + ", ".join(f"{counted(n, 'trial')} on {name}" for name, n in trials.items())
        for variant, trials in agents.items()
    )
    return printable("\n".join(lines))
