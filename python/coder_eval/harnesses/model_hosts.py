"""The hosts that an agent needs when it does not go through the gateway, as with a login."""

from itertools import chain
from urllib.parse import urlsplit

from coder_eval.harnesses.base import Agent
from coder_eval.providers.router import Router

_OPENAI = ("api.openai.com", "chatgpt.com", "auth.openai.com")
_PROVIDER_HOSTS = {
    "anthropic": ("api.anthropic.com", "platform.claude.com", "console.anthropic.com", "claude.ai"),
    "openai": _OPENAI,
    "openai-codex": _OPENAI,
    "google": ("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com"),
    "github-copilot": ("*.githubcopilot.com",),
    "openrouter": ("openrouter.ai",),
    "opencode": ("opencode.ai",),
    "opencode-go": ("opencode.ai",),
    "cerebras": ("api.cerebras.ai",),
    "deepseek": ("api.deepseek.com",),
    "groq": ("api.groq.com",),
    "mistral": ("api.mistral.ai",),
    "xai": ("api.x.ai",),
}
"""Where each provider serves its models and renews a login. No host that also serves code belongs here."""


def model_hosts(agent: Agent, router: Router) -> tuple[str, ...]:
    """The hosts that the agent's requests go to. Empty if they are not known."""
    target = agent.target(router)
    hosts: list[str] = []
    endpoint = target.endpoint()
    if endpoint:
        hosts.append(urlsplit(endpoint.partition(" ")[0]).netloc)
    if agent.route(router):
        return tuple(hosts)
    if agent.logins and not target.provider:
        # With no model named, the harness chooses among the providers that the user logged in to.
        hosts += chain(*_PROVIDER_HOSTS.values())
    hosts += _PROVIDER_HOSTS.get(agent.provider() or "", ())
    return tuple(hosts)
