"""Turns a script's canonical tool calls into calls of the harness's own tools."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable

from attrs import frozen

from coder_eval.testing.script import Call, ReceivedRequest, Reply

Translator = Callable[[Call, ReceivedRequest], list[Call]]

_PI_TOOLS = {"bash", "read", "write", "edit"}


def native_calls(reply: Reply, request: ReceivedRequest) -> list[Call]:
    """The reply's calls, as the harness that sent the request understands them."""
    if not reply.calls and "complete_task" in request.tools:
        # A sub-agent of Gemini CLI can answer only through this tool.
        return [Call("complete_task", {"result": {"response": reply.text}})]
    translate = _translator(request)
    calls = []
    for call in reply.calls:
        calls += translate(call, request)
    return calls


def _translator(request: ReceivedRequest) -> Translator:
    """A request does not name its harness, so each harness is known by something that only it sends."""
    if "client_metadata" in request.body:
        return _codex
    if "opencode" in request.headers.get("user-agent", ""):
        return _opencode
    if "x-initiator" in request.headers or "GitHub Copilot" in request.system:
        return _copilot
    if "QwenCode" in request.headers.get("user-agent", "") or "You are Qwen Code" in request.system:
        return _qwen
    if "search_tool_functions" in request.tools:
        return _vibe
    if _PI_TOOLS.intersection(request.tools):
        return _pi
    if request.protocol == "gemini":
        if "sessionId" in request.body:
            return _antigravity
        return _gemini
    return _canonical


@frozen
class _McpName:
    server: str
    tool: str


def _mcp_name(call: Call) -> _McpName | None:
    match = re.fullmatch(r"mcp__(.+?)__(.+)", call.name)
    if not match:
        return None
    return _McpName(server=match[1], tool=match[2])


def _instructions(request: ReceivedRequest) -> str:
    return f"{request.system}\n{request.prompt}"


def _skill_file(name: str, request: ReceivedRequest) -> str:
    """Where the request says that a skill is, for harnesses whose models read skills as files."""
    text = _instructions(request)
    # Codex shortens the paths with aliases.
    for alias, root in re.findall(r"- `(r\d+)` = `(.+)`", text):
        text = text.replace(f"(file: {alias}/", f"(file: {root}/")
    found = re.search(rf"/[^\s<>()`]*/{re.escape(name)}/SKILL\.md", text)
    if not found:
        return f"/no-such-skill/{name}/SKILL.md"
    return found[0]


def _working_directory(request: ReceivedRequest) -> str:
    found = re.search(r"(?i)working (?:in the )?directory(?: is)?:? `?(/[^\n`]*)", _instructions(request))
    if not found:
        return "."
    return found[1]


def _canonical(call: Call, request: ReceivedRequest) -> list[Call]:
    return [call]


def _opencode(call: Call, request: ReceivedRequest) -> list[Call]:
    mcp = _mcp_name(call)
    if mcp:
        return [Call(f"{mcp.server}_{mcp.tool}", call.arguments)]
    match call.name, call.arguments:
        case "Bash", arguments:
            return [Call("bash", arguments)]
        case "Write" | "Read", {"file_path": path, **rest}:
            return [Call(call.name.lower(), {"filePath": path, **rest})]
        case "Skill", {"skill": name}:
            return [Call("skill", {"name": name})]
        case "Agent", arguments:
            return [Call("task", arguments | {"subagent_type": "general"})]
    return [call]


def _pi(call: Call, request: ReceivedRequest) -> list[Call]:
    if _mcp_name(call):
        return [Call(call.name.replace("-", "_"), call.arguments)]
    match call.name, call.arguments:
        case "Bash", arguments:
            return [Call("bash", arguments)]
        case "Write" | "Read", {"file_path": path, **rest}:
            return [Call(call.name.lower(), {"path": path, **rest})]
        case "Skill", {"skill": name}:
            return [Call("read", {"path": _skill_file(name, request)})]
    return [call]


def _copilot(call: Call, request: ReceivedRequest) -> list[Call]:
    mcp = _mcp_name(call)
    if mcp:
        return [Call(f"{mcp.server}-{mcp.tool}", call.arguments)]
    cwd = _working_directory(request)
    match call.name, call.arguments:
        case "Bash", arguments:
            return [Call("bash", {"description": "Scripted"} | arguments)]
        case "Write", {"file_path": path, "content": content} if "apply_patch" in request.tools:
            return [Call("apply_patch", _patch_that_adds(path, content))]
        case "Write", {"file_path": path, "content": content}:
            return [Call("create", {"path": posixpath.join(cwd, path), "file_text": content})]
        case "Read", {"file_path": path}:
            return [Call("view", {"path": posixpath.join(cwd, path)})]
        case "Skill", arguments:
            return [Call("skill", arguments)]
        case "Agent", {"prompt": prompt, "description": description}:
            task = {"name": "helper", "agent_type": "general-purpose", "description": description, "prompt": prompt}
            return [Call("task", task)]
    return [call]


