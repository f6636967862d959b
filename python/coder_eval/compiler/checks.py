"""Mistakes that show only when a task's blocks are put together."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from coder_eval.compiler.diagnostics import suggest
from coder_eval.compiler.documents import KeyPath
from coder_eval.compiler.pins import Pins
from coder_eval.criteria.base import Criterion
from coder_eval.harnesses.base import Agent, Feature
from coder_eval.providers.prices import Prices
from coder_eval.sandboxes.workspace.ignore import tree_filter
from coder_eval.spec.limits import RunLimits
from coder_eval.spec.sandbox import Repo, Sandbox, TemplateDir
from coder_eval.task import Reference, Simulation

IDLE = ("none", "oracle")
"""The agents that run no model."""
Placed = Sequence[tuple[KeyPath, Criterion]]

_COPIES_ALL = re.compile(r'^\s*(COPY|ADD)\s+(--(?!from)\S+\s+)*\[?"?\./?["\s]', re.I | re.M)
_BUDGETS = ("max_input_tokens", "max_output_tokens", "max_total_tokens", "max_usd")
_LIMITS = {"max_turns": Feature.MAX_TURNS, "max_tool_calls": Feature.MAX_TOOL_CALLS} | dict.fromkeys(
    _BUDGETS, Feature.BUDGETS
)
_SETTINGS = {
    "plugins": Feature.SKILLS,
    "mcp_servers": Feature.MCP_SERVERS,
    "disallowed_tools": Feature.DISALLOWED_TOOLS,
}
_CANNOT = {
    Feature.APPEND_SYSTEM_PROMPT: "add to its system prompt",
    Feature.REPLACE_SYSTEM_PROMPT: "replace its system prompt",
    Feature.SKILLS: "load skills",
    Feature.MCP_SERVERS: "start MCP servers",
    Feature.ALLOWED_TOOLS: "restrict its tools",
    Feature.DISALLOWED_TOOLS: "remove tools",
    Feature.DEFAULT_PERMISSIONS: "run under `permission_mode: default`",
    Feature.MAX_TURNS: "limit turns",
    Feature.MAX_TOOL_CALLS: "limit tool calls",
    Feature.BUDGETS: "keep to a budget",
    Feature.CONVERSATION: "continue a conversation",
}


class Problem(NamedTuple):
    code: str
    path: KeyPath
    """Under a task file's keys."""
    message: str
    help: str | None
    severity: Literal["error", "warning"] = "error"


def _said(code: str, path: KeyPath, text: str, severity: Literal["error", "warning"] = "error") -> Problem:
    message, _, way_out = text.partition("; ")
    return Problem(code, path, message, way_out or None, severity)


def unfilled(path: KeyPath) -> Problem:
    way_out = "rows fill in only the prompts, steps and criteria in the file of a task that has a `dataset`"
    return Problem("invalid-placeholder", path, "`${row.…}` stays as it is here", way_out, "warning")


def _unsupported(agent: Agent, path: KeyPath, feature: Feature) -> Iterator[Problem]:
    if feature not in agent.contract.features:
        message = f"harness `{agent.type}` cannot {_CANNOT[feature]}"
        yield Problem("unsupported-setting", path, message, f"remove `{path[-1]}`, or choose another harness")


