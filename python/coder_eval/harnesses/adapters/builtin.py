"""The two agents that start no process."""

from typing import ClassVar

from coder_eval.harnesses.base import Agent, McpServer, RemoteMcpServer
from coder_eval.harnesses.contract import Contract, Feature


class NoAgent(Agent):
    """Does nothing, so that the workspace is graded as it was prepared."""

    # With nothing running, every restriction holds, so any experiment's defaults can apply.
    contract: ClassVar[Contract] = Contract(features=frozenset(Feature))
    memory_mb: ClassVar[int] = 0

    @property
    def real_servers(self) -> dict[str, McpServer]:
        return {}

    @property
    def remote_servers(self) -> dict[str, RemoteMcpServer]:
        return {}

    def knows_tool(self, name: str) -> bool:
        return True


class Oracle(NoAgent):
    """Applies the task's reference solution."""
