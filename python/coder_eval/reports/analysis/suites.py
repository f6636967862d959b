"""`suite.json`: the metrics of a dataset task's criteria over its rows, and their thresholds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Literal

from attrs import frozen
from pydantic import BaseModel, ConfigDict, ValidationError

from coder_eval.errors import BadInput
from coder_eval.records import FORMAT_VERSION, CriterionResult, Status
from coder_eval.reports.analysis.inference import deviation, mean
from coder_eval.reports.analysis.statistics import known_mean
from coder_eval.reports.trials import Trial, clip

Decision = Literal["passed", "failed", "undecided"]
Pairs = Counter[tuple[str, str]]
"""How often each expected label met each observed one."""


def at_least(minimum: float, low: float, high: float) -> Decision:
    """Judges a figure that is only known to lie between two bounds."""
    minimum -= 1e-9
    return "passed" if low >= minimum else "failed" if high < minimum else "undecided"


@frozen(kw_only=True)
class ThresholdCheck:
    metric: str
    min_value: float
    actual_value: float | None
    passed: bool
    """The threshold holds whatever the rows without a result would have scored."""
    decision: Decision


@frozen(kw_only=True)
class LabelMetrics:
    label: str
    precision: float
    recall: float
    f1: float
    support: int


@frozen(kw_only=True)
class Confusion:
    expected: str
    observed: str
    count: int


@frozen(kw_only=True)
class Classification:
    labels: tuple[str, ...]
    per_label: tuple[LabelMetrics, ...]
    confusion: tuple[Confusion, ...]
    total_pairs: int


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


class _Criterion(BaseModel):
    """What a suite needs of a criterion in the plan."""

    model_config = ConfigDict(defer_build=True)

    type: str
    description: str
    suite_thresholds: dict[str, float] | None = None


def _criteria_of(trial: Trial) -> list[_Criterion]:
    written = trial.run.plan.written(trial.planned.cell).get("success_criteria", ())
    try:
        return [_Criterion.model_validate(each) for each in written]
    except (ValidationError, TypeError):
        raise BadInput(f"the plan in {trial.run.path} is damaged, at the criteria of `{trial.task_id}`") from None


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _per_label(pairs: Pairs, right: int = 0, wrong: int = 0) -> list[LabelMetrics]:
    """`right` and `wrong` are further rows, which count for or against every label since theirs is unknown."""
    expected, observed = Counter[str](), Counter[str]()
    for (truth, answer), count in pairs.items():
        expected[truth] += count
        observed[answer] += count
    return [
        LabelMetrics(
            label=label,
            precision=_share(pairs[label, label] + right, observed[label] + right + wrong),
            recall=_share(pairs[label, label] + right, expected[label] + right + wrong),
            f1=_share(2 * (pairs[label, label] + right), expected[label] + observed[label] + 2 * right + wrong),
            support=expected[label],
        )
        for label in sorted(expected | observed)
    ]


def _metrics(scores: Sequence[float], pairs: Pairs, right: int = 0, wrong: int = 0) -> dict[str, float]:
    scores = [*scores, *[1.0] * right, *[0.0] * wrong]
    if not scores:
        return {}
    metrics = {"mean": mean(scores), "median": median(scores), "std": deviation(scores)}
    metrics |= {"min": min(scores), "max": max(scores)}
    if labels := _per_label(pairs, right, wrong):
        hits = sum(pairs[one.label, one.label] for one in labels)
        metrics["accuracy"] = metrics["micro_f1"] = (hits + right) / (pairs.total() + right + wrong)
        metrics["macro_f1"] = mean([one.f1 for one in labels])
        metrics["weighted_f1"] = sum(one.f1 * one.support for one in labels) / pairs.total()
        for one in labels:
            metrics |= {f"{name}.{one.label}": getattr(one, name) for name in ("precision", "recall", "f1")}
    return metrics


def _evaluated(trial: Trial) -> dict[int, CriterionResult]:
    """By the criterion's place in the task's list."""
    final = (result for result in trial.criteria if trial.scored and result.step is None)
    return {place: result for place, result in enumerate(final) if result.evaluation_status == "evaluated"}


def _check(metric: str, minimum: float, outcomes: Sequence[Mapping[str, float]], lost: int) -> ThresholdCheck:
    """`outcomes` has the metrics as they are, and then as they could have been."""
    values = [metrics[metric] for metrics in outcomes if metric in metrics]
    decision = at_least(minimum, min(values), max(values)) if values else "undecided" if lost else "failed"
    actual, passed = outcomes[0].get(metric), decision == "passed"
    return ThresholdCheck(metric=metric, min_value=minimum, actual_value=actual, passed=passed, decision=decision)


def _aggregate(spec: _Criterion, rows: Sequence[tuple[Trial, CriterionResult | None]]) -> CriterionAggregate:
    results = [result for _, result in rows if result]
    scores = [result.score or 0.0 for result in results]
    pairs = Counter((r.expected_label, r.observed_label or "(none)") for r in results if r.expected_label is not None)
    without = Counter(trial.outcome for trial, result in rows if not result)
    # A row that the agent failed before it was graded counts against it; one that we lost could have gone either way.
    forfeited, lost = without["failed"], without["unscored"] + without["aborted"]

    def completion(count: int) -> dict[str, float]:
        return {"count": float(count), "completion_rate": count / len(rows)}

    actual = _metrics(scores, pairs, wrong=forfeited) | completion(len(results))
    worst = _metrics(scores, pairs, wrong=forfeited + lost)
    best = _metrics(scores, pairs, lost, forfeited) | completion(len(results) + without["aborted"])
    checks = [_check(*threshold, (actual, worst, best), lost) for threshold in (spec.suite_thresholds or {}).items()]
    return CriterionAggregate(
        criterion_type=spec.type,
        description=spec.description,
        metrics=actual,
        threshold_checks=tuple(checks),
        passed=all(check.passed for check in checks),
        rows_total=len(rows),
        rows_excluded=without.total(),
        details=_classification(pairs) if pairs else None,
    )


def _classification(pairs: Pairs) -> Classification:
    labels = _per_label(pairs)
    return Classification(
        labels=tuple(one.label for one in labels),
        per_label=tuple(labels),
        confusion=tuple(Confusion(expected=key[0], observed=key[1], count=n) for key, n in sorted(pairs.items())),
        total_pairs=pairs.total(),
    )


def _sample(trial: Trial, status: Status) -> FailedSample:
    missed = [f"{result.description}: {result.details or result.error}" for result in trial.missed]
    return FailedSample(
        row_id=trial.planned.cell.row_id,
        task_id=trial.task_id,
        replicate_index=trial.replicate_index,
        final_status=status,
        weighted_score=trial.weighted_score,
        error_message=trial.error_message,
        failure_reasons=tuple(clip(reason, 236) for reason in missed[:3]),
    )


def _suite(variant_id: str, suite_id: str, trials: Sequence[Trial]) -> Suite:
    evaluated = [(trial, _evaluated(trial)) for trial in trials]
    aggregates = [
        _aggregate(spec, [(trial, results.get(place)) for trial, results in evaluated])
        for place, spec in enumerate(_criteria_of(trials[0]))
    ]
    counts = Counter(trial.status and trial.status.category for trial in trials)
    graded = counts["succeeded"] + counts["failed"] + counts["error"]
    failed = [(trial, trial.status) for trial in trials if trial.status and trial.outcome != "passed"]
    return Suite(
        suite_id=suite_id,
        variant_id=variant_id,
        passed=all(aggregate.passed for aggregate in aggregates),
        rows_total=len(trials),
        rows_passed=counts["succeeded"],
        rows_failed=counts["failed"],
        rows_error=counts["error"],
        rows_not_graded=counts["ungraded"],
        rows_not_run=counts[None],
        rows_graded=graded,
        pass_rate=counts["succeeded"] / graded if graded else None,
        average_weighted_score=known_mean(trial.score for trial in trials),
        criterion_aggregates=tuple(one for one in aggregates if one.threshold_checks or one.metrics["count"]),
        failed_samples=tuple(_sample(*failure) for failure in failed[:20]),
    )


def suites_of(trials: Iterable[Trial]) -> tuple[Suite, ...]:
    groups = defaultdict(list)
    for trial in trials:
        if suite_id := trial.planned.cell.suite_id:
            groups[trial.variant_id, suite_id].append(trial)
    return tuple(_suite(*key, rows) for key, rows in groups.items())
