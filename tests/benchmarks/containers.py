"""A container trial beside the engine alone. Each figure is the difference between two sizes, so start-up drops out."""

from tests.benchmarks.measuring import Timing, row
from tests.containers import BARE, container_sandbox
from tests.project import Project, exists, scripted, succeeds

TRIALS = 20


def containers(bench):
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
