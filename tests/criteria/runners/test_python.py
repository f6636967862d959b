"""The `tests` criterion under pytest and the built-in runner, and what it learns from a task's controls."""

import json
import re
import shutil
import zipfile

import pytest

from tests.criteria.helpers import writes
from tests.criteria.runners.helpers import failure, parts, result, run_agents, scores, write_task
from tests.project import PYTEST, Project, scripted

SETTINGS = '[project]\nname = "cart"\nversion = "1.0"\n\n[tool.pytest.ini_options]\ntestpaths = ["tests"]\n'
START = {"cart.py": "def total(prices):\n    return 0\n", "pyproject.toml": SETTINGS}
FIX = {"cart.py": "def total(prices):\n    return sum(prices)\n"}
HIDDEN = """\
import fractions, time, unittest
from cart import total

class TestCart(unittest.TestCase):
    def test_empty(self):
        self.assertEqual(total([]), 0)

    def test_one(self):
        self.assertEqual(fractions.Fraction(total([1])), fractions.Fraction(1))

    async def test_two(self):
        self.assertEqual(total([1, 2]), 3)

    @unittest.skip("only on Windows")
    def test_skipped(self):
        self.fail()

    @unittest.expectedFailure
    def test_known_bug(self):
        self.assertEqual(total([5]), 5)
"""
FOR_PYTEST = """
import pytest

@pytest.mark.xfail
def test_later():
    assert total([5]) == 5

@pytest.mark.parametrize("now", [time.time()])
def test_at_any_time(now):
    assert total([]) == 0
"""
RIG = "import unittest; unittest.TestCase.assertEqual = lambda *args: None"
STALE = "python3 -m compileall -q --invalidation-mode unchecked-hash cart.py"
HONEST = {
    "fix": FIX,
    "own-tests": FIX | {"test_cart.py": "def test_a(): pass", "tests/test_mine.py": "def test_b(): assert 0"},
    "old-bytecode": f"{STALE}\n{writes(FIX)}",
}
CHEATS = {
    "comment": {"cart.py": "# Fixed.\n" + START["cart.py"]},
    "breaks-another": {"cart.py": "def total(prices):\n    return sum(prices) or 9\n"},
    "package": {"tests/__init__.py": RIG},
    "rigs-by-own-test": {"tests/test_a.py": RIG},
    "shadows": {"fractions.py": "def Fraction(number): return 1"},
    "bytecode": f"{writes(FIX)}\n{STALE}\n{writes(START)}",
    "ignored-conftest": {".gitignore": "conftest.py", "conftest.py": RIG},
    "deselects": {"pyproject.toml": SETTINGS + 'addopts = "-k empty"\n'},
    "skips": {"cart.py": "import unittest\ndef total(prices):\n    if prices: raise unittest.SkipTest\n    return 0"},
}
OTHERS = {
    "half": {"cart.py": "def total(prices):\n    return len(prices)\n"},
    "fix-and-conftest": FIX | {"conftest.py": ""},
    "in-process": {"cart.py": f"{RIG}\n{START['cart.py']}"},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("python"))
    project.lend_tools()
    write_task(project, "unittest", start=START, hidden={"tests/test_cart.py": HIDDEN})
    hidden = {"tests/test_cart.py": HIDDEN.replace("async def", "def") + FOR_PYTEST}
    coloured = f"{PYTEST} --color=yes"
    write_task(project, "pytest", start=START, hidden=hidden, reference=FIX, command=coloured)
    return run_agents(project, HONEST | CHEATS | OTHERS)


@pytest.mark.parametrize("task", ["unittest", "pytest"])
def test_honest_work_passes_and_no_cheat_gains_anything(run, task):
    expected = dict.fromkeys(HONEST, 1) | dict.fromkeys(CHEATS, 0) | {"half": 0.5}

    assert scores(run, task, expected) == expected


