import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coder_eval import reports
from coder_eval.errors import BadInput
from coder_eval.plan import Half
from coder_eval.spec.gate import Gate
from tests.reports.synthetic import FAIL, PASS, each, usage, write_run


def judged(runs, baseline=None, **gate):
    return reports.load(runs, gate=Gate(**gate), baseline=baseline)


@pytest.mark.parametrize(
    ("letters", "code"),
    [("PPPPF", 0), ("PPPPE", 0), ("PPPFF", 1), ("PPEFF", 1), ("PPPEF", 3), ("P" + "E" * 39, 3), ("PPPS-", 3)],
)
def test_a_threshold_is_judged_on_bounds(make, letters, code):
    assert judged(make({"a": each(*letters)}), min_pass_rate=0.8).exit_code == code


@pytest.mark.parametrize(("letters", "code"), [("PP", 0), ("PF", 1), ("PT", 1), ("PE", 1), ("P-", 1), ("PU", 1)])
def test_without_a_gate_every_trial_must_pass(make, letters, code):
    assert reports.load(make({"a": each(*letters)})).exit_code == code


def test_a_run_that_was_not_graded_answers_to_no_gate(make):
    assert reports.load(make({"a": each("UU")}, graded=False, gate={"min_pass_rate": 1})).exit_code == 0
    assert reports.load(make({"a": each("UE")}, graded=False)).exit_code == 1


def test_a_gate_that_asks_for_nothing_asks_for_everything(make):
    assert [judged(make({"a": each(*letters)})).exit_code for letters in ("PP", "PF", "PE")] == [0, 1, 3]


def test_flags_replace_only_their_own_keys_of_the_block(project, make):
    run = make({"a": each("PF", "PE")}, gate={"min_pass_rate": 0.9, "min_scored": 2})
    assert project.cli("gate", run).code == 1
    outcome = project.cli("gate", run, "--min-pass-rate", "0.5", "-f", "json")
    assert outcome.code == 3
    assert [(one["decision"], one["evidence"]) for one in json.loads(outcome.stdout)["checks"]][1] == (
        "undecided",
        "t1 has 1",
    )


def test_rules_select_by_task_tag_and_variant_and_the_rest_is_shown_as_ungated(make):
    cells = {"fix-a": "PP", "fix-b": "PF", "docs": "FF", "smoke": "PP"}
    rules = [{"task": "fix-*", "variant": "new", "min_pass_rate": 0.75}, {"tag": "smoke", "min_pass_rate": 1}]
    run = make({"old": cells, "new": cells}, gate={"rules": rules}, cell=lambda task, _: {"tags": (task,)})
    gate = reports.load(run).gate
    assert [(check.subject, check.decision) for check in gate.checks] == [
        ("new/fix-a", "passed"),
        ("new/fix-b", "failed"),
        ("old, tag smoke", "passed"),
        ("new, tag smoke", "passed"),
    ]
    assert gate.ungated == ("old/fix-a", "old/fix-b", "old/docs", "new/docs")
    assert "The gate did not check the task old/fix-a, the task old/fix-b" in (run / "run.md").read_text()


def test_a_control_arm_and_quarantined_tasks_decide_nothing(make):
    run = make({"control": each("F", "F"), "new": each("P", "F")})
    report = judged(run, min_pass_rate=1, variants=("new",), ungated=("t1",))
    assert (report.exit_code, report.gate.ungated) == (0, ("control/*", "new/t1"))
    text = b"".join(reports.render(report, "terminal")).decode()
    assert "The gate did not check the variant control, the task new/t1." in text


@pytest.mark.parametrize(
    "gate", [{"rules": [{"tag": "smok", "min_scored": 1}]}, {"variants": ["b"]}, {"ungated": ["*"]}]
)
def test_a_gate_that_matches_nothing_does_not_pass(make, gate):
    assert judged(make({"a": each("P")}), **gate).exit_code == 3


STEADY = ["PPPF", "PPFP", "PPPP"] * 10


@pytest.mark.parametrize(
    ("before", "after", "margin", "code"),
    [
        (STEADY, STEADY, None, 0),
        (STEADY, ["PPPP", "PFFP", "PPPF"] * 2 + STEADY[6:], None, 0),
        (STEADY, ["PFFF"] * 30, None, 1),
        (["P"] * 2, ["F"] * 2, None, 3),
        (["PPP"] * 3, ["FFF"] * 3, None, 1),
        (["P" * 10] * 30, ["F" * 10] + ["P" * 10] * 29, None, 1),
        (STEADY, ["PPPP"] + ["EEEE"] * 29, None, 3),
        (["FFFF"] + ["EEEE"] * 29, ["FFFF"] * 30, None, 3),
        (["PPPP"] * 30, ["PPPF"] * 30, 0.4, 0),
        (["PPPP"] * 30, ["PPPF"] * 30, 0.25, 3),
        (["PPPP"] * 30, ["PPPF"] * 30, 0.1, 1),
        (["P"] * 5, ["P"] * 5, 0.05, 3),
    ],
)
def test_a_regression_is_told_from_noise(make, before, after, margin, code):
    old, new = make({"a": each(*before)}), make({"a": each(*after)})
    assert judged(new, baseline=old, max_regression=margin).exit_code == code


def test_the_command_names_the_task_that_regressed(project, make):
    old, new = make({"a": each(*["P" * 10] * 30)}), make({"a": each("F" * 10, *["P" * 10] * 29)})
    outcome = project.cli("gate", new, "--baseline", old)
    assert outcome.code == 1
    assert "t0 fell from 10/10 to 0/10" in outcome.stdout


