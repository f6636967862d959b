"""Carries a lease's requests to the provider, or to a recording of it, and the replies back."""

import re
from collections.abc import Mapping
from contextlib import AsyncExitStack, aclosing, nullcontext, suppress

import anyio
import httpx
from aiohttp import web
from attrs import define

from coder_eval._core import redact
from coder_eval.errors import Aborted, Fault
from coder_eval.providers.gateway.calls import Call, end_to_end
from coder_eval.providers.gateway.lease import GRACE, Lease
from coder_eval.providers.gateway.tape import Diverged, Take, Tape
from coder_eval.providers.gateway.throttle import Throttle, retry_after
from coder_eval.providers.routes import Route, without_secrets
from coder_eval.providers.spending import Spending

_BUSY = (429, 503, 529)
_OUT_OF_MONEY = re.compile(r"insufficient[_ ](quota|credit|funds)|credit balance", re.IGNORECASE)
_FINAL = {401: "agent_auth_error", 402: "agent_billing_error", 403: "agent_auth_error", 429: "agent_rate_limit"}
_MOST_TRIES = 30
_LONGEST_WAIT = 300


class _Refused(Exception):
    """The request is not to be sent."""


def refusal(status: int, reason: str) -> web.Response:
    """In a shape that every provider's SDK reads as an error."""
    message = f"coder-eval: {reason}"
    error = {"type": "invalid_request_error", "code": status, "message": message}
    body = {"type": "error", "error": error, "message": message}
    return web.json_response(body, status=status, headers={"x-should-retry": "false"})


