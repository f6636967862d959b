"""What the harnesses that work with many providers have in common."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from attrs import evolve

from coder_eval.harnesses.base import Agent
from coder_eval.harnesses.launch import Turn
from coder_eval.providers.router import Router, Target, vendor_of
from coder_eval.providers.routes import KEY_VARIABLES, Route, custom_address, first_set
from coder_eval.spec.providers import Api

BEDROCK = "amazon-bedrock"
_ROUTED_KEYS = {
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "google": "GEMINI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
}
_IRREGULAR_KEYS = {
    BEDROCK: ("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "anthropic": ("ANTHROPIC_OAUTH_TOKEN",),
    "azure": ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY"),
    "azure-openai-responses": ("AZURE_OPENAI_API_KEY",),
    "cloudflare-ai-gateway": ("CLOUDFLARE_API_KEY",),
    "cloudflare-workers-ai": ("CLOUDFLARE_API_KEY",),
    "fireworks-ai": ("FIREWORKS_API_KEY",),
    "github-copilot": ("COPILOT_GITHUB_TOKEN",),
    "google-vertex": ("GOOGLE_CLOUD_API_KEY",),
    "huggingface": ("HF_TOKEN",),
    "kimi-coding": ("KIMI_API_KEY",),
    "moonshotai": ("MOONSHOT_API_KEY",),
    "moonshotai-cn": ("MOONSHOT_API_KEY",),
    "opencode-go": ("OPENCODE_API_KEY",),
    "togetherai": ("TOGETHER_API_KEY",),
    "vercel": ("AI_GATEWAY_API_KEY",),
    "vercel-ai-gateway": ("AI_GATEWAY_API_KEY",),
}
"""The providers whose key is not in `<PROVIDER>_API_KEY`."""


class AnyProvider(Agent):
    """An agent whose model is written `provider/model`. It is given that provider's key and no other."""

    needs_credentials: ClassVar[bool] = False  # Some providers take no key.
    apis: ClassVar[tuple[Api, ...]] = ("openai-chat", "anthropic", "openai-responses", "gemini")

    def provider(self) -> str | None:
        if not self.model:
            return None
        if "/" in self.model:
            return self.model.partition("/")[0]
        return vendor_of(self.model)

    def target(self, router: Router) -> Target:
        """With no model named, the first vendor that has a key is used."""
        if self.model:
            target = super().target(router)
            if target.provider == BEDROCK:
                return evolve(target, backend="bedrock")
            return target
        with_keys = (vendor for vendor, names in KEY_VARIABLES.items() if first_set(router.env, *names))
        return Target(env=router.env, provider=next(with_keys, None), model=None)

    def route(self, router: Router) -> Route | None:
        target = self.target(router)
        named = target.named
        if named and named.built_in and named.key_variable and not first_set(router.env, named.key_variable):
            # The harness may be logged in to OpenRouter.
            return None
        route = target.route()
        if route and route.signer and not route.signer.has_credentials:
            # The harness may have a login for Bedrock. The preflight asks first, so no trial waits for this search.
            return None
        return route

    def model_id(self, router: Router) -> str | None:
        provider = self.provider()
        if self.model and provider and "/" not in self.model:
            return f"{provider}/{self.model}"
        return self.model

    def own_credentials(self, env: Mapping[str, str]) -> dict[str, str]:
        provider = self.provider()
        if not provider:
            return {}
        regular_name = provider.upper().replace("-", "_") + "_API_KEY"
        credentials = {}
        for name in _IRREGULAR_KEYS.get(provider, (regular_name,)):
            if env.get(name):
                credentials[name] = env[name]
        if credentials and provider == BEDROCK and "AWS_REGION" in env:
            credentials["AWS_REGION"] = env["AWS_REGION"]
        return credentials

    def login_entry(self, names: Sequence[str]) -> str:
        """With no model named, the first provider that the user logged in to is used."""
        return self.provider() or next(iter(names), "")

    def login_rotates(self) -> bool:
        # Copilot's refresh field holds a long-lived GitHub token, which OpenCode sends with each request.
        return not (self.provider() or "").startswith("github-copilot")

    def setting_variables(self) -> tuple[str, ...]:
        if self.provider() == BEDROCK:
            return ("AWS_REGION",)
        return ()

    def key_variable(self, turn: Turn) -> dict[str, str]:
        """The route's key, in the variable that the harness reads. Empty unless the harness knows the provider."""
        if not turn.route or self.undeclared_api(turn) or self.bedrock_variables(turn):
            return {}
        provider, _ = self.endpoint(turn)
        return {_ROUTED_KEYS[provider]: turn.route.key}

    def endpoint(self, turn: Turn) -> tuple[str, str | None]:
        """The turn's provider, and its address unless that is left to the harness."""
        provider = self.provider()
        if turn.route:
            return provider or turn.route.protocol, turn.route.base_url
        return provider or "", custom_address(provider, turn.env)

    def bedrock_variables(self, turn: Turn) -> dict[str, str]:
        if not turn.route or turn.route.protocol != "bedrock":
            return {}
        return {"AWS_BEARER_TOKEN_BEDROCK": turn.route.key, "AWS_REGION": turn.route.region or ""}

    def undeclared_api(self, turn: Turn) -> Api | None:
        """The API of a provider that is not in the harness's catalogue, and so has to be described to it."""
        if not turn.route or (self.provider() == "openrouter" and turn.route.api == "openai-chat"):
            return None
        return turn.route.api
