"""The cases whose goals are set beside an earlier release, which `--release` names."""

import json
import os
import shutil
import sys

from tests.benchmarks.measuring import row
from tests.benchmarks.shapes import new_project, suite

TASKS = ("tasks", "-e", "experiment.yaml")


def real_tasks(bench):
    """Compiles the tasks in a checkout of the repository UiPath/skills, which `UIPATH_SKILLS` names."""
    checkout = os.environ.get("UIPATH_SKILLS")
    if not checkout:
        print("real_tasks needs a checkout of UiPath/skills in UIPATH_SKILLS", file=sys.stderr)
        return
    project = bench.root / "skills"
    shutil.copytree(checkout, project, symlinks=True)
    options = {"cwd": project / "tests", "env": {"SKILLS_REPO_PATH": str(project)}}
    plan = bench.root / "plan.json"
    # Earlier releases have no `--skip-invalid`, so the tasks that it would leave out are removed.
    bench.ours("compile", "tasks", "--skip-invalid", "-o", plan, runs=1, **options)
    for skipped in json.loads(plan.read_text())["skipped"]:
        if skipped["invalid"]:
            (project / skipped["path"]).unlink()

    for name, flags in (("alone", ()), ("under its default experiment", ("-e", "experiments/default.yaml"))):
        arguments = ("compile", "tasks", *flags, "-o", plan)
        ours = bench.ours(*arguments, **options)
        cells = len(json.loads(plan.read_text())["cells"])
        row(f"UiPath/skills, {cells:,} tasks {name}", ours, bench.released(*arguments, **options), "release", "1.67×")


def reuse(bench):
    """The release is not timed here, since it would have to run the 4,000 trials for itself."""
    project = new_project(bench, "reuse")
    suite(project, 1000)
    options = {"cwd": project.root, "runs": 1, "codes": (0, 1, 3)}
    bench.ours("compile", *TASKS, "--repeats", 2, "-o", "plan.json", **options)
    bench.ours("exec", "plan.json", "--run-dir", "run", **options)

    # Each reuse gets a new folder, since ext4 is slow to make files where many have just been deleted.
    again = [f"again-{number}" for number in range(bench.runs)]
    timings = [
        bench.ours("exec", "plan.json", "--run-dir", name, "--reuse", "run", fresh=(), **options) for name in again
    ]
    results = [json.loads(path.read_text()) for path in (project.root / again[0]).glob("*/*/*/task.json")]
    assert [result["reused_from"] for result in results] == ["run"] * 4000
    floor = bench.time("cp", "-a", "run", "copy", cwd=project.root, runs=1, fresh=())
    row("`exec --reuse`, 4,000 unchanged trials", min(timings), floor, "`cp -a`", "under 4 s")


def audit(bench):
    project = new_project(bench, "audit")
    suite(project, 200)
    options = {"cwd": project.root, "runs": 1}
    ours = bench.ours("audit", "tasks", **options)
    row("`audit`, 200 tasks", ours, bench.released("audit", "tasks", **options), "release", "1×")