def check_agent(agent: Agent, pins: Pins, at: KeyPath = ("agent",)) -> Iterator[Problem]:
    needed = {key: feature for key, feature in _SETTINGS.items() if getattr(agent, key)}
    if agent.allowed_tools is not None:
        needed["allowed_tools"] = Feature.ALLOWED_TOOLS
    if agent.system_prompt_mode == "replace":
        needed["system_prompt_mode"] = Feature.REPLACE_SYSTEM_PROMPT
    elif agent.system_prompt:
        needed["system_prompt"] = Feature.APPEND_SYSTEM_PROMPT
    if agent.permission_mode == "default":
        needed["permission_mode"] = Feature.DEFAULT_PERMISSIONS
    for key, feature in needed.items():
        yield from _unsupported(agent, (*at, key), feature)
    yield from (_said("unsupported-setting", (*at, key), reason) for key, reason in agent.refusals())
    for index, plugin in enumerate(agent.plugins or ()):
        contents, path = pins.plugin(plugin.path), (*at, "plugins", index, "path")
        if not contents.skills and not contents.beyond_skills:
            yield Problem("empty-plugin", path, "this plugin offers nothing", "add `skills/<name>/SKILL.md`", "warning")
        elif contents.beyond_skills and Feature.PLUGINS not in agent.contract.features:
            message = f"harness `{agent.type}` loads a plugin's skills, but not its `{contents.beyond_skills[0]}`"
            way_out = "use `claude-code` to measure the whole plugin"
            yield Problem("unsupported-setting", path, message, way_out, "warning" if contents.skills else "error")


def check_limits(agent: Agent, limits: RunLimits, sources: Mapping[str, str], prices: Prices) -> Iterator[Problem]:
    for key, feature in _LIMITS.items():
        if getattr(limits, key) and sources[f"run_limits.{key}"] != "default":
            yield from _unsupported(agent, ("run_limits", key), feature)
    if limits.max_usd and agent.model and agent.type not in IDLE and not prices.knows(agent.model):
        message = f"`max_usd` cannot be enforced, as model `{agent.model}` has no price"
        way_out = "give its rates under the experiment's `prices`, or use `max_total_tokens`"
        yield Problem("no-price", ("run_limits", "max_usd"), message, way_out)
    if limits.task_timeout and limits.turn_timeout and limits.task_timeout < limits.turn_timeout:
        key = "turn_timeout" if sources["run_limits.task_timeout"] == "default" else "task_timeout"
        message = f"`task_timeout` ({limits.task_timeout} s) is below `turn_timeout` ({limits.turn_timeout} s)"
        way_out = "raise `task_timeout`, which covers grading too, or lower `turn_timeout`"
        yield Problem("timeout-order", ("run_limits", key), message, way_out, "warning")


def check_sandbox(agent: Agent, sandbox: Sandbox) -> Iterator[Problem]:
    if agent.permission_mode == "plan" and sandbox.isolation == "none" and sandbox.driver == "tempdir":
        message = "`plan` needs a read-only workspace, which `isolation: none` cannot give"
        yield Problem("unsupported-setting", ("agent", "permission_mode"), message, "remove one of the two")
    if agent.permission_mode == "plan" and sandbox.driver != "tempdir":
        for key in ("setup", "entrypoint"):
            if getattr(sandbox.docker, key):
                yield _needs_writing(("sandbox", "docker", key))
    for index, source in enumerate(sandbox.template_sources or ()):
        if isinstance(source, Repo) and index:
            way_out = "keep one `repo`, and put it first in the task's list"
            yield Problem("invalid-value", ("sandbox", "template_sources", index), "a `repo` must come first", way_out)
    if sandbox.docker.setup and sandbox.driver == "tempdir":
        yield _needs_docker(("sandbox", "docker", "setup"), "`setup`")


def _needs_writing(path: KeyPath) -> Problem:
    message = f"`permission_mode: plan` needs a read-only workspace, and `{path[-1]}` starts its container writable"
    return Problem("unsupported-setting", path, message, "move that work into the image, or remove one of the two")


def _needs_docker(path: KeyPath, what: str) -> Problem:
    return Problem("unsupported-setting", path, f"{what} works in a container only", "set `sandbox.driver: docker`")


