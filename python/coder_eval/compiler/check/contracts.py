"""A setting is enforced by its harness and sandbox, or else rejected."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from coder_eval.compiler.check.problems import Problem, problem_from_text
from coder_eval.compiler.diagnostics.diagnostic import Severity
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.load.plugins import PluginContents
from coder_eval.compiler.load.project import Project
from coder_eval.errors import BadInput
from coder_eval.harnesses import STAND_INS
from coder_eval.harnesses.base import LIMITS, Agent, Feature
from coder_eval.providers.prices import Prices
from coder_eval.spec.docker import Docker
from coder_eval.spec.limits import RunLimits
from coder_eval.spec.sandbox import Repo, Sandbox

_FEATURE_WORDING = {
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


def check_feature(agent: Agent, path: KeyPath, feature: Feature) -> Iterator[Problem]:
    """The setting at `path` needs this feature of the harness."""
    if feature not in agent.contract.features:
        message = f"harness `{agent.type}` cannot {_FEATURE_WORDING[feature]}"
        way_out = f"remove `{path[-1]}`, or choose another harness"
        yield Problem("unsupported-setting", path, message, way_out, about_harness=True)


def check_agent(agent: Agent, project: Project, path: KeyPath = ("agent",)) -> Iterator[Problem]:
    for key, feature in _needed_features(agent).items():
        yield from check_feature(agent, (*path, key), feature)
    for key, reason in agent.refusals():
        yield problem_from_text("unsupported-setting", (*path, key), reason, about_harness=True)
    for index, plugin in enumerate(agent.plugins or ()):
        contents = project.plugin(plugin.path)
        plugin_path = (*path, "plugins", index, "path")
        yield from _check_plugin(agent, contents, plugin_path)
        yield from _check_plugin_skills(agent, contents, plugin_path)


def _needed_features(agent: Agent) -> dict[str, Feature]:
    """The feature that each of the agent's settings needs, by the setting's key."""
    needed = {}
    if agent.plugins:
        needed["plugins"] = Feature.SKILLS
    if agent.mcp_servers:
        needed["mcp_servers"] = Feature.MCP_SERVERS
    if agent.mocks:
        needed["mcp_mocks"] = Feature.MCP_SERVERS
    if agent.disallowed_tools:
        needed["disallowed_tools"] = Feature.DISALLOWED_TOOLS
    if agent.allowed_tools is not None:
        needed["allowed_tools"] = Feature.ALLOWED_TOOLS
    if agent.system_prompt_mode == "replace":
        needed["system_prompt_mode"] = Feature.REPLACE_SYSTEM_PROMPT
    elif agent.system_prompt:
        needed["system_prompt"] = Feature.APPEND_SYSTEM_PROMPT
    if agent.permission_mode == "default":
        needed["permission_mode"] = Feature.DEFAULT_PERMISSIONS
    return needed


def _check_plugin(agent: Agent, contents: PluginContents, path: KeyPath) -> Iterator[Problem]:
    needed_parts = contents.beyond_skills
    if agent.mcp_mocks is not None:
        # No harness starts the plugin's servers, since mocks stand in for them.
        needed_parts = tuple(part for part in needed_parts if part != ".mcp.json")
    if not contents.skills and not contents.beyond_skills:
        way_out = "add `skills/<name>/SKILL.md`, with the file's name in capitals"
        yield Problem("empty-plugin", path, "this plugin offers nothing", way_out, "warning")
    elif needed_parts and Feature.PLUGINS not in agent.contract.features:
        message = f"harness `{agent.type}` loads a plugin's skills, but not its `{needed_parts[0]}`"
        way_out = "use `claude-code` to measure the whole plugin"
        severity: Severity = "warning" if contents.skills else "error"
        yield Problem("unsupported-setting", path, message, way_out, severity, about_harness=True)


def _check_plugin_skills(agent: Agent, contents: PluginContents, path: KeyPath) -> Iterator[Problem]:
    for skill in contents.skills:
        requirement = agent.skips(skill)
        if requirement:
            message = f"harness `{agent.type}` will not load the skill `{skill.folder}`"
            yield Problem("unusable-skill", path, message, requirement, "warning")
        elif not skill.front_matter:
            message = f"the skill `{skill.folder}` has no front matter"
            way_out = "start its SKILL.md with `name` and `description` between `---` lines"
            yield Problem("unusable-skill", path, message, way_out, "warning")


def check_limits(agent: Agent, limits: RunLimits, sources: Mapping[str, str], prices: Prices) -> Iterator[Problem]:
    """`sources` has the layer that wrote each dotted key. A limit that the user did not write needs no support."""
    for key, feature in LIMITS.items():
        if getattr(limits, key) and sources[f"run_limits.{key}"] != "default":
            yield from check_feature(agent, ("run_limits", key), feature)
    for key, reason in agent.limit_refusals(limits):
        yield problem_from_text("unsupported-setting", ("run_limits", key), reason, about_harness=True)

    has_budget = limits.max_usd and agent.type not in STAND_INS
    if has_budget and agent.model and not prices.knows(agent.model):
        message = f"`max_usd` cannot be enforced, as model `{agent.model}` has no price"
        way_out = "give its rates under the experiment's `prices`, or use `max_total_tokens`"
        yield Problem("no-price", ("run_limits", "max_usd"), message, way_out)

    if limits.task_timeout and limits.turn_timeout and limits.task_timeout < limits.turn_timeout:
        written_key = "task_timeout"
        if sources["run_limits.task_timeout"] == "default":
            written_key = "turn_timeout"
        message = f"`task_timeout` ({limits.task_timeout} s) is below `turn_timeout` ({limits.turn_timeout} s)"
        way_out = "raise `task_timeout`, which covers grading too, or lower `turn_timeout`"
        yield Problem("timeout-order", ("run_limits", written_key), message, way_out, "warning")


def check_sandbox(agent: Agent, sandbox: Sandbox, project: Project) -> Iterator[Problem]:
    if agent.permission_mode == "plan":
        yield from _check_read_only(sandbox)
    for index, source in enumerate(sandbox.template_sources or ()):
        if index > 0 and isinstance(source, Repo):
            path = ("sandbox", "template_sources", index)
            way_out = "keep one `repo`, and put it first in the task's list"
            yield Problem("invalid-value", path, "a `repo` must come first", way_out)
    has_allowed_hosts = sandbox.allowed_hosts("agent") or sandbox.allowed_hosts("grader")
    if sandbox.driver == "docker" and sandbox.docker.network == "none" and has_allowed_hosts:
        message = "`none` blocks the hosts that `sandbox.network` allows"
        yield Problem("invalid-value", ("sandbox", "docker", "network"), message, "remove one of the two")
    for key in ("setup", "compose_file", "skills_dir"):
        if getattr(sandbox.docker, key) and sandbox.driver != "docker":
            yield needs_docker(("sandbox", "docker", key), key)
    if sandbox.docker.skills_dir:
        yield from check_feature(agent, ("sandbox", "docker", "skills_dir"), Feature.SKILLS)
    if sandbox.docker.compose_file:
        yield from _check_compose_file(sandbox.docker, Path(project.absolute(sandbox.docker.compose_file)))


def _check_compose_file(docker: Docker, file: Path) -> Iterator[Problem]:
    from coder_eval.sandboxes.docker.compose.stack import check_before_run

    try:
        check_before_run(docker, file)
    except BadInput as error:
        yield problem_from_text("invalid-value", ("sandbox", "docker", "compose_file"), str(error))


def _check_read_only(sandbox: Sandbox) -> Iterator[Problem]:
    if sandbox.driver != "tempdir":
        for key in ("setup", "entrypoint", "compose_file", "skills_dir"):
            if getattr(sandbox.docker, key):
                yield needs_writing(("sandbox", "docker", key))
    elif sandbox.isolation == "none":
        message = "`plan` needs a read-only workspace, which `isolation: none` cannot give"
        yield Problem("unsupported-setting", ("agent", "permission_mode"), message, "remove one of the two")


def needs_writing(path: KeyPath) -> Problem:
    message = f"`permission_mode: plan` needs a read-only workspace, and `{path[-1]}` starts its container writable"
    way_out = "move that work into the image, or remove one of the two"
    return Problem("unsupported-setting", path, message, way_out)


def needs_docker(path: KeyPath, name: str) -> Problem:
    message = f"`{name}` works in a container only"
    return Problem("unsupported-setting", path, message, "set `sandbox.driver: docker`")
