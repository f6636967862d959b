"""JavaScript and TypeScript: npm, pnpm or Yarn, with Vitest, Jest, Mocha or Node's own runner."""

import json
import posixpath
import re
import shlex
from typing import Any

from coder_eval.criteria.commands.tests.runners.javascript import JavaScript
from coder_eval.mining.change import Change
from coder_eval.mining.repository import Tree
from coder_eval.mining.setups.base import Setup, Step, inside, nearest_folder, present, relative, seen_from, with_paths

_COMMANDS = {
    "vitest": "{bin}vitest run --coverage.enabled=false",
    "jest": "{bin}jest --ci --coverage=false --forceExit",
    "mocha": '{bin}mocha --exit --reporter xunit --reporter-options output="$JUNIT_REPORT"',
    "node": "node --test",
}
_PACKAGED_RUNNERS = ("vitest", "jest", "mocha")
_RUNNER_SETTINGS = re.compile(r"(jest|vitest)\.config\.\w+|\.mocharc\.\w+")
_RUNNER_IN_SCRIPT = re.compile(r"(?<![\w.:-])(?:(vitest|jest|mocha)(?![\w:-])|(node|tsx)(?= (.* )?--test\b))")
_RUNNER_IN_TEST = re.compile(r"""["'](?:(vitest)|@(jest)/globals|(node):test)["']""")
_KEPT_FLAG = re.compile(r"\s(--(?:config|require|import|loader|ui)[ =]\S+|-[cr] \S+|--experimental-(?!test-cov)\S+)")
_VARIABLE = re.compile(r"""(?<!\S)[A-Z_]+=(?:"[^"]*"|'[^']*'|\S+)""")
_HOLDS_TESTS = re.compile(r"(?<![\w.])(test|it|describe|suite)(\.\w+)*[(`]")
_PNPM_BY_LOCK_VERSION = {"5": "7", "6": "8"}
_NPM_INSTALL = "npm install --no-audit --no-fund --no-package-lock --legacy-peer-deps"
# The file in the home folder is for the agent's own calls of Yarn. The variable also overrules the project's settings.
_USE_NODE_MODULES = """echo 'nodeLinker: node-modules' >>"$HOME/.yarnrc.yml" && export YARN_NODE_LINKER=node-modules"""


def detect(change: Change) -> Setup:
    tests = [path for path in change.test_paths if _holds_tests(change, path)]
    root = _root_of(change.start, (tests or change.test_paths)[0])
    top = nearest_folder(change.start, posixpath.join(root, "package.json"), JavaScript.lock_files)
    if top is None:
        top = root
    command = _command(change, tests, root, top)
    install = _install(change.start, top)
    if not install:
        return Setup(command=command, programs=("node",))
    steps = [Step(inside(top, install), inputs=_install_inputs(change.start, top))]
    if not present(change.start, top, JavaScript.lock_files):
        steps += _without_later_release(change, top)
    return Setup(prepare=tuple(steps), command=command, programs=("node", "npm"))


def _root_of(tree: Tree, test: str) -> str:
    """The nearest package that says how its tests run. Many a workspace says that once, at its top."""
    nearest = nearest_folder(tree, test, ["package.json"])
    folder = nearest
    while folder is not None:
        manifest = _manifest(tree, folder)
        has_runner = "test" in _table(manifest, "scripts") or not _dependencies(manifest).isdisjoint(_PACKAGED_RUNNERS)
        has_settings = "jest" in manifest or any(map(_RUNNER_SETTINGS.fullmatch, relative(tree.paths, folder)))
        if has_runner or has_settings or present(tree, folder, JavaScript.lock_files):
            return folder
        folder = nearest_folder(tree, folder, ["package.json"])
    return nearest or ""


def _without_later_release(change: Change, folder: str) -> list[Step]:
    """The project's own tools may depend on it, and with no lock file they bring today's release, with the answer."""
    name = _manifest(change.start, folder).get("name")
    if not isinstance(name, str):
        return []
    find = f"find node_modules -path {shlex.quote(f'*node_modules/{name}/package.json')}"
    date = change.repository.text("log", "-1", "--no-show-signature", "--format=%cI", change.commit.id)
    reinstall = f'rm -rf node_modules "$HOME/.npm" && {_NPM_INSTALL} --before={date}'
    return [Step(inside(folder, f'if [ -n "$({find})" ]; then {reinstall}; fi'))]


def _command(change: Change, tests: list[str], root: str, top: str) -> str | None:
    runner, script = _runner(change, tests, root, top)
    if not runner:
        return None
    # In a workspace of packages, the runner is installed in the package or at the top.
    holder = root if runner in _dependencies(_manifest(change.start, root)) else top
    folder = seen_from(root, posixpath.join(holder, "node_modules/.bin"))
    program = _COMMANDS[runner].format(bin=f"{shlex.quote(folder)}/")
    words = [*_VARIABLE.findall(script), program, *_KEPT_FLAG.findall(script)]
    if runner == "node" and re.search(r"\btsx .*--test", script):
        words.append("--import tsx")
    if runner == "jest" and tests:
        words.append("--runTestsByPath")  # Otherwise a path such as `app/[id]/page.test.js` is read as a pattern.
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
        runners += [name for name in _PACKAGED_RUNNERS if name in _dependencies(manifest)]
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
    is_workspace = "workspaces" in manifest or present(tree, folder, ["pnpm-workspace.yaml"])
    if not _dependencies(manifest) and not is_workspace:
        return None
    manager, _, version = str(manifest.get("packageManager", "")).partition("+")[0].partition("@")
    if not re.fullmatch(r"\d[\w.-]*", version):
        manager = ""

    pnpm_lock = tree.text(posixpath.join(folder, "pnpm-lock.yaml"))
    if pnpm_lock:
        if manager != "pnpm":
            lock_version = re.search(r"lockfileVersion: \D?(\d+)", pnpm_lock)
            version = _PNPM_BY_LOCK_VERSION.get(lock_version[1] if lock_version else "", "9")
        return _install_with(f"pnpm@{version}", "pnpm", "--frozen-lockfile")
    yarn_lock = tree.text(posixpath.join(folder, "yarn.lock"))
    if "__metadata:" in yarn_lock:
        if manager != "yarn":
            version = "4"
        return f"{_USE_NODE_MODULES} && " + _install_with(f"@yarnpkg/cli-dist@{version}", "yarn")
    if yarn_lock:
        return _install_with("yarn@1", "yarn", "--frozen-lockfile", "--ignore-engines")
    if posixpath.join(folder, "package-lock.json") in tree.paths:
        # `npm ci` refuses a lock file that is out of step with its manifest.
        return f"npm ci --no-audit --no-fund || {_NPM_INSTALL}"
    return _NPM_INSTALL


def _install_with(package: str, program: str, *flags: str) -> str:
    """The link is for the agent, whose instructions may name the package manager that it cannot fetch."""
    install = " ".join([program, "install", *flags])
    link = f'mkdir -p node_modules/.bin && ln -sf "$(command -v {program})" node_modules/.bin/{program}'
    return f"npx --yes --package {package} --call '{install} && {link}'"
