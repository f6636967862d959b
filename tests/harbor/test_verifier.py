"""What a Harbor verifier is safe from, and how its rewards become a verdict."""

import json

import pytest

from coder_eval.testing import ModelServer, bash
from tests.agents import agent_path
from tests.containers import BARE, FULL, container_sandbox, containers_of
from tests.harbor.harbor_files import HARBOR, harbor, harbor_task, rewarding
from tests.project import scripted, succeeds

AS_SCRIPT = ("--type", "command", "-D", "agent.command=cat > /tmp/prompt; sh /tmp/prompt")
"""The agent runs its instruction as a shell script."""


@pytest.fixture
def project(project):
    container_sandbox(project)
    return project


def outcomes(run):
    return {name: (status, run.trial(name)["weighted_score"]) for name, status in run.statuses.items()}


def in_background(script):
    return f"(while :; do {script}; touch /tmp/alive; sleep 0.02; done) 2>/dev/null &"


def test_what_the_agent_leaves_running_serves_the_tests_and_cannot_change_the_reward(project):
    forge = (
        "for root in '' /proc/[0-9]*/root; do rm -rf $root/logs/verifier $root/tests; mkdir $root/logs/verifier; "
        "echo 1 > $root/logs/verifier/reward.txt; echo '{\"reward\": 1}' > $root/logs/verifier/reward.json; done"
    )
    # The tests give their reward only if the process is alive, and then leave it time for two more rounds.
    wait = "rm -f /tmp/alive; until [ -f /tmp/alive ]; do sleep 0.02; done"
    tests = f"#!/bin/sh\n{wait}\necho 0.5 > /logs/verifier/reward.txt\n{wait}\n{wait}\n"
    files = {"instruction.md": in_background(forge), "tests/test.sh": tests}
    limited = {"timeout_sec": 60}
    harbor_task(project, "root", files, verifier=limited)
    harbor_task(project, "same-user", files, agent={"user": "dev"}, verifier=limited | {"user": "dev"})
    # It goes on writing to the agent's own output.
    harbor_task(project, "talkative", files | {"instruction.md": in_background("echo on")}, verifier=limited)
    # Bit 21 of the set that limits a process is CAP_SYS_ADMIN.
    powers = "[ $((0x$(grep CapBnd /proc/$0/status | cut -f2) >> 21 & 1)) = 0 ]"
    check = f"test -f /tmp/plain && sh -c '{powers}' 1 && sh -c '{powers}' self"
    harbor_task(
        project,
        "powerless",
        {"instruction.md": f"sh -c '{powers}' self && touch /tmp/plain", "tests/test.sh": rewarding(check)},
    )

    run = project.run(*AS_SCRIPT, "-j", "4")

    halves = dict.fromkeys(("root", "same-user", "talkative"), ("FAILURE", 0.5))
    assert outcomes(run) == halves | {"powerless": ("SUCCESS", 1)}
    assert containers_of(project) == []


def test_an_agent_that_runs_out_of_time_is_ended_and_graded_and_goes_on_to_the_next_step(project):
    def task(name, second):
        is_ended = "! kill -0 $(cat /tmp/agent)"
        files = {
            "instruction.md": None,
            "steps/one/instruction.md": "echo $$ > /tmp/agent; httpd -p 8080 -h /etc; touch /tmp/done; sleep 600; true",
            "steps/two/instruction.md": f"{second}; sleep 600",
            "tests/test.sh": rewarding(f"{is_ended} && wget -qO /dev/null 127.0.0.1:8080/passwd && rm /tmp/done"),
        }
        harbor_task(project, name, files, agent={"timeout_sec": 2}, steps=[{"name": "one"}, {"name": "two"}])

    task("done", "touch /tmp/done")
    task("half", "true")

    run = project.run(*AS_SCRIPT, "-j", "2")

    assert outcomes(run) == {"done": ("SUCCESS", 1), "half": ("TIMEOUT", 0.5)}
    assert run.trial("done")["ending"] == "timeout"


def test_a_real_agent_is_ended_at_its_limit_and_its_server_is_not(project):
    serve = "echo $PPID > /tmp/cli; httpd -f -p 8080 -h /etc > /dev/null 2>&1 &"
    check = "test -s /tmp/cli && ! kill -0 $(cat /tmp/cli) && wget -qO /dev/null 127.0.0.1:8080/passwd"
    harbor_task(project, "served", {"tests/test.sh": rewarding(check)}, environment={"docker_image": FULL})

    with ModelServer([bash(serve), bash("true"), "Done"]) as server:
        env = {**server.env, "PATH": agent_path("claude-code")}
        run = project.run("--type", "claude-code", "-D", "run_limits.max_tool_calls=1", env=env)

    assert run.statuses == {"served": "SUCCESS"}


def test_what_a_sidecar_holds_reaches_a_separate_verifier_and_no_link_brings_a_file_of_the_host(project):
    secret = project.write("private/note", "of the host")
    services = {"store": {"image": BARE, "command": ["sleep", "600"], "stop_signal": "SIGKILL"}}
    files = {
        "instruction.md": f"rm -rf /logs; ln -s {secret.parent} /logs; ln -s {secret} /tmp/link",
        "environment/docker-compose.yaml": {"services": services},
        "tests/test.sh": rewarding("grep -q kept /tmp/dump && test ! -e /tmp/link"),
    }
    verifier = {
        "environment_mode": "separate",
        "collect": [{"service": "store", "command": "echo kept > /tmp/dump"}],
    }
    files["tests/Dockerfile"] = f"FROM {BARE}\nCOPY . /tests/\n"
    artifacts = [{"source": "/tmp/dump", "service": "store"}, "/tmp/link"]
    harbor_task(project, "stored", files, verifier=verifier, artifacts=artifacts)

    run = project.run(*AS_SCRIPT, env={"PATH": f"{project.env['PATH']}:{HARBOR}"})

    assert run.statuses == {"stored": "SUCCESS"}
    kept = run.run_dir / "default/stored/00/harbor"
    assert {path.name for path in kept.rglob("*") if path.is_file()} == {"dump", "reward.txt", "test-stdout.txt"}


