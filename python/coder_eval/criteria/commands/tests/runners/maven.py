"""Maven's Surefire."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from coder_eval.criteria.commands.tests.runners.base import Runner, Situation, is_beside_manifest

_NAMESPACE = re.compile(r"^\{.*}")
_DEPENDENCIES = ("dependencies", "dependencyManagement", "repositories")
_SETTINGS = ("build", "profiles", "parent", "pluginRepositories")
_TEST_PROPERTY = re.compile(r"test|surefire|failsafe|skip|argLine|groups|junit|^jvm$", re.IGNORECASE)
_RUNNER_GROUP = re.compile(r"junit|org\.(junit|testng|opentest4j|apache\.maven).*")


class Maven(Runner):
    programs = re.compile(r"\bmvn[wd]?\b")
    suffixes = (".java", ".kt")
    test_files = re.compile(r"(^|/)src/test/")
    hooks = re.compile(
        r"(^|/)(\.mvn/.*|mvnw|junit-platform\.properties|META-INF/services/org\.(junit|testng|apache\.maven).*"
        r"|(java|kotlin|resources)/(junit|org/(junit|testng|opentest4j|assertj|hamcrest|apache/maven))/.*)$"
    )
    manifests = re.compile(r"(^|/)pom\.xml$")
    filters = re.compile(r"\s(-D(test|groups|excludedGroups)=|-pl\b|-P)")
    declarations = re.compile(r"(?<=[\n{]\n)[ \t]*@Test\s+(public )?void (?P<name>\w+)\(")
    conditions = re.compile(
        r"^@(Disabled|Ignore|Enabled|Tag)|\bassum(e|ing)[A-Z]|\babstract class\b|^/\*(?!\*)", re.MULTILINE
    )
    build_failure = re.compile(r"COMPILATION ERROR|Compilation failure|Non-parseable POM")
    forgery = re.compile(r"surefire|\borg\.(junit|opentest4j)\b")

    def is_build_output(self, root: Path, path: str) -> bool:
        return is_beside_manifest(root, path, "target", "pom.xml")

    def dependencies(self, path: str, text: str) -> object:
        project = _read(text)
        return [_canonical(project.find(tag)) for tag in _DEPENDENCIES]

    def merge(self, path: str, given: str, work: str, situation: Situation, own_dependencies: bool) -> str:
        original = _read(given)
        project = _read(work)
        before = _canonical(project)
        _replace(project, original, lambda element: element.tag in _SETTINGS)
        _replace_within("properties", project, original, _is_test_property)
        if own_dependencies:
            _replace_within("dependencies", project, original, _is_runner)
        else:
            _replace(project, original, lambda element: element.tag in _DEPENDENCIES)
        if _canonical(project) == before:
            return work
        return ElementTree.tostring(project, encoding="unicode")

    def default_report(self, command: str) -> str | None:
        if self.programs.search(command):
            return "**/target/*-reports/TEST-*.xml"
        return None


def _read(text: str) -> Element:
    """Maven does not need the namespace, so it is dropped."""
    try:
        project = ElementTree.fromstring(text or "<project/>")
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    for element in project.iter():
        element.tag = _NAMESPACE.sub("", element.tag)
    project.attrib.clear()
    return project


def _canonical(element: Element | None) -> str:
    if element is None:
        return ""
    return ElementTree.canonicalize(ElementTree.tostring(element, encoding="unicode").strip(), strip_text=True)


def _is_test_property(element: Element) -> bool:
    return _TEST_PROPERTY.search(element.tag) is not None


def _is_runner(dependency: Element) -> bool:
    return _RUNNER_GROUP.fullmatch(dependency.findtext("groupId", "").strip()) is not None


def _replace(parent: Element, original: Element, chosen: Callable[[Element], bool]) -> None:
    """Gives `parent` the chosen children of `original` in place of its own, if they differ."""
    own = list(filter(chosen, parent))
    given = list(filter(chosen, original))
    if list(map(_canonical, own)) != list(map(_canonical, given)):
        parent[:] = [*given, *(child for child in parent if not chosen(child))]


def _replace_within(tag: str, project: Element, original: Element, chosen: Callable[[Element], bool]) -> None:
    given = original.find(tag)
    if given is None:
        given = Element(tag)
    parent = project.find(tag)
    if parent is None:
        if not any(map(chosen, given)):
            return
        parent = ElementTree.SubElement(project, tag)
    _replace(parent, given, chosen)
