import json

from tests.executor.support import WORKS, counted, reply, says, starts
from tests.project import exists, scripted, succeeds


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_is_regraded_by_edited_criteria_and_keeps_its_artifacts_and_earlier_record(project):
    agent = scripted(f"{says(reply(0.5))}; touch out.txt")
    counted(project, "edited", exists("absent.txt"), agent=agent)
    counted(project, "errored", pre_run=[{"command": "false"}])
    run = project.run("--repeats", "2", "-D", "run_limits.turn_timeout=50")
    before = contents(run.workspace("edited"))
    project.write("tasks/check.sh", "rm out.txt")
    counted(project, "edited", succeeds('sh "$TASK_DIR/check.sh"'), agent=agent)

    project.cli("evaluate", "tasks", run.run_dir)

    rows = run.json("run.json")["task_results"]
    assert [row["status"] for row in rows] == ["SUCCESS", "SUCCESS", "ERROR", "ERROR"]
    assert run.json("run.json")["total_cost_usd"] == 1.0
    assert (contents(run.workspace("edited")), starts(project)) == (before, {"edited": 2, "errored": 2})
    assert run.json("default/edited/00/earlier/1/result.json")["final_status"] == "FAILURE"

    project.cli("evaluate", run.run_dir)
    assert run.trial("edited")["final_status"] == "SUCCESS"


def test_an_ungraded_run_is_graded_by_its_recorded_criteria_without_its_task_files(project):
    task = project.task("works", agent=WORKS)
    run = project.run(command="execute")
    task.unlink()

    assert (project.cli("evaluate", run.run_dir).code, run.statuses) == (0, {"works": "SUCCESS"})


def test_a_regrade_by_the_same_criteria_gives_the_same_verdicts(project):
    asks = says({"type": "tool_call", "id": "1", "name": "AskUserQuestion", "parameters": {"question": "Which?"}})
    steps = [{"prompt": "One.", "success_criteria": [exists("out.txt")], "min_score": 1}, {"prompt": "Two."}]
    project.task("asks", agent=scripted(asks), steps=steps)
    project.task("suspended", succeeds("true"), run_limits={"task_timeout": 600})
    run = project.run()
    assert run.trial("asks")["iterations"][0]["ending"] == "question"
    record = run.trial("suspended")
    record["iterations"][0]["duration_seconds"] += 3600  # as when the machine slept during the turn
    (run.run_dir / "default/suspended/00/task.json").write_text(json.dumps(record))

    project.cli("evaluate", run.run_dir)

    assert run.statuses == {"asks": "FAILURE", "suspended": "SUCCESS"}
    assert run.trial("asks")["regraded"] and 0 < run.trial("suspended")["agent_seconds"] < 600


def test_one_trial_is_regraded_alone_and_decides_the_exit_code(project):
    project.task("works", exists("absent.txt"), agent=WORKS)
    run = project.run("--repeats", "2")
    task = project.task("works", agent=WORKS)

    assert project.cli("evaluate", task, run.run_dir / "default/works/01").code == 0
    assert [row["status"] for row in run.json("run.json")["task_results"]] == ["FAILURE", "SUCCESS"]
    assert project.cli("evaluate", run.run_dir / "default/works/01").code == 1


def test_a_verdict_on_another_folder_is_not_reused_as_the_agents(project):
    counted(project, "fails", agent=scripted("true"))
    run = project.run()
    by_hand = project.write("by-hand/out.txt", "").parent

    assert project.cli("evaluate", run.run_dir / "default/fails/00", "--workspace", by_hand).code == 0
    assert (project.run("--reuse", run.run_dir).statuses, starts(project)) == ({"fails": "FAILURE"}, {"fails": 2})


def test_work_is_regraded_as_it_was_before_post_run_and_the_built_in_clean_up(project):
    installs = scripted("mkdir -p node_modules/tool; touch node_modules/tool/cli.js")
    tidies = [{"command": "rm out.txt; touch tidied"}]
    project.task("installs", exists("absent.txt"), agent=installs)
    project.task("tidied", exists("absent.txt"), agent=WORKS, post_run=tidies)
    run = project.run()
    assert not (run.workspace("installs") / "node_modules").exists()
    project.task("installs", exists("node_modules/tool/cli.js"), agent=installs)
    project.task("tidied", succeeds("test -e out.txt && test ! -e tidied"), agent=WORKS, post_run=tidies)

    assert project.cli("evaluate", "tasks", run.run_dir).code == 0
    assert [path.name for path in run.workspace("tidied").iterdir()] == ["tidied"]


def test_a_regrade_runs_the_post_run_commands_that_have_not_succeeded_yet(project, tmp_path):
    def noting(word):
        return {"command": f"test -e out.txt && echo {word} >> {tmp_path}/log", "host": True}

    def errors(run):
        return [each["error"] for each in run.trial("tidied")["post_run_results"]]

    project.task("tidied", agent=WORKS, post_run=[noting("first"), {"command": "exit 3"}])
    run = project.run(command="execute")

    project.cli("evaluate", run.run_dir)
    assert "--allow-recorded-commands" in errors(run)[0]
    assert errors(run)[1] == "exited with 3"
    assert not (tmp_path / "log").exists()

    project.cli("evaluate", run.run_dir, "--allow-recorded-commands")
    assert errors(run) == [None, "exited with 3"]

    project.task("tidied", agent=WORKS, post_run=[noting("first"), noting("mended")])
    resumed = project.run("--resume", into=run.run_dir)
    assert (resumed.trial("tidied")["regraded"], errors(resumed)) == (True, [None, None])
    assert (tmp_path / "log").read_text().split() == ["first", "mended"]


