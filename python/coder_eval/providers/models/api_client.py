"""Asks a model through its provider's API, with retries, and records the cost of each response."""

import json
import random
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote

import anyio
import httpx2
from attrs import Factory, frozen

from coder_eval._core import Ledger
from coder_eval.errors import Aborted, Fault
from coder_eval.outcomes import policy_for
from coder_eval.providers.clouds.vertex import model_url
from coder_eval.providers.errors import BAD_GATEWAY, ErrorKind, ProviderError, ProviderFault, classify, implied_status
from coder_eval.providers.models.formats import FORMATS
from coder_eval.providers.models.prompts import FAULT_CATEGORY, Answer, Json, Prompt, ReportUsage, TooLong
from coder_eval.providers.models.senders import Sender
from coder_eval.providers.router import Target
from coder_eval.providers.routes import Route
from coder_eval.providers.spending import Spending
from coder_eval.records import Usage
from coder_eval.redaction import redact
from coder_eval.spec.providers import Api

if TYPE_CHECKING:
    from coder_eval.providers.prices import Prices

_ATTEMPTS = 5
_VENDOR_APIS: Mapping[str | None, Api] = {"anthropic": "anthropic", "openai": "openai-responses", "google": "gemini"}


@frozen
class _Failure:
    error: ProviderError
    status: str
    text: str


@frozen(kw_only=True)
class ApiClient:
    target: Target
    route: Route
    model: str
    """The model, as the provider names it."""
    sender: Sender
    prices: "Prices"
    spending: Spending
    arguments: Json = Factory(dict)
    """What `checker_context` adds to each request."""

    @property
    def _api(self) -> Api:
        return self.route.api or _VENDOR_APIS[self.target.provider]

    @property
    def _uses_sdk(self) -> bool:
        return self.target.provider == "anthropic" and self.target.backend != "litellm"

    def check(self) -> str:
        credential = self.route.check()
        if self._uses_sdk:
            _ = self.sender.sdk
        self.prices.knows(self.model)
        return f"{self.model} at {self.target.endpoint()}, with {credential}"

    async def ask(self, prompt: Prompt, spent: ReportUsage) -> Answer:
        """Tries again while the provider is busy or down."""
        body = self.arguments | FORMATS[self._api].write(prompt, self.model)
        for attempt in range(_ATTEMPTS):
            outcome = await self._attempt(prompt, body, spent)
            if isinstance(outcome, Answer):
                return outcome
            error = outcome.error
            if not error.retryable or attempt == _ATTEMPTS - 1:
                break
            await anyio.sleep(_retry_delay(error, attempt))

        assert isinstance(outcome, _Failure)
        where = self.target.provider_name or self.target.backend
        text = redact(outcome.text, self.route.secrets)
        message = f"{self.model} ({where}): {outcome.status}: {text[:500]}"
        if error.kind is ErrorKind.CONTEXT_TOO_LONG:
            raise TooLong(error, message, category=FAULT_CATEGORY)
        raise ProviderFault(error, message, category=FAULT_CATEGORY)

    async def _attempt(self, prompt: Prompt, body: Json, spent: ReportUsage) -> Answer | _Failure:
        if self.spending.at_cap:
            raise Aborted("the run reached its spending cap")
        try:
            response = await self._send(body)
        except Fault as fault:
            raise Fault(FAULT_CATEGORY, str(fault)) from None
        except httpx2.RequestError as error:
            if not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                spent(Usage(cost_complete=False))
            return _Failure(classify(BAD_GATEWAY, ""), "no response", f"{type(error).__name__}: {error}")
        except BaseException:
            # A request that is cancelled in flight may still be billed.
            spent(Usage(cost_complete=False))
            raise

        status = f"HTTP {response.status_code}"
        if response.status_code != 200:
            return _Failure(classify(response.status_code, response.text, response.headers), status, response.text)
        error_inside = self._pay(response.content, spent)
        if error_inside:
            cause = classify(implied_status(error_inside) or BAD_GATEWAY, error_inside, response.headers)
            return _Failure(cause, status, error_inside)
        try:
            return FORMATS[self._api].read(json.loads(response.text), prompt.tool.name if prompt.tool else None)
        except (ValueError, LookupError, TypeError, AttributeError):
            # The text is a malformed reply and not an error, so its words are not classified.
            return _Failure(classify(BAD_GATEWAY, "", response.headers), status, response.text)

    async def _send(self, body: Json) -> httpx2.Response:
        if self._uses_sdk:
            return await self.sender.create_message(body)
        model = quote(self.model, safe="@")
        if self.route.protocol == "vertex":
            url = model_url(self.route, f"/publishers/google/models/{model}:generateContent")
        elif self._api == "anthropic":
            url = self.route.base_url.removesuffix("/v1") + FORMATS[self._api].path
        else:
            url = self.route.base_url + FORMATS[self._api].path.format(model=model)
        return await self.sender.post(url, body)

    def _pay(self, content: bytes, spent: ReportUsage) -> str | None:
        """Reads the usage with the gateway's meter. Returns the error that the response holds, if it holds one."""
        ledger = Ledger("canonical", model=self.model, rates=self.prices.rates_at(self.target.provider_name))
        meter = ledger.meter("application/json", self.model, has_tools=True, replayed=False)
        meter.feed(content)
        error_inside = meter.finish()
        fields = json.loads(ledger.summary())["token_usage"] or {"cost_complete": False}
        fields.pop("input_tokens", None)
        usage = Usage(**fields)
        self.spending.charge(usage.total_cost_usd)
        spent(usage)
        return error_inside


def _retry_delay(error: ProviderError, attempt: int) -> float:
    if error.retry_after is not None:
        return error.retry_after
    # One request is far cheaper to repeat than an agent's turn, so it is tried more often. The last delay repeats.
    delays = policy_for(error.category).retry_delays
    delay = delays[min(attempt, len(delays) - 1)]
    return delay * random.uniform(0.75, 1.25)
