"""GitHub's Copilot CLI, with a model of your own."""

import json
from typing import ClassVar

from coder_eval.harnesses.adapters import hooks
from coder_eval.harnesses.adapters.acp.base import Preset
from coder_eval.harnesses.contract import Contract, Feature
from coder_eval.harnesses.launch import CAP_MESSAGE, Launch, Turn
from coder_eval.harnesses.mcp import ALL_TOOLS, mcp_tools
from coder_eval.providers.routes import vendor_address
from coder_eval.spec.providers import Api

# The hook's input ends with this field only for a call of a sub-agent.
_IN_SUBAGENT = """grep -q '"parentAgentId":"[^"]*"}$'"""


class Copilot(Preset):
    """GitHub Copilot CLI."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS, Feature.REPLACE_SYSTEM_PROMPT},
        tools={
            "Bash": ("bash", "read_bash", "stop_bash", "list_bash"),
            "Read": ("view",),
            "Write": ("create", "apply_patch"),
            "Edit": ("edit", "apply_patch"),
            "Glob": ("glob",),
            "Grep": ("grep", "rg"),
            "Skill": ("skill",),
            "Agent": ("task", "read_agent", "list_agents", "write_agent"),
        },
        needs_gateway=frozenset({Feature.BUDGETS}),
    )
    program: ClassVar[str | None] = "copilot"
    install: ClassVar[str | None] = "npm install -g @github/copilot"
    apis: ClassVar[tuple[Api, ...]] = ("openai-chat", "openai-responses", "anthropic")
    instruction_names: ClassVar[tuple[str, ...]] = (
        "AGENTS.md",
        ".github/copilot-instructions.md",
        "CLAUDE.md",
        "GEMINI.md",
    )
    workspace_skills: ClassVar[tuple[str, ...]] = (".github/skills", ".agents/skills", ".claude/skills")

    def launch(self, turn: Turn) -> Launch:
        env = _provider_variables(turn) | {"COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}
        if self.permission_mode != "default":
            env["COPILOT_ALLOW_ALL"] = "true"
        if turn.in_container:
            # Copilot unpacks itself in the user's home, which there may be the workspace.
            env["COPILOT_PKG_CACHE_HOME"] = str(turn.home / ".copilot/unpacked")
        links = self.skill_links(turn, ".copilot/skills")
        if turn.checkout:
            env["COPILOT_CUSTOM_INSTRUCTIONS_DIRS"] = str(turn.checkout)
            # That variable finds only the files that end in `.instructions.md`.
            for number, name in enumerate(self.instruction_names):
                if turn.first_file(turn.checkout, name):
                    links[f".copilot/instructions/{number}.instructions.md"] = turn.checkout / name
        # Copilot ignores the servers that the protocol gives it, so they go in its own file.
        servers = {name: settings | {"tools": ["*"]} for name, settings in self.server_settings(turn).items()}
        files = {
            ".copilot/config.json": json.dumps({"trustedFolders": [str(turn.workspace)]}),
            ".copilot/mcp-config.json": json.dumps({"mcpServers": servers}),
        }
        if self.system_prompt:
            files[".copilot/copilot-instructions.md"] = self.system_prompt
        if turn.max_tool_calls is not None:
            denial = {"permissionDecision": "deny", "permissionDecisionReason": CAP_MESSAGE}
            files |= hooks.cap_hook_files(turn.max_tool_calls, denial, _IN_SUBAGENT)
            hook = {"type": "command", "bash": hooks.CAP_HOOK["command"]}
            files[".copilot/hooks/cap.json"] = json.dumps({"version": 1, "hooks": {"preToolUse": [hook]}})
        process = Launch(
            argv=(turn.program, "--acp", *self._tool_flags()),
            env=env,
            files=files,
            links=links,
            helpers=1,  # The program behind the npm launcher.
        )
        return self.talk_to(process, turn, {})

    def _tool_flags(self) -> list[str]:
        denied = self.native_tools(self.disallowed_tools) + _server_tools(self.disallowed_tools)
        if self.allowed_tools is None:
            return ["--excluded-tools", *denied] if denied else []
        allowed = self.native_tools(self.allowed) + _server_tools(self.allowed_tools) + self.unlisted_servers()
        offered = [tool for tool in allowed if tool not in denied]
        if not offered:
            # An empty list would offer every tool.
            offered = ["none"]
        flags = ["--available-tools", *offered]
        if denied:
            flags += ["--excluded-tools", *denied]
        return flags


def _server_tools(names: tuple[str, ...] | None) -> list[str]:
    return [server if tool == ALL_TOOLS else f"{server}-{tool}" for server, tool in mcp_tools(names)]


def _provider_variables(turn: Turn) -> dict[str, str]:
    assert turn.route and turn.model, "the compiler demands a model, and the preflight a key"
    # OpenAI's newer models take tools only through the Responses API, which many compatible servers lack.
    is_at_openai = turn.upstream_url == vendor_address("openai", {})
    uses_responses = turn.route.api == "openai-responses" or (is_at_openai and not turn.route.api)
    return {
        "COPILOT_PROVIDER_TYPE": turn.route.protocol,
        "COPILOT_PROVIDER_BASE_URL": turn.route.base_url,
        "COPILOT_PROVIDER_API_KEY": turn.route.key,
        "COPILOT_PROVIDER_WIRE_API": "responses" if uses_responses else "completions",
        "COPILOT_MODEL": turn.model,
    }
