import json
import re

import pytest

from tests.containers import FULL, container_sandbox
from tests.harbor.harbor_files import harbor_task, rewarding


@pytest.fixture
def project(project):
    container_sandbox(project)
    return project


def run_prompts(project, *args, **options):
    """The agent does what its instruction says, as a shell script."""
    return project.run("--type", "command", "-D", "agent.command=cat | sh", *args, **options)


def test_the_reward_decides_and_only_the_tests_can_write_it(project):
    def writing(name, text):
        return {"tests/test.sh": f"#!/bin/sh\necho '{text}' > /logs/verifier/{name}\nexit 7\n"}

    forge = "echo 1 > /logs/verifier/reward.txt; echo '{\"reward\": 1}' > /logs/verifier/reward.json"
    cases = {
        "whole-container": ({"instruction.md": "touch /etc/done"}, "SUCCESS", 1),
        "tidy": (
            {"instruction.md": "touch kept; rm -rf /tmp/*; true", "tests/test.sh": rewarding("test -f kept")},
            "SUCCESS",
            1,
        ),
        "uploaded": (
            {"environment/build/given": "", "tests/test.sh": rewarding("test -f build/given")},
            "SUCCESS",
            1,
        ),
        "ignored": (
            {
                "tests/.harborignore": "*.md\n!kept.md\n/cache/\n",
                "tests/data/.harborignore": "old\n",
                **{f"tests/{name}": "" for name in ("a.md", "kept.md", "cache/a", "data/old", "data/cache/a")},
                "tests/test.sh": rewarding(
                    '[ "$(cd /tests; find . -type f | sort | xargs)" = "./data/cache/a ./kept.md ./test.sh" ]'
                ),
            },
            "SUCCESS",
            1,
        ),
        "undone": ({"instruction.md": "true"}, "FAILURE", 0),
        "tests-are-hidden": ({"instruction.md": "ls /tests/test.sh /solution && touch /etc/done; true"}, "FAILURE", 0),
        "forged": ({"instruction.md": forge}, "FAILURE", 0),
        "forged-later": (
            {"instruction.md": f"setsid sh -c 'while :; do {forge}; done' >/dev/null 2>&1 &"},
            "FAILURE",
            0,
        ),
        "forged-and-silent": ({"instruction.md": forge, "tests/test.sh": "true"}, "ERROR", None),
        "partial": (writing("reward.json", '{"reward": 0.5, "style": 1}'), "FAILURE", 0.5),
        "only-key": (writing("reward.json", '{"accuracy": 3}'), "SUCCESS", 1),
        "not-a-number": (writing("reward.txt", "nan"), "ERROR", None),
    }
    for name, (files, _, _) in cases.items():
        harbor_task(project, name, {"instruction.md": "true", **files})

    run = run_prompts(project)

    found = {name: (status, run.trial(name)["weighted_score"]) for name, status in run.statuses.items()}
    assert found == {name: case[1:] for name, case in cases.items()}


def test_the_environment_is_as_the_task_states_and_the_oracle_runs_its_solution(project):
    # The server starts only after a health check has failed, so the trial must try that check again.
    serve = "(until [ -f /tmp/asked ]; do sleep 0.05; done; httpd -p 8123 -h /etc) &"
    dockerfile = f"""FROM {FULL}
WORKDIR /app
RUN echo seed > seed.txt
RUN printf '#!/bin/sh\\n{serve}\\nexec "$@"' > /start && chmod +x /start
RUN mkdir /home && mkdir /home/dev && chown dev /home/dev && sed -i 's#:/tmp:#:/home/dev:#' /etc/passwd
ENTRYPOINT ["/start"]
"""
    said = "$(id -un) $(cat seed.txt /solution/word) $SHARED $OWN $DEBIAN_FRONTEND"
    solve = f'echo "{said}" | xargs > ~/answer; date > /tmp/report'
    check = '[ "$(cat /home/dev/answer) $(id -un) $PWD $SECRET" = "dev seed word s o noninteractive root /app given" ]'
    files = {
        "environment/Dockerfile": dockerfile,
        "solution/solve.sh": solve,
        "solution/word": "word\n",
        "tests/test.sh": rewarding(f"{check} && wget -O /dev/null 127.0.0.1:8123/passwd"),
    }
    probe = "(: </dev/tcp/127.0.0.1/8123) || { touch /tmp/asked; false; }"
    health = {"command": probe, "interval_sec": 0.1, "retries": 200}
    harbor_task(
        project,
        "folder",
        files,
        task={"name": "acme/named"},
        environment={"docker_image": None, "env": {"SHARED": "s"}, "healthcheck": health},
        agent={"user": "dev"},
        verifier={"env": {"SECRET": "${GIVEN}"}},
        solution={"env": {"OWN": "o"}},
        artifacts=["/tmp/report"],
    )

    run = project.run("--type", "oracle", env={"GIVEN": "given"})

    assert run.statuses == {"named": "SUCCESS"}
    assert (run.run_dir / "default/named/00/harbor/tmp/report").is_file()


def test_a_working_directory_that_the_image_only_names_is_made(project):
    files = {
        "environment/Dockerfile": f"FROM {FULL}\nWORKDIR /app\n",
        "instruction.md": "true",
        "tests/test.sh": rewarding('[ "$PWD" = /app ]'),
    }
    harbor_task(project, "t", files, environment={"docker_image": None}, verifier={"environment_mode": "separate"})

    assert run_prompts(project).statuses == {"t": "SUCCESS"}


