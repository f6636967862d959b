import shutil
import signal
import threading

import pytest

from coder_eval.testing import Call, ModelServer, Reply, Tokens
from tests.executor.support import (
    WORKS,
    counted,
    leftovers,
    logged_usd,
    meeting_place,
    reply,
    says,
    starts,
    template,
    until_exists,
    wait_for,
)
from tests.project import exists, scripted, succeeds

PAID = scripted(f"{says(reply(0.5))}; echo done > out.txt")


def test_only_what_changed_is_done_again(project, again):
    project.write("fixture/a.txt", "one")
    for name in ("same", "described", "criterion", "prompt"):
        counted(project, name)
    counted(project, "fixture", sandbox=template("fixture"))
    counted(project, "failed", agent=scripted("true"))
    counted(project, "errored", pre_run=[{"command": f"test -e {project.root}/mended"}])
    first = project.run()

    project.write("fixture/a.txt", "two")
    project.write("mended", "")
    counted(project, "described", description="Other words.", tags=["new"])
    counted(project, "criterion", exists("absent.txt"))
    counted(project, "prompt", initial_prompt="Do it differently.")
    second = again(first)

    assert {name for name, count in starts(project).items() if count == 2} == {"fixture", "prompt", "errored"}
    assert {name for name, status in second.statuses.items() if status != "SUCCESS"} == {"criterion", "failed"}
    assert second.trial("criterion")["regraded"]


def test_a_regrade_gets_the_work_as_the_agent_left_it_unless_a_server_was_part_of_it(project, again):
    project.env["MY_TOKEN"] = "dummy-0123456789abcdef"
    keeps_a_key = scripted(f"{WORKS['command']}; echo $MY_TOKEN > key")

    def write(*more):
        counted(project, "grader-adds", succeeds("test ! -e built && touch built"), *more)
        counted(project, "grader-edits", succeeds("! grep more out.txt && echo more >> out.txt"), *more)
        counted(project, "cleaned-up", exists("out.txt"), *more, post_run=[{"command": "rm out.txt"}])
        counted(project, "oddly-named", succeeds("touch $(printf '\\377')"), *more)
        counted(project, "locked", exists("out.txt"), *more, post_run=[{"command": "chmod 600 out.txt"}])
        counted(project, "scrubbed", succeeds('grep -q "$MY_TOKEN" key'), *more, agent=keeps_a_key)
        counted(project, "served", exists("out.txt"), *more, pre_run=[{"command": "sleep 600 >/dev/null 2>&1 &"}])

    write()
    first = project.run()
    write(succeeds('test "$(head -n 1 out.txt)" = done && test "$(stat -c %a out.txt)" != 600'))
    second = again(first)

    assert {name for name, count in starts(project).items() if count == 2} == {"served"}
    assert all(second.trial(name)["regraded"] for name in second.statuses if name != "served")
    assert second.code == 0


def test_a_workspace_that_was_not_kept_is_not_regraded(project, again):
    counted(project, "works")
    first = project.run("--preservation-mode", "NONE")
    counted(project, "works", succeeds("test -s out.txt"))

    assert (again(first).code, starts(project)) == (0, {"works": 2})


def test_a_trial_under_another_kind_of_isolation_is_not_kept(project, again):
    counted(project, "works")
    first = project.run()
    record = first.run_dir / "default/works/00/task.json"
    record.write_text(record.read_text().replace(f'"{first.trial("works")["isolation"]}"', '"seatbelt"'))

    assert (again(first).code, starts(project)) == (0, {"works": 2})


