"""Compose files, through podman-compose. Every server here is a sidecar of the test's own."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coder_eval.sandboxes.docker.compose.interpolation import Variables, escaped
from tests.containers import BARE, containers_of, podman
from tests.harbor.harbor_files import harbor_task, rewarding, with_compose
from tests.sandboxes.support import wait_for

COMPOSE = "environment/docker-compose.yaml"
SERVE = ["httpd", "-f", "-p", "8000", "-h", "/www"]

SERVICES = f"""
x-healthy: &healthy {{condition: service_healthy}}
services:
  main:
    depends_on: {{api: *healthy}}
    command: sh -c 'wget -O /tmp/at-start api:8000/seeded; sleep 600'
    environment: [GREETING, "PRICE=$$5 ${{UNSET:-or ${{FROM_FILE}}}}"]
    working_dir: /app
    volumes: ["work:/app", "${{HOST_VERIFIER_LOGS_PATH}}:${{ENV_VERIFIER_LOGS_PATH}}"]
  seed:
    image: {BARE}
    command: sh -c 'sleep 0.5; echo seeded >> /www/seeded'
    volumes: ["./www:/www"]
  api:
    build: {{context: .., dockerfile: environment/api/Dockerfile, args: {{WORD: built}}}}
    container_name: fixed-name
    ports: ["8000:8000"]
    depends_on: {{seed: {{condition: service_completed_successfully}}}}
    volumes: ["./www:/www", "work:/www/work:ro"]
    healthcheck: {{test: "wget -O /dev/null 127.0.0.1:8000/seeded", interval: 1s, retries: 60}}
