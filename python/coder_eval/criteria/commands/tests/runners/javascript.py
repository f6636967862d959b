"""Jest, Vitest and Node's own runner."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from coder_eval.criteria.commands.tests.reported import Outcome, ReportedTest
from coder_eval.criteria.commands.tests.runners.base import Runner, Situation, add_flag, value_at, with_given
from coder_eval.criteria.commands.tests.start import Comparison, Tree

_DEPENDENCIES = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_SETTINGS = ("jest", "jest-junit", "babel", "mocha", "ava", "overrides", "resolutions", "pnpm", "packageManager")
_RUNNER_PACKAGE = re.compile(r"@(jest|vitest)(/.*)?|(babel-|ts-)?jest(-.*)?|vite(st|-node)?|expect|chai|mocha|tsx")
_INSTALLS = re.compile(r"\b(npm|pnpm|yarn|bun)\s+(ci|i|install)\b")
_SET_UP_FILES = re.compile(
    r"""(setupFiles\w*|globalSetup|globalTeardown|testEnvironment|testRunner|reporters|testResultsProcessor)["']?"""
    r"\s*:\s*(\[[^]]*]|\S+)|--(require|import)[ =]\S+"
)
_ANY_TEST = re.compile(r"^(await )?(test|it|describe|suite)\(", re.MULTILINE)
_MAY_LEAVE_OUT = re.compile(r"\b(if|for|while|function \w|each|forEach|skipIf|runIf|(describe|suite)\.\w+)\b|skip:|/\*")
_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}


class JavaScript(Runner):
    programs = re.compile(r"\b(node|npm|npx|pnpm|yarn|bun|jest|vitest|mocha|tsx)\b")
    suffixes = (".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx")
    test_files = re.compile(r"([._-]test|\.spec|(^|/)test(-[^/]*)?)\.[cm]?[jt]sx?$|\.snap$")
    hooks = re.compile(
        r"(^|/)(__mocks__/.*|\.(npmrc|yarnrc|babelrc|swcrc|mocharc|pnp|pnpmfile)(\.[\w.]+)?|node\.config\.json"
        r"|(jest|vitest)[.-][\w.-]+|(vite|babel)\.config\.\w+|setupTests\.\w+)$"
    )
    manifests = re.compile(r"(^|/)package\.json$")
    lock_files = ("package-lock.json", "pnpm-lock.yaml", "yarn.lock")
    filters = re.compile(r"\s(-t\b|--test-?[nN]ame|--test-only|--test-skip|--testPath|--grep|--project|--exclude)")
    declarations = re.compile(r"""^(test|it|describe|suite)\((["'])(?P<name>[^"'\\\n]+)\2\s*,(?!\s*\{)""", re.MULTILINE)
    conditions = re.compile(r"\.only\b|^/\*(?!\*)|\b(t|ctx|context)\.(skip|todo)\(", re.MULTILINE)
    forgery = re.compile(
        r"JEST_WORKER_ID|NODE_TEST_CONTEXT|__vitest|jest-matchers-object|\bglobal(This)?\.(expect|test|it)\s*=[^=]"
        r"|\bassert['\")]*\.\w+\s*=[^=]|numTotalTests"
    )

    def is_hook(self, path: str, situation: Situation) -> bool:
        if super().is_hook(path, situation):
            return True
        # The settings may name more files for the runner to load.
        stem = posixpath.splitext(posixpath.basename(path))[0]
        return path.endswith(self.suffixes) and stem in _loaded_by_settings(situation.files.given)

    def holds_dependencies(self, root: Path, path: str) -> bool:
        return posixpath.basename(path) == "node_modules"

    def dependencies(self, path: str, text: str) -> object:
        manifest = _read(text)
        return [manifest.get(key) or None for key in _DEPENDENCIES]

    def merge(self, path: str, given: str, work: str, situation: Situation, own_dependencies: bool) -> str:
        original = _read(given)
        manifest = _read(work)
        places: list[tuple[str, ...]] = [(key,) for key in _SETTINGS]
        places += [("scripts", name) for name in _scripts_in_use(original, situation.command)]
        # `npx` prefers the project's own programs, and a project can import itself by its name.
        places += [("bin", name) for name in ("jest", "vitest", "mocha")]
        if _RUNNER_PACKAGE.fullmatch(str(manifest.get("name"))):
            places.append(("name",))
        if own_dependencies:
            for key in _DEPENDENCIES:
                places += [(key, name) for name in original.get(key, ()) if _RUNNER_PACKAGE.fullmatch(name)]
        elif _INSTALLS.search(situation.command):
            places += [(key,) for key in _DEPENDENCIES]
        merged = with_given(original, manifest, places)
        if merged == manifest:
            return work
        return json.dumps(merged, indent=2)

    def install(self, manifest: str, files: Comparison, private: str) -> str | None:
        folder = posixpath.dirname(manifest)
        install = "npm install --no-audit --no-fund"
        if posixpath.join(folder, "pnpm-lock.yaml") in files.given.files:
            install = "pnpm install --no-frozen-lockfile"
        elif posixpath.join(folder, "yarn.lock") in files.given.files:
            install = "yarn install"
        # A package's own script could change the runner.
        return f"cd {shlex.quote(f'./{folder}')} && {install} --ignore-scripts"

    def own_packages(self, manifest: str, files: Comparison) -> list[str]:
        modules = posixpath.join(posixpath.dirname(manifest), "node_modules")
        paths = []
        for folder in (modules, f"{modules}/.bin"):
            for place in (files.given.root / folder).glob("*"):
                if _RUNNER_PACKAGE.fullmatch(place.name):
                    paths.append(f"{folder}/{place.name}")
        return paths

    def with_report(self, command: str) -> str:
        command = add_flag(command, "node --test", "--test-reporter=junit", unless="--test-reporter")
        command = add_flag(command, "jest", "--json", unless="--json")
        return add_flag(command, "vitest(?: run)?", "--reporter=json", unless="--reporter")

    def review(self, tests: list[ReportedTest], situation: Situation) -> list[ReportedTest]:
        """Node reports a file that exits with 0 before its first test as a test that passed."""
        if self.filters.search(situation.command):
            return tests
        for test in tests:
            if test.outcome == "passed" and test.name.endswith(self.suffixes):
                text = situation.tests.get(test.name) or situation.files.given.text(test.name)
                if _ANY_TEST.search(text):
                    test.outcome = "broken"
                    test.output = "It ended before its first test."
        return tests

    def declared_tests(self, text: str) -> list[str]:
        """The tests within suites are sure to run too, if the file has no way to leave any out."""
        if not _MAY_LEAVE_OUT.search(text):
            text = re.sub(r"(?m)^[ \t]+", "", text)
        return super().declared_tests(text)

    def read_output(self, lines: Iterable[str]) -> Iterator[ReportedTest]:
        """Reads Jest's JSON, which Vitest writes too."""
        for line in lines:
            start = line.find('{"num')
            if start < 0 or '"testResults"' not in line:
                continue
            try:
                report, _ = json.JSONDecoder().raw_decode(line, start)
                for file in report["testResults"]:
                    yield from _tests_of_file(file)
            except (ValueError, LookupError, TypeError, RecursionError):
                continue


