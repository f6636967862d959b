"""Every command, and inputs of unusual shapes, at three sizes: what matters is how the time grows."""

import json
import random
import shutil

from tests.benchmarks.measuring import RUN, table
from tests.project import Project, exists, scripted, succeeds

EXPERIMENT = {"experiment_id": "bench", "variants": [{"variant_id": "default"}]}


def new_project(bench, name):
    (folder := bench.root / name).mkdir()
    project = Project.create(folder)
    project.write("experiment.yaml", EXPERIMENT)
    return project


def words(rng, count):
    return " ".join(rng.choice(("alpha", "béta", "gamma", "delta", "it's")) for _ in range(count))


def suite(project, size):
    """Tasks that share nothing: each has its own prompt, template, reference and criteria."""
    rng = random.Random(size)
    weaker = {"variant_id": "weaker", "agent": scripted("echo $(cat) | tail -c 9 > answer.txt")}
    project.write("experiment.yaml", EXPERIMENT | {"variants": [{"variant_id": "default"}, weaker]})
    for number in range(size):
        answer = f"answer-{rng.getrandbits(40):x}"
        project.write(f"tasks/{number}/reference/answer.txt", answer)
        for file in range(rng.randint(1, 12)):
            project.write(f"tasks/{number}/template/src/{file}.txt", words(rng, rng.randrange(500)))
        project.task(
            f"t{number}",
            {"type": "file_contains", "description": "answered", "path": "answer.txt", "includes": [answer]},
            succeeds(f"test -s answer.txt -a -d src # {number}"),
            agent=scripted("cat > answer.txt"),
            initial_prompt=f"{words(rng, 80)} {answer}",
            tags=[f"group-{number % 7}"],
            reference={"directory": f"{number}/reference"},
            sandbox={"template_sources": [{"type": "template_dir", "path": f"{number}/template"}]},
        )


def commands(bench):
    sizes, timings = (10, 100, 1000), {}
    tasks = ("tasks", "-e", "experiment.yaml", "--repeats", 2)
    for size in sizes:
        project = new_project(bench, f"suite-{size}")
        suite(project, size)
        steps = {
            "plan": ("plan", *tasks),
            "compile": ("compile", *tasks, "-o", "plan.json"),
            "explain --json": ("explain", "plan.json", "--json"),
            "exec": ("exec", "plan.json", "--run-dir", "run"),
            "exec --resume": ("exec", "plan.json", "--run-dir", "run", "--resume"),
            "exec --reuse": ("exec", "plan.json", "--run-dir", "again", "--reuse", "run"),
            "diff": ("diff", "run", "plan.json"),
            "evaluate": ("evaluate", "again"),
            "report --rebuild": ("report", "run", "--rebuild"),
            "triage": ("triage", "again", "--baseline", "run"),
            "gate": ("gate", "again", "--baseline", "run"),
            "audit": ("audit", "tasks"),
            "export": ("export", "tasks", "-o", "harbor"),
            "import": ("import", "harbor", "-o", "imported"),
        }
        for name, argv in steps.items():
            timing = bench.ours(*argv, cwd=project.root, runs=1, fresh=(), codes=(0, 1, 3))
            timings.setdefault(f"`{name}`", []).append(timing)
        scored = json.loads((project.root / "again/experiment.json").read_text())["statistics"]["variants"]
        assert (scored["default"]["passed"], scored["weaker"]["scored"]) == (2 * size, 2 * size)
        shutil.rmtree(project.root)
    table(["Tasks × 2 variants × 2 repeats", *(f"{size:,}" for size in sizes)], timings)


def many_criteria(project, size):
    criteria = (
        {"type": "file_contains", "description": f"{n}", "path": "out", "includes": [f"{n}"]} for n in range(size)
    )
    project.task("t", *criteria, agent=scripted(f"seq 0 {size} > out"))


def deep_rows(project, size):
    rng = random.Random(size)
    nested = lambda depth: {f"k{n}": nested(depth - 1) for n in range(3)} if depth else words(rng, 5)  # noqa: E731
    rows = (json.dumps({"id": f"r{n}", "name": f"f{n}", "tree": nested(5)}) + "\n" for n in range(size))
    project.write("tasks/rows.jsonl", "".join(rows))
    keys = {"dataset": {"paths": ["rows.jsonl"]}, "initial_prompt": "Write ${row.name}."}
    project.task("t", exists("out"), agent=scripted("cat > out"), **keys)


def large_template(project, size):
    rng = random.Random(size)
    for number in range(size):
        project.write(f"template/{number % 37}/{number % 101}/{number}.txt", words(rng, rng.randrange(400)))
    sandbox = {"template_sources": [{"type": "template_dir", "path": "../template"}]}
    project.task("t", exists("out"), agent=scripted("rm -r 3; touch out"), sandbox=sandbox)


def calls(project, count, output):
    with project.write("bin/events.jsonl", "").open("w") as file:
        for n in range(count):
            print(
                json.dumps({"type": "tool_call", "id": f"c{n}", "name": "Bash", "parameters": {"command": f"ls {n}"}}),
                file=file,
            )
            print(json.dumps({"type": "tool_result", "id": f"c{n}", "output": output}), file=file)
    last = {
        "type": "command_executed",
        "description": "last",
        "tool_name": "Bash",
        "command_pattern": f"ls {count - 1}$",
    }
    project.task("t", last, agent=scripted(f"cat {project.root}/bin/events.jsonl"), run_limits={"max_turns": 2 * count})


SHAPES = {
    "Criteria in one task": (many_criteria, 100),
    "Dataset rows of 243 nested values": (deep_rows, 10),
    "Files in a template": (large_template, 500),
    "Tool calls with a result of 2 bytes": (lambda project, size: calls(project, size, "ok"), 5000),
    "Tool calls with a result of 4 MB": (lambda project, size: calls(project, size, 'a "line"\n' * 450_000), 1),
}


def shapes(bench):
    timings = {}
    for name, (build, smallest) in SHAPES.items():
        for size in (smallest, 10 * smallest, 100 * smallest):
            project = new_project(bench, "shape")
            build(project, size)
            timing = bench.ours("run", "tasks", *RUN, cwd=project.root, runs=1)
            timings.setdefault(f"{name}, from {smallest:,}", []).append(timing)
            shutil.rmtree(project.root.parent)
    table(["`run`", "1×", "10×", "100×"], timings)
