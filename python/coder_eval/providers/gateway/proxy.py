"""Carries one session's requests to the provider, or to a recording of it, and the responses back."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

import anyio
from aiohttp import web
from attrs import define, evolve

from coder_eval import _core
from coder_eval.errors import Aborted, Fault, is_disk_full
from coder_eval.outcomes import AGENT_API_ERROR
from coder_eval.providers.errors import BAD_GATEWAY, ErrorKind, ProviderError, ProviderFault, classify, implied_status
from coder_eval.providers.gateway.opening import read_opening
from coder_eval.providers.gateway.recording import REPLAY_DIVERGED, Diverged, RecordedResponse, Recording
from coder_eval.providers.gateway.requests import ModelRequest, end_to_end
from coder_eval.providers.gateway.session import GRACE_SECONDS, GatewaySession
from coder_eval.providers.gateway.throttle import Throttle
from coder_eval.providers.gateway.upstream import NETWORK_ERRORS, UpstreamResponse, describe
from coder_eval.providers.routes import Route
from coder_eval.providers.spending import Spending
from coder_eval.redaction import redact

_MOST_RETRIES = 30
_ERROR_CHARS_SHOWN = 2000


class _Refused(Exception):
    """The request is not to be sent."""


def refusal(status: int, reason: str) -> web.Response:
    """The body has a shape that every provider's SDK reads as an error."""
    message = f"coder-eval: {reason}"
    error = {"type": "invalid_request_error", "code": status, "message": message}
    body = {"type": "error", "error": error, "message": message}
    return web.json_response(body, status=status, headers={"x-should-retry": "false"})


