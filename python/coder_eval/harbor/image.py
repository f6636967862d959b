"""Writes the `environment/` folder of an exported task. Nothing in it may tell how the work is graded."""

import json
import shlex
import shutil
from pathlib import Path

from coder_eval._core import copy_tree, write_file
from coder_eval.errors import BadInput
from coder_eval.harbor import runtime
from coder_eval.harnesses.skills import MANIFEST
from coder_eval.plan import Cell, Input, Plan
from coder_eval.sandboxes.docker.engine import DEFAULT_DOCKERFILE
from coder_eval.spec.sandbox import Prepare
from coder_eval.task import PreRun, Task

_ADDED = "coder-eval"
"""The folder that an export adds to the build context."""


def write_environment(plan: Plan, cell: Cell, task: Task, workspace: Path, context: Path) -> None:
    """Writes the build context. `workspace` holds the files that the agent starts with."""
    dockerfile_path = task.sandbox.docker.dockerfile_path
    if dockerfile_path:
        _copy_input(plan, _input_at(plan, cell, "context", Path(dockerfile_path).parent), context)
        _exempt_from_ignore_files(context)
    shutil.copytree(workspace, context / _ADDED / "workspace", symlinks=True)
    _write_agent_folder(plan, cell, task, context / _ADDED / "agent")

    lines = [_base_dockerfile(task).rstrip(), ""]
    lines += _added_instructions(task, has_files=any(workspace.iterdir()))
    dockerfile = context / "Dockerfile"
    # The copied Dockerfile may be a link, which must not be written through.
    dockerfile.unlink(missing_ok=True)
    dockerfile.write_text("\n".join(lines) + "\n", "utf-8")


def workspace_path_folders(task: Task) -> list[str]:
    """The folders of the workspace that go on PATH."""
    folders = list(task.sandbox.mock_path_dirs or ())
    if task.sandbox.node:
        folders.append("node_modules/.bin")
    return folders


def _input_at(plan: Plan, cell: Cell, kind: str, path: Path) -> Input:
    for index in cell.inputs:
        pinned = plan.inputs[index]
        if pinned.kind == kind and Path(plan.locate(pinned.path), pinned.skill) == path:
            return pinned
    raise LookupError(f"the plan does not pin the {kind} {path}")


def _copy_input(plan: Plan, pinned: Input, target: Path) -> None:
    """Copies through the filter that the plan pins the input by, which leaves out what the agent may not see."""
    source = plan.locate(pinned.path)
    if pinned.revision:
        raise BadInput(f"{source} takes files from a commit, which cannot be exported; check that commit out")
    target.mkdir(parents=True, exist_ok=True)
    copy_tree(source, str(target), pinned.filter())


def _exempt_from_ignore_files(context: Path) -> None:
    """Otherwise a rule such as `**/*.md` would drop files of the workspace."""
    exemption = f"\n!{_ADDED}\n!{_ADDED}/**\n".encode()
    for file in [*context.glob("*.dockerignore"), *context.glob(".containerignore")]:
        write_file(context, file.name, file.read_bytes() + exemption)


def _write_agent_folder(plan: Plan, cell: Cell, task: Task, folder: Path) -> None:
    """Writes the settings and the plugins that `harbor.agent` runs the task with."""
    folder.mkdir()
    plugins = []
    for number, plugin in enumerate(task.agent.plugins or ()):
        pinned = _input_at(plan, cell, "plugin", Path(plugin.path))
        relative = Path("plugins", str(number), Path(plan.locate(pinned.path)).name)
        _copy_input(plan, pinned, folder / relative)
        if pinned.skill and not (folder / relative / MANIFEST).exists():
            # A single skill's links are followed only inside a repository or a plugin.
            write_file(folder / relative, MANIFEST, b'{"name": "skills"}\n')
        plugins.append({"type": "local", "path": str(runtime.AGENT_FOLDER / relative / pinned.skill)})

    written = plan.written(cell)
    settings = {key: written[key] for key in written if key in ("agent", "run_limits")}
    if plugins:
        settings["agent"] = settings["agent"] | {"plugins": plugins}
    (folder / "settings.json").write_text(json.dumps(settings, indent=2) + "\n")


def _base_dockerfile(task: Task) -> str:
    docker = task.sandbox.docker
    if docker.image and not docker.dockerfile_path:
        return f"FROM {docker.image}"
    return Path(docker.dockerfile_path or DEFAULT_DOCKERFILE).read_text("utf-8")


def _added_instructions(task: Task, *, has_files: bool) -> list[str]:
    """The Dockerfile's instructions for what the sandbox would prepare before a trial."""
    sandbox = task.sandbox
    docker = sandbox.docker
    workdir = docker.working_dir or "/workspace"

    lines = [
        "USER 0",
        _run(f"{runtime.install_script()} && mkdir -p {runtime.AGENT_FOLDER}/task"),
        f"COPY {_ADDED}/agent {runtime.AGENT_FOLDER}",
    ]
    if not docker.entrypoint:
        lines.append("ENTRYPOINT []")
    if workdir != "auto":
        lines.append(f"WORKDIR {workdir}")
    # An empty folder does not survive git, and the build would then fail to copy it.
    if has_files:
        lines.append(f"COPY {_ADDED}/workspace ./")

    path = [f"{workdir}/{folder}" for folder in workspace_path_folders(task)]
    if sandbox.python and sandbox.python.env_packages:
        packages = shlex.join(sandbox.python.env_packages)
        lines.append(_run(f"python3 -m venv --system-site-packages /opt/venv && /opt/venv/bin/pip install {packages}"))
        path.append("/opt/venv/bin")
    if sandbox.node and sandbox.node.env_packages:
        packages = shlex.join(sandbox.node.env_packages)
        lines.append(_run(f"npm install --no-save {packages}"))

    entries: list[Prepare | PreRun] = [*sandbox.prepare, *task.pre_run]
    for entry in entries:
        if entry.fail_on_error:
            lines.append(_run(entry.command))
        else:
            lines.append(_run(f"sh -c {shlex.quote(entry.command)} || true"))

    if path:
        value = ":".join(path) + ":$PATH"
        lines.append("ENV PATH=" + json.dumps(value, ensure_ascii=False))
    if docker.user:
        lines.append(_run(f"chown -R {shlex.quote(docker.user)} ."))
        lines.append(f"USER {docker.user}")
    return lines


def _run(script: str) -> str:
    return "RUN " + json.dumps(["/bin/sh", "-c", script])
