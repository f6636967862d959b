"""Runs one prompt through the Antigravity SDK, which prints nothing itself, and prints its steps as JSON lines.

It runs confined, as a script, so it imports nothing from coder-eval. Its orders come as JSON on stdin.
"""

import asyncio
import json
import os
import sys
import time
from typing import Any

from google.antigravity import Agent, LocalAgentConfig, hooks, models, types
from google.antigravity.hooks import policy

Json = dict[str, Any]
POLL_SECONDS = 0.02


def emit(event: str, **fields: Any) -> None:
    print(json.dumps({"event": event, "ts": round(time.time(), 3), **fields}), flush=True)


def configure(orders: Json, gate: Any) -> Any:
    address = {"base_url": orders["base_url"], "api_key": orders["key"]}
    options = types.GeminiModelOptions(thinking_level=orders["thinking_level"])
    text = types.ModelTarget(name=orders["model"], endpoint=types.GeminiAPIEndpoint(**address, options=options))
    image = types.ModelTarget(
        name=models.DEFAULT_IMAGE_GENERATION_MODEL,
        types=[types.ModelType.IMAGE],
        endpoint=types.GeminiAPIEndpoint(**address),
    )
    allowed = types.BuiltinTools.default() if orders["allowed"] is None else orders["allowed"]
    tools = [tool for tool in allowed if tool not in orders["disallowed"]]
    return LocalAgentConfig(
        models=[text, image],
        policies=[policy.allow_all()],  # The sandbox around this process sets the bounds.
        capabilities=types.CapabilitiesConfig(enabled_tools=tools, enable_subagents="invoke_subagent" in tools),
        hooks=[hooks.pre_tool_call_decide(gate)],
        **orders["config"],
    )


class Bridge:
    def __init__(self, orders: Json) -> None:
        self.orders = orders | {"model": orders["model"] or models.DEFAULT_MODEL}
        self.session: str = orders["config"]["conversation_id"]
        self.usage: Json = {}
        self.calls = 0
        self.invalid: set[str] = set()
        self.writes: dict[str, str] = {}
        """The text of each file that the model is about to write whole, by path."""
        self.edits: dict[str, str | None] = {}
        """The same by step, and None for a true edit."""

    async def run(self) -> int:
        emit("init", model=self.orders["model"], conversation_id=self.session)
        async with Agent(configure(self.orders, self.gate)) as agent:
            self.conversation = agent.conversation
            self.report_usage()  # What a resumed conversation had already spent.
            watcher = asyncio.create_task(self.watch_usage())
            stop_reason, error = "UNSPECIFIED", None
            try:
                stop_reason = await self.converse()
            except Exception as failure:
                error = {"type": type(failure).__name__, "message": str(failure)}
            watcher.cancel()
            self.report_usage()
            emit("result", conversation_id=self.session, stop_reason=stop_reason, error=error)
        return 1 if error else 0

    async def converse(self) -> str:
        response = await self.conversation.chat(self.orders["prompt"])
        async for step in self.conversation.receive_steps():
            self.report_usage()
            fields = step.model_dump(mode="json", exclude_defaults=True)
            # An invalid call never comes to the gate.
            if step.id.startswith(self.session) and "invalid tool call" in fields.get("error", ""):
                self.invalid.add(step.id)
            for call in fields.get("tool_calls", []):
                self.restore_write(call)
            emit("step", **fields)
        return str(response.stop_reason.value)

    def restore_write(self, call: Json) -> None:
        """The SDK's steps call every write an edit, and leave out the text."""
        if call["name"] == "edit_file" and call["id"] not in self.edits:
            self.edits[call["id"]] = self.writes.pop(call.get("canonical_path", ""), None)
        if (content := self.edits.get(call["id"])) is not None:
            call.update(name="create_file", args=call["args"] | {"content": content})

    async def watch_usage(self) -> None:
        """The SDK has no callback for it."""
        while True:
            self.report_usage()
            await asyncio.sleep(POLL_SECONDS)

    def report_usage(self) -> None:
        trajectories = {name: counts(usage) for name, usage in self.conversation.trajectory_usages.items()}
        usage = {"total": counts(self.conversation.total_usage), "trajectories": trajectories}
        if trajectories and usage != self.usage:
            self.usage = usage
            emit("usage", **usage)

    async def gate(self, call: types.ToolCall) -> Any:
        if call.name == "create_file":
            self.writes[call.args.get("TargetFile", "")] = call.args.get("CodeContent", "")
        # The SDK's own cap counts sub-agents' calls, and denies the model its closing reply.
        if self.orders["max_tool_calls"] is not None and (call.step_id or "").startswith(self.session):
            self.calls += 1
            if self.calls + len(self.invalid) > self.orders["max_tool_calls"]:
                return types.HookResult(allow=False, message=self.orders["cap_message"])
        return types.HookResult()


def counts(usage: Any) -> Json:
    return {name: count for name, count in usage if name.endswith("_count") and count is not None}


def keep_loopback_from_the_proxy() -> None:
    """The SDK reaches its own binary over a WebSocket to `localhost`, and would ask the user's proxy for that."""
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if direct != "*":
        os.environ["no_proxy"] = f"{direct},localhost".lstrip(",")


if __name__ == "__main__":
    keep_loopback_from_the_proxy()
    sys.exit(asyncio.run(Bridge(json.load(sys.stdin)).run()))
