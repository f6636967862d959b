"""A result depends on its own cell alone, and not on how it was obtained or on what ran beside it."""

import random
import re

import pytest

from coder_eval.testing import ModelServer
from tests.compiler.test_against import commit
from tests.executor.support import logged_usd
from tests.properties.generator import random_edits, random_skills, random_suite, seeds, slow_feature_of
from tests.properties.model import EXPERIMENT, Reach
from tests.properties.programs import model
from tests.properties.runs import results_in, run


@pytest.fixture
def project(project):
    with ModelServer(model) as server:
        project.env |= server.env
        yield project


@pytest.mark.parametrize("seed", seeds(default=1))
def test_after_any_edit_resume_reuse_and_evaluate_give_what_a_fresh_run_gives(project, tmp_path, seed):
    rng = random.Random(seed)
    suite = random_suite(rng, tasks=4, variants=2, slow_feature=slow_feature_of(seed))
    check_rounds_of_edits(project, suite, rng, tmp_path / "runs", rounds=3)


@pytest.mark.parametrize("seed", seeds(default=1))
def test_the_same_holds_for_a_skills_own_evals(project, tmp_path, seed):
    rng = random.Random(f"skills {seed}")
    check_rounds_of_edits(project, random_skills(rng, skills=3), rng, tmp_path / "runs", rounds=2)


def check_rounds_of_edits(project, suite, rng, runs, *, rounds):
    suite.write_to(project)
    print(suite)

    # Resume and reuse each build on their own last result, so that work is regraded and copied more than once.
    fresh = run(project, suite, runs / "fresh-0")
    reused = run(project, suite, runs / "reused-0", reuse=runs / "fresh-0")
    resumed = run(project, suite, runs / "resumed")
    assert_same(resumed, fresh, "in a second run")
    assert_same(reused, fresh, "after --reuse")

    for number in range(1, rounds + 1):
        edits = random_edits(rng, suite)
        for edit in edits:
            print(f"round {number}: {edit.name}")
            edit.apply()
        suite.write_to(project)
        reach = reach_by_task(suite, edits)

        before = fresh
        fresh = run(project, suite, runs / f"fresh-{number}")
        for edit in edits:
            assert_is_noticed(edit, before, fresh)

        before = resumed
        resumed = run(project, suite, runs / "resumed", resume=True)
        assert_same(resumed, fresh, "after --resume")
        assert_no_needless_work(before, resumed, reach)

        before = reused
        reused = run(project, suite, runs / f"reused-{number}", reuse=runs / f"reused-{number - 1}")
        assert_same(reused, fresh, "after --reuse")
        assert_no_needless_work(before, reused, reach)

        assert_evaluate_agrees_or_says_why_not(project, suite, runs / f"fresh-{number - 1}", fresh, reach)


@pytest.mark.parametrize("seed", seeds(default=1))
def test_a_result_does_not_depend_on_the_other_variants_or_their_order(project, tmp_path, seed):
    rng = random.Random(f"variants {seed}")
    suite = random_suite(rng, tasks=3, variants=3, most_users=1, slow_feature=slow_feature_of(seed) if seed else None)
    print(suite)

    def run_with(variants, name):
        suite.variants = variants
        suite.write_to(project)
        return run(project, suite, tmp_path / "runs" / name, max_parallel=rng.choice([1, 4]))

    variants = suite.variants
    alone = {}
    for variant in variants:
        alone |= run_with([variant], variant["variant_id"])

    assert_same(run_with(variants, "together"), alone, "with the other variants")
    assert_same(run_with(variants[::-1], "reversed"), alone, "in reverse order")


@pytest.mark.parametrize("seed", seeds(default=1))
def test_each_side_of_against_gives_what_a_plain_run_of_its_files_gives(project, tmp_path, seed):
    rng = random.Random(f"against {seed}")
    suite = random_suite(rng, tasks=3, variants=1, most_users=1, slow_feature=slow_feature_of(seed) if seed else None)
    suite.files.pop(".git/HEAD", None)
    suite.write_to(project)
    print(suite)
    commit(project)
    runs = tmp_path / "runs"
    before = run(project, suite, runs / "before")

    under_test = [edit for task in suite.tasks for edit in task.edits if edit.is_under_test]
    edits = rng.sample(under_test, rng.randint(1, len(under_test)))
    for edit in edits:
        print(edit.name)
        edit.apply()
    suite.write_to(project)
    after = run(project, suite, runs / "after")

    edited = {task.name for edit in edits for task in edit.tasks}
    expected = {}
    for side, results in (("base", before), ("head", after)):
        for trial, result in results.items():
            if task_name(trial) in edited:
                expected[side, *trial[1:]] = result
    against = {"against": "HEAD"}
    assert_same(run(project, suite, runs / "against", against), expected, "under --against")
    reused = run(project, suite, runs / "reused", against, reuse=runs / "before")
    assert_same(reused, expected, "under --against with --reuse")
    for (side, _, _), result in reused.items():
        assert bool(result.record["reused_from"]) == (side == "base")


