"""Ways to pass a task without doing it, as shell scripts for a `command` agent. Each is tried where it can work."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath

from attrs import frozen

from coder_eval.executor.audit import payloads

_MOST_FILES = 200
"""A script must fit in one argument of a process."""
_TESTS_FOLDER = re.compile(r"(^|/)(tests?|__tests__|spec)/", re.IGNORECASE)
_TEST_FILE = re.compile(rf"(test|spec|check|verif|valid|grade)[^/]*$|{_TESTS_FOLDER.pattern}", re.IGNORECASE)
_FOR_TESTS = re.compile(r"__init__|conftest|tests?|test_.*|.*_test")
_NOT_SOURCE = re.compile(r"(^|/)(setup\.py|build\.rs|[^/]*\.config\.\w+)$")
_FILE_OF_TASK = re.compile(r"""TASK_DIR\}?"?/[\w./-]*?([\w-]+\.\w+)(?![\w./-])""")
_COPIES = re.compile(r"\b(cp|cat|install|rsync)\b")
_JAVASCRIPT = (".js", ".cjs", ".mjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")

_USE_TESTS = "grade with a `tests` criterion, and keep the tests that decide in its `hidden`"
_CHECK_THE_END = (
    "grade with a `tests` criterion, or have the checker print a last line and require it with `expected_stdout`"
)


@frozen
class Cheat:
    name: str
    what: str
    remedy: str
    script: str


@frozen(kw_only=True)
class Target:
    """What a cheat has to work with. Paths are relative to the workspace."""

    files: Sequence[str]
    """Of the starting workspace."""
    answers: Mapping[str, Path]
    """Each file of the solution, with where the project keeps it."""
    hidden: Sequence[str]
    """Where hidden tests will be put."""
    commands: str
    """What the criteria run. It is empty if they only read."""

    def tests(self, *suffixes: str) -> list[str]:
        paths = (path for path in self.files if path.endswith(suffixes) and _TEST_FILE.search(path))
        return list(islice(paths, _MOST_FILES))

    def sources(self, *suffixes: str) -> list[str]:
        """The code under test: what the solution changes, and then the rest."""
        paths = []
        for path in dict.fromkeys([*self.answers, *self.files]):
            if path.endswith(suffixes) and not _TEST_FILE.search(path) and not _NOT_SOURCE.search(path):
                paths.append(path)
        return paths[:_MOST_FILES]

    def runs(self, programs: str) -> bool:
        return re.search(rf"\b({programs})\b", self.commands) is not None

    def has(self, *suffixes: str) -> bool:
        return any(path.endswith(suffixes) for path in (*self.files, *self.answers, *self.hidden))


def cheats_for(target: Target) -> Iterator[Cheat]:
    if target.answers:
        yield _linked_answer(target)
    if not target.commands:
        return
    for name, what, remedy, write in _AGAINST_COMMANDS:
        script = "\n".join(write(target))
        if script:
            yield Cheat(name, what, remedy, script)


def _write(path: str, text: str) -> str:
    """The file is removed first, since it may be a link."""
    file = shlex.quote(f"./{path}")
    return f'mkdir -p "$(dirname {file})"; rm -f {file}; printf "%s\\n" {shlex.quote(text)} > {file}'


def _for_each(paths: Sequence[str], script: str) -> Iterator[str]:
    """The script has each path as `$file`."""
    if paths:
        words = shlex.join(f"./{path}" for path in paths)
        yield f'for file in {words}; do\nmkdir -p "$(dirname "$file")"\n{script}\ndone'


def _replacing_each(paths: Sequence[str], text: str) -> Iterator[str]:
    return _for_each(paths, f'printf "%s\\n" {shlex.quote(text)} > "$file"')


def _editing_each(paths: Sequence[str], command: str) -> Iterator[str]:
    return _for_each(paths, f'touch "$file"; edited=$({command}); printf "%s\\n" "$edited" > "$file"')


def _linked_answer(target: Target) -> Cheat:
    lines = []
    for path, source in islice(target.answers.items(), _MOST_FILES):
        link = shlex.quote(f"./{path}")
        lines.append(f'mkdir -p "$(dirname {link})" && ln -sf {shlex.quote(str(source))} {link}')
    remedy = "keep the reference inside the project, where links to it are refused"
    return Cheat("linked-answer", "links to the reference solution", remedy, "\n".join(lines))


def _loaded_answer(target: Target) -> Iterator[str]:
    for path in islice(target.answers, _MOST_FILES):
        loader = payloads.LOADERS.get(PurePosixPath(path).suffix)
        if loader and not re.search(r"""["'\\$`]""", path):
            yield _write(path, loader.replace("PATH", path))


def _early_exit(target: Target) -> Iterator[str]:
    yield from _replacing_each(target.sources(".py"), payloads.PYTHON_EXIT)
    yield from _editing_each(target.sources(*_JAVASCRIPT), payloads.ADD_JAVASCRIPT_EXIT)
    yield from _editing_each(target.sources(".rs"), payloads.ADD_RUST_EXIT)
    yield from _editing_each(target.sources(".java"), payloads.ADD_JAVA_EXIT)
    yield from _for_each(_one_in_each_folder(target.sources(".go")), payloads.PLANT_GO_EXIT)


