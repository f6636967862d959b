"""JavaScript and TypeScript: npm, pnpm or Yarn, with Vitest, Jest, Mocha or Node's own runner."""

import json
import posixpath
import re
import shlex
from typing import Any

from attrs import evolve

from coder_eval.criteria.commands.tests.runners.javascript import JavaScript
from coder_eval.mining.change import Change
from coder_eval.mining.repository import Tree
from coder_eval.mining.setups.base import Setup, Step, inside, nearest_folder, present, relative, with_paths

_COMMANDS = {
    "vitest": "{bin}vitest run --coverage.enabled=false",
    "jest": "{bin}jest --ci --coverage=false --forceExit",
    "mocha": '{bin}mocha --exit --reporter xunit --reporter-option output="$JUNIT_REPORT"',
    "node": "node --test",
}
_RUNNER_IN_SCRIPT = re.compile(r"(?<![\w.:-])(?:(vitest|jest|mocha)(?![\w:-])|(node|tsx)(?= (.* )?--test\b))")
_RUNNER_IN_TEST = re.compile(r"""["'](?:(vitest)|@(jest)/globals|(node):test)["']""")
_KEPT_FLAG = re.compile(r"\s(--(?:config|require|import|loader|ui)[ =]\S+|-[cr] \S+|--experimental-(?!test-cov)\S+)")
_VARIABLE = re.compile(r"""(?<!\S)[A-Z_]+=(?:"[^"]*"|'[^']*'|\S+)""")
_HOLDS_TESTS = re.compile(r"(?<![\w.])(test|it|describe|suite)(\.\w+)*[(`]")
_PNPM_BY_LOCK_VERSION = {"5": "7", "6": "8"}


def detect(change: Change) -> Setup:
    tests = [path for path in change.test_paths if _holds_tests(change, path)]
    root = nearest_folder(change.start, (tests or change.test_paths)[0], ["package.json"]) or ""
    top = nearest_folder(change.start, posixpath.join(root, "package.json"), JavaScript.lock_files)
    if top is None:
        top = root
    install = _install(change.start, top)
    setup = Setup(command=_command(change, tests, root, top), programs=("node",))
    if not install:
        return setup
    step = Step(inside(top, install), inputs=_install_inputs(change.start, top))
    return evolve(setup, prepare=(step,), programs=("node", "npm"))


def _command(change: Change, tests: list[str], root: str, top: str) -> str | None:
    runner, script = _runner(change, tests, root, top)
    if not runner:
        return None
    # In a workspace of packages, the runner is installed in the package or at the top.
    holder = root if runner in _dependencies(_manifest(change.start, root)) else top
    folder = posixpath.relpath(posixpath.join("/", holder, "node_modules/.bin"), f"/{root}")
    program = _COMMANDS[runner].format(bin=f"{shlex.quote(folder)}/")
    words = [*_VARIABLE.findall(script), program, *_KEPT_FLAG.findall(script)]
    if runner == "node" and re.search(r"\btsx .*--test", script):
        words.append("--import tsx")
    command = with_paths(" ".join(words), relative(tests, root))

    return inside(root, command)


def _holds_tests(change: Change, path: str) -> bool:
    if not path.endswith(JavaScript.suffixes) or path.endswith(".test-d.ts") or "fixtures" in path:
        return False
    return _HOLDS_TESTS.search(change.after.text(path)) is not None


def _manifest(tree: Tree, folder: str) -> dict[str, Any]:
    try:
        manifest = json.loads(tree.text(posixpath.join(folder, "package.json")))
    except ValueError:
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _table(manifest: dict[str, Any], key: str) -> dict[str, Any]:
    table = manifest.get(key)
    return table if isinstance(table, dict) else {}


def _dependencies(manifest: dict[str, Any]) -> set[str]:
    return {*_table(manifest, "dependencies"), *_table(manifest, "devDependencies")}


def _runner(change: Change, tests: list[str], root: str, top: str) -> tuple[str, str]:
    """The runner's name, and the part of the project's test script that starts it, if any."""
    manifests = [_manifest(change.after, root), _manifest(change.after, top)]
    scripts: dict[str, str] = {}
    for part in _script_parts(manifests[0]):
        found = _RUNNER_IN_SCRIPT.search(part)
        if found:
            scripts.setdefault(found[1] or "node", part)

    # A project that is moving to another runner has both, and each file shows which it is for.
    runners = []
    for path in tests:
        runners += ["".join(groups) for groups in _RUNNER_IN_TEST.findall(change.after.text(path))]
    runners += scripts
    for manifest in manifests:
        runners += [name for name in _COMMANDS if name in _dependencies(manifest) - {"node"}]
    if not runners:
        return "", ""
    return runners[0], scripts.get(runners[0], "")


def _script_parts(manifest: dict[str, Any]) -> list[str]:
    """The commands of the `test` script, and of the scripts that it leads to."""
    scripts = _table(manifest, "scripts")
    names = ["test"]
    parts = []
    for name in names:
        script = str(scripts.get(name, ""))
        parts += re.split(r"&&|\|\||[;|]", script)
        for word in script.split():
            if word in scripts and word not in names:
                names.append(word)
    return parts


def _install_inputs(tree: Tree, folder: str) -> tuple[str, ...] | None:
    """None if installing may read more of the repository than its manifest and lock file."""
    manifest = _manifest(tree, folder)
    has_scripts = not {"preinstall", "install", "postinstall", "prepare"}.isdisjoint(_table(manifest, "scripts"))
    names_files = re.search(r'"(workspaces|patchedDependencies)"|"(file|link|workspace):', json.dumps(manifest))
    if has_scripts or names_files or present(tree, folder, ("pnpm-workspace.yaml", ".yarnrc.yml", ".pnpmfile.cjs")):
        return None
    return present(tree, folder, ("package.json", ".npmrc", ".yarnrc", *JavaScript.lock_files))


def _install(tree: Tree, folder: str) -> str | None:
    """`npx` fetches the package manager that the commit names, so the machine needs only npm."""
    manifest = _manifest(tree, folder)
    if not _dependencies(manifest) and "workspaces" not in manifest:
        return None
    manager, _, version = str(manifest.get("packageManager", "")).partition("+")[0].partition("@")
    if not re.fullmatch(r"\d[\w.-]*", version):
        manager = ""

    pnpm_lock = tree.text(posixpath.join(folder, "pnpm-lock.yaml"))
    if pnpm_lock:
        if manager != "pnpm":
            lock_version = re.search(r"lockfileVersion: \D?(\d+)", pnpm_lock)
            version = _PNPM_BY_LOCK_VERSION.get(lock_version[1] if lock_version else "", "9")
        return f"npx --yes pnpm@{version} install --frozen-lockfile"
    yarn_lock = tree.text(posixpath.join(folder, "yarn.lock"))
    if "__metadata:" in yarn_lock:
        if manager != "yarn":
            version = "4"
        return f"YARN_NODE_LINKER=node-modules npx --yes --package @yarnpkg/cli-dist@{version} yarn install"
    if yarn_lock:
        return "npx --yes yarn@1 install --frozen-lockfile --ignore-engines"
    flags = "--no-audit --no-fund"
    install = f"npm install {flags} --no-package-lock --legacy-peer-deps"
    if posixpath.join(folder, "package-lock.json") in tree.paths:
        # `npm ci` refuses a lock file that is out of step with its manifest.
        return f"npm ci {flags} || {install}"
    return install
