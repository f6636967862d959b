"""For harnesses that take a list of tools with each MCP server."""

from collections.abc import Iterator

from attrs import frozen

from coder_eval.harnesses.base import Agent, McpServer, Turn


@frozen
class Served:
    name: str
    server: McpServer
    allowed: list[str]
    """Empty for all."""
    denied: list[str]

    def lists(self, allowed_key: str, denied_key: str) -> dict[str, list[str]]:
        if self.allowed:
            return {allowed_key: [tool for tool in self.allowed if tool not in self.denied]}
        return {denied_key: self.denied}


class McpListsAgent(Agent):
    def knows_tool(self, name: str) -> bool:
        declared = name.startswith("mcp__") and name.split("__")[1] in self.mcp_servers
        return declared or super().knows_tool(name)

    def served(self, turn: Turn) -> Iterator[Served]:
        """The servers that the tool lists leave, each with the tools that they name."""
        for name, server in turn.mcp_servers.items():
            allowed, denied = _tools_of(name, self.allowed_tools), _tools_of(name, self.disallowed_tools)
            if "*" not in denied and not (allowed and set(allowed) <= set(denied)):
                yield Served(name, server, [] if "*" in allowed else allowed, denied)


def _tools_of(server: str, names: tuple[str, ...] | None) -> list[str]:
    entries = (name.split("__", 2) for name in names or ())
    return [entry[2] if len(entry) > 2 else "*" for entry in entries if entry[:2] == ["mcp", server]]
