"""`agent_judge`."""

import json
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread
from attrs import evolve
from pydantic import Field

from coder_eval._core import TreeFilter, copy_tree, remove_tree
from coder_eval.criteria.base import Evidence
from coder_eval.criteria.judges.briefing import call_lines
from coder_eval.criteria.judges.judge import Hearing, Judge
from coder_eval.criteria.judges.ruling import VERDICT_DESCRIPTION, VERDICT_SCHEMA, VERDICT_TOOL, NoVerdict, Ruling
from coder_eval.errors import BadInput, Fault
from coder_eval.harnesses import HARNESSES, AnyAgent
from coder_eval.harnesses.base import Agent, Feature, McpServer
from coder_eval.harnesses.preflight import check_credentials
from coder_eval.providers.context import Providers
from coder_eval.records import Ending, Iteration
from coder_eval.sandboxes.base import Box, Site
from coder_eval.sandboxes.workspace.ignore import AGENT_SETTINGS, CACHES
from coder_eval.spec.judging import CheckerContext, api_route
from coder_eval.spec.limits import RunLimits

_REFERENCE = "_reference"
_CLAUDE_DEFAULTS = {
    "model": "claude-sonnet-4-6",
    "allowed_tools": ("Bash", "Read", "Glob", "Grep"),
    "setting_sources": (),
}
_LEFT_OUT = (_REFERENCE, ".git", ".env", ".venv", "node_modules", *CACHES, *AGENT_SETTINGS)

# An MCP server in `sh`, which every sandbox has. It only acknowledges: the verdict is read from the judge's own
# stream of tool calls, to which nothing in the workspace can write.
_ACKNOWLEDGE = r"""
while IFS= read -r line; do
  case $line in *'"id":'*) ;; *) continue ;; esac
  id=${line##*\"id\":}
  case $line in
    *'"tools/call"'*) answer='"result":{"content":[{"type":"text","text":"Recorded. You are done."}]}' ;;
    *'"tools/list"'*) answer='"result":{"tools":['$1']}' ;;
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},'$2'}' ;;
    *'"ping"'*) answer='"result":{}' ;;
    *) answer='"error":{"code":-32601,"message":"Method not found"}' ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,%s}\n' "${id%%[,\}]*}" "$answer"
done
"""
_SERVED = f"mcp__grading__{VERDICT_TOOL}"
_TOOL = {"name": VERDICT_TOOL, "description": VERDICT_DESCRIPTION, "inputSchema": VERDICT_SCHEMA}
_SERVER_ARGS = ("-c", _ACKNOWLEDGE, "sh", json.dumps(_TOOL), '"serverInfo":{"name":"grading","version":"1"}')


