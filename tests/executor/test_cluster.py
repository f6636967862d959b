"""A real Ray cluster on loopback: a head and two workers, from which the project's folder is hidden."""

import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.executor.support import logged_usd, reply, says, wait_for
from tests.executor.test_rounds import FULL, comparison, suite, trials, until_decided
from tests.project import Outcome, Project, require, scripted, succeeds

RAY = str(Path(sys.executable).with_name("ray"))
RAY_ENV = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, folder, hidden):
        self.folder, self.hidden = folder, hidden
        self.address = f"127.0.0.1:{free_port()}"
        self.nodes = []

    def start(self, *flags):
        """In its own process namespace, so that killing its first process is like losing the machine."""
        ray = [RAY, "start", "--block", "--node-ip-address=127.0.0.1", "--object-store-memory=200000000", *flags]
        script = f"mount -t tmpfs hidden {self.hidden} && exec {shlex.join(ray)}"
        log = self.folder / f"node-{len(self.nodes)}.log"
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "PYTHONUNBUFFERED": "1", **RAY_ENV}
        # A trial is kept only under the locale that it ran in, so the nodes have the driver's.
        env |= {"TMPDIR": str(self.folder), "LANG": "C.UTF-8"}
        with log.open("w") as output:
            command = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script]
            self.nodes.append(subprocess.Popen(command, cwd=self.folder, env=env, stdout=output, stderr=output))
        wait_for(lambda: "Ray runtime started" in log.read_text() or self.nodes[-1].poll() is not None)
        assert self.nodes[-1].poll() is None, log.read_text()

    def __enter__(self):
        return self

    def add_head(self):
        port = self.address.split(":")[1]
        self.start("--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=false")

    def add_worker(self):
        self.start(f"--address={self.address}", "--num-cpus=1")

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()
            node.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require(find_spec("ray") and os.geteuid() == 0, "needs the `ray` extra, and root to hide the project from it")
    routes = [line.split()[1] for line in Path("/proc/net/route").read_text().splitlines()]
    require("00000000" not in routes, "Ray looks for the outside world, so this needs the closed network of .ci/run")
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), tmp_path_factory.mktemp("driver")) as started:
        started.add_head()
        started.add_worker()
        started.add_worker()
        yield started


@pytest.fixture
def project(cluster, request):
    folder = cluster.hidden / request.node.name[-20:]
    folder.mkdir()
    made = Project.create(folder)
    made.env |= RAY_ENV
    return made


def verdicts(run):
    keys = ("task_id", "replicate_index", "status", "weighted_score", "total_cost_usd")
    return [[row[key] for key in keys] for row in run.json("run.json")["task_results"]]


PIPE = "mkfifo -m 666 pipe"


def write_matrix(project):
    project.write("template/start.txt", "1")
    project.write("solution/out.txt", "1\n")
    project.write("tasks/check.sh", '. "$1"; same out.txt "$REFERENCE_DIR/out.txt"')
    project.write("lib/runs/same.sh", 'same() { cmp "$1" "$2"; }')
    for number in range(10):
        project.task(
            f"task-{number}",
            succeeds('sh "$TASK_DIR/check.sh" "$TASK_DIR/../lib/runs/same.sh"'),
            agent=scripted(f"{says(reply(0.5))}; {PIPE}; echo $(( $(cat start.txt) * {number % 3} )) > out.txt"),
            sandbox={"template_sources": [{"type": "template_dir", "path": "../template"}]},
            reference={"directory": "../solution"},
        )


def test_the_spending_cap_and_a_models_limit_hold_across_nodes(project, cluster):
    alone = f"mkdir {cluster.folder}/busy || exit 0; sleep 0.2; rmdir {cluster.folder}/busy; touch out.txt"
    agent = {**scripted(f"{says(reply(1.0))}; {alone}"), "model": "narrow"}
    project.task("paid", agent=agent, sandbox={"writable": [str(cluster.folder)]})

    run = project.run("--ray", cluster.address, "--repeats", "8", "--max-usd", "4.5", "--model-limit", "narrow=1")

    totals = run.json("run.json")
    assert (totals["total_cost_usd"], totals["tasks_succeeded"], totals["tasks_not_run"]) == (4.0, 4, 4)


