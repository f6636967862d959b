"""Cargo's packages, whose tests lie in `tests/` or at the end of source files."""

import posixpath
import re
import shlex
import tomllib
from typing import Any

from coder_eval.mining.change import Change, Unsuitable
from coder_eval.mining.repository import Tree
from coder_eval.mining.setups.base import Setup, Step, as_argument, inside, nearest_folder, present, relative

_FOLDER = "hidden-tests"
PLACE_TESTS = f"{_FOLDER}/place.sh"
_SCRIPT = """\
# Gives each source file its hidden test module. The file's own tests are switched off, and no line of it is lost.
# What is declared for tests in one line, such as an import, stays on.
for file in {files}; do
  [ -f "$file" ] || continue
  code=$(sed '/^#\\[cfg(test)]/{{ /;/b
    $!N; /;[[:space:]]*$/!s/cfg(test)/cfg(any())/; }}' "$file")
  printf '%s\\n' "$code" | cat - "{folder}/$file.txt" >"$file"
done
"""
# Each release of Rust warns of more, which would fail commits that were sound in their day.
_DENIES_LINTS = r'(deny|forbid)\(|= *"(deny|forbid)"'
_ALLOW_LINTS = (
    """mkdir -p "$HOME/.cargo" && echo 'build.rustflags = ["--cap-lints=warn"]' >>"$HOME/.cargo/config.toml\""""
)
_BUILD_AROUND_STUBS = (
    'set -- {files}; for file; do mkdir -p "$(dirname "$file")"; echo "fn main() {{}}" >"$file"; done; '
    '{build}; cargo clean --package {name}; rm -f "$@"'
)
_BUILD_INPUTS = ("Cargo.toml", "Cargo.lock", ".cargo/config.toml", "rust-toolchain", "rust-toolchain.toml")
_TARGET_FOLDERS = {"bin": "src/bin", "test": "tests", "bench": "benches", "example": "examples"}
_CONDITION = re.compile(r"#!?\[cfg\(.*")
_NEEDS_NIGHTLY = re.compile(r"nightly|unstable")
_TARGET = re.compile(r"tests/([^/]+)\.rs|tests/([^/]+)/.*")


def detect(change: Change) -> Setup:
    tests = [path for path in change.test_paths if path.endswith(".rs")] or change.test_paths
    root = nearest_folder(change.start, tests[0], ["Cargo.toml"])
    if root is None:
        raise Unsuitable("it has no Cargo.toml; give --prepare and --test")
    tree = change.start
    features = _features(change, root, tests)
    steps = []
    if tree.repository.matching_lines(tree.commit, _DENIES_LINTS, ""):
        steps.append(Step(_ALLOW_LINTS, inputs=()))
    build = shlex.join(["cargo", "test", "--no-run", *features])
    steps += _shared_build(tree, root, build)
    steps += [Step(inside(root, _fetch(change, root))), Step(inside(root, build), is_needed=False)]
    command = shlex.join(["cargo", "test", "--offline", *features, *_targets(change, root, relative(tests, root))])
    return Setup(prepare=tuple(steps), command=inside(root, command), programs=("cargo",))


def _manifest(tree: Tree, root: str) -> dict[str, Any]:
    try:
        return tomllib.loads(tree.text(posixpath.join(root, "Cargo.toml")))
    except tomllib.TOMLDecodeError:
        return {}


def _fetch(change: Change, root: str) -> str:
    """An old commit may need a release that has been withdrawn. If only other tests use it, it can go."""
    used_here = re.compile(r"src/|tests/[^/]+/")
    unused = []
    for name in _manifest(change.start, root).get("dev-dependencies", ()):
        users = change.repository.files_with_word(change.after.commit, name.replace("-", "_"))
        if set(users).isdisjoint(change.test_paths) and not any(map(used_here.match, relative(users, root))):
            unused.append(name)
    if not unused:
        return "cargo fetch"
    return f"{{ cargo fetch || {{ cargo remove --dev {shlex.join(unused)} && cargo fetch; }}; }}"


def _features(change: Change, root: str, tests: list[str]) -> list[str]:
    """The flag that turns on the features without which some of these tests are not compiled."""
    manifest = _manifest(change.after, root)
    names = set()
    for path in tests:
        for condition in _CONDITION.findall(change.test_texts(path)[1]):
            names.update(re.findall(r'(?<!not\()\bfeature *= *"([\w-]+)"', condition))
    for target in manifest.get("test", ()):
        if any(f"tests/{target.get('name')}" in path for path in tests):
            names.update(target.get("required-features", ()))
    known = {*manifest.get("features", ()), *manifest.get("dependencies", ())}
    wanted = sorted(name for name in names & known if not _NEEDS_NIGHTLY.search(name))
    if not wanted:
        return []
    return [f"--features={','.join(wanted)}"]


def _shared_build(tree: Tree, root: str, build: str) -> list[Step]:
    """Builds the dependencies of a lone package around empty sources, once for all commits with its manifest."""
    manifest = _manifest(tree, root)
    name = manifest.get("package", {}).get("name")
    has_dependencies = manifest.get("dependencies") or manifest.get("dev-dependencies")
    if root or not name or not has_dependencies or "workspace" in manifest:
        return []
    # Cargo refuses a manifest that declares a target whose file is missing.
    sources = [manifest.get("lib", {}).get("path", "src/lib.rs")]
    for kind, folder in _TARGET_FOLDERS.items():
        sources += [target.get("path", f"{folder}/{target.get('name')}.rs") for target in manifest.get(kind, ())]
    if isinstance(manifest["package"].get("build"), str):
        sources.append(manifest["package"]["build"])
    script = _BUILD_AROUND_STUBS.format(files=" ".join(map(as_argument, sources)), build=build, name=shlex.quote(name))
    return [Step(script, is_needed=False, inputs=present(tree, root, _BUILD_INPUTS))]


def _targets(change: Change, root: str, tests: list[str]) -> list[str]:
    """The flags that pick the test programs of these files."""
    if "test" in _manifest(change.after, root):
        return ["--tests"]
    files = relative(change.after.paths, root)
    is_only_library = "src/lib.rs" in files and not any(path.startswith(("src/main.rs", "src/bin/")) for path in files)
    flags = []
    for path in tests:
        target = _TARGET.fullmatch(path)
        if path.startswith("src/") and is_only_library:
            flags.append("--lib")
        elif not target:
            return ["--tests"]
        elif target[1] or f"tests/{target[2]}/main.rs" in files:
            flags.append(f"--test={target[1] or target[2]}")
    return list(dict.fromkeys(flags)) or ["--tests"]


def inline_test_files(change: Change) -> dict[str, str]:
    """A hidden file replaces a whole file, so tests within the agent's own files are put there by a script."""
    files = {f"{_FOLDER}/{path}.txt": module for path, module in change.inline_tests.items()}
    files[PLACE_TESTS] = _SCRIPT.format(files=" ".join(map(as_argument, change.inline_tests)), folder=_FOLDER)
    return files
