"""Writes a plan's tasks as Harbor task folders, which any of Harbor's agents can work on."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import tomli_w

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.environment import load_environment
from coder_eval.errors import BadInput, Fault
from coder_eval.harbor import runtime
from coder_eval.harbor.exported_network import network_warnings, phase_network, unsupported_hosts
from coder_eval.harbor.image import workspace_path_folders, write_environment
from coder_eval.harbor.output import check_distinct, new_folder, write_yaml
from coder_eval.plan import Cell, Plan
from coder_eval.sandboxes.base import Host
from coder_eval.sandboxes.process.launcher import Launcher
from coder_eval.sandboxes.scratch import scratch_folder
from coder_eval.sandboxes.workspace.sources import Sources
from coder_eval.task import CLEAN_UP, Task

_JUDGE_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
_SHORTEST_VERIFIER_TIMEOUT = 600
_GRADING_KEYS = {"description", "initial_prompt", "success_criteria", "reference", "checker_context"}

_TEST_SCRIPT = """\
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
    """Returns the folder of each exported task."""
    if sys.platform != "linux":
        raise BadInput("an exported task is graded by a copy of this installation; export it on Linux")
    tasks = [plan.task(cell) for cell in plan.cells]
    _check_exportable(tasks)
    _warn_of_post_run(tasks, warn)
    for warning in network_warnings(tasks):
        warn(warning)
    names = [_folder_name(plan, cell) for cell in plan.cells]
    check_distinct(names)

    async with AsyncExitStack() as stack:
        draft = stack.enter_context(new_folder(output))
        scratch = stack.enter_context(scratch_folder())
        host = Host(scratch=scratch, env=load_environment(), project=plan.root, snapshot=plan.root, hidden=())
        launcher = Launcher()
        stack.push_async_callback(launcher.close)
        sources = Sources(host, launcher)
        package = scratch / "coder_eval.zip"
        runtime.archive(package)
        for cell, task, name in zip(plan.cells, tasks, names, strict=True):
            folder = draft / name
            workspace = folder / "tests/start"
            await _prepare_workspace(sources, task, workspace)
            os.link(package, folder / "tests" / package.name)
            config = _task_config(task, name or _slug(task.task_id))
            (folder / "task.toml").write_text(tomli_w.dumps(config), "utf-8")
            (folder / "instruction.md").write_text(task.initial_prompt or "", "utf-8")
            write_environment(plan, cell, task, workspace, folder / "environment")
            _write_tests(plan, cell, task, folder / "tests")
            _write_solution(task, folder / "solution")
    return [output / name for name in names]


def _check_exportable(tasks: list[Task]) -> None:
    lines = []
    for task in tasks:
        for setting in _unsupported_settings(task):
            lines.append(f"  {task.suite_id or task.task_id}: {setting}")
    if lines:
        # The rows of a dataset give the same lines.
        distinct = "\n".join(dict.fromkeys(lines))
        raise BadInput(f"Harbor has no way to express these:\n{distinct}")


def _unsupported_settings(task: Task) -> Iterator[str]:
    sandbox = task.sandbox
    docker = sandbox.docker
    criterion_types = {criterion.type for criterion in task.success_criteria}
    if task.steps:
        yield "`steps`"
    elif not task.initial_prompt:
        yield "a task with no prompt"
    if task.simulation and task.simulation.enabled:
        yield "`simulation`"
    if sandbox.record_cli or "cli_called" in criterion_types:
        yield "`record_cli` and `cli_called`"
    if "harbor_verifier" in criterion_types:
        yield "`harbor_verifier`; use the Harbor task that it came from"
    agent_grants = sandbox.readable or sandbox.writable
    grader_grants = sandbox.grading.readable or sandbox.grading.writable
    if agent_grants or grader_grants or docker.extra_mounts:
        yield "paths of the host"
    yield from unsupported_hosts(sandbox)
    if docker.compose_file or docker.skills_dir:
        yield "`compose_file` and `skills_dir` of `sandbox.docker`"
    if docker.setup:
        yield "`sandbox.docker.setup`"
    if docker.build.args or docker.build.secrets or docker.build.extra_args:
        yield "`sandbox.docker.build`"
    if sandbox.limits.max_pids:
        yield "`sandbox.limits.max_pids`"
    if docker.working_dir == "auto" and workspace_path_folders(task):
        yield "folders on PATH with `working_dir: auto`"


def _warn_of_post_run(tasks: list[Task], warn: Callable[[str], None]) -> None:
    names = []
    for task in tasks:
        if any(entry.command != CLEAN_UP for entry in task.post_run):
            names.append(task.suite_id or task.task_id)
    if names:
        distinct = ", ".join(dict.fromkeys(names))
        warn(f"warning: Harbor runs nothing after grading, so `post_run` is left out of {distinct}")


def _slug(text: str) -> str:
    """The text as the name of one folder."""
    flat = text.replace("/", "__")
    return re.sub(r"[^\w.-]|\.\.", "_", flat, flags=re.ASCII)


def _folder_name(plan: Plan, cell: Cell) -> str:
    """Where a cell goes in the output folder. A lone task goes in that folder itself."""
    if plan.experiment_path or len(plan.variants) > 1:
        return f"{cell.variant_id}/{_slug(cell.task_id)}"
    if len(plan.cells) > 1:
        return _slug(cell.task_id)
    return ""


async def _prepare_workspace(sources: Sources, task: Task, workspace: Path) -> None:
    workspace.mkdir(parents=True)
    try:
        await sources.copy_templates(task.sandbox, workspace)
    except Fault as fault:
        raise BadInput(f"{task.task_id}: {fault}") from None


