"""The two ways in which an agent judge gives its verdict: a call of a tool, or a marked end of its reply."""

import json
import secrets
from typing import Any

from coder_eval.criteria.judges.output import VERDICT_SCHEMA, VERDICT_TOOL, NoVerdict
from coder_eval.harnesses import answer_tool
from coder_eval.harnesses.base import Agent, Feature
from coder_eval.records import Iteration


class ToolChannel:
    """The judge gives its verdict by calling the tool of an MCP server."""

    instruction = f"When you have decided, call the `{VERDICT_TOOL.name}` tool."

    def equip(self, agent: Agent) -> Agent:
        return answer_tool.equip(agent, VERDICT_TOOL)

    def submitted(self, turn: Iteration) -> list[Any]:
        return answer_tool.submitted(turn, VERDICT_TOOL)


class MarkChannel:
    """The judge ends its reply with a mark and its verdict. The mark is random, so the work cannot forge it."""

    def __init__(self) -> None:
        self._mark = f"VERDICT-{secrets.token_hex(12)}"
        self.instruction = (
            f"When you have decided, end your last message with {self._mark} and then a JSON object, "
            f"with nothing after it, that fits this schema: {json.dumps(VERDICT_SCHEMA)}"
        )

    def equip(self, agent: Agent) -> Agent:
        return agent

    def submitted(self, turn: Iteration) -> list[Any]:
        _, mark, after_mark = turn.agent_output.rpartition(self._mark)
        if not mark:
            return []
        without_markdown = after_mark.strip(" \n:`*").removeprefix("json")
        try:
            return [json.loads(without_markdown)]
        except ValueError:
            raise NoVerdict("what follows its mark is not one JSON object") from None


def verdict_channel(agent: Agent, version: str | None) -> ToolChannel | MarkChannel:
    if Feature.MCP_SERVERS in agent.contract.features:
        channel = ToolChannel()
        if not channel.equip(agent).refusal_at(version):
            return channel
    return MarkChannel()
