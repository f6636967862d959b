"""`suite.json`: the metrics of a dataset task's criteria over its rows, and their thresholds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from statistics import median
from typing import Literal

from attrs import frozen
from pydantic import BaseModel, ConfigDict, ValidationError

from coder_eval.errors import BadInput
from coder_eval.records import FORMAT_VERSION, CriterionResult, Status
from coder_eval.reports.analysis.classification import (
    Classification,
    LabelPairs,
    classification_metrics,
    classification_of,
)
from coder_eval.reports.analysis.inference import Interval, mean, standard_deviation
from coder_eval.reports.analysis.rates import known_mean
from coder_eval.reports.excerpts import excerpt
from coder_eval.reports.trials import TrialSummary
from coder_eval.rundir.comparable import criteria_left_out

Decision = Literal["passed", "failed", "undecided"]
ROUNDING_ERROR = 1e-9
_MOST_FAILED_SAMPLES = 20


@frozen(kw_only=True)
class ThresholdCheck:
    metric: str
    min_value: float
    actual_value: float | None
    passed: bool
    """The threshold holds whatever the rows without a result would have scored."""
    decision: Decision


@frozen(kw_only=True)
class CriterionAggregate:
    criterion_type: str
    description: str
    metrics: Mapping[str, float]
    threshold_checks: tuple[ThresholdCheck, ...]
    passed: bool
    rows_total: int
    rows_excluded: int
    details: Classification | None


@frozen(kw_only=True)
class FailedSample:
    row_id: str | None
    task_id: str
    replicate_index: int
    final_status: Status
    weighted_score: float | None
    error_message: str | None
    failure_reasons: tuple[str, ...]


@frozen(kw_only=True)
class Suite:
    """`suite.json`: one dataset task under one variant. Each repeat counts as a row."""

    format_version: int = FORMAT_VERSION
    suite_id: str
    variant_id: str
    passed: bool
    rows_total: int
    rows_passed: int
    rows_failed: int
    rows_error: int
    rows_not_graded: int
    rows_not_run: int
    rows_graded: int
    pass_rate: float | None
    average_weighted_score: float | None
    criterion_aggregates: tuple[CriterionAggregate, ...]
    failed_samples: tuple[FailedSample, ...]

    @property
    def name(self) -> str:
        return f"{self.variant_id}/{self.suite_id}"


class _SuiteCriterion(BaseModel):
    """What a suite needs of a criterion in the plan."""

    model_config = ConfigDict(defer_build=True)

    type: str
    description: str
    suite_thresholds: dict[str, float] | None = None


def at_least(minimum: float, bounds: Interval) -> Decision:
    """Whether a figure reaches the minimum, when it is only known to lie between two bounds."""
    low, high = bounds
    minimum -= ROUNDING_ERROR
    if low >= minimum:
        return "passed"
    if high < minimum:
        return "failed"
    return "undecided"


def suites_of(trials: Iterable[TrialSummary], unmet: Callable[[TrialSummary], Set[str]]) -> tuple[Suite, ...]:
    """`unmet` gives the skills and tools that a trial's criteria need, and that only other variants were given."""
    rows_by_suite = defaultdict(list)
    for trial in trials:
        suite_id = trial.planned.cell.suite_id
        if suite_id:
            rows_by_suite[trial.variant_id, suite_id].append(trial)

    suites = []
    for (variant_id, suite_id), rows in rows_by_suite.items():
        suites.append(_suite(variant_id, suite_id, rows, _cannot_be_met(rows, unmet)))
    return tuple(suites)


def _cannot_be_met(trials: Sequence[TrialSummary], unmet: Callable[[TrialSummary], Set[str]]) -> set[int]:
    """The positions in `success_criteria` of those that some row cannot meet under this variant."""
    indexes: set[int] = set()
    for trial in trials:
        if trial.planned.cell.needs:
            indexes |= criteria_left_out(trial.planned.cell, unmet(trial))
    if not indexes:
        return indexes
    steps = trials[0].run.plan.written(trials[0].planned.cell).get("steps", ())
    step_criteria = sum(len(step.get("success_criteria", ())) for step in steps)
    return {index - step_criteria for index in indexes}


def _suite(variant_id: str, suite_id: str, trials: Sequence[TrialSummary], cannot_be_met: Set[int]) -> Suite:
    categories = Counter(trial.status.category for trial in trials if trial.status)
    graded = categories["succeeded"] + categories["failed"] + categories["error"]
    aggregates = _aggregates(trials, cannot_be_met)
    return Suite(
        suite_id=suite_id,
        variant_id=variant_id,
        passed=all(aggregate.passed for aggregate in aggregates),
        rows_total=len(trials),
        rows_passed=categories["succeeded"],
        rows_failed=categories["failed"],
        rows_error=categories["error"],
        rows_not_graded=categories["ungraded"],
        rows_not_run=len(trials) - categories.total(),
        rows_graded=graded,
        pass_rate=categories["succeeded"] / graded if graded else None,
        average_weighted_score=known_mean(trial.score for trial in trials),
        criterion_aggregates=aggregates,
        failed_samples=_failed_samples(trials),
    )