@define
class Relay:
    lease: Lease
    route: Route
    model: str | None
    client: httpx.AsyncClient
    throttles: Mapping[tuple[str, str], Throttle]
    spending: Spending
    tape: Tape | None
    _offers_tools: bool = False

    async def serve(self, call: Call, request: web.Request) -> web.StreamResponse:
        self._offers_tools |= call.has_tools
        take = Take()
        try:
            async with AsyncExitStack() as stack:
                if self.tape:
                    stack.push_async_callback(self.tape.record, call, take)
                ask = (
                    self._replay(self.tape, call, request)
                    if self.tape and self.tape.playing
                    else self._ask(call, request, stack)
                )
                return await self._pass_on(call, await ask, request, take)
        except _Refused as refused:
            return refusal(400, str(refused))
        except httpx.HTTPError as error:
            reason = f"the provider could not be reached: {self._scrub(repr(error))}"
            self._fail(call, 502, reason)
            return web.json_response({"error": {"type": "api_error", "code": 502, "message": reason}}, status=502)
        except Exception as error:
            self.lease.end(Fault("agent_api_error", f"the gateway failed: {self._scrub(repr(error))}"))
            return refusal(400, "the gateway failed")

    def _admit(self, request: web.Request) -> None:
        if stop := self.lease.ledger.admit():
            raise _Refused(f"the agent has been stopped ({stop})")
        if self.spending.exhausted:
            self.lease.end(Aborted("the run reached its spending cap"))
        if self.lease.final:
            raise _Refused(self.lease.final)
        if self.lease.closed or request.transport is None:
            raise _Refused("the agent has left")

    async def _replay(self, tape: Tape, call: Call, request: web.Request) -> httpx.Response:
        self._admit(request)
        try:
            take = await tape.play(call)
        except Diverged as departure:
            # The recorded agent may have been stopped just before this request, as this one is about to be.
            await anyio.sleep(2 * GRACE)
            if self._matters(call) or not tape.has_tools:
                self.lease.end(Fault("replay_diverged", self._scrub(f"the replay diverged: {departure}")))
            raise _Refused("the request is not in the recording") from None
        return httpx.Response(take.status, headers={"content-type": take.content_type}, content=b"".join(take.chunks))

    async def _ask(self, call: Call, request: web.Request, stack: AsyncExitStack) -> httpx.Response:
        """Holds the request while the model is busy. The response keeps its slot until `stack` closes."""
        throttle = self.throttles[self.route.base_url, call.model if call.generates else ""]
        outages = throttle.outages
        tries = 0
        while True:
            async with AsyncExitStack() as attempt:
                with nullcontext() if throttle.open else self.lease.held():
                    await attempt.enter_async_context(throttle.slot())
                self._admit(request)
                response = await attempt.enter_async_context(aclosing(await self._send(call)))
                wait = None
                if response.is_success:
                    throttle.accepted()
                elif await _is_busy(response):
                    wait = throttle.refused(retry_after(response.headers), tries)
                if wait is None or throttle.outages > outages or tries == _MOST_TRIES:
                    await stack.enter_async_context(attempt.pop_all())
                    return response
            with self.lease.held():
                await anyio.sleep(wait)
            tries += 1

    async def _send(self, call: Call) -> httpx.Response:
        request = httpx.Request("POST", call.url, headers=call.headers, content=call.body)
        try:
            return await self.client.send(request, stream=True)
        except anyio.get_cancelled_exc_class():
            # It may be billed, so the cost is no longer known to be complete.
            self.lease.ledger.meter("", call.model, has_tools=call.has_tools, replayed=False).finish()
            raise

    async def _pass_on(self, call: Call, reply: httpx.Response, request: web.Request, take: Take) -> web.StreamResponse:
        headers = [
            (name.decode(), self._scrub(value.decode("latin-1"))) for name, value in end_to_end(reply.headers.raw)
        ]
        take.status, take.content_type = reply.status_code, reply.headers.get("content-type", "")
        if not reply.is_success or not call.generates:
            take.chunks = [body := redact(await reply.aread(), [self.route.key])]
            self._fail(call, reply.status_code, body[:2000].decode(errors="replace"))
            return web.Response(status=reply.status_code, headers=headers, body=body)
        response = web.StreamResponse(status=reply.status_code, headers=headers)
        with suppress(ConnectionError):
            await response.prepare(request)
        if not await self._stream(call, reply, response, take) and request.transport:
            request.transport.close()
        return response

    async def _stream(self, call: Call, reply: httpx.Response, response: web.StreamResponse, take: Take) -> bool:
        """Meters each chunk before the agent has it, so that its next request meets a budget that knows of this one."""
        replayed = bool(self.tape and self.tape.playing)
        meter = self.lease.ledger.meter(take.content_type, call.model, has_tools=call.has_tools, replayed=replayed)
        broken = None
        if self._matters(call):
            self.lease.served(call)
        try:
            async for chunk in reply.aiter_bytes():
                meter.feed(chunk)
                if self.tape:
                    take.chunks.append(chunk)
                with suppress(ConnectionError):  # the usage that is still to come has been billed
                    await response.write(chunk)
        except httpx.HTTPError as error:
            broken = f"the reply broke off: {error!r}"
        finally:
            if failure := meter.finish() or broken:
                self._fail(call, 502, self._scrub(failure))
        return not broken

    def _fail(self, call: Call, status: int, text: str) -> None:
        """Other errors are about the request itself, and the harness's to deal with."""
        if not self._matters(call):
            return
        message = f"HTTP {status} from the provider: {text}"
        if _OUT_OF_MONEY.search(text):
            self.lease.end(Fault("agent_billing_error", message))
        elif status in _FINAL or status in _BUSY:
            self.lease.end(Fault(_FINAL.get(status, "agent_api_error"), message))
        elif status >= 500 or status == 408:
            self.lease.failed(call, Fault("agent_api_error", message, retryable=True))

    def _matters(self, call: Call) -> bool:
        """A harness does without the answer to a side request, such as one for a title."""
        asked = (self.model or call.model).endswith(call.model)
        return call.generates and (call.has_tools or (asked and not self._offers_tools))

    def _scrub(self, text: str) -> str:
        return without_secrets(text, [self.route.key])


async def _is_busy(response: httpx.Response) -> bool:
    await response.aread()
    hopeless = _OUT_OF_MONEY.search(response.text) or (retry_after(response.headers) or 0) > _LONGEST_WAIT
    return response.status_code in _BUSY and not hopeless