def test_a_trial_of_another_harness_version_is_not_kept(project, again):
    def install(version):
        end = '{"type":"agent_start"}\\n{"type":"agent_end","messages":[]}\\n{"type":"agent_settled"}\\n'
        script = f"#!/bin/sh\n[ \"$1\" != --version ] || exec echo {version}\ntouch out.txt; printf '{end}'\n"
        project.write("bin/pi", script).chmod(0o755)

    project.env["PATH"] = f"{project.root}/bin:{project.env['PATH']}"
    counted(project, "works", agent={"type": "pi", "model": "anthropic/claude-sonnet-4-6"})
    install("1.11.0")
    second = again(project.run())
    assert (second.code, starts(project)) == (0, {"works": 1})
    install("1.12.0")

    assert (again(second).trial("works")["harness_version"], starts(project)) == ("1.12.0", {"works": 2})


def test_a_trial_that_had_the_users_own_files_to_help_it_is_not_reused(project):
    project.task("idle")
    project.write("mine/out.txt", "")
    helped = project.run("--workspace-dir", "mine")

    assert (helped.code, project.run("--reuse", helped.run_dir).statuses) == (0, {"idle": "FAILURE"})


def test_a_moved_project_keeps_everything(project):
    project.write("fixture/a.txt", "one")
    counted(project, "works", sandbox=template("fixture"))
    project.cli("run", "tasks", "--run-dir", "runs/nightly")
    project.root = project.root.rename(project.root.with_name("moved"))

    assert project.cli("run", "tasks", "--run-dir", "runs/nightly", "--resume").code == 0
    assert project.cli("exec", "runs/nightly/plan.json", "--reuse", "runs/nightly").code == 0
    assert starts(project) == {"works": 1}


def test_reused_trials_are_marked_cost_nothing_and_stand_alone(project):
    counted(project, "old", agent=PAID)
    first = project.run()
    counted(project, "new", agent=PAID)

    second = project.run("--reuse", first.run_dir)
    shutil.rmtree(first.run_dir)

    assert [second.trial(name)["reused_from"] for name in ("old", "new")] == [first.run_dir.name, None]
    assert second.json("run.json")["total_cost_usd"] == 0.5
    assert (second.workspace("old") / "out.txt").exists()


def test_a_run_and_the_one_that_reuses_it_share_no_file(project):
    counted(project, "works")
    first = project.run()
    second = project.run("--reuse", first.run_dir)

    def files_of(run):
        paths = [path for path in (run.run_dir / "default/works").rglob("*") if path.is_file()]
        return {path.relative_to(run.run_dir): path.stat().st_ino for path in paths}

    assert second.trial("works")["reused_from"]
    assert files_of(first).keys() == files_of(second).keys()
    assert set(files_of(first).values()).isdisjoint(files_of(second).values())


def test_a_reuse_copies_the_inputs_that_it_needs_and_still_checks_the_others(project):
    def task(name):
        project.write(f"{name}/start.txt", name)
        project.task(name, succeeds(f"grep {name} start.txt"), agent=scripted("true"), sandbox=template(name))

    task("old")
    first = project.run()
    task("new")
    second = project.run("--reuse", first.run_dir)
    project.write("old/start.txt", "edited")
    refused = project.cli("exec", second.run_dir / "plan.json", "--reuse", second.run_dir)

    assert second.statuses == {"old": "SUCCESS", "new": "SUCCESS"}
    assert [bool(second.trial(name)["reused_from"]) for name in ("old", "new")] == [True, False]
    assert refused.code == 2
    assert f"{project.root / 'old'} (template)" in refused.stderr


def test_twin_variants_never_share_a_reused_trial(project):
    counted(project, "works")
    project.write("one.yaml", {"experiment_id": "e", "variants": [{"variant_id": "b"}]})
    project.write("two.yaml", {"experiment_id": "e", "variants": [{"variant_id": "a"}, {"variant_id": "b"}]})
    first = project.run("-e", "one.yaml")

    second = project.run("-e", "two.yaml", "--reuse", first.run_dir)

    assert starts(project) == {"works": 2}
    assert [bool(second.trial("works", variant)["reused_from"]) for variant in "ab"] == [False, True]


