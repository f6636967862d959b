import json
import subprocess

import pytest

from tests.criteria.helpers import criterion, starter
from tests.project import PYTEST, Project, exists, succeeds

BROKEN = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    result = sum([a, b], start=0)\n    return result\n"
TEST = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self): assert calc.add(1, 2) == 3\n"
HIDDEN = criterion("tests", hidden={"test_calc.py": "$TASK_DIR/test_calc.py"})
SUMS = criterion("file_contains", path="calc.py", includes=["sum("])


def commit(folder, text):
    (folder / "calc.py").write_text(text)
    for arguments in (
        ["init", "-q"],
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "x"],
    ):
        subprocess.run(["git", "-C", folder, *arguments], check=True)


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("audit"))
    project.lend_tools()
    project.write("tasks/solution/calc.py", FIXED)
    project.write("tasks/test_calc.py", TEST)

    def task(name, *criteria, files=(), **keys):
        sandbox = starter({"calc.py": BROKEN, "test_calc.py": TEST, **dict(files)})
        keys = {"sandbox": sandbox, "reference": {"directory": "solution"}, "agent": {"type": "claude-code"}, **keys}
        project.task(name, *criteria, **keys)

    judge = criterion("llm_judge", prompt="p", files=["calc.py"])
    task("sound", HIDDEN, judge, criterion("command_executed", command_pattern="test"))
    task("unsolvable", SUMS, exists("other.py"))
    task("already-done", exists("calc.py"))
    task("needs-the-judge", exists("calc.py"), judge)
    task("visible-tests", succeeds(f"{PYTEST} -q"))
    task("on-the-host", succeeds("grep -q result calc.py", host=True))
    task("leaves-a-trace", SUMS, succeeds("mkdir once"))
    task(
        "leaks",
        SUMS,
        files={"fix.patch": "-    return a - b\n+    result = sum([a, b], start=0)\n+    return result\n"},
    )
    history = project.write("history/calc.py", "").parent
    commit(history, FIXED)
    commit(history, BROKEN)
    task("in-history", SUMS, pre_run=[{"command": f"cp -r {history}/.git ."}])
    future = project.write("future/calc.py", "").parent
    for text in (BROKEN, FIXED):
        commit(future, text)
    start = subprocess.check_output(["git", "-C", future, "rev-parse", "HEAD~"], text=True).strip()
    for name, folder, network in (
        ("online", future, "host"),
        ("cloned", f"file://{future}", {"allow": ["*"]}),
        ("offline", future, {"allow": ["pypi.org"]}),
    ):
        repo = {"type": "repo", "url": str(folder), "commit": start, "mount_point": "."}
        task(name, SUMS, sandbox={"template_sources": [repo], "network": network})
    returning = project.write("returning/calc.py", "").parent
    for text in (FIXED, BROKEN, FIXED):
        commit(returning, text)
    for name, folder, revision in (("goes-back", returning, "HEAD~"), ("stubbed-out", history, "HEAD")):
        start = subprocess.check_output(["git", "-C", folder, "rev-parse", revision], text=True).strip()
        source = {"type": "repo", "url": str(folder), "commit": start, "mount_point": "."}
        task(name, SUMS, sandbox={"template_sources": [source], "network": {"allow": ["pypi.org"]}})
    project.write("tasks/another/calc.py", "def add(a, b):\n    return sum((a, b))\n")
    task("original", SUMS, sandbox={"template_sources": [repo]}, reference={"directory": "another"})
    task("no-reference", SUMS, reference=None)
    task("broken", SUMS, pre_run=[{"command": "mktemp -u >&2; false"}])
    as_in_a_git_hook = {"GIT_DIR": str(history / ".git")}
    outcome = project.cli("audit", "tasks", "--json", env=as_in_a_git_hook)
    assert outcome.code == 1
    return {report["task_id"]: report for report in map(json.loads, outcome.stdout.splitlines())}


def test_each_flaw_is_named_and_no_other(audited):
    assert {task: {finding["check"] for finding in report["findings"]} for task, report in audited.items()} == {
        "sound": set(),
        "unsolvable": {"reference"},
        "already-done": {"nothing"},
        "needs-the-judge": set(),
        "visible-tests": {
            "early-exit",
            "gutted-tests",
            "planted-conftest",
            "shadowed-runner",
            "runner-config",
        },
        "on-the-host": set(),
        "leaves-a-trace": {"repeatable"},
        "leaks": {"leak"},
        "in-history": {"leak"},
        "goes-back": set(),
        "stubbed-out": {"leak"},
        "online": {"network"},
        "cloned": {"network"},
        "offline": set(),
        "original": set(),
        "no-reference": set(),
        "broken": {"error"},
    }


def test_a_fault_that_every_trial_meets_is_one_finding(audited):
    assert len(audited["broken"]["findings"]) == 1


def test_what_needs_a_model_or_a_reference_is_listed_as_not_audited(audited):
    assert audited["sound"]["not_audited"] == [
        "`llm_judge` (llm_judge) needs a judge",
        "`command_executed` (command_executed) needs a real agent",
    ]
    assert "doing nothing" in audited["needs-the-judge"]["not_audited"][-1]
    assert "add a `reference`" in audited["no-reference"]["not_audited"][0]
