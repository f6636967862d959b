"""What a Python project depends on, in pip's terms, whichever tool it declares that for."""

import configparser
import posixpath
import re
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cached_property
from typing import Any

from coder_eval.criteria.commands.tests.runners.base import value_at
from coder_eval.mining.change import PYTHON_LOCK_FILES, is_test
from coder_eval.mining.repository import Tree
from coder_eval.mining.setups.base import nearest_folder, seen_from

_PYPROJECT = "pyproject.toml"
_TEST_GROUPS = ("test", "tests", "testing")
_OTHER_TOOLS = re.compile(
    r"(sphinx|mkdocs|flake8|types-|hatch|tox|jupyter).*|furo|ruff|black|isort|mypy|pyright|pylint|pre-commit"
    r"|build|twine|nox|ipython|coveralls|codecov"
)
_REQUIREMENT = re.compile(r"(?P<name>[A-Za-z0-9][\w.-]*) *(?P<extras>\[[^]]*])?(?P<version>[^;]*)(?P<marker>;.*)?")
_OLD_PYTEST = re.compile(r"pytest==[1-6]\.")
_POETRY_BOUND = re.compile(r"([<>=!]=|[<>^~]|) *(\d+(?:\.\d+)?)[\d.*]*")
_POETRY_OPERATORS = {"^": ">=", "~": "==", "": "=="}


def name_of(requirement: str) -> str:
    parts = _REQUIREMENT.match(requirement)
    if not parts:
        return ""
    return re.sub(r"[-_.]+", "-", parts["name"].lower())


