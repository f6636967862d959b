"""Container trials beside the engine alone, and beside Harbor."""

import json
import sys

from tests.benchmarks.measuring import Timing, row
from tests.containers import BARE, FULL, container_sandbox
from tests.harbor.harbor_files import HARBOR, harbor_task, rewarding
from tests.project import Project, exists, scripted, succeeds

TRIALS = 20
HARBOR_REPEATS = 2


def containers(bench):
    """Each figure is the difference between two sizes, so start-up drops out."""
    (folder := bench.root / "containers").mkdir()
    project = Project.create(folder)
    sandbox = container_sandbox(project, BARE)
    project.write("experiment.yaml", {"experiment_id": "bench", "variants": [{"variant_id": "default"}]})
    options = {"cwd": project.root, "env": project.env}
    bare = bench.time(
        "sh", "-c", f"for n in $(seq {TRIALS}); do podman run --rm {BARE} sh -c 'touch out'; done", **options
    )
    for name, criterion in (("a file", exists("out")), ("a command", succeeds("test -f out"))):
        project.task("t", criterion, agent=scripted("touch out"), sandbox=sandbox)
        run = ("run", "tasks", "-e", "experiment.yaml", "--run-dir", "run", "-j", "1", "--repeats")
        one, more = (bench.ours(*run, repeats, **options) for repeats in (1, TRIALS + 1))
        case = f"{TRIALS} container trials, one at a time, graded by {name}"
        row(case, Timing(more.wall - one.wall), Timing(bare.wall), "`podman run --rm`", "at most 1.5× its time")


def harbor_trials(bench):
    """Whole runs of the same tasks, one trial at a time. Start-up and the checks of each image are counted."""
    (folder := bench.root / "harbor-trials").mkdir()
    project = Project.create(folder)
    container_sandbox(project)
    solved = {"solution/solve.sh": "#!/bin/sh\ntouch /tmp/out", "tests/test.sh": rewarding("test -f /tmp/out")}
    served = {
        "solution/solve.sh": "#!/bin/sh\nhttpd -p 8080 -h /etc",
        "tests/test.sh": rewarding("wget -qO /dev/null 127.0.0.1:8080/passwd"),
    }
    image = {"docker_image": FULL}
    separate = {"verifier": {"environment_mode": "separate"}, "artifacts": ["/tmp/out"]}
    kinds = {"shared": (solved, {}), "separate": (solved, separate), "server": (served, {})}

    env = project.env | {"PATH": f"{project.env['PATH']}:{HARBOR}"}
    options = {"cwd": project.root, "env": env, "runs": 1, "fresh": ("run", "jobs"), "codes": (0, 1)}
    for name, (files, config) in kinds.items():
        harbor_task(project, name, files, environment=image, **config)
        ours_run = ("run", f"tasks/{name}", "--type", "oracle", "--run-dir", "run", "-j", 1)
        ours = bench.ours(*ours_run, "--repeats", HARBOR_REPEATS, **options)
        our_rewards = [json.loads(path.read_text())["rewards"] for path in project.root.glob("run/*/*/*/task.json")]

        # Harbor's clean-up would delete the image.
        their_run = ("run", "-p", f"tasks/{name}", "-a", "oracle", "-e", "podman", "-o", "jobs", "--no-delete", "-n", 1)
        theirs = bench.time(HARBOR / "harbor", *their_run, "-k", HARBOR_REPEATS, **options)
        results = [json.loads(path.read_text()) for path in project.root.glob("jobs/*/*/result.json")]
        their_rewards = [(result["verifier_result"] or {}).get("rewards") for result in results]

        case = f"A Harbor trial, {name}"
        if our_rewards == their_rewards == [{"reward": 1}] * HARBOR_REPEATS:
            row(case, Timing(ours.wall / HARBOR_REPEATS), Timing(theirs.wall / HARBOR_REPEATS), "Harbor", "3×")
        else:
            print(f"{case} is not counted, as the rewards were {our_rewards} and {their_rewards}", file=sys.stderr)