def _task_config(task: Task, name: str) -> dict[str, Any]:
    """The contents of `task.toml`."""
    limits = task.sandbox.limits
    docker = task.sandbox.docker
    run_limits = task.run_limits
    agent_timeouts = [seconds for seconds in (run_limits.turn_timeout, run_limits.task_timeout) if seconds]
    verifier_variables: list[str] = []
    if any(criterion.judge for criterion in task.success_criteria):
        verifier_variables += _JUDGE_VARIABLES
    verifier_variables += task.sandbox.grading.env_passthrough

    tables: dict[str, dict[str, Any]] = {
        "task": {
            "name": "coder-eval/" + _slug(name).lstrip("._-"),
            "description": task.description,
            "keywords": task.tags,
        },
        # A weighted score alone does not say whether every criterion met its threshold.
        "metadata": {"coder_eval_verdict_key": "passed"},
        "agent": {"timeout_sec": min(agent_timeouts, default=None), **phase_network(task.sandbox, "agent")},
        "verifier": {
            "timeout_sec": max(run_limits.task_timeout or 0, _SHORTEST_VERIFIER_TIMEOUT),
            "env": _from_harbors_host(verifier_variables),
            **phase_network(task.sandbox, "grader"),
        },
        "solution": {"env": docker.solution_env},
        "environment": {
            "build_timeout_sec": docker.build.timeout,
            "network_mode": "no-network" if docker.network == "none" else "public",
            "cpus": limits.max_cpus,
            "memory_mb": limits.max_memory_mb,
            "storage_mb": limits.max_disk_mb,
            "env": _container_variables(task),
        },
    }
    config: dict[str, Any] = {"schema_version": "1.4"}
    for title, table in tables.items():
        # TOML has no null.
        filled = {key: value for key, value in table.items() if value}
        if filled:
            config[title] = filled
    return config


def _container_variables(task: Task) -> dict[str, str]:
    docker = task.sandbox.docker
    names = set(task.sandbox.env_passthrough)
    names.update(docker.env_passthrough, docker.env_passthrough_extra)
    names -= {"HOME", "PATH"}
    return _from_harbors_host(sorted(names)) | docker.env


def _from_harbors_host(names: Iterable[str]) -> dict[str, str]:
    """An `env` table that takes each variable from Harbor's host, and leaves it empty if it is not set there."""
    return {name: f"${{{name}:-}}" for name in names}


def _write_tests(plan: Plan, cell: Cell, task: Task, tests: Path) -> None:
    """Writes a task that only grades, among copies of what its graders read, laid out as in the project."""
    task_folder = Path(plan.locate(cell.task_path)).parent
    inputs = []
    folders = [task_folder]
    for index in cell.grading.inputs:
        pinned = plan.inputs[index]
        if pinned.kind != "dataset":
            source = Path(plan.locate(pinned.path))
            inputs.append((source, pinned))
            folders.append(source if source.is_dir() else source.parent)
    root = os.path.commonpath(folders)

    def in_tests(path: str | Path) -> str:
        return os.path.normpath("project/" + os.path.relpath(path, root))

    def in_container(path: str) -> str:
        return f"/tests/{in_tests(path)}"

    # One folder may be several inputs, each with its own filter. Their copies add up.
    for source, pinned in inputs:
        copy_tree(source, tests, pinned.filter(), in_tests(source))

    task_file = f"{in_tests(task_folder)}/coder-eval-task.yaml"
    relocated = plan.task(cell, in_container)
    has_files = any((tests / "start").iterdir())
    write_yaml(tests / task_file, _grading_task(relocated, has_files=has_files))
    script = _TEST_SCRIPT.format(
        python=runtime.PYTHON,
        command=runtime.command("$package"),
        task=shlex.quote(f"/tests/{task_file}"),
    )
    _write_script(tests / "test.sh", script)


def _grading_task(task: Task, *, has_files: bool) -> dict[str, Any]:
    grading = task.model_dump(mode="json", include=_GRADING_KEYS, exclude_unset=True)
    for criterion in grading["success_criteria"]:
        # Each row of a dataset is a task of its own in Harbor.
        criterion.pop("suite_thresholds", None)
    templates = []
    if has_files:
        templates.append({"type": "template_dir", "path": "/tests/start", "include_patterns": ["*"]})
    return {
        "task_id": _slug(task.task_id),
        **grading,
        "agent": {"type": "command", "command": "true"},
        "sandbox": {
            "isolation": "none",
            "python": None,
            "template_sources": templates,
            "ignore_patterns": list(task.sandbox.ignore_patterns),
            "env_passthrough": [*_container_variables(task), *task.sandbox.grading.env_passthrough],
        },
    }


def _write_solution(task: Task, solution: Path) -> None:
    reference = task.reference
    if not reference:
        return
    files = solution / "files"
    files.mkdir(parents=True)
    if reference.code:
        (files / "reference.py").write_text(reference.code, "utf-8")
    elif reference.file:
        shutil.copy(reference.file, files)
    else:
        tree_filter = TreeFilter(ignore=[".git", "__pycache__"], links=False)
        copy_tree(str(reference.directory), str(files), tree_filter)

    if reference.script:
        command = "bash " + shlex.quote(f"/solution/files/{reference.script}")
    else:
        command = "cp -R /solution/files/. ."
    _write_script(solution / "solve.sh", f"#!/bin/sh\n{command}\n")


def _write_script(path: Path, text: str) -> None:
    path.write_text(text, "utf-8")
    path.chmod(0o755)