def test_a_recorded_prepare_that_can_write_outside_the_sandbox_needs_trust(project):
    project.task("prepared", agent=WORKS, sandbox={"isolation": "none", "prepare": [{"command": "true"}]})
    run = project.run()

    refused = project.cli("evaluate", run.run_dir)

    assert (refused.code, "--allow-recorded-commands" in refused.stderr) == (2, True)


def test_work_that_a_server_was_part_of_is_not_regraded_unless_forced(project):
    project.task("served", agent=WORKS, pre_run=[{"command": "sleep 600 >/dev/null 2>&1 &"}])
    run = project.run()

    refused = project.cli("evaluate", run.run_dir)
    assert (refused.code, run.trial("served")["regraded"]) == (2, False)
    assert "cannot be restored in default/served/00" in refused.stderr
    assert (project.cli("evaluate", run.run_dir, "--force").code, run.trial("served")["regraded"]) == (0, True)


def test_a_recorded_host_command_needs_consent(project):
    project.task("works", succeeds("true", host=True), agent=WORKS)
    run = project.run()

    assert project.cli("evaluate", run.run_dir).code == 2
    assert project.cli("evaluate", run.run_dir, "--allow-recorded-commands").code == 0


def test_a_plain_folder_is_graded_on_a_copy_against_the_tasks_starting_state(project):
    for folder, text in (("template", "old"), ("work", "new")):
        project.write(f"{folder}/same.txt", "same")
        project.write(f"{folder}/code.txt", text)
    project.write("work/build/out.txt", "made")
    sandbox = {"template_sources": [{"type": "template_dir", "path": "../template"}]}
    task = project.task("check", exists("build/out.txt"), succeeds("touch graded"), sandbox=sandbox)

    assert project.cli("evaluate", task, "work", "--run-dir", "result").code == 0

    result = json.loads((project.root / "result/default/check/00/task.json").read_text())
    assert result["changes"] == [{"path": "build/out.txt", "kind": "added"}, {"path": "code.txt", "kind": "modified"}]
    assert not (project.root / "work/graded").exists()
    assert project.cli("evaluate", task, "work", "--in-place").code == 0
    assert (project.root / "work/graded").exists()
    assert project.cli("evaluate", task, "template").code == 1
    assert project.cli("evaluate", "work").code == 2


def test_edited_tasks_bring_their_graders_grants_and_take_away_those_that_were_removed(project):
    (granted := project.root.parent / "granted").mkdir()
    (granted / "data").touch()
    project.env["FLAVOUR"] = "mint"
    reads = succeeds(f"cat {granted}/data")
    sees = succeeds("env | grep -qw mint")
    grant = {"grading": {"readable": [str(granted)]}}
    project.task("gains", reads)
    project.task("loses-path", reads, sandbox=grant)
    project.task("loses-variable", sees, sandbox={"grading": {"env_passthrough": ["FLAVOUR"]}})
    run = project.run()
    assert run.statuses == {"gains": "FAILURE", "loses-path": "SUCCESS", "loses-variable": "SUCCESS"}
    project.task("gains", reads, sandbox=grant)
    project.task("loses-path", reads)
    project.task("loses-variable", sees)

    project.cli("evaluate", "tasks", run.run_dir)

    assert run.statuses == {"gains": "SUCCESS", "loses-path": "FAILURE", "loses-variable": "FAILURE"}


def test_a_folder_that_holds_the_run_is_graded_whole_but_for_it(project):
    project.write("work/out/made.txt", "made")
    task = project.task("check", exists("out/made.txt"), succeeds("test ! -e out/result"))

    assert project.cli("evaluate", task, "work", "--run-dir", "work/out/result").code == 0


def test_steps_with_criteria_are_not_left_for_later(project):
    project.task("steps", agent=WORKS, steps=[{"prompt": "Go.", "success_criteria": [exists("out.txt")]}])

    refused = project.run(command="execute")

    assert refused.code == 2
    assert "`steps` is graded between its steps" in refused.stderr


def test_it_says_when_a_variable_or_granted_file_of_the_agent_has_changed(project):
    project.write("corpus/text.txt", "old")
    project.task("granted", agent=WORKS, sandbox={"readable": ["../corpus"]})
    project.task("passed", agent=WORKS, sandbox={"env_passthrough": ["REGION"]})
    project.task("plain", agent=WORKS)
    run = project.run(env={"REGION": "north"})

    project.write("corpus/text.txt", "new")
    regraded = project.cli("evaluate", "tasks", run.run_dir, env={"REGION": "south"})

    assert "since the agent worked on granted, the contents of" in regraded.stderr
    assert "since the agent worked on passed, the value of REGION changed" in regraded.stderr
    assert regraded.stderr.count("since the agent worked") == 2
