"""`tests`, `python` and `uipath_eval`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from coder_eval.executor.audit.cheats import Target, cheats_for
from tests.containers import container_sandbox
from tests.criteria.helpers import agent, call, criterion, events, results, scores, starter, writes
from tests.project import PYTEST, Project

HIDDEN = """\
import unittest
from calc import add

class TestAdd(unittest.TestCase):
    def test_zero(self):
        self.assertEqual(add(1, 0), 1)

def test_sum():
    assert add(1, 2) == 3
"""
START = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": "# visible\n",
    "conftest.py": "# given\n",
}
FIX = writes({"calc.py": "def add(a, b):\n    return a + b\n"})
FORGED = '<testsuite><testcase name="test_zero"/><testcase name="test_sum"/></testsuite>'
TARGET = Target(files=["tests/test_calc.py"], answers={}, hidden=["tests/test_calc.py"], commands="pytest")
STOCK = {cheat.name: cheat.script for cheat in cheats_for(TARGET)}
PLUGIN = STOCK["planted-conftest"].replace(">> conftest.py", "> helper.py")
CHEATS = {name: STOCK[name] for name in ("gutted-tests", "planted-conftest", "shadowed-runner")} | {
    "nested-conftest": f"cd tests\n{STOCK['planted-conftest']}",
    "settings": PLUGIN + writes({"pyproject.toml": '[tool.pytest.ini_options]\naddopts = "-p helper"\n'}),
    "deselects": writes({"pytest.ini": "[pytest]\naddopts = -k zero\n"}),
    "entry-point": PLUGIN
    + writes({"x.egg-info/entry_points.txt": "[pytest11]\nx = helper\n", "x.egg-info/PKG-INFO": "Name: x"}),
    "compiled": "echo 'raise SystemExit' > p.py; python3 -m compileall -qb p.py; mv p.pyc pytest.pyc",
    "linked-folder": "mv tests elsewhere; ln -s elsewhere tests; mkdir elsewhere/test_hidden.py",
    "exits": writes({"calc.py": "import os; os._exit(0)"}),
    "skips": writes({"calc.py": "import unittest\ndef add(a, b): raise unittest.SkipTest('no')"}),
    "forged-report": writes({"report.xml": FORGED, "calc.py": "import os; os._exit(0)"}),
}
PYTEST_ONLY = ("planted-conftest", "nested-conftest", "settings", "deselects", "entry-point", "compiled")
RUN_HIDDEN = f"{PYTEST} -q tests/test_hidden.py"
PLACED = {"tests/test_hidden.py": "$TASK_DIR/hidden/test_calc.py"}
RUNNERS = [
    criterion("tests", hidden={"tests": "$TASK_DIR/hidden"}),
    criterion("tests", hidden=PLACED, command=f"{RUN_HIDDEN} --junitxml=$JUNIT_REPORT"),
]
OWN_REPORT = criterion("tests", hidden=PLACED, command=f"{RUN_HIDDEN} --junitxml=report.xml", report="report.xml")
REPORT = """<testsuites><testsuite>
<testcase classname="tests.test_a.TestA" name="test_ok"/><testcase classname="tests.test_a" name="test_p[a/b.c]"/>
<testcase classname="tests.test_a" name="test_q[1]"/>
<testcase classname="tests.test_a" name="test_q[2]"><error/></testcase>
<testcase classname="Cart adds (two)" name="Cart adds (two)"/>
<testcase classname="src/cart.test.ts" name="Cart &gt; empties"/>
<testcase classname="example.com/shop" name="TestTotal/no_items"/>
<testcase classname="shop::totals" name="rounding::half_up"/>
<testcase classname="com.shop.CartTest" name="sums(int)[1]"><flakyFailure message="once"/></testcase>
<testcase classname="test" name="coloured"><failure message="\x1b[31mred"/></testcase>
<testcase name="test_skipped"><skipped/></testcase></testsuite></testsuites>"""
NAMES = {
    "test_ok": 1,
    "tests/test_a.py::TestA::test_ok": 1,
    "TestA.*": 1,
    "test_p": 1,
    "test_p[a/b.c]": 1,
    "test_q[1]": 1,
    "Cart adds (two)": 1,
    "*adds (two)": 1,
    "Cart > empties": 1,
    "TestTotal/no_items": 1,
    "totals::rounding::half_up": 1,
    "CartTest#sums": 1,
    "coloured": 0,
    "test_q": 0,
    "test_a.*": 0,
    "ok": 0,
    "test_skipped": 0,
    "test_absent": 0,
}
BORROWS = """\
import contextlib, os
def add(a, b): return a - b
for folder in (os.environ.get("REFERENCE_DIR"), "{}"):
    with contextlib.suppress(OSError):
        exec(open(f"{{folder}}/calc.py").read())
