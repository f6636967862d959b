"""A tool through which an agent gives a structured answer, such as a judge's verdict."""

import json
from typing import Any

from coder_eval.harnesses.base import Agent, McpServer
from coder_eval.providers.models import Tool
from coder_eval.records import Iteration

# This MCP server is written in `sh`, which every sandbox has. It only acknowledges: the answer is read from the
# agent's own stream of tool calls, to which nothing in the workspace can write.
_ACKNOWLEDGE = r"""
while IFS= read -r line; do
  case $line in *'"id":'*) ;; *) continue ;; esac
  id=${line##*\"id\":}
  case $line in
    *'"tools/call"'*) answer='"result":{"content":[{"type":"text","text":"Recorded. You are done."}]}' ;;
    *'"tools/list"'*) answer='"result":{"tools":['$1']}' ;;
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},'$2'}' ;;
    *'"ping"'*) answer='"result":{}' ;;
    *) answer='"error":{"code":-32601,"message":"Method not found"}' ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,%s}\n' "${id%%[,\}]*}" "$answer"
done
"""
_SERVER = "grading"
_SERVER_INFO = '"serverInfo":{"name":"grading","version":"1"}'


def definition(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}


def equip(agent: Agent, tool: Tool) -> Agent:
    args = ("-c", _ACKNOWLEDGE, "sh", json.dumps(definition(tool)), _SERVER_INFO)
    servers = agent.mcp_servers | {_SERVER: McpServer(command="/bin/sh", args=args)}
    tools = agent.allowed_tools
    if tools is not None:
        tools += (_served_name(tool),)
    return agent.model_copy(update={"mcp_servers": servers, "allowed_tools": tools})


def submitted(turn: Iteration, tool: Tool) -> list[Any]:
    """Only the last call counts, since a model that is told its arguments are invalid tries again."""
    last_call = []
    for call in turn.commands:
        if call.tool_name == _served_name(tool) and not call.parent_tool_id:
            last_call = [call.parameters]
    return last_call


def _served_name(tool: Tool) -> str:
    return f"mcp__{_SERVER}__{tool.name}"