def test_a_replaced_attempt_is_set_aside_and_its_spend_still_counts(project):
    project.task("works", agent=PAID)
    first = project.run()
    project.task("works", agent=scripted(says(reply(0.25))))

    for _ in range(2):
        second = project.run("--resume", into=first.run_dir)

    assert second.statuses == {"works": "FAILURE"}
    assert second.json("run.json")["total_cost_usd"] == 0.75
    assert (first.run_dir / "default/works/00/earlier/1/artifacts/works/out.txt").exists()


def test_a_damaged_result_is_run_again(project):
    counted(project, "works")
    first = project.run()
    (first.run_dir / "default/works/00/task.json").write_text('{"format_ver')

    assert (project.run("--resume", into=first.run_dir).code, starts(project)) == (0, {"works": 2})


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_trial_is_no_failure_and_its_spend_counts(project, stop):
    place, grant = meeting_place(project)
    project.task("quick", agent=WORKS)
    project.task("slow", agent=scripted(f"{PAID['command']}; {until_exists(place / 'go')}"), sandbox=grant)
    run_dir = project.root / "runs/cut"
    stream = run_dir / "default/slow/00/stream-1.jsonl"

    with project.start("run", "tasks", "--run-dir", run_dir, "-j", "2") as process:
        wait_for(lambda: (run_dir / "default/quick/00/task.json").exists() and stream.exists() and stream.read_text())
        process.send_signal(stop)
        _, stderr = process.communicate()

    assert not stream.with_name("task.json").exists()
    if stop != signal.SIGKILL:
        assert (process.returncode, leftovers(project)) == (130, [])
        assert f"coder-eval run tasks --run-dir {run_dir} -j 2 --resume" in stderr
    (place / "go").touch()
    resumed = project.run("--resume", into=run_dir)
    assert (resumed.code, leftovers(project)) == (0, [])
    assert resumed.json("run.json")["total_cost_usd"] == 1.0


def test_a_judge_that_answered_before_a_kill_still_counts(project):
    killed, run_dir = threading.Event(), project.root / "runs/cut"
    project.task("judged", *({"type": "llm_judge", "description": each, "prompt": each} for each in ("QUICK", "SLOW")))

    def answer(request):
        verdict = Call("submit_verdict", {"score": 1, "rationale": "Fine.", "findings": []})
        return Reply(verdict, tokens=Tokens(1000, 100), wait=killed.wait if "SLOW" in request.system else None)

    with ModelServer(answer) as server:
        with project.start("run", "tasks", "--run-dir", run_dir, env=server.env) as process:
            wait_for(lambda: logged_usd(run_dir))
            process.kill()
        killed.set()
        resumed = project.run("--resume", into=run_dir, env=server.env)

    assert cost(resumed) == pytest.approx(1.5 * resumed.trial("judged")["judge_usage"]["total_cost_usd"])
    assert logged_usd(run_dir) == pytest.approx(cost(resumed))


def cost(run):
    return run.json("run.json")["total_cost_usd"]


def test_a_regrade_finds_the_modes_links_and_pipes_and_the_scripts_that_name_the_workspace(project, again):
    names_it = """touch out.txt; ln -s "$PWD/out.txt" link; echo "cat $PWD/link" > tool"""
    agent = scripted(f"{names_it}; mkdir -m 700 own; ln out.txt own/twin; chmod 600 out.txt; mkfifo pipe")
    counted(project, "works", agent=agent)
    first = project.run()
    alike = 'test "$(stat -c %a own out.txt | xargs)" = "700 600" && test out.txt -ef own/twin && test -p pipe'
    counted(project, "works", succeeds("sh tool"), succeeds(alike), agent=agent)

    assert (again(first).code, starts(project)) == (0, {"works": 1})


