"""Maven's projects."""

import re
import shlex
from collections.abc import Iterable

from coder_eval.criteria.commands.tests.runners.maven import Maven
from coder_eval.mining.change import Change, Unsuitable
from coder_eval.mining.setups.base import Setup, Step, inside, nearest_folder, relative

_TEST_CLASS = re.compile(r"(?:^|/)src/test/.*/(Test\w*|\w*Tests?|\w*TestCase)\.(?:java|kt)$")
# Java takes the home folder from the list of users, and not from HOME.
_MAVEN = 'mvn --batch-mode -Dmaven.repo.local="$HOME/.m2/repository"'


def detect(change: Change) -> Setup:
    module = nearest_folder(change.start, change.test_paths[0], ["pom.xml"])
    if module is None:
        raise Unsuitable("it has no pom.xml; give --prepare and --test")
    root = module
    while (parent := nearest_folder(change.start, root, ["pom.xml"])) is not None:
        root = parent

    # Surefire fetches its part for JUnit or TestNG only when a test runs, and modules may differ in which they use.
    paths = sorted(change.start.paths)
    existing = _classes(relative(paths, module)) or _classes(relative(paths, root))
    warm_up = f"{_MAVEN} --quiet test -Dmaven.test.failure.ignore {_only(existing[:1])}"
    command = f"{_MAVEN} --offline test {_only(_classes(change.test_paths))}"
    # With no sources, a build only fetches the plugins and the dependencies.
    settings = tuple(path for path in paths if Maven.manifests.search(path) or ".mvn/" in path)
    fetch = Step(inside(root, f"{_MAVEN} --quiet test"), is_needed=False, inputs=settings)
    steps = (fetch, Step(inside(root, warm_up.strip())))
    return Setup(prepare=steps, command=inside(root, command.strip()), programs=("mvn",))


def _classes(paths: Iterable[str]) -> list[str]:
    matches = filter(None, map(_TEST_CLASS.search, paths))
    return [match[1] for match in matches if not match[1].startswith(("Abstract", "Base", "TestUtil"))]


def _only(classes: list[str]) -> str:
    """The flags that run these classes, in whichever modules have them."""
    if not classes:
        return ""
    lenient = ["-DfailIfNoTests=false", "-Dsurefire.failIfNoSpecifiedTests=false"]
    return shlex.join([f"-Dtest={','.join(classes)}", *lenient])
