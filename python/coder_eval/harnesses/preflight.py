"""What must be true of this machine's credentials before an agent starts."""

import re
from collections.abc import Mapping
from pathlib import Path

from coder_eval.errors import BadInput
from coder_eval.harnesses.base import LIMITS, Agent
from coder_eval.harnesses.process.logins import find_logins, secrets_of
from coder_eval.providers.routes import KEY_VARIABLES
from coder_eval.spec.judging import Backend
from coder_eval.spec.limits import RunLimits


def version_in(text: str) -> str:
    """The number in what a program prints for `--version`."""
    number = re.search(r"\d+\.\d+[\w.+-]*", text)
    return number[0] if number else text.strip()


def login_files(agent: Agent, env: Mapping[str, str]) -> list[Path]:
    return list(find_logins(agent, env).values())


def login_secrets(agent: Agent, env: Mapping[str, str]) -> list[str]:
    return [secret for path in login_files(agent, env) for secret in secrets_of(path)]


def check_credentials(agent: Agent, env: Mapping[str, str], backend: Backend) -> None:
    """Raises `BadInput` if the agent cannot reach its model, or an MCP server lacks a variable."""
    for server in agent.mcp_servers.values():
        server.script(env)
    keys = KEY_VARIABLES.get(agent.provider() or "")
    if agent.route(backend, env):
        if backend != "direct" and agent.follows_backend and not agent.model_id(backend, env):
            raise BadInput(f"the {backend} backend needs a model; set `agent.model` or {backend.upper()}_MODEL")
    elif keys and agent.needs_credentials and not (agent.own_credentials(env) or login_files(agent, env)):
        others = "".join(f", or set {name}" for name in agent.login_variables)
        log_in = f", or log in with `{agent.program}`" if agent.logins else ""
        raise BadInput(f"harness `{agent.type}` has no credentials; set {keys[0]} in the shell or .env{others}{log_in}")


def check_limits(agent: Agent, limits: RunLimits, env: Mapping[str, str], backend: Backend, *, gateway: bool) -> None:
    """Raises `BadInput` for a limit that only the gateway can hold, when the agent will not go through it."""
    needed = [
        key for key, feature in LIMITS.items() if feature in agent.contract.needs_gateway and getattr(limits, key)
    ]
    if needed and not (gateway and agent.route(backend, env)):
        key = KEY_VARIABLES.get(agent.provider() or "", ("an API key",))[0]
        way_out = f"set {key}, as a login cannot go through it" if gateway else "turn the gateway on"
        raise BadInput(
            f"harness `{agent.type}` can hold `run_limits.{min(needed)}` only through the gateway; "
            f"{way_out}, or remove the limit"
        )
