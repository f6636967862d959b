"""Google's Antigravity SDK, through a bridge process."""

from typing import Literal

from pydantic import Field

from coder_eval.harnesses.base import Agent, Contract, Feature


class Antigravity(Agent):
    """Google Antigravity. It needs the extra `coder-eval[antigravity]`."""

    contract = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS, Feature.DEFAULT_PERMISSIONS},
        tools={
            "Bash": ("run_command",),
            "Read": ("view_file",),
            "Write": ("create_file",),
            "Edit": ("edit_file",),
            "Glob": ("find_file",),
            "Grep": ("search_directory",),
            "LS": ("list_directory",),
            "Skill": (),
            "Agent": ("invoke_subagent",),
            "WebFetch": ("read_url_content",),
            "WebSearch": ("search_web",),
        },
    )
    dialect = "antigravity"

    type: Literal["antigravity"] = Field(description="The harness.")
    thinking_level: Literal["minimal", "low", "medium", "high"] = Field("medium", description="How hard it thinks.")

    def provider(self) -> str:
        return "google"
