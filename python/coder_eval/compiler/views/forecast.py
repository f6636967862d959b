"""`compile --forecast`: what a plan will cost and how long it will take, judged by an earlier run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from math import sqrt
from statistics import fmean, variance

from attrs import frozen

from coder_eval.errors import BadInput
from coder_eval.harnesses import STAND_INS
from coder_eval.plan import Cell, Plan
from coder_eval.providers.prices import Prices
from coder_eval.records import TrialResult, Usage
from coder_eval.rundir import RunDir

Sample = tuple[Cell, TrialResult]
Key = tuple[str | None, str | None]


@frozen
class Estimate:
    expected: float
    low: float
    high: float
    unknown: int
    """Trials that it leaves out, for lack of a figure."""


def _likenesses(cell: Cell) -> tuple[Key, ...]:
    """The earlier trials that a cell is judged by, nearest first."""
    return (cell.task_id, cell.variant_id), (cell.task_id, None), (None, cell.variant_id), (None, None)


def forecast(plan: Plan, run: RunDir) -> str:
    pools: dict[Key, list[Sample]] = defaultdict(list)
    for trial in run.trials:
        result = run.result(trial, transcript=False)
        if result and result.final_status.category != "error":
            for key in _likenesses(trial.cell):
                pools[key].append((trial.cell, result))
    if not pools:
        raise BadInput(f"{run.path} has no finished trial to forecast from; run a small sample first")
    demand: Counter[tuple[Key, str | None, bool]] = Counter()
    for cell in plan.cells:
        likeness = next(key for key in _likenesses(cell) if key in pools)
        demand[likeness, cell.model, cell.agent_type in STAND_INS] += cell.repeats
    prices = Prices(plan.prices)
    costs = [
        ([0.0 if idle else _cost(s, model, prices) for s in pools[key]], n) for (key, model, idle), n in demand.items()
    ]
    cost = _total([([value for value in values if value is not None], n) for values, n in costs])
    time = _total([([result.duration_seconds for _, result in pools[key]], n) for (key, *_), n in demand.items()])
    unseen = sum(n for ((task, _), *_), n in demand.items() if task is None)
    lanes = min(run.execution.max_parallel, len(plan.trials))
    lines = [
        f"forecast from {len(pools[None, None]):,} trials of {run.path.name}",
        f"  cost  {_range(cost, lambda usd: f'${usd:,.2f}') if cost.unknown < len(plan.trials) else 'unknown'}",
        f"  time  {_range(time, lambda seconds: str(timedelta(seconds=round(seconds / lanes))))} with -j {lanes}",
    ]
    if cost.unknown:
        lines.append(f"  the cost leaves out {cost.unknown:,} trials that have no price or no reported usage")
    if unseen:
        lines.append(f"  {unseen:,} trials are of tasks that the run lacks, and count as its average")
    return "\n".join(lines)


def _cost(sample: Sample, model: str | None, prices: Prices) -> float | None:
    """Under another model, the same tokens are priced at that model's rates."""
    cell, result = sample
    usage = result.total_token_usage
    if usage and model and model != cell.model:
        usage = prices.usage(
            model,
            uncached_input=usage.uncached_input_tokens,
            output=usage.output_tokens,
            cache_creation=usage.cache_creation_input_tokens,
            cache_read=usage.cache_read_input_tokens,
        )
    if not usage or usage.total_cost_usd is None:
        return None
    whole = Usage.total((usage, result.judge_usage, result.simulation.simulator_usage if result.simulation else None))
    return whole.total_cost_usd if whole else None


def _total(groups: Sequence[tuple[list[float], int]]) -> Estimate:
    """Two standard deviations either way, from the spread between trials and the doubt about each group's mean.

    A group of one sample takes the others' relative spread; with no spread to go by, it is as large as the mean.
    """
    known = [(values, fmean(values), count) for values, count in groups if values]
    relative = [variance(values) / mean**2 for values, mean, _ in known if len(values) > 1 and mean]
    typical = fmean(relative) if relative else 1.0
    expected = sum(mean * count for _, mean, count in known)
    spread = 2 * sqrt(
        sum(
            (variance(values) if len(values) > 1 else typical * mean**2) * (count + count**2 / len(values))
            for values, mean, count in known
        )
    )
    return Estimate(
        expected, max(0, expected - spread), expected + spread, sum(n for values, n in groups if not values)
    )


def _range(estimate: Estimate, show: Callable[[float], str]) -> str:
    return f"{show(estimate.expected)} (likely {show(estimate.low)} to {show(estimate.high)})"
