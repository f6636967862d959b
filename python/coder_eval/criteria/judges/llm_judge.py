"""`llm_judge`."""

import json
import re
from typing import Any

from pydantic import Field

from coder_eval.criteria.judges.briefing import Briefing
from coder_eval.criteria.judges.judge import Hearing, Judge
from coder_eval.criteria.judges.ruling import VERDICT_DESCRIPTION, VERDICT_SCHEMA, VERDICT_TOOL, NoVerdict, Ruling
from coder_eval.providers.context import Providers
from coder_eval.providers.models import text_block
from coder_eval.spec.judging import CheckerContext, api_route

DEFAULT_MODEL = "anthropic.claude-sonnet-4-6"
_GENERATION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d))?\b")
_LAST_WITH_TEMPERATURE = (4, 6)
_LAST_WITH_FORCED_TOOL = (4, 9)
"""Later models answer these settings with HTTP 400."""
_ENDINGS = {"max_tokens": "its reply needs more than `max_tokens`", "refusal": "it refused to answer"}


class LlmJudge(Judge):
    """Asks a model to score what it is shown by a rubric."""

    model: str | None = Field(None, description=f"By default `checker_context`'s model, or else `{DEFAULT_MODEL}`.")
    temperature: float | None = Field(
        None, ge=0, le=2, description="By default 0 for Claude up to 4.6. Later Claude models take none."
    )
    max_tokens: int = Field(8000, ge=1, description="The longest reply, thinking included.")

    def warnings(self) -> list[str]:
        shown = self.files or self.include_agent_output or self.include_tool_calls or self.include_dialog
        if self.enabled and not shown:
            return ["this judge is shown none of the agent's work; list `files`, or set `include_agent_output: true`"]
        if self.temperature is not None and self._temperature(self.model or "") is None:
            return [f"`{self.model}` takes no `temperature`, so none is sent; remove it"]
        return super().warnings()

    def preflight(self, providers: Providers, checker_context: CheckerContext | None) -> None:
        if self.enabled:
            providers.models.check(checker_context)
            _ = providers.models.judge_slots

    async def ask(self, hearing: Hearing) -> Ruling:
        models, context = hearing.evidence.providers.models, hearing.evidence.checker_context
        request = self._request(self.model or api_route(context).model or DEFAULT_MODEL, hearing.briefing)
        reply = await models.create(request, spent=hearing.spent, context=context)
        blocks, ending = reply["content"], reply.get("stop_reason")
        calls = [
            each.get("input") for each in blocks if (each.get("type"), each.get("name")) == ("tool_use", VERDICT_TOOL)
        ]
        hearing.log += [each["text"] for each in blocks if each.get("type") == "text"]
        hearing.log += [f"{VERDICT_TOOL} {json.dumps(call, ensure_ascii=False)}" for call in calls]
        if ending not in ("tool_use", "end_turn"):
            raise NoVerdict(_ENDINGS.get(str(ending), f"its reply was cut short ({ending})"))
        return Ruling.among(calls)

    def _request(self, model: str, briefing: Briefing) -> dict[str, Any]:
        generation, temperature = _generation(model), self._temperature(model)
        forced = generation and generation <= _LAST_WITH_FORCED_TOOL
        request = {
            "model": model,
            "max_tokens": self.max_tokens,
            "tools": [{"name": VERDICT_TOOL, "description": VERDICT_DESCRIPTION, "input_schema": VERDICT_SCHEMA}],
            "tool_choice": {"type": "tool", "name": VERDICT_TOOL} if forced else {"type": "auto"},
            "system": [text_block(briefing.standing, prefix_chars=len(briefing.standing))],
            "messages": [{"role": "user", "content": f"{briefing.case}\n\nAnswer by calling `{VERDICT_TOOL}`."}],
        }
        return request if temperature is None else request | {"temperature": temperature}

    def _temperature(self, model: str) -> float | None:
        if not (generation := _generation(model)):
            return self.temperature
        return (self.temperature or 0.0) if generation <= _LAST_WITH_TEMPERATURE else None


def _generation(model: str) -> tuple[int, int] | None:
    """Of a Claude model, under any backend's name for it."""
    found = _GENERATION.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else None
