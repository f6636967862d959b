"""OpenCode."""

from typing import ClassVar

from pydantic import Field

from coder_eval.harnesses.base import Agent, Contract, Feature


class OpenCode(Agent):
    """OpenCode. Its model is written `provider/model`."""

    contract: ClassVar[Contract] = Contract(
        features=frozenset(Feature) - {Feature.PLUGINS, Feature.DEFAULT_PERMISSIONS}
    )
    dialect: ClassVar[str] = "opencode"
    program: ClassVar[str | None] = "opencode"

    variant: str | None = Field(None, description="The model's reasoning effort, such as `high`.")
    pure: bool = Field(True, description="`false` also loads the workspace's own OpenCode settings and plugins.")
    require_token_telemetry: bool = Field(True, description="A turn without token counts is an error.")
