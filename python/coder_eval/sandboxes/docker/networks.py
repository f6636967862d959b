"""Which network each container of a trial is on, and what its next command may reach."""

from typing import TYPE_CHECKING

from attrs import evolve

from coder_eval.errors import Fault
from coder_eval.sandboxes.access.network import NetworkPolicy, network_policy, policy_with_model
from coder_eval.sandboxes.base import Command, Role
from coder_eval.sandboxes.docker.container import Container
from coder_eval.sandboxes.docker.engine import Engine
from coder_eval.sandboxes.docker.network_switch import NetworkSwitch
from coder_eval.spec.network import Network
from coder_eval.spec.sandbox import Sandbox

if TYPE_CHECKING:
    from coder_eval.sandboxes.docker.compose.project import Project


def switches_network(spec: Sandbox) -> bool:
    """Whether the agent's container starts connected, and leaves the network while a limited command runs.

    Graders reach the task's servers by joining that container's network, which must then suit them too.
    """
    docker = spec.docker
    if docker.setup_network is not None:
        return True
    is_agent_limited = spec.allowed_hosts("agent") is not None
    is_grader_limited = spec.allowed_hosts("grader") is not None
    has_servers = bool(docker.setup) or docker.entrypoint
    return has_servers and is_agent_limited != is_grader_limited


class Networks:
    def __init__(self, spec: Sandbox, engine: Engine) -> None:
        self.of_step: Network | None = None
        """What the agent's commands have in place of the sandbox's network."""
        self.services: Project | None = None
        self._spec = spec
        self._engine = engine
        self._agent: Container | None = None
        self._switches: dict[Container, NetworkSwitch] = {}

    def for_agent(self) -> str:
        """The engine's name of the network that the agent's container starts on."""
        return self._own_network("agent")

    def for_grader(self) -> str:
        """The agent's network has the task's services, and joining it costs half as much as making one."""
        own = self._own_network("grader")
        can_join = own == self.for_agent() or switches_network(self._spec) or self.services
        if self._agent and can_join:
            return f"container:{self._agent.name}"
        return own

    def add_agent(self, container: Container) -> None:
        self._agent = container
        switch = None
        if self.services:
            switch = self.services.network_switch()
        elif self.for_agent() != "none":
            switch = NetworkSwitch(self._engine, container.name)
        if switch:
            self._switches[container] = switch

    def add_grader(self, container: Container, network: str) -> None:
        """`network` is what `for_grader` gave. A grader that has joined the agent's network shares its switch."""
        if self._agent and self._agent in self._switches and network == f"container:{self._agent.name}":
            self._switches[container] = self._switches[self._agent]

    async def apply(self, command: Command, container: Container) -> NetworkPolicy | None:
        """Connects the container to the outside or cuts it off, and gives the policy of the command's proxy."""
        if command.network is None and (command.network_role or command.role) == "agent":
            command = evolve(command, network=self.of_step)
        policy = network_policy(self._spec, command)
        if container in self._switches:
            await self._switches[container].set(connected=policy is None)
        elif self.services:
            if policy and not self.services.can_limit_network:
                problem = "the network of this Compose file's services cannot be limited for one command"
                raise Fault("task_invalid", f"{problem}; remove `main`'s `network_mode`, or set `docker.setup_network`")
        elif policy is None and container is self._agent and self._spec.docker.network != "none":
            # The container was started with no network, and cannot be given one.
            return policy_with_model(["*"], command)
        return policy

    def _own_network(self, role: Role) -> str:
        may_change = role == "agent" and switches_network(self._spec)
        if may_change or self._spec.allowed_hosts(role) is None:
            return self._spec.docker.network
        return "none"