def _aggregates(trials: Sequence[TrialSummary], cannot_be_met: Set[int]) -> tuple[CriterionAggregate, ...]:
    """An aggregate for each criterion that has a threshold or a result."""
    results_by_row = [_evaluated_results(trial) for trial in trials]
    aggregates = []
    for position, criterion in enumerate(_planned_criteria(trials[0])):
        if position in cannot_be_met:
            criterion = criterion.model_copy(update={"suite_thresholds": None})
        results = []
        sure_results = []
        outcomes_without_result = Counter[str]()
        for trial, row_results in zip(trials, results_by_row, strict=True):
            if position in row_results:
                results.append(row_results[position])
                if not (trial.crashed_earlier and row_results[position].passed):
                    sure_results.append(row_results[position])
            else:
                outcomes_without_result[trial.outcome] += 1
        if results or criterion.suite_thresholds:
            aggregates.append(_aggregate(criterion, results, sure_results, outcomes_without_result))
    return tuple(aggregates)


def _planned_criteria(trial: TrialSummary) -> list[_SuiteCriterion]:
    task = trial.run.plan.written(trial.planned.cell)
    try:
        return [_SuiteCriterion.model_validate(each) for each in task.get("success_criteria", ())]
    except (ValidationError, TypeError):
        raise BadInput(f"the plan in {trial.run.path} is damaged, at the criteria of `{trial.task_id}`") from None


def _evaluated_results(trial: TrialSummary) -> dict[int, CriterionResult]:
    """The results of a scored trial, by the criterion's position in the task's `success_criteria`."""
    if not trial.scored:
        return {}
    evaluated = {}
    position = 0
    for result in trial.criteria:
        if result.step is not None:
            continue
        if result.evaluation_status == "evaluated":
            evaluated[position] = result
        position += 1
    return evaluated


def _scores_and_labels(results: Iterable[CriterionResult]) -> tuple[list[float], LabelPairs]:
    scores = []
    pairs = LabelPairs()
    for result in results:
        scores.append(result.score or 0.0)
        if result.expected_label is not None:
            pairs[result.expected_label, result.observed_label or "(none)"] += 1
    return scores, pairs


def _aggregate(
    criterion: _SuiteCriterion,
    results: Sequence[CriterionResult],
    sure_results: Sequence[CriterionResult],
    outcomes_without_result: Counter[str],
) -> CriterionAggregate:
    """`sure_results` lacks the passes that replaced a crash of unknown cause, which the worst case counts as wrong."""
    scores, pairs = _scores_and_labels(results)
    unsure = len(results) - len(sure_results)

    # A row that the agent failed before it was graded counts as wrong. A missing row could have gone either way.
    failed = outcomes_without_result["failed"]
    aborted = outcomes_without_result["aborted"] + outcomes_without_result["pending"]
    missing = outcomes_without_result["unscored"] + aborted
    rows = len(results) + outcomes_without_result.total()

    actual = _metrics(scores, pairs, right=0, wrong=failed)
    actual.update(_completion(len(results), rows))
    worst_case = _metrics(*_scores_and_labels(sure_results), right=0, wrong=failed + missing + unsure)
    best_case = _metrics(scores, pairs, right=missing, wrong=failed)
    best_case.update(_completion(len(results) + aborted, rows))

    checks = []
    for metric, minimum in (criterion.suite_thresholds or {}).items():
        possible = [metrics[metric] for metrics in (actual, worst_case, best_case) if metric in metrics]
        decision = _threshold_decision(minimum, possible, missing)
        check = ThresholdCheck(
            metric=metric,
            min_value=minimum,
            actual_value=actual.get(metric),
            passed=decision == "passed",
            decision=decision,
        )
        checks.append(check)

    return CriterionAggregate(
        criterion_type=criterion.type,
        description=criterion.description,
        metrics=actual,
        threshold_checks=tuple(checks),
        passed=all(check.passed for check in checks),
        rows_total=rows,
        rows_excluded=outcomes_without_result.total(),
        details=classification_of(pairs),
    )


def _threshold_decision(minimum: float, possible_values: Sequence[float], missing_rows: int) -> Decision:
    if possible_values:
        return at_least(minimum, (min(possible_values), max(possible_values)))
    # No row has the metric, but a missing one might have had it.
    if missing_rows:
        return "undecided"
    return "failed"


def _completion(count: int, rows: int) -> dict[str, float]:
    return {"count": float(count), "completion_rate": count / rows}


def _metrics(scores: Sequence[float], pairs: LabelPairs, *, right: int, wrong: int) -> dict[str, float]:
    """`right` and `wrong` count further rows that have no result, and are taken to score 1 and 0."""
    all_scores = list(scores)
    all_scores.extend([1.0] * right)
    all_scores.extend([0.0] * wrong)
    if not all_scores:
        return {}
    metrics = {
        "mean": mean(all_scores),
        "median": median(all_scores),
        "std": standard_deviation(all_scores),
        "min": min(all_scores),
        "max": max(all_scores),
    }
    if pairs:
        metrics.update(classification_metrics(pairs, right=right, wrong=wrong))
    return metrics


def _failed_samples(trials: Iterable[TrialSummary]) -> tuple[FailedSample, ...]:
    samples = []
    for trial in trials:
        if not trial.status or trial.outcome == "passed":
            continue
        reasons = []
        for result in trial.missed[:3]:
            reason = f"{result.description}: {result.details or result.error}"
            reasons.append(excerpt(reason, 236))
        if len(trial.missed) > 3:
            reasons.append(f"and {len(trial.missed) - 3:,} more in task.json")
        sample = FailedSample(
            row_id=trial.planned.cell.row_id,
            task_id=trial.task_id,
            replicate_index=trial.replicate_index,
            final_status=trial.status,
            weighted_score=trial.weighted_score,
            error_message=trial.error_message,
            failure_reasons=tuple(reasons),
        )
        samples.append(sample)
        if len(samples) == _MOST_FAILED_SAMPLES:
            break
    return tuple(samples)