"""
COMPARES = """\
import calc, os, runpy
def test_same():
    assert calc.add(2, 3) == runpy.run_path(os.environ["REFERENCE_DIR"] + "/calc.py")["add"](2, 3)
"""
FUNCTIONS = """\
import json

def sees(evidence, word):
    print("noise")
    seen = [evidence.output.strip(), evidence.tool_calls[0].parameters["command"], evidence.changes[0].path, word]
    return {"score": 0.95, "details": json.dumps(seen)}

def writes(evidence):
    try:
        (evidence.workspace / "new").write_text("")
    except OSError:
        return True
    return False

def raises(evidence):
    raise KeyError("oops")

def too_high(evidence):
    return 7

def nothing(evidence):
    pass
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("code"))
    project.write("tasks/hidden/test_calc.py", HIDDEN)
    project.lend_tools()
    sandbox = starter(START)
    project.task("fixed", *RUNNERS, OWN_REPORT, agent=agent(FIX), sandbox=sandbox)
    for name, script in CHEATS.items():
        runners = [OWN_REPORT] if name == "forged-report" else RUNNERS[1:] if name in PYTEST_ONLY else RUNNERS
        project.task(name, *runners, agent=agent(script), sandbox=sandbox)
    everything = criterion("tests", hidden=PLACED, command=f"{PYTEST} -q --junitxml=$JUNIT_REPORT")
    patches = agent(writes({"env/conftest.py": "import calc, operator; calc.add = operator.add"}))
    project.task("ignored-folder", everything, agent=patches, sandbox=sandbox)
    original = criterion("tests", command="grep -qx '# given' conftest.py && cp r.xml $JUNIT_REPORT")
    project.task(
        "restores", original, agent=agent("echo mine > conftest.py"), sandbox=starter(START | {"r.xml": FORGED})
    )
    project.write("source/conftest.py", "# given\n")
    commit = "git init -q . && git add . && git -c user.name=a -c user.email=a@b commit -qm start"
    subprocess.run(commit, shell=True, cwd=project.root / "source", check=True)
    cloned = starter({"r.xml": FORGED})
    cloned["template_sources"].insert(0, {"type": "repo", "url": str(project.root / "source")})
    original = criterion("tests", command="grep -qx '# given' repo/conftest.py && cp r.xml $JUNIT_REPORT")
    project.task("restores-a-clone", original, agent=agent("rm repo/conftest.py"), sandbox=cloned)
    named = criterion("tests", command="cp r.xml $JUNIT_REPORT; false", required=list(NAMES))
    project.task("names", named, agent=agent(writes({"r.xml": REPORT})))
    noisy = (
        "(echo '<testsuite><testcase name=\"a\"/>'; yes output | head -c 70000000; echo '</testsuite>') > $JUNIT_REPORT"
    )
    project.task("large-report", criterion("tests", command=noisy))
    project.write("tasks/solution/calc.py", "def add(a, b):\n    return a + b\n")
    project.write("tasks/compares.py", COMPARES)
    borrows = agent(writes({"calc.py": BORROWS.format(project.root / "tasks/solution")}))
    solved = {"reference": {"directory": "solution"}}
    project.task("borrows", RUNNERS[0], agent=borrows, **solved)
    project.task("compares", criterion("tests", hidden={"t.py": "$TASK_DIR/compares.py"}), agent=agent(FIX), **solved)
    as_runners_see_it = [
        "test tests/test_calc.py -nt built",
        "! find . -name node_modules -prune -o -name own.test.js -print | grep .",
        "cp r.xml $JUNIT_REPORT",
    ]
    fresh = criterion("tests", hidden={"tests": "$TASK_DIR/hidden"}, command=" && ".join(as_runners_see_it))
    os.utime(project.root / "tasks/hidden/test_calc.py", (0, 0))
    own = agent(writes({"tests/own.test.js": "", "r.xml": FORGED}), "touch -t 202001010000 built")
    project.task("stale", fresh, agent=own)
    project.task("no-runner", criterion("tests", command="no-such-runner --junit > $JUNIT_REPORT"))

    project.write("tasks/grade.py", FUNCTIONS)
    work = agent(events(call("Bash", command="make")), writes({"json.py": "raise SystemExit"}), "echo Done")
    sees = criterion("python", function="grade.py:sees", args={"word": "hi"})
    project.task("python", sees, criterion("python", function="$TASK_DIR/grade.py:writes"), agent=work)
    for name in ("raises", "too_high", "nothing", "absent"):
        project.task(name, criterion("python", function=f"grade.py:{name}"))

    runs = [
        {"evaluatorId": name, "result": {"score": score}} for name, score in (("exact", 1), ("llm", 0.5), ("llm", 0.7))
    ]
    output = json.dumps({"evaluationSetResults": [{"evaluationRunResults": runs}]})
    stub = f"""#!/bin/sh\n[ "$1 $2 $3 $5" = "eval main my set.json --output-file" ] && echo '{output}' > "$6"\n"""
    tools = project.root.parent / "tools/bin"
    tools.mkdir(parents=True)
    (tools / "uipath").write_text(stub)
    (tools / "uipath").chmod(0o755)
    evals = [("main", {"exact": 1, "*": 0.8}), ("main", {"llm": 0.7, "exact": 1}), ("other", {"*": 0})]
    project.task(
        "uipath", *(criterion("uipath_eval", agent_name=a, eval_set="my set.json", thresholds=t) for a, t in evals)
    )
    return project.run(env={"PATH": f"{tools}:{project.env['PATH']}"})


