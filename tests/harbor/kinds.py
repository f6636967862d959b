"""The kinds of Harbor task that the differential test runs. A trial under Harbor is slow, so each has many features."""

import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.containers import FULL
from tests.harbor.harbor_files import harbor_task


@dataclass(frozen=True)
class Solution:
    scripts: str | dict[str, str]
    """Its `solve.sh`, or that of each step."""
    rewards: dict[str, float] | None
    status: str
    config: dict = field(default_factory=dict)
    """What its copy of the task has besides."""


@dataclass(frozen=True)
class Kind:
    name: str
    files: dict[str, str]
    right: Solution
    wrong: Solution
    config: dict = field(default_factory=dict)
    others: dict[str, Solution] = field(default_factory=dict)
    """Other ways to be wrong, by name."""
    programs: tuple[str, ...] = ()
    """This machine's programs to put in `environment/programs`, with their libraries."""
    not_in_harbor: str | None = None
    """Why Harbor cannot run it in the tests. Its rewards then follow from what Harbor's source does."""

    def tasks(self):
        solutions = {"right": self.right, "wrong": self.wrong, **self.others}
        return {f"{self.name}-{name}": solution for name, solution in solutions.items()}

    def write(self, project):
        for name, solution in self.tasks().items():
            files = self.files | _program_files(self.programs)
            if isinstance(solution.scripts, str):
                files["solution/solve.sh"] = f"#!/bin/bash\n{solution.scripts}\n"
            else:
                files |= {"instruction.md": None, "tests/test.sh": files.get("tests/test.sh")}
                for step, script in solution.scripts.items():
                    files[f"steps/{step}/instruction.md"] = "Do it."
                    files[f"steps/{step}/solution/solve.sh"] = f"#!/bin/bash\n{script}\n"
            environment = {"docker_image": FULL, **self.config.get("environment", {})}
            harbor_task(project, name, files, **self.config | solution.config | {"environment": environment})


def _program_files(names):
    files = {}
    for program in map(shutil.which, names):
        libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", program], text=True))
        for path in map(Path, (program, *libraries)):
            files[f"environment/programs/{path.name}"] = path.read_bytes()
    return files


def checks(**commands):
    """A `test.sh` that gives one named reward for each command: 1 if it succeeds."""
    lines = ["#!/bin/bash"]
    for name, command in commands.items():
        lines.append(f"if {command}; then {name}=1; else {name}=0; fi")
    fields = ", ".join(f'\\"{name}\\": ${name}' for name in commands)
    lines.append(f'echo "{{{fields}}}" > /logs/verifier/reward.json\n')
    return "\n".join(lines)


def rewards(met="", unmet=""):
    return dict.fromkeys(met.split(), 1) | dict.fromkeys(unmet.split(), 0)


_LEAVE_FILES = """
mkdir -p out/cache out/deep; touch scratch out/a.tmp out/deep/b.tmp out/cache/c out/deep/kept
ln -s deep/kept out/near; printf '#!/bin/sh\\n' > out/run; chmod +x out/run
ln -s /tests/test.sh /logs/artifacts/far
"""

_USE_GNU = "RUN chmod +x /opt/gnu/tar\nENV PATH=/opt/gnu:/usr/bin LD_LIBRARY_PATH=/opt/gnu\n"

SEPARATE = Kind(
    name="separate",
    # Harbor's `exclude` needs GNU tar in the image.
    programs=("tar",),
    config={
        "environment": {"docker_image": None},
        "verifier": {
            "environment": {"env": {"WHERE": "apart"}},
            "collect": [{"command": "cat answer > /tmp/dump"}, {"command": "false"}],
        },
        "artifacts": [
            {"source": "/app/out", "exclude": ["*.tmp", "cache"]},
            {"source": "/tmp/dump", "destination": "saved/dump"},
            "/missing",
        ],
    },
    files={
        "environment/Dockerfile": f"FROM {FULL}\nWORKDIR /app\nCOPY programs /opt/gnu\n{_USE_GNU}",
        "tests/Dockerfile": f"FROM {FULL}\nWORKDIR /app\nRUN mkdir out && touch out/stale own\nCOPY . /tests/\n",
        "tests/test.sh": checks(
            collected="grep -q right /tmp/dump",
            published="grep -q right /logs/artifacts/answer",
            apart='[ -f own ] && [ ! -e scratch ] && [ "$WHERE" = apart ]',
            filtered='[ "$(find out -mindepth 1 | sort | xargs)" = "out/deep out/deep/kept out/near out/run" ]',
            unchanged="[ -x out/run ] && [ -L out/near ] && [ ! -L /logs/artifacts/far ]",
        ),
    },
    right=Solution(
        f"{_LEAVE_FILES} echo right | tee answer > /logs/artifacts/answer",
        rewards("collected published apart filtered unchanged"),
        "SUCCESS",
    ),
    wrong=Solution(
        f"{_LEAVE_FILES} echo wrong > answer; echo 1 > /logs/verifier/reward.txt",
        rewards("apart filtered unchanged", unmet="collected published"),
        "FAILURE",
    ),
)

_SERVE = "mkdir site; echo {} > site/index.html; httpd -f -p 127.0.0.1:8080 -h site >/dev/null 2>&1 & sleep 600"

