"""A user's project in a temporary folder, driven through the installed command."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import yaml

REPO = Path(__file__).parent.parent
SHARED = REPO.parent / "shared"
CODER_EVAL = str(Path(sys.executable).with_name("coder-eval"))
FAST = "CODER_EVAL_FAST_TESTS"
"""The variable that `pytest --fast` sets."""
PYTEST = f"{sys.executable} -m pytest -p no:anyio -p no:hypothesispytest -p no:xdist -p no:xdist.looponfail"
"""For a task's command, after `Project.lend_tools`. This suite's own plugins would only slow its start."""


def skip_if_fast(needed):
    """Whatever hands a test a slow program calls this first, so `make test-fast` needs no list of tests."""
    if os.environ.get(FAST):
        pytest.skip(f"a fast run starts no {needed}")


def require(present, reason):
    """Skips without something that the test needs, except in CI, where that is a failure."""
    if not present:
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)


def exhaustive(*values):
    """A case that only `make test-all` runs, since it is too slow for every change."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def scripted(command):
    return {"type": "command", "command": command}


def exists(path, **more):
    return {"type": "file_exists", "description": f"{path} exists", "path": path, **more}


def succeeds(command, **more):
    return {"type": "run_command", "description": command, "command": command, **more}


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str
    run_dir: Path | None = None

    def json(self, name):
        return json.loads((self.run_dir / name).read_text())

    def trial(self, task, variant="default", repeat=0):
        return self.json(f"{variant}/{task}/{repeat:02}/task.json")

    def workspace(self, task, variant="default", repeat=0):
        return self.run_dir / f"{variant}/{task}/{repeat:02}/artifacts/{task}"

    @property
    def statuses(self):
        return {row["task_id"]: row["status"] for row in self.json("run.json")["task_results"]}


@dataclass
class Project:
    root: Path
    env: dict
    """The whole environment of the command: a throw-away home and no key."""
    runs: int = field(default=0)

    @classmethod
    def create(cls, folder):
        for name in ("project", "home", "tmp"):
            (folder / name).mkdir()
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "LANG": "C.UTF-8",
            # No cloud's library may look for the credentials of the machine that runs the tests.
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
        }
        return cls(folder / "project", env)

    def lend_tools(self):
        """Lets trials run this suite's pytest and uv. A grant would too, but each run reads all that is granted."""
        self.env["PATH"] += os.pathsep + str(Path(sys.executable).parent)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else yaml.safe_dump(content, sort_keys=False)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def task(self, task_id, *criteria, **keys):
        """Writes `tasks/<id>.yaml`. It has no virtual environment unless `sandbox` asks for one."""
        task = {"task_id": task_id, "description": task_id, "agent": scripted("true"), **keys}
        task["sandbox"] = {"python": None, **task.get("sandbox", {})}
        task.setdefault("success_criteria", list(criteria) or [exists("out.txt")])
        if task["agent"].get("type") != "none" and "steps" not in task:
            task.setdefault("initial_prompt", "Do the task.")
        return self.write(f"tasks/{task_id}.yaml", task)

    def start(self, *args, env=None, **popen):
        return subprocess.Popen(
            [CODER_EVAL, *map(str, args)],
            cwd=self.root,
            env={**self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **popen,
        )

    def cli(self, *args, env=None, timeout=300, **popen):
        with self.start(*args, env=env, **popen) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                process.kill()
        print(stdout, stderr, sep="\n")
        assert "Traceback" not in stderr
        return Outcome(process.returncode, stdout, stderr)

    def run(self, *args, into=None, command="run", **options):
        """Runs every task in `tasks/`, into a new run directory unless one is named."""
        self.runs += 1
        run_dir = into or self.root / "runs" / f"run-{self.runs}"
        outcome = self.cli(command, "tasks", "--run-dir", run_dir, *args, **options)
        outcome.run_dir = run_dir
        return outcome