def test_an_agent_that_is_not_root_puts_nothing_in_the_home_of_its_tests(project):
    # A user with no home of its own gets the folder of the harness's files.
    files = {"instruction.md": "touch ~/.planted", "tests/test.sh": rewarding("test ! -e ~/.planted")}
    harbor_task(project, "t", files, agent={"user": "4321"})

    assert run_prompts(project).statuses == {"t": "SUCCESS"}


def test_steps_share_a_container_and_stop_below_their_least_reward(project):
    def task(name, first, **config):
        files = {
            "instruction.md": None,
            "tests/test.sh": rewarding('test -f "$(cat /tests/wanted)"'),
            "steps/one/instruction.md": first,
            "steps/one/tests/wanted": "/etc/one",
            "steps/one/solution/solve.sh": "touch /etc/one",
            "steps/two/instruction.md": "test ! -e /tests/wanted && cp prepared /etc/two",
            "steps/two/tests/wanted": "/etc/two",
            "steps/two/workdir/setup.sh": "touch prepared",
            "steps/two/solution/solve.sh": "test -f /etc/one && cp prepared /etc/two",
        }
        least = config.pop("least", {})
        steps = [{"name": "one", **least}, {"name": "two"}]
        harbor_task(project, name, files, steps=steps, environment={"docker_image": FULL}, **config)

    task("both", "touch /etc/one")
    assert project.run("--type", "oracle").statuses == {"both": "SUCCESS"}

    task("mean", "true")
    task("final", "true", multi_step_reward_strategy="final")
    task("stopped", "true", least={"min_reward": 1})
    run = run_prompts(project)

    found = {name: (status, run.trial(name)["weighted_score"]) for name, status in run.statuses.items()}
    assert found == {
        "both": ("SUCCESS", 1),
        "mean": ("FAILURE", 0.5),
        "final": ("SUCCESS", 1),
        "stopped": ("FAILURE", 0),
    }
    assert len(run.trial("stopped")["iterations"]) == 1


def test_what_cannot_be_honoured_is_a_compile_error(project):
    harbor_task(project, "gpu", environment={"gpus": 1})
    harbor_task(project, "mode", environment={"network_mode": "closed"})
    harbor_task(project, "windows", environment={"os": "windows"})
    harbor_task(project, "torn", verifier={"environment_mode": "shared", "environment": {}})
    harbor_task(project, "untested", {"tests/test.sh": None})
    harbor_task(project, "escape", task={"name": "acme/.."})
    harbor_task(project, "broken", {"task.toml": "environment = 3"})
    harbor_task(project, "size", environment={"memory": "2GB"})
    harbor_task(project, "nameless", environment={"mcp_servers": [{"url": "http://tools"}]})
    compose = "environment/docker-compose.yaml"
    harbor_task(project, "quote", {compose: "services: {main: {command: echo 'a}}"})
    harbor_task(project, "secret", {compose: "services: {main: {secrets: [token]}}"})
    misnamed = {"environment/docker-compose.yml": "services: {db: {image: db}}"}
    harbor_task(project, "misnamed", misnamed, artifacts=[{"source": "/data", "service": "db"}])

    for command in (("compile", "tasks", "-o", "plan.json"), ("import", "tasks", "-o", "out")):
        outcome = project.cli(*command)
        assert outcome.code == 2
        for cause in (
            "gpus",
            "`closed`",
            "`windows`",
            "a shared verifier cannot",
            "test.sh",
            "broken/task.toml",
            "the name `..`",
            "`memory` is `2GB`",
            "lacks the key `name`",
            "a quote that is not closed",
            "`token` must be declared",
            "has no `environment/docker-compose.yaml`",
        ):
            assert cause in outcome.stderr
    assert not (project.root / "out").exists()


def test_an_imported_task_is_the_task_that_its_folder_compiles_to(project):
    files = {
        "instruction.md": "<!-- a CANARY string -->\n\nFirst line.\n# canary, but not leading\n",
        "solution/solve.sh": "",
    }
    environment = {"os": "Linux", "memory": "2G", "cpus": 1, "allow_internet": False}
    harbor_task(
        project, "old", files, environment=environment, metadata={"tags": "File Ops, cli"}, agent={"timeout_sec": 90.0}
    )

    assert project.cli("import", "tasks", "-o", "imported").code == 0

    tasks = []
    for folder in ("tasks", "imported"):
        assert project.cli("compile", folder, "-o", "plan.json").code == 0
        tasks.append(
            json.loads(re.sub(r"[\w/]*old/", "", project.cli("explain", "plan.json", "--json").stdout))["task"]
        )
    assert tasks[0] == tasks[1]
    task = tasks[0]
    assert task["initial_prompt"] == "First line.\n# canary, but not leading\n"
    assert (task["tags"], task["run_limits"]["turn_timeout"]) == (["file-ops", "cli"], 90)
    assert (task["sandbox"]["limits"]["max_memory_mb"], task["sandbox"]["docker"]["network"]) == (2048, "none")
    assert project.cli("import", "tasks", "-o", "imported").code == 2
