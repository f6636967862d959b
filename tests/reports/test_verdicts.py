"""The verdict on these tasks: when it stands, what it leads with, and what a gate makes of it."""

import pytest

from coder_eval import reports
from coder_eval.spec.gate import Gate
from tests.reports.synthetic import FAIL, PASS, each, usage

GOOD = "P" * 10
HALF = "PF" * 5
BAD = "F" * 10


def on_these_tasks(run):
    return reports.load(run).statistics.comparisons[0].on_these_tasks


def gate_of(run, baseline=None, **gate):
    return reports.load(run, gate=Gate(**gate), baseline=baseline).gate


def test_four_tasks_are_enough_for_a_verdict_on_those_tasks(make, read):
    run = make({"old": each(*["FFF"] * 4), "new": each(*["PPP"] * 4)})
    experiment = read(run, "experiment.json")
    (comparison,) = experiment["statistics"]["comparisons"]
    assert (comparison["on_these_tasks"]["verdict"], comparison["verdict"]) == ("better", "undecided")
    assert experiment["headline"].startswith(
        "new is better than old on these 4 tasks: the pass rate went from 0% to 100%"
    )
    assert "The run does not show that this holds for other, similar tasks." in experiment["headline"]


def test_variants_within_the_margin_are_the_same(make):
    results = {"old": each(*[GOOD, BAD] * 10), "new": each(*[GOOD, BAD] * 10)}
    assert "new is the same as old on these 20 tasks, to within 10 points" in reports.load(make(results)).headline
    assert on_these_tasks(make(results, plan={"margin": 0.001})).verdict == "undecided"


def test_the_score_can_decide_the_verdict_and_the_gate(make):
    def scoring(score):
        return each(*[[FAIL | {"weighted_score": score}] * 5] * 10)

    results = {"old": scoring(0.8), "new": scoring(0.2)}
    by_passes = make(results)
    by_score = make(results, plan={"verdict_on": "score"})
    assert (on_these_tasks(by_passes).difference, on_these_tasks(by_passes).score.verdict) == (0, "worse")
    assert (on_these_tasks(by_score).verdict, on_these_tasks(by_score).pass_rate.difference) == ("worse", 0)
    assert "the mean score went from 0.80 to 0.20" in reports.load(by_score).headline
    assert [gate_of(run, max_regression=0.3).decision for run in (by_passes, by_score)] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([HALF] * 10, [GOOD] * 9 + ["PPPPPPPPPE"], "better"),
        ([HALF] * 10, ["PE" * 5] * 10, "undecided"),
        (["PE" * 5] * 10, [HALF] * 10, "undecided"),
        ([HALF] * 10, ["F-" * 5] * 10, "undecided"),
        ([GOOD] * 30, [GOOD] * 29 + ["PPPPPPPPPE"], "same"),
        ([GOOD] * 30, [GOOD] * 24 + ["E" * 10] * 6, "undecided"),
    ],
)
def test_a_verdict_stands_only_if_the_missing_trials_could_not_reverse_it(make, old, new, verdict):
    report = reports.load(make({"old": each(*old), "new": each(*new)}))
    found = report.statistics.comparisons[0].on_these_tasks
    assert (found.verdict, found.missing_could_reverse) == (verdict, verdict == "undecided")
    if verdict == "undecided":
        assert report.statistics.comparisons[0].verdict == "undecided"
        assert "with no score could change the answer" in report.headline
        assert "--resume" in report.advice.next_step.command


def test_one_trial_that_was_chosen_by_results_widens_the_interval_in_merges_and_gates(make):
    chosen = [PASS | {"sequential": True}, *HALF[1:]]
    plain = make({"a": each(HALF, HALF), "b": each(HALF, HALF)})
    sequential = make({"a": each(chosen, HALF), "b": each(HALF, HALF)})
    assert on_these_tasks(sequential).interval[0] < on_these_tasks(plain).interval[0]
    assert on_these_tasks([sequential, plain]).sequential
    against_it = reports.load(plain, baseline=sequential).statistics.baseline_run_comparisons
    assert [one.on_these_tasks.sequential for one in against_it] == [True, False]


def test_a_gate_fails_a_fall_on_a_small_suite_unless_missing_trials_could_make_up_for_it(make):
    old = make({"a": each(*["PPP"] * 4)})
    assert gate_of(make({"a": each(*["FFF"] * 4)}), old).decision == "failed"
    assert gate_of(make({"a": each(*["FFF" + "E" * 30] * 4)}), old).decision == "undecided"


