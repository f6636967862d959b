"""`llm_judge`."""

import json
import re
from collections.abc import Callable
from typing import Any

from pydantic import Field

from coder_eval.criteria.base import Evidence
from coder_eval.criteria.judges.judge import (
    VERDICT_DESCRIPTION,
    VERDICT_SCHEMA,
    VERDICT_TOOL,
    Briefing,
    Judge,
    NoVerdict,
    Ruling,
)
from coder_eval.providers.context import Providers
from coder_eval.providers.models import text_block
from coder_eval.records import Usage
from coder_eval.spec.judging import CheckerContext

DEFAULT_MODEL = "anthropic.claude-sonnet-4-6"
_ACCEPTS_FORCED_TOOL = re.compile(r"claude-(3|[a-z]+-4)\b")
"""Later models answer a forced tool choice with HTTP 400."""


class LlmJudge(Judge):
    """Asks a model to score what it is shown by a rubric."""

    model: str | None = Field(None, description=f"By default `checker_context`'s model, or else `{DEFAULT_MODEL}`.")
    temperature: float | None = Field(None, ge=0, le=2, description="Sent only if written: newer models refuse it.")
    max_tokens: int = Field(2000, ge=1, description="The longest reply, thinking included.")

    def warnings(self) -> list[str]:
        if (
            self.files
            or self.include_agent_output
            or self.include_tool_calls
            or self.include_dialog
            or not self.enabled
        ):
            return super().warnings()
        return ["this judge is shown none of the agent's work; list `files`, or set `include_agent_output: true`"]

    def preflight(self, providers: Providers, checker_context: CheckerContext | None) -> None:
        if self.enabled:
            providers.models.check(checker_context)
            _ = providers.models.judge_slots

    async def ask(
        self, evidence: Evidence, briefing: Briefing, spent: Callable[[Usage], None], log: list[str]
    ) -> Ruling:
        context = evidence.checker_context
        model = self.model or (context and context.api_route and context.api_route.model) or DEFAULT_MODEL
        reply = await evidence.providers.models.create(self._request(model, briefing), spent=spent, context=context)
        blocks = reply["content"]
        calls = [
            each.get("input") for each in blocks if (each.get("type"), each.get("name")) == ("tool_use", VERDICT_TOOL)
        ]
        log += [each["text"] for each in blocks if each.get("type") == "text"]
        log += [f"{VERDICT_TOOL} {json.dumps(call, ensure_ascii=False)}" for call in calls]
        if reply.get("stop_reason") not in ("tool_use", "end_turn"):
            raise NoVerdict(f"its reply was cut short ({reply.get('stop_reason')})")
        return Ruling.among(calls)

    def _request(self, model: str, briefing: Briefing) -> dict[str, Any]:
        forced = {"type": "tool", "name": VERDICT_TOOL}
        request = {
            "model": model,
            "max_tokens": self.max_tokens,
            "tools": [{"name": VERDICT_TOOL, "description": VERDICT_DESCRIPTION, "input_schema": VERDICT_SCHEMA}],
            "tool_choice": forced if _ACCEPTS_FORCED_TOOL.search(model) else {"type": "auto"},
            "system": [text_block(briefing.standing, prefix_chars=len(briefing.standing))],
            "messages": [{"role": "user", "content": f"{briefing.case}\n\nAnswer by calling `{VERDICT_TOOL}`."}],
        }
        return request if self.temperature is None else request | {"temperature": self.temperature}