def check_secrecy(sandbox: Sandbox, task_file: str, reference: Reference | None, pins: Pins) -> Iterator[Problem]:
    """No folder that is copied for the agent may hand it the task file or the solution."""
    secrets = {"the task file": task_file, "the reference": reference and (reference.directory or reference.file)}
    for at, folder, keeps, way_out in _copied(sandbox, pins):
        for name, path in secrets.items():
            inside = (
                path
                and path != folder
                and pins.project.absolute(path).removeprefix(pins.project.absolute(folder) + "/")
            )
            if inside and not inside.startswith("/") and keeps(inside):
                yield Problem("leaked-answer", ("sandbox", *at), f"this would give the agent {name}", way_out)


def _copied(sandbox: Sandbox, pins: Pins) -> Iterator[tuple[KeyPath, str, Callable[[str], bool], str]]:
    own_folder = "give what the agent gets a folder of its own"
    for index, source in enumerate(sandbox.template_sources or ()):
        if isinstance(source, TemplateDir):
            keeps = tree_filter(sandbox.ignore_patterns, source.include_patterns).keeps
            way_out = f"{own_folder}, or name the secret in `sandbox.ignore_patterns`"
            yield ("template_sources", index, "path"), source.path, keeps, way_out
    for index, setup in enumerate(sandbox.docker.setup):
        if setup.files:
            yield ("docker", "setup", index, "files"), setup.files, bool, own_folder
    if sandbox.driver != "tempdir" and (dockerfile := sandbox.docker.dockerfile_path):
        file = Path(pins.project.absolute(dockerfile))
        if _COPIES_ALL.search(file.read_text(errors="replace")):
            way_out = "move the Dockerfile, which copies its whole folder, into a folder of its own"
            yield ("docker", "dockerfile_path"), os.path.dirname(dockerfile) or ".", partial(_in_context, file), way_out


def _in_context(dockerfile: Path, path: str) -> bool:
    """True unless `.dockerignore` surely leaves the path out. Its last matching line decides."""
    rules = dockerfile.with_name(".dockerignore")
    lines = rules.read_text("utf-8-sig", errors="replace").splitlines() if rules.is_file() else []
    for line in reversed(lines):
        pattern = os.path.normpath(line.strip().removeprefix("!")).strip("/")
        names, parts = pattern.split("/"), path.split("/")
        matches = all(map(fnmatchcase, parts, names))
        if line.startswith("!") and (matches or "**" in pattern):
            return True
        if matches and len(names) <= len(parts):
            return False
        if len(names) == 2 and names[0] == "**" and any(fnmatchcase(part, names[1]) for part in parts):
            return False
    return True


def check_task(criteria: Placed, written: Mapping[str, Any], graded: bool, pins: Pins) -> Iterator[Problem]:
    """What is wrong with a task under any variant. `written` is its file's mapping."""
    agentless = isinstance(written.get("agent"), dict) and written["agent"].get("type") == "none"
    prompt = written.get("initial_prompt") or ""
    if agentless and prompt:
        way_out = "remove the prompt, or choose a harness"
        yield Problem("invalid-value", ("initial_prompt",), "`type: none` reads no prompt", way_out)
    if "${row." in prompt and not written.get("dataset"):
        yield unfilled(("initial_prompt",))
    if graded and not criteria:
        way_out = "add a criterion, or use `execute`, which does not grade"
        yield Problem("nothing-gates", ("success_criteria",), "the task has no criteria", way_out)
    elif not any(criterion.gating for _, criterion in criteria):
        way_out = "add a criterion whose `weight` is above 0"
        yield Problem("nothing-gates", ("success_criteria",), "no criterion can fail this task", way_out, "warning")
    for path, criterion in criteria:
        for warning in criterion.warnings():
            yield _said("weak-criterion", path, warning, "warning")
        if criterion.needs_reference and not written.get("reference"):
            way_out = "add `reference: {directory: …}` to the task"
            yield Problem("missing-key", path, "this criterion needs a reference, and the task has none", way_out)
        if criterion.suite_thresholds and not written.get("dataset"):
            way_out = "add a `dataset`, or use `pass_threshold`"
            yield Problem("invalid-value", (*path, "suite_thresholds"), "`suite_thresholds` needs a dataset", way_out)
        if criterion.needs_agent and agentless:
            message = f"`{criterion.type}` looks at an agent's work, and `type: none` runs no agent"
            yield Problem("never-passes", path, message, "remove the criterion, or choose a harness")
        for judge in criterion.agents():
            yield from check_agent(judge, pins, (*path, "agent"))


