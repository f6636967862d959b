"""The agents. An adapter describes a launch and its contract; `conversation` runs it."""

from typing import Annotated

from pydantic import SerializeAsAny

from coder_eval.harnesses.base import Agent
from coder_eval.spec.kinds import Kinds

HARNESSES = Kinds[Agent](
    "coder_eval.harnesses",
    {
        "acp": "coder_eval.harnesses.adapters.acp.plain:Acp",
        "antigravity": "coder_eval.harnesses.adapters.antigravity:Antigravity",
        "claude-code": "coder_eval.harnesses.adapters.claude_code:ClaudeCode",
        "codex": "coder_eval.harnesses.adapters.codex:Codex",
        "command": "coder_eval.harnesses.adapters.command:CommandAgent",
        "copilot": "coder_eval.harnesses.adapters.acp.copilot:Copilot",
        "gemini": "coder_eval.harnesses.adapters.gemini:Gemini",
        "none": "coder_eval.harnesses.adapters.builtin:NoAgent",
        "opencode": "coder_eval.harnesses.adapters.opencode:OpenCode",
        "oracle": "coder_eval.harnesses.adapters.builtin:Oracle",
        "pi": "coder_eval.harnesses.adapters.pi:Pi",
        "qwen": "coder_eval.harnesses.adapters.acp.qwen:Qwen",
    },
)

AnyAgent = Annotated[SerializeAsAny[Agent], HARNESSES.validator()]

STAND_INS = ("none", "oracle")
"""The agents that run no model."""