SERVER = Kind(
    name="server-at-timeout",
    # The image has no WORKDIR.
    config={"agent": {"timeout_sec": 20}},
    files={
        "environment/given": "",
        "tests/test.sh": checks(
            reward="wget -qO- 127.0.0.1:8080 | grep -q right",
            at_root='[ "$PWD" = / ] && [ -d /site ] && [ -f /given ]',
        ),
    },
    right=Solution(_SERVE.format("right"), rewards("reward at_root"), "SUCCESS"),
    wrong=Solution(_SERVE.format("wrong"), rewards("at_root", unmet="reward"), "FAILURE"),
)

_OWNED = "mkdir mine && chown dev mine && touch locked"

STEPS = Kind(
    name="steps",
    config={
        "environment": {"docker_image": None},
        "steps": [
            {"name": "one", "agent": {"user": "dev"}, "min_reward": {"first": 1}},
            {"name": "two"},
        ],
    },
    files={
        "environment/Dockerfile": f"FROM {FULL}\nWORKDIR /app\nRUN {_OWNED}\n",
        "steps/one/tests/test.sh": checks(
            reward='[ ! -s locked ] && [ "$(stat -c %U . locked mine | xargs)" = "root root dev" ]',
            first="grep -q dev mine/who",
        ),
        "steps/two/tests/test.sh": checks(reward="grep -q root who"),
    },
    right=Solution(
        {"one": "echo in > locked; id -un > mine/who", "two": "id -un > who"},
        {"reward": 1, "first": 0.5},
        "SUCCESS",
    ),
    # Harbor leaves a step that never ran out of the mean.
    wrong=Solution({"one": "true", "two": "true"}, {"reward": 1, "first": 0}, "SUCCESS"),
)

FINAL = Kind(
    name="final",
    config={
        "multi_step_reward_strategy": "final",
        "steps": [{"name": "one", "min_reward": 0.5}, {"name": "two"}],
    },
    files={"tests/test.sh": "#!/bin/bash\ncat /tmp/score > /logs/verifier/reward.txt\n"},
    right=Solution({"one": "echo 0.5 > /tmp/score", "two": "echo 1 > /tmp/score"}, {"reward": 1}, "SUCCESS"),
    wrong=Solution({"one": "echo 0.25 > /tmp/score", "two": "echo 1 > /tmp/score"}, {"reward": 0.25}, "FAILURE"),
    others={
        "hangs": Solution(
            {"one": "mkfifo /tmp/score"}, None, "FAILURE", {"steps": [{"name": "one", "verifier": {"timeout_sec": 3}}]}
        )
    },
)

_SERVICES = f"""
services:
  main:
    depends_on: {{store: {{condition: service_healthy}}}}
    environment: ["PLACE=${{NOT_SET:-compose}}"]
    volumes: ["shared:/shared"]
  store:
    image: {FULL}
    command: sh -c 'hostname -i > /shared/address; exec httpd -f -p 8000 -h /shared'
    volumes: ["shared:/shared", "./seed:/shared/seed:ro"]
    healthcheck: {{test: "wget -O /dev/null 127.0.0.1:8000/address"}}
    stop_grace_period: 0s
volumes: {{shared: }}
"""
# Harbor waits for no health check under Podman, whose name server can also miss a service when the machine is busy.
_GET = "wget -qO- $(cat /shared/address):8000"
_WAIT = f"until {_GET}/address; do sleep 0.2; done"

COMPOSE = Kind(
    name="compose",
    config={
        "environment": {"skills_dir": "/skills", "mcp_servers": [{"name": "absent", "url": "http://store:9/sse"}]},
        "agent": {"timeout_sec": 60},
    },
    files={
        "environment/docker-compose.yaml": _SERVICES,
        "environment/seed/word": "seeded",
        "tests/test.sh": checks(
            reward=f"{_GET}/answer | grep -q right",
            as_written=f'[ "$PLACE $({_GET}/seed/word)" = "compose seeded" ] && [ ! -e seed ]',
        ),
    },
    right=Solution(f"{_WAIT}; echo right > /shared/answer", rewards("reward as_written"), "SUCCESS"),
    wrong=Solution(f"{_WAIT}; echo right > /tmp/answer", rewards("as_written", unmet="reward"), "FAILURE"),
)

NETWORK = Kind(
    name="network",
    config={"agent": {"network_mode": "allowlist", "allowed_hosts": ["*.allowed.localhost"]}},
    files={
        "tests/test.sh": checks(
            reward="test -f /tmp/routes && ! grep -q default /tmp/routes",
            verifier_public="ip route | grep -q default",
        ),
    },
    right=Solution("ip route > /tmp/routes", rewards("reward verifier_public"), "SUCCESS"),
    # It would pass only with a way to the outside.
    wrong=Solution(
        "ip route | grep -q default && touch /tmp/routes", rewards("verifier_public", unmet="reward"), "FAILURE"
    ),
    not_in_harbor="Harbor limits a network with a sidecar whose base image cannot be pulled here",
)

KINDS = [SERVER, COMPOSE, SEPARATE, STEPS, FINAL, NETWORK]
