import pytest

from coder_eval import reports
from tests.reports.synthetic import FAIL, PASS, each, usage


def test_a_pass_rate_is_four_numbers_and_their_bounds(make, read):
    run = make({"a": each("P", *"E" * 37, "S", "-")})
    stats = read(run, "experiment.json")["statistics"]["variants"]["a"]
    assert [stats[key] for key in ("passed", "scored", "unscored", "aborted", "pass_rate")] == [1, 1, 37, 2, 1.0]
    assert stats["bounds"] == [0.025, 1.0]
    counts = "1 of 1 scored, 37 unscored, 2 aborted, so the rate over all trials is between 2.5% and 100%"
    assert counts in reports.load(run).headline
    assert read(run, "run.json")["pass_rate"] == 1 / 39


def test_a_timeout_counts_zero_and_an_outage_not_at_all(make):
    stats = reports.load(make({"a": each("PTEU")})).statistics.variants["a"]
    assert (stats.pass_rate, stats.mean_score) == (0.5, 0.5)


def test_the_task_is_the_unit(make):
    results = {
        "once": each(*"P" * 15, *"F" * 15),
        "often": each(*["P" * 10] * 15, *["F" * 10] * 15),
        "uneven": each("P" * 9, "F"),
    }
    stats = reports.load(make(results)).statistics.variants
    assert stats["often"].interval == stats["once"].interval
    assert stats["uneven"].pass_rate == 0.5


def test_variants_are_called_better_worse_or_undecided(make, read):
    middling, good, bad = ["PPFF"] * 20, ["PPPP"] * 20, ["FFFF"] * 20
    run = make({"base": each(*middling), "good": each(*good), "bad": each(*bad), "same": each(*middling)})
    found = read(run, "experiment.json")["statistics"]["comparisons"]
    assert [(one["baseline"], one["variant"], one["difference"], one["verdict"]) for one in found] == [
        ("base", "good", 0.5, "better"),
        ("base", "bad", -0.5, "worse"),
        ("base", "same", 0, "undecided"),
    ]
    assert all(one["p_value"] > 0 and one["interval"][0] < one["difference"] < one["interval"][1] for one in found)


def test_comparisons_are_paired_and_widen_with_the_number_of_variants(make):
    before, after = each(*["PPPF", "FFFF"] * 6, "EEEE"), each(*["PPPP", "PFFF"] * 6, "FFFF")
    (alone,) = reports.load(make({"a": before, "b": after})).statistics.comparisons
    among, *_ = reports.load(make({"a": before, "b": after, "c": after, "d": after})).statistics.comparisons
    assert (alone.tasks, alone.difference, alone.verdict) == (12, 0.25, "better")
    assert among.interval[0] < alone.interval[0]
    assert among.p_value == pytest.approx(3 * alone.p_value)


def test_one_task_in_thirty_that_collapses_is_named(make):
    report = reports.load(make({"a": each(*["P" * 10] * 30), "b": each("F" * 10, "FFF" + "P" * 7, *["P" * 10] * 28)}))
    (comparison,) = report.statistics.comparisons
    assert comparison.verdict == "undecided"
    assert [(one.task_id, one.verdict) for one in comparison.changed_tasks] == [("t0", "worse")]
    assert "t0 fell from 10/10 to 0/10" in report.headline


def test_tasks_that_never_vary_do_not_hide_one_that_does(make):
    report = reports.load(make({"a": each(*["PPPPP"] * 30), "b": each("FFFFF", *["PPPPP"] * 29)}))
    assert "t0 fell from 5/5 to 0/5" in report.headline


def test_pass_at_k_stops_at_the_fewest_scored_repeats(make):
    stats = reports.load(make({"a": each("PFFF", "PPEE", "EEEE")})).statistics.variants["a"]
    assert stats.pass_at_k == {"1": 0.625, "2": 0.75}
    assert stats.pass_hat_k == {"1": 0.625, "2": 0.5}
    assert stats.flaky_tasks == ("t0",)


def test_costs_are_compared_and_an_unknown_cost_is_never_zero(make):
    def priced(cost):
        return each(*[[outcome | {"total_token_usage": usage(cost)} for outcome in (PASS, FAIL)]] * 4)

    report = reports.load(make({"a": priced(0.1), "b": priced(0.3), "c": priced(None)}))
    dear, unpriced = report.statistics.comparisons
    assert report.statistics.variants["b"].cost_per_pass_usd == pytest.approx(0.6)
    assert (dear.cost_usd.difference, dear.cost_usd.ratio.value, dear.tokens.ratio.value) == pytest.approx((0.2, 3, 1))
    assert "at $0.300 a trial against $0.100" in report.headline
    assert (unpriced.cost_usd, report.statistics.variants["c"].cost_per_pass_usd, report.spend.complete) == (
        None,
        None,
        False,
    )


def test_rates_are_broken_down_by_tag_and_axis(make):
    results = {"big-x": each("P", "P"), "big-y": each("P", "F"), "small-x": each("F", "F")}
    axes = {name: dict(zip(("model", "prompt"), name.split("-"), strict=True)) for name in results}
    stats = reports.load(make(results, axes=axes, cell=lambda task, _: {"tags": ("all", task)})).statistics
    assert {tag: rates["big-y"].pass_rate for tag, rates in stats.by_tag.items()} == {"all": 0.5, "t0": 1, "t1": 0}
    big = stats.by_axis["model"]["big"]
    assert (big.pass_rate, big.scored, big.tasks) == (0.75, 4, 2)


def test_a_matrix_is_compared_along_its_last_axis(make):
    results = {"big-x": each("P", "P"), "big-y": each("P", "P"), "small-x": each("F", "F"), "small-y": each("P", "F")}
    axes = {name: dict(zip(("model", "prompt"), name.split("-"), strict=True)) for name in results}
    run = make(results, axes=axes)
    compared = reports.load(run).statistics.last_axis_comparisons
    found = [(one.baseline, one.variant, one.difference) for one in compared]
    assert "Changing only the prompt" in (run / "run.md").read_text()
    assert found == [("big-x", "big-y", 0), ("small-x", "small-y", 0.5)]


@pytest.mark.parametrize("letters", ["E", "-", "U", "P"])
def test_every_format_copes_with_next_to_no_evidence(make, letters):
    report = reports.load(make({"a": each(letters), "b": each(letters)}))
    assert report.statistics.comparisons[0].verdict == "undecided"
    for format in ("terminal", "md", "html", "junit", "json", "csv"):
        assert b"t0" in b"".join(reports.render(report, format)) or (letters, format) == ("-", "json")
