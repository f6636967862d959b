"""What a run saved by stopping once it was decided."""

from collections.abc import Mapping, Sequence

from attrs import frozen

from coder_eval.reports.analysis.rates import Tallies, VariantStatistics
from coder_eval.reports.trials import known_sum
from coder_eval.rundir import RunDir


@frozen(kw_only=True)
class Savings:
    trials: int
    """The trials that were not needed."""
    planned_trials: int
    cost_usd: float | None
    """An estimate of what their agents would have cost, from the trials of the same task and variant that did run."""
    seconds: float | None


def savings_of(
    runs: Sequence[RunDir], tallies: Mapping[str, Tallies], variants: Mapping[str, VariantStatistics]
) -> Savings | None:
    """None unless there is one run, and it left some trials out because it had its verdict."""
    if len(runs) > 1 or runs[0].execution.stop_reason or not runs[0].execution.not_needed:
        return None
    plan = runs[0].plan
    not_needed = set(runs[0].execution.not_needed)
    costs = []
    seconds = []
    for trial in plan.trials:
        name = trial.cell.variant_id
        if trial.name not in not_needed or name not in variants:
            continue
        tally = tallies[name].get(trial.cell.task_id)
        if tally and tally.scored:
            costs.append(tally.cost)
            seconds.append(tally.seconds)
        else:
            costs.append(variants[name].mean_cost_usd)
            seconds.append(variants[name].mean_seconds)
    return Savings(
        trials=len(not_needed),
        planned_trials=len(plan.trials),
        cost_usd=known_sum(costs),
        seconds=known_sum(seconds),
    )
