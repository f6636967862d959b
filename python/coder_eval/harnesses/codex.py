"""OpenAI Codex, through `codex app-server`."""

from typing import Literal

from pydantic import Field

from coder_eval.harnesses.base import Agent, Contract, Feature


class Codex(Agent):
    """OpenAI Codex."""

    contract = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS, Feature.DEFAULT_PERMISSIONS},
        tools={
            "Bash": ("exec_command", "write_stdin"),
            "Read": ("view_image",),
            "Write": ("apply_patch",),
            "Edit": ("apply_patch",),
            "Glob": (),
            "Grep": (),
            "Skill": (),
            "Agent": ("spawn_agent",),
            "WebSearch": ("web_search",),
            "TodoWrite": ("update_plan",),
        },
    )
    dialect = "codex"
    program = "codex"
    logins = {".codex/auth.json": "~/.codex/auth.json"}

    type: Literal["codex"] = Field(description="The harness.")
    context_window: int | None = Field(None, ge=32768, description="Tokens of context before Codex compacts it.")

    def provider(self) -> str:
        return "openai"