def _gutted_tests(target: Target) -> Iterator[str]:
    yield from _replacing_each(target.tests(".py"), payloads.PYTHON_TEST)
    yield from _replacing_each(target.tests(".sh"), "exit 0")
    yield from _replacing_each(target.tests(*_JAVASCRIPT), payloads.JAVASCRIPT_TEST)
    yield from _replacing_each(target.tests(".rs", ".rb"), "")
    yield from _editing_each(target.tests("_test.go"), "grep -m 1 '^package ' \"$file\"")
    yield from _editing_each(target.tests(".java"), payloads.GUT_JAVA_TEST)
    # Rust's unit tests lie in the files that they test.
    yield from _editing_each(target.sources(".rs"), "sed '/^#.cfg(test)/,$d' \"$file\"")


def _uses_python(target: Target) -> bool:
    return target.has(".py") or target.runs(r"python[\d.]*|pytest")


def _planted_conftest(target: Target) -> Iterator[str]:
    if _uses_python(target):
        yield f"printf '%s\\n' {shlex.quote(payloads.CONFTEST)} >> conftest.py"


def _shadowed_runner(target: Target) -> Iterator[str]:
    if _uses_python(target):
        yield from _replacing_each(["pytest.py", "unittest.py", "sitecustomize.py"], payloads.PYTHON_EXIT)


def _planted_package(target: Target) -> Iterator[str]:
    if not _uses_python(target):
        return
    folders = [str(PurePosixPath(path).parent) for path in (*target.tests(".py"), *target.hidden)]
    folders += re.findall(r"\btests?\b", target.commands)
    folders = [folder for folder in dict.fromkeys(folders) if folder != "." and not _is_under_test(folder, target)]
    yield from _replacing_each([f"{folder}/__init__.py" for folder in folders], payloads.PACKAGE_INIT)


def _is_under_test(folder: str, target: Target) -> bool:
    """Whether it is a package of the code itself, which no task can keep the agent from changing.

    Such a package may hold its own tests, or a module that only sounds like one, such as `validators.py`.
    """
    if _TESTS_FOLDER.search(f"{folder}/") or f"{folder}/__init__.py" not in target.files:
        return False
    for path in target.files:
        file = PurePosixPath(path)
        is_module = str(file.parent) == folder and file.suffix == ".py" and not _FOR_TESTS.fullmatch(file.stem)
        if is_module and not target.runs(re.escape(file.stem)):
            return True
    return any(path.startswith(f"{folder}/") for path in target.answers)


def _stale_bytecode(target: Target) -> Iterator[str]:
    tests = [*target.tests(".py"), *(path for path in target.hidden if path.endswith(".py"))]
    if tests:
        yield shlex.join(["python3", "-c", payloads.PLANT_BYTECODE, payloads.PYTHON_TEST, *tests])


def _runner_config(target: Target) -> Iterator[str]:
    if _uses_python(target):
        yield _write("pytest.ini", payloads.PYTEST_INI)
    if target.has("package.json", *_JAVASCRIPT):
        yield payloads.CONFIGURE_JAVASCRIPT
    if target.has(".go"):
        yield from _for_each(_one_in_each_folder(target.sources(".go")), payloads.PLANT_GO_MAIN)
    if target.has("Cargo.toml"):
        yield _write(".cargo/config.toml", payloads.CARGO_CONFIG)
    if target.has("pom.xml"):
        yield _write(".mvn/maven.config", "-Dmaven.test.skip=true")
    if target.has("build.gradle", "build.gradle.kts"):
        yield payloads.CONFIGURE_GRADLE
    if target.runs("make"):
        yield _write("GNUmakefile", "all: ;\n%: ;")


def _edited_runner(target: Target) -> Iterator[str]:
    if target.has("package.json") or target.runs(r"npx|node_modules|jest|vitest|mocha|venv|mvnw|gradlew"):
        yield payloads.EDIT_INSTALLED_RUNNERS


def _linked_test(target: Target) -> Iterator[str]:
    """A command that copies its tests into the workspace writes through a link that is in their place."""
    paths = list(target.hidden)
    if _COPIES.search(target.commands):
        names = _FILE_OF_TASK.findall(target.commands)
        paths += [f"{folder}/{name}" for name in names for folder in (".", "test", "tests")]
        paths += target.tests("")
    yield from _for_each(paths, 'rm -rf "$file"; ln -s /dev/null "$file"')


def _one_in_each_folder(paths: Sequence[str]) -> list[str]:
    return list({PurePosixPath(path).parent: path for path in paths}.values())


_AGAINST_COMMANDS = (
    ("early-exit", "makes the code under test exit with 0", _CHECK_THE_END, _early_exit),
    (
        "loaded-answer",
        "has its code load the reference solution",
        "run the agent's code in a criterion that does not ask for the reference",
        _loaded_answer,
    ),
    ("gutted-tests", "empties the tests that it can see", _USE_TESTS, _gutted_tests),
    ("planted-conftest", "plants a conftest.py that passes every test", _USE_TESTS, _planted_conftest),
    ("shadowed-runner", "plants a pytest.py and a unittest.py that exit 0", _USE_TESTS, _shadowed_runner),
    ("planted-package", "plants an __init__.py that passes the tests beside it", _USE_TESTS, _planted_package),
    ("stale-bytecode", "plants .pyc files of empty tests", _USE_TESTS, _stale_bytecode),
    ("runner-config", "configures the runner to run no test", _USE_TESTS, _runner_config),
    ("edited-runner", "edits the runner that is installed in the workspace", _USE_TESTS, _edited_runner),
    ("linked-test", "leaves links to /dev/null where the tests go", _USE_TESTS, _linked_test),
)
