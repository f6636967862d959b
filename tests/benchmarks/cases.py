"""Each case prints its rows of the table, after checking that the work was really done."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median_low

import yaml
from playwright.sync_api import sync_playwright

from coder_eval.testing import Call, ModelServer, Reply
from tests.benchmarks.containers import containers, harbor_trials
from tests.benchmarks.goals import audit, real_tasks, reuse
from tests.benchmarks.measuring import BENCH, RUN, Timing, peer, row
from tests.benchmarks.prepare import prepare
from tests.benchmarks.shapes import commands, shapes
from tests.benchmarks.skill_evals import skill_evals
from tests.executor.test_cluster import RAY_ENV, Cluster
from tests.project import CODER_EVAL, exists, succeeds
from tests.reports.conftest import QUIET
from tests.reports.synthetic import realistic_run

DISCARD = ("--preservation-mode", "NONE")

FLOOR = """
import shutil, subprocess, sys, tempfile
from concurrent.futures import ThreadPoolExecutor
def trial(_):
    with tempfile.TemporaryDirectory() as box:
        shutil.copytree("template", box, dirs_exist_ok=True)
        jail = ["bwrap", "--ro-bind", "/", "/", "--bind", box, box, "--unshare-pid", "--die-with-parent"]
        subprocess.run([*jail, "sh", "-c", "true"], cwd=box, check=True)
