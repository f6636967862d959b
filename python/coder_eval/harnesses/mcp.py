"""The MCP servers that a task gives to its agent, and their tools' names in tool lists."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidatorFunctionWrapHandler, WrapValidator

from coder_eval.errors import BadInput
from coder_eval.spec.base import Spec
from coder_eval.variables import REFERENCE, Unset, expand

ALL_TOOLS = "*"
_AS_UNDERSCORE = str.maketrans("-.", "__")

ServerName = Annotated[str, Field(pattern=r"^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$")]
"""A server's name becomes part of each of its tools' names, `mcp__<server>__<tool>`."""

Transport = Literal["http", "sse"]


class McpServer(Spec):
    """An MCP server that the harness starts, inside the sandbox."""

    command: str = Field(description="The program.")
    args: tuple[str, ...] = Field((), description="Its arguments.")
    env: dict[str, str] = Field({}, description="Its variables. `${NAME}` is read from the host at run time.")

    def script(self, host: Mapping[str, str]) -> str:
        """A shell script that starts the server. Raises `BadInput` if the host lacks a variable.

        Harnesses are given a script because each would expand a `$` in its own settings in its own way.
        """
        lines = []
        for name, text in self.env.items():
            lines.append(shlex.join(["export", f"{name}={_expanded(text, host)}"]))
        lines.append(shlex.join(["exec", self.command, *self.args]))
        return "\n".join(lines)

    def variables_read(self) -> list[str]:
        """The host variables that `env` names."""
        return _names_in(self.env.values())


class RemoteMcpServer(Spec):
    """An MCP server that is already running, at an address that the agent's network reaches."""

    url: str = Field(pattern=r"^https?://\S+$", description="Its address.")
    transport: Transport = Field("http", description="`http` is streamable HTTP, and `sse` is the older transport.")
    headers: dict[str, str] = Field({}, description="Sent with each request. `${NAME}` is read from the host.")

    def resolved(self, host: Mapping[str, str]) -> Self:
        """With the host's values in its headers. Raises `BadInput` if the host lacks a variable."""
        headers = {name: _expanded(text, host) for name, text in self.headers.items()}
        return self.model_copy(update={"headers": headers})

    def variables_read(self) -> list[str]:
        """The host variables that `headers` names."""
        return _names_in(self.headers.values())


def _by_its_keys(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Chooses the form by its keys, so that a mistake is reported once, and not once for each form."""
    if isinstance(value, McpServer | RemoteMcpServer):
        return handler(value)
    if isinstance(value, dict) and "url" in value:
        return RemoteMcpServer.model_validate(value)
    return McpServer.model_validate(value)


AnyMcpServer = Annotated[McpServer | RemoteMcpServer, WrapValidator(_by_its_keys)]


def _expanded(text: str, host: Mapping[str, str]) -> str:
    try:
        return expand(text, host, braced_only=True)
    except Unset as unset:
        raise BadInput(f"an MCP server needs the variable {unset.name}; set it in the shell or in .env") from None


def _names_in(texts: Iterable[str]) -> list[str]:
    names = []
    for text in texts:
        for reference in REFERENCE.finditer(text):
            if reference["braced"]:
                names.append(reference["braced"])
    return names


class MockTool(Spec):
    """One tool of a mock, and its fixed reply."""

    reply: str = Field(description="`{{input.NAME}}` inserts a field of the call, and `{{file:NAME}}` a fixture.")
    error: bool = Field(False, description="The reply is an error.")
    description: str = Field("", description="What the model is told of the tool.")
    input_schema: dict[str, JsonValue] = Field(
        {"type": "object", "properties": {}, "additionalProperties": True}, description="The JSON Schema of its input."
    )


class McpMock(Spec):
    """An MCP server whose tools give fixed replies."""

    tools: dict[Annotated[str, Field(pattern=r"^[\w.-]+$")], MockTool] = Field(
        min_length=1, description="The tools by name."
    )
    fixtures: dict[str, str] = Field(
        {}, description="Named texts that a reply can insert, as in `{{file:{input.id}.json}}`."
    )
    needs_plugin: bool = Field(
        False, description="The mock replaces a plugin's server, so an agent with no `plugins` does not get it."
    )


def is_same_tool(first: str, second: str) -> bool:
    """Some harnesses spell the `-` or `.` in an MCP tool's name as `_`."""
    if first.startswith("mcp__"):
        return first.translate(_AS_UNDERSCORE) == second.translate(_AS_UNDERSCORE)
    return first == second


def mcp_tools(names: Iterable[str] | None) -> list[tuple[str, str]]:
    """The server and the tool of each MCP entry in a tool list. The tool is `ALL_TOOLS` for a whole server."""
    entries = []
    for name in names or ():
        if name.startswith("mcp__"):
            server, _, tool = name.removeprefix("mcp__").partition("__")
            entries.append((server, tool or ALL_TOOLS))
    return entries


def tools_of_server(server: str, names: Iterable[str] | None) -> list[str]:
    """The tools of one server that a tool list names."""
    return [tool for owner, tool in mcp_tools(names) if owner == server]
