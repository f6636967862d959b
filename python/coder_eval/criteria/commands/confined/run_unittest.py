"""Runs the `unittest` files that it is given, and writes a JUnit report to `$JUNIT_REPORT`."""

import functools
import importlib.util
import inspect
import os
import sys
import traceback
import unittest
from typing import Any
from xml.etree import ElementTree


def printable(text: str) -> str:
    return "".join(character for character in text if character.isprintable() or character == "\n")


def traceback_of(err: Any) -> str:
    """The frames of `unittest` and of this program tell nothing about the failure."""
    error_type, error, trace = err
    while trace and ("__unittest" in trace.tb_frame.f_globals or trace.tb_frame.f_globals is globals()):
        trace = trace.tb_next
    return "".join(traceback.format_exception(error_type, error, trace))


class JunitResult(unittest.TestResult):
    def __init__(self) -> None:
        super().__init__()
        self.suite = ElementTree.Element("testsuite")

    def record(self, name: str, outcome: str = "", message: str = "", output: str = "", kind: str = "") -> None:
        # Each of a test's subtests reports by itself.
        case = self.suite[-1] if len(self.suite) else None
        if case is None or case.get("name") != name:
            case = ElementTree.SubElement(self.suite, "testcase", name=name)
        if outcome:
            first_line = message.partition("\n")[0]
            ElementTree.SubElement(case, outcome, message=printable(first_line), type=kind).text = printable(output)

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.record(test.id())

    def addFailure(self, test: unittest.TestCase, err: Any) -> None:
        error_type, error, trace = err
        reason = str(error)
        frames = traceback.extract_tb(trace)
        if not reason and frames:
            # A bare `assert` has no message, so its line of source stands in.
            reason = frames[-1].line or ""
        # What fails in `setUpClass` or `setUpModule` is reported in place of all the tests there.
        kind = "" if isinstance(test, unittest.TestCase) else "broken"
        self.record(test.id(), "failure", f"{error_type.__name__}: {reason}", traceback_of(err), kind)

    addError = addFailure

    def addExpectedFailure(self, test: unittest.TestCase, err: Any = None) -> None:
        self.record(test.id(), "skipped", kind="expected_failure")

    addUnexpectedSuccess = addExpectedFailure

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        if err:
            self.addFailure(test, err)

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        # A skipped subtest is reported under the test that holds it.
        whole_test = getattr(test, "test_case", test)
        self.record(whole_test.id(), "skipped", reason)


def awaited(function: Any) -> Any:
    if not inspect.iscoroutinefunction(function):
        return function
    import asyncio

    return functools.wraps(function)(lambda: asyncio.run(function()))


def run_bodies(suite: unittest.TestSuite) -> None:
    """`TestCase` passes a coroutine or a generator without running any of it."""
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            run_bodies(test)
            continue
        name = test._testMethodName
        method = getattr(test, name)
        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            setattr(test, name, functools.partial(test.fail, "a test cannot be a generator"))
        elif not hasattr(test, "asyncSetUp"):
            setattr(test, name, awaited(method))


class FunctionTest(unittest.TestCase):
    """A plain test function, in pytest's style."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function
        # The decorators of `unittest` leave their marks on the function.
        vars(self).update((name, mark) for name, mark in vars(function).items() if name.startswith("__unittest"))

    def id(self) -> str:
        return f"{self.function.__module__}.{self.function.__name__}"

    def runTest(self) -> None:
        takes_fixtures = bool(inspect.signature(self.function).parameters)
        # A class, a coroutine or a generator returns an object, and has then not run.
        if takes_fixtures or awaited(self.function)() is not None:
            self.fail("this test needs pytest; give the criterion a `command`")


def load(path: str) -> unittest.TestSuite:
    module_name = path[: -len(".py")].replace("/", ".")
    spec: Any = importlib.util.spec_from_file_location(module_name, path)
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    sys.path.append(os.path.abspath(os.path.dirname(path)))
    spec.loader.exec_module(module)
    suite = unittest.TestLoader().loadTestsFromModule(module)
    run_bodies(suite)
    # Tests in pytest's style must not be skipped silently. Plain functions run, and the rest fail.
    for name, test in list(vars(module).items()):
        if not name.lower().startswith("test") or getattr(test, "__module__", None) != module_name:
            continue
        is_loaded = inspect.isclass(test) and issubclass(test, unittest.TestCase)
        if callable(test) and not is_loaded:
            suite.addTest(FunctionTest(test))
    return suite


def main() -> None:
    paths = sys.argv[1:]
    # The code under test is told neither the report's path nor the tests' names.
    report = os.environ.pop("JUNIT_REPORT")
    del sys.argv[1:]
    sys.path[:0] = [os.getcwd(), os.path.abspath("src")]
    # Python is isolated from this variable, so that nothing is imported from it before this program starts.
    sys.path[2:2] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    result = JunitResult()
    for path in paths:
        try:
            load(path).run(result)
        except unittest.SkipTest as skip:
            result.record(path, "skipped", str(skip))
        except (Exception, SystemExit) as error:
            print(f"{path}: {error!r}", file=sys.stderr)
            result.record(path, "error", repr(error), traceback_of(sys.exc_info()), kind="broken")
    ElementTree.ElementTree(result.suite).write(report, encoding="utf-8")


if __name__ == "__main__":
    main()