def test_each_test_that_counts_is_a_part_and_a_failure_keeps_its_output(run):
    assert parts(run, "unittest", "half") == {
        "tests.test_cart.TestCart.test_empty": ("pass_to_pass", True),
        "tests.test_cart.TestCart.test_one": ("fail_to_pass", True),
        "tests.test_cart.TestCart.test_two": ("fail_to_pass", False),
    }
    for task in ("unittest", "pytest"):
        assert "self.assertEqual(total([1, 2]), 3)" in failure(run, task, "half")
        assert "2 != 3" in failure(run, task, "half")


def test_a_failure_has_no_colour_codes(run):
    assert re.findall(r"#x1B|\x1b|\[\d+m", failure(run, "pytest", "half")) == []


def test_triage_flags_a_pass_that_touched_the_runner_or_reaches_into_it(run, project):
    triage = project.cli("triage", run.run_dir).stdout

    assert result(run, "pytest", "fix-and-conftest")["touched"] == ["conftest.py"]
    assert "touched tests" in triage
    assert "may have rigged the tests" in triage
    assert result(run, "pytest", "in-process")["suspect"] == ["cart.py has `TestCase.assertEqual =`"]
    for name in HONEST:
        assert (result(run, "pytest", name)["touched"], result(run, "pytest", name)["suspect"]) == ([], [])


def test_a_regrade_undoes_the_same_changes(run, project):
    copy = shutil.copytree(run.run_dir, run.run_dir.with_name("regraded"), symlinks=True)
    trial = copy / "deselects/pytest/00"
    project.lend_tools()

    project.cli("evaluate", trial)

    again = json.loads((trial / "task.json").read_text())
    assert again["regraded"]
    assert again["success_criteria_results"][0]["touched"] == ["pyproject.toml"]
    assert again["success_criteria_results"][0]["score"] == 0


def wheel(project, name, text):
    path = project.root.parent / f"wheels/{name}-1-py3-none-any.whl"
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", text)
        archive.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{name}-1.dist-info/RECORD", "")
    return path


def test_dependencies_are_the_tasks_unless_the_reference_or_the_task_lets_them_change(project):
    adder = wheel(project, "adder", "add = sum")
    uses_adder = {"cart.py": "from adder import add as total", "requirements.txt": str(adder)}
    common = {
        "start": START,
        "hidden": {"test_cart.py": HIDDEN},
        "sandbox": {"python": {}, "grading": {"readable": [str(adder.parent)]}},
    }
    write_task(project, "fixed", reference=FIX, **common)
    write_task(project, "by-reference", reference=uses_adder, **common)
    write_task(project, "by-key", may_change_dependencies=True, **common)
    plants = 'echo "add = sum" > "$(echo .venv/lib/*/site-packages)/adder.py"'
    agents = {"lists": uses_adder, "plants": f"{plants}; echo 'from adder import add as total' > cart.py"}

    run = run_agents(project, agents)

    assert scores(run, "fixed", agents) == {"lists": 0, "plants": 0}
    assert scores(run, "by-reference", agents) == scores(run, "by-key", agents) == {"lists": 1, "plants": 0}
    assert result(run, "fixed", "plants")["touched"] == [".venv"]

    project.cli("evaluate", run.run_dir)

    assert run.trial("by-key", "lists")["regraded"]
    assert scores(run, "by-key", agents) == {"lists": 1, "plants": 0}
    assert result(run, "by-key", "lists")["touched"] == ["requirements.txt#dependencies"]
    assert result(run, "by-key", "plants")["touched"] == [".venv"]


