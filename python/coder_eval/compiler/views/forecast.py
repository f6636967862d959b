"""`compile --forecast`: what a plan will cost and how long it will take, judged by an earlier run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from math import sqrt
from statistics import fmean, variance
from typing import NamedTuple

from attrs import frozen

from coder_eval.errors import BadInput
from coder_eval.harnesses import STAND_INS
from coder_eval.plan import Cell, Plan
from coder_eval.providers.prices import Prices
from coder_eval.records import TrialResult, dollars
from coder_eval.rundir import RunDir


class _PastTrial(NamedTuple):
    cell: Cell
    result: TrialResult


class _PoolKey(NamedTuple):
    """Selects past trials. None stands for any task or any variant."""

    task_id: str | None
    variant_id: str | None


class _PlannedGroup(NamedTuple):
    """Planned trials that get the same forecast."""

    pool: _PoolKey
    model: str | None
    has_free_agent: bool


class _Projection(NamedTuple):
    """Past figures, and the number of planned trials that they stand for."""

    samples: list[float]
    trials: int


@frozen
class _ForecastTotal:
    expected: float
    low: float
    high: float
    left_out: int
    """The number of planned trials for which there is no figure."""


_ALL_TRIALS = _PoolKey(None, None)


def forecast(plan: Plan, run: RunDir) -> str:
    if not plan.trials:
        return "forecast: no trial would run"
    pools = _past_trials(run)
    if not pools:
        raise BadInput(f"{run.path} has no finished trial to forecast from; run a small sample first")

    prices = Prices(plan.prices)
    costs = []
    durations = []
    of_new_tasks = 0
    for group, count in _planned_trials(plan, pools).items():
        past = pools[group.pool]
        costs.append(_Projection(_known_costs(past, group, prices), count))
        seconds = [trial.result.duration_seconds for trial in past]
        durations.append(_Projection(seconds, count))
        if group.pool.task_id is None:
            of_new_tasks += count

    cost = _total(costs)
    cost_text = "unknown"
    if cost.left_out < len(plan.trials):
        cost_text = _with_range(cost, _dollars)
    parallel = min(run.execution.max_parallel, len(plan.trials))
    time_text = _with_range(_total(durations), partial(_wall_time, parallel=parallel))

    lines = [
        f"forecast from {len(pools[_ALL_TRIALS]):,} trials of {run.path.name}",
        f"  cost  {cost_text}",
        f"  time  {time_text} with -j {parallel}",
    ]
    if cost.left_out:
        lines.append(f"  the cost leaves out {cost.left_out:,} trials that have no price or no reported usage")
    if of_new_tasks:
        lines.append(f"  {of_new_tasks:,} trials are of tasks that are not in that run, so its average is used")
    return "\n".join(lines)


def _pool_keys(cell: Cell) -> tuple[_PoolKey, ...]:
    """The pools that a cell belongs to, the narrowest first."""
    return (
        _PoolKey(cell.task_id, cell.variant_id),
        _PoolKey(cell.task_id, None),
        _PoolKey(None, cell.variant_id),
        _ALL_TRIALS,
    )


def _past_trials(run: RunDir) -> dict[_PoolKey, list[_PastTrial]]:
    pools = defaultdict(list)
    for trial in run.trials:
        result = run.result(trial, transcript=False)
        if result is None or result.final_status.category == "error":
            continue
        for key in _pool_keys(trial.cell):
            pools[key].append(_PastTrial(trial.cell, result))
    return pools


def _planned_trials(plan: Plan, pools: dict[_PoolKey, list[_PastTrial]]) -> Counter[_PlannedGroup]:
    """Each cell is judged by the narrowest pool that has any past trial."""
    counts: Counter[_PlannedGroup] = Counter()
    for cell in plan.cells:
        pool = next(key for key in _pool_keys(cell) if key in pools)
        group = _PlannedGroup(pool, cell.model, has_free_agent=cell.agent_type in STAND_INS)
        counts[group] += cell.repeats
    return counts


def _known_costs(past: list[_PastTrial], group: _PlannedGroup, prices: Prices) -> list[float]:
    if group.has_free_agent:
        return [_overhead(trial.result) for trial in past]
    costs = []
    for trial in past:
        cost = _cost_under(group.model, trial, prices)
        if cost is not None:
            costs.append(cost)
    return costs


def _cost_under(model: str | None, trial: _PastTrial, prices: Prices) -> float | None:
    """What a past trial cost. Under another model, the same tokens are priced at that model's rates."""
    result = trial.result
    agent_usage = result.total_token_usage
    if agent_usage and model and model != trial.cell.model:
        agent_usage = prices.usage(
            model,
            uncached_input=agent_usage.uncached_input_tokens,
            output=agent_usage.output_tokens,
            cache_creation=agent_usage.cache_creation_input_tokens,
            cache_read=agent_usage.cache_read_input_tokens,
        )
    if not agent_usage or agent_usage.total_cost_usd is None:
        return None
    return agent_usage.total_cost_usd + _overhead(result)


def _overhead(result: TrialResult) -> float:
    """What the trial's judges and its simulated user cost."""
    _, judges, simulator = result.usages
    return dollars(judges, simulator)


def _total(projections: Sequence[_Projection]) -> _ForecastTotal:
    """The expected sum, with a range of two standard deviations either way.

    For n new trials judged by m samples of variance s², the error of the predicted sum has the variance
    s² (n + n² / m): n s² from the new trials, and n² s² / m from the doubt about their mean.
    """
    typical_spread = _typical_relative_variance(projections)
    expected = 0.0
    error_variance = 0.0
    left_out = 0
    for samples, trials in projections:
        if not samples:
            left_out += trials
            continue
        mean = fmean(samples)
        sample_variance = typical_spread * mean**2
        if len(samples) > 1:
            sample_variance = variance(samples)
        expected += mean * trials
        error_variance += sample_variance * (trials + trials**2 / len(samples))
    margin = 2 * sqrt(error_variance)
    return _ForecastTotal(
        expected=expected,
        low=max(0, expected - margin),
        high=expected + margin,
        left_out=left_out,
    )


def _typical_relative_variance(projections: Sequence[_Projection]) -> float:
    """The variance over the squared mean, which stands in for a group of one sample. With nothing to go by, it is 1."""
    ratios = []
    for samples, _ in projections:
        if len(samples) > 1 and fmean(samples):
            ratios.append(variance(samples) / fmean(samples) ** 2)
    if not ratios:
        return 1.0
    return fmean(ratios)


def _with_range(total: _ForecastTotal, show: Callable[[float], str]) -> str:
    return f"{show(total.expected)} (likely {show(total.low)} to {show(total.high)})"


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}"


def _wall_time(trial_seconds: float, parallel: int) -> str:
    seconds = round(trial_seconds / parallel)
    return str(timedelta(seconds=seconds))