class PythonProject:
    def __init__(self, tree: Tree, root: str) -> None:
        self._tree = tree
        self._root = root
        self._pyproject = self._toml(_PYPROJECT)

    @property
    def name(self) -> str:
        name = self._at("project", "name") or self._at("tool", "poetry", "name")
        return name_of(str(name or ""))

    @property
    def is_package(self) -> bool:
        return bool(self._text("setup.py")) or "project" in self._pyproject or "build-system" in self._pyproject

    @property
    def with_extras(self) -> str:
        """Only pip can read the extras of a `setup.py`."""
        text = self._text("setup.py") + self._text("setup.cfg")
        extras = [name for name in _TEST_GROUPS if re.search(rf"""["']{name}["']\s*:|(?m:^{name}\s*=)""", text)]
        if not extras:
            return "."
        return f".[{','.join(extras)}]"

    @property
    def requirements(self) -> list[str]:
        """What the code and its tests need from a registry. A release of its own packages would hold the answer."""
        own_names = {"", "python", *self._folders}
        return [each for each in self._needed if name_of(each) not in own_names]

    @property
    def local_packages(self) -> list[str]:
        """The folders of the repository's other packages that it needs, relative to its own."""
        folders = {self._folders[name] for name in map(name_of, self._needed) if name in self._folders}
        return [seen_from(self._root, folder) for folder in sorted(folders - {self._root})]

    def pinned(self, requirement: str) -> str:
        """The version in the lock file, where it has just one. A pytest before 7 breaks on a later Python."""
        parts = _REQUIREMENT.fullmatch(requirement)
        versions = [version for name, version in self._locked if name == name_of(requirement)]
        if not parts or "@" in parts["version"] or len(versions) != 1:
            return requirement
        pinned = f"{parts['name']}{parts['extras'] or ''}=={versions[0]}{parts['marker'] or ''}"
        if _OLD_PYTEST.match(pinned):
            return requirement
        return pinned

    @cached_property
    def _needed(self) -> list[str]:
        """What it declares, and what the repository's own packages among those need in turn."""
        for_tests = self._for_tests() or self._workspace._for_tests()
        needed = [*self._dependencies(), *for_tests, *self._members()]
        found: dict[str, None] = {}
        for requirement in needed:
            if requirement in found:
                continue
            found[requirement] = None
            folder = self._folders.get(name_of(requirement))
            if folder is not None:
                needed += PythonProject(self._tree, folder)._dependencies_for(requirement)
        return list(found)

    @cached_property
    def _folders(self) -> dict[str, str]:
        """The folder of each package in the repository, by the package's name."""
        folders = {}
        for path in sorted(self._tree.paths):
            folder, file_name = posixpath.split(path)
            if file_name == _PYPROJECT and not is_test(path):
                folders[PythonProject(self._tree, folder).name] = folder
        folders[self.name] = self._root
        folders.pop("", None)
        return folders

    @cached_property
    def _workspace(self) -> "PythonProject":
        """The project that has the lock file, which in a workspace lies above its members."""
        top = nearest_folder(self._tree, posixpath.join(self._root, _PYPROJECT), PYTHON_LOCK_FILES)
        if top is None:
            return self
        return PythonProject(self._tree, top)

    @cached_property
    def _locked(self) -> list[tuple[str, str]]:
        """The name and the version of each package in the lock file."""
        lock = next(filter(None, map(self._workspace._toml, PYTHON_LOCK_FILES)), {})
        packages = [each for each in lock.get("package", ()) if each.get("version")]
        return [(name_of(each.get("name", "")), each["version"]) for each in packages]

    def _members(self) -> list[str]:
        """The names of the packages in its uv workspace, all of which its own tests may import."""
        patterns = [posixpath.join(self._root, each) for each in self._list("tool", "uv", "workspace", "members")]
        return [name for name, folder in self._folders.items() if any(fnmatch(folder, each) for each in patterns)]

    def _dependencies(self) -> list[str]:
        return [*self._list("project", "dependencies"), *self._poetry("dependencies")]

    def _dependencies_for(self, requirement: str) -> list[str]:
        """What a requirement that names this project brings with it."""
        dependencies = self._dependencies()
        extras = requirement.partition("[")[2].partition("]")[0]
        for extra in re.findall(r"[\w.-]+", extras):
            dependencies += _without_other_tools(self._list("project", "optional-dependencies", extra))
        return dependencies

    def _for_tests(self) -> list[str]:
        listed = [each for name in _TEST_GROUPS for each in self._group(name, set())]
        listed = listed or [*self._group("dev", set()), *self._tox_requirements()]
        return _without_other_tools(listed)

    def _group(self, name: str, seen: set[str]) -> Iterator[str]:
        if name in seen:
            return
        seen.add(name)
        yield from self._list("project", "optional-dependencies", name)
        yield from self._poetry("group", name, "dependencies")
        yield from self._poetry(f"{name}-dependencies")
        yield from self._list("tool", "uv", f"{name}-dependencies")
        yield from self._list("tool", "pdm", "dev-dependencies", name)
        yield from self._list("tool", "hatch", "envs", name, "dependencies")
        for entry in self._at("dependency-groups", name) or ():
            if isinstance(entry, dict):
                yield from self._group(str(entry.get("include-group")), seen)
            else:
                yield str(entry)

    def _poetry(self, *keys: str) -> Iterator[str]:
        table = self._at("tool", "poetry", *keys)
        if not isinstance(table, dict):
            return
        for name, value in table.items():
            alternatives = value if isinstance(value, list) else [value]
            for each in alternatives:
                yield _from_poetry(name, each) if isinstance(each, dict) else name

    def _tox_requirements(self) -> list[str]:
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#",))
        try:
            parser.read_string(self._text("tox.ini"))
        except configparser.Error:
            return []
        lines = parser.get("testenv", "deps", fallback="").splitlines()
        return [line for line in lines if re.fullmatch(r"\w[^:{]*", line)]

    def _at(self, *keys: str) -> Any:
        return value_at(self._pyproject, keys)

    def _list(self, *keys: str) -> list[str]:
        listed = self._at(*keys)
        if not isinstance(listed, list):
            return []
        return list(map(str, listed))

    def _text(self, name: str) -> str:
        return self._tree.text(posixpath.join(self._root, name))

    def _toml(self, name: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self._text(name))
        except tomllib.TOMLDecodeError:
            return {}


def _without_other_tools(requirements: list[str]) -> list[str]:
    """Leaves out the tools for linting, documents and releases."""
    return [each for each in requirements if not _OTHER_TOOLS.fullmatch(name_of(each))]


def _from_poetry(name: str, keys: dict[str, Any]) -> str:
    """It has no version, since pip cannot read Poetry's ranges and the lock file has the versions."""
    requirement = name
    if keys.get("extras"):
        requirement += f"[{','.join(keys['extras'])}]"
    if "git" in keys:
        revision = keys.get("rev") or keys.get("tag") or keys.get("branch") or "HEAD"
        requirement += f" @ git+{keys['git']}@{revision}"

    conditions = []
    if "markers" in keys:
        conditions.append(f"({keys['markers']})")
    if "platform" in keys:
        conditions.append(f'sys_platform == "{keys["platform"]}"')
    for operator, version in _POETRY_BOUND.findall(keys.get("python", "")):
        conditions.append(f'python_version {_POETRY_OPERATORS.get(operator, operator)} "{version}"')
    if conditions:
        requirement += f" ; {' and '.join(conditions)}"
    return requirement
