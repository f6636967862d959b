"""Python: pip and pytest, whichever tool the project declares its dependencies for."""

import configparser
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator
from typing import Any

from coder_eval.criteria.commands.tests.runners.base import value_at
from coder_eval.criteria.commands.tests.runners.python import Python
from coder_eval.mining.change import Change
from coder_eval.mining.repository import Tree
from coder_eval.mining.setups.base import (
    Setup,
    Step,
    as_argument,
    inside,
    nearest_folder,
    present,
    relative,
    with_paths,
)

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_TEST_GROUPS = ("test", "tests", "testing")
_REQUIREMENTS_FILE = re.compile(
    r"(tests?/)?((tests?|dev)[-_])?requirements([-_/](base|tests?|testing|dev))?\.txt",
)
_OTHER_TOOLS = re.compile(
    r"(sphinx|mkdocs|flake8|types-|hatch|tox|jupyter).*|furo|ruff|black|isort|mypy|pyright|pylint|pre-commit"
    r"|build|twine|nox|ipython|coveralls|codecov"
)
_NEEDS_PYTEST = re.compile(r"pytest|def test\w*\((?!self\)|\))|^class Test\w*:|async def test", re.MULTILINE)
_NAMES_FILES = re.compile(r"^(-[rce]|--(requirement|constraint|editable)|\.)|file:", re.MULTILINE)
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_PIP = "python -m pip install --quiet --disable-pip-version-check"
_COMPILE_TRANSLATIONS = (
    """git ls-files '*/LC_MESSAGES/*.po' | while read -r po; do msgfmt -o "${po%.po}.mo" "$po"; done"""
)


def detect(change: Change) -> Setup:
    tests = [path for path in change.test_paths if Python.test_files.search(path) or path.endswith("tests.py")]
    root = nearest_folder(change.start, (tests or change.test_paths)[0], _MANIFESTS) or ""
    # The change's own tests may need a package that it adds.
    project = _Project(change.after, root)
    requirements = project.requirements()
    # The code that the agent starts with may still import a package that the change drops.
    kept = set(map(_name_of, requirements))
    requirements += [each for each in _Project(change.before, root).requirements() if _name_of(each) not in kept]
    files = [path for path in relative(sorted(change.start.paths), root) if _REQUIREMENTS_FILE.fullmatch(path)]
    if not (requirements or files or root or _needs_installing(change, tests)):
        return Setup(command=None, uses_python=True)

    if "pytest" not in map(_name_of, requirements):
        requirements.append("pytest")
    arguments = [shlex.quote(project.pinned(each)) for each in requirements]
    arguments += [f"-r {as_argument(path)}" for path in files]
    inputs = present(change.start, root, [*files, "pyproject.toml"] if root else files)
    texts = [*requirements, *(change.start.text(posixpath.join(root, path)) for path in files)]
    reads_more = any(map(_NAMES_FILES.search, texts)) or (root and not inputs)
    steps = [Step(inside(root, " ".join([_PIP, *arguments])), inputs=None if reads_more else inputs)]
    if _Project(change.start, root).is_package:
        # An application may have a manifest and yet be no package. Its tests then import it from its folder.
        steps.append(Step(inside(root, f"{_PIP} -e {shlex.quote(project.with_extras)}"), is_needed=False))
    if _has_uncompiled_translations(change.start):
        steps.append(Step(_COMPILE_TRANSLATIONS, is_needed=False))

    command = "python -m pytest"
    if "pytest-benchmark" in map(_name_of, requirements):
        command += " --benchmark-disable"
    command = with_paths(command, relative(tests, root))
    return Setup(prepare=tuple(steps), command=inside(root, command), uses_python=True)


def _has_uncompiled_translations(tree: Tree) -> bool:
    """gettext reads only compiled catalogues, which projects make when they release and keep out of git."""
    catalogues = [path for path in tree.paths if path.endswith(".po") and "/LC_MESSAGES/" in path]
    return bool(catalogues) and not any(path.endswith(".mo") for path in tree.paths)


