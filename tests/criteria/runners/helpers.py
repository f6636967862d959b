"""One task under many agents, which share its controls."""

import os
import shutil
import subprocess

from filelock import FileLock

from tests.criteria.helpers import agent, criterion, writes
from tests.project import REPO, Project, require, skip_if_fast


def tool(name):
    """The folder of a runner that `.ci/install-runners` installs."""
    skip_if_fast(name)
    folder = REPO / ".tools" / name
    require((folder / "installed").exists(), f"{name} is not installed; run .ci/install-runners")
    return folder


def program(name):
    skip_if_fast(name)
    require(shutil.which(name), f"{name} is not on PATH")


def go_cache():
    """A cache for every test that builds Go, since the standard library takes 20 s to build. It is built only once."""
    cache = REPO / ".tools/go-cache"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache.with_suffix(".lock")):
        env = os.environ | {"GOCACHE": str(cache)}
        subprocess.run(["go", "build", "testing", "testing/internal/testdeps"], cwd=cache, env=env, check=True)
    return cache


def write_task(project: Project, name, *, start, hidden, reference=None, task=None, sandbox=None, **keys):
    """`start`, `hidden` and `reference` have files by their paths in the workspace. `keys` are the criterion's."""
    for folder, files in (("start", start), ("hidden", hidden), ("reference", reference or {})):
        for path, content in files.items():
            project.write(f"tasks/{name}/{folder}/{path}", content)
    check = criterion("tests", hidden={path: f"$TASK_DIR/hidden/{path}" for path in hidden}, **keys)
    written = {"task_id": name, "description": name, "initial_prompt": "Fix it.", **(task or {})}
    written["sandbox"] = {"python": None, "template_sources": [{"type": "template_dir", "path": "start"}]}
    written["sandbox"] |= sandbox or {}
    written["success_criteria"] = [check]
    if reference:
        written["reference"] = {"directory": "reference"}
    project.write(f"tasks/{name}/task.yaml", written)


def run_agents(project: Project, agents, **options):
    """Each agent is a shell script, or the files that it writes."""
    variants = []
    for name, work in agents.items():
        script = work if isinstance(work, str) else writes(work)
        variants.append({"variant_id": name, "agent": agent(script)})
    project.write("experiment.yaml", {"experiment_id": "agents", "variants": variants})
    return project.run("-e", "experiment.yaml", "-j", "2", timeout=900, **options)


def result(run, task, variant):
    trial = run.trial(task, variant)
    assert not trial["error_message"]
    return trial["success_criteria_results"][0]


def scores(run, task, agents):
    found = {name: result(run, task, name) for name in agents}
    for name, each in found.items():
        print(task, name, each["score"], each["error"], each["details"])
    return {name: each["score"] for name, each in found.items()}


def parts(run, task, variant):
    return {part["name"]: (part["kind"], part["passed"]) for part in result(run, task, variant)["parts"]}


def failure(run, task, variant):
    return "\n".join(part["details"] for part in result(run, task, variant)["parts"] if not part["passed"])
