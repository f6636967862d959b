"""JUnit XML: a suite for each variant, and one each for skipped tasks, suite thresholds and the gate.

It is written as text, since a tree of a large run would take several times the memory of the run itself.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from html import escape
from pathlib import PurePath
from typing import NamedTuple

from coder_eval.records import CriterionResult
from coder_eval.reports.analysis.gate import Check, suite_checks, worst
from coder_eval.reports.report import Report
from coder_eval.reports.trials import Trial, clip

_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_PROPERTIES = ("model_used", "weighted_score", "total_cost_usd", "total_tokens", "visible_turns")
_TAGS = {"failed": "failure", "error": "error", "ungraded": "skipped", "undecided": "error"}


class _Case(NamedTuple):
    name: str
    classname: str
    tag: str | None
    """None for a pass."""
    message: str
    body: str = ""
    trial: Trial | None = None


def _text(value: object) -> str:
    return escape(_ILLEGAL_IN_XML.sub("", str(value)))


def _criterion_line(result: CriterionResult) -> str:
    if result.evaluation_status == "not_evaluated":
        return f"[INFO] {result.description}: not evaluated"
    if result.evaluation_status == "evaluated_post_failure":
        return f"[INFO] {result.description}: {'met' if result.passed else 'not met'}, checked after the failure"
    line = f"[{'INFO' if not result.gating else 'PASS' if result.passed else 'FAIL'}] {result.description}"
    if result.passed:
        return line
    why = result.details or result.error or ""
    return f"{line} (score {result.score or 0:.2f}, threshold {result.pass_threshold:g}): {why}"


@cache
def _stem(path: str) -> str:
    return PurePath(path).stem


def _trial_case(trial: Trial) -> _Case:
    tag = _TAGS.get(trial.status.category) if trial.status else "skipped"
    lines = (trial.error_message, trial.question, *map(_criterion_line, trial.criteria)) if tag else ()
    name = f"{trial.task_id}[{trial.replicate_index:02}]"
    return _Case(name, _stem(trial.task_path), tag, trial.status or "NOT_RUN", "\n".join(filter(None, lines)), trial)


def _checks_case(name: str, classname: str, checks: Sequence[Check], is_shard: bool) -> _Case:
    decision = worst(check.decision for check in checks)
    body = "\n".join(f"{check.requirement}: {check.evidence}" for check in checks if check.decision != "passed")
    tag = "skipped" if is_shard and decision == "undecided" else _TAGS.get(decision)
    return _Case(name, classname, tag, decision.upper(), body)


def _suites(report: Report) -> Iterator[tuple[str, list[_Case]]]:
    for variant in report.statistics.variants:
        yield variant, [_trial_case(trial) for trials in report.cells[variant].values() for trial in trials]
    skipped = ((str(PurePath(one.path).with_suffix("")), one.reason) for one in report.skipped)
    yield "skipped", [_Case(name, "skipped", "skipped", reason) for name, reason in skipped]
    suites = ((f"{suite.variant_id}/{suite.suite_id}", list(suite_checks(suite))) for suite in report.suites)
    yield "suite-gates", [_checks_case(name, "suite-gates", checks, report.is_shard) for name, checks in suites]
    gate = report.gate.checks if report.gate else ()
    yield "gate", [_checks_case(f"{one.subject}: {one.requirement}", "gate", [one], report.is_shard) for one in gate]


def _counts(cases: Iterable[_Case]) -> str:
    tags = Counter(case.tag for case in cases)
    return f'tests="{tags.total()}" failures="{tags["failure"]}" errors="{tags["error"]}" skipped="{tags["skipped"]}"'


def _element(case: _Case) -> str:
    seconds, inside = 0.0, ""
    if case.trial:
        values = ((key, value) for key in _PROPERTIES if (value := getattr(case.trial, key)) is not None)
        properties = "".join(f'<property name="{key}" value="{_text(value)}"/>' for key, value in values)
        seconds, inside = case.trial.duration, f"<properties>{properties}</properties>"
    if case.tag:
        inside += f'<{case.tag} message="{_text(case.message)}">{_text(clip(case.body, 10_000))}</{case.tag}>'
    names = f'name="{_text(case.name)}" classname="{_text(case.classname)}"'
    return f'    <testcase {names} time="{seconds:.3f}">{inside}</testcase>\n'


def to_junit(report: Report) -> Iterator[str]:
    suites = [(name, cases) for name, cases in _suites(report) if cases]
    totals = _counts(case for _, cases in suites for case in cases)
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield f'<testsuites name="{_text(report.name)}" time="{report.seconds:.3f}" {totals}>\n'
    for name, cases in suites:
        yield f'  <testsuite name="{_text(name)}" {_counts(cases)}>\n'
        yield from map(_element, cases)
        yield "  </testsuite>\n"
    yield "</testsuites>\n"
