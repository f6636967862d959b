"""`go test`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson

from coder_eval.criteria.commands.tests.reported import MOST_TESTS, Outcome, ReportedTest
from coder_eval.criteria.commands.tests.runners.base import (
    Runner,
    Situation,
    add_flag,
    is_beside_manifest,
    vendor_command,
)
from coder_eval.criteria.commands.tests.start import Comparison

_DEPENDENCIES = re.compile(r"^[ \t]*(require|replace|exclude)\b[ \t]*(\([^)]*\)|.*)\n?", re.MULTILINE)
_OUTCOMES: dict[str, Outcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_GO_TEST = r"go(?: -C[ =]\S+)? test(?: -C[ =]\S+)?"
"""Go takes `-C` only as its first flag, so the report's flag goes after it."""
_FRAMING = ("=== ", "--- ")


class Go(Runner):
    programs = re.compile(r"\bgo\s+(-C[ =]\S+\s+)?test\b|\bgotestsum\b")
    suffixes = (".go",)
    test_files = re.compile(r"_test\.go$|(^|/)testdata/")
    hooks = re.compile(r"(^|/)go\.work(\.sum)?$")
    manifests = re.compile(r"(^|/)go\.mod$")
    lock_files = ("go.sum",)
    filters = re.compile(r"\s--?(test\.)?(run|skip|short)\b")
    declarations = re.compile(r"^func (?P<name>Test(?![a-z])\w*)\(\w+ \*testing\.T\)", re.MULTILINE)
    conditions = re.compile(r"^//go:build|\.Skip|^/\*", re.MULTILINE)
    build_failure = re.compile(r"\[(build|setup) failed]")
    forgery = re.compile(r"--- PASS|=== RUN|testing\.Testing\(|-test\.|\"test\.(run|v)\"")

    def holds_dependencies(self, root: Path, path: str) -> bool:
        return is_beside_manifest(root, path, "vendor", "go.mod")

    def dependencies(self, path: str, text: str) -> object:
        return [match[0].split() for match in _DEPENDENCIES.finditer(text)]

    def merge(self, path: str, given: str, work: str, situation: Situation, own_dependencies: bool) -> str:
        if own_dependencies or self.dependencies(path, given) == self.dependencies(path, work):
            return work
        directives = "\n".join(match[0] for match in _DEPENDENCIES.finditer(given))
        return f"{_DEPENDENCIES.sub('', work)}\n{directives}"

    def install(self, manifest: str, files: Comparison, private: str) -> str | None:
        return vendor_command(manifest, files, "go mod vendor")

    def with_report(self, command: str) -> str:
        return add_flag(command, _GO_TEST, "-json", unless=r"-json\b")

    def read_output(self, lines: Iterable[str]) -> Iterator[ReportedTest]:
        """Reads the events of `go test -json`."""
        running: dict[str, ReportedTest] = {}
        failed_packages = set()
        for event in _events(lines):
            package = event.get("Package") or event.get("ImportPath", "").partition(" ")[0]
            name = package
            if event.get("Test"):
                name = f"{package}.{event['Test']}"
            # A test that never ends has failed, as when the code under test exits.
            test = running.setdefault(name, ReportedTest(name, "failed"))
            output = event.get("Output", "")
            if not output.lstrip().startswith(_FRAMING):
                test.add_output(output)
            outcome = _OUTCOMES.get(event["Action"])
            if outcome is None:
                if len(running) > MOST_TESTS:
                    break
                continue
            del running[name]
            if name != package:
                test.outcome = outcome
                if outcome == "failed":
                    failed_packages.add(package)
                yield test
            elif outcome == "failed" and package not in failed_packages:
                test.outcome = "broken"
                yield test
        yield from running.values()


def _events(lines: Iterable[str]) -> Iterator[dict[str, str]]:
    for line in lines:
        if not line.startswith("{") or '"Action"' not in line:
            continue
        try:
            fields = orjson.loads(line)
        except ValueError:
            continue
        event = {key: value for key, value in fields.items() if isinstance(value, str)}
        if "Action" in event:
            yield event
