"""Google's Gemini CLI."""

import json
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from coder_eval.harnesses.adapters import hooks
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.contract import Contract, Feature
from coder_eval.harnesses.launch import CAP_MESSAGE, Launch, Turn, as_flags, as_variables
from coder_eval.harnesses.skills import Skill
from coder_eval.providers.clouds.vertex import GEMINI_KEY_VARIABLE, GEMINI_SWITCH, GEMINI_VERSION_PATH
from coder_eval.spec.providers import Api

Json = dict[str, Any]

# These files are in the agent's home.
_REPORTS = ".gemini/reports"
_DEBUG_LOG = ".gemini/debug.log"
_PRELOAD = ".gemini/preload.cjs"
_SERVERS_SCRIPT = ".gemini/report-servers"
_SYSTEM_PROMPT = ".gemini/system.md"

# Hooks append what the CLI's stream leaves out to the reports file, and this wrapper's `tail` adds that to stdout.
_WRAPPER = f"""tail -n +1 -f ~/{_REPORTS} &
export NODE_OPTIONS="--require \\"$HOME/{_PRELOAD}\\" $NODE_OPTIONS"
exec "$0" "$@"
"""

# A hook is not told whose call it sees. But each reply is written to its thread's transcript before its tools run, and
# sub-agents' transcripts are in a subfolder. The marker covers main-thread calls that waited for a sub-agent to end.
_IN_SUBAGENT = (
    "cd ~/.gemini/tmp && ls -t */chats/*.jsonl */chats/*/*.jsonl subagent-ended 2>/dev/null"
    " | head -n 1 | grep -q /chats/.*/"
)
_MARK_SUBAGENT_END = hooks.shell_hook("touch ~/.gemini/tmp/subagent-ended")

# The CLI prints nothing of a sub-agent's calls, so this hook reports its own input.
_REPORT_SUBAGENT_CALL = hooks.shell_hook(f"if {_IN_SUBAGENT}; then awk 1 >> ~/{_REPORTS}; fi")

# The CLI does not print that a command failed. The report drops the output, to be short enough for a single write.
_COMMAND_FAILED = r"\\nExit Code: -*[0-9]*\(\\nSignal: [^\\]*\)*\(\\nBackground PIDs: [^\\]*\)*\\nProcess Group PGID"
_DROP_OUTPUT = 's/,"tool_response":.*/,"command_failed":true}/p'
_REPORT_FAILED_COMMAND = hooks.shell_hook(f"sed -n '/{_COMMAND_FAILED}/{_DROP_OUTPUT}' | awk 1 >> ~/{_REPORTS}")

# Only the CLI's debug log names an MCP server that did not start. This script reports the other servers.
_REPORT_SERVERS = f"""
for name; do grep -qsE "(discovery for|ensuring) MCP server '$name'" ~/{_DEBUG_LOG} || up="$up,\\"$name\\""; done
echo '{{"coder_eval":{{"type":"start","mcp_servers":['"${{up#,}}"']}}}}' >> ~/{_REPORTS}
"""

_SUBAGENT_FAILURE = re.compile(
    r"Subagent '[^']*' failed: (?P<message>.*)"
    r"(?:(?:\n\s.*)*?\n\s+status: (?P<status>\d{3}))?"  # The status is in the indented lines that follow.
)

_PROJECT_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID")
"""The login of a company's or a school's account works only with its project."""
_LONGEST_HOLD_MS = 3 * 3600 * 1000
"""The gateway holds a request through a rate limit, and the CLI would give up on it after a minute."""


