"""Our side of Claude Code's control protocol, which carries its permission prompts and hook calls."""

from typing import Any

from attrs import define

from coder_eval.harnesses.adapters.claude_hooks import check_loaded
from coder_eval.harnesses.adapters.hooks import deny_tool_use
from coder_eval.harnesses.launch import CAP_MESSAGE, Turn, json_line

Json = dict[str, Any]


@define(kw_only=True)
class ControlClient:
    """Answers the CLI's control requests. Each call waits for its answer, so the cap is exact in a parallel batch."""

    turn: Turn
    max_tool_calls: int | None
    unattended: bool
    _calls: int = 0

    def initialize(self) -> bytes:
        hooks = {}
        if self.max_tool_calls is not None:
            hooks["PreToolUse"] = [{"matcher": None, "hookCallbackIds": ["cap"]}]
        request = {"subtype": "initialize", "hooks": hooks}
        return json_line(type="control_request", request_id="init", request=request)

    def respond(self, line: Json) -> bytes:
        if line.get("type") == "system":
            check_loaded(line, self.turn)
        if line.get("type") != "control_request":
            return b""
        request = line.get("request", {})
        answer = {}
        if request.get("subtype") == "can_use_tool":
            answer = self._answer_permission(request)
        elif request.get("subtype") == "hook_callback":
            answer = self._answer_hook(request, line.get("call_number"))
        response = {"subtype": "success", "request_id": line.get("request_id"), "response": answer}
        return json_line(type="control_response", response=response)

    def _answer_permission(self, request: Json) -> Json:
        if request.get("tool_name") == "AskUserQuestion":
            return {"behavior": "deny", "message": "The user will answer in their next message.", "interrupt": True}
        if self.unattended:
            return {"behavior": "allow", "updatedInput": request.get("input")}
        return {"behavior": "deny", "message": "This needs an approval, and nobody is there to give one."}

    def _answer_hook(self, request: Json, call_number: int | None) -> Json:
        """The dialect adds `call_number`, which also counts the invalid calls that never reach a hook."""
        if self.max_tool_calls is None:
            return {}
        from_subagent = "agent_id" in request["input"]
        if from_subagent:
            return {}
        self._calls += 1
        if (call_number or self._calls) <= self.max_tool_calls:
            return {}
        # Stopping alone would still run the tool, and denying alone would let the model go on.
        return {"continue": False, "stopReason": CAP_MESSAGE, **deny_tool_use(CAP_MESSAGE)}