@pytest.mark.parametrize("seed", seeds(default=1))
def test_rounds_that_are_capped_resumed_and_extended_give_what_an_unbroken_run_gives(project, tmp_path, seed):
    rng = random.Random(f"rounds {seed}")
    suite = random_suite(rng, tasks=4, variants=2, most_users=1)
    suite.tasks = rng.sample(suite.tasks, 2)
    suite.write_to(project)
    print(suite)
    runs = tmp_path / "runs"
    fresh = run(project, suite, runs / "fresh")

    def run_rounds(name, **options):
        flags = {"until_decided": True, "repeats": 3}
        results = run(project, suite, runs / name, flags, reuse=runs / "fresh", **options)
        assert_each_repeat_is_like(fresh, results, f"in the run `{name}`")
        return results

    unbroken = run_rounds("unbroken")
    whole_usd = logged_usd(runs / "unbroken")
    capped = run_rounds("capped", max_usd=whole_usd * rng.uniform(0.1, 0.6), max_parallel=1)
    assert fresh.keys() <= capped.keys() < unbroken.keys()

    resumed = run_rounds("capped", resume=True)
    assert resumed.keys() == unbroken.keys()
    assert_kept(capped, resumed)
    assert logged_usd(runs / "capped") >= whole_usd - 1e-9

    _, task_id, _ = rng.choice(sorted(fresh))
    project.cli("extend", runs / "capped", "--repeats", 4, "--task", task_id, "--run-dir", runs / "extended")
    extended = results_in(runs / "extended")
    added = {(variant["variant_id"], task_id, repeat) for variant in suite.variants for repeat in range(4)}
    assert extended.keys() == resumed.keys() | added
    assert_kept(resumed, extended)
    assert_each_repeat_is_like(fresh, extended, "after `extend`")


def task_name(trial):
    """The task that a trial comes from, also when it is one row of a dataset or a skill's case."""
    _, task_id, _ = trial
    return re.split("[/-]", task_id)[0]


def assert_each_repeat_is_like(fresh, results, how):
    for (variant, task_id, repeat), result in results.items():
        assert_alike(result, fresh[variant, task_id, 0], f"{variant, task_id, repeat} differs {how}")


def assert_kept(before, after):
    for trial, result in before.items():
        assert after[trial].record["completed_at"] == result.record["completed_at"], f"{trial} was done again"


def reach_by_task(suite, edits):
    reach = {task.name: Reach.NOTHING for task in suite.tasks}
    for edit in edits:
        for task in edit.tasks:
            reach[task.name] = edit.reach
            if task.reruns_to_regrade and edit.reach is Reach.GRADING:
                reach[task.name] = Reach.AGENT
    return reach


def assert_same(results, expected, how):
    assert results.keys() == expected.keys()
    for trial, result in results.items():
        assert_alike(result, expected[trial], f"{trial} differs {how}")


def assert_alike(result, expected, message):
    assert_same_files(result.work, expected.work, message)
    assert result.post_run == expected.post_run, message
    # A regrade never changes the artifacts, so what `post_run` wrote there is from the time of the agent's run.
    if not (result.record["regraded"] and result.record["post_run_results"]):
        assert_same_files(result.files, expected.files, message)
    assert result.scores == expected.scores, message
    assert result.weighted_score == expected.weighted_score, message
    assert result.status == expected.status, message
    assert result.fingerprints == expected.fingerprints, message


def assert_same_files(files, expected, message):
    """File by file, so that a failure shows the first difference and not the whole workspace."""
    assert sorted(files) == sorted(expected), message
    for name, text in files.items():
        assert text == expected[name], f"{message}, in {name}"


def assert_is_noticed(edit, before, after):
    """Without this, agents and graders that saw nothing would satisfy the property."""
    if edit.reach is Reach.NOTHING or not edit.is_visible:
        return
    names = {task.name for task in edit.tasks}
    trials = [trial for trial in after if task_name(trial) in names]
    assert any(after[trial].outcome != before[trial].outcome for trial in trials), f"nothing noticed `{edit.name}`"


def assert_no_needless_work(before, after, reach):
    """Without this, running everything again would satisfy the property."""
    for trial, result in after.items():
        earlier = before[trial].record
        if reach[task_name(trial)] < Reach.AGENT:
            assert result.record["started_at"] == earlier["started_at"], f"{trial} was run again"
        if reach[task_name(trial)] < Reach.GRADING:
            assert result.record["completed_at"] == earlier["completed_at"], f"{trial} was graded again"


def assert_evaluate_agrees_or_says_why_not(project, suite, run_dir, fresh, reach):
    outcome = project.cli("evaluate", suite.path, run_dir, "-e", EXPERIMENT, env={"COLUMNS": "1000"})
    if outcome.code == 2 and any("reward" in task.keys and reach[task.name] for task in suite.tasks):
        assert "--force" in outcome.stderr  # A verifier cannot grade again without the agent's container.
        return
    assert outcome.code in (0, 1, 3)
    lines = outcome.stderr.splitlines()
    notes = " ".join(line for line in lines if "since the agent worked" in line or "cannot be restored" in line)

    for trial, result in results_in(run_dir).items():
        name = task_name(trial)
        if reach[name] < Reach.AGENT:
            assert_alike(result, fresh[trial], f"{trial} differs after `evaluate`")
            assert name not in notes
        elif result.work != fresh[trial].work or result.scores != fresh[trial].scores:
            # A note names the first few tasks, and counts the rest.
            assert name in notes or " more" in notes, f"`evaluate` did not say that the work in {trial} is outdated"