def test_nodes_prepare_for_themselves_and_regrade_the_changes_that_were_kept(project, cluster):
    sandbox = {"prepare": [{"command": "touch kept.txt gone.txt"}]}
    project.task("t", agent=scripted("rm gone.txt"), sandbox=sandbox)
    first = project.run("--ray", cluster.address)
    project.task("t", succeeds("test -f kept.txt -a ! -e gone.txt"), agent=scripted("rm gone.txt"), sandbox=sandbox)

    again = project.run("--ray", cluster.address, "--reuse", first.run_dir)

    assert (first.code, again.code, again.trial("t")["regraded"]) == (1, 0, True)


def test_a_lost_driver_resumes_and_a_regrade_travels(project, cluster):
    write_matrix(project)
    run_dir, flags = project.root / "runs/r", ("--ray", cluster.address, "--repeats", "4")
    with project.start("run", "tasks", "--run-dir", run_dir, *flags) as driver:
        wait_for(lambda: any(run_dir.glob("default/*/*/task.json")))
        wait_for(lambda: any(run_dir.glob("default/*/*/.on-a-node")))
        driver.kill()
    project.write("tasks/check.sh", "test -s out.txt -a -p pipe -a $(stat -c %a pipe) = 666")

    run = project.run(*flags, "--resume", into=run_dir)

    assert (run.code, run.json("run.json")["tasks_succeeded"]) == (0, 40)
    assert "(regraded)" in run.stderr
    assert not any(run_dir.glob("default/*/*/.on-a-node"))


def test_a_killed_drivers_resume_counts_what_its_trials_had_spent(project, cluster):
    project.task("slow", agent=scripted(f"{says(reply(0.75))}; sleep 600"))
    project.task("quick", agent=scripted(f"{says(reply(0.5))}; touch out.txt"))
    run_dir = project.root / "runs/r"
    with project.start("run", "tasks", "--run-dir", run_dir, "--ray", cluster.address) as driver:
        try:
            wait_for(lambda: any(run_dir.glob("*/quick/*/task.json")))
            wait_for(lambda: logged_usd(run_dir) == 1.25)
        finally:
            driver.kill()
    project.task("slow", agent=scripted("touch out.txt"))

    totals = project.run("--resume", into=run_dir).json("run.json")

    assert (totals["total_cost_usd"], totals["abandoned_cost_usd"], totals["cost_complete"]) == (1.25, 0.75, False)


def test_a_cluster_that_cannot_be_joined_is_bad_input(project, cluster):
    project.task("t")
    refused = project.run("--ray", cluster.address, env={"RAY_AUTH_TOKEN": "mistyped"})
    assert (refused.code, "cannot join" in refused.stderr) == (2, True)
    assert "Ray Client" in project.run("--ray", f"ray://{cluster.address}").stderr


def test_rounds_stop_early_on_a_cluster(project, cluster):
    suite(project)

    run = until_decided(project, "--ray", cluster.address)

    assert comparison(run)["verdict"] == "better"
    assert len(trials(run)) <= FULL / 3
    assert run.trial("t0", "new")["sequential"]


def test_a_control_that_a_node_graded_is_kept_with_the_run(project, cluster):
    project.write("solution/n.txt", "3")
    project.write("tasks/check.py", "assert int(open('n.txt').read()) == 3")
    check = succeeds('python3 "$TASK_DIR/check.py"')
    project.task("crashes", check, agent=scripted("echo x > n.txt"), reference={"directory": "../solution"})

    run = project.run("--ray", cluster.address, env=RAY_ENV)

    assert run.statuses == {"crashes": "FAILURE"}
    assert len(list(run.run_dir.glob("controls/*/reference-*.json"))) == 1


# This comes last, since the cluster takes a while to learn that a node has gone.
@pytest.mark.exhaustive
def test_500_trials_give_the_local_results_though_a_node_is_killed_midway(project, cluster):
    write_matrix(project)
    local = project.run()  # The tasks are deterministic, so one repeat here speaks for all fifty there.
    run_dir = project.root / "runs/ray"

    with project.start("run", "tasks", "--repeats", "50", "--run-dir", run_dir, "--ray", cluster.address) as driver:
        lines = [driver.stderr.readline() for _ in range(150)]
        cluster.nodes[-1].send_signal(signal.SIGKILL)
        lines += driver.stderr.readlines()
        driver.communicate()

    remote = Outcome(driver.returncode, "", "".join(lines), run_dir)
    assert "was lost" in remote.stderr
    assert verdicts(remote) == [[task, repeat, *rest] for task, _, *rest in verdicts(local) for repeat in range(50)]
    assert remote.trial("task-1")["sandbox_path"] == str(remote.workspace("task-1"))
    assert (remote.workspace("task-1") / "out.txt").read_text() == "1\n"
