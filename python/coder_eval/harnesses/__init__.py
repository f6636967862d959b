"""The agents. An adapter describes a launch and its contract; `conversation` runs it."""

from typing import Annotated

from pydantic import SerializeAsAny

from coder_eval.harnesses.base import Agent
from coder_eval.spec.kinds import Kinds

HARNESSES = Kinds[Agent](
    "coder_eval.harnesses",
    {
        "antigravity": "coder_eval.harnesses.antigravity:Antigravity",
        "claude-code": "coder_eval.harnesses.claude_code:ClaudeCode",
        "codex": "coder_eval.harnesses.codex:Codex",
        "command": "coder_eval.harnesses.command:CommandAgent",
        "gemini": "coder_eval.harnesses.gemini:Gemini",
        "none": "coder_eval.harnesses.builtin:NoAgent",
        "opencode": "coder_eval.harnesses.opencode:OpenCode",
        "oracle": "coder_eval.harnesses.builtin:Oracle",
        "pi": "coder_eval.harnesses.pi:Pi",
    },
)

AnyAgent = Annotated[SerializeAsAny[Agent], HARNESSES.validator()]
