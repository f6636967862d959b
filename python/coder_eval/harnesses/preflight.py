"""What must be true of this machine's credentials before an agent starts."""

import re
from collections.abc import Mapping
from pathlib import Path

from coder_eval.errors import BadInput
from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.contract import LIMITS
from coder_eval.harnesses.process.login_files import find_logins, secrets_of
from coder_eval.providers.router import Router
from coder_eval.providers.routes import KEY_VARIABLES
from coder_eval.spec.limits import RunLimits


def version_in(text: str) -> str:
    """The number in what a program prints for `--version`."""
    number = re.search(r"\d+\.\d+[\w.+-]*", text)
    return number[0].rstrip(".") if number else text.strip()


def login_files(agent: Agent, env: Mapping[str, str]) -> list[Path]:
    return list(find_logins(agent, env).values())


def login_secrets(agent: Agent, env: Mapping[str, str]) -> list[str]:
    secrets: list[str] = []
    for path in login_files(agent, env):
        secrets += secrets_of(path)
    return secrets


def check_credentials(agent: Agent, router: Router, *, gateway: bool) -> str | None:
    """Describes the route to the agent's model, if it has one.

    Raises `BadInput` if the agent cannot reach its model, or an MCP server lacks a variable.
    """
    for server in agent.real_servers.values():
        server.script(router.env)
    agent.resolved_remote_servers(router.env)
    target = agent.target(router)
    route = agent.route(router)
    model = agent.model_id(router)
    if not route:
        _check_login(agent, router.env)
        if not target.provider:
            return None
        own_credentials = agent.own_credentials(router.env)
        if not own_credentials and not login_files(agent, router.env):
            # The harness has no login to fall back on, so a route that lacks credentials raises its own error.
            unusable_route = target.route()
            if unusable_route:
                unusable_route.check()
        credential = next(iter(own_credentials), "its own login")
    else:
        if not model and target.provider == "anthropic" and target.backend != "direct":
            way_out = f"set `agent.model` or {target.backend.upper()}_MODEL"
            raise BadInput(f"the {target.backend} backend needs a model; {way_out}")
        if route.signer and not gateway:
            raise BadInput(f"only the gateway can sign an agent's requests to {target.backend}; remove --no-gateway")
        credential = route.check()
    return f"{model or 'its default model'} at {target.endpoint() or target.provider}, with {credential}"


def _check_login(agent: Agent, env: Mapping[str, str]) -> None:
    key = _key_variable(agent)
    if not key or not agent.needs_credentials:
        return
    if agent.own_credentials(env) or login_files(agent, env):
        return
    ways_out = [f"set {key} in the shell or .env"]
    for name in agent.login_variables:
        ways_out.append(f"set {name}")
    if agent.logins:
        ways_out.append(f"log in with `{agent.program}`")
    raise BadInput(f"harness `{agent.type}` has no credentials; {', or '.join(ways_out)}")


def check_limits(agent: Agent, limits: RunLimits, router: Router, *, gateway: bool) -> None:
    """Raises `BadInput` for a limit that only the gateway can enforce, when the agent will not go through it."""
    gateway_limits = []
    for key, feature in LIMITS.items():
        if feature in agent.contract.needs_gateway and getattr(limits, key):
            gateway_limits.append(key)
    if not gateway_limits:
        return
    if not gateway:
        way_out = "remove --no-gateway"
    elif not agent.route(router):
        way_out = f"set {_key_variable(agent) or 'an API key'}, as a login cannot use the gateway"
    else:
        return
    raise BadInput(
        f"harness `{agent.type}` can enforce `run_limits.{min(gateway_limits)}` only through the gateway; "
        f"{way_out}, or remove the limit"
    )


def _key_variable(agent: Agent) -> str | None:
    """The variable to suggest for the key of the agent's provider."""
    names = KEY_VARIABLES.get(agent.provider() or "")
    return names[-1] if names else None