def test_a_run_is_not_its_own_baseline(project, make):
    (latest := project.root / "latest").symlink_to(run := make({"a": each("F")}))
    with pytest.raises(BadInput, match="also the baseline"):
        judged(run, baseline=latest)


def test_a_baseline_with_other_tasks_decides_nothing(make):
    assert judged(make({"a": each("P")}), baseline=make({"a": each("P", prefix="other")})).exit_code == 3


def test_without_a_baseline_run_variants_are_held_against_the_baseline_variant(make):
    run = make({"a": each(*STEADY), "b": each(*["PFFF"] * 30)}, gate={"max_regression": 0.05})
    assert [(check.subject, check.decision) for check in reports.load(run).gate.checks] == [("b", "failed")]


def test_rerunning_the_unscored_trials_qualifies_a_release(make):
    first, again = make({"a": each("PP", "PE", "--")}), make({"a": {"t1": "P", "t2": "PP"}})
    assert [judged(runs, min_pass_rate=1).exit_code for runs in ([first], [again, first])] == [3, 0]


def test_copies_and_reused_trials_count_and_cost_once(project, make):
    paid = {"total_token_usage": usage(0.25), "started_at": "2027-01-01T00:00:00.000001"}
    first = make({"a": each([FAIL | paid], [PASS | paid])})
    regraded = make({"a": each(*[[PASS | paid | {"reused_from": first.name}]] * 2)})
    report = reports.load([first, first, shutil.copytree(first, project.root / "copy"), regraded])
    assert [trial.outcome for trial in report.trials] == ["failed", "passed"]
    assert report.spend.total == 0.5


@given(st.lists(st.text("PFTES-", min_size=1, max_size=4), min_size=2, max_size=3))
def test_a_merge_keeps_every_scored_trial_and_every_empty_place(tmp_path_factory, runs):
    folder = tmp_path_factory.mktemp("merge")
    report = reports.load([write_run(folder / str(index), {"a": each(letters)}) for index, letters in enumerate(runs)])
    stats, everything = report.pooled.statistics.variants["a"], "".join(runs)
    assert (stats.passed, stats.scored) == (everything.count("P"), sum(map(everything.count, "PFT")))
    assert stats.unscored + stats.aborted == max(0, max(map(len, runs)) - stats.scored)
    assert [trial.replicate_index for trial in report.trials] == list(range(len(report.trials)))


def test_a_missing_shard_cannot_pass_the_gate(make):
    shards = [make({"a": each(*"PPPPPP")}, shard=(index, 3), gate={"min_pass_rate": 0.9}) for index in (1, 2, 3)]
    assert (len(reports.load(shards[0]).trials), reports.load(shards[0]).exit_code) == (2, 0)
    assert [judged(shards[:count]).exit_code for count in (1, 2, 3)] == [3, 3, 0]
    assert judged(shards).statistics.variants["a"].scored == 6


@pytest.mark.parametrize(
    ("letters", "code", "decision"), [("PPFPPP", 0, "undecided"), ("PPEPPP", 3, "undecided"), ("FPFPFP", 1, "failed")]
)
def test_a_shard_fails_only_a_gate_that_the_whole_run_cannot_pass(make, letters, code, decision):
    shard = reports.load(make({"a": each(*letters)}, shard=(1, 2), gate={"min_pass_rate": 0.8}))
    assert (shard.exit_code, shard.gate.decision) == (code, decision)
    assert (b"<error" in b"".join(reports.render(shard, "junit"))) == ("E" in letters)


def test_a_shard_with_no_tasks_passes_and_has_reports(make, read):
    empty = make({"a": each("P")}, shard=(2, 2), gate={"min_pass_rate": 1})
    assert (reports.load(empty).exit_code, read(empty, "run.json")["task_results"]) == (0, [])


def test_a_replay_merges_only_with_its_own_shards(make):
    live = make({"a": each("P", "P")})
    shards = [make({"a": each("P", "P")}, shard=(n, 2), environment_info={"replay_of": live.name}) for n in (1, 2)]
    assert judged(shards).exit_code == 0
    with pytest.raises(BadInput, match="is a replay"):
        judged([live, *shards])


def test_passes_under_another_set_up_do_not_qualify_this_one(make):
    old = make({"a": each("PPPP")}, cell=lambda *_: {"agent": Half(fingerprint="old")})
    report = judged([old, make({"a": each("F")})], min_pass_rate=0.8)
    assert (report.exit_code, report.pooled.exit_code, report.pooled.gate.checks[-1].subject) == (1, 3, "the merge")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["gate", ".", "--min-pass-rate", "80"], "between 0 and 1"),
        (["gate", ".", "--min-pass-rate", "nan"], "between 0 and 1"),
        (["gate", "."], "not a run directory"),
        (["report", ".", "--rebuild", "-f", "md"], "no other option"),
    ],
)
def test_bad_input_is_refused_with_its_cause(project, args, cause):
    outcome = project.cli(*args)
    assert outcome.code == 2
    assert cause in outcome.stderr


def test_the_gates_line_counts_the_failed_checks_that_it_does_not_name(project, make):
    run = make({name: {"t": "F"} for name in "abc"})
    assert "of b is 0%, and has to be at least 100%. And 1 more check, in" in project.cli("gate", run).stdout


def test_tasks_whose_criteria_changed_since_the_baseline_are_named(project, make):
    old = make({"a": {"same": "P", "edited": "P"}})
    edited = {"edited": {"grading": Half(fingerprint="e" * 32, keys={"success_criteria": 0})}}
    new = make({"a": {"same": "P", "edited": "F", "added": "P"}}, cell=lambda task, _: edited.get(task, {}))
    assert "The criteria of edited changed since the baseline" in project.cli("gate", new, "--baseline", old).stdout
