"""Decides which tests count, from what they did on the starting state and the reference, and scores them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from attrs import Factory, frozen

from coder_eval.criteria.base import Verdict
from coder_eval.criteria.commands.tests.names import select, with_known_names, without_parameters
from coder_eval.criteria.commands.tests.reported import ReportedTest
from coder_eval.records import Part
from coder_eval.text import listed

FAIL_TO_PASS = "fail_to_pass"
PASS_TO_PASS = "pass_to_pass"
_NOT_RUN = ("skipped", "expected_failure")
_PROBLEMS = {
    "failed": "failed",
    "broken": "could not be run",
    "skipped": "was skipped",
    "expected_failure": "was marked as expected to fail",
}
_MESSAGE_CHARS = 400
"""The longest message of a failure in the summary. It leaves room for an error that names a long path."""
_MOST_OUTPUTS = 200


@frozen(kw_only=True)
class KnownTests:
    """What is known of a task's tests before the agent's work is looked at."""

    start: Mapping[str, str] = Factory(dict)
    """Each test's outcome on the starting state."""
    reference: Mapping[str, str] = Factory(dict)
    declared: Sequence[str] = ()
    """The tests that the hidden files surely run, by a part of their names."""
    may_skip: bool = False
    """Whether the task's tests skip anything."""


def outcomes_of(control: Verdict | None) -> dict[str, str]:
    if control is None:
        return {}
    return {part.name: part.kind or "" for part in control.parts}


def control_parts(tests: Sequence[ReportedTest]) -> tuple[Part, ...]:
    """The parts of a control's verdict: every test, with its outcome as its kind."""
    return tuple(Part(name=test.name, passed=test.outcome == "passed", kind=test.outcome) for test in tests)


def has_usable_reference(known: KnownTests) -> bool:
    """False for a reference that fails some tests and fixes none. It must not excuse the tests that it fails."""
    passed = [name for name, outcome in known.reference.items() if outcome == "passed"]
    if any(known.start.get(name) != "passed" for name in passed):
        return True
    return bool(passed) and not failed_by_reference(known)


def failed_by_reference(known: KnownTests) -> list[str]:
    return [name for name, outcome in known.reference.items() if outcome in ("failed", "broken")]


def score(tests: Sequence[ReportedTest], known: KnownTests, required: Sequence[str], own_tests: bool) -> Verdict:
    """The share of the failing tests that now pass, or 0 if a test that passed at the start no longer does."""
    by_name = with_known_names({test.name: test for test in tests}, known.reference or known.start)
    names = _counted(by_name, known, required, own_tests)
    to_fix = []
    to_keep = []
    for name in names:
        if known.start.get(name) == "passed":
            to_keep.append(name)
        else:
            to_fix.append(name)

    problems = {name: _problem(name, by_name.get(name)) for name in names}
    fixed = sum(not problems[name] for name in to_fix)
    kept = sum(not problems[name] for name in to_keep)
    summary = f"{fixed} of {len(to_fix)} tests passed"
    if to_keep:
        summary = f"{fixed} of {len(to_fix)} failing tests now pass, and {kept} of {len(to_keep)} still pass"
    complaints = listed(filter(None, problems.values()), separator="; ") or "as required"

    share = 1.0
    if not names:
        share = 0.0
        complaints = "every test was skipped"
    elif kept < len(to_keep):
        share = 0.0
    elif to_fix:
        share = fixed / len(to_fix)
    return Verdict(score=share, details=f"{summary}: {complaints}", parts=_parts(problems, by_name, known))


def _counted(
    tests: Mapping[str, ReportedTest], known: KnownTests, required: Sequence[str], own_tests: bool
) -> list[str]:
    has_reference = has_usable_reference(known)
    if has_reference:
        names = [name for name, outcome in known.reference.items() if outcome == "passed"]
        if own_tests or required:
            names += [name for name in tests if name not in known.reference]
    else:
        names = [name for name, outcome in known.start.items() if outcome in ("passed", "failed")]
        names += tests
    names = [name for name in dict.fromkeys(names) if not _is_excused(name, tests.get(name), known, has_reference)]

    if required:
        selected, unmatched = select(required, {*tests, *known.start, *known.reference})
        if has_reference:
            spelled_out = [name for name in required if "*" not in name]
            required_anyway, _ = select(spelled_out, failed_by_reference(known))
            names += sorted(required_anyway)
        return [name for name in names if name in selected] + unmatched

    if not has_reference and not _ran_every_test(known.start):
        names += _missing_from_report(known.declared, tests)
    # Where tests did not run, a broken file is only the cause of that. Otherwise it is a failure of its own.
    broken = [name for name, test in tests.items() if test.outcome == "broken"]
    names = [name for name in names if name not in tests or tests[name].outcome != "broken"]
    if all(name in tests for name in names):
        for name in broken:
            is_broken_by_reference = has_reference and known.reference.get(name) == "broken"
            if not is_broken_by_reference:
                names.append(name)
    return names


def _ran_every_test(outcomes: Mapping[str, str]) -> bool:
    """Whether a run got as far as every test."""
    return bool(outcomes) and "broken" not in outcomes.values()


def _is_excused(name: str, test: ReportedTest | None, known: KnownTests, has_reference: bool) -> bool:
    """Whether the test's author, and not the agent's code, skipped it or expects it to fail."""
    at_start = known.start.get(name)
    if at_start == "expected_failure":
        return True
    if test is None or test.outcome not in _NOT_RUN:
        return False
    if has_reference and name in known.reference:
        return False
    if at_start:
        return at_start == "skipped"
    return known.may_skip and not _is_declared(name, known.declared)


def _is_declared(name: str, declared: Iterable[str]) -> bool:
    endings = tuple(f"{separator}{each}" for each in declared for separator in ".: ")
    return f" {without_parameters(name)}".endswith(endings)


def _missing_from_report(declared: Iterable[str], tests: Mapping[str, ReportedTest]) -> list[str]:
    text = "\n".join(name for name, test in tests.items() if test.outcome != "broken")
    words = set(re.findall(r"\w+", text))
    absent = []
    for name in declared:
        is_word = re.fullmatch(r"\w+", name)
        if name not in words and (is_word or name not in text):
            absent.append(name)
    return absent


def _problem(name: str, test: ReportedTest | None) -> str | None:
    if test is None:
        return f"{name} did not run"
    if test.outcome == "passed":
        return None
    problem = f"{name} {_PROBLEMS[test.outcome]}"
    first_line = test.output.strip().partition("\n")[0]
    if first_line:
        problem += f" ({first_line[:_MESSAGE_CHARS]})"
    return problem


def _parts(
    problems: Mapping[str, str | None], tests: Mapping[str, ReportedTest], known: KnownTests
) -> tuple[Part, ...]:
    """One for each test that counts, and for each broken file, whose output tells why its tests did not run."""
    broken = {name: _problem(name, test) for name, test in tests.items() if test.outcome == "broken"}
    parts = []
    outputs = 0
    for name, problem in (broken | dict(problems)).items():
        details = problem
        if problem and name in tests and tests[name].output.strip() and outputs < _MOST_OUTPUTS:
            details = tests[name].output.strip()
            outputs += 1
        kind = PASS_TO_PASS if known.start.get(name) == "passed" else FAIL_TO_PASS
        parts.append(Part(name=name, passed=not problem, details=details, kind=kind))
    return tuple(parts)
