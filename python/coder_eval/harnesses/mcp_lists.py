"""For harnesses that take a list of tools with each MCP server."""

from collections.abc import Iterator
from typing import Any

from coder_eval.harnesses.base import Agent, Turn


class McpListsAgent(Agent):
    def servers(self, turn: Turn, allow_key: str, deny_key: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """The name and settings of each server that the tool lists leave, with its own list under one of the keys."""
        for name, server in turn.mcp_servers.items():
            allowed, denied = _tools_of(name, self.allowed_tools), _tools_of(name, self.disallowed_tools)
            if "*" in denied:
                continue
            if not allowed or "*" in allowed:
                yield name, server.model_dump() | {deny_key: denied}
            elif left := [tool for tool in allowed if tool not in denied]:
                yield name, server.model_dump() | {allow_key: left}


def _tools_of(server: str, names: tuple[str, ...] | None) -> list[str]:
    entries = (name.split("__", 2) for name in names or ())
    return [entry[2] if len(entry) > 2 else "*" for entry in entries if entry[:2] == ["mcp", server]]
