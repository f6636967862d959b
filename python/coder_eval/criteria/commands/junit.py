"""The tests in a JUnit XML report."""

import fnmatch
import re
from xml.etree import ElementTree

from attrs import frozen

from coder_eval.criteria.workspace import Unreadable

_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "was skipped"}


@frozen
class Case:
    name: str
    """With its class and module."""
    problem: str | None
    """None if it passed."""


def cases(report: bytes) -> list[Case]:
    try:
        root = ElementTree.fromstring(report)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise Unreadable(f"the test report is not XML: {error}") from None
    return [_case(element) for element in root.iter("testcase")]


def _case(element: ElementTree.Element) -> Case:
    name = ".".join(filter(None, (element.get("classname"), element.get("name"))))
    for child in element:
        if child.tag in _OUTCOMES:
            message = child.get("message", "").strip().partition("\n")[0][:200]
            return Case(name, f"{name} {_OUTCOMES[child.tag]}" + (f" ({message})" if message else ""))
    not_run = element.get("status") in ("notrun", "disabled", "skipped")
    return Case(name, f"{name} was skipped" if not_run else None)


def _dotted(name: str) -> str:
    return re.sub(r"\.py(?=::|$)|::|/", lambda found: "" if found[0] == ".py" else ".", name)


class Report:
    """Finds tests by the end of their name. `::`, `/` and `.` are alike, and parameters may be left off."""

    def __init__(self, found: list[Case]) -> None:
        self._by_name: dict[str, list[Case]] = {}
        for case in found:
            full = _dotted(case.name)
            for spelling in {full, full.partition("[")[0]}:
                stem = spelling.partition("[")[0][:1000]
                for start in (0, *(dot.end() for dot in re.finditer(r"\.", stem))):
                    self._by_name.setdefault(spelling[start:], []).append(case)

    def complaint(self, wanted: str) -> str | None:
        """None if the name, in which `*` is a wildcard, has tests and they all passed."""
        name = _dotted(wanted)
        names = fnmatch.filter(self._by_name, re.sub(r"([\[?])", r"[\1]", name)) if "*" in name else [name]
        found = [case for each in names for case in self._by_name.get(each, ())]
        return next((case.problem for case in found if case.problem), None) if found else f"{wanted} did not run"
