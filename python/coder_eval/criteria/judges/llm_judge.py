"""The `llm_judge` criterion."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from attrs import evolve
from pydantic import Field

from coder_eval.criteria.base import Evidence
from coder_eval.criteria.judges.in_parts import MAX_REQUEST_CHARS, NOTES_QUESTION, NOTES_TOOL, notes_on
from coder_eval.criteria.judges.judge import Judge, JudgeRun, digest_variables
from coder_eval.criteria.judges.material import Item, size_of
from coder_eval.criteria.judges.output import VERDICT_TOOL, JudgeOutput, NoVerdict, parse_output
from coder_eval.criteria.judges.prompt import JudgePrompt
from coder_eval.providers.context import Providers
from coder_eval.providers.models import PROXY_ARGUMENTS, Prompt, PromptMessage, Tool, TooLong
from coder_eval.providers.router import vendor_of
from coder_eval.spec.judging import CheckerContext, api_route

DEFAULT_MODEL = "anthropic.claude-sonnet-4-6"
_GENERATION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d))?\b")
# Later generations of Claude answer these settings with HTTP 400.
_LAST_WITH_TEMPERATURE = (4, 6)
_LAST_WITH_FORCED_TOOL = (4, 9)
_EARLY_ENDINGS = {"max_tokens": "its reply needs more than `max_tokens`", "refusal": "it refused to answer"}


class LlmJudge(Judge):
    """Asks a model to score the agent's work by a rubric."""

    model: str | None = Field(
        None, description=f"The default is the model in `checker_context`, or else `{DEFAULT_MODEL}`."
    )
    temperature: float | None = Field(
        None, ge=0, le=2, description="The default is 0 for Claude up to 4.6. It is never sent to later Claude models."
    )
    max_tokens: int = Field(8000, ge=1, description="The most tokens in the judge's reply, including its thinking.")

    @property
    def verdict_tool(self) -> Tool:
        return VERDICT_TOOL

    def read_verdict(self, submitted: Sequence[Any]) -> JudgeOutput:
        """The verdict in the arguments of the judge's calls of `verdict_tool`. Raises `NoVerdict`."""
        return parse_output(submitted)

    def warnings(self) -> list[str]:
        sees_conversation = self.include_agent_output or self.include_tool_calls or self.include_dialog
        sees_work = self.include_diff or self.files or self.focus or sees_conversation
        if self.enabled and not sees_work:
            return ["this judge is shown none of the agent's work; list `files`, or set `include_agent_output: true`"]
        if self.temperature is not None and self._temperature_for(self.model or "") is None:
            return [f"`{self.model}` takes no `temperature`, so none is sent; remove it"]
        return super().warnings()

    def models(self, checker_context: CheckerContext | None) -> tuple[str, ...]:
        return (self._model(checker_context),) if self.enabled else ()

    def _model(self, checker_context: CheckerContext | None) -> str:
        return self.model or api_route(checker_context).model or DEFAULT_MODEL

    def preflight(self, providers: Providers, checker_context: CheckerContext | None) -> None:
        if self.enabled:
            providers.models.check(self._model(checker_context), checker_context)
            _ = providers.models.judge_slots  # Reading it validates the limit on judges.

    def fingerprint_parts(self, evidence: Evidence, prompt: JudgePrompt) -> dict[str, Any]:
        providers = evidence.providers
        route = api_route(evidence.checker_context)
        request = self._request(evidence, prompt)
        target = providers.models.target(request.model, evidence.checker_context)
        variables = []
        for argument, variable in sorted((route.env_params or {}).items()):
            if argument not in PROXY_ARGUMENTS:
                variables.append(variable)
        return {
            "model": target.model_id(),
            "endpoint": target.endpoint(),
            "request": request.as_data(),
            "route": route.model_dump(mode="json", include={"params", "env_params"}),
            "variables": digest_variables(variables, providers.env),
        }

    async def ask(self, run: JudgeRun) -> JudgeOutput:
        while True:
            material = run.prompt.material
            if size_of(material.from_agent) <= MAX_REQUEST_CHARS:
                with suppress(TooLong):
                    return self.read_verdict(await self._submitted(run, self._request(run.evidence, run.prompt)))
            notes = await notes_on(material.from_agent, partial(self._take_notes, run))
            run.prompt = evolve(run.prompt, material=evolve(material, from_agent=notes))
            run.remarks.append(f"The evidence did not fit the judge's context, so it was read in {len(notes)} parts.")

    async def _take_notes(self, run: JudgeRun, part: Sequence[Item]) -> str:
        prompt = JudgePrompt(run.prompt.rubric, evolve(run.prompt.material, from_agent=part))
        submitted = await self._submitted(run, self._request(run.evidence, prompt, NOTES_TOOL, NOTES_QUESTION))
        notes = [arguments.get("notes") for arguments in submitted if isinstance(arguments, dict)]
        texts = [text for text in notes if isinstance(text, str) and text.strip()]
        if not texts:
            raise NoVerdict("it submitted no notes on a part of the evidence")
        return "\n".join(texts)

    async def _submitted(self, run: JudgeRun, request: Prompt) -> Sequence[Any]:
        """The arguments of each call of the request's tool."""
        evidence = run.evidence
        answer = await evidence.providers.models.ask(request, spent=run.spent, context=evidence.checker_context)
        if answer.text:
            run.log.append(answer.text)
        assert request.tool
        for arguments in answer.submitted:
            run.log.append(f"{request.tool.name} {json.dumps(arguments, ensure_ascii=False)}")
        if answer.cut_short_by:
            raise NoVerdict(_EARLY_ENDINGS.get(answer.cut_short_by, f"its reply was cut short ({answer.cut_short_by})"))
        return answer.submitted

    def _request(
        self, evidence: Evidence, prompt: JudgePrompt, tool: Tool | None = None, question: str | None = None
    ) -> Prompt:
        tool = tool or self.verdict_tool
        question = question or f"Answer by calling `{tool.name}`."
        model = self._model(evidence.checker_context)
        return Prompt(
            model=model,
            system=prompt.instructions,
            messages=[PromptMessage("user", [*prompt.evidence, question])],
            max_tokens=self.max_tokens,
            temperature=self._temperature_for(model),
            tool=evolve(tool, forced=_can_force(model)),
        )

    def _temperature_for(self, model: str) -> float | None:
        generation = _claude_generation(model)
        if generation is None:
            return self.temperature
        if generation <= _LAST_WITH_TEMPERATURE:
            return self.temperature or 0.0
        return None


def _can_force(model: str) -> bool:
    """Whether the model is known to accept a request that obliges it to call a tool."""
    generation = _claude_generation(model)
    if generation:
        return generation <= _LAST_WITH_FORCED_TOOL
    return vendor_of(model.rpartition("/")[2]) in ("openai", "google")


def _claude_generation(model: str) -> tuple[int, int] | None:
    """The version of a Claude model, under any backend's name for it."""
    found = _GENERATION.search(model)
    if found is None:
        return None
    return int(found[1]), int(found[2] or 0)
