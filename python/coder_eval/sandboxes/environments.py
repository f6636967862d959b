"""The Python and Node environments of a workspace.

Packages are installed once a run, in a folder that no trial can write. A workspace's `.venv` is a few small files
that put that folder on its path. Graders run the folder's own programs, so the agent cannot replace them.
"""

import os
import shlex
import shutil
import sys
import sysconfig
from functools import partial
from pathlib import Path

from anyio.to_thread import run_sync
from attrs import Factory, define

from coder_eval import _core
from coder_eval.sandboxes.workspace import EVERYTHING, Sources
from coder_eval.spec.sandbox import Sandbox

_SITE = f"lib/python{sysconfig.get_config_var('LDVERSION').rstrip('d')}/site-packages"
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
        manifests = await run_sync(_read_manifests, workspace) if populate else ()
        made.agent_path.append(f"{workspace}/node_modules/.bin")
        if packages := spec.node.env_packages:
            built = await sources.once(
                ("node", packages, manifests), partial(_build_node, sources, packages, manifests)
            )
            if populate:
                await run_sync(_core.copy_tree, built / "node_modules", workspace, EVERYTHING, "node_modules")
            made.readable.append(f"{built}/node_modules")
            made.grader_path.append(f"{built}/node_modules/.bin")
    if spec.python:
        packages = spec.python.env_packages
        local = tuple(package for package in packages if package.startswith((".", "-e", "-r")))
        shared = tuple(package for package in packages if package not in local)
        built = await sources.once(("python", shared), partial(_build_python, sources, shared))
        venv = workspace / ".venv"
        if populate and not os.path.lexists(venv):
            await run_sync(_core.copy_tree, built / "skeleton", venv, EVERYTHING)
        if populate and local:
            await _pip_install(sources, venv, [word for entry in local for word in shlex.split(entry)], workspace)
        made.readable.append(f"{built}/packages")
        made.agent_path.append(f"{venv}/bin")
        made.grader_path.append(f"{built}/packages/bin")
        made.variables |= {"VIRTUAL_ENV": str(venv), "CODER_EVAL_PACKAGES": f"{built}/packages"}
        made.grader_variables["CODER_EVAL_AGENT_SITE"] = f"{venv}/{_SITE}"
    return made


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
    await run_sync(_make_shared, folder / "packages")
    if packages:
        await _pip_install(sources, folder / "packages", ["--ignore-installed", *packages], folder)
    await run_sync(_make_skeleton, folder / "skeleton", folder / "packages")


async def _pip_install(sources: Sources, venv: Path, arguments: list[str], cwd: Path) -> None:
    argv = (f"{venv}/bin/python", "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments)
    await sources.set_up("install the Python packages", "package_install_error", argv, cwd)


def _make_venv(folder: Path) -> None:
    """One that can be moved."""
    import venv

    venv.create(folder, system_site_packages=True, symlinks=True)
    shutil.rmtree(folder / "include")
    for script in (folder / "bin").glob("[Aa]ctivate*"):
        script.unlink()
    for name in ("pip", "pip3"):
        _core.write_file(folder, f"bin/{name}", _PIP.encode(), executable=True)


def _make_shared(folder: Path) -> None:
    _make_venv(folder)
    # pip runs from the wheel that Python ships, which spares the seconds that installing it takes.
    homes = (sysconfig.get_config_var("WHEEL_PKG_DIR"), f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled")
    wheels = [str(wheel) for home in homes if home for wheel in Path(home).glob("pip-*.whl")]
    installed = Path(sysconfig.get_path("purelib", vars={"base": sys.base_prefix}), "pip").is_dir()
    lines = [*([] if installed else wheels[:1]), "import coder_eval_site", ""]
    (folder / _SITE / "zz_coder_eval.pth").write_text("\n".join(lines))
    (folder / _SITE / "coder_eval_site.py").write_text(_GRADER_SITE)


def _make_skeleton(folder: Path, shared: Path) -> None:
    """The variable lets a kept workspace find its packages in a later run, when it is graded again."""
    _make_venv(folder)
    (folder / ".gitignore").write_text("*\n")
    (folder / "bin/activate").write_text(_ACTIVATE)
    place = f"os.environ.get('CODER_EVAL_PACKAGES', {str(shared)!a})"
    (folder / _SITE / "coder_eval.pth").write_text(f"import os, site; site.addsitedir({place} + '/{_SITE}')\n")
    for program in (shared / "bin").iterdir():
        if program.is_file() and not (folder / "bin" / program.name).exists():
            with program.open("rb") as file:
                python = '"${0%/*}/python" ' if os.fsencode(shared / "bin/python") in file.read(1024) else ""
            script = (
                f"#!/bin/sh\nbuilt={shlex.quote(str(shared))}\n"
                f'exec {python}"${{CODER_EVAL_PACKAGES:-$built}}/bin/"{shlex.quote(program.name)} "$@"\n'
            )
            _core.write_file(folder, f"bin/{program.name}", script.encode(), executable=True)