class Gemini(Agent):
    """Google's Gemini CLI."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS},
        tools={
            "Bash": ("run_shell_command", "list_background_processes", "read_background_output"),
            "Read": ("read_file", "read_many_files"),
            "Write": ("write_file",),
            "Edit": ("replace",),
            "Glob": ("glob",),
            "Grep": ("grep_search",),
            "LS": ("list_directory",),
            "Skill": ("activate_skill",),
            "Agent": ("invoke_agent",),
            "WebFetch": ("web_fetch",),
            "WebSearch": ("google_web_search",),
            "TodoWrite": ("write_todos",),
        },
        needs_gateway=frozenset({Feature.BUDGETS}),
    )
    mcp_transports: ClassVar[tuple[str, ...]] = ("http", "sse")
    dialect: ClassVar[str] = "gemini"
    program: ClassVar[str | None] = "gemini"
    install: ClassVar[str | None] = "npm install -g @google/gemini-cli"
    logins: ClassVar[Mapping[str, str]] = {".gemini/oauth_creds.json": "${GEMINI_CLI_HOME:-~}/.gemini/oauth_creds.json"}
    follows_backend: ClassVar[bool] = True
    apis: ClassVar[tuple[Api, ...]] = ("gemini",)
    instruction_names: ClassVar[tuple[str, ...]] = ("GEMINI.md",)
    workspace_skills: ClassVar[tuple[str, ...]] = (".gemini/skills", ".agents/skills")
    managed_settings: ClassVar[str | None] = "/etc/gemini-cli"
    memory_mb: ClassVar[int] = 250

    def login_rotates(self) -> bool:
        """Google's refresh tokens can be used again."""
        return False

    def provider(self) -> str:
        return "google"

    def setting_variables(self) -> tuple[str, ...]:
        return _PROJECT_VARIABLES

    def skips(self, skill: Skill) -> str | None:
        if skill.front_matter.get("name") and skill.front_matter.get("description"):
            return None
        return "start its file with front matter that has `name` and `description`"

    def lost_subagents(self, stderr: str) -> list[tuple[str, int | None]]:
        failures = []
        for failure in _SUBAGENT_FAILURE.finditer(stderr):
            status = int(failure["status"]) if failure["status"] else None
            failures.append((failure["message"], status))
        return failures

    def launch(self, turn: Turn) -> Launch:
        approval_mode = "default" if self.permission_mode == "default" else "yolo"
        argv = ["sh", "-c", _WRAPPER, turn.program, "--skip-trust"]
        argv += ["--output-format", "stream-json"]
        argv += ["--approval-mode", approval_mode]
        argv += as_flags({"--model": turn.model, "--resume": turn.session_id})

        env = {"GEMINI_CLI_NO_RELAUNCH": "true"} | _access_variables(turn)
        if turn.route:
            env["GEMINI_API_HEADERS_TIMEOUT_MS"] = str(_LONGEST_HOLD_MS)
        if not turn.replays_version_1:
            # The flag alone would leave out the workspace's settings and hooks.
            env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        files = {
            ".gemini/settings.json": json.dumps(self._settings(turn)),
            _REPORTS: "",
            _PRELOAD: hooks.source("gemini.cjs"),
        }
        if turn.server_names:
            env["GEMINI_DEBUG_LOG_FILE"] = str(turn.home / _DEBUG_LOG)
            files[_SERVERS_SCRIPT] = _REPORT_SERVERS
        if turn.max_tool_calls is not None:
            stop = {"continue": False, "stopReason": CAP_MESSAGE}
            files |= hooks.cap_hook_files(turn.max_tool_calls, stop, _IN_SUBAGENT)
        if self.system_prompt and self.system_prompt_mode == "replace":
            files[_SYSTEM_PROMPT] = self.system_prompt
            env["GEMINI_SYSTEM_MD"] = str(turn.home / _SYSTEM_PROMPT)
        elif self.system_prompt:
            files[".gemini/GEMINI.md"] = self.system_prompt
        links = {}
        if turn.skills:
            links[".gemini/skills"] = turn.skills
        for folder in turn.checkout_skills:
            links[f".agents/skills/{folder.name}"] = folder

        return Launch(
            argv=tuple(argv),
            env=env,
            files=files,
            links=links,
            stdin=turn.prompt.encode(),
            stdout_to_file=True,
            enforces_caps=True,
            helpers=1,
        )

    def _settings(self, turn: Turn) -> Json:
        authentication = "gemini-api-key" if turn.route else "oauth-personal"
        if turn.route and turn.route.protocol == "vertex":
            authentication = "vertex-ai"
        return {
            "security": {"auth": {"selectedType": authentication}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "maxAttempts": 3},
            # Loop detection would end a turn as a success, which no other harness does.
            "model": {"maxSessionTurns": turn.max_turns or -1, "disableLoopDetection": True},
            "context": self._context_settings(turn),
            "advanced": {"ignoreLocalEnv": True},
            "tools": self._tool_lists(turn),
            "mcpServers": self.offered_servers(turn, allow_key="includeTools", deny_key="excludeTools"),
            "hooks": self._hooks(turn),
        }

    def _context_settings(self, turn: Turn) -> Json:
        # No GEMINI.md of a parent folder loads.
        context: Json = {"memoryBoundaryMarkers": []}
        if "@" in (self.system_prompt or "") or turn.replays_version_1:
            # An `@word` in the system prompt would otherwise be replaced as a failed import.
            context["importFormat"] = "flat"
        if turn.checkout:
            context["includeDirectories"] = [str(turn.checkout)]
            context["loadMemoryFromIncludeDirectories"] = True
        return context

    def _tool_lists(self, turn: Turn) -> Json:
        lists = {"exclude": self.native_tools(self.disallowed_tools)}
        if self.allowed_tools is not None:
            server_tools = [f"mcp_{name}_*" for name in turn.server_names]
            lists["core"] = self.native_tools(self.allowed) + server_tools
            # The workspace's settings can replace `core`, but can only add to `exclude`.
            lists["exclude"] = [tool for tool in self.native_tools(self.contract.tools) if not self.offers(tool)]
        return lists

    def _hooks(self, turn: Turn) -> Json:
        before_tool: list[Json] = []
        after_tool: list[Json] = [
            {"matcher": "^run_shell_command$", "hooks": [_REPORT_FAILED_COMMAND], "sequential": True},
        ]
        if turn.max_tool_calls is not None:
            # An invalid call never reaches this hook, so a valid one runs in its place and it counts as blocked.
            before_tool.append({"hooks": [hooks.CAP_HOOK]})
        if self.permits("Agent"):
            # The CLI prints again right after these two tools, and its line could land in the middle of a report.
            report = {"matcher": "^(?!invoke_agent$|complete_task$)", "hooks": [_REPORT_SUBAGENT_CALL]}
            before_tool.append(report)
            after_tool.append(report)
            after_tool.append({"matcher": "^invoke_agent$", "hooks": [_MARK_SUBAGENT_END]})

        by_event = {"BeforeTool": before_tool, "AfterTool": after_tool}
        if turn.server_names:
            names = " ".join(turn.server_names)
            report_servers = hooks.shell_hook(f"sh ~/{_SERVERS_SCRIPT} {names}")
            by_event["BeforeAgent"] = [{"hooks": [report_servers]}]
        return by_event


def _access_variables(turn: Turn) -> dict[str, str]:
    if turn.route and turn.route.protocol == "vertex":
        address = turn.route.base_url.removesuffix(GEMINI_VERSION_PATH)
        return {GEMINI_SWITCH: "true", GEMINI_KEY_VARIABLE: turn.route.key, "GOOGLE_VERTEX_BASE_URL": address}
    if turn.route:
        return {"GEMINI_API_KEY": turn.route.key, "GOOGLE_GEMINI_BASE_URL": turn.route.base_url}
    return as_variables({name: turn.env.get(name) for name in _PROJECT_VARIABLES})
