"""`run.json`, `experiment.json` and `variant.json`, under upstream's names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import frozen

from coder_eval import __version__
from coder_eval.plan import Skipped
from coder_eval.records import FORMAT_VERSION, Status
from coder_eval.reports import times
from coder_eval.reports.analysis.advice import Advice
from coder_eval.reports.analysis.gate import GateResult
from coder_eval.reports.analysis.rates import PassRate, known_mean
from coder_eval.reports.analysis.savings import Savings
from coder_eval.reports.analysis.statistics import Statistics
from coder_eval.reports.analysis.triggers import Triggers
from coder_eval.reports.analysis.why import Why
from coder_eval.reports.report import Report
from coder_eval.reports.trials import ResultRow, TrialSummary

_SEVERITY = {"error": 3, "failed": 2, "succeeded": 1, "ungraded": 0}


@frozen(kw_only=True)
class StatusCounts:
    format_version: int = FORMAT_VERSION
    tasks_run: int
    tasks_succeeded: int
    tasks_failed: int
    tasks_error: int
    tasks_not_graded: int
    tasks_graded: int
    tasks_token_budget_exceeded: int
    tasks_cost_budget_exceeded: int
    pass_rate: float | None
    """Succeeded over graded, so errors count against it. `statistics` keeps them apart."""


@frozen(kw_only=True)
class NightSummary:
    run_id: str
    start_time: str
    variants: Mapping[str, PassRate]


@frozen(kw_only=True)
class RunSummary(StatusCounts):
    """`run.json`. Its counts are of trials."""

    run_id: str
    start_time: str
    end_time: str | None
    running: bool
    """The run is still going, so `tasks_not_run` counts trials that are pending."""
    total_duration_seconds: float
    tasks_not_run: int
    tasks_measured: int
    error_share: float | None
    stop_reason: str | None
    skipped_tasks: tuple[Skipped, ...]
    total_cost_usd: float | None
    agent_cost_usd: float | None
    eval_overhead_cost_usd: float | None
    abandoned_cost_usd: float | None
    cost_complete: bool
    tasks_cost_incomplete: int
    max_parallel: int
    framework_version: str = __version__
    environment_info: Mapping[str, Any]
    statistics: Statistics
    why: Why
    triggers: Mapping[str, Triggers]
    advice: Advice
    savings: Savings | None
    gate: GateResult | None
    trend: tuple[NightSummary, ...] = ()
    """Each of several nights, oldest first. The verdicts are then those of the last."""
    task_results: Sequence[ResultRow]


@frozen(kw_only=True)
class VariantSummary(StatusCounts):
    """`variant.json`. Its counts are of tasks, each with the worst status of its repeats."""

    variant_id: str
    tasks_measured: int
    average_score: float | None
    average_duration: float | None
    total_tokens: int | None
    replicate_count: int


@frozen(kw_only=True)
class VariantResult:
    """One task's repeats, folded: the worst status, the mean score, and sums of the rest."""

    variant_id: str
    task_id: str
    weighted_score: float | None
    final_status: Status
    duration_seconds: float
    total_tokens: int | None
    replicate_count: int


@frozen(kw_only=True)
class TaskSummary:
    task_id: str
    best_variant: str
    is_tie: bool
    score_spread: float
    replicate_count: int
    variant_results: tuple[VariantResult, ...]


@frozen(kw_only=True)
class ExperimentSummary:
    """`experiment.json`."""

    format_version: int = FORMAT_VERSION
    experiment_id: str
    description: str
    variant_ids: tuple[str, ...]
    total_duration_seconds: float
    headline: str
    statistics: Statistics
    why: Why
    triggers: Mapping[str, Triggers]
    advice: Advice
    savings: Savings | None
    gate: GateResult | None
    variant_aggregates: Mapping[str, VariantSummary]
    task_summaries: tuple[TaskSummary, ...]
    per_replicate_scores: Mapping[str, Mapping[str, Sequence[float]]]


def run_summary(report: Report) -> RunSummary:
    oldest = report.runs[0].execution
    newest = report.runs[-1].execution
    spend = report.spend

    planned = report.trials_by_night
    rows = []
    statuses = []
    measured = 0
    cost_incomplete = 0
    for trial in planned:
        if not trial.status:
            continue
        rows.append(trial)
        statuses.append(trial.status)
        if trial.weighted_score is not None:
            measured += 1
        if not trial.cost_complete:
            cost_incomplete += 1

    counts = _status_counts(statuses)
    error_share = None
    if counts["pass_rate"] is not None:
        error_share = counts["tasks_error"] / counts["tasks_graded"]

    return RunSummary(
        **counts,
        run_id=report.name,
        start_time=times.with_zone(oldest.start_time),
        end_time=times.last_end_time(report.runs),
        running=bool(report.running),
        total_duration_seconds=report.seconds,
        tasks_not_run=len(planned) - len(rows),
        tasks_measured=measured,
        error_share=error_share,
        stop_reason=newest.stop_reason,
        skipped_tasks=report.skipped,
        total_cost_usd=spend.total,
        agent_cost_usd=spend.agents,
        eval_overhead_cost_usd=spend.overhead,
        abandoned_cost_usd=spend.abandoned,
        cost_complete=spend.complete,
        tasks_cost_incomplete=cost_incomplete,
        max_parallel=newest.max_parallel,
        environment_info=newest.environment_info,
        statistics=report.statistics,
        why=report.why,
        triggers=report.triggers,
        advice=report.advice,
        savings=report.savings,
        gate=report.gate,
        trend=tuple(map(_night_summary, report.trend)),
        task_results=rows,
    )


