import json

from tests.executor.support import counted, meeting_place, reply, says, starts, until_exists
from tests.project import scripted, succeeds


def variants(project, **agents):
    entries = [{"variant_id": name, "agent": agent} for name, agent in agents.items()]
    project.write("experiment.yaml", {"experiment_id": "e", "variants": entries})
    return "-e", "experiment.yaml"


def all_arrive(place, count):
    return f"mktemp -p {place} >/dev/null; until [ $(ls {place} | wc -l) -ge {count} ]; do sleep 0.1; done"


def test_agents_and_graders_both_scale_with_the_limit(project):
    place, grant = meeting_place(project)
    for folder in ("agents", "graders"):
        (place / folder).mkdir()
    project.task(
        "meets",
        succeeds(all_arrive(place / "graders", 48), timeout=120),
        agent=scripted(all_arrive(place / "agents", 48)),
        sandbox={**grant, "grading": grant},
    )

    assert project.run("--repeats", "48", "-j", "48").code == 0


def test_a_model_never_exceeds_its_own_limit(project):
    place, grant = meeting_place(project)
    alone = f"mkdir {place}/busy || exit 0; sleep 0.2; rmdir {place}/busy; touch out.txt"
    project.task("alone", agent={**scripted(alone), "model": "narrow"}, sandbox=grant)

    assert project.run("--repeats", "4", "-j", "4", "--model-limit", "narrow=1").code == 0


def test_a_stuck_model_holds_up_no_other(project):
    place, grant = meeting_place(project)
    project.task("works", sandbox=grant)
    experiment = variants(
        project,
        stuck={"model": "a", "command": f"{until_exists(place / 'go')}; touch out.txt"},
        free={
            "model": "b",
            "command": f"echo >> {place}/n; [ $(wc -l < {place}/n) -lt 6 ] || touch {place}/go; touch out.txt",
        },
    )

    assert project.run(*experiment, "--repeats", "6", "-j", "2").code == 0


def test_a_bad_key_stops_its_own_queue_early(project):
    refused = says({"type": "end", "error": "invalid x-api-key", "status": 401})
    project.task("works")
    experiment = variants(
        project, bad={"model": "a", "command": refused}, good={"model": "b", "command": "touch out.txt"}
    )

    run = project.run(*experiment, "--repeats", "12", "-j", "1")

    totals = run.json("run.json")
    assert (totals["tasks_succeeded"], totals["tasks_error"], totals["tasks_not_run"]) == (12, 5, 7)
    assert run.code == 1
    assert "a failed 5 times in a row" in run.stderr
    assert "--resume" in run.stderr


def test_no_trial_starts_that_the_cap_is_unlikely_to_cover(project):
    counted(project, "paid", agent=scripted(f"{says(reply(1.0))}; touch out.txt"))

    capped = project.run("--repeats", "8", "-j", "4", "--max-usd", "3.5")
    totals = capped.json("run.json")
    assert (totals["total_cost_usd"], totals["tasks_succeeded"], totals["tasks_not_run"]) == (3.0, 3, 5)
    assert (capped.code, starts(project)) == (1, {"paid": 3})

    further = project.run("--repeats", "8", "--max-usd", "5.5", "--resume", into=capped.run_dir)
    assert further.json("run.json")["total_cost_usd"] == 5.0
    assert project.run("--repeats", "8", "--max-usd", "9", "--resume", into=capped.run_dir).code == 0
    assert starts(project) == {"paid": 8}


def test_a_trial_that_the_cap_cuts_is_aborted_not_failed(project):
    project.task("greedy", agent=scripted(f"{says(reply(1.0, 1), reply(1.0, 2))}; sleep 600"))

    run = project.run("--max-usd", "1.5")

    totals = run.json("run.json")
    assert (totals["tasks_failed"], totals["tasks_not_run"], totals["total_cost_usd"]) == (0, 1, 2.0)
    assert "raise --max-usd" in run.stderr


def test_results_follow_the_plan_not_the_clock(project):
    place, grant = meeting_place(project)
    project.task("a-last", agent=scripted(f"{until_exists(place / 'go')}; sleep 0.3"), sandbox=grant)
    project.task("b-first", agent=scripted(f"touch {place}/go"), sandbox=grant)

    run = project.run("-j", "2")

    assert list(run.statuses) == [
        cell["task_id"] for cell in json.loads((run.run_dir / "plan.json").read_text())["cells"]
    ]


def test_a_resume_knows_the_price_and_regrades_for_free_at_the_cap(project):
    paid = scripted(f"{says(reply(1.0))}; touch out.txt")
    counted(project, "paid", agent=paid)
    first = project.run("--repeats", "3", "--max-usd", "2.5", command="execute")

    for cap in ("0", "2.5"):
        totals = project.run("--repeats", "3", "--max-usd", cap, "--resume", into=first.run_dir).json("run.json")
        assert (totals["tasks_succeeded"], totals["total_cost_usd"], starts(project)) == (2, 2.0, {"paid": 2})


def test_a_model_with_no_price_does_not_run_on_past_a_cap(project):
    unpriced = {"type": "reply", "id": "a", "model": "unheard-of", "usage": {"uncached_input": 100, "output": 10}}
    counted(project, "paid", agent=scripted(f"{says(unpriced)}; touch out.txt"))

    run = project.run("--repeats", "3", "--max-usd", "5")

    assert (run.code, starts(project)) == (1, {"paid": 1})
    assert "has no price" in run.stderr


def test_trials_that_always_fail_do_not_stop_every_resume_at_the_same_place(project):
    place, grant = meeting_place(project)
    refused = says({"type": "end", "error": "invalid x-api-key", "status": 401})
    for name in "abcdef":
        script = f"[ -e {place}/up ] && [ ! -e {place}/{name} ] && exec touch out.txt; touch {place}/{name}; {refused}"
        project.task(name, agent=scripted(script), sandbox=grant)
    first = project.run("-j", "1")
    (place / "up").touch()

    assert project.run("-j", "1", "--resume", into=first.run_dir).json("run.json")["tasks_succeeded"] == 1
