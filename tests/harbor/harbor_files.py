"""Harbor task folders, and Harbor's own code as the judge of ours."""

import subprocess

import tomli_w

from tests.containers import BARE, container_sandbox
from tests.project import REPO, require

HARBOR = REPO / ".tools/harbor/bin"


def rewarding(check):
    return f"#!/bin/sh\nif {check}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


def harbor_task(project, name, files=(), **config):
    config["environment"] = {"docker_image": BARE, **config.get("environment", {})}
    config["environment"] = {key: value for key, value in config["environment"].items() if value is not None}
    files = {"instruction.md": "Do it.", "tests/test.sh": rewarding("test -f /etc/done"), **dict(files)}
    for path, text in {"task.toml": tomli_w.dumps(config), **files}.items():
        if text is not None:
            project.write(f"tasks/{name}/{path}", text)


def harbor(project, program, *args, env=()):
    require((HARBOR / program).exists(), "needs Harbor: run .ci/install-harbor")
    env = project.env | {"HARBOR_TELEMETRY": "0", "PATH": f"{project.env['PATH']}:{HARBOR}"} | dict(env)
    done = subprocess.run(
        [HARBOR / program, *args], cwd=project.root, env=env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_compose(project):
    """Points the project at the tests' Podman, and at the podman-compose that is installed with Harbor."""
    container_sandbox(project)
    require((HARBOR / "podman-compose").exists(), "needs podman-compose: run .ci/install-harbor")
    project.env["PATH"] += f":{HARBOR}"
