"""Puts canonical tool calls into the terms of the harness that asks."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable

from coder_eval.testing.script import Call, Request


def _skill_file(name: str, request: Request) -> str:
    """Where the request says that a skill is, for harnesses whose models read skills as files."""
    text = f"{request.system}\n{request.prompt}"
    for alias, root in re.findall(r"- `(r\d+)` = `(.+)`", text):  # Codex shortens the paths.
        text = text.replace(f"(file: {alias}/", f"(file: {root}/")
    found = re.search(rf"/[^\s<>()`]*/{re.escape(name)}/SKILL\.md", text)
    return found[0] if found else f"/no-such-skill/{name}/SKILL.md"


def _mcp(call: Call) -> tuple[str, str] | None:
    match = re.fullmatch(r"mcp__(.+?)__(.+)", call.name)
    return (match[1], match[2]) if match else None


def _opencode(call: Call, request: Request) -> list[Call]:
    match call.name, call.arguments:
        case "Bash", arguments:
            return [Call("bash", arguments)]
        case "Write" | "Read", {"file_path": path, **rest}:
            return [Call(call.name.lower(), {"filePath": path, **rest})]
        case "Skill", {"skill": name}:
            return [Call("skill", {"name": name})]
        case "Agent", arguments:
            return [Call("task", arguments | {"subagent_type": "general"})]
    return [Call("_".join(_mcp(call) or [call.name]), call.arguments)]


def _pi(call: Call, request: Request) -> list[Call]:
    match call.name, call.arguments:
        case "Bash", arguments:
            return [Call("bash", arguments)]
        case "Write" | "Read", {"file_path": path, **rest}:
            return [Call(call.name.lower(), {"path": path, **rest})]
        case "Skill", {"skill": name}:
            return [Call("read", {"path": _skill_file(name, request)})]
    return [call]


def _gemini(call: Call, request: Request) -> list[Call]:
    match call.name, call.arguments:
        case "Bash", arguments:
            return [Call("run_shell_command", arguments)]
        case "Write" | "Read", arguments:
            return [Call(f"{call.name.lower()}_file", arguments)]
        case "Skill", {"skill": name}:
            return [Call("activate_skill", {"name": name})]
        case "Agent", {"prompt": prompt}:
            return [Call("invoke_agent", {"agent_name": "generalist", "prompt": prompt})]
    return [Call("mcp_{}_{}".format(*names), call.arguments) if (names := _mcp(call)) else call]


def _antigravity(call: Call, request: Request) -> list[Call]:
    # Its tools take only absolute paths.
    found = re.search(r"(?i)working directory(?: is)?:? `?(/[^\n`]*)", f"{request.system}\n{request.prompt}")
    cwd = found[1] if found else "."
    match call.name, call.arguments:
        case "Bash", {"command": command}:
            call = Call("run_command", {"CommandLine": command, "Cwd": cwd, "WaitMsBeforeAsync": 10_000})
        case "Write", {"file_path": path, "content": content}:
            target = {"TargetFile": posixpath.join(cwd, path), "Overwrite": True}
            call = Call("write_to_file", {**target, "CodeContent": content, "Description": "Scripted"})
        case "Read", {"file_path": path}:
            call = Call("view_file", {"AbsolutePath": posixpath.join(cwd, path)})
        case "Skill", {"skill": name}:
            call = Call("view_file", {"AbsolutePath": _skill_file(name, request)})
        case "Agent", {"prompt": prompt}:
            call = Call("invoke_subagent", {"Subagents": [{"TypeName": "self", "Role": "Helper", "Prompt": prompt}]})
        case _, arguments if names := _mcp(call):
            call = Call("call_mcp_tool", {"ServerName": names[0], "ToolName": names[1], "Arguments": arguments})
    return [Call(call.name, {"toolAction": "Working", "toolSummary": "Scripted call", **call.arguments})]


def _codex(call: Call, request: Request) -> list[Call]:
    code_mode = "exec" in request.tools
    match call.name, call.arguments:
        case "Bash", {"command": command}:
            call = Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})
        case "Write", {"file_path": path, "content": content}:
            lines = "".join(f"+{line}\n" for line in content.removesuffix("\n").split("\n"))
            call = Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch")
        case "Read", {"file_path": path}:
            call = Call("exec_command", {"cmd": f"cat {shlex.quote(path)}"})
        case "Skill", {"skill": name}:
            call = Call("exec_command", {"cmd": f"cat {_skill_file(name, request)}"})
        case "Agent", {"prompt": prompt}:
            task = {"message": prompt, "task_name": f"task_{request.replies()}", "fork_turns": "none"}
            return [Call("collaboration.spawn_agent", task), Call("collaboration.wait_agent", {})]
        case _, arguments if (names := _mcp(call)) and not code_mode:
            return [Call("mcp__{}.{}".format(*names), arguments)]
        case _ if not _mcp(call):
            return [call]
    return [Call("exec", f"text(await tools.{call.name}({json.dumps(call.arguments)}))") if code_mode else call]


def _vocabulary(request: Request) -> Callable[[Call, Request], list[Call]] | None:
    if request.protocol == "gemini":
        return _antigravity if "sessionId" in request.body else _gemini
    if "client_metadata" in request.body:
        return _codex
    if "opencode" in request.headers.get("user-agent", ""):
        return _opencode
    return _pi if {"bash", "read", "write", "edit"} & set(request.tools) else None


def translate(text: str, calls: tuple[Call, ...], request: Request) -> list[Call]:
    if not calls and "complete_task" in request.tools:  # The only way for a sub-agent of Gemini CLI to answer.
        return [Call("complete_task", {"result": {"response": text}})]
    vocabulary = _vocabulary(request)
    return [own for call in calls for own in vocabulary(call, request)] if vocabulary else list(calls)
