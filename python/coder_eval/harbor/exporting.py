"""Writes a plan's tasks as Harbor task folders, which any of Harbor's agents can work on."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w

from coder_eval._core import TreeFilter, copy_tree, write_file
from coder_eval.environment import load_environment
from coder_eval.errors import BadInput, Fault
from coder_eval.harbor import runtime
from coder_eval.harbor.importing import check_distinct, new_folder, write_yaml
from coder_eval.plan import Cell, Plan
from coder_eval.sandboxes.base import Host
from coder_eval.sandboxes.docker.engine import DEFAULT_DOCKERFILE
from coder_eval.sandboxes.process.launcher import Launcher
from coder_eval.sandboxes.workspace.sources import Sources
from coder_eval.task import CLEAN_UP, Task

_OURS = "coder-eval"
"""The folder that we add to the build context."""
_JUDGE_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")

_TEST = """\
#!/bin/sh
# Grades the working directory by the criteria in coder-eval-task.yaml. A fault in grading gives no reward.
package=$(mktemp -d) && {python} -I -m zipfile -e /tests/coder_eval.zip "$package" || exit
coder_eval() {{ {command} "$@"; }}
workspace=$PWD
cd /tests/project || exit
set -- {task} "$workspace" --in-place --run-dir /logs/verifier/run
[ ! -f /logs/agent/trajectory.json ] || set -- "$@" --format harbor --trajectory /logs/agent/trajectory.json
rm -rf /logs/verifier/run /logs/verifier/reward.json /logs/verifier/reward.txt
coder_eval evaluate "$@"
coder_eval harbor reward /logs/verifier/run --out /logs/verifier/reward.json --verdict
"""


async def export_plan(plan: Plan, output: Path, warn: Callable[[str], None]) -> list[Path]:
    """One task goes in `output` itself, several in a folder each, and several variants in a folder each above that."""
    if sys.platform != "linux":
        raise BadInput("an exported task is graded by a copy of this installation; export it on Linux")
    tasks = [plan.task(cell) for cell in plan.cells]
    if refused := {
        f"  {task.suite_id or task.task_id}: {reason}": None for task in tasks for reason in _refusals(task)
    }:
        raise BadInput("\n".join(["Harbor has no way to express these:", *refused]))
    if dropped := {
        task.suite_id or task.task_id: None for task in tasks for c in task.post_run if c.command != CLEAN_UP
    }:
        warn(f"warning: Harbor runs nothing after grading, so `post_run` is left out of {', '.join(dropped)}")
    names = [_folder_name(plan, cell) for cell in plan.cells]
    check_distinct(names)
    with new_folder(output) as draft, TemporaryDirectory() as scratch:
        host = Host(scratch=Path(scratch), env=load_environment(), project=plan.root, snapshot=plan.root, hidden=())
        sources = Sources(host, launcher := Launcher())
        runtime.archive(package := Path(scratch, "coder_eval.zip"))
        for cell, task, name in zip(plan.cells, tasks, names, strict=True):
            folder = draft / name
            (start := folder / "tests/start").mkdir(parents=True)
            os.link(package, folder / "tests" / package.name)
            try:
                await sources.lay(task.sandbox, start)
            except Fault as fault:
                raise BadInput(f"{task.task_id}: {fault}") from None
            (folder / "instruction.md").write_text(task.initial_prompt or "", "utf-8")
            (folder / "task.toml").write_text(tomli_w.dumps(_config(task, name or _slug(task.task_id))), "utf-8")
            _write_environment(plan, cell, task, folder)
            _write_tests(plan, cell, task, folder / "tests")
            _write_solution(task, folder / "solution")
        await launcher.close()
    return [output / name for name in names]


def _refusals(task: Task) -> Iterator[str]:
    sandbox, docker = task.sandbox, task.sandbox.docker
    kinds = {criterion.type for criterion in task.success_criteria}
    settings = {
        "a task with no prompt": not task.initial_prompt and not task.steps,
        "`steps`": task.steps,
        "`simulation`": task.simulation and task.simulation.enabled,
        "`record_cli` and `cli_called`": sandbox.record_cli or "cli_called" in kinds,
        "`harbor_verifier`; use the Harbor task that it came from": "harbor_verifier" in kinds,
        "paths of the host": any(g.readable or g.writable for g in (sandbox, sandbox.grading)) or docker.extra_mounts,
        "`sandbox.network: model`": sandbox.network == "model",
        "`sandbox.docker.setup`": docker.setup,
        "`sandbox.docker.build`": docker.build.args or docker.build.secrets or docker.build.extra_args,
        "`sandbox.limits.max_pids`": sandbox.limits.max_pids,
        "folders on PATH with `working_dir: auto`": docker.working_dir == "auto" and _on_path(task),
    }
    return (reason for reason, used in settings.items() if used)


def _slug(text: str) -> str:
    return re.sub(r"[^\w.-]|\.\.", "_", text.replace("/", "__"), flags=re.ASCII)


def _folder_name(plan: Plan, cell: Cell) -> str:
    if plan.experiment_path:
        return f"{cell.variant_id}/{_slug(cell.task_id)}"
    return _slug(cell.task_id) if len(plan.cells) > 1 else ""


def _on_path(task: Task) -> list[str]:
    return [*(task.sandbox.mock_path_dirs or ()), *(["node_modules/.bin"] if task.sandbox.node else ())]


def _passed_in(task: Task) -> dict[str, str]:
    docker = task.sandbox.docker
    names = {*task.sandbox.env_passthrough, *docker.env_passthrough, *docker.env_passthrough_extra} - {"HOME", "PATH"}
    return {name: f"${{{name}:-}}" for name in sorted(names)} | docker.env


def _config(task: Task, name: str) -> dict[str, Any]:
    limits, docker = task.sandbox.limits, task.sandbox.docker
    timeouts = filter(None, (task.run_limits.turn_timeout, task.run_limits.task_timeout))
    judged = _JUDGE_VARIABLES if any(criterion.judge for criterion in task.success_criteria) else ()
    tables: dict[str, dict[str, Any]] = {
        "task": {
            "name": "coder-eval/" + _slug(name).lstrip("._-"),
            "description": task.description,
            "keywords": task.tags,
        },
        # A weighted score alone does not say whether every criterion met its threshold.
        "metadata": {"coder_eval_verdict_key": "passed"},
        "agent": {"timeout_sec": min(timeouts, default=None)},
        "verifier": {
            "timeout_sec": max(task.run_limits.task_timeout or 0, 600),
            "env": {name: f"${{{name}:-}}" for name in (*judged, *task.sandbox.grading.env_passthrough)},
        },
        "solution": {"env": docker.solution_env},
        "environment": {
            "build_timeout_sec": docker.build.timeout,
            "network_mode": "no-network" if docker.network == "none" else "public",
            "cpus": limits.max_cpus,
            "memory_mb": limits.max_memory_mb,
            "storage_mb": limits.max_disk_mb,
            "env": _passed_in(task),
        },
    }
    filled = {name: {key: value for key, value in table.items() if value} for name, table in tables.items()}
    return {"schema_version": "1.4"} | {name: table for name, table in filled.items() if table}


def _copy_input(plan: Plan, cell: Cell, kind: str, source: Path, target: Path) -> None:
    """With the filter that the plan pins it by, which leaves out what the agent may not see."""
    pinned = (plan.inputs[index] for index in cell.inputs)
    item = next(item for item in pinned if item.kind == kind and Path(plan.locate(item.path)) == source)
    target.mkdir(parents=True, exist_ok=True)
    copy_tree(str(source), str(target), item.filter())


def _write_environment(plan: Plan, cell: Cell, task: Task, folder: Path) -> None:
    """Nothing that goes in here tells how the work is graded."""
    context, docker = folder / "environment", task.sandbox.docker
    if docker.dockerfile_path:
        _copy_input(plan, cell, "context", Path(docker.dockerfile_path).parent, context)
        for rules in (*context.glob("*.dockerignore"), *context.glob(".containerignore")):
            # Or a rule such as `**/*.md` would drop files of the workspace.
            write_file(context, rules.name, rules.read_bytes() + f"\n!{_OURS}\n!{_OURS}/**\n".encode())
    if docker.image and not docker.dockerfile_path:
        base = f"FROM {docker.image}"
    else:
        base = Path(docker.dockerfile_path or DEFAULT_DOCKERFILE).read_text("utf-8")
    shutil.copytree(folder / "tests/start", context / _OURS / "workspace", symlinks=True)
    settings = {key: value for key, value in plan.written(cell).items() if key in ("agent", "run_limits")}
    plugins = []
    for number, plugin in enumerate(task.agent.plugins or ()):
        place = f"plugins/{number}/{Path(plugin.path).name}"
        _copy_input(plan, cell, "plugin", Path(plugin.path), context / _OURS / "agent" / place)
        plugins.append({"type": "local", "path": f"{runtime.AGENT_FOLDER}/{place}"})
    settings["agent"] = settings["agent"] | ({"plugins": plugins} if plugins else {})
    (context / _OURS / "agent").mkdir(exist_ok=True)
    (context / _OURS / "agent/settings.json").write_text(json.dumps(settings, indent=2) + "\n")
    (context / "Dockerfile").unlink(missing_ok=True)
    (context / "Dockerfile").write_text("\n".join([base.rstrip(), *_instructions(task, folder), ""]), "utf-8")


def _instructions(task: Task, folder: Path) -> Iterator[str]:
    sandbox, docker = task.sandbox, task.sandbox.docker
    workdir = docker.working_dir or "/workspace"

    def run(script: str) -> str:
        return "RUN " + json.dumps(["/bin/sh", "-c", script])

    yield from ("", "USER 0", run(f"{runtime.install_script()} && mkdir -p {runtime.AGENT_FOLDER}/task"))
    yield f"COPY {_OURS}/agent {runtime.AGENT_FOLDER}"
    if not docker.entrypoint:
        yield "ENTRYPOINT []"
    if workdir != "auto":
        yield f"WORKDIR {workdir}"
    if any((folder / "tests/start").iterdir()):  # An empty folder does not survive git.
        yield f"COPY {_OURS}/workspace ./"
    path = [f"{workdir}/{folder}" for folder in _on_path(task)]
    if sandbox.python and sandbox.python.env_packages:
        packages = shlex.join(sandbox.python.env_packages)
        yield run(f"python3 -m venv --system-site-packages /opt/venv && /opt/venv/bin/pip install {packages}")
        path.append("/opt/venv/bin")
    if sandbox.node and sandbox.node.env_packages:
        yield run(f"npm install --no-save {shlex.join(sandbox.node.env_packages)}")
    for item in task.pre_run:
        yield run(item.command if item.fail_on_error else f"sh -c {shlex.quote(item.command)} || true")
    if path:
        yield f"ENV PATH={json.dumps(':'.join([*path, '$PATH']), ensure_ascii=False)}"
    if docker.user:
        yield from (run(f"chown -R {shlex.quote(docker.user)} ."), f"USER {docker.user}")


def _write_tests(plan: Plan, cell: Cell, task: Task, tests: Path) -> None:
    """A task that only grades, among copies of the files that it names, laid out as they are in the project."""
    inputs = [plan.inputs[index] for index in cell.inputs]
    needed = [
        (Path(plan.locate(item.path)), item) for item in inputs if item.kind not in ("template", "context", "dataset")
    ]
    home = Path(plan.locate(cell.task_path)).parent
    top = os.path.commonpath([home, *(path.parent for path, _ in needed)])

    def inside(path: str | Path) -> str:
        return os.path.normpath("project/" + os.path.relpath(path, top))

    for path, item in needed:
        copy_tree(path, tests, item.filter(), inside(path))
    moved = plan.task(cell, lambda path: f"/tests/{inside(path)}")
    kept = {"description", "initial_prompt", "success_criteria", "reference", "checker_context"}
    grading = moved.model_dump(mode="json", include=kept, exclude_unset=True)
    for criterion in grading["success_criteria"]:
        criterion.pop("suite_thresholds", None)
    start = {"type": "template_dir", "path": "/tests/start", "include_patterns": ["*"]}
    sandbox = {
        "isolation": "none",
        "python": None,
        "template_sources": [start] if any((tests / "start").iterdir()) else [],
        "ignore_patterns": list(task.sandbox.ignore_patterns),
        "env_passthrough": [*_passed_in(task), *task.sandbox.grading.env_passthrough],
    }
    agent = {"type": "command", "command": "true"}
    file = f"{inside(home)}/coder-eval-task.yaml"
    write_yaml(tests / file, {"task_id": _slug(task.task_id), **grading, "agent": agent, "sandbox": sandbox})
    python, command = f"{runtime.LIBRARIES}/python", runtime.command("$package")
    _script(tests / "test.sh", _TEST.format(python=python, command=command, task=shlex.quote(f"/tests/{file}")))


def _write_solution(task: Task, solution: Path) -> None:
    if not (reference := task.reference):
        return
    (files := solution / "files").mkdir(parents=True)
    if reference.code:
        (files / "reference.py").write_text(reference.code, "utf-8")
    elif reference.file:
        shutil.copy(reference.file, files)
    else:
        copy_tree(str(reference.directory), str(files), TreeFilter(ignore=[".git", "__pycache__"], links=False))
    solve = (
        f"bash {shlex.quote(f'/solution/files/{reference.script}')}"
        if reference.script
        else "cp -R /solution/files/. ."
    )
    _script(solution / "solve.sh", f"#!/bin/sh\n{solve}\n")


def _script(path: Path, text: str) -> None:
    path.write_text(text, "utf-8")
    path.chmod(0o755)
