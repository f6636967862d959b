"""The set-up and the runner that are detected at a commit."""

import json
import shutil
import subprocess

import pytest

from coder_eval.mining.change import Unsuitable
from coder_eval.mining.setups import Overrides, detect
from tests.mining.repositories import change_of
from tests.project import require

JS = {"lib/a.js": "2", "test/a.test.js": "test('a', () => {})"}
PY = {"src/a.py": "2", "tests/test_a.py": "def test_a(): pass"}
PYPROJECT = """\
[project]
name = "shop"
dependencies = ["attrs>=23"]
[dependency-groups]
dev = ["sphinx", "ruff", "shop[all]", {include-group = "unit"}]
unit = ["freezegun"]
"""


def package(test, **keys):
    return json.dumps({"scripts": {"test": test, "unit": "NODE_ENV=test jest -c j.json"}, **keys})


CASES = {
    "pnpm": (
        {
            "package.json": package("pnpm lint && vitest --typecheck", devDependencies={"vitest": "3"}),
            "pnpm-lock.yaml": "lockfileVersion: '6.0'",
        },
        JS,
        ("npx --yes pnpm@8 install --frozen-lockfile", ("package.json", "pnpm-lock.yaml")),
        "node_modules/.bin/vitest run --coverage.enabled=false test/a.test.js",
    ),
    "script-of-a-script": (
        {"package.json": package("npm run unit", devDependencies={"jest": "29"}), "yarn.lock": "# v1"},
        JS,
        ("npx --yes yarn@1 install", ("package.json", "yarn.lock")),
        "NODE_ENV=test node_modules/.bin/jest --ci --coverage=false --forceExit -c j.json test/a.test.js",
    ),
    "runner-changes": (
        {"package.json": package("jest", devDependencies={"jest": "29"}), "package-lock.json": "{}"},
        JS | {"test/a.test.js": "const { test } = require('node:test');\ntest('a', () => {})"},
        ("npm ci", ("package.json", "package-lock.json")),
        "node --test test/a.test.js",
    ),
    "workspace": (
        {
            "package.json": json.dumps({"workspaces": ["p"], "devDependencies": {"vitest": "3"}}),
            "package-lock.json": "{}",
            "p/package.json": "{}",
        },
        {f"p/{path}": text for path, text in JS.items()},
        ("npm ci", None),
        "cd p && ../node_modules/.bin/vitest run --coverage.enabled=false test/a.test.js",
    ),
    "uv": (
        {"pyproject.toml": PYPROJECT, "uv.lock": '[[package]]\nname = "attrs"\nversion = "24.1"'},
        PY,
        ("check attrs==24.1 freezegun pytest", ()),
        "python -m pytest tests/test_a.py",
    ),
    "poetry-drops-a-package": (
        {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.9"\nattrs = "^23"'},
        PY | {"pyproject.toml": '[tool.poetry.group.dev.dependencies]\npytest = "^8"'},
        ("check pytest attrs", ()),
        "python -m pytest tests/test_a.py",
    ),
    "requirements": (
        {"requirements-dev.txt": "-e .\n", "requirements-docs.txt": "", "tests/test_old.py": ""},
        PY | {"tests/test_old.py": None},
        ("check pytest -r requirements-dev.txt", None),
        "rm -f tests/test_old.py && python -m pytest tests/test_a.py",
    ),
    "go": (
        {"go.mod": "module shop", "a/a.go": 'import (\n\t"net/http"\n\t"shop/b"\n)'},
        {"a/a.go": "2", "a/a_test.go": ""},
        ("go build net/http testing", ("go.mod",)),
        "go test -vet=off -count=1 ./a",
    ),
    "cargo": (
        {"Cargo.toml": "", "core/Cargo.toml": ""},
        {"core/src/lib.rs": "2", "core/tests/sums.rs": "", "core/tests/util/mod.rs": ""},
        ("cd core && cargo fetch", None),
        "cd core && cargo test --offline --test=sums",
    ),
    "cargo-features": (
        {"Cargo.toml": '[package]\nname = "a"\n[dependencies]\nlog = "1"\n[features]\ntax = []\nold = []'},
        {"src/lib.rs": "2", "tests/a.rs": '#![cfg(all(feature = "tax", not(feature = "old")))]'},
        ("cargo test --no-run --features=tax; cargo clean --package a", ("Cargo.toml",)),
        "cargo test --offline --features=tax --test=a",
    ),
    "cargo-withdrawn-release": (
        {"a/Cargo.toml": '[dev-dependencies]\nin-use = "1"\nold = "1"', "a/tests/other.rs": "use old;"},
        {"a/src/lib.rs": "2", "a/tests/b.rs": "use in_use;"},
        ("cargo remove --dev old && cargo fetch", None),
        "cd a && cargo test --offline --test=b",
    ),
    "maven-modules": (
        {"pom.xml": "", "core/pom.xml": ""},
        {"core/src/main/java/A.java": "2", "core/src/test/java/ATest.java": ""},
        ("--quiet test", ("core/pom.xml", "pom.xml")),
        "--offline test -Dtest=ATest -DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false",
    ),
}


@pytest.mark.parametrize(("before", "after", "first_step", "command"), CASES.values(), ids=CASES)
def test_detection(tmp_path, before, after, first_step, command):
    setup = detect(change_of(tmp_path, before, after), Overrides())

    assert first_step[0] in setup.prepare[0].command
    assert setup.prepare[0].inputs == first_step[1]
    assert setup.command.endswith(command)


def test_translations_are_compiled_unless_the_repository_has_them_so(tmp_path):
    def commands(name, files):
        setup = detect(change_of(tmp_path / name, dict.fromkeys(files, ""), PY), Overrides())
        return "\n".join(step.command for step in setup.prepare)

    assert "msgfmt" in commands("source", ["fr/LC_MESSAGES/a.po"])
    assert "msgfmt" not in commands("compiled", ["fr/LC_MESSAGES/a.po", "fr/LC_MESSAGES/a.mo"])


def test_an_unknown_runner_needs_a_test_command(tmp_path):
    change = change_of(tmp_path, {"package.json": package("ava", devDependencies={"ava": "6"})}, JS)

    with pytest.raises(Unsuitable, match="give --test"):
        detect(change, Overrides())
    setup = detect(change, Overrides(test="make junit"))

    assert setup.command == "make junit"
    assert setup.prepare[0].command.startswith("npm install")


def test_hidden_rust_tests_keep_the_code_that_the_agent_wrote_below_its_own_tests(tmp_path):
    require(shutil.which("rustc"), "needs rustc")
    tests = "#[cfg(test)]\nmod tests {{\n    #[test]\n    fn sums() {{\n        assert_eq!({}, 2);\n    }}\n}}\n"
    code = "pub fn fee() -> u8 {\n    2\n}\n"
    before = {"Cargo.toml": "", "src/lib.rs": tests.format("1")}
    setup = detect(change_of(tmp_path, before, {"src/lib.rs": code + tests.format("super::fee()")}), Overrides())
    work = tmp_path / "work"
    for path, text in {**setup.helpers, "src/lib.rs": before["src/lib.rs"] + code}.items():
        (work / path).parent.mkdir(parents=True, exist_ok=True)
        (work / path).write_text(text)

    place_tests, _, _ = setup.command.partition(" && ")
    output = subprocess.check_output(f"{place_tests} && rustc --test src/lib.rs && ./lib", shell=True, cwd=work)

    assert b"1 passed; 0 failed" in output
