"""A client for version 1 of the Agent Client Protocol. It initializes, opens the session, and sends one prompt."""

from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any

from attrs import define

from coder_eval.errors import Fault
from coder_eval.harnesses.launch import json_line
from coder_eval.harnesses.mcp import McpServer, RemoteMcpServer
from coder_eval.outcomes import AGENT_AUTH_ERROR

Json = dict[str, Any]

_VERSION = 1
_AUTHENTICATION_REQUIRED = -32000
_METHOD_NOT_FOUND = -32601


class _RequestId(IntEnum):
    INITIALIZE = 1
    OPEN_SESSION = 2
    PROMPT = 3


@define(kw_only=True)
class Client:
    """Each request is sent when the answer to the one before arrives.

    It offers no files and no terminal, so the agent uses its own tools, inside the sandbox.
    """

    prompt: str
    workspace: Path
    session_id: str | None
    mcp_servers: Mapping[str, McpServer | RemoteMcpServer]
    approves: bool
    """Whether a call that the agent asks about may run."""
    _awaited: _RequestId = _RequestId.INITIALIZE
    _is_cancelled: bool = False

    def initialize(self) -> bytes:
        capabilities = {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
        params = {"protocolVersion": _VERSION, "clientCapabilities": capabilities}
        return self._request(_RequestId.INITIALIZE, "initialize", params)

    def respond(self, message: Json) -> bytes:
        if "method" in message:
            return self._answer(message)
        if message["id"] != self._awaited or self._awaited is _RequestId.PROMPT or self._is_cancelled:
            return b""
        if message.get("error") is not None:
            raise self._refusal(_object(message["error"]))
        result = _object(message.get("result"))
        if self._awaited is _RequestId.INITIALIZE:
            return self._open_session(result)
        return self._send_prompt(result)

    def cancel(self) -> bytes:
        self._is_cancelled = True
        if self._awaited is not _RequestId.PROMPT:
            return b""
        return _line(method="session/cancel", params={"sessionId": self.session_id})

    def _request(self, request_id: _RequestId, method: str, params: Json) -> bytes:
        self._awaited = request_id
        return _line(id=request_id, method=method, params=params)

    def _open_session(self, agent: Json) -> bytes:
        version = agent.get("protocolVersion")
        if version != _VERSION:
            raise Fault("agent_config_error", f"the agent speaks version {version} of ACP; {_VERSION} is needed")
        capabilities = _object(agent.get("agentCapabilities"))
        servers = [_describe_server(name, server, capabilities) for name, server in self.mcp_servers.items()]
        params: Json = {"cwd": str(self.workspace), "mcpServers": servers}
        if not self.session_id:
            return self._request(_RequestId.OPEN_SESSION, "session/new", params)
        method = _method_to_continue(capabilities)
        return self._request(_RequestId.OPEN_SESSION, method, params | {"sessionId": self.session_id})

    def _send_prompt(self, session: Json) -> bytes:
        self.session_id = self.session_id or session.get("sessionId")
        if not self.session_id:
            raise Fault("agent_config_error", "the agent opened a session, but returned no `sessionId`")
        params = {"sessionId": self.session_id, "prompt": [{"type": "text", "text": self.prompt}]}
        return self._request(_RequestId.PROMPT, "session/prompt", params)

    def _refusal(self, error: Json) -> Fault:
        cause = str(error.get("message"))
        if error.get("data"):
            cause += f": {error['data']}"
        step = "initialize" if self._awaited is _RequestId.INITIALIZE else "open its session"
        category = AGENT_AUTH_ERROR if error.get("code") == _AUTHENTICATION_REQUIRED else "agent_config_error"
        return Fault(category, f"the agent did not {step}: {cause}")

    def _answer(self, request: Json) -> bytes:
        if request["method"] != "session/request_permission":
            return _line(id=request["id"], error={"code": _METHOD_NOT_FOUND, "message": "Method not found"})
        options = _object(request.get("params")).get("options")
        outcome = self._choose(options if isinstance(options, list) else [])
        return _line(id=request["id"], result={"outcome": outcome})

    def _choose(self, options: list[Any]) -> Json:
        # An `always` option is the last resort, since the agent may save that choice in the workspace.
        kinds = ("allow_once", "allow_always") if self.approves else ("reject_once", "reject_always")
        for kind in kinds:
            for option in map(_object, options):
                if option.get("kind") == kind and not self._is_cancelled:
                    return {"outcome": "selected", "optionId": option.get("optionId")}
        return {"outcome": "cancelled"}


def _describe_server(name: str, server: McpServer | RemoteMcpServer, capabilities: Json) -> Json:
    if isinstance(server, McpServer):
        return {"name": name, "command": server.command, "args": server.args, "env": []}
    if not _object(capabilities.get("mcpCapabilities")).get(server.transport):
        raise Fault("agent_config_error", f"the agent cannot reach the MCP server `{name}` over `{server.transport}`")
    headers = [{"name": key, "value": value} for key, value in server.headers.items()]
    return {"type": server.transport, "name": name, "url": server.url, "headers": headers}


def _method_to_continue(capabilities: Json) -> str:
    if _object(capabilities.get("sessionCapabilities")).get("resume") is not None:
        return "session/resume"
    if capabilities.get("loadSession"):
        return "session/load"
    problem = "the agent can neither load nor resume a session, so it cannot take a second prompt"
    way_out = "remove `steps` or `simulation`, or give each step `new_conversation: true`"
    raise Fault("agent_config_error", f"{problem}; {way_out}")


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _line(**message: Any) -> bytes:
    return json_line(jsonrpc="2.0", **message)
