"""A prepared trial with no agent, beside a warm run of its tests."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median, median_low

from tests.benchmarks.measuring import table
from tests.project import Project
from tests.sandboxes.support import LOCAL, without_root

USERS = {"root": None, "a plain user": without_root} if os.getuid() == 0 else {"a plain user": None}
MIRRORS = ("PIP_INDEX_URL", "NPM_CONFIG_REGISTRY", "GOPROXY", "SSL_CERT_FILE", "PIP_CERT", "RUSTUP_HOME", "JAVA_HOME")

POM = """<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version>
<properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version></dependency>
</dependencies></project>"""
NODE_FILES = {
    "package.json": '{"name": "calc"}',
    "calc.js": "exports.add = (a, b) => a + b;\n",
    "calc.test.js": "require('node:test')('adds', () => require('assert').equal(require('./calc').add(1, 2), 3));\n",
}
MANY_FILES = """
for package in $(seq 500); do
    mkdir -p node_modules/p$package
    for file in $(seq 100); do echo $file > node_modules/p$package/$file.js; done
done
"""


@dataclass
class Repository:
    program: str
    files: dict[str, str]
    prepare: str
    test: str
    trials: int = 4


REPOSITORIES = {
    "Python": Repository(
        "python3",
        {
            "calc.py": "def add(a, b):\n    return a + b\n",
            "test_calc.py": "import calc\ndef test_add():\n    assert calc.add(1, 2) == 3\n",
        },
        "python3 -m venv .venv && .venv/bin/pip install -q pytest",
        ".venv/bin/pytest -q",
    ),
    "JavaScript": Repository("node", NODE_FILES, "npm install --no-audit --no-fund ms@2.1.3", "node --test"),
    "Go": Repository(
        "go",
        {
            "go.mod": "module calc\n\ngo 1.19\n",
            "calc.go": "package calc\n\nfunc Add(a, b int) int { return a + b }\n",
            "calc_test.go": 'package calc\n\nimport "testing"\n\n'
            "func TestAdd(t *testing.T) {\n\tif Add(1, 2) != 3 {\n\t\tt.Fail()\n\t}\n}\n",
        },
        "go test -run '^$' ./...",
        "go test -count=1 ./...",
    ),
    "Rust": Repository(
        "cargo",
        {
            "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
            "src/lib.rs": "pub fn add(a: u8, b: u8) -> u8 { a + b }\n",
            "tests/add.rs": "#[test]\nfn adds() { assert_eq!(calc::add(1, 2), 3); }\n",
        },
        "cargo test --no-run",
        "cargo test",
    ),
    "Maven": Repository(
        "mvn",
        {
            "pom.xml": POM,
            "src/main/java/Calc.java": "class Calc { static int add(int a, int b) { return a + b; } }\n",
            "src/test/java/CalcTest.java": "public class CalcTest { @org.junit.Test public void adds() {\n"
            "org.junit.Assert.assertEquals(3, Calc.add(1, 2)); } }\n",
        },
        'mkdir -p ~/.m2; [ ! -f "$MAVEN_SETTINGS" ] || cp "$MAVEN_SETTINGS" ~/.m2/settings.xml; mvn -B -q test',
        "mvn -B -q -o test",
        trials=2,
    ),
    "50,000 files of dependencies": Repository("node", NODE_FILES, MANY_FILES, "node --test"),
}


def prepare(bench):
    rows = {}
    for number, (name, repository) in enumerate(REPOSITORIES.items()):
        if shutil.which(repository.program):
            for setting, row in _measure(bench, bench.root / f"prepare-{number}", repository):
                rows[f"{name}, {setting}"] = row
    table(["Repository", "A trial", "Its tests, warm", "Goal", "Met", "Kept", "Prepared by a later run"], rows)


def _measure(bench, folder, repository):
    folder.mkdir()
    project = Project.create(folder)
    project.env |= {name: os.environ[name] for name in MIRRORS if name in os.environ}
    project.env.setdefault("RUSTUP_HOME", str(Path.home() / ".rustup"))
    checkout = _commit(project, repository.files)
    sandbox = {
        "template_sources": [{"type": "repo", "url": str(checkout), "mount_point": "."}],
        "prepare": [{"command": repository.prepare}],
    }
    # The user's Maven settings name the mirror to use.
    settings = Path.home() / ".m2/settings.xml"
    if repository.program == "mvn" and settings.exists():
        project.env["MAVEN_SETTINGS"] = str(settings)
        sandbox["readable"] = [str(settings)]
    criterion = {"type": "tests", "description": "tests", "command": repository.test, "timeout": 600}
    project.task("t", criterion, agent={"type": "none"}, sandbox=sandbox)

    warm = _warm_run(bench, project, checkout, repository)
    goal = 1.5 * warm.wall + 0.15

    run = ("run", "tasks", "--run-dir", "run", "-j", "1")
    options = {"cwd": project.root, "env": project.env, "runs": 1}
    bench.ours(*run, **options)
    entries = _cache_entries(project)
    for user, preexec_fn in USERS.items():
        for isolation in LOCAL:
            flags = ("--repeats", repository.trials + 1, "-D", f"sandbox.isolation={isolation}")
            bench.ours(*run, *flags, preexec_fn=preexec_fn, **options)
            trial, kept = _later_trials(project.root / "run", repository.trials + 1)
            times = [f"{seconds:.2f} s" for seconds in (trial, warm.wall, goal)]
            prepared = len(_cache_entries(project) - entries)
            yield f"{user}, {isolation}", [*times, "yes" if trial <= goal else "NO", f"{kept / 1000:.0f} kB", prepared]


def _warm_run(bench, project, checkout, repository):
    env = project.env | {"JAVA_TOOL_OPTIONS": f"-Duser.home={project.env['HOME']}"}
    bench.time("sh", "-c", f"{repository.prepare}\n{repository.test}", cwd=checkout, env=env, runs=1)
    timings = [bench.time("sh", "-c", repository.test, cwd=checkout, env=env, runs=1) for _ in range(3)]
    return median_low(timings)


def _later_trials(run_dir, count):
    """The median seconds from the end of one trial to the end of the next, and the bytes that the last one keeps."""
    assert json.loads((run_dir / "run.json").read_text())["tasks_succeeded"] == count
    results = sorted(run_dir.glob("default/t/*/task.json"), key=os.path.getmtime)
    seconds = [later - earlier for earlier, later in pairwise(map(os.path.getmtime, results))]
    return median(seconds), sum(path.lstat().st_size for path in results[-1].parent.rglob("*"))


def _commit(project, files):
    for path, text in files.items():
        project.write(f"../repository/{path}", text)
    checkout = project.root.parent / "repository"
    script = "git init -q && git add -A && git -c user.name=a -c user.email=a@example.invalid commit -qm start"
    subprocess.run(script, shell=True, cwd=checkout, check=True)
    return checkout


def _cache_entries(project):
    """A state that is prepared again has a folder with another time."""
    return {(path, path.stat().st_mtime_ns) for path in Path(project.env["HOME"]).glob(".cache/wrk/*/files")}
