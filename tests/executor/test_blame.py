"""What reruns keep of the agent's own endings, and what nobody is blamed for."""

import os
import shutil
import subprocess

import pytest

from coder_eval import reports
from coder_eval.executor.trial.files import set_aside
from tests.harnesses.fakes import call, category, emit
from tests.project import CODER_EVAL, Outcome, exists, require, scripted

ASK = emit(call(1, "AskUserQuestion", question="Which?"))


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "outside").mkdir()
    return folder


def test_may_ask_changes_only_triage_unless_it_excludes(project, outside):
    agent = scripted(f"echo >> {outside}/runs; {ASK}")
    for name, may_ask in (("unexpected", False), ("expected", True), ("excluded", "exclude")):
        project.task(name, agent=agent, may_ask=may_ask, sandbox={"writable": [str(outside)]})
    answered = scripted(f"grep -q Tabs && touch out.txt || {ASK}")
    project.task("answered", agent=answered, may_ask="exclude", steps=[{"prompt": "Go."}, {"prompt": "Tabs."}])

    run = project.run()

    assert run.statuses == {"answered": "SUCCESS", "excluded": "ERROR", "expected": "FAILURE", "unexpected": "FAILURE"}
    assert category(run.trial("excluded")) == ("ERROR", "agent_question")
    leads = [lead for group in reports.load(run.run_dir).findings for lead in group.leads]
    assert {lead.trial.task_id: lead.reasons for lead in leads} == {
        "unexpected": ("ended with a question",),
        "expected": ("failed",),
    }
    project.run("--resume", into=run.run_dir)
    assert (outside / "runs").read_text() == "\n" * 3


def test_a_crash_stays_in_the_lower_bound_however_it_is_run_again_and_an_outage_does_not(project, outside):
    outage = emit({"type": "end", "error": "Bad key.", "status": 401})
    for name, failure in (("crashes", "exit 1"), ("outage", outage)):
        agent = scripted(f"if [ -e {outside}/up ]; then touch out.txt; else {failure}; fi")
        project.task(name, agent=agent, sandbox={"writable": [str(outside)]})

    def bounds(*runs):
        return reports.load([run.run_dir for run in runs]).pooled.statistics.variants["default"].bounds

    first = project.run()
    (outside / "up").touch()
    fresh = project.run()
    assert (bounds(first), bounds(fresh), bounds(first, fresh)) == ((0, 1), (1, 1), (0.5, 1))

    # A resume that is killed at once has only set the earlier results aside.
    logs = first.run_dir / "default/crashes/00"
    set_aside(logs, logs / "artifacts")
    resumed = project.run("--resume", into=first.run_dir)
    assert (set(resumed.statuses.values()), bounds(resumed)) == ({"SUCCESS"}, (0.5, 1))
    assert "1 passed only when run again after a crash" in resumed.stdout

    project.task("crashes", agent=scripted("touch out.txt"))
    assert bounds(project.run("--resume", into=first.run_dir)) == (1, 1)


def test_a_crash_in_a_later_step_is_graded_and_ends_the_conversation(project):
    agent = scripted("grep -q First && touch out.txt")
    project.task(
        "steps", exists("out.txt"), agent=agent, steps=[{"prompt": word} for word in ("First", "Next", "Last")]
    )

    trial = project.run().trial("steps")

    assert (trial["final_status"], trial["ending"], trial["iteration_count"]) == ("SUCCESS", "crash", 2)


@pytest.mark.parametrize(
    ("command", "statuses"),
    [
        ("head -c 9000000 /dev/zero > big 2> /dev/null; sleep 1; rm big", {}),
        ("head -c 9000000 /dev/zero > big; rm big", {}),
        ("head -c 1000 /dev/zero > small", {"t": "FAILURE"}),
    ],
    ids=["unsaid", "too-brief-to-see", "not-full"],
)
def test_a_disk_that_was_full_for_a_moment_blames_nobody(project, command, statuses):
    require(os.getuid() == 0 and shutil.which("unshare"), "needs the right to mount a small disk")
    project.task("t", agent=scripted(command))
    script = f'mount -t tmpfs -o size=6m small "$TMPDIR" && exec {CODER_EVAL} run tasks --run-dir run'

    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script], cwd=project.root, env=project.env, capture_output=True, text=True
    )

    assert Outcome(done.returncode, done.stdout, done.stderr, project.root / "run").statuses == statuses
    assert ("the disk is full" in done.stderr) == (not statuses)


def test_an_agent_that_only_speaks_of_a_full_disk_is_graded(project):
    require(shutil.disk_usage(project.root).free > 2 << 30, "needs a disk with room")
    project.task("t", agent=scripted("echo No space left on device | tee /dev/stderr"))

    assert project.run().statuses == {"t": "FAILURE"}
