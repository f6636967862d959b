"""Runs the `unittest` files that it is given, and writes a JUnit report to `$JUNIT_REPORT`."""

import importlib.util
import inspect
import os
import sys
import traceback
import unittest
from typing import Any
from xml.etree import ElementTree


class Recorder(unittest.TestResult):
    def __init__(self) -> None:
        super().__init__()
        self.suite = ElementTree.Element("testsuite")

    def record(self, name: str, outcome: str = "", message: str = "") -> None:
        case = ElementTree.SubElement(self.suite, "testcase", name=name)
        if outcome:
            ElementTree.SubElement(case, outcome, message="".join(filter(str.isprintable, message.partition("\n")[0])))

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.record(test.id())

    def addFailure(self, test: unittest.TestCase, err: Any) -> None:
        # A bare `assert` has no message, so its line speaks for it.
        reason = str(err[1]) or next((frame.line for frame in reversed(traceback.extract_tb(err[2]))), "")
        self.record(test.id(), "failure", f"{err[0].__name__}: {reason}")

    addError = addExpectedFailure = addFailure

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        if err:
            self.addFailure(test, err)

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        self.record(getattr(test, "test_case", test).id(), "skipped", reason)

    def addUnexpectedSuccess(self, test: unittest.TestCase) -> None:
        self.record(test.id(), "failure", "passed, but is marked as an expected failure")


class Function(unittest.TestCase):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function

    def id(self) -> str:
        return f"{self.function.__module__}.{self.function.__name__}"

    def runTest(self) -> None:
        if inspect.signature(self.function).parameters or self.function() is not None:
            self.fail("this test needs pytest; give the criterion a `command`")


def load(path: str) -> unittest.TestSuite:
    spec: Any = importlib.util.spec_from_file_location(path[: -len(".py")].replace("/", "."), path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(os.path.abspath(os.path.dirname(path)))
    spec.loader.exec_module(module)
    suite = unittest.TestLoader().loadTestsFromModule(module)
    # Tests in pytest's style must not be passed over in silence. Plain functions run, and the rest fail.
    for name, test in list(vars(module).items()):
        own = name.lower().startswith("test") and getattr(test, "__module__", None) == spec.name
        if own and callable(test) and not (inspect.isclass(test) and issubclass(test, unittest.TestCase)):
            suite.addTest(Function(test))
    return suite


def main() -> None:
    paths, report = sys.argv[1:], os.environ.pop("JUNIT_REPORT")
    del sys.argv[1:]
    sys.path[:0] = [os.getcwd(), os.path.abspath("src")]
    recorder = Recorder()
    for path in paths:
        try:
            load(path).run(recorder)
        except (Exception, SystemExit) as error:
            print(f"{path}: {error!r}", file=sys.stderr)
            recorder.record(path, "error", repr(error))
    ElementTree.ElementTree(recorder.suite).write(report, encoding="utf-8")


if __name__ == "__main__":
    main()
