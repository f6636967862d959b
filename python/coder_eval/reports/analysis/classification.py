"""Accuracy, precision, recall and F1, for criteria that compare an observed label with an expected one."""

from collections import Counter

from attrs import frozen

from coder_eval.reports.analysis.inference import mean

LabelPairs = Counter[tuple[str, str]]
"""How many rows had each pair of an expected and an observed label."""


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


def classification_metrics(pairs: LabelPairs, *, right: int, wrong: int) -> dict[str, float]:
    # accuracy    = correct rows / rows, which is also the micro-averaged F1 when each row has one label
    # macro F1    = the mean of the labels' F1
    # weighted F1 = Σ (F1 × support) / Σ support
    labels = _label_metrics(pairs, right=right, wrong=wrong)
    correct = right
    weighted_f1 = []
    for label in labels:
        correct += pairs[label.label, label.label]
        weighted_f1.append(label.f1 * label.support)
    accuracy = correct / (pairs.total() + right + wrong)

    metrics = {
        "accuracy": accuracy,
        "micro_f1": accuracy,
        "macro_f1": mean([label.f1 for label in labels]),
        "weighted_f1": sum(weighted_f1) / pairs.total(),
    }
    for label in labels:
        metrics[f"precision.{label.label}"] = label.precision
        metrics[f"recall.{label.label}"] = label.recall
        metrics[f"f1.{label.label}"] = label.f1
    return metrics


def _label_metrics(pairs: LabelPairs, *, right: int = 0, wrong: int = 0) -> list[LabelMetrics]:
    """The further rows in `right` and `wrong` count for or against every label, since their own is unknown."""
    expected = Counter[str]()
    observed = Counter[str]()
    for (expected_label, observed_label), rows in pairs.items():
        expected[expected_label] += rows
        observed[observed_label] += rows

    labels = []
    for label in sorted(expected | observed):
        # precision = TP / (TP + FP),  recall = TP / (TP + FN),  F1 = 2 TP / (2 TP + FP + FN)
        # A wrong further row is an FP for precision and an FN for recall, and is one of the two for F1.
        true_positives = pairs[label, label] + right
        times_observed = observed[label] + right
        times_expected = expected[label] + right
        metrics = LabelMetrics(
            label=label,
            precision=_share(true_positives, times_observed + wrong),
            recall=_share(true_positives, times_expected + wrong),
            f1=_share(2 * true_positives, times_expected + times_observed + wrong),
            support=expected[label],
        )
        labels.append(metrics)
    return labels


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def classification_of(pairs: LabelPairs) -> Classification | None:
    if not pairs:
        return None
    labels = _label_metrics(pairs)
    confusion = []
    for (expected, observed), rows in sorted(pairs.items()):
        confusion.append(Confusion(expected=expected, observed=observed, count=rows))
    return Classification(
        labels=tuple(label.label for label in labels),
        per_label=tuple(labels),
        confusion=tuple(confusion),
        total_pairs=pairs.total(),
    )