@define(kw_only=True)
class Proxy:
    session: GatewaySession
    route: Route
    """The provider's own address and key."""
    model: str | None
    send: Callable[[ModelRequest], AbstractAsyncContextManager[UpstreamResponse]]
    throttles: Mapping[tuple[str, str], Throttle]
    """The throttles of the whole run, by address and model."""
    spending: Spending
    recording: Recording | None
    _has_offered_tools: bool = False

    async def serve(self, request: ModelRequest, incoming: web.Request) -> web.StreamResponse:
        self._has_offered_tools |= request.has_tools
        self.session.note_request(request)
        try:
            return await self._serve(request, incoming)
        except _Refused as refused:
            return refusal(400, str(refused))
        except Fault as fault:
            self.session.end(fault)
            return refusal(400, str(fault))
        except Exception as error:
            if is_disk_full(error):
                self.session.end(Aborted("the disk is full; free some space"))
            else:
                message = self._without_key(f"the gateway failed: {error!r}")
                self.session.end(Fault(AGENT_API_ERROR, message))
            return refusal(400, "the gateway failed")

    async def _serve(self, request: ModelRequest, incoming: web.Request) -> web.StreamResponse:
        recorded = RecordedResponse()
        async with AsyncExitStack() as stack:
            if self.recording:
                stack.push_async_callback(self.recording.record, request, recorded)
            if self.recording and self.recording.replaying:
                response = await self._replay(self.recording, request, incoming)
            else:
                try:
                    response = await self._send_until_accepted(request, incoming, stack)
                except NETWORK_ERRORS as error:
                    return self._unreachable(request, error)
            return await self._forward(request, response, incoming, recorded)

    def _admit(self, incoming: web.Request) -> None:
        """Raises `_Refused` if no more requests may be sent."""
        stop_reason = self.session.ledger.admit()
        if stop_reason:
            raise _Refused(f"the agent has been stopped ({stop_reason})")
        self.spending.note(self.session.ledger)
        if self.spending.exhausted:
            self.session.end(Aborted("the run reached its spending cap"))
        if self.session.final_fault:
            raise _Refused(self.session.final_fault)
        if self.session.closed or incoming.transport is None:
            raise _Refused("the agent has disconnected")

    async def _replay(self, recording: Recording, request: ModelRequest, incoming: web.Request) -> UpstreamResponse:
        self._admit(incoming)
        try:
            recorded = await recording.replay(request)
        except Diverged as difference:
            # The recorded agent may have been stopped just before this request, as this one is about to be.
            await anyio.sleep(2 * GRACE_SECONDS)
            if self._is_essential(request) or not recording.has_tools:
                message = self._without_key(f"the replay diverged: {difference}")
                self.session.end(Fault(REPLAY_DIVERGED, message))
            raise _Refused("the request is not in the recording") from None
        headers = {"content-type": recorded.content_type}
        return UpstreamResponse(recorded.status, headers, b"".join(recorded.chunks))

    async def _send_until_accepted(
        self, request: ModelRequest, incoming: web.Request, stack: AsyncExitStack
    ) -> UpstreamResponse:
        """Holds the request while the model is busy. The response keeps its slot until `stack` closes."""
        throttle = self._throttle_for(request)
        outages_before = throttle.outages
        retries = 0
        while True:
            async with AsyncExitStack() as attempt:
                await self._take_slot(throttle, attempt)
                self._admit(incoming)
                response, error_inside = await self._send_once(request, attempt)
                wait = _wait_before_retry(response, error_inside, throttle, retries)
                model_is_down = throttle.outages > outages_before
                if wait is None or model_is_down or retries == _MOST_RETRIES:
                    await stack.enter_async_context(attempt.pop_all())
                    return response
            with self.session.waiting():
                await anyio.sleep(wait)
            retries += 1

    async def _take_slot(self, throttle: Throttle, attempt: AsyncExitStack) -> None:
        if throttle.is_open:
            await attempt.enter_async_context(throttle.slot())
            return
        with self.session.waiting():
            await attempt.enter_async_context(throttle.slot())

    async def _send_once(self, request: ModelRequest, attempt: AsyncExitStack) -> tuple[UpstreamResponse, str | None]:
        """Returns the response, and the error that its stream starts with."""
        try:
            response = await self.session.receive(attempt.enter_async_context(self.send(request)))
            return await read_opening(response, self.session)
        except anyio.get_cancelled_exc_class():
            if request.generates:
                # The request may be billed. A meter that finishes with no usage marks the cost as incomplete.
                meter = self.session.ledger.meter("", request.model, has_tools=request.has_tools, replayed=False)
                meter.finish()
            raise

    def _unreachable(self, request: ModelRequest, error: Exception) -> web.Response:
        reason = self._without_key(f"the provider could not be reached: {describe(error)}")
        self._note_error(request, classify(BAD_GATEWAY, ""), BAD_GATEWAY, reason)
        body = {"error": {"type": "api_error", "code": BAD_GATEWAY, "message": reason}}
        return web.json_response(body, status=BAD_GATEWAY)

    async def _forward(
        self, request: ModelRequest, response: UpstreamResponse, incoming: web.Request, recorded: RecordedResponse
    ) -> web.StreamResponse:
        headers = [(name, self._without_key(value)) for name, value in end_to_end(response.headers)]
        recorded.status = response.status
        recorded.content_type = response.headers.get("content-type", "")
        if not response.ok:
            self._note_error_response(request, response)
        if not response.ok or not request.generates:
            body = _core.redact(response.body, self.route.secrets)
            recorded.chunks.append(body)
            return web.Response(status=response.status, headers=headers, body=body)

        outgoing = web.StreamResponse(status=response.status, headers=headers)
        with suppress(ConnectionError):
            await outgoing.prepare(incoming)
        arrived_whole = await self._stream(request, response, outgoing, recorded)
        if not arrived_whole and incoming.transport:
            # The agent must see the response break off too.
            incoming.transport.close()
        return outgoing

    async def _stream(
        self,
        request: ModelRequest,
        response: UpstreamResponse,
        outgoing: web.StreamResponse,
        recorded: RecordedResponse,
    ) -> bool:
        """Meters each chunk before the agent has it, so that the budget is up to date for the agent's next request."""
        ledger = self.session.ledger
        read = response.read
        meter = ledger.meter(recorded.content_type, request.model, has_tools=request.has_tools, replayed=read is None)
        if self._is_essential(request):
            self.session.note_success(request)
        broke_off = None
        try:
            chunk = await self.session.receive(read()) if read else response.body
            while chunk:
                meter.feed(chunk)
                if self.recording:
                    recorded.chunks.append(chunk)
                # Reading goes on if the agent has disconnected, since the usage that is still to come has been billed.
                with suppress(ConnectionError):
                    await outgoing.write(chunk)
                chunk = await self.session.receive(read()) if read else b""
        except NETWORK_ERRORS as error:
            broke_off = f"the reply broke off: {describe(error)}"
        finally:
            error_inside = meter.finish()
            if error_inside:
                self._note_error_inside(request, response, error_inside)
            elif broke_off:
                self._note_error(request, classify(BAD_GATEWAY, ""), BAD_GATEWAY, broke_off)
            self.spending.note(ledger)
        return not broke_off

    def _note_error_response(self, request: ModelRequest, response: UpstreamResponse) -> None:
        error = classify(response.status, response.text, response.headers)
        if error.busy:
            # The gateway has already waited for as long as is reasonable.
            error = evolve(error, retryable=False)
        self._note_error(request, error, response.status, response.text)

    def _note_error_inside(self, request: ModelRequest, response: UpstreamResponse, text: str) -> None:
        """The agent has part of the response, so only the agent can try again, even when the model is just busy."""
        status = implied_status(text) or BAD_GATEWAY
        error = classify(status, text)
        if error.busy and response.read:
            self._throttle_for(request).refused(None, 0)
        self._note_error(request, error, status, text)

    def _note_error(self, request: ModelRequest, error: ProviderError, status: int, text: str) -> None:
        if not self._is_essential(request):
            return
        shown = self._without_key(text)[:_ERROR_CHARS_SHOWN]
        if error.blames_request:
            # An error about the request itself is for the harness to deal with.
            self.session.rejection = (status, shown)
            return
        fault = ProviderFault(error, f"HTTP {status} from the provider: {shown}")
        # After a server's error, a harness may succeed with another request or another model.
        server_failed = error.kind is ErrorKind.OUTAGE and not error.busy
        if error.retryable or server_failed:
            self.session.note_failure(request, fault)
        else:
            self.session.end(fault)

    def _throttle_for(self, request: ModelRequest) -> Throttle:
        # Counts of tokens have a rate limit of their own.
        model = request.model if request.generates else ""
        return self.throttles[self.route.base_url, model]

    def _is_essential(self, request: ModelRequest) -> bool:
        """False for a side request, such as one for a title, since a harness can work without its answer."""
        if not request.generates:
            return False
        if request.has_tools:
            return True
        # An agent that is given no tools makes its main requests without any.
        is_for_main_model = not self.model or self.model.endswith(request.model)
        return is_for_main_model and not self._has_offered_tools

    def _without_key(self, text: str) -> str:
        return redact(text, self.route.secrets)


def _wait_before_retry(
    response: UpstreamResponse, error_inside: str | None, throttle: Throttle, retries: int
) -> float | None:
    """Tells the throttle how the request went. Returns None if the request is not to be sent again."""
    if error_inside:
        error = classify(implied_status(error_inside) or BAD_GATEWAY, error_inside, response.headers)
    elif response.ok:
        throttle.accepted()
        return None
    else:
        error = classify(response.status, response.text, response.headers)
    if error.busy and error.retryable:
        return throttle.refused(error.retry_after, retries)
    return None