def test_a_regrade_that_is_interrupted_counts_the_agents_spend_once(project):
    place, grant = meeting_place(project)
    keys = {"agent": PAID, "sandbox": {"grading": grant}}
    for name in ("started", "waiting"):
        project.task(name, **keys)
    run = project.run()
    for name in ("started", "waiting"):
        project.task(name, succeeds(f"touch {place}/grading; {until_exists(place / 'go')}"), **keys)

    with project.start("run", "tasks", "--run-dir", run.run_dir, "--resume", "-j", "1") as process:
        wait_for((place / "grading").exists)
        process.send_signal(signal.SIGINT)
        process.communicate()

    assert cost(run) == 1.0
    (place / "go").touch()
    assert (project.cli("evaluate", "tasks", run.run_dir).code, cost(run)) == (0, 1.0)


def test_work_that_cannot_be_copied_costs_no_other_trial(project):
    deep = "touch out.txt; python3 -c \"import os; [(os.mkdir('d' * 250), os.chdir('d' * 250)) for _ in range(300)]\""
    project.task("deep", agent=scripted(deep))
    project.task("works", agent=WORKS)

    second = project.run("--reuse", project.run().run_dir, "-j", "1")

    assert (second.code, second.statuses) == (1, {"works": "SUCCESS"})
    assert "could not reuse default/deep/00" in second.stderr


def test_a_cut_attempt_counts_once_in_a_copy_of_its_run(project):
    project.task("greedy", agent=scripted(f"{says(reply(1.0))}; sleep 600"))
    first = project.run("--max-usd", "0.5")
    copy = shutil.copytree(first.run_dir, project.root / "copy", copy_function=shutil.copyfile)
    project.task("greedy", agent=WORKS)

    assert cost(project.run("--resume", into=copy)) == 1.0


def test_a_cut_attempt_that_worked_in_place_keeps_no_credential(project):
    project.task("greedy", agent=scripted(f"echo $MY_TOKEN > key; {says(reply(1.0))}; sleep 600"))

    run = project.run("--max-usd", "0.5", "--preservation-mode", "DIRECT_WRITE", env={"MY_TOKEN": "dummy-0123456789"})

    assert (run.statuses, (run.workspace("greedy") / "key").read_text()) == ({}, "[redacted]\n")


def test_a_reuse_that_was_cut_short_costs_nothing(project):
    project.task("works", agent=PAID)
    first = project.run()
    second = project.run("--reuse", first.run_dir)
    (second.run_dir / "default/works/00/task.json").unlink()

    assert cost(project.run("--reuse", first.run_dir, "--resume", into=second.run_dir)) == 0


def test_trials_that_a_resume_leaves_out_were_still_paid_for_once(project):
    counted(project, "works", agent=PAID)
    first = project.run("--repeats", "3")

    assert cost(project.run("--resume", into=first.run_dir)) == 1.5
    assert cost(project.run("--resume", "--repeats", "3", into=first.run_dir)) == 1.5
    assert starts(project) == {"works": 3}


def test_a_resume_goes_on_reusing_the_run_that_was_the_latest(project):
    counted(project, "works")
    project.run()
    second = project.run("--reuse", "runs/latest")
    shutil.rmtree(second.run_dir / "default")

    assert project.run("--reuse", "runs/latest", "--resume", into=second.run_dir).code == 0
    assert starts(project) == {"works": 1}


def test_a_resume_keeps_to_its_shard_and_goes_on_recording(project):
    project.task("works", agent=WORKS)
    first = project.run("--shard", "1/2", "--record")

    assert project.run("--resume", "--shard", "2/2", into=first.run_dir).code == 2
    assert project.run("--resume", into=first.run_dir).json("execution.json")["environment_info"]["recorded"]


def test_a_run_whose_own_record_is_damaged_is_not_overwritten_and_can_be_resumed(project):
    counted(project, "works")
    first = project.run()
    (first.run_dir / "execution.json").write_text("")

    assert "Delete it" in project.run("--resume", into=first.run_dir).stderr
    for name in ("execution.json", "run.json"):
        (first.run_dir / name).unlink()
    assert project.run(into=first.run_dir).code == 2
    assert (project.run("--resume", into=first.run_dir).code, starts(project)) == (0, {"works": 1})
