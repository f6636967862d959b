"""Pi."""

from typing import ClassVar, Literal

from pydantic import Field

from coder_eval.harnesses.base import Agent, Contract, Feature


class Pi(Agent):
    """The Pi coding agent. Its model is written `provider/model`."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS, Feature.DEFAULT_PERMISSIONS, Feature.SUBAGENTS},
        tools={
            "Bash": ("bash",),
            "Read": ("read",),
            "Write": ("write",),
            "Edit": ("edit",),
            "Glob": ("find",),
            "Grep": ("grep",),
            "LS": ("ls",),
            "Skill": (),
        },
    )
    dialect: ClassVar[str] = "pi"
    program: ClassVar[str | None] = "pi"

    thinking_level: Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"] = Field(
        "medium", description="How much the model thinks."
    )