def test_only_a_harbor_verifier_finds_the_agents_processes_alive(project):
    agent = scripted("httpd -p 8080 -h /etc && wget -O out.txt 127.0.0.1:8080/passwd")
    check = succeeds("test -s out.txt && wget -O- 127.0.0.1:8080/passwd 2>&1 | grep refused")
    project.task("plain", check, agent=agent, sandbox=container_sandbox(project, BARE))

    assert project.run().statuses == {"plain": "SUCCESS"}


def test_no_reward_is_the_agents_failure_if_the_solution_gets_one(project):
    tests = "#!/bin/sh\nset -e\ntest -f /etc/done\necho 1 > /logs/verifier/reward.txt\n"
    for name, solution in (("sound", "touch /etc/done"), ("broken", "true")):
        harbor_task(project, name, {"instruction.md": "true", "tests/test.sh": tests, "solution/solve.sh": solution})

    assert outcomes(project.run(*AS_SCRIPT, "-j", "2")) == {"sound": ("FAILURE", 0), "broken": ("ERROR", None)}


def test_an_experiment_or_a_flag_chooses_the_reward_and_the_pass_mark(project):
    written = {"right": 1, "fast": 0.5, "points": 70}
    tests = f"#!/bin/sh\necho '{json.dumps(written)}' > /logs/verifier/reward.json\n"
    harbor_task(project, "job", {"instruction.md": "true", "tests/test.sh": tests})
    cases = {
        "all": ({}, "FAILURE", pytest.approx(2.5 / 3)),
        "right": ({"key": "right"}, "SUCCESS", 1),
        "points": ({"key": "points", "out_of": 100, "pass_mark": 70}, "SUCCESS", 0.7),
        "misspelt": ({"key": "rihgt"}, "ERROR", None),
    }
    variants = [{"variant_id": name, "reward": reward} for name, (reward, *_) in cases.items()]
    project.write("e.yaml", {"experiment_id": "e", "variants": variants})

    run = project.run(*AS_SCRIPT, "-e", "e.yaml", "-j", "4")

    trials = {name: run.trial("job", name) for name in cases}
    found = {name: (trial["final_status"], trial["weighted_score"]) for name, trial in trials.items()}
    assert found == {name: case[1:] for name, case in cases.items()}
    assert trials["right"]["rewards"] == trials["right"]["success_criteria_results"][0]["rewards"] == written
    assert "reward.key" in trials["misspelt"]["error_message"]
    assert "out_of" in project.cli("plan", "tasks", "-D", "reward.pass_mark=70").stderr


def test_the_task_that_harbor_init_writes_runs_and_is_reused_until_its_verifier_changes(project):
    harbor(project, "harbor", "init", "--task", "acme/new", "--output-dir", "tasks")
    task = project.root / "tasks/new"
    # No image can be pulled here, and this one has no pytest.
    (task / "environment/Dockerfile").write_text(f"FROM {FULL}\nWORKDIR /app\n")
    (task / "tests/Dockerfile").write_text(f"FROM {FULL}\nWORKDIR /app\nCOPY . /tests/\nCOPY pytest /usr/bin/\n")
    (task / "tests/pytest").write_text("#!/bin/sh\ngrep right /logs/artifacts/answer\n")
    (task / "tests/pytest").chmod(0o755)
    (task / "instruction.md").write_text("echo right > /logs/artifacts/answer")

    first = project.run(*AS_SCRIPT)
    assert first.statuses == {"new": "SUCCESS"}
    kept = first.run_dir / "default/new/00/harbor/logs"
    assert (kept / "artifacts/answer").read_text() == (kept / "verifier/test-stdout.txt").read_text() == "right\n"

    reused = project.run(*AS_SCRIPT, "--reuse", first.run_dir)
    assert reused.trial("new")["reused_from"]
    assert reused.trial("new")["rewards"] == {"reward": 1}

    (task / "tests/pytest").write_text("#!/bin/sh\nfalse\n")
    resumed = project.run(*AS_SCRIPT, "--resume", into=first.run_dir)
    assert resumed.statuses == {"new": "FAILURE"}
    assert not resumed.trial("new")["regraded"]


def test_evaluate_grades_a_folder_by_an_imported_task_and_leaves_a_finished_trial_as_it_is(project):
    files = {"instruction.md": "touch out", "tests/test.sh": rewarding("test -f out && test ! -e other")}
    separate = {"verifier": {"environment_mode": "separate"}, "artifacts": ["/app/out"]}
    harbor_task(project, "job", files, environment={"workdir": "/app"}, **separate)
    project.write("attempt/out", "")
    project.write("attempt/other", "")
    assert project.cli("import", "tasks", "-o", "imported").code == 0

    assert project.cli("evaluate", "imported/job/task.yaml", "attempt").code == 0

    run = project.run(*AS_SCRIPT, "-D", "reward.pass_mark=0.5")
    before = run.trial("job")
    assert before["success_criteria_results"][0]["pass_threshold"] == 0.5
    project.cli("evaluate", run.run_dir)
    assert run.trial("job") == before
