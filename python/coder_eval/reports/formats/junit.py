"""JUnit XML: a test suite for each variant, and one each for skipped tasks, suite thresholds and the gate.

It is written as text, since a tree of a large run would take several times the memory of the run itself.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from html import escape
from itertools import chain
from pathlib import PurePath
from typing import NamedTuple

from coder_eval.records import CriterionResult
from coder_eval.reports.analysis.checks import GateCheck, suite_checks, worst_decision
from coder_eval.reports.excerpts import abridge
from coder_eval.reports.report import Report
from coder_eval.reports.trials import TrialSummary
from coder_eval.reports.wording import untrue_statements
from coder_eval.text import rounded_against

_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_PROPERTIES = ("model_used", "weighted_score", "total_cost_usd", "total_tokens", "visible_turns", "ending")
_TAG_BY_STATUS_CATEGORY = {"succeeded": None, "failed": "failure", "error": "error", "ungraded": "skipped"}
_TAG_BY_DECISION = {"passed": None, "failed": "failure", "undecided": "error"}
_BODY_LIMIT = 10_000


class _JUnitCase(NamedTuple):
    name: str
    classname: str
    tag: str | None
    """The element that says why the case did not pass, or None if it passed."""
    message: str
    body: str = ""
    trial: TrialSummary | None = None


def to_junit(report: Report) -> Iterator[str]:
    latest = report.latest
    suites = [(name, cases) for name, cases in _test_suites(report) if cases]
    all_cases = chain.from_iterable(cases for _, cases in suites)
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield f'<testsuites name="{_xml_text(latest.name)}" time="{latest.seconds:.3f}" {_count_attributes(all_cases)}>\n'
    for name, cases in suites:
        yield f'  <testsuite name="{_xml_text(name)}" {_count_attributes(cases)}>\n'
        yield _endings_element(cases)
        yield from map(_case_element, cases)
        yield "  </testsuite>\n"
    yield "</testsuites>\n"


def _test_suites(report: Report) -> Iterator[tuple[str, list[_JUnitCase]]]:
    for variant in report.statistics.variants:
        trials = chain.from_iterable(report.latest.cells[variant].values())
        yield variant, [_trial_case(trial) for trial in trials]

    skipped_cases = []
    for task in report.skipped:
        name = str(PurePath(task.path).with_suffix(""))
        classname = "skipped"
        if task.invalid:
            name = task.place
            classname = "invalid"
        skipped_cases.append(_JUnitCase(name, classname=classname, tag="skipped", message=task.reason))
    yield "skipped", skipped_cases

    threshold_cases = []
    for suite in report.suites:
        checks = list(suite_checks(suite))
        threshold_cases.append(_checks_case(suite.name, "suite-gates", checks, report.is_shard))
    yield "suite-gates", threshold_cases

    if report.gate:
        gate_cases = []
        for check in report.gate.checks:
            name = f"{check.subject}: {check.requirement}"
            gate_cases.append(_checks_case(name, "gate", [check], report.is_shard))
        yield "gate", gate_cases


def _trial_case(trial: TrialSummary) -> _JUnitCase:
    name = f"{trial.task_id}[{trial.replicate_index:02}]"
    classname = _file_stem(trial.task_path)
    if not trial.status:
        message = "PENDING" if trial.outcome == "pending" else "NOT_RUN"
        return _JUnitCase(name, classname, "skipped", message, "", trial)

    tag = _TAG_BY_STATUS_CATEGORY[trial.status.category]
    body = ""
    if tag:
        lines = [trial.error_message, trial.question]
        lines.extend(map(_criterion_line, trial.criteria))
        body = "\n".join(filter(None, lines))
    return _JUnitCase(name, classname, tag, trial.status, body, trial)


@cache
def _file_stem(path: str) -> str:
    return PurePath(path).stem


def _criterion_line(result: CriterionResult) -> str:
    if result.evaluation_status == "not_evaluated":
        return f"[INFO] {result.description}: not evaluated"
    if result.evaluation_status == "evaluated_post_failure":
        state = "met" if result.passed else "not met"
        return f"[INFO] {result.description}: {state}, checked after the failure"

    if not result.gating:
        label = "INFO"
    elif result.passed:
        label = "PASS"
    else:
        label = "FAIL"
    line = f"[{label}] {result.description}"
    if result.passed:
        return line
    reason = untrue_statements(result) or result.details or result.error or ""
    score = rounded_against(result.score or 0, result.pass_threshold)
    return f"{line} (score {score}, threshold {result.pass_threshold:.12g}): {reason}"


def _checks_case(name: str, classname: str, checks: Sequence[GateCheck], is_shard: bool) -> _JUnitCase:
    decision = worst_decision(checks)
    tag = _TAG_BY_DECISION[decision]
    if is_shard and decision == "undecided":
        # One shard is not expected to decide, so this is no error.
        tag = "skipped"
    lines = []
    for check in checks:
        if check.decision != "passed":
            lines.append(f"{check.requirement}: {check.evidence}")
    return _JUnitCase(name, classname, tag, decision.upper(), "\n".join(lines))


def _count_attributes(cases: Iterable[_JUnitCase]) -> str:
    tags = Counter(case.tag for case in cases)
    return f'tests="{tags.total()}" failures="{tags["failure"]}" errors="{tags["error"]}" skipped="{tags["skipped"]}"'


def _endings_element(cases: Iterable[_JUnitCase]) -> str:
    endings = Counter(case.trial.ending for case in cases if case.trial and case.trial.ending)
    if not endings:
        return ""
    properties = ""
    for ending, count in sorted(endings.items()):
        properties += f'<property name="endings.{ending}" value="{count}"/>'
    return f"    <properties>{properties}</properties>\n"


def _case_element(case: _JUnitCase) -> str:
    seconds = 0.0
    children = ""
    if case.trial:
        seconds = case.trial.duration
        children = _properties_element(case.trial)
    if case.tag:
        message = _xml_text(case.message)
        body = _xml_text(abridge(case.body, _BODY_LIMIT))
        children += f'<{case.tag} message="{message}">{body}</{case.tag}>'
    name = _xml_text(case.name)
    classname = _xml_text(case.classname)
    return f'    <testcase name="{name}" classname="{classname}" time="{seconds:.3f}">{children}</testcase>\n'


def _properties_element(trial: TrialSummary) -> str:
    properties = ""
    for name in _PROPERTIES:
        value = getattr(trial, name)
        if value is not None:
            properties += f'<property name="{name}" value="{_xml_text(value)}"/>'
    return f"<properties>{properties}</properties>"


def _xml_text(value: object) -> str:
    return escape(_ILLEGAL_IN_XML.sub("", str(value)))