def _night_summary(night: Report) -> NightSummary:
    start_time = times.with_zone(night.runs[0].execution.start_time)
    return NightSummary(run_id=night.name, start_time=start_time, variants=night.rates)


def experiment_summary(report: Report) -> ExperimentSummary:
    variant_summaries = {}
    results_by_task = defaultdict(list)
    for variant in report.statistics.variants:
        results = []
        for task, trials in report.cells[variant].items():
            result = _fold_repeats(trials, report.tallies[variant][task].score)
            if result:
                results.append(result)
                results_by_task[task].append(result)
        variant_summaries[variant] = _variant_summary(variant, results)

    plan = report.runs[-1].plan
    return ExperimentSummary(
        experiment_id=plan.experiment_id,
        description=plan.description,
        variant_ids=tuple(variant_summaries),
        total_duration_seconds=report.seconds,
        headline=report.headline,
        statistics=report.statistics,
        why=report.why,
        triggers=report.triggers,
        advice=report.advice,
        savings=report.savings,
        gate=report.gate,
        variant_aggregates=variant_summaries,
        task_summaries=tuple(map(_task_summary, results_by_task.values())),
        per_replicate_scores=_scores_by_cell(report),
    )


def _status_counts(statuses: Iterable[Status]) -> dict[str, Any]:
    """The fields of `StatusCounts`."""
    by_status = Counter(statuses)
    by_category = Counter[str]()
    for status, number in by_status.items():
        by_category[status.category] += number
    graded = by_status.total() - by_category["ungraded"]

    # A run without grading can still have errors, and those must not give it a pass rate of 0.
    scored = by_category["succeeded"] + by_category["failed"]
    ran_without_grading = by_category["ungraded"] and not scored
    pass_rate = None
    if graded and not ran_without_grading:
        pass_rate = by_category["succeeded"] / graded

    return {
        "tasks_run": by_status.total(),
        "tasks_succeeded": by_category["succeeded"],
        "tasks_failed": by_category["failed"],
        "tasks_error": by_category["error"],
        "tasks_not_graded": by_category["ungraded"],
        "tasks_graded": graded,
        "tasks_token_budget_exceeded": by_status[Status.TOKEN_BUDGET_EXCEEDED],
        "tasks_cost_budget_exceeded": by_status[Status.COST_BUDGET_EXCEEDED],
        "pass_rate": pass_rate,
    }


def _total_tokens(parts: Iterable[TrialSummary | VariantResult]) -> int | None:
    total = None
    for part in parts:
        if part.total_tokens is not None:
            total = (total or 0) + part.total_tokens
    return total


def _severity(status: Status) -> int:
    return _SEVERITY[status.category]


def _fold_repeats(trials: Sequence[TrialSummary], mean_score: float | None) -> VariantResult | None:
    """One result for all the repeats of a task, or None if none of them ran."""
    statuses = []
    durations = []
    for trial in trials:
        if not trial.status:
            continue
        statuses.append(trial.status)
        if trial.status.category != "error":
            durations.append(trial.duration)
    if not statuses:
        return None
    return VariantResult(
        variant_id=trials[0].variant_id,
        task_id=trials[0].task_id,
        weighted_score=mean_score,
        final_status=max(statuses, key=_severity),
        duration_seconds=sum(durations),
        total_tokens=_total_tokens(trials),
        replicate_count=len(statuses),
    )


def _variant_summary(variant_id: str, results: Sequence[VariantResult]) -> VariantSummary:
    statuses = []
    scores = []
    mean_durations = []
    most_repeats = 0
    for result in results:
        statuses.append(result.final_status)
        if result.weighted_score is not None:
            scores.append(result.weighted_score)
        mean_durations.append(result.duration_seconds / result.replicate_count)
        most_repeats = max(most_repeats, result.replicate_count)
    return VariantSummary(
        **_status_counts(statuses),
        variant_id=variant_id,
        tasks_measured=len(scores),
        average_score=known_mean(scores),
        average_duration=known_mean(mean_durations),
        total_tokens=_total_tokens(results),
        replicate_count=most_repeats,
    )


def _task_summary(results: Sequence[VariantResult]) -> TaskSummary:
    """Among variants with the same score, or with none, the best is the last in alphabetical order."""
    ranked = []
    for result in results:
        if result.weighted_score is not None:
            ranked.append((result.weighted_score, result.variant_id))
    ranked.sort(reverse=True)

    if ranked:
        best_score, best_variant = ranked[0]
        worst_score, _ = ranked[-1]
        spread = best_score - worst_score
        is_tie = len(ranked) > 1 and ranked[1][0] == best_score
    else:
        best_variant = max(result.variant_id for result in results)
        spread = 0.0
        is_tie = False

    return TaskSummary(
        task_id=results[0].task_id,
        best_variant=best_variant,
        is_tie=is_tie,
        score_spread=spread,
        replicate_count=max(result.replicate_count for result in results),
        variant_results=tuple(results),
    )


def _scores_by_cell(report: Report) -> dict[str, dict[str, list[float]]]:
    scores_by_cell: dict[str, dict[str, list[float]]] = {}
    for variant, tasks in report.cells.items():
        scores_by_cell[variant] = {}
        for task, trials in tasks.items():
            scores = []
            for trial in trials:
                score = trial.score
                if score is not None:
                    scores.append(score)
            scores_by_cell[variant][task] = scores
    return scores_by_cell
