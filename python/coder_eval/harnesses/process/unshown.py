"""What was declared and never reached the model, for a harness that does not say what it has loaded."""

import re

from coder_eval.harnesses.base import Agent, Instructions, mcp_tools
from coder_eval.harnesses.process.plugins import StagedPlugins
from coder_eval.providers.gateway.requests import ModelRequest, strings_in


def unshown(agent: Agent, plugins: StagedPlugins, request: ModelRequest) -> list[str]:
    """The skills, MCP servers and instructions that are not in the agent's first request. Any mention counts."""
    if not plugins.skills and not agent.server_names and not isinstance(agent.instructions, Instructions):
        return []
    if not request.has_tools:
        # The agent got no further than a side request.
        return []
    text = "\n".join(string.text for string in strings_in(request.fields))
    missing = []
    denied = dict(mcp_tools(agent.disallowed_tools))
    for server in agent.server_names:
        # Each harness joins a server's name to `mcp` or to a tool's name, and some spell its `-` as `_`.
        name = server.replace("-", "[-_]")
        if server not in denied and not re.search(rf"mcp_+{name}|\b{name}[-_]\w", text):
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
