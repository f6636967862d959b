"""`cargo test`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from coder_eval.criteria.commands.tests.reported import MOST_TESTS, Outcome, ReportedTest
from coder_eval.criteria.commands.tests.runners.base import (
    Runner,
    Situation,
    add_flag,
    is_beside_manifest,
    merge_toml,
    toml_values,
    vendor_command,
)
from coder_eval.criteria.commands.tests.start import Comparison

_DEPENDENCIES = (
    ("dependencies",),
    ("dev-dependencies",),
    ("build-dependencies",),
    ("target",),
    ("workspace", "dependencies"),
    ("patch",),
    ("replace",),
)
_SETTINGS = (
    ("test",),
    ("package", "autotests"),
    ("package", "build"),
    ("lib", "test"),
    ("lib", "doctest"),
    ("lib", "harness"),
    ("profile", "test"),
    ("workspace", "default-members"),
)
_CARGO_TEST = r"cargo(?: \+\S+| --locked| --offline| --frozen)* test"
_COLOURS = re.compile(r"\x1b(\[[0-9;]*m|\(B)")
_TARGET = re.compile(r"\s+(?:Running (?P<unit>unittests )?(?P<path>\S+\.rs) \(|(?P<docs>Doc-tests) )")
_COUNT = re.compile(r"running \d+ tests?$")
_RESULT = re.compile(r"test (?P<name>.+?)(?: \(line \d+\))?(?: - should panic| - compile.*?)? \.\.\. (?P<rest>.*)")
_OUTCOME = re.compile(r"(ok|FAILED|ignored)(,.*)?")
_OUTPUT = re.compile(r"---- (?P<name>.+?)(?: \(line \d+\))? stdout ----")
_OUTCOMES: dict[str, Outcome] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}


class Cargo(Runner):
    programs = re.compile(r"\bcargo\b")
    suffixes = (".rs",)
    test_files = re.compile(r"^(?!(.*/)?src/)(.*/)?tests/.*\.rs$")
    hooks = re.compile(
        r"(^|/)(\.cargo/config(\.toml)?|rust-toolchain(\.toml)?|\.config/nextest\.toml)$|^(?!(.*/)?src/)(.*/)?build\.rs$"
    )
    manifests = re.compile(r"(^|/)Cargo\.toml$")
    lock_files = ("Cargo.lock",)
    filters = re.compile(r"\b(test|run)\b.*\s([^-\s]|--(lib|bins?|doc)\b)")
    declarations = re.compile(r"(?<!]\n)^#\[test]\s+fn (?P<name>\w+)", re.MULTILINE)
    conditions = re.compile(r"^#!\[cfg|^/\*", re.MULTILINE)
    build_failure = re.compile(
        r"^error: (could not compile|failed to (parse|load) manifest|.* (contain|contains|have) th\w+ feature)",
        re.MULTILINE,
    )
    forgery = re.compile(r"test result: |\.\.\. ok|\.init_array|macro_rules!\s*assert(_eq|_ne)?\b")

    def holds_dependencies(self, root: Path, path: str) -> bool:
        return is_beside_manifest(root, path, "vendor", "Cargo.toml")

    def is_build_output(self, root: Path, path: str) -> bool:
        return is_beside_manifest(root, path, "target", "Cargo.toml")

    def dependencies(self, path: str, text: str) -> object:
        return toml_values(text, _DEPENDENCIES)

    def merge(self, path: str, given: str, work: str, situation: Situation, own_dependencies: bool) -> str:
        if own_dependencies:
            return merge_toml(given, work, _SETTINGS)
        return merge_toml(given, work, _SETTINGS + _DEPENDENCIES)

    def install(self, manifest: str, files: Comparison, private: str) -> str | None:
        return vendor_command(manifest, files, "cargo vendor --quiet")

    def with_report(self, command: str) -> str:
        """Without these changes, the first failure would hide the other files' tests, and `--quiet` their names."""
        command = re.sub(rf"(\b{_CARGO_TEST}\b[^;&|\n]*?) (-q|--quiet)\b", r"\1", command)
        return add_flag(command, _CARGO_TEST, "--no-fail-fast", unless="--no-fail-fast")

    def review(self, tests: list[ReportedTest], situation: Situation) -> list[ReportedTest]:
        """Leaves out the tests that the agent, or the reference, wrote into source files."""
        if situation.runs_own_tests or not any(test.in_source for test in tests):
            return tests
        given = situation.files.given
        texts = [given.text(path) for path in given.files if path.endswith(".rs")]
        functions = set()
        for text in (*texts, *situation.tests.values()):
            functions.update(re.findall(r"\bfn (\w+)", text))
        return [test for test in tests if not test.in_source or test.name.rpartition("::")[2] in functions]

    def read_output(self, lines: Iterable[str]) -> Iterator[ReportedTest]:
        """Reads what Cargo and the test programs print. Without Cargo's stderr, the names lack their files."""
        program = _Program("", in_source=False)
        for coloured in lines:
            line = _COLOURS.sub("", coloured).rstrip()
            target = _TARGET.match(line)
            if target:
                yield from program.finish(is_whole=not program.is_running)
                prefix = f"{target['path']}::" if target["path"] else ""
                program = _Program(prefix, in_source=bool(target["unit"] or target["docs"]))
            elif line.startswith("test result: "):
                yield from program.finish(is_whole=True)
                program = _Program("", in_source=False)
            else:
                program.read(line)
        yield from program.finish(is_whole=not program.is_running)


class _Program:
    """The output of one test program."""

    def __init__(self, prefix: str, in_source: bool) -> None:
        self.is_running = False
        self._prefix = prefix
        self._in_source = in_source
        self._tests: list[ReportedTest] = []
        self._by_name: dict[str, ReportedTest] = {}
        self._undecided: ReportedTest | None = None
        self._quoted: ReportedTest | None = None
        self._has_listed_all = False

    def read(self, line: str) -> None:
        if not self.is_running:
            self.is_running = _COUNT.match(line) is not None
        elif line in ("failures:", "successes:"):
            self._has_listed_all = True
            self._quoted = None
        elif not self._has_listed_all:
            self._read_result(line)
        elif heading := _OUTPUT.fullmatch(line):
            self._quoted = self._by_name.get(heading["name"])
        elif self._quoted:
            self._quoted.add_output(f"{line}\n")

    def _read_result(self, line: str) -> None:
        """With one thread, what a test prints can come between its name and its result."""
        result = _RESULT.match(line)
        if result and len(self._tests) <= MOST_TESTS:
            self._undecided = ReportedTest(self._prefix + result["name"], "failed", in_source=self._in_source)
            self._tests.append(self._undecided)
            self._by_name[result["name"]] = self._undecided
            line = result["rest"]
        outcome = _OUTCOME.fullmatch(line)
        if outcome and self._undecided:
            self._undecided.outcome = _OUTCOMES[outcome[1]]
            self._undecided = None

    def finish(self, is_whole: bool) -> list[ReportedTest]:
        tests = self._tests
        if not is_whole:
            name = self._prefix.removesuffix("::") or "the test program"
            tests.append(ReportedTest(name, "broken", "It ended before its last test."))
        return tests