@pytest.mark.parametrize(("shared", "decision"), [(1, "undecided"), (10, "undecided"), (18, "passed")])
def test_a_gate_needs_most_of_the_baselines_tasks(make, shared, decision):
    old = make({"a": each(*"P" * 20)})
    gate = gate_of(make({"a": each(*"P" * shared) | each("F", prefix="renamed")}), old)
    assert gate.decision == decision
    assert f"only {shared} of the baseline's 20 tasks" in gate.checks[0].evidence


@pytest.mark.parametrize("gate", [{}, {"min_pass_rate": 0.5}, {"variants": ("a",), "min_pass_rate": 0.5}])
def test_a_regression_gate_without_a_baseline_is_undecided(make, gate):
    results = {name: each(*[GOOD] * 30) for name in ("ab" if "variants" in gate else "a")}
    result = gate_of(make(results), max_regression=0.1, **gate)
    assert (result.decision, result.checks[-1].requirement) == ("undecided", "a baseline to compare with")


def test_several_winners_are_compared_with_each_other(make):
    results = {name: each(*[letters] * 8) for name, letters in {"a": BAD, "b": HALF, "c": GOOD, "d": GOOD}.items()}
    report = reports.load(make(results))
    verdicts = {one.baseline: one.on_these_tasks.verdict for one in report.statistics.winner_comparisons}
    assert (verdicts["b"], verdicts["d"] in ("same", "undecided")) == ("better", True)
    assert "Among the winners: c " in report.headline
    assert "is better than b" in report.headline


def test_a_matrix_leads_with_the_axis_under_test(make):
    results = {"none_x": each(*[BAD] * 4), "none_y": each(*[GOOD] * 4), "kit_x": each(*[GOOD] * 4)}
    results["kit_y"] = each(*[BAD] * 4)
    axes = {name: dict(zip(("plugin", "harness"), name.split("_"), strict=True)) for name in results}
    report = reports.load(make(results, axes=axes))
    assert report.statistics.axis_under_test == "plugin"
    assert report.headline.startswith("kit_x is better than none_x")
    assert "kit_y is worse than none_y" in report.headline
    assert "none_y is better" not in report.headline


def test_a_change_of_model_is_in_the_headline(make):
    run = make({name: each([PASS | {"model_used": f"model-{name}"}]) for name in "ab"})
    assert "The model changed from model-a to model-b." in reports.load(run).headline


@pytest.mark.parametrize("spelling", ["anthropic/claude-sonnet-4-6", "us.anthropic.claude-sonnet-4-6-v1:0"])
def test_two_spellings_of_one_model_are_no_change_of_model(make, spelling):
    run = make({"a": each([PASS | {"model_used": "claude-sonnet-4-6"}]), "b": each([PASS | {"model_used": spelling}])})
    assert "model changed" not in reports.load(run).headline


@pytest.mark.parametrize(("backend", "routing"), [("vertex", "google_vertex"), ("foundry", "microsoft_foundry")])
def test_the_suggested_command_keeps_the_runs_backend(make, backend, routing):
    run = make({"a": each("PE", "EE"), "b": each("PE", "EE")}, environment_info={"api_routing": routing})
    assert reports.load(run).advice.next_step.command[-2:] == ("--backend", backend)


def test_a_matrix_names_the_models_that_its_headline_does_not_compare(make):
    results = {name: each([PASS | {"model_used": f"model-{name[0]}"}]) for name in ("x_a", "x_b", "y_a", "y_b")}
    axes = {name: dict(zip(("harness", "plugin"), name.split("_"), strict=True)) for name in results}
    assert "| model | model-x → model-y |" in (make(results, axes=axes) / "run.md").read_text()


def test_tasks_that_tell_nothing_are_named(make):
    run = make({"a": {"easy": "PP", "hard": "FF", "open": "PF"}, "b": {"easy": "PP", "hard": "FF", "open": "PP"}})
    advice = reports.load(run).advice
    assert (advice.always_passing_tasks, advice.always_failing_tasks) == (("easy",), ("hard",))
    assert "so they cannot show a difference: easy." in (run / "run.md").read_text()


def test_the_upper_bound_of_a_high_score_has_two_decimals(make):
    nearly = FAIL | {"weighted_score": 0.9}
    assert " to 1.00)" in (make({"a": each(*[[PASS, nearly]] * 6)}) / "run.md").read_text()


def test_trials_that_were_not_needed_are_a_saving(make):
    paid = PASS | {"total_token_usage": usage(0.25)}
    run = make({name: each([paid, "-", "-"]) for name in "ab"}, not_needed=("a/t0/01", "a/t0/02", "b/t0/01", "b/t0/02"))
    markdown = (run / "run.md").read_text()
    assert "Stopping early saved 4 of 6 trials: about \\$1.00" in markdown
    assert "aborted" not in markdown
