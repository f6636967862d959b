"""`--until-decided`, by itself and with reuse, resume, a spending cap and a gate."""

import signal
from collections import Counter

import pytest

from tests.executor.support import meeting_place, reply, says, wait_for
from tests.project import exists, scripted

TASKS = 8
REPEATS = 12
FULL = 2 * TASKS * REPEATS
SOLVES = "touch out.txt"


def suite(project, old="true", new=SOLVES, sandbox=None, **keys):
    for number in range(TASKS):
        project.task(f"t{number}", exists("out.txt"), initial_prompt=f"t{number}", sandbox=sandbox or {})
    experiment(project, old, new, **keys)


def experiment(project, old, new, **keys):
    variants = [{"variant_id": "old", "agent": scripted(old)}, {"variant_id": "new", "agent": scripted(new)}]
    project.write("e.yaml", {"experiment_id": "e", "defaults": {"repeats": REPEATS}, "variants": variants, **keys})


def until_decided(project, *flags, **options):
    return project.run("-e", "e.yaml", "--until-decided", *flags, **options)


def trials(run):
    return {str(path.parent.relative_to(run.run_dir)) for path in run.run_dir.glob("*/*/*/task.json")}


def comparison(run):
    return run.json("experiment.json")["statistics"]["comparisons"][0]["on_these_tasks"]


def aborted(run):
    return sum(variant["aborted"] for variant in run.json("experiment.json")["statistics"]["variants"].values())


def test_a_clear_change_stops_early_and_what_was_not_needed_is_not_aborted(project):
    suite(project)

    run = until_decided(project)

    assert comparison(run)["verdict"] == "better"
    assert len(trials(run)) <= FULL / 3
    assert aborted(run) == run.json("run.json")["tasks_not_run"] == 0
    assert len(run.json("execution.json")["not_needed"]) == FULL - len(trials(run))
    low, high = comparison(run)["interval"]
    assert f"+100 points ({low * 100:+.0f} to {high * 100:+.0f}), better" in run.stderr

    resumed = until_decided(project, "--resume", into=run.run_dir)
    assert "Round" not in resumed.stderr
    assert comparison(resumed) == comparison(run)


def test_a_wider_margin_reaches_same_sooner_and_min_scored_is_a_floor(project):
    suite(project, SOLVES, SOLVES + " other", until_decided=True)
    narrow = project.run("-e", "e.yaml")
    wide = project.run("-e", "e.yaml", "--margin", 40)
    assert comparison(wide)["verdict"] == "same"
    assert len(trials(wide)) < len(trials(narrow))

    experiment(project, "true", SOLVES, gate={"min_scored": 5, "variants": ["new"]})
    floored = until_decided(project)
    assert floored.code == 0
    assert min(Counter(name.rpartition("/")[0] for name in trials(floored)).values()) == 5


def test_a_reused_baseline_counts_and_only_the_other_side_runs(project):
    suite(project, "true", "true other")
    earlier = project.run("-e", "e.yaml", "-j", 8)
    experiment(project, "true", SOLVES)

    run = until_decided(project, "--reuse", earlier.run_dir)

    by_variant = Counter(name.partition("/")[0] for name in trials(run))
    assert by_variant["old"] == TASKS * REPEATS == run.stderr.count("(reused from")
    assert by_variant["new"] <= TASKS * 3
    assert comparison(run)["verdict"] == "better"


def flaky(folder, passes_of_four, slow_outcome):
    """Passes the first few of every four trials of a task. One of the two outcomes is slow."""
    take_number = f'task=$(tail -n 1); n=0; until mkdir "{folder}-$task-$n" 2>/dev/null; do n=$((n + 1)); done'
    sleep = {"pass": "; sleep 0.2; fi", "fail": "; else sleep 0.2; fi"}[slow_outcome]
    return f"{take_number}; if [ $((n % 4)) -lt {passes_of_four} ]; then {SOLVES}{sleep}"


def test_the_trials_chosen_do_not_depend_on_which_finish_first(project):
    folder, sandbox = meeting_place(project)
    chosen = []
    for slow in ("pass", "fail"):
        suite(project, flaky(f"{folder}/old-{slow}", 2, slow), flaky(f"{folder}/new-{slow}", 3, slow), sandbox)
        run = until_decided(project, "-j", 16)
        assert "Round 2" in run.stderr
        chosen.append(trials(run))
    assert chosen[0] == chosen[1]


def test_a_run_that_is_killed_in_a_round_resumes_to_what_a_whole_run_gives(project):
    folder, sandbox = meeting_place(project)
    waits = f"if [ $(tail -n 1) = t3 ]; then until [ -e {folder}/go ]; do sleep 0.05; done; fi; {SOLVES}"
    suite(project, "true", waits, sandbox)
    run_dir = project.root / "runs/killed"
    with project.start("run", "tasks", "-e", "e.yaml", "--until-decided", "-j", 8, "--run-dir", run_dir) as process:
        wait_for(lambda: len(list(run_dir.glob("*/*/*/task.json"))) >= TASKS)
        process.send_signal(signal.SIGKILL)
    (folder / "go").touch()

    resumed = until_decided(project, "--resume", into=run_dir)
    whole = until_decided(project)

    assert trials(resumed) == trials(whole)
    assert comparison(resumed) == comparison(whole)


def test_a_spending_cap_ends_the_rounds_and_a_resume_goes_on(project):
    costs = says(reply(0.1), {"type": "done"})
    suite(project, costs, f"{costs}; {SOLVES}")

    capped = until_decided(project, "--max-usd", 0.55)
    assert len(trials(capped)) == 5
    assert "raise --max-usd" in capped.stderr
    assert comparison(capped)["verdict"] == "undecided"
    assert 0 < aborted(capped) < FULL / 2

    resumed = until_decided(project, "--resume", into=capped.run_dir)
    assert (comparison(resumed)["verdict"], aborted(resumed)) == ("better", 0)


def test_a_cap_that_cannot_pay_for_a_round_leaves_the_gate_the_whole_rounds_before_it(project):
    costs = f"{says(reply(0.1), {'type': 'done'})}; {SOLVES}"
    suite(project, costs, f"{costs} other", gate={"min_pass_rate": 1})

    capped = until_decided(project, "--max-usd", 3.5)

    assert (capped.code, len(trials(capped)), aborted(capped)) == (0, 4 * TASKS, 0)
    assert "does not cover another round" in capped.stdout
    assert comparison(capped)["verdict"] == "undecided"
    assert "Stopping early saved" not in capped.stdout


def test_a_replay_has_the_trials_of_its_recording_even_if_its_criteria_leave_it_undecided(project):
    suite(project)
    recorded = until_decided(project, "--record")
    for number in range(TASKS):
        project.task(f"t{number}", exists("other.txt"), initial_prompt=f"t{number}")

    replayed = until_decided(project, "--replay", recorded.run_dir)

    assert trials(replayed) == trials(recorded)
    assert (comparison(replayed)["verdict"], aborted(replayed)) == ("undecided", 0)


@pytest.mark.parametrize(
    ("command", "flags", "cause"),
    [
        ("run", ["-e", "e.yaml", "--shard", "1/2"], "takes no --shard"),
        ("execute", ["-e", "e.yaml"], "needs grades"),
        ("run", [], "has only one"),
        ("run", ["-e", "e.yaml", "--margin", "0"], "--margin takes points"),
    ],
)
def test_what_cannot_go_in_rounds_is_refused(project, command, flags, cause):
    suite(project)
    run = project.run("--until-decided", *flags, command=command)
    assert run.code == 2
    assert cause in run.stderr
