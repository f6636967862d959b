"""Alibaba's Qwen Code."""

import json
from typing import Any, ClassVar

from coder_eval.harnesses.adapters import hooks
from coder_eval.harnesses.adapters.acp.base import Preset, route_variables
from coder_eval.harnesses.adapters.command import refuse_long_prompt
from coder_eval.harnesses.base import Refusal, RemoteMcpServer
from coder_eval.harnesses.contract import Contract, Feature
from coder_eval.harnesses.launch import CAP_MESSAGE, Launch, Turn
from coder_eval.spec.providers import Api

Json = dict[str, Any]

_IN_SUBAGENT = """grep -q '"agent_id":.*"tool_name":'"""
_OTHER_TOOLS = (
    *("artifact", "record_artifact", "record_source", "report_findings", "save_memory", "lsp", "image_gen"),
    *("cron_create", "cron_delete", "cron_list", "loop_wakeup", "get_goal", "propose_goal", "update_goal"),
    *("enter_plan_mode", "exit_plan_mode", "enter_worktree", "exit_worktree", "read_mcp_resource"),
)
"""These have no canonical name, so `allowed_tools` leaves them all out. Qwen Code has no list of allowed tools."""


class Qwen(Preset):
    """Qwen Code."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS},
        tools={
            "Bash": ("run_shell_command", "monitor"),
            "Read": ("read_file", "zoom_image"),
            "Write": ("write_file",),
            "Edit": ("edit",),
            "Glob": ("glob",),
            "Grep": ("grep_search",),
            "LS": ("list_directory",),
            "Skill": ("skill",),
            "Agent": ("agent", "list_agents", "send_message", "task_stop", "create_sub_session", "workflow"),
            "WebFetch": ("web_fetch",),
            "WebSearch": ("web_search",),
            "TodoWrite": ("todo_write",),
            "NotebookEdit": ("notebook_edit",),
            "AskUserQuestion": ("ask_user_question",),
        },
        needs_gateway=frozenset({Feature.BUDGETS}),
    )
    program: ClassVar[str | None] = "qwen"
    install: ClassVar[str | None] = "npm install -g @qwen-code/qwen-code"
    apis: ClassVar[tuple[Api, ...]] = ("openai-chat", "anthropic")
    instruction_names: ClassVar[tuple[str, ...]] = ("AGENTS.md", "QWEN.md")
    workspace_skills: ClassVar[tuple[str, ...]] = (".qwen/skills", ".agents/skills")

    def refusals(self) -> list[Refusal]:
        return super().refusals() + refuse_long_prompt(self)

    def remote_server_settings(self, server: RemoteMcpServer) -> Json:
        key = "httpUrl" if server.transport == "http" else "url"
        return {key: server.url, "headers": server.headers}

    def launch(self, turn: Turn) -> Launch:
        assert turn.route, "the preflight demands a key"
        approval_mode = "default" if self.permission_mode == "default" else "yolo"
        argv = [turn.program, "--acp", f"--approval-mode={approval_mode}"]
        argv += [f"--auth-type={turn.route.protocol}", f"--model={turn.model}"]
        if self.system_prompt:
            flag = "--system-prompt" if self.system_prompt_mode == "replace" else "--append-system-prompt"
            argv.append(f"{flag}={self.system_prompt}")

        env = route_variables(turn) | {"QWEN_CODE_NO_RELAUNCH": "true"}
        if turn.server_names:
            # The first request would otherwise be sent before the servers have started.
            env["QWEN_CODE_LEGACY_MCP_BLOCKING"] = "1"
        files = {".qwen/settings.json": json.dumps(self._settings(turn))}
        if turn.max_tool_calls is not None:
            files |= hooks.cap_hook_files(turn.max_tool_calls, hooks.deny_tool_use(CAP_MESSAGE), _IN_SUBAGENT)
        links = self.skill_links(turn, ".qwen/skills")
        if turn.checkout:
            for name in self.instruction_names:
                links[f".qwen/{name}"] = turn.checkout / name
        # The helper is the program behind the npm launcher.
        process = Launch(argv=tuple(argv), env=env, files=files, links=links, helpers=1)
        return self.talk_to(process, turn, {})

    def _settings(self, turn: Turn) -> Json:
        disabled = [tool for tool in self.native_tools(self.contract.tools) if not self.offers(tool)]
        if self.allowed_tools is not None:
            disabled += _OTHER_TOOLS
        settings: Json = {
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
            # These features would send paid requests after the turn, which only help a later session or a person.
            "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False},
            "ui": {"enableFollowupSuggestions": False},
            "tools": {"disabled": disabled},
            "mcpServers": self.offered_servers(turn, allow_key="includeTools", deny_key="excludeTools"),
        }
        if turn.max_tool_calls is not None:
            settings["hooks"] = {"PreToolUse": [{"hooks": [hooks.CAP_HOOK]}]}
        return settings
