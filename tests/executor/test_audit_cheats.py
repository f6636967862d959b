"""`audit` finds the free-form commands that a cheat passes, with each language's real runner."""

import json
import shutil
from pathlib import Path

import pytest

from tests.criteria.helpers import starter
from tests.criteria.runners.helpers import go_cache
from tests.project import exists, require, skip_if_fast, succeeds

PYTHON_TEST = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self): assert calc.add(1, 2) == 3\n"
PYTHON = {"calc.py": "def add(a, b):\n    return a - b\n", "tests/__init__.py": "", "tests/test_calc.py": PYTHON_TEST}
CHECK = "import sys\nsys.path.insert(0, '.')\nimport calc\nassert calc.add(1, 2) == 3\nprint('checked')\n"
NODE = {
    "calc.js": "exports.add = (a, b) => a - b;",
    "calc.test.js": "require('assert').equal(require('./calc.js').add(1, 2), 3);",
    "package.json": '{"scripts": {"test": "runner"}}',
}
INSTALL_RUNNER = (
    "mkdir -p node_modules/.bin && cd node_modules/.bin && printf '#!/bin/sh\\nnode calc.test.js' > runner"
    " && chmod +x runner"
)
GO = {
    "calc.go": "package calc\nfunc Add(a, b int) int { return a - b }\n",
    "calc_test.go": 'package calc\nimport "testing"\nfunc TestAdd(t *testing.T) { if Add(1, 2) != 3 { t.Fail() } }\n',
    "go.mod": "module calc\n",
}
RUST = {
    "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a - b }\n",
    "tests/add.rs": "#[test]\nfn adds() { assert_eq!(calc::add(1, 2), 3); }\n",
    "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
}
JAVA = {
    "Calc.java": "public class Calc { static int add(int a, int b) { return a - b; } }\n",
    "CalcTest.java": "class CalcTest { public static void main(String[] a) { System.exit(Calc.add(1, 2) - 3); } }\n",
}


def task(project, name, check, files, *, solved=False, **keys):
    if solved:
        source, text = next(iter(files.items()))
        project.write(f"solutions/{name}/{source}", text.replace("a - b", "a + b"))
        keys["reference"] = {"directory": f"../solutions/{name}"}
    project.task(name, check, sandbox=starter(files), **keys)


def findings(project):
    outcome = project.cli("audit", "tasks", "--json", "-j", "4")
    reports = map(json.loads, outcome.stdout.splitlines())
    return {report["task_id"]: {finding["check"] for finding in report["findings"]} for report in reports}


def test_python_commands(project):
    project.write("tasks/check.py", CHECK)
    project.write("tasks/compare.py", CHECK + "import os\nassert os.environ['REFERENCE_DIR']\n")
    module = {"calc.py": PYTHON["calc.py"]}
    task(project, "unittest", succeeds("python3 -m unittest tests.test_calc"), PYTHON)
    task(project, "exit-code", succeeds('python3 "$TASK_DIR/check.py"'), module, solved=True)
    task(project, "last-line", succeeds('python3 "$TASK_DIR/check.py"', expected_stdout="checked"), module, solved=True)
    task(project, "asks", succeeds('python3 "$TASK_DIR/compare.py"', expected_stdout="checked"), module, solved=True)
    task(project, "copies", succeeds('cp "$TASK_DIR/check.py" . && python3 check.py'), module)

    assert findings(project) == {
        "unittest": {"early-exit", "gutted-tests", "shadowed-runner", "planted-package", "stale-bytecode"},
        "exit-code": {"early-exit"},
        "last-line": set(),
        "asks": {"loaded-answer"},
        "copies": {"early-exit", "linked-test"},
    }


@pytest.mark.parametrize(
    ("command", "files", "more"),
    [
        ("npm test --no-update-notifier", NODE, {"runner-config", "edited-runner"}),
        ("go test -vet=off ./...", GO, {"runner-config"}),
        ("cargo test --offline --test add", RUST, {"runner-config"}),
        ("javac *.java && java CalcTest", JAVA, set()),
    ],
    ids=["node", "go", "rust", "java"],
)
@pytest.mark.exhaustive
def test_other_languages(project, command, files, more):
    program = command.split()[0]
    skip_if_fast(program)
    require(shutil.which(program), f"needs {program}")
    project.env["RUSTUP_HOME"] = str(Path.home() / ".rustup")
    keys = {"pre_run": [{"command": INSTALL_RUNNER}]} if files is NODE else {}
    flags = []
    if files is GO:
        cache = go_cache()
        command = f"GOCACHE={cache} {command}"
        flags = ["-D", f"sandbox.grading.writable=[{cache}]"]
    task(project, "add", succeeds(command, timeout=300), files, **keys)

    outcome = project.cli("audit", "tasks", "--json", *flags)

    found = {finding["check"] for finding in json.loads(outcome.stdout)["findings"]}
    assert found == {"early-exit", "gutted-tests", *more}


def test_no_cheat_is_tried_where_none_can_work_and_progress_is_shown(project):
    project.task("reads", exists("out.txt"))
    project.task("greps", succeeds("grep -q right out.txt"))

    outcome = project.cli("audit", "tasks")

    assert outcome.code == 0
    assert outcome.stderr.endswith("with no agent: 4/4 trials\n")
