"""The one client through which a run's judges and simulated users ask a model, at any provider."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import anyio
from attrs import evolve

from coder_eval.errors import BadInput, Fault
from coder_eval.providers.models.formats import FORMATS
from coder_eval.providers.models.prompts import (
    Answer,
    Image,
    Json,
    ModelClient,
    Part,
    Prompt,
    PromptMessage,
    ReportUsage,
    Tool,
    TooLong,
)
from coder_eval.providers.router import Router, Target, vendor_of
from coder_eval.providers.routes import KEY_VARIABLES, Route
from coder_eval.providers.spending import Spending
from coder_eval.spec.judging import ApiRoute, Backend, CheckerContext, api_route

if TYPE_CHECKING:
    from coder_eval.providers.models.senders import Sender
    from coder_eval.providers.prices import Prices

__all__ = [
    "PROXY_ARGUMENTS",
    "Answer",
    "Image",
    "ModelClient",
    "Models",
    "Part",
    "Prompt",
    "PromptMessage",
    "TooLong",
    "Tool",
]

JUDGE_LIMIT_VARIABLE = "CODER_EVAL_MAX_JUDGES"
_DEFAULT_JUDGE_LIMIT = 16
PROXY_ARGUMENTS = {"api_key": "LITELLM_AUTH_TOKEN", "api_base": "LITELLM_BASE_URL"}
"""The keys of `env_params` that are not sent in requests, and the variable that each one overrides."""
_LOGIN_COMMANDS = {"anthropic": "claude", "openai": "codex"}


class Models:
    def __init__(self, router: Router, prices: "Prices", spending: Spending) -> None:
        self._router = router
        self._env = router.env
        self._prices = prices
        self._spending = spending
        self._senders: dict[Route, Sender] = {}
        self.checked_routes: dict[str, None] = {}
        """A description of each route that `check` has passed, in order."""
        self.find_login: Callable[[Target], ModelClient | None] = lambda _: None
        """Gives a client that runs a logged-in CLI. Harnesses are in a higher layer, so the executor sets this."""

    @cached_property
    def judge_slots(self) -> anyio.Semaphore:
        """Limits the judges of the whole run."""
        limit = self._env.get(JUDGE_LIMIT_VARIABLE) or str(_DEFAULT_JUDGE_LIMIT)
        if not limit.isdecimal() or int(limit) < 1:
            raise BadInput(f"{JUDGE_LIMIT_VARIABLE} is `{limit}`; set it to a whole number from 1")
        return anyio.Semaphore(int(limit))

    def target(self, model: str, context: CheckerContext | None = None) -> Target:
        """Where a judge with this context, or the simulator, reaches the model."""
        settings = api_route(context)
        router = evolve(self._router, env=self._env_with_proxy(settings), backend=self._backend_for(settings))
        if settings.route == "litellm":
            return router.target(model, "anthropic")
        vendor, slash, name = model.partition("/")
        if slash and vendor in KEY_VARIABLES:
            return router.target(name, vendor)
        # A proxy of Anthropic's API may serve models under any name.
        return router.target(model, vendor_of(model) or "anthropic", FORMATS)

    def check(self, model: str, context: CheckerContext | None = None) -> None:
        """Raises `BadInput` without credentials. Loads the client and the prices, which would stall a running trial."""
        try:
            self.checked_routes[self._client(model, context).check()] = None
        except Fault as fault:
            raise BadInput(str(fault)) from None

    async def ask(self, prompt: Prompt, *, spent: ReportUsage, context: CheckerContext | None = None) -> Answer:
        """Raises `Fault`, or `Aborted` at the spending cap."""
        return await self._client(prompt.model, context).ask(prompt, spent)

    async def aclose(self) -> None:
        for sender in self._senders.values():
            await sender.aclose()

    def _client(self, model: str, context: CheckerContext | None) -> ModelClient:
        from coder_eval.providers.models.api_client import ApiClient
        from coder_eval.providers.models.senders import Sender

        arguments = self._arguments(api_route(context))
        target = self.target(model, context)
        route = target.route()
        if not route:
            return self._login_client(model, target, arguments)
        if route not in self._senders:
            self._senders[route] = Sender(route, self._env)
        return ApiClient(
            target=target,
            route=route,
            model=target.model_id() or model,
            sender=self._senders[route],
            prices=self._prices,
            spending=self._spending,
            arguments=arguments,
        )

    def _login_client(self, model: str, target: Target, arguments: Json) -> ModelClient:
        provider = str(target.provider)
        problem = f"a judge or simulated user on `{model}` needs {KEY_VARIABLES[provider][-1]}"
        ways_out = ["set it in the shell or in .env"]
        client = self.find_login(target)
        if client and not arguments:
            return client
        if client:
            problem += ", since a login cannot send the `params` of `checker_context`"
        elif provider in _LOGIN_COMMANDS:
            ways_out.append(f"log in with `{_LOGIN_COMMANDS[provider]}`")
        ways_out.append("or give it a `model` of a provider that you have a key or a login for")
        raise BadInput(f"{problem}; {', '.join(ways_out)}")

    def _backend_for(self, settings: ApiRoute) -> Backend:
        if settings.route:
            return settings.route
        if self._router.backend != "litellm":
            return self._router.backend
        # The agent's proxy need not serve the judge's model.
        if self._env.get("AWS_BEARER_TOKEN_BEDROCK") and self._env.get("AWS_REGION"):
            return "bedrock"
        return "direct"

    def _env_with_proxy(self, settings: ApiRoute) -> Mapping[str, str]:
        env = dict(self._env)
        for argument, variable in (settings.env_params or {}).items():
            if argument in PROXY_ARGUMENTS:
                env[PROXY_ARGUMENTS[argument]] = self._env.get(variable, "")
        return env

    def _arguments(self, settings: ApiRoute) -> Json:
        arguments = dict(settings.params or {})
        for argument, variable in (settings.env_params or {}).items():
            if not self._env.get(variable):
                message = f"`checker_context` reads `{argument}` from {variable}; set that in the shell or in .env"
                raise BadInput(message)
            if argument not in PROXY_ARGUMENTS:
                arguments[argument] = self._env[variable]
        return arguments
