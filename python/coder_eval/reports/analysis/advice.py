"""What to do about a comparison that is undecided, and which tasks cannot help with it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from attrs import frozen

from coder_eval import stats
from coder_eval.records import API_ROUTING
from coder_eval.reports.analysis.comparisons import Comparison, results_by_task
from coder_eval.reports.analysis.rates import Tally, known_mean
from coder_eval.reports.analysis.sides import Sides, scored_pairs
from coder_eval.reports.analysis.why import Why
from coder_eval.rundir import PLAN, RunDir
from coder_eval.spec.gate import VerdictOn
from coder_eval.spec.limits import MAX_REPEATS
from coder_eval.text import natural_order

_BACKENDS = {routing: backend for backend, routing in API_ROUTING.items() if backend != "direct"}
_MOST_TASKS_NAMED = 30


@frozen(kw_only=True)
class NextStep:
    """The cheapest way to decide a comparison, as far as the results so far can tell."""

    baseline: str
    variant: str
    trials: int
    cost_usd: float | None
    seconds: float | None
    """The agent's time over all those trials."""
    command: tuple[str, ...]


@frozen(kw_only=True)
class Advice:
    next_step: NextStep | None
    always_passing_tasks: tuple[str, ...]
    """Every scored trial of every variant passed, so these tasks cannot show a difference."""
    always_failing_tasks: tuple[str, ...]
    always_passing_criteria: tuple[str, ...]
    always_failing_criteria: tuple[str, ...]


def advise(all_sides: Iterable[Sides], why: Why, verdict_on: VerdictOn, next_step: NextStep | None) -> Advice:
    values_by_task: dict[str, list[float]] = defaultdict(list)
    for sides in all_sides:
        for task, pair in scored_pairs(sides).items():
            for tally in pair:
                values_by_task[task].append(tally.rate if verdict_on == "pass_rate" else tally.score or 0.0)
    shares_by_criterion = {criterion.name: criterion.shares for criterion in why.criteria}
    return Advice(
        next_step=next_step,
        always_passing_tasks=_always(1, values_by_task),
        always_failing_tasks=_always(0, values_by_task),
        always_passing_criteria=_always(1, shares_by_criterion),
        always_failing_criteria=_always(0, shares_by_criterion),
    )


def _always(value: float, values_by_name: Mapping[str, list[float]]) -> tuple[str, ...]:
    """The names that have this value on every side, and on at least two."""
    names = [name for name, values in values_by_name.items() if len(values) > 1 and set(values) == {value}]
    return tuple(sorted(names, key=natural_order))


def cheapest_step(run: RunDir, comparisons: Sequence[Comparison], all_sides: Sequence[Sides]) -> NextStep | None:
    steps = []
    for comparison, sides in zip(comparisons, all_sides, strict=True):
        if comparison.on_these_tasks.verdict != "undecided":
            continue
        if comparison.on_these_tasks.missing_could_reverse or _mostly_missing(sides):
            step = _finish(run, sides)
        else:
            step = _repeat(run, comparison, sides, len(comparisons))
        if step:
            steps.append(step)
    return min(steps, key=lambda step: (step.cost_usd or 0, step.trials), default=None)


def _mostly_missing(sides: Sides) -> bool:
    tallies = sides.all_tallies
    return sum(tally.missing for tally in tallies) >= sum(tally.scored for tally in tallies)


def _finish(run: RunDir, sides: Sides) -> NextStep | None:
    """Runs the trials that have no score, which more repeats of the others would not make up for."""
    tallies = sides.all_tallies
    missing = 0
    for tally in tallies:
        for trial in tally.trials:
            if not trial.status or trial.status.category == "error":
                missing += 1
    if not missing:
        return None
    command = ["exec", str(run.path / PLAN), "--resume", "--run-dir", str(run.path)]
    return _step(run, sides, missing, tallies, command)


def _repeat(run: RunDir, comparison: Comparison, sides: Sides, comparisons: int) -> NextStep | None:
    pairs = scored_pairs(sides)
    found = comparison.on_these_tasks
    results = results_by_task(pairs, found.measure)
    # To run more because of what was seen is to look twice, so the next interval is a sequential one.
    step = stats.cheapest_next_step(results, comparisons=comparisons, margin=found.margin, sequential=True)
    if not step or step.repeats > MAX_REPEATS:
        return None

    command = ["extend", str(run.path), "--repeats", str(step.repeats)]
    tasks = step.tasks
    if len(tasks) > _MOST_TASKS_NAMED:
        tasks = tuple(pairs)
    if len(tasks) < len(sides.variant.tallies) and len(tasks) <= _MOST_TASKS_NAMED:
        for task in tasks:
            command += ["--task", task]
    if len(run.plan.variants) > 2:
        command += ["--variant", comparison.baseline, "--variant", comparison.variant]

    tallies = [tally for task in tasks for tally in pairs[task]]
    trials = sum(max(step.repeats - len(tally.trials), 0) for tally in tallies)
    return _step(run, sides, trials, tallies, command)


def _step(run: RunDir, sides: Sides, trials: int, samples: list[Tally], arguments: list[str]) -> NextStep:
    """The new trials are expected to cost what those in `samples` did."""
    backend = _BACKENDS.get(run.execution.environment_info.get("api_routing", ""))
    if backend:
        arguments += ["--backend", backend]
    cost = known_mean(tally.cost for tally in samples)
    seconds = known_mean(tally.seconds for tally in samples)
    return NextStep(
        baseline=sides.baseline.name,
        variant=sides.variant.name,
        trials=trials,
        cost_usd=cost and cost * trials,
        seconds=seconds and seconds * trials,
        command=("coder-eval", *arguments),
    )