volumes: {{work: }}
"""
API = f"""FROM {BARE}
ARG WORD
ENV WORD=$WORD
COPY beside /
CMD echo $WORD > /www/word; sleep 0.5; exec {" ".join(SERVE)}
"""


@pytest.fixture
def project(project):
    with_compose(project)
    return project


def run_prompts(project, *args, **options):
    return project.run("--type", "command", "-D", "agent.command=cat | sh", *args, **options)


@pytest.mark.exhaustive
def test_services_start_in_order_and_each_trial_has_its_own(project):
    said = "$(cat /tmp/at-start; wget -qO- api:8000/word; wget -qO- fixed-name:8000/work/answer)"
    files = {
        COMPOSE: SERVICES,
        "beside": "",
        "environment/.env": "FROM_FILE=less\n",
        "environment/api/Dockerfile": API,
        "environment/www/index.html": "",
        "instruction.md": 'echo "$GREETING $PRICE" > answer',
        "tests/test.sh": rewarding(f"[ \"$(echo {said})\" = 'seeded built hello $5 or less' ]"),
    }
    collect = [{"service": "api", "command": "cp /www/word /tmp/collected"}]
    artifacts = [{"service": "api", "source": "/tmp/collected"}]
    harbor_task(project, "ordered", files, verifier={"collect": collect}, artifacts=artifacts)

    # Under a limit, a service that names no network shares the agent's, and one that names its own keeps the outside.
    sidecar = {"image": BARE, "command": ["sh", "-c", "ip route > /etc/routes; exec httpd -f -p 8000 -h /etc"]}
    sidecar["healthcheck"] = {"test": ["CMD", "wget", "-O", "/dev/null", "127.0.0.1:8000/routes"]}
    limited = {"services": {"near": sidecar, "far": sidecar | {"networks": ["default"]}}}
    reach = "wget -O a localhost:8000/routes && wget -O b near:8000/routes && wget -O c far:8000/routes"
    files = {
        COMPOSE: json.dumps(limited),
        "instruction.md": f"unset http_proxy; ip route > own; {reach}; true",
        "tests/test.sh": rewarding("ip route | grep -q default && grep -q default c && ! grep -q default own a b"),
    }
    harbor_task(
        project, "limited", files, environment={"network_mode": "no-network"}, verifier={"network_mode": "public"}
    )

    sick = {"image": BARE, "command": ["sh", "-c", "echo no disk; exit 3"], "healthcheck": {"test": "false"}}
    harbor_task(project, "sick", {COMPOSE: json.dumps({"services": {"db": sick}})})

    run = run_prompts(project, env={"GREETING": "hello"})

    assert run.statuses == {"ordered": "SUCCESS", "limited": "SUCCESS", "sick": "ERROR"}
    assert "the service `db` exited with 3: no disk" in run.trial("sick")["error_message"]
    assert [path.read_text() for path in run.run_dir.glob("*/ordered/**/collected")] == ["built\n"]
    assert [path.name for path in project.root.glob("tasks/ordered/environment/www/*")] == ["index.html"]
    assert containers_of(project) == []


def test_nothing_of_a_project_outlives_a_killed_run(project):
    services = {"db": {"image": BARE, "command": ["sleep", "600"], "restart": "always", "volumes": ["data:/data"]}}
    files = {COMPOSE: json.dumps({"services": services}), "instruction.md": "touch started; sleep 600"}
    harbor_task(project, "t", files, environment={"workdir": "/app"})

    def left(name):
        return re.findall(name + r"\S*", podman("network", "ls") + podman("volume", "ls") + podman("ps", "--all"))

    with project.start("run", "tasks", "--type", "command", "-D", "agent.command=cat | sh") as running:
        try:
            wait_for(lambda: any(project.root.parent.glob("tmp/**/started")))
            container = containers_of(project)[0]
            name = podman("inspect", "--format", '{{index .Config.Labels "com.docker.compose.project"}}', container)
            name = name.strip()
            assert {each.removeprefix(name) for each in left(name)} == {"", "-db", "-default", "-data"}
        finally:
            running.kill()
    wait_for(lambda: not left(name))


def test_a_file_reaches_the_host_only_if_it_is_trusted(project):
    private = project.write("private/key", "the-key").parent
    causes = {
        f"a mount of {private} for": {"volumes": [f"{private}:/x"]},
        "/tasks for": {"volumes": ["../..:/x"]},
        f"a mount of {private}/key for": {"volumes": [{"type": "bind", "source": "link", "target": "/x"}]},
        "`privileged`": {"privileged": True},
        "`pid`": {"pid": "host"},
        "`use_api_socket`": {"use_api_socket": True},
        "`network_mode: host`": {"network_mode": "host"},
        "SYS_ADMIN": {"cap_add": ["NET_ADMIN", "SYS_ADMIN"]},
        "`link` leads out": {"env_file": "link"},
        "`../..` leads out": {"build": "../.."},
        "no comma": {"volumes": [{"type": "volume", "target": f"/x,source={private}"}]},
        "needs a GPU": {"gpus": "all"},
        "`db`, which is not a service": {"depends_on": ["db"]},
    }
    for number, keys in enumerate(causes.values()):
        harbor_task(project, f"t{number}", {COMPOSE: json.dumps({"services": {"main": keys}})})
        (project.root / f"tasks/t{number}/environment/link").symlink_to(private / "key")
    disguised = {"volumes": {"v": {"driver_opts": {"type": "none", "o": "bind", "device": str(private)}}}}
    harbor_task(project, "disguised", {COMPOSE: json.dumps(disguised)})

    refused = project.cli("compile", "tasks", "-o", "plan.json")
    assert refused.code == 2
    assert [cause for cause in (*causes, "`driver_opts`") if cause not in refused.stderr] == []


def test_a_mount_from_a_variable_is_checked_before_the_run(project):
    private = project.write("private/key", "the-key").parent
    files = {
        COMPOSE: 'services: {main: {volumes: ["${DATA:-./data}:/data:ro"]}}',
        "tests/test.sh": rewarding("grep -q the-key /data/key"),
    }
    harbor_task(project, "t", files)
    env = {"DATA": str(private)}

    refused = project.run("--type", "none", env=env)
    assert (refused.code, "compose_trusted" in refused.stderr) == (2, True)
    trusted = project.run("--type", "none", "-D", "sandbox.docker.compose_trusted=true", env=env)
    assert trusted.statuses == {"t": "SUCCESS"}


def test_variables_are_filled_in_as_compose_does():
    variables = Variables({"SET": "v", "EMPTY": ""})
    text = "$SET ${EMPTY:-a} [${EMPTY-b}] ${NO-${SET}} ${SET:+c} [${EMPTY:+d}] ${EMPTY+e} $$SET {x} [${NO:?why}]"

    assert variables.fill(text) == "v a [] v c [] e $SET {x} []"
    assert variables.missing == {"NO"}


@given(st.text("${}:-A"))
def test_a_value_is_not_filled_in_a_second_time(text):
    assert Variables({"A": "x"}).fill(escaped(text)) == text
