"""Claude Code's `sdk_options`, and the flags and variables that they become."""

from typing import Any, Literal

import orjson
from pydantic import Field, model_validator

from coder_eval.harnesses.launch import as_flags
from coder_eval.spec.base import Spec

_SDK_LIMITS = {"max_turns": "max_turns", "max_budget_usd": "max_usd"}
"""The SDK's own limits, and the key of `run_limits` that takes the place of each."""


class Thinking(Spec):
    """Extended thinking."""

    type: Literal["enabled", "adaptive", "disabled"] = Field("enabled", description="`adaptive` lets the model decide.")
    budget_tokens: int | None = Field(None, ge=1024, description="With `enabled`: the most tokens to think for.")


class SdkOptions(Spec):
    """Options named as in the Claude Agent SDK."""

    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = Field(None, description="How hard to work.")
    thinking: Thinking | None = Field(None, description="Extended thinking. It overrides `max_thinking_tokens`.")
    max_thinking_tokens: int | None = Field(None, ge=0, description="The most tokens to think for.")
    fallback_model: str | None = Field(None, description="Used when the model is overloaded.")
    betas: tuple[str, ...] = Field((), description="Beta headers.")
    output_format: dict[str, Any] | None = Field(None, description="`{type: json_schema, schema: …}` for the reply.")
    strict_mcp_config: bool = Field(False, description="Ignore the workspace's `.mcp.json` and plugins' servers.")
    max_buffer_size: int | None = Field(None, description="Ignored. Lines of any length are read.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_limits(cls, options: Any) -> Any:
        for key, limit in _SDK_LIMITS.items():
            if isinstance(options, dict) and key in options:
                raise ValueError(f"`{key}` here would be a second cap; write `run_limits.{limit}`")
        return options

    def variables(self) -> dict[str, str]:
        if not self.betas:
            return {}
        # The CLI's flag for betas takes only a few of them.
        return {"ANTHROPIC_BETAS": ",".join(self.betas)}

    def flags(self) -> list[str]:
        flags = as_flags({"--effort": self.effort})
        flags += self._thinking_flags()
        flags += as_flags({"--fallback-model": self.fallback_model})
        schema = (self.output_format or {}).get("schema")
        if schema is not None:
            flags += ["--json-schema", orjson.dumps(schema).decode()]
        if self.strict_mcp_config:
            flags.append("--strict-mcp-config")
        return flags

    def _thinking_flags(self) -> list[str]:
        if self.thinking is None:
            return as_flags({"--max-thinking-tokens": self.max_thinking_tokens})
        budget = self.thinking.budget_tokens or self.max_thinking_tokens
        if self.thinking.type == "enabled" and budget is not None:
            return ["--max-thinking-tokens", str(budget)]
        return ["--thinking", self.thinking.type]