def _qwen(call: Call, request: ReceivedRequest) -> list[Call]:
    match call.name, call.arguments:
        case "Bash", arguments:
            return [Call("run_shell_command", arguments)]
        case "Write" | "Read", {"file_path": path, **rest}:
            path = posixpath.join(_working_directory(request), path)
            return [Call(f"{call.name.lower()}_file", {"file_path": path, **rest})]
        case "Skill", arguments:
            return [Call("skill", arguments)]
        case "Agent", arguments:
            return [Call("agent", arguments | {"run_in_background": False})]
    return [call]


def _vibe(call: Call, request: ReceivedRequest) -> list[Call]:
    mcp = _mcp_name(call)
    if mcp:
        function = f"tools.mcp_{mcp.server}.{mcp.tool}".replace("-", "_")
        code = f"async function main() {{ return await {function}({json.dumps(call.arguments)}) }}"
        return [Call("run_typescript", {"code": code})]
    match call.name, call.arguments:
        case "Bash", arguments:
            return [Call("bash", arguments)]
        case "Write" | "Read", {"file_path": path, **rest}:
            return [Call(f"{call.name.lower()}_file", {"path": path, **rest})]
        case "Skill", {"skill": name}:
            return [Call("skill", {"name": name})]
    return [call]


def _gemini(call: Call, request: ReceivedRequest) -> list[Call]:
    mcp = _mcp_name(call)
    if mcp:
        return [Call(f"mcp_{mcp.server}_{mcp.tool}", call.arguments)]
    match call.name, call.arguments:
        case "Bash", arguments:
            return [Call("run_shell_command", arguments)]
        case "Write", arguments:
            return [Call("write_file", arguments)]
        case "Read", arguments:
            return [Call("read_file", arguments)]
        case "Skill", {"skill": name}:
            return [Call("activate_skill", {"name": name})]
        case "Agent", {"prompt": prompt}:
            return [Call("invoke_agent", {"agent_name": "generalist", "prompt": prompt})]
    return [call]


def _antigravity(call: Call, request: ReceivedRequest) -> list[Call]:
    native = _antigravity_call(call, request)
    # Antigravity's tools take these labels beside their own arguments.
    labels = {"toolAction": "Working", "toolSummary": "Scripted call"}
    return [Call(native.name, labels | native.arguments)]


def _antigravity_call(call: Call, request: ReceivedRequest) -> Call:
    mcp = _mcp_name(call)
    if mcp:
        return Call("call_mcp_tool", {"ServerName": mcp.server, "ToolName": mcp.tool, "Arguments": call.arguments})
    # Its tools take only absolute paths.
    cwd = _working_directory(request)
    match call.name, call.arguments:
        case "Bash", {"command": command}:
            return Call("run_command", {"CommandLine": command, "Cwd": cwd, "WaitMsBeforeAsync": 10_000})
        case "Write", {"file_path": path, "content": content}:
            arguments = {
                "TargetFile": posixpath.join(cwd, path),
                "Overwrite": True,
                "CodeContent": content,
                "Description": "Scripted",
            }
            return Call("write_to_file", arguments)
        case "Read", {"file_path": path}:
            return Call("view_file", {"AbsolutePath": posixpath.join(cwd, path)})
        case "Skill", {"skill": name}:
            return Call("view_file", {"AbsolutePath": _skill_file(name, request)})
        case "Agent", {"prompt": prompt}:
            subagent = {"TypeName": "self", "Role": "Helper", "Prompt": prompt}
            return Call("invoke_subagent", {"Subagents": [subagent]})
    return call


def _codex(call: Call, request: ReceivedRequest) -> list[Call]:
    # In code mode the model calls its tools from JavaScript, which it hands to the tool `exec`.
    code_mode = "exec" in request.tools

    mcp = _mcp_name(call)
    if mcp:
        name = call.name if code_mode else f"mcp__{mcp.server}.{mcp.tool}"
        served = Call(name.replace("-", "_"), call.arguments)
        return [_as_javascript(served) if code_mode else served]

    match call.name, call.arguments:
        case "Bash", {"command": command}:
            native = Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})
        case "Write", {"file_path": path, "content": content}:
            native = Call("apply_patch", _patch_that_adds(path, content))
        case "Read", {"file_path": path}:
            native = Call("exec_command", {"cmd": f"cat {shlex.quote(path)}"})
        case "Skill", {"skill": name}:
            native = Call("exec_command", {"cmd": f"cat {_skill_file(name, request)}"})
        case "Agent", {"prompt": prompt}:
            task = {"message": prompt, "task_name": f"task_{request.replies()}", "fork_turns": "none"}
            return [Call("collaboration.spawn_agent", task), Call("collaboration.wait_agent", {})]
        case _:
            return [call]
    if code_mode:
        return [_as_javascript(native)]
    return [native]


def _as_javascript(call: Call) -> Call:
    return Call("exec", f"text(await tools.{call.name}({json.dumps(call.arguments)}))")


def _patch_that_adds(path: str, content: str) -> str:
    lines = ["*** Begin Patch", f"*** Add File: {path}"]
    for line in content.removesuffix("\n").split("\n"):
        lines.append(f"+{line}")
    lines.append("*** End Patch")
    return "\n".join(lines)
