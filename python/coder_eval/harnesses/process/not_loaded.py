"""Finds the plugins, skills, MCP servers and instructions that a task declares and its harness did not load."""

import re
from collections.abc import Mapping
from typing import Any

from coder_eval.harnesses.base import Agent, Instructions, Skill, mcp_tools
from coder_eval.harnesses.process.plugins import StagedPlugins
from coder_eval.harnesses.skill_use import without_plugin
from coder_eval.providers.gateway.requests import ModelRequest, strings_in


def missing_from_stream(agent: Agent, summary: Mapping[str, Any], plugins: StagedPlugins) -> list[str]:
    """For a harness whose stream lists what it has loaded. `summary` is the ledger's."""
    missing = []
    if summary["plugins_loaded"] is not None:
        for name in plugins.names:
            if name not in summary["plugins_loaded"]:
                missing.append(f"plugin `{name}`")

    if summary["servers_loaded"] is not None:
        for name in _expected_servers(agent):
            if name not in summary["servers_loaded"]:
                missing.append(f"MCP server `{name}`")

    if summary["skills_offered"] is not None and agent.permits("Skill"):
        # A harness may put the name of a skill's plugin before the skill's own.
        offered = {without_plugin(name) for name in summary["skills_offered"]}
        for skill in plugins.skills:
            if _is_missing(skill, offered):
                missing.append(f"skill `{skill.folder}`")
    return missing


def _expected_servers(agent: Agent) -> list[str]:
    """A server whose tools are denied can look like one that failed to start, so it is not checked."""
    with_denied_tools = {server for server, _ in mcp_tools(agent.disallowed_tools)}
    return [server for server in agent.server_names if server not in with_denied_tools]


def _is_missing(skill: Skill, offered: set[str]) -> bool:
    # Claude Code loads a skill that is not for users, and leaves it out of its list.
    if skill.says("user-invocable", False):
        return False
    # It also holds back a skill with `paths` until the agent touches one of them.
    if skill.front_matter.get("paths"):
        return False
    return skill.folder not in offered and skill.name not in offered


def missing_from_request(agent: Agent, plugins: StagedPlugins, request: ModelRequest) -> list[str]:
    """For a harness that lists nothing. Any mention in the agent's first request counts as loaded."""
    if not plugins.skills and not agent.server_names and not isinstance(agent.instructions, Instructions):
        return []
    if not request.has_tools:
        # The agent sent only a side request, such as one for a title.
        return []
    text = "\n".join(string.text for string in strings_in(request.fields))
    missing = []
    for server in _expected_servers(agent):
        # Each harness joins a server's name to `mcp` or to a tool's name, and some spell its `-` as `_`.
        name = server.replace("-", "[-_]")
        if not re.search(rf"mcp_+{name}|\b{name}[-_]\w", text):
            missing.append(f"MCP server `{server}`")
    if agent.permits("Skill"):
        for skill in plugins.skills:
            is_held_back = agent.keeps_from_model(skill) or skill.front_matter.get("paths")
            if not is_held_back and skill.name not in text and skill.folder not in text:
                missing.append(f"skill `{skill.folder}`")
    if isinstance(agent.instructions, Instructions) and not _shows_any_line(text, agent.instructions.text):
        missing.append(f"the instructions in `{agent.instruction_names[0]}`")
    return missing


def _shows_any_line(request_text: str, instructions: str) -> bool:
    """A harness may drop a file's comments and replace its imports, so the whole text need not be there."""
    lines = [line.strip() for line in instructions.splitlines()]
    prose = [line for line in lines if re.search(r"\w", line) and "@" not in line and "<!--" not in line]
    return not prose or any(line in request_text for line in prose)
