"""What `compile` and `plan` say about a plan's size."""

from collections import Counter

from coder_eval.compiler.diagnostics.wording import printable
from coder_eval.plan import Plan
from coder_eval.text import counted


def summary(plan: Plan) -> str:
    """Such as "2 tasks × 1 variant × 2 repeats = 4 trials"."""
    if plan.against and not plan.cells:
        return printable(f"nothing to compare: no task differs from {plan.against.name}")
    task_ids = {cell.task_id for cell in plan.cells}
    tasks = counted(len(task_ids), "task")
    variants = counted(len(plan.variants), "variant")
    trials = counted(len(plan.trials), "trial")
    text = f"{tasks} × {variants} × {_repeats(plan)} = {trials}"
    if len(plan.cells) < len(task_ids) * len(plan.variants):
        text = f"{tasks}, each under some or all of {variants}, with {_repeats(plan)}: {trials}"
    if plan.until_decided:
        text += " at most, until decided"
    if plan.against and plan.against.unchanged_tasks:
        unchanged = counted(plan.against.unchanged_tasks, "task")
        text += printable(f"; leaving out {unchanged} with no difference from {plan.against.name}")
    invalid = sum(task.invalid for task in plan.skipped)
    if len(plan.skipped) > invalid:
        skipped = counted(len(plan.skipped) - invalid, "task")
        text += f"; {skipped} with `skip: true` left out"
    if invalid:
        text += f"; {counted(invalid, 'invalid task')} left out"
    return text


def _repeats(plan: Plan) -> str:
    counts = {cell.repeats for cell in plan.cells}
    if len(counts) == 1:
        return counted(counts.pop(), "repeat")
    return f"{min(counts)}–{max(counts)} repeats"


def overview(plan: Plan) -> str:
    """A line for each variant, which says how many of its trials each agent runs."""
    trials_by_agent: dict[str, Counter[str]] = {}
    for variant in plan.variants:
        trials_by_agent[variant.variant_id] = Counter()
    for cell in plan.cells:
        agent = cell.agent_type
        if cell.model:
            agent += f" ({cell.model})"
        trials_by_agent[cell.variant_id][agent] += cell.repeats

    width = max(map(len, trials_by_agent))
    lines = []
    for variant_id, counts in trials_by_agent.items():
        shares = [f"{counted(count, 'trial')} on {agent}" for agent, count in counts.items()]
        lines.append(f"{variant_id:{width}}  {', '.join(shares) or 'no trials'}")
    return printable("\n".join(lines))
