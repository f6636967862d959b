"""Decides where a model is reached: at its vendor, through a backend, or at a provider that it names."""

from collections.abc import Collection, Mapping
from typing import cast, get_args
from urllib.parse import urlsplit

from attrs import Factory, evolve, field, frozen

from coder_eval.errors import BadInput
from coder_eval.providers.clouds import bedrock, foundry, vertex
from coder_eval.providers.named import BUILT_IN_KEYS, NamedProvider, provider_named_by
from coder_eval.providers.routes import (
    KEY_VARIABLES,
    Route,
    address_in,
    first_set,
    is_on,
    value_in,
    vendor_address,
    vendor_route,
)
from coder_eval.spec.judging import Backend
from coder_eval.spec.providers import Api, Provider

_SWITCHES: Mapping[str, Backend] = {
    "CLAUDE_CODE_USE_BEDROCK": "bedrock",
    "CLAUDE_CODE_USE_FOUNDRY": "foundry",
    "CLAUDE_CODE_USE_VERTEX": "vertex",
}
"""Claude Code's own switches, in the order in which it reads them."""
_UNSUPPORTED_SWITCHES = (
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_MANTLE",
)

_LITELLM_VARIABLES = ("LITELLM_AUTH_TOKEN", "LITELLM_BASE_URL")
_VENDOR_OF_FAMILY = {
    "claude": "anthropic",
    "gemini": "google",
    **dict.fromkeys(("gpt", "chatgpt", "o1", "o3", "o4"), "openai"),
}


def chosen_backend(env: Mapping[str, str]) -> Backend:
    """The backend of a run that has no `--backend`."""
    name = env.get("API_BACKEND")
    if name and name not in get_args(Backend):
        raise BadInput(f"API_BACKEND is `{name}`; it can be {', '.join(get_args(Backend))}")
    if name:
        return cast(Backend, name)
    for switch, backend in _SWITCHES.items():
        if is_on(env, switch):
            return backend
    for switch in _UNSUPPORTED_SWITCHES:
        if is_on(env, switch):
            # Going direct would send the prompts to a provider that the user did not choose.
            raise BadInput(f"{switch} chooses a platform that coder-eval cannot reach; unset it, or pass --backend")
    return "direct"


def vendor_of(model: str) -> str | None:
    """Who makes a model that is written without a provider, if its name tells."""
    return _VENDOR_OF_FAMILY.get(model.partition("-")[0])


@frozen(kw_only=True)
class Target:
    """One model, and where it is reached. Only `route` needs a credential."""

    env: Mapping[str, str] = field(repr=False)
    provider: str | None
    model: str | None
    backend: Backend = "direct"
    named: NamedProvider | None = None
    api: Api | None = None

    @property
    def provider_name(self) -> str | None:
        """The name of a named provider."""
        return self.named.name if self.named else None

    def route(self) -> Route | None:
        """None when there is no key for a vendor. Raises `BadInput` when any other route lacks a variable."""
        if self.named and self.api:
            return self.named.route(self.api, self.env)
        match self.backend:
            case "bedrock":
                return bedrock.route(self.env)
            case "vertex" if self.provider == "google":
                return vertex.gemini_route(self.env)
            case "vertex":
                return vertex.route(self.env)
            case "foundry":
                return foundry.route(self.env)
            case "litellm":
                return _litellm_route(self.env)
        return vendor_route(self.provider, self.env)

    def model_id(self) -> str | None:
        """The name that the provider knows the model by. Raises `BadInput` if that is not known."""
        if not self.model or self.provider != "anthropic" or self.backend == "litellm":
            return self.model
        if self.backend == "bedrock":
            return bedrock.model_id(self.model, self.env)
        return bedrock.anthropic_name(self.model)

    def endpoint(self) -> str | None:
        """The address that requests go to, without user info or query, so that a result can record it.

        It is None for an unknown provider, and for an address that is missing or malformed.
        """
        try:
            parts = urlsplit(self._address())
        except (BadInput, ValueError):
            return None
        host = parts.netloc.rpartition("@")[2]
        if not host:
            return None
        url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        if self.api:
            return f"{url} ({self.api})"
        return url

    def _address(self) -> str:
        if self.named and self.api:
            return self.named.address(self.api)
        match self.backend:
            case "bedrock":
                return bedrock.address(self.env)
            case "vertex" if self.provider == "google":
                return vertex.gemini_address(self.env)
            case "vertex":
                return vertex.address(self.env)
            case "foundry":
                return foundry.address(self.env)
            case "litellm":
                return address_in(self.env, "LITELLM_BASE_URL")
        return vendor_address(self.provider, self.env)


@frozen
class Router:
    env: Mapping[str, str] = field(repr=False)
    backend: Backend = "direct"
    """How Anthropic's models are reached."""
    declared: Mapping[str, Provider] = Factory(dict)
    """The experiment's `providers`."""

    def target(self, model: str | None, provider: str | None, apis: Collection[Api] = ()) -> Target:
        """`provider` serves a model that names none. `apis` are those that the caller speaks, the best first."""
        named = provider_named_by(model, self.declared, self.env)
        # LiteLLM has names such as `ollama/llama3` for models of its own.
        is_for_litellm = named and named.built_in and provider == "anthropic" and self.backend == "litellm"
        if model and named and apis and not is_for_litellm:
            api = named.shared_api(apis)
            if not api:
                raise BadInput(f"`{model}` needs the API `{named.apis[0]}`; choose a harness that can speak it")
            name = model.partition("/")[2]
            return Target(env=self.env, provider=named.name, model=name, named=named, api=api)

        backend: Backend = "direct"
        if provider == "anthropic":
            backend = self.backend
            model = model or self._default_claude()
        elif provider == "google" and is_on(self.env, vertex.GEMINI_SWITCH):
            backend = "vertex"
        return Target(env=self.env, provider=provider, model=model, backend=backend)

    def _default_claude(self) -> str | None:
        names = [f"{self.backend.upper()}_MODEL", "ANTHROPIC_MODEL"]
        if self.backend == "direct":
            names = ["ANTHROPIC_MODEL"]
        return value_in(self.env, *names) or None

    def key_variables(self) -> list[str]:
        """Every variable that may hold a provider's key."""
        names = [name for names in KEY_VARIABLES.values() for name in names]
        names += [bedrock.KEY_VARIABLE, vertex.GEMINI_KEY_VARIABLE, *foundry.KEY_VARIABLES, "LITELLM_AUTH_TOKEN"]
        return names + self._keys_of_named_providers()

    def _keys_of_named_providers(self) -> list[str]:
        declared_keys = [provider.key for provider in self.declared.values() if provider.key]
        return [*BUILT_IN_KEYS.values(), *declared_keys]

    def for_replay(self) -> "Router":
        """A replay needs no key, but only an agent that has one is sent through the gateway."""
        names = [names[-1] for names in KEY_VARIABLES.values()]
        names += self._keys_of_named_providers()
        missing = [name for name in names if not first_set(self.env, name)]
        return evolve(self, env={**self.env, **dict.fromkeys(missing, "replayed-from-a-recording")})


def _litellm_route(env: Mapping[str, str]) -> Route:
    missing = [name for name in _LITELLM_VARIABLES if not first_set(env, name)]
    if missing:
        raise BadInput(f"the litellm backend needs {' and '.join(missing)}; set that in the shell or in .env")
    return Route(
        protocol="anthropic",
        base_url=address_in(env, "LITELLM_BASE_URL"),
        key=value_in(env, "LITELLM_AUTH_TOKEN"),
        key_variable="LITELLM_AUTH_TOKEN",
        bearer=True,
    )
