"""The set-up and the runner that are detected at a commit."""

import json
import shutil
import subprocess

import pytest

from coder_eval.mining.change import Unsuitable
from coder_eval.mining.setups import Overrides, detect
from tests.mining.repositories import GIT_ENV, change_of
from tests.project import require

JS = {"lib/a.js": "2", "test/a.test.js": "test('a', () => {})"}
PY = {"src/a.py": "2", "tests/test_a.py": "def test_a(): pass"}
PYPROJECT = """\
[project]
name = "shop"
dependencies = ["attrs>=23"]
optional-dependencies = {all = ["six", "furo"]}
[dependency-groups]
dev = ["sphinx", "ruff", "shop[all]", {include-group = "unit"}]
unit = ["freezegun"]
"""
POETRY = """\
[tool.poetry.dependencies]
tomli = {version = "^2", python = "<3.11", extras = ["a"]}
win = [{version = "*", platform = "win32"}]
[tool.poetry.dev-dependencies]
pytest = "^5.2"
pytest-cov = "*"
"""


def locked(**versions):
    return "".join(f'[[package]]\nname = "{name}"\nversion = "{version}"\n' for name, version in versions.items())


def package(test, **keys):
    return json.dumps({"scripts": {"test": test, "unit": "NODE_ENV=test jest -c j.json"}, **keys})


CASES = {
    "pnpm": (
        {
            "package.json": package("pnpm lint && vitest --typecheck", devDependencies={"vitest": "3"}),
            "pnpm-lock.yaml": "lockfileVersion: '6.0'",
        },
        JS,
        ("pnpm@8 --call 'pnpm install --frozen-lockfile", ("package.json", "pnpm-lock.yaml")),
        "node_modules/.bin/vitest run --coverage.enabled=false test/a.test.js",
    ),
    "script-of-a-script": (
        {"package.json": package("npm run unit", devDependencies={"jest": "29"}), "yarn.lock": "# v1"},
        JS,
        ("yarn@1 --call 'yarn install", ("package.json", "yarn.lock")),
        "NODE_ENV=test node_modules/.bin/jest --ci --coverage=false --forceExit -c j.json"
        " --runTestsByPath test/a.test.js",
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
            "p/package.json": package("vitest"),
        },
        {f"p/{path}": text for path, text in JS.items()},
        ("npm ci", None),
        "cd p && ../node_modules/.bin/vitest run --coverage.enabled=false test/a.test.js",
    ),
    "workspace-tested-from-its-top": (
        {"package.json": package("jest", devDependencies={"jest": "29"}), "yarn.lock": "# v1", "p/package.json": "{}"},
        {f"p/{path}": text for path, text in JS.items()},
        ("yarn install", ("package.json", "yarn.lock")),
        "node_modules/.bin/jest --ci --coverage=false --forceExit --runTestsByPath p/test/a.test.js",
    ),
    "uv": (
        {"pyproject.toml": PYPROJECT, "uv.lock": locked(attrs="24.1")},
        PY,
        ("check attrs==24.1 freezegun six pytest ||", ()),
        "python -m pytest tests/test_a.py",
    ),
    "poetry-drops-a-package": (
        {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.9"\nattrs = "^23"'},
        PY | {"pyproject.toml": '[tool.poetry.group.dev.dependencies]\npytest = "^8"'},
        ("check pytest attrs", ()),
        "python -m pytest tests/test_a.py",
    ),
    "poetry": (
        {"pyproject.toml": POETRY, "poetry.lock": locked(pytest="5.4.3", tomli="2.0.1")},
        PY,
        ("""'tomli[a]==2.0.1; python_version < "3.11"' 'win ; sys_platform == "win32"' pytest pytest-cov ||""", ()),
        "python -m pytest --no-cov tests/test_a.py",
    ),
    "application-in-a-folder": (
        {"api/requirements.txt": "six", "api/tests/requirements.txt": "-r ../requirements.txt"},
        {f"api/{path}": text for path, text in PY.items()},
        ("-r requirements.txt && python", ("api/requirements.txt", "api/tests/requirements.txt")),
        "cd api && python -m pytest tests/test_a.py",
    ),
    "requirements": (
        {"requirements-dev.txt": "-e .\n", "requirements-docs.txt": "", "tests/test_old.py": ""},
        PY | {"tests/test_old.py": None},
        ("check -r requirements-dev.txt", None),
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


def test_the_repositorys_own_packages_never_come_from_a_registry(tmp_path):
    before = {
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["*"]\n[dependency-groups]\ndev = ["freezegun"]',
        "uv.lock": locked(six="1.16.0", rates="1"),
        "shop/pyproject.toml": '[project]\nname = "shop"\ndependencies = ["Rates>=1"]',
        "rates/pyproject.toml": '[project]\nname = "rates"\ndependencies = ["six"]',
    }

    setup = detect(change_of(tmp_path, before, {f"shop/{path}": text for path, text in PY.items()}), Overrides())

    from_registry, other, own = [step.command for step in setup.prepare]
    assert "check freezegun six==1.16.0 pytest ||" in from_registry
    assert other.endswith("--no-deps -e ../rates/")
    assert own.endswith("--no-deps -e .")


def test_without_a_lock_file_a_later_release_of_the_project_is_replaced(tmp_path):
    before = {"package.json": package("mocha", name="ms", devDependencies={"mocha": "*"})}
    check = detect(change_of(tmp_path, before, JS), Overrides()).prepare[-1].command
    script = f'npm() {{ echo "$@"; }}; {check}'

    def npm_calls_with(installed):
        (tmp_path / installed).mkdir(parents=True)
        (tmp_path / installed / "package.json").touch()
        return subprocess.check_output(script, shell=True, cwd=tmp_path, env=GIT_ENV | {"HOME": str(tmp_path)})

    assert npm_calls_with("node_modules/forms") == b""
    assert b"--before=20" in npm_calls_with("node_modules/debug/node_modules/ms")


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
    tests = "#[cfg(test)]\nconst TWO: u8 = 2;\n#[cfg(test)]\nmod tests {{\n    #[test]\n    fn sums() {{\n"
    tests += "        assert_eq!({}, super::TWO);\n    }}\n}}\n"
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