@lru_cache(maxsize=4)
def _loaded_by_settings(given: Tree) -> set[str]:
    """The set-up files that the runner's settings name, without their folders and suffixes."""
    stems = set()
    for path in given.files:
        if JavaScript.hooks.search(path) or JavaScript.manifests.search(path):
            for named in _SET_UP_FILES.finditer(given.text(path)):
                stems.update(re.findall(r"/([\w.-]+?)(?:\.[cm]?[jt]sx?)?(?![\w./-])", named[0]))
    return stems - {"index"}


def _tests_of_file(file: dict[str, Any]) -> Iterator[ReportedTest]:
    has_failure = False
    for result in file["assertionResults"]:
        test = ReportedTest(
            f"{file['name']} > {result['fullName'].strip()}", _OUTCOMES.get(result["status"], "skipped")
        )
        test.add_output("\n".join(result.get("failureMessages") or ()))
        has_failure |= test.outcome == "failed"
        yield test
    if file["status"] == "failed" and not has_failure:
        broken = ReportedTest(str(file["name"]), "broken")
        broken.add_output(str(file.get("message", "")))
        yield broken


def _read(text: str) -> dict[str, Any]:
    manifest = json.loads(text or "{}")
    if not isinstance(manifest, dict):
        raise ValueError("package.json is not a JSON object")
    return manifest


def _scripts_in_use(manifest: dict[str, Any], command: str) -> list[str]:
    """The scripts that the command leads to, and those that npm runs around them."""
    scripts = value_at(manifest, ("scripts",)) or {}
    names = ["test"]
    if _INSTALLS.search(command):
        names += ["install", "prepare"]
    texts = [command, scripts.get("test", "")]
    for text in texts:
        for word in re.findall(r"[\w:.-]+", str(text)):
            if word in scripts and word not in names:
                names.append(word)
                texts.append(scripts[word])
    return [prefix + name for name in names for prefix in ("", "pre", "post")]
