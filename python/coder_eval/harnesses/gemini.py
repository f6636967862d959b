"""Google's Gemini CLI."""

from typing import Literal

from pydantic import Field

from coder_eval.harnesses.base import Agent, Contract, Feature


class Gemini(Agent):
    """Gemini CLI."""

    contract = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS},
        tools={
            "Bash": ("run_shell_command",),
            "Read": ("read_file",),
            "Write": ("write_file",),
            "Edit": ("replace",),
            "Glob": ("glob",),
            "Grep": ("grep_search",),
            "LS": ("list_directory",),
            "Skill": ("activate_skill",),
            "Agent": ("invoke_agent",),
            "WebFetch": ("web_fetch",),
            "WebSearch": ("google_web_search",),
            "TodoWrite": ("write_todos",),
        },
    )
    dialect = "gemini"
    program = "gemini"

    type: Literal["gemini"] = Field(description="The harness.")

    def provider(self) -> str:
        return "google"