list(ThreadPoolExecutor(8).map(trial, range(int(sys.argv[1]))))
"""


# The same agent and grading command, each under bubblewrap, with nothing else done.
WAITING_FLOOR = """
jail="bwrap --ro-bind / / --unshare-pid --die-with-parent"
for n in $(seq $0); do ($jail bin/pi >/dev/null && $jail sh -c true) & done
wait
"""

ALL_SHOWN = """
new MutationObserver(() => {
  const verdict = document.getElementById("verdict")?.textContent;
  if (verdict?.includes("1,000 of 1,000 scored")) window.allShownAt ??= Date.now();
}).observe(document, { childList: true, subtree: true });
"""


def files(folder):
    return sorted(f"tasks/{path.name}" for path in (folder / "tasks").iterdir())


def project(bench, name, tasks, **keys):
    folder = bench.root / name
    (folder / "tasks").mkdir(parents=True)
    (folder / "experiment.yaml").write_text("experiment_id: bench\nvariants: [{variant_id: default}]\n")
    for number in range(tasks):
        task = {"task_id": f"t{number}", "description": name, "agent": {"type": "none"}, "sandbox": {"python": None}}
        (folder / f"tasks/t{number}.yaml").write_text(yaml.safe_dump(task | keys))
    return folder


def results(folder):
    return json.loads((folder / "run/run.json").read_text())["task_results"]


def start(bench):
    harbor = bench.time(peer("harbor"), "--help", runs=5)
    row("`--help`", bench.ours("--help", runs=10), harbor, "Harbor", "4×")


def plan(bench):
    experiment = ("-e", "experiment-repeats.yaml")
    for size, goal in ((1, "2.5×"), (1000, "8×"), (10_000, "linear, under 1 GB")):
        folder = bench.workload("plan", size)
        ours = bench.ours("compile", "tasks", *experiment, "-o", "plan.json", cwd=folder)
        theirs = bench.upstream("plan", *files(folder), *experiment, cwd=folder, runs=2) if size <= 1000 else None
        row(f"`compile`, {size:,} × 5 variants × 2 repeats", ours, theirs, "upstream", goal)
    for rows in (10_000, 100_000):
        criteria = [succeeds("grep -q ${row.word} out.txt"), exists("${row.id}.txt")]
        keys = {"agent": {}, "initial_prompt": "Say ${row.word}.", "dataset": {"paths": ["rows.jsonl"]}}
        folder = project(bench, f"rows-{rows}", 1, success_criteria=criteria, **keys)
        lines = (json.dumps({"id": f"r{n}", "word": f"it's {n}"}) + "\n" for n in range(rows))
        (folder / "tasks/rows.jsonl").write_text("".join(lines))
        ours = bench.ours("compile", "tasks", "-o", "plan.json", cwd=folder, runs=1)
        row(f"`compile`, {rows:,} dataset rows", ours, goal="linear, under 1 GB")


def overhead(bench):
    folder = bench.workload("overhead", 1000)
    bench.ours("compile", "tasks", "-e", "experiment.yaml", "-o", "plan.json", cwd=folder, runs=1)
    ours = bench.ours("exec", "plan.json", "--run-dir", "run", "-j", 8, *DISCARD, cwd=folder)
    script = (peer("inspect", "python"), BENCH / "inspect_overhead.py", ".", "logs", "--parallel", 8)
    row("`exec`, 1,000 trials", ours, bench.time(*script, cwd=folder, runs=1, fresh=["logs"]), "Inspect", "5×")
    row("", ours, bench.time(sys.executable, "-c", FLOOR, 1000, cwd=folder, fresh=()), "floor")
    markdown = bench.ours("report", "run", "-f", "md", cwd=folder, fresh=())
    row("", ours, bench.upstream("run", *files(folder), *RUN, "-j", 8, *DISCARD, cwd=folder, runs=1), "upstream")
    row(
        "`report -f md`, 1,000 trials",
        markdown,
        bench.upstream("report", "run", cwd=folder, fresh=()),
        "upstream",
        "2×",
    )
    bench.ours("exec", "plan.json", "--run-dir", "run", "-j", 8, cwd=folder, runs=1)
    regrade = bench.ours("evaluate", "run", "-j", 8, cwd=folder, fresh=())
    row("`evaluate`, 1,000 trials", regrade, ours, "`exec`", "1×")


def defaults(bench):
    folder = bench.workload("overhead", 1000)
    for task in (folder / "tasks").iterdir():
        task.write_text(task.read_text().replace("  python: null\n", ""))
    ours = bench.ours("run", "tasks", *RUN, "-j", 8, cwd=folder)
    theirs = bench.upstream("run", *files(folder), *RUN, "-j", 8, cwd=folder, runs=1)
    row("`run`, 1,000 trials, with a venv, workspace kept", ours, theirs, "upstream", "4×")


def stream(bench):
    for calls, goal in ((1, ""), (5000, "12×"), (50_000, "3 s, 200 MB")):
        folder = bench.workload("stream", calls)
        ours = bench.ours("run", "tasks", *RUN, cwd=folder)
        (turn,) = json.loads(next(folder.glob("run/*/*/00/task.json")).read_text())["iterations"]
        expected = json.loads((folder / "expected.json").read_text())
        assert (len(turn["commands"]), turn["token_usage"]["output_tokens"]) == (calls, expected["output_tokens"])
        theirs = bench.upstream("run", *files(folder), *RUN, cwd=folder, runs=2) if calls <= 5000 else None
        row(f"`run`, {calls:,} tool calls", ours, theirs, "upstream", goal)


def concurrency(bench):
    for trials, goal in ((256, "6.8 s; within 15%"), (1000, "400 MB")):
        folder = bench.workload("concurrency", trials)
        ours = bench.ours("run", "tasks", *RUN, "-j", trials, cwd=folder, runs=2 if trials == 256 else 1)
        recorded = sorted(each["duration"] for each in results(folder))
        case = f"{trials:,} agents of 5 s at once, recorded as {recorded[trials // 2]:.1f} s (most {recorded[-1]:.1f})"
        row(case, ours, bench.time("sh", "-c", WAITING_FLOOR, trials, cwd=folder, runs=1), "floor", goal)
        if trials == 256:
            row("", ours, bench.upstream("run", *files(folder), *RUN, "-j", trials, cwd=folder, runs=1), "upstream")


def scale(bench):
    folder = bench.workload("overhead", 1000)
    run = ("run", "tasks", *RUN, "-j", 8, *DISCARD, "--repeats")
    bench.ours(*run, 10, cwd=folder, runs=1)
    row("`run --resume`, 10,000 finished trials", bench.ours(*run, 10, "--resume", cwd=folder, fresh=()), goal="3 s")
    resumed = bench.ours("exec", "run/plan.json", "--run-dir", "run", *DISCARD, "--resume", cwd=folder, fresh=())
    row("`exec --resume`, the same", resumed, goal="3 s")
    row("`run`, 1,000 trials", bench.ours(*run, 1, cwd=folder, runs=1))
    row("`run`, 50,000 trials", bench.ours(*run, 50, cwd=folder, runs=1), goal="the rate of 1,000; 500 MB")


def template(bench):
    sandbox = {"python": None, "template_sources": [{"type": "template_dir", "path": "../template"}]}
    agent = {"agent": {"type": "command", "command": "true"}, "initial_prompt": "Wait."}
    folder = project(bench, "large", 1, success_criteria=[exists("0/0")], sandbox=sandbox, **agent)
    rng = random.Random(0)
    for number in range(10_000):
        path = folder / f"template/{number // 50}/{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rng.randbytes(rng.randrange(40_000)))
    bench.ours("run", "tasks", *RUN, "-j", 1, "--repeats", bench.runs, cwd=folder, runs=1)
    ours = Timing(min(each["setup_ms"] for each in results(folder)) / 1000)
    copied = bench.time("cp", "-a", "template", "copy", cwd=folder, fresh=["copy"])
    row("Preparing a template of 10,000 files and 200 MB", ours, Timing(copied.wall), "`cp -a`", "1×")


def grading(bench):
    folder = project(bench, "sleepers", 64, success_criteria=[succeeds("sleep 3")])
    ours = bench.ours("run", "tasks", *RUN, "-j", 64, cwd=folder)
    theirs = bench.upstream("run", *files(folder), *RUN, "-j", 64, cwd=folder, runs=1)
    row("64 `sleep 3` criteria at `-j 64`", ours, theirs, "upstream", "5 s")

    judge = {"type": "llm_judge", "description": "judge", "prompt": "Is it good?"}
    folder = project(bench, "judges", 1, success_criteria=[judge | {"description": f"j{n}"} for n in range(5)])
    verdict = {"score": 1, "rationale": "Fine.", "findings": []}
    slowly = lambda request: Reply(Call(request.tools[0], verdict), wait=lambda: threading.Event().wait(2))  # noqa: E731
    with ModelServer(slowly) as server:
        bench.ours("run", "tasks", *RUN, cwd=folder, env=server.env, runs=1)
    row("Grading by five judges of 2 s each", Timing(results(folder)[0]["grading_ms"] / 1000), goal="2.5 s")


def reports(bench):
    realistic_run(bench.root / "large", tasks=1250, variants=4, repeats=10)
    row("`report --rebuild`, 50,000 trials", bench.ours("report", "large", "--rebuild", runs=1), goal="15 s")
    realistic_run(bench.root / "small", tasks=2, variants=2, repeats=1)
    bench.ours("report", "small", "--rebuild", runs=1)

    def opening(run):
        with browser.new_page() as page:
            began = time.perf_counter()
            page.goto((bench.root / run / "report.html").as_uri())
            page.locator("#matrix tbody a").first.wait_for()
            return Timing(time.perf_counter() - began)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        opening("small")  # the first page pays for the browser's start
        row("Opening that page", opening("large"), opening("small"), "a page of 4 trials", "2 s")


def watching(bench):
    """A browser follows the run through `view` from its start. Both are started before the clock is."""
    folder = bench.workload("overhead", 1000)
    bench.ours("compile", "tasks", "-e", "experiment.yaml", "-o", "plan.json", cwd=folder, runs=1)
    (folder / "runs").mkdir(exist_ok=True)
    lags = []

    def run(name, page=None):
        command = [CODER_EVAL, "exec", "plan.json", "--run-dir", f"runs/{name}", "-j", "8", *DISCARD]
        os.sync()
        began = time.perf_counter()
        options = {"cwd": folder, "env": bench.env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **options) as process:
            while process.poll() is None and not (folder / f"runs/{name}/execution.json").exists():
                time.sleep(0.05)
            if page:
                page.goto(f"{address}?open={name}")
        timing = Timing(time.perf_counter() - began)
        assert process.returncode == 0
        if page:
            page.wait_for_function("() => window.allShownAt")
            last = max(path.stat().st_mtime for path in folder.glob(f"runs/{name}/*/*/*/task.json"))
            lags.append(Timing(page.evaluate("allShownAt") / 1000 - last))
            page.goto("about:blank")
        return timing

    server = subprocess.Popen([CODER_EVAL, "view", "runs"], cwd=folder, stdout=subprocess.PIPE, text=True)
    with server, ExitStack() as stack, sync_playwright() as playwright:
        stack.callback(server.terminate)
        address = server.stdout.readline().strip()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        page.add_init_script(ALL_SHOWN)
        alone = []
        watched = []
        # Each goes first as often as the other, so that a drift in the machine's speed favours neither.
        for n in range(bench.runs):
            watched.append(run(f"watched-{n}", page))
            alone += [run(f"alone-{n}"), run(f"alone-again-{n}")]
            watched.append(run(f"watched-again-{n}", page))
    # The difference is smaller than the spread of the runs, so the best of each would mostly compare luck.
    row("`exec`, 1,000 trials, watched in `view`", median_low(watched), median_low(alone), "unwatched", "within 5%")
    row("From the last trial's end until it is shown, at worst", max(lags), goal="2 s")


def cluster(bench):
    """Each figure is the difference between two sizes, so that joining the cluster drops out."""

    def trials(folder, count, *flags):
        run = ("run", "tasks", *RUN, *DISCARD, *flags, "--repeats")
        few, many = (bench.ours(*run, n, cwd=folder, env=RAY_ENV, runs=1) for n in (1, count + 1))
        return Timing(many.wall - few.wall)

    quick = bench.workload("overhead", 100)
    waiting = {"agent": {"type": "command", "command": "sleep 2"}, "initial_prompt": "Wait."}
    waits = project(bench, "waits", 16, success_criteria=[succeeds("true")], **waiting)
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), bench.root / "home") as nodes:
        ray = ("--ray", nodes.address)
        nodes.add_head()
        nodes.add_worker()
        one = trials(waits, 4, *ray)
        nodes.add_worker()
        row("64 waiting agents on two Ray nodes", trials(waits, 4, *ray), one, "one node", "1.8×")
        row(
            "1,000 trials on Ray",
            trials(quick, 10, "-j", 8, *ray),
            trials(quick, 10, "-j", 8),
            "local",
            "+10 s at most",
        )


def core(bench):
    """The Rust core and the gateway alone, which print tables of their own."""
    recorded = bench.workload("stream", 50_000) / "bin/stream.jsonl"
    for module in (["streams", "--file", "pi", recorded], ["streams"], ["gateway"]):
        subprocess.run([sys.executable, "-m", f"tests.benchmarks.{module[0]}", *module[1:]], check=True)


EVERY = (
    start,
    plan,
    overhead,
    defaults,
    stream,
    concurrency,
    scale,
    template,
    grading,
    skill_evals,
    reports,
    watching,
    containers,
    harbor_trials,
    prepare,
    cluster,
    real_tasks,
    reuse,
    audit,
    commands,
    shapes,
    core,
)
CASES = {case.__name__: case for case in EVERY}