class AgentJudge(Judge):
    """Has an agent examine its own confined copy of the workspace, and score it by a rubric."""

    quotes_reference = False

    max_turns: int = Field(50, ge=1, description="The judge's model calls.")
    turn_timeout: int = Field(300, ge=10, description="Seconds for the judge.")
    agent: AnyAgent | None = Field(
        None,
        description="Any harness. `claude-code`, the default, gets `claude-sonnet-4-6` and Bash, Read, Glob, Grep.",
    )

    def contradiction(self) -> str | None:
        if self.agent and self.agent.type in ("none", "oracle"):
            return f"the `{self.agent.type}` agent gives no verdict; choose a harness"
        return None

    def agents(self) -> tuple[Agent, ...]:
        return (self._agent(),) if self.enabled else ()

    def _agent(self, model: str | None = None) -> Agent:
        agent = self.agent or HARNESSES["claude-code"](type="claude-code")
        defaults: dict[str, Any] = dict(_CLAUDE_DEFAULTS) if agent.type == "claude-code" else {}
        defaults |= {"model": model} if model and agent.provider() == "anthropic" else {}
        return agent.model_copy(update={key: value for key, value in defaults.items() if getattr(agent, key) is None})

    def preflight(self, providers: Providers, checker_context: CheckerContext | None) -> None:
        route = api_route(checker_context).route
        for agent in self.agents():
            if route == "litellm":
                raise BadInput("`agent_judge` cannot use `route: litellm` in `checker_context`; use `llm_judge`")
            check_credentials(agent, providers.env, route or providers.backend)
        _ = providers.models.judge_slots

    async def ask(self, hearing: Hearing) -> Ruling:
        from coder_eval.harnesses.conversation import Conversation

        evidence, briefing = hearing.evidence, hearing.briefing
        route = api_route(evidence.checker_context)
        agent = self._agent(route.model)
        version = evidence.harness_version(agent.type)
        has_mcp = Feature.MCP_SERVERS in agent.contract.features and not _ToolChannel().equip(agent).refusal_at(version)
        channel = _ToolChannel() if has_mcp else _MarkedLine()
        where = "The working directory is a copy of the agent's."
        if self.include_reference and evidence.reference:
            where += f" The reference solution is in {_REFERENCE}/."
        prompt = f"{briefing.standing}\n\n{briefing.case}\n\n{where} {channel.instruction}"
        async with self._copy(evidence, agent) as box:
            conversation = Conversation(
                agent=channel.equip(agent),
                limits=RunLimits(max_turns=self.max_turns, turn_timeout=self.turn_timeout),
                box=box,
                providers=evolve(evidence.providers, backend=route.route or evidence.providers.backend),
                version=version,
                log_dir=None,  # its stream would hold the reference
            )
            try:
                turn = await conversation.send(prompt)
            finally:
                for usage in filter(None, (each.token_usage for each in conversation.iterations)):
                    hearing.spent(usage)
        hearing.log += [*call_lines(turn), turn.agent_output]
        submitted = channel.submitted(turn)
        if not submitted and turn.ending in (Ending.ERROR, Ending.STALL, Ending.TIMEOUT):
            of_provider = any(word in (turn.error_category or "") for word in ("api", "auth", "rate", "billing"))
            cause = turn.crash_reason or f"it ran out of its {self.turn_timeout} s; raise `turn_timeout`"
            raise Fault("judge_api_error" if of_provider else "criterion_check_error", f"the judge failed: {cause}")
        return Ruling.among(submitted)

    @asynccontextmanager
    async def _copy(self, evidence: Evidence, agent: Agent) -> AsyncIterator[Box]:
        copy = Path(tempfile.mkdtemp(dir=evidence.providers.scratch))
        try:
            kept = TreeFilter(ignore=(*_LEFT_OUT, *evidence.agent_ignore_patterns, *agent.ignore_patterns), links=False)
            await to_thread.run_sync(copy_tree, evidence.box.workspace, copy, kept)
            if self.include_reference and evidence.reference:
                without_settings = TreeFilter(ignore=_LEFT_OUT, links=False)
                await to_thread.run_sync(copy_tree, evidence.reference, copy, without_settings, _REFERENCE)
            # The judged agent's stubs and programs stay off the judge's PATH.
            bare = {"record_cli": None, "mock_path_dirs": None, "python": None, "node": None, "writable": ()}
            site = Site(workspace=copy, populate=False)
            async with evidence.open_box(evidence.sandbox.model_copy(update=bare), site) as box:
                yield box
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(remove_tree, copy)


class _ToolChannel:
    instruction = f"When you have decided, call the `{VERDICT_TOOL}` tool."

    def equip(self, agent: Agent) -> Agent:
        server = McpServer(command="/bin/sh", args=_SERVER_ARGS)
        tools = None if agent.allowed_tools is None else (*agent.allowed_tools, _SERVED)
        return agent.model_copy(update={"mcp_servers": agent.mcp_servers | {"grading": server}, "allowed_tools": tools})

    def submitted(self, turn: Iteration) -> list[Any]:
        """The last call stands, since a judge that is told its arguments are invalid tries again."""
        return [call.parameters for call in turn.commands if call.tool_name == _SERVED and not call.parent_tool_id][-1:]


class _MarkedLine:
    """For a harness without MCP. The mark is drawn after the judged agent has ended, so its work cannot hold it."""

    def __init__(self) -> None:
        self._mark = f"VERDICT-{secrets.token_hex(12)}"
        self.instruction = (
            f"When you have decided, end your last message with {self._mark} and then a JSON object, "
            f"with nothing after it, that fits this schema: {json.dumps(VERDICT_SCHEMA)}"
        )

    def equip(self, agent: Agent) -> Agent:
        return agent

    def submitted(self, turn: Iteration) -> list[Any]:
        _, mark, rest = turn.agent_output.rpartition(self._mark)
        try:
            return [json.loads(rest.strip(" \n:`*").removeprefix("json"))] if mark else []
        except ValueError:
            raise NoVerdict("what follows its mark is not one JSON object") from None
