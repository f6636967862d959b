"""A setting is enforced by its harness and sandbox, or else rejected."""

from collections.abc import Iterator, Mapping

from coder_eval.compiler.check.problems import Problem, said
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.load.project import Project
from coder_eval.harnesses import STAND_INS
from coder_eval.harnesses.base import LIMITS, Agent, Feature
from coder_eval.providers.prices import Prices
from coder_eval.spec.limits import RunLimits
from coder_eval.spec.sandbox import Repo, Sandbox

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


def unsupported(agent: Agent, path: KeyPath, feature: Feature) -> Iterator[Problem]:
    if feature not in agent.contract.features:
        message = f"harness `{agent.type}` cannot {_CANNOT[feature]}"
        yield Problem("unsupported-setting", path, message, f"remove `{path[-1]}`, or choose another harness")


def check_agent(agent: Agent, project: Project, at: KeyPath = ("agent",)) -> Iterator[Problem]:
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
        yield from unsupported(agent, (*at, key), feature)
    yield from (said("unsupported-setting", (*at, key), reason) for key, reason in agent.refusals())
    for index, plugin in enumerate(agent.plugins or ()):
        contents, path = project.plugin(plugin.path), (*at, "plugins", index, "path")
        if not contents.skills and not contents.beyond_skills:
            way_out = "add `skills/<name>/SKILL.md`, with the file's name in capitals"
            yield Problem("empty-plugin", path, "this plugin offers nothing", way_out, "warning")
        elif contents.beyond_skills and Feature.PLUGINS not in agent.contract.features:
            message = f"harness `{agent.type}` loads a plugin's skills, but not its `{contents.beyond_skills[0]}`"
            way_out = "use `claude-code` to measure the whole plugin"
            yield Problem("unsupported-setting", path, message, way_out, "warning" if contents.skills else "error")
        for skill in contents.skills:
            if need := agent.skips(skill):
                message = f"harness `{agent.type}` will not load the skill `{skill.folder}`"
                yield Problem("unusable-skill", path, message, need, "warning")
            elif not skill.front_matter:
                way_out = "start its SKILL.md with `name` and `description` between `---` lines"
                yield Problem(
                    "unusable-skill", path, f"the skill `{skill.folder}` has no front matter", way_out, "warning"
                )


def check_limits(agent: Agent, limits: RunLimits, sources: Mapping[str, str], prices: Prices) -> Iterator[Problem]:
    for key, feature in LIMITS.items():
        if getattr(limits, key) and sources[f"run_limits.{key}"] != "default":
            yield from unsupported(agent, ("run_limits", key), feature)
    yield from (said("unsupported-setting", ("run_limits", key), why) for key, why in agent.limit_refusals(limits))
    if limits.max_usd and agent.model and agent.type not in STAND_INS and not prices.knows(agent.model):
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
                yield needs_writing(("sandbox", "docker", key))
    for index, source in enumerate(sandbox.template_sources or ()):
        if isinstance(source, Repo) and index:
            way_out = "keep one `repo`, and put it first in the task's list"
            yield Problem("invalid-value", ("sandbox", "template_sources", index), "a `repo` must come first", way_out)
    if sandbox.docker.setup and sandbox.driver == "tempdir":
        yield needs_docker(("sandbox", "docker", "setup"), "`setup`")


def needs_writing(path: KeyPath) -> Problem:
    message = f"`permission_mode: plan` needs a read-only workspace, and `{path[-1]}` starts its container writable"
    return Problem("unsupported-setting", path, message, "move that work into the image, or remove one of the two")


def needs_docker(path: KeyPath, what: str) -> Problem:
    return Problem("unsupported-setting", path, f"{what} works in a container only", "set `sandbox.driver: docker`")
