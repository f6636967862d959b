"""The Python and Node environments of a workspace.

Packages are installed once a run, in a folder that no trial can write. A workspace's `.venv` is a few small files
that put that folder on its path. Graders run the folder's own programs, so the agent cannot replace them.
"""

import os
import shlex
from functools import cache, partial
from pathlib import Path

from anyio.to_thread import run_sync
from attrs import Factory, define

from coder_eval import _core
from coder_eval.errors import Fault
from coder_eval.sandboxes.workspace.sources import EVERYTHING, Sources
from coder_eval.spec.sandbox import Sandbox

_NODE_MANIFESTS = ("package.json", "package-lock.json", ".npmrc")

_PIP = '#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n'
_ACTIVATE = """\
VIRTUAL_ENV=$(cd "$(dirname "${BASH_SOURCE:-${VIRTUAL_ENV:-.venv}/bin/activate}")/.." && pwd)
_OLD_VIRTUAL_PATH=$PATH
export VIRTUAL_ENV PATH="$VIRTUAL_ENV/bin:$PATH"
deactivate() { PATH=$_OLD_VIRTUAL_PATH; unset VIRTUAL_ENV; }
"""
# Loaded by the graders' Python. The agent's packages come last, and none of its start-up code runs.
_GRADER_SITE = """\
import os, site, sys
agents = os.environ.get("CODER_EVAL_AGENT_SITE", "")
if os.path.isdir(agents) and __file__.startswith(sys.prefix + os.sep):
    site.addsitepackages(None, [sys.base_prefix])
    sys.modules["sitecustomize"] = sys.modules["usercustomize"] = sys.modules[__name__]
    sys.path.append(agents)
    for name in sorted(os.listdir(agents)):
        if name.endswith(".pth") and os.path.isfile(path := os.path.join(agents, name)):
            with open(path, errors="replace") as lines:
                sys.path += [line.strip() for line in lines if line.startswith("/")]
"""


@define
class Environments:
    """What a trial's commands need in order to use its environments."""

    readable: list[str] = Factory(list)
    agent_path: list[str] = Factory(list)
    grader_path: list[str] = Factory(list)
    variables: dict[str, str] = Factory(dict)
    grader_variables: dict[str, str] = Factory(dict)


async def set_up_environments(sources: Sources, spec: Sandbox, workspace: Path, populate: bool) -> Environments:
    made = Environments()
    if spec.node:
        await _set_up_node(sources, spec.node.env_packages, workspace, populate, made)
    if spec.python:
        await _set_up_python(sources, spec.python.env_packages, workspace, populate, made)
    return made


async def _set_up_node(
    sources: Sources, packages: tuple[str, ...], workspace: Path, populate: bool, made: Environments
) -> None:
    made.agent_path.append(f"{workspace}/node_modules/.bin")
    if not packages:
        return
    manifests = await run_sync(_read_manifests, workspace) if populate else ()
    built = await sources.once(("node", packages, manifests), partial(_build_node, sources, packages, manifests))
    if populate:
        await run_sync(_core.copy_tree, built / "node_modules", workspace, EVERYTHING, "node_modules")
    made.readable.append(f"{built}/node_modules")
    made.grader_path.append(f"{built}/node_modules/.bin")


async def _set_up_python(
    sources: Sources, packages: tuple[str, ...], workspace: Path, populate: bool, made: Environments
) -> None:
    local = tuple(package for package in packages if package.startswith((".", "-e", "-r")))
    shared = tuple(package for package in packages if package not in local)
    built = await sources.once(("python", shared), partial(_build_python, sources, shared))
    if not (site := _site_packages(built / "packages")):
        return
    venv = workspace / ".venv"
    if populate and not os.path.lexists(venv):
        await run_sync(_core.copy_tree, built / "skeleton", venv, EVERYTHING)
    if populate and local:
        await _pip_install(sources, venv, [word for entry in local for word in shlex.split(entry)], workspace)
    made.readable.append(f"{built}/packages")
    made.agent_path.append(f"{venv}/bin")
    made.grader_path.append(f"{built}/packages/bin")
    made.variables |= {"VIRTUAL_ENV": str(venv), "CODER_EVAL_PACKAGES": f"{built}/packages"}
    made.grader_variables["CODER_EVAL_AGENT_SITE"] = f"{venv}/{site}"


@cache
def _site_packages(venv: Path) -> str:
    return next((str(site.relative_to(venv)) for site in venv.glob("lib/python*/site-packages")), "")


def _read_manifests(workspace: Path) -> tuple[tuple[str, bytes], ...]:
    return tuple((name, (workspace / name).read_bytes()) for name in _NODE_MANIFESTS if (workspace / name).is_file())


async def _build_node(
    sources: Sources, packages: tuple[str, ...], manifests: tuple[tuple[str, bytes], ...], folder: Path
) -> None:
    for name, content in manifests:
        _core.write_file(folder, name, content)
    argv = ("npm", "install", "--prefix", str(folder), "--no-audit", "--no-fund", "--install-links", "--", *packages)
    await sources.set_up("install the Node packages", "package_install_error", argv, folder)


async def _build_python(sources: Sources, packages: tuple[str, ...], folder: Path) -> None:
    shared, skeleton = folder / "packages", folder / "skeleton"
    if not await sources.make_venv(shared):
        if packages:
            raise Fault("package_install_error", "`sandbox.python.env_packages` needs an image with `python3 -m venv`")
        return
    await run_sync(_finish_shared, shared, skeleton)
    if packages:
        await _pip_install(sources, shared, ["--ignore-installed", *packages], folder)
    await run_sync(_finish_skeleton, skeleton, shared)


async def _pip_install(sources: Sources, venv: Path, arguments: list[str], cwd: Path) -> None:
    argv = (f"{venv}/bin/python", "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments)
    await sources.set_up("install the Python packages", "package_install_error", argv, cwd)


def _finish_shared(shared: Path, skeleton: Path) -> None:
    """Takes out what names the environment's own path, and copies the rest while it is still small."""
    for fixed in (*shared.glob("bin/[Aa]ctivate*"), shared / "include"):
        _core.remove_tree(fixed)
    for name in ("pip", "pip3"):
        _core.write_file(shared, f"bin/{name}", _PIP.encode(), executable=True)
    _core.copy_tree(shared, skeleton, EVERYTHING)
    site = shared / _site_packages(shared)
    (site / "zz_coder_eval.pth").write_text("import coder_eval_site\n")
    (site / "coder_eval_site.py").write_text(_GRADER_SITE)


def _finish_skeleton(folder: Path, shared: Path) -> None:
    """The variable lets a kept workspace find its packages in a later run, when it is graded again."""
    (folder / ".gitignore").write_text("*\n")
    (folder / "bin/activate").write_text(_ACTIVATE)
    site, place = _site_packages(shared), f"os.environ.get('CODER_EVAL_PACKAGES', {str(shared)!a})"
    (folder / site / "coder_eval.pth").write_text(f"import os, site; site.addsitedir({place} + '/{site}')\n")
    for program in (shared / "bin").iterdir():
        if program.is_file() and not (folder / "bin" / program.name).exists():
            with program.open("rb") as file:
                python = '"${0%/*}/python" ' if os.fsencode(shared / "bin/python") in file.read(1024) else ""
            script = (
                f"#!/bin/sh\nbuilt={shlex.quote(str(shared))}\n"
                f'exec {python}"${{CODER_EVAL_PACKAGES:-$built}}/bin/"{shlex.quote(program.name)} "$@"\n'
            )
            _core.write_file(folder, f"bin/{program.name}", script.encode(), executable=True)
