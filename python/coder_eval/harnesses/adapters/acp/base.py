"""What every agent that speaks the Agent Client Protocol has in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from attrs import evolve

from coder_eval.errors import BadInput
from coder_eval.harnesses.adapters.acp.client import Client
from coder_eval.harnesses.adapters.any_provider import AnyProvider
from coder_eval.harnesses.base import Agent, Refusal, Skill
from coder_eval.harnesses.launch import Launch, Turn, as_variables
from coder_eval.harnesses.mcp import McpServer, RemoteMcpServer
from coder_eval.harnesses.skills import slash_command
from coder_eval.providers.router import Router, Target
from coder_eval.providers.routes import KEY_VARIABLES, Route

ROUTE_VARIABLES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_KEY", "OPENAI_MODEL"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_MODEL"),
    "google": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "GEMINI_MODEL"),
}
"""Where the clients of each API look for its address, its key and the model."""

_BACKGROUND_SECONDS = 3600
"""How long a sub-agent in the background is waited for, if the trial's deadline allows."""


class AcpAgent(AnyProvider):
    """The protocol drives the session, and the gateway counts the tokens."""

    dialect: ClassVar[str] = "acp"
    mcp_transports: ClassVar[tuple[str, ...]] = ("http", "sse")
    relies_on_gateway: ClassVar[bool] = True
    memory_mb: ClassVar[int] = 320

    def provider(self) -> str | None:
        """A model whose name shows no vendor is looked for at `OPENAI_BASE_URL`."""
        return super().provider() or "openai"

    def target(self, router: Router) -> Target:
        return Agent.target(self, router)

    def model_id(self, router: Router) -> str | None:
        target = self.target(router)
        if target.named or not target.model:
            return target.model
        return target.model.removeprefix(f"{target.provider}/")

    def keeps_from_model(self, skill: Skill) -> bool:
        return skill.says("disable-model-invocation", True)

    def talk_to(self, process: Launch, turn: Turn, mcp_servers: Mapping[str, McpServer | RemoteMcpServer]) -> Launch:
        """Adds the client's side of the protocol to a launch."""
        client = Client(
            prompt=turn.prompt,
            workspace=turn.workspace,
            session_id=turn.session_id,
            mcp_servers=mcp_servers,
            approves=self.permission_mode != "default",
        )
        return evolve(
            process,
            stdin=client.initialize(),
            respond=client.respond,
            interrupt=client.cancel,
            background_seconds=_BACKGROUND_SECONDS,
        )


class Preset(AcpAgent):
    """A known program. Its own login is never used, so it needs a model that coder-eval can route."""

    only_vendors: ClassVar[tuple[str, ...] | None] = ("openai", "anthropic")

    def refusals(self) -> list[Refusal]:
        refusals = super().refusals()
        if not self.model:
            way_out = "set --model or `agent.model`, as in `openai/NAME`"
            refusals.append(("model", f"harness `{self.type}` needs a model; {way_out}"))
        return refusals

    def route(self, router: Router) -> Route:
        target = self.target(router)
        route = target.route()
        if not route:
            key = KEY_VARIABLES[target.provider or ""][-1]
            raise BadInput(f"harness `{self.type}` has no credentials; set {key} in the shell or .env")
        return route

    def own_credentials(self, env: Mapping[str, str]) -> dict[str, str]:
        return {}

    def loads_for_prompt(self, skill: Skill, prompt: str) -> bool:
        return not skill.says("user-invocable", False) and slash_command(prompt) == skill.name

    def skill_links(self, turn: Turn, own_folder: str) -> dict[str, Path]:
        links = {}
        if turn.skills:
            links[own_folder] = turn.skills
        for folder in turn.checkout_skills:
            links[f".agents/skills/{folder.name}"] = folder
        return links


def route_variables(turn: Turn) -> dict[str, str]:
    if not turn.route:
        return {}
    address, key, model = ROUTE_VARIABLES[turn.route.protocol]
    return as_variables({address: turn.route.base_url, key: turn.route.key, model: turn.model})