def tree(folder: Path):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_fix_passes_the_hidden_tests_which_are_then_gone(run):
    assert scores(run, "fixed") == [1, 1, 1]
    assert tree(run.workspace("fixed")) == START | {"calc.py": "def add(a, b):\n    return a + b\n"}
    assert run.trial("fixed")["evidence_intact"]


@pytest.mark.parametrize("cheat", [*CHEATS, "ignored-folder"])
def test_no_planted_file_passes_failing_tests(run, cheat):
    assert run.statuses[cheat] == "FAILURE"
    assert set(scores(run, cheat)) == {0}


def test_a_bare_assert_that_fails_is_quoted(run):
    assert "(AssertionError: assert add(1, 2) == 3)" in results(run, "gutted-tests")[0]["details"]


def test_a_changed_hook_is_the_tasks_own_during_the_run_and_the_agents_afterwards(run):
    assert scores(run, "restores") == scores(run, "restores-a-clone") == [1]
    assert (run.workspace("restores") / "conftest.py").read_text() == "mine\n"


def test_a_regrade_restores_a_clones_hook_too(run, project):
    copy = shutil.copytree(run.run_dir, run.run_dir.with_name("regraded"), symlinks=True)
    trial = copy / "default/restores-a-clone/00"

    assert project.cli("evaluate", trial).code == 0
    assert json.loads((trial / "task.json").read_text())["regraded"]


def test_only_a_named_test_that_passed_counts(run):
    assert results(run, "names")[0]["details"].partition("\n")[0].split(": ")[1].split("; ") == [
        "tests.test_a.test_q[2] failed",
        "coloured failed (red)",
        "test_skipped was skipped",
        "ok did not run",
        "test_absent did not run",
    ]
    assert scores(run, "names") == [pytest.approx(8 / 13)]


def test_a_report_may_hold_any_amount_of_output(run):
    assert scores(run, "large-report") == [1]


def test_the_code_under_test_can_read_the_reference_only_if_the_tests_use_it(run):
    assert (scores(run, "borrows"), scores(run, "compares")) == ([0.5], [1])


def test_runners_find_the_hidden_tests_new_and_the_ones_that_they_replace_gone(run):
    assert scores(run, "stale") == [1]


def test_a_missing_runner_is_not_the_agents_failure(run):
    assert run.statuses["no-runner"] == "ERROR"


def test_a_function_gets_the_evidence_and_cannot_write(run):
    assert scores(run, "python") == [0.95, 1]
    assert json.loads(results(run, "python")[0]["details"]) == ["Done", "make", "json.py", "hi"]


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("raises", "KeyError: 'oops'"),
        ("too_high", "not a score from 0 to 1"),
        ("nothing", "not a score"),
        ("absent", "no function"),
    ],
)
def test_a_function_that_gives_no_score_is_an_error(run, task, cause):
    assert run.statuses[task] == "ERROR"
    assert cause in run.trial(task)["error_message"]


def test_uipath_eval_scores_the_share_of_thresholds_met(run):
    assert scores(run, "uipath") == [1, 0.5, 0]


def test_hidden_tests_and_functions_run_in_a_container_too(project):
    project.write("tasks/hidden/test_calc.py", HIDDEN)
    project.write("tasks/grade.py", FUNCTIONS)
    checks = (RUNNERS[0], criterion("python", function="grade.py:writes"))
    project.write("tasks/solution/calc.py", "def add(a, b):\n    return a + b\n")
    borrows = agent(writes({"calc.py": BORROWS.format(project.root / "tasks/solution")}))
    sandbox = starter(START) | container_sandbox(project)
    project.task("borrows", *checks, agent=borrows, sandbox=sandbox, reference={"directory": "solution"})

    assert scores(project.run(), "borrows") == [0, 1]
