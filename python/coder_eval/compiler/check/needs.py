"""Which criteria can be met only with a skill or a tool, and whether a variant's agent has it."""

from collections.abc import Mapping
from typing import Any

from coder_eval.compiler.check.skills import is_in_workspace
from coder_eval.compiler.load.project import Project
from coder_eval.criteria.base import Criterion
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.contract import TOOLS
from coder_eval.harnesses.mcp import ALL_TOOLS, mcp_tools, tools_of_server
from coder_eval.plan import Need


def needs_of(criteria: Mapping[int, Criterion], specs: Mapping[str, Any], project: Project) -> tuple[Need, ...]:
    needs = []
    for index, criterion in criteria.items():
        skill = criterion.needed_skill
        if skill:
            name = skill.rpartition(":")[2]
            needs.append(Need(criterion=index, name=Need.name_of_skill(name), given=_has_skill(name, specs, project)))
        tool = criterion.needed_tool
        if tool:
            needs.append(Need(criterion=index, name=f"the tool {tool}", given=_has_tool(tool, specs["agent"])))
    return tuple(needs)


def _has_skill(name: str, specs: Mapping[str, Any], project: Project) -> bool:
    for plugin in specs["agent"].plugins or ():
        if name in project.plugin(plugin.path).skill_names:
            return True
    return is_in_workspace(name, specs["sandbox"], project)


def _has_tool(name: str, agent: Agent) -> bool:
    for server, tool in mcp_tools([name]):
        return _has_mcp_tool(server, tool, agent)
    if name == "Skill" and not agent.plugins:
        return False
    return name not in TOOLS or agent.permits(name)


def _has_mcp_tool(server: str, tool: str, agent: Agent) -> bool:
    names = {tool, ALL_TOOLS}
    if server not in agent.server_names or names.intersection(tools_of_server(server, agent.disallowed_tools)):
        return False
    allowed = tools_of_server(server, agent.allowed_tools)
    return not allowed or not names.isdisjoint(allowed)
