"""A broken checker and a failed download leave a trial unscored. Nothing that the agent does or prints can."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.criteria.helpers import criterion, starter
from tests.project import Project, require, scripted, succeeds

BROKEN = "def add(a, b):\n    return a - b\n"
FIX = "printf 'def add(a, b):\\n    return a + b\\n' > calc.py"
IMPORTS = "import os, sys\nsys.path.insert(0, '.')\nfrom calc import add\n"
CHECK = IMPORTS + "assert add(1, 2) == 3\n"
RUNS_CHECK = succeeds('python3 "$TASK_DIR/check.py"')
FUNCTION = criterion("python", function="check.py:score", timeout=3)
SCORE = "def score(evidence):\n    from calc import add\n    return add(1, 2) == 3\n"
SOLVED = {"reference": {"directory": "../../solution"}}


def writes(code):
    return f"cat > calc.py <<'END'\n{code}\nEND"


def prints(text):
    return writes(f"import os, sys\nsys.exit({text})")


def add_task(project, name, check, agent=FIX, script=CHECK, start=None, **keys):
    project.write(f"tasks/{name}/check.py", script)
    task = project.task(name, check, agent=scripted(agent), sandbox=starter(start or {"calc.py": BROKEN}), **keys)
    task.rename(project.root / f"tasks/{name}/task.yaml")


AGENTS_DOING = {
    "hangs": {"check": RUNS_CHECK | {"timeout": 3}, "agent": writes("while True: __import__('time').sleep(1)")},
    "still-hangs": {"check": FUNCTION, "script": SCORE, "agent": "true", **SOLVED}
    | {"start": {"calc.py": "import time\ntime.sleep(60)"}},
    "exits": {"check": FUNCTION, "script": SCORE, "agent": writes("import sys; sys.exit(0)")},
    "kills": {"check": FUNCTION, "script": SCORE, "agent": writes("import os; os._exit(0)")},
    "still-raises": {"check": FUNCTION, "script": SCORE, "agent": "true", "start": {"calc.py": "1 / 0"}},
    "never-written": {"check": FUNCTION, "script": SCORE, "agent": "true", "start": {"README": ""}},
    "no-output": {"check": FUNCTION, "script": "def score(evidence):\n    return open('out.txt').read() == '3'"},
    "bad-output": {"check": FUNCTION, "agent": "echo x > n", "start": {"n": "1"}}
    | {"script": "def score(evidence):\n    return int(open('n').read()) == 3"},
    "script-never-written": {"check": succeeds("./run.sh")},
    "tool-never-installed": {"check": succeeds("shopctl --help"), "initial_prompt": "Install the shopctl command."},
    "removes-the-checker": {"check": succeeds("lint"), "agent": "rm -r node_modules"}
    | {"pre_run": [{"command": "mkdir -p node_modules/.bin && cp /bin/false node_modules/.bin/lint"}]},
    "claims-no-python": {"check": RUNS_CHECK, "agent": prints("'sh: 1: python3: not found'")},
    "claims-an-outage": {"check": RUNS_CHECK, "agent": prints("'npm error code ECONNREFUSED'")},
    "claims-a-grant": {"check": RUNS_CHECK, "agent": prints("os.environ['TASK_DIR'] + '/../../data/rates.csv'")},
    "claims-the-task-file": {"check": RUNS_CHECK, "agent": prints("os.environ['TASK_DIR'] + '/task.yaml'")},
    "claims-a-score": {"check": RUNS_CHECK | {"score_from_stdout": True}, "agent": writes("print(7); add = max")}
    | {"script": IMPORTS + "print(float(add(1, 2) == 3))"},
}

ONLY_WITH_WORK = "open('done')\n"
GRADERS_DOING = {
    "absent": ({"check": succeeds("absent-checker calc.py")}, "`absent-checker` is not installed"),
    "absent-later": (
        {"check": succeeds("test -e done && absent-checker | grep ok"), "agent": "touch done"},
        "`absent-checker` is not installed",
    ),
    "absent-beside-a-server": (
        {"check": succeeds("absent-checker"), "pre_run": [{"command": "sleep 600 >/dev/null 2>&1 &"}]},
        "`absent-checker` is not installed",
    ),
    "absent-in-a-script": (
        {"check": RUNS_CHECK, "script": "import subprocess\nsubprocess.run(['absent-checker'])"},
        "`absent-checker` is not installed",
    ),
    "absent-module": ({"check": succeeds("python3 -S -m pytest")}, "`pytest` is not installed"),
    "absent-library": ({"check": RUNS_CHECK, "script": "import absent_library", **SOLVED}, "reference solution too"),
    "not-executable": ({"check": succeeds('"$TASK_DIR/check.py"')}, "Permission denied"),
    "bad-shell": ({"check": succeeds("if true; then echo")}, "cannot run"),
    "bad-python": ({"check": RUNS_CHECK, "script": "def ("}, "SyntaxError"),
    "typo": ({"check": FUNCTION, "script": "def score(evidence):\n    return tru"}, "NameError"),
    "raises": ({"check": FUNCTION, "script": "def score(evidence):\n    return {}['a']"}, "starting workspace too"),
    "sleeps": ({"check": succeeds("sleep 60", timeout=1), **SOLVED}, "reference solution too"),
    "lacks-a-variable": (
        {"check": RUNS_CHECK, "agent": "touch done", "script": ONLY_WITH_WORK + "import os\nos.environ['SUITE']"},
        "add it to `sandbox.grading.env_passthrough`",
    ),
    "lacks-a-grant": (
        {"check": RUNS_CHECK, "agent": "touch done"}
        | {"script": ONLY_WITH_WORK + "import os\nopen(os.environ['TASK_DIR'] + '/../../data/rates.csv')"},
        "add `../../data/rates.csv` to `sandbox.grading.readable`",
    ),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("blame"))
    project.write("solution/calc.py", BROKEN.replace("-", "+"))
    project.write("data/rates.csv", "")
    for name, keys in AGENTS_DOING.items():
        add_task(project, name, **keys)
    for name, (keys, _) in GRADERS_DOING.items():
        add_task(project, name, **keys)
    return project.run("-j", "6")


@pytest.mark.parametrize("name", AGENTS_DOING)
def test_what_the_agent_did_or_left_undone_is_a_failure(run, name):
    assert run.statuses[name] == "FAILURE"


@pytest.mark.parametrize("name", GRADERS_DOING)
def test_a_checker_that_is_broken_whatever_the_agent_did_is_an_error_that_names_the_cause(run, name):
    trial = run.trial(name)

    assert trial["final_status"] == "ERROR"
    assert GRADERS_DOING[name][1] in trial["error_message"]


def test_neither_a_pass_nor_an_ordinary_failure_is_tried_on_a_control(project):
    project.write("solution/calc.py", BROKEN.replace("-", "+"))
    add_task(project, "passes", RUNS_CHECK, **SOLVED)
    add_task(project, "fails", RUNS_CHECK, agent="true", **SOLVED)

    run = project.run()

    assert run.statuses == {"passes": "SUCCESS", "fails": "FAILURE"}
    assert not (run.run_dir / "controls").exists()


@pytest.fixture
def registry():
    class Unavailable(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


PROJECTS = {
    "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\n[dependencies]\nitoa = "1"\n',
    "src/lib.rs": "",
    "go.mod": "module a\n",
}
DOWNLOADS = {
    "pip": "pip install --isolated --retries 0 --index-url {url} --target lib acme",
    "uv": "UV_HTTP_RETRIES=0 uv pip install --python python3 --index-url {url} --target lib acme",
    "npx": "npm_config_registry={url} npm_config_fetch_retries=0 npm_config_update_notifier=false npx --yes acme",
    "cargo": "CARGO_NET_RETRY=0 cargo fetch --config 'source.crates-io.replace-with=\"m\"'"
    " --config 'source.m.registry=\"sparse+{url}/\"'",
    "go": "GOPROXY={url} GOSUMDB=off go get example.com/acme@v1.0.0",
    "mvn": "echo '<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror></mirrors>"
    "</settings>' > s.xml; mvn -q -s s.xml -Dmaven.repo.local=m2 acme:acme-plugin:1:check",
}


@pytest.mark.parametrize("manager", DOWNLOADS)
def test_a_package_managers_failed_download_is_an_outage(project, registry, manager):
    project.lend_tools()
    project.env["RUSTUP_HOME"] = str(Path.home() / ".rustup")
    require(shutil.which(manager, path=project.env["PATH"]), f"needs {manager}")
    add_task(project, "fetch", succeeds(DOWNLOADS[manager].format(url=registry), timeout=120), start=PROJECTS)

    trial = project.run().trial("fetch")

    assert trial["error_details"]["error_category"] == "package_install_error"


def test_a_download_that_fails_once_is_tried_again(project, tmp_path):
    flaky = f"mkdir {tmp_path}/once 2>/dev/null || exit 0; echo 'npm error code ECONNRESET'; false"
    add_task(project, "fetch", succeeds(flaky, host=True))

    assert project.run().statuses == {"fetch": "SUCCESS"}