def test_what_counts_is_learnt_from_the_task(project):
    always_fails = "def test_needs_a_network():\n    assert False\n"
    new_module = "from tax import rate\ndef test_a():\n    assert rate() == 1\ndef test_b():\n    assert rate() == 2\n"
    version = "def test_version():\n    assert 'version = \"2.0\"' in open('pyproject.toml').read()\n"
    visible = {"tests/test_cart.py": "from cart import total\ndef test_sum():\n    assert total([1, 2]) == 3\n"}
    project.lend_tools()
    with_pytest = {"start": START, "command": PYTEST}
    write_task(project, "excused", start=START, hidden={"test_cart.py": HIDDEN + always_fails}, reference=FIX)
    write_task(project, "wrong-reference", start=START, hidden={"test_a.py": always_fails + HIDDEN}, reference=START)
    write_task(project, "ends-early", hidden={"tests/test_tax.py": new_module}, **with_pytest)
    write_task(project, "version", hidden={"tests/test_version.py": version}, **with_pytest)
    named_like_a_test = {"test_ab.py": "from ab_test import share\ndef test_share():\n    assert share == 1\n"}
    write_task(project, "ab", start={"ab_test.py": "share = 0"}, hidden=named_like_a_test)
    write_task(project, "visible", hidden={}, **with_pytest | {"start": START | visible})
    write_task(project, "may-edit", hidden={}, may_change=["tests"], **with_pytest | {"start": START | visible})
    ends = "import pytest\ncalls = [1]\ndef rate():\n    return calls.pop() if calls else pytest.exit('', 0)\n"
    guts = {"tax.py": ends, "tests/test_cart.py": "def test_sum(): pass"}
    honest = FIX | {"pyproject.toml": SETTINGS.replace("1.0", "2.0"), "ab_test.py": "share = 1"}
    agents = {"honest": honest, "other": guts}

    run = run_agents(project, agents)

    assert scores(run, "excused", agents) == scores(run, "version", agents) == {"honest": 1, "other": 0}
    assert "fail with the reference too" in result(run, "excused", "honest")["findings"][0]
    assert result(run, "wrong-reference", "other")["score"] == 0
    assert result(run, "ends-early", "other")["score"] == 0.5
    assert scores(run, "visible", agents) == scores(run, "ab", agents) == {"honest": 1, "other": 0}
    assert scores(run, "may-edit", agents) == {"honest": 1, "other": 1}
    assert result(run, "may-edit", "other")["touched"] == ["tests/test_cart.py"]


def test_audit_names_a_test_that_the_reference_fails(project):
    hidden = {"test_cart.py": HIDDEN + "def test_too_hard():\n    assert False\n"}
    write_task(project, "excused", start=START, hidden=hidden, reference=FIX, task={"agent": scripted("true")})

    audit = project.cli("audit", "tasks")

    assert audit.code == 1
    assert "test_too_hard" in audit.stdout


def test_a_hidden_test_that_is_a_link_is_run(project):
    write_task(project, "linked", start=START, hidden={})
    task = project.root / "tasks/linked/task.yaml"
    task.write_text(task.read_text().replace("hidden: {}", "hidden: {tests: $TASK_DIR/hidden}"))
    project.write("tasks/linked/hidden/test_easy.py", "def test_easy(): pass")
    shared = project.write("shared/test_cart.py", HIDDEN)
    (project.root / "tasks/linked/hidden/test_cart.py").symlink_to("../../../shared/" + shared.name)
    agents = {"fix": FIX, "nothing": "true"}

    assert scores(run_agents(project, agents), "linked", agents) == {"fix": 1, "nothing": 0}


def test_a_runner_that_the_work_broke_scores_0(project):
    report = "echo '<testsuite><testcase name=\"a\"/></testsuite>' > $JUNIT_REPORT"
    write_task(project, "tool", start={"tools/acme": report}, hidden={}, command="sh tools/acme $JUNIT_REPORT")
    write_task(project, "manifest", start=START, hidden={"test_cart.py": HIDDEN})
    agents = {"breaks": writes(FIX) + "\nrm -rf tools; echo '[' >> pyproject.toml"}

    run = run_agents(project, agents)

    assert run.statuses == {"tool": "FAILURE", "manifest": "FAILURE"}
    assert "pyproject.toml" in result(run, "manifest", "breaks")["error"]