def check_cell(
    criteria: Placed, written: Mapping[str, Any], specs: Mapping[str, Any], prompted: bool
) -> Iterator[Problem]:
    """What is wrong with a task under one variant."""
    agent: Agent = specs["agent"]
    limits: RunLimits = specs["run_limits"]
    simulation: Simulation | None = specs.get("simulation")
    steps = written.get("steps") or ()
    dialog = bool(simulation and simulation.enabled)
    if not (prompted or steps or dialog or agent.type in IDLE):
        way_out = "add `initial_prompt`, `initial_prompt_file` or `steps`"
        yield Problem("missing-key", (), "the task has no prompt", way_out)
    if dialog or len(steps) + prompted > 1:
        yield from _unsupported(agent, ("simulation", "enabled") if dialog else ("steps",), Feature.CONVERSATION)
    if dialog and steps:
        message = "a task cannot have both scripted `steps` and a simulated user"
        yield Problem("invalid-value", ("simulation", "enabled"), message, "keep one of the two")
    if agent.type == "oracle" and not written.get("reference"):
        yield Problem("missing-key", (), "`oracle` applies the reference, and the task has none", "add `reference`")
    if limits.stop_early is not False and (armed := [path for path, criterion in criteria if criterion.armed]):
        if dialog:
            way_out = "remove `stop_early`, or set `run_limits.stop_early: false`"
            yield Problem("invalid-value", (*armed[0], "stop_early"), "a simulated dialog cannot stop early", way_out)
        if not limits.stop_early_gate_threshold:
            at: KeyPath = ("run_limits", "stop_early_gate_threshold")
            yield Problem("invalid-value", at, "with a threshold of 0, any early stop would pass", "raise it")
    if specs["sandbox"].driver == "tempdir":
        for at, criterion in criteria:
            if criterion.type == "harbor_verifier":
                yield _needs_docker(at, "`harbor_verifier`")
        for number, step in enumerate(steps):
            if step.get("setup"):
                yield _needs_docker(("steps", number, "setup"), "`setup`")
    elif agent.permission_mode == "plan":
        yield from (_needs_writing(("steps", at, "setup")) for at, step in enumerate(steps) if step.get("setup"))


def check_skills(criteria: Placed, arms: Sequence[Mapping[str, Any]], pins: Pins) -> Iterator[Problem]:
    """A control arm may lack the skill, but some variant must offer it."""
    wanted = [(path, name) for path, criterion in criteria if (name := vars(criterion).get("skill_name"))]
    plugins = [plugin for specs in arms for plugin in specs["agent"].plugins or ()] if wanted else []
    offered = {skill for plugin in plugins for skill in pins.plugin(plugin.path).skills}
    for path, name in wanted if plugins else ():
        if name.rpartition(":")[2] not in offered and not any(_in_workspace(name, specs, pins) for specs in arms):
            way_out = suggest(name, offered) if offered else f"add `skills/{name}/SKILL.md` to a plugin"
            yield Problem("never-passes", (*path, "skill_name"), f"no variant offers a skill `{name}`", way_out)


def _in_workspace(skill: str, specs: Mapping[str, Any], pins: Pins) -> bool:
    for source in specs["sandbox"].template_sources or ():
        if isinstance(source, TemplateDir):
            pattern = f"**/{glob.escape(skill)}/SKILL.md"
            if glob.glob(pattern, root_dir=pins.project.absolute(source.path), recursive=True, include_hidden=True):
                return True
        elif isinstance(source, Repo) or any(file.path.endswith(f"{skill}/SKILL.md") for file in source.files):
            return True
    return False
