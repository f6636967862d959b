"""JUnit XML: a suite for each variant, and one each for skipped tasks, suite thresholds and the gate."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import PurePath
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from coder_eval.records import CriterionResult
from coder_eval.reports.gate import Check, suite_checks, worst
from coder_eval.reports.report import Report
from coder_eval.reports.trials import Trial, clip

_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_PROPERTIES = ("model_used", "weighted_score", "total_cost_usd", "total_tokens", "visible_turns")
_JUNIT_TAGS = {"failed": "failure", "error": "error", "ungraded": "skipped", "undecided": "error"}


def _criterion_line(result: CriterionResult) -> str:
    if result.evaluation_status == "not_evaluated":
        return f"[INFO] {result.description}: not evaluated"
    if result.evaluation_status == "evaluated_post_failure":
        return f"[INFO] {result.description}: {'met' if result.passed else 'not met'}, checked after the failure"
    label = "INFO" if not result.gating else "PASS" if result.passed else "FAIL"
    why = (
        f" (score {result.score or 0:.2f}, threshold {result.pass_threshold:g}): {result.details or result.error or ''}"
    )
    return f"[{label}] {result.description}{'' if result.passed else why}"


def _case(name: str, classname: str, tag: str | None, message: str, body: str = "") -> Element:
    case = Element("testcase", name=name, classname=classname)
    if tag:
        SubElement(case, tag, message=message).text = clip(body, 10_000)
    return case


def _trial_case(trial: Trial) -> Element:
    tag = _JUNIT_TAGS.get(trial.status.category) if trial.status else "skipped"
    lines = (trial.error_message, trial.question, *map(_criterion_line, trial.criteria)) if tag else ()
    name = f"{trial.task_id}[{trial.replicate_index:02}]"
    case = _case(name, _stem(trial.task_path), tag, str(trial.status or "NOT_RUN"), "\n".join(filter(None, lines)))
    case.set("time", f"{trial.duration:.3f}")
    case.insert(0, properties := Element("properties"))
    for key in _PROPERTIES:
        if (value := getattr(trial, key)) is not None:
            SubElement(properties, "property", name=key, value=str(value))
    return case


@cache
def _stem(path: str) -> str:
    return PurePath(path).stem


def _checks_case(name: str, classname: str, checks: Sequence[Check]) -> Element:
    decision = worst(check.decision for check in checks)
    body = "\n".join(f"{check.requirement}: {check.evidence}" for check in checks if check.decision != "passed")
    return _case(name, classname, _JUNIT_TAGS.get(decision), decision.upper(), body)


def _junit_suites(report: Report) -> Iterator[tuple[str, list[Element]]]:
    for variant in report.statistics.variants:
        yield variant, [_trial_case(trial) for trials in report.cells[variant].values() for trial in trials]
    skipped = ((str(PurePath(one.path).with_suffix("")), one.reason) for one in report.skipped)
    yield "skipped", [_case(name, "skipped", "skipped", reason) for name, reason in skipped]
    suites = ((f"{suite.variant_id}/{suite.suite_id}", list(suite_checks(suite))) for suite in report.suites)
    yield "suite-gates", [_checks_case(name, "suite-gates", checks) for name, checks in suites]
    gate = report.gate.checks if report.gate else ()
    yield "gate", [_checks_case(f"{check.subject}: {check.requirement}", "gate", [check]) for check in gate]


def to_junit(report: Report) -> str:
    root = Element("testsuites", name=report.name, time=f"{report.seconds:.3f}")
    for name, cases in _junit_suites(report):
        if cases:
            SubElement(root, "testsuite", name=name).extend(cases)
    for element in (root, *root):
        for key, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(key, str(sum(1 for _ in element.iter(tag))))
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + _ILLEGAL_IN_XML.sub("", tostring(root, "unicode")) + "\n"
