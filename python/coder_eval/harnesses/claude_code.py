"""Claude Code."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from coder_eval.harnesses.base import TOOLS, Agent, Contract, Feature
from coder_eval.spec.base import InputPath, Spec


class Thinking(Spec):
    """Extended thinking."""

    type: Literal["enabled", "adaptive", "disabled"] = Field("enabled", description="`adaptive` lets the model decide.")
    budget_tokens: int | None = Field(None, ge=1024, description="With `enabled`: the most tokens to think for.")


class SdkOptions(Spec):
    """Options named as in the Claude Agent SDK."""

    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = Field(None, description="How hard to work.")
    thinking: Thinking | None = Field(None, description="Extended thinking. It beats `max_thinking_tokens`.")
    max_thinking_tokens: int | None = Field(None, ge=0, description="The most tokens to think for.")
    fallback_model: str | None = Field(None, description="Used when the model is overloaded.")
    betas: tuple[str, ...] = Field((), description="Beta headers.")
    output_format: dict[str, Any] | None = Field(None, description="`{type: json_schema, schema: …}` for the reply.")
    strict_mcp_config: bool = Field(False, description="Ignore the workspace's `.mcp.json` and plugins' servers.")
    max_buffer_size: int | None = Field(None, description="Accepted; lines of any length are read.")

    @model_validator(mode="before")
    @classmethod
    def _one_place_for_limits(cls, options: Any) -> Any:
        for key, limit in (("max_turns", "max_turns"), ("max_budget_usd", "max_usd")):
            if isinstance(options, dict) and key in options:
                raise ValueError(f"`{key}` here would be a second cap; write `run_limits.{limit}`")
        return options


class ClaudeCode(Agent):
    """Anthropic's Claude Code."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature), tools={name: (name,) for name in TOOLS} | {"Task": ("Agent",)}
    )
    dialect: ClassVar[str] = "claude-code"
    program: ClassVar[str | None] = "claude"
    logins: ClassVar[Mapping[str, str]] = {
        ".claude/.credentials.json": "${CLAUDE_CONFIG_DIR:-~/.claude}/.credentials.json"
    }
    memory_mb: ClassVar[int] = 200

    claude_settings: dict[str, Any] | InputPath | None = Field(None, description="Settings, or a JSON file of them.")
    setting_sources: tuple[Literal["user", "project", "local"], ...] | None = Field(
        None, description="Which of the workspace's settings and `CLAUDE.md` load. Null means `[project]`."
    )
    sdk_options: SdkOptions = Field(SdkOptions(), description="Effort, thinking and the like.")
    context_window: int | None = Field(None, ge=100_000, le=1_000_000, description="Tokens at which it compacts.")

    def provider(self) -> str:
        return "anthropic"
