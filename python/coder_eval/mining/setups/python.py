"""Python: pip and pytest, whichever tool the project declares its dependencies for."""

import posixpath
import re
import shlex

from coder_eval.criteria.commands.tests.runners.python import Python
from coder_eval.mining.change import Change
from coder_eval.mining.repository import Tree
from coder_eval.mining.setups.base import Setup, Step, as_argument, inside, nearest_folder, relative, with_paths
from coder_eval.mining.setups.python_project import PythonProject, name_of

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_NOT_FOR_PLAIN_TESTS = ("conftest.py", "pytest.ini", "setup.py", "setup.cfg")
_REQUIREMENTS_FILE = re.compile(r"(tests?/)?((tests?|dev)[-_])?requirements([-_/](base|tests?|testing|dev))?\.txt")
_NEEDS_PYTEST = re.compile(r"pytest|def test\w*\((?!self\)|\))|^class Test\w*:|async def test", re.MULTILINE)
_NAMES_FILES = re.compile(r"^(-[rce]|--(requirement|constraint|editable)|\.)|file:")
_INCLUDES = re.compile(r"(?:-[rc]|--requirement|--constraint)[ =]*(\S+)")
_PLUGINS_TURNED_OFF = {"pytest-benchmark": "--benchmark-disable", "pytest-cov": "--no-cov"}
# The cache could keep a later release of the project itself, as a dependency of its test tools.
_PIP = "python -m pip install --quiet --no-cache-dir --disable-pip-version-check"
_ADD_SRC_TO_PATH = """echo "$PWD/src" >"$(python -c 'import site; print(site.getsitepackages()[0])')/src.pth\""""
_COMPILE_TRANSLATIONS = (
    """git ls-files '*/LC_MESSAGES/*.po' | while read -r po; do msgfmt -o "${po%.po}.mo" "$po"; done"""
)


def detect(change: Change) -> Setup:
    tests = [path for path in change.test_paths if Python.test_files.search(path) or path.endswith("tests.py")]
    root = _root_of(change.start, (tests or change.test_paths)[0])
    # The change's own tests may need a package that it adds.
    project = PythonProject(change.after, root)
    requirements = project.requirements
    # The code that the agent starts with may still import a package that the change drops.
    kept = set(map(name_of, requirements))
    requirements += [each for each in PythonProject(change.before, root).requirements if name_of(each) not in kept]
    steps = _install_files(change.start, root)
    if not (requirements or steps or root or project.local_packages or _needs_installing(change, tests)):
        return Setup(command=None, uses_python=True)

    names = set(map(name_of, requirements))
    if "pytest" not in names:
        requirements.append("pytest")
    steps.append(_install_listed(requirements, project, root))
    steps += _install_own_code(change.start, root, project.with_extras)
    if _has_uncompiled_translations(change.start):
        steps.append(Step(_COMPILE_TRANSLATIONS, is_needed=False))

    flags = [flag for plugin, flag in _PLUGINS_TURNED_OFF.items() if plugin in names]
    command = with_paths(" ".join(["python -m pytest", *flags]), relative(tests, root))
    return Setup(prepare=tuple(steps), command=inside(root, command), uses_python=True)


def _root_of(tree: Tree, test: str) -> str:
    """An application may have only a requirements file to mark its folder. One among the tests marks nothing."""
    root = nearest_folder(tree, test, _MANIFESTS) or ""
    if PythonProject(tree, root).is_package:
        return root
    tests_folder = re.sub(r"((^|/)tests?)/.*", r"\1", test)
    application = nearest_folder(tree, tests_folder, ["requirements.txt"]) or ""
    return max(root, application, key=len)


def _install_files(tree: Tree, root: str) -> list[Step]:
    """Each file has its own command, since pip wants hashes of all that it installs at once, or of none."""
    names = [name for name in relative(sorted(tree.paths), root) if _REQUIREMENTS_FILE.fullmatch(name)]
    if not names:
        return []
    command = inside(root, " && ".join(f"{_PIP} -r {as_argument(name)}" for name in names))
    paths = tuple(posixpath.join(root, name) for name in names)
    if any(_reads_other_files(tree, path, paths) for path in paths):
        return [Step(command)]
    return [Step(command, inputs=paths)]


def _reads_other_files(tree: Tree, path: str, known: tuple[str, ...]) -> bool:
    for line in tree.text(path).splitlines():
        included = _INCLUDES.match(line)
        if included and posixpath.normpath(posixpath.join(posixpath.dirname(path), included[1])) in known:
            continue
        if _NAMES_FILES.search(line):
            return True
    return False


def _install_listed(requirements: list[str], project: PythonProject, root: str) -> Step:
    pinned = list(map(project.pinned, requirements))
    command = f"{_PIP} {shlex.join(pinned)}"
    if pinned != requirements:
        # A locked release may be too old to install on this Python.
        command += f" || {_PIP} {shlex.join(requirements)}"
    if any(map(_NAMES_FILES.search, requirements)):
        return Step(inside(root, command))
    return Step(command, inputs=())


def _install_own_code(tree: Tree, root: str, with_extras: str) -> list[Step]:
    """An application may have a manifest and yet be no package. Its tests then import it from its folder or `src`."""
    project = PythonProject(tree, root)
    install = _PIP
    commands = []
    if project.local_packages:
        # All dependencies are installed already. Otherwise pip would copy a package that Poetry names by its path.
        install += " --no-deps"
        editable = [f"-e {as_argument(f'{folder}/')}" for folder in project.local_packages]
        commands.append(" ".join([install, *editable]))
    ways = []
    if project.is_package:
        ways.append(f"{install} -e {shlex.quote(with_extras)}")
    if any(path.endswith(".py") for path in relative(tree.paths, posixpath.join(root, "src"))):
        ways.append(_ADD_SRC_TO_PATH)
    if ways:
        commands.append(" || ".join(ways))
    return [Step(inside(root, command), is_needed=False) for command in commands]


def _has_uncompiled_translations(tree: Tree) -> bool:
    """gettext reads only compiled catalogues, which projects make when they release and keep out of git."""
    catalogues = [path for path in tree.paths if path.endswith(".po") and "/LC_MESSAGES/" in path]
    return bool(catalogues) and not any(path.endswith(".mo") for path in tree.paths)


def _needs_installing(change: Change, tests: list[str]) -> bool:
    """Plain tests of a project with no dependencies need neither pytest nor the network."""
    if not tests or change.deleted_tests or len(tests) < len(change.tests):
        return True
    for path in change.after.paths:
        if path.startswith("src/") or posixpath.basename(path) in _NOT_FOR_PLAIN_TESTS:
            return True
    return any(_NEEDS_PYTEST.search(change.after.text(path)) for path in (*tests, "pyproject.toml"))
