"""Our side of the JSON-RPC exchange with `codex app-server`."""

from enum import IntEnum
from pathlib import Path
from typing import Any

from attrs import define

from coder_eval.errors import Fault
from coder_eval.harnesses.launch import json_line

Json = dict[str, Any]

_METHOD_NOT_FOUND = -32601


class _RequestId(IntEnum):
    INITIALIZE = 1
    OPEN_THREAD = 2
    START_TURN = 3
    INTERRUPT = 4
    LIST_SKILLS = 5


@define(kw_only=True)
class AppServerClient:
    """Initializes the server, lists the skills, opens the thread, and starts the turn.

    Each request is sent when the answer to the one before arrives.
    """

    prompt: str
    image_urls: tuple[str, ...] = ()
    thread_id: str | None
    thread_settings: Json
    skills: tuple[Path, ...]
    turn_id: str | None = None

    def initialize(self) -> bytes:
        redundant_notifications = [
            "rawResponseItem/completed",
            "item/commandExecution/outputDelta",
            "item/agentMessage/delta",
        ]
        params = {
            "clientInfo": {"name": "coder-eval", "version": "1"},
            "capabilities": {"experimentalApi": True, "optOutNotificationMethods": redundant_notifications},
        }
        return json_line(id=_RequestId.INITIALIZE, method="initialize", params=params)

    def respond(self, message: Json) -> bytes:
        if "method" not in message:
            return self._next_request(message)
        is_notification = "id" not in message
        if is_notification:
            return b""
        # Codex asks for an approval, or for the answer to a question.
        error = {"code": _METHOD_NOT_FOUND, "message": "nobody is here to answer"}
        return json_line(id=message["id"], error=error)

    def interrupt(self) -> bytes:
        if not self.turn_id:
            return b""
        params = {"threadId": self.thread_id, "turnId": self.turn_id}
        return json_line(id=_RequestId.INTERRUPT, method="turn/interrupt", params=params)

    def _next_request(self, answer: Json) -> bytes:
        if "error" in answer and answer["id"] != _RequestId.INTERRUPT:
            raise Fault("agent_config_error", f"Codex did not start: {answer['error']['message']}")
        match answer["id"]:
            case _RequestId.INITIALIZE:
                initialized = json_line(method="initialized")
                if self.skills:
                    return initialized + json_line(id=_RequestId.LIST_SKILLS, method="skills/list", params={})
                return initialized + self._open_thread()
            case _RequestId.LIST_SKILLS:
                self._check_skills(answer["result"]["data"])
                return self._open_thread()
            case _RequestId.OPEN_THREAD:
                self.thread_id = answer["result"]["thread"]["id"]
                return self._start_turn()
            case _RequestId.START_TURN:
                self.turn_id = answer["result"]["turn"]["id"]
        return b""

    def _check_skills(self, listings: list[Json]) -> None:
        """Raises `Fault` if one of the plugins' skills did not load. The workspace's skills are not checked."""
        for listing in listings:
            for error in listing["errors"]:
                file = Path(error["path"])
                if any(map(file.is_relative_to, self.skills)):
                    reason = f"the harness did not load skill `{file.parent.name}`: {error['message']}"
                    raise Fault("agent_config_error", reason)

    def _open_thread(self) -> bytes:
        if self.thread_id:
            params = self.thread_settings | {"threadId": self.thread_id, "excludeTurns": True}
            return json_line(id=_RequestId.OPEN_THREAD, method="thread/resume", params=params)
        params = self.thread_settings | {"experimentalRawEvents": True}
        return json_line(id=_RequestId.OPEN_THREAD, method="thread/start", params=params)

    def _start_turn(self) -> bytes:
        images = [{"type": "image", "url": url} for url in self.image_urls]
        params = {"threadId": self.thread_id, "input": [*images, {"type": "text", "text": self.prompt}]}
        return json_line(id=_RequestId.START_TURN, method="turn/start", params=params)
