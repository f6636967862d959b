import pytest

from coder_eval import reports
from tests.reports.synthetic import FAIL, PASS, criterion, each


def row(expected, observed):
    result = criterion(float(expected == observed), expected_label=expected, observed_label=observed)
    return [(PASS if expected == observed else FAIL) | {"success_criteria_results": (criterion(0.0, step=0), result)}]


@pytest.fixture
def suite(make, read):
    def suite(rows, thresholds, **options):
        criteria = [{"type": "classification_match", "description": "label", "suite_thresholds": thresholds}]
        run = make(
            {"a": each(*rows, prefix="mood/")}, criteria=criteria, cell=lambda *_: {"suite_id": "mood"}, **options
        )
        return read(run, "a/mood/suite.json"), reports.load(run).exit_code

    return suite


def test_classification_metrics_follow_their_definitions(suite):
    found, _ = suite(
        [*[row("yes", "yes")] * 3, row("yes", "no"), row("no", "no"), row("no", "(other)")], {"accuracy": 0.6}
    )
    (aggregate,) = found["criterion_aggregates"]
    expected = {"count": 6, "completion_rate": 1, "mean": 2 / 3, "median": 1, "std": 2**0.5 / 3, "min": 0, "max": 1}
    expected |= {"accuracy": 2 / 3, "micro_f1": 2 / 3, "macro_f1": (6 / 7 + 0.5) / 3, "weighted_f1": (24 / 7 + 1) / 6}
    for label, figures in {"yes": (1, 0.75, 6 / 7), "no": (0.5, 0.5, 0.5), "(other)": (0, 0, 0)}.items():
        expected |= dict(zip((f"precision.{label}", f"recall.{label}", f"f1.{label}"), figures, strict=True))
    assert aggregate["metrics"] == pytest.approx(expected)
    assert {"expected": "yes", "observed": "no", "count": 1} in aggregate["details"]["confusion"]
    assert (found["passed"], found["rows_total"], found["rows_passed"], len(found["failed_samples"])) == (True, 6, 4, 2)


@pytest.mark.parametrize("metric", ["mean", "accuracy", "recall.yes", "precision.yes", "macro_f1"])
@pytest.mark.parametrize(
    ("others", "decision"), [("", "passed"), ("EEE", "undecided"), ("---", "undecided"), ("TTT", "failed")]
)
def test_rows_without_a_result_cannot_help_a_threshold(suite, metric, others, decision):
    found, _ = suite([row("yes", "yes"), *others], {metric: 0.9})
    assert found["criterion_aggregates"][0]["threshold_checks"][0]["decision"] == decision
    assert found["passed"] == (decision == "passed")


@pytest.mark.parametrize("gate", [None, {"min_pass_rate": 0}])
def test_a_shard_leaves_to_the_merge_what_the_other_shards_rows_can_meet(suite, gate):
    rows = [row("yes", "yes"), row("no", "no")] * 2
    found, code = suite(rows, {"recall.no": 1, "count": 4, "completion_rate": 1}, shard=(1, 2), gate=gate)
    assert {check["decision"] for check in found["criterion_aggregates"][0]["threshold_checks"]} == {"undecided"}
    assert code == 0
    assert suite(rows, {"count": 5}, shard=(1, 2), gate=gate)[1] == 1


def test_a_few_lost_rows_do_not_matter_when_the_threshold_holds_anyway(suite):
    found, code = suite([*[row("yes", "yes")] * 9, "E"], {"accuracy": 0.9}, gate={"min_pass_rate": 0})
    assert (found["passed"], code) == (True, 0)


@pytest.mark.parametrize("gate", [None, {"min_pass_rate": 0}])
def test_a_threshold_on_a_metric_that_does_not_exist_fails_the_run(suite, gate):
    found, code = suite([row("yes", "yes")], {"recall.no": 0.1}, gate=gate)
    assert (found["criterion_aggregates"][0]["threshold_checks"][0]["actual_value"], code) == (None, 1)