def _needs_installing(change: Change, tests: list[str]) -> bool:
    """Plain tests of a project with no dependencies need neither pytest nor the network."""
    if not tests or change.deleted_tests or len(tests) < len(change.tests):
        return True
    for path in change.after.paths:
        if path.startswith("src/") or posixpath.basename(path) in (
            "conftest.py",
            "pytest.ini",
            "setup.py",
            "setup.cfg",
        ):
            return True
    return any(_NEEDS_PYTEST.search(change.after.text(path)) for path in (*tests, "pyproject.toml"))


def _name_of(requirement: str) -> str:
    name = _NAME.match(requirement)
    return re.sub(r"[-_.]+", "-", name[0].lower()) if name else ""


class _Project:
    def __init__(self, tree: Tree, root: str) -> None:
        self._tree = tree
        self._root = root
        self._pyproject = self._toml("pyproject.toml")
        self._locked = self._toml("uv.lock") or self._toml("poetry.lock") or self._toml("pdm.lock")

    @property
    def is_package(self) -> bool:
        return bool(self._text("setup.py")) or "project" in self._pyproject or "build-system" in self._pyproject

    @property
    def with_extras(self) -> str:
        """Only pip can read the extras of a `setup.py`."""
        text = self._text("setup.py") + self._text("setup.cfg")
        extras = [name for name in _TEST_GROUPS if re.search(rf"""["']{name}["']\s*:|(?m:^{name}\s*=)""", text)]
        return f".[{','.join(extras)}]" if extras else "."

    def requirements(self) -> list[str]:
        """What the code and its tests import, without the tools for linting, documents and releases."""
        for_tests = [each for name in _TEST_GROUPS for each in self._group(name, set())]
        for_tests = for_tests or [*self._group("dev", set()), *self._tox_requirements()]
        listed = [*self._list("project", "dependencies"), *self._poetry("dependencies")]
        listed += [each for each in for_tests if not _OTHER_TOOLS.fullmatch(_name_of(each))]
        # The project's own release would hold the answer.
        own_name = _name_of(str(value_at(self._pyproject, ("project", "name")) or ""))
        return [each for each in dict.fromkeys(listed) if _name_of(each) not in ("", "python", own_name)]

    def pinned(self, requirement: str) -> str:
        """The version in the lock file, where it has just one."""
        name = _name_of(requirement)
        packages = self._locked.get("package", ())
        versions = [each.get("version") for each in packages if _name_of(each.get("name", "")) == name]
        plain = re.fullmatch(r"([\w.-]+(?:\[.*])?)[^;@]*(;.*)?", requirement)
        if len(versions) != 1 or not versions[0] or not plain:
            return requirement
        return f"{plain[1]}=={versions[0]}{plain[2] or ''}"

    def _group(self, name: str, seen: set[str]) -> Iterator[str]:
        if name in seen:
            return
        seen.add(name)
        yield from self._list("project", "optional-dependencies", name)
        yield from self._poetry("group", name, "dependencies")
        yield from self._poetry(f"{name}-dependencies")
        yield from self._list("tool", "uv", f"{name}-dependencies")
        yield from self._list("tool", "hatch", "envs", name, "dependencies")
        for entry in value_at(self._pyproject, ("dependency-groups", name)) or ():
            if isinstance(entry, dict):
                yield from self._group(str(entry.get("include-group")), seen)
            else:
                yield str(entry)

    def _list(self, *keys: str) -> list[str]:
        listed = value_at(self._pyproject, keys)
        return list(map(str, listed)) if isinstance(listed, list) else []

    def _poetry(self, *keys: str) -> list[str]:
        """Only the names, since pip cannot read Poetry's ranges and the lock file has the versions."""
        table = value_at(self._pyproject, ("tool", "poetry", *keys))
        return list(table) if isinstance(table, dict) else []

    def _tox_requirements(self) -> list[str]:
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#",))
        try:
            parser.read_string(self._text("tox.ini"))
        except configparser.Error:
            return []
        lines = parser.get("testenv", "deps", fallback="").splitlines()
        return [line for line in lines if re.fullmatch(r"\w[^:{]*", line)]

    def _text(self, name: str) -> str:
        return self._tree.text(posixpath.join(self._root, name))

    def _toml(self, name: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self._text(name))
        except tomllib.TOMLDecodeError:
            return {}
