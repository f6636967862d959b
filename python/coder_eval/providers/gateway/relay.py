"""Carries a lease's requests to the provider, or to a recording of it, and the replies back."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress

import anyio
from aiohttp import web
from attrs import define

from coder_eval._core import redact
from coder_eval.errors import Aborted, Fault, is_disk_full
from coder_eval.providers.gateway import failures
from coder_eval.providers.gateway.calls import Call, end_to_end
from coder_eval.providers.gateway.lease import GRACE, Lease
from coder_eval.providers.gateway.tape import Diverged, Take, Tape
from coder_eval.providers.gateway.throttle import Throttle
from coder_eval.providers.gateway.upstream import NETWORK_ERRORS, Reply, describe
from coder_eval.providers.routes import Route, without_secrets
from coder_eval.providers.spending import Spending

_MOST_TRIES = 30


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
    send: Callable[[Call], AbstractAsyncContextManager[Reply]]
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
                if self.tape and self.tape.playing:
                    return await self._pass_on(call, await self._replay(self.tape, call, request), request, take)
                try:
                    reply = await self._ask(call, request, stack)
                except NETWORK_ERRORS as error:
                    return self._unreachable(call, error)
                return await self._pass_on(call, reply, request, take)
        except _Refused as refused:
            return refusal(400, str(refused))
        except Exception as error:
            failure = Fault("agent_api_error", f"the gateway failed: {self._scrub(repr(error))}")
            self.lease.end(Aborted("the disk is full; free some space") if is_disk_full(error) else failure)
            return refusal(400, "the gateway failed")

    def _admit(self, request: web.Request) -> None:
        if stop := self.lease.ledger.admit():
            raise _Refused(f"the agent has been stopped ({stop})")
        self.spending.note(self.lease.ledger)
        if self.spending.exhausted:
            self.lease.end(Aborted("the run reached its spending cap"))
        if self.lease.final:
            raise _Refused(self.lease.final)
        if self.lease.closed or request.transport is None:
            raise _Refused("the agent has left")

    async def _replay(self, tape: Tape, call: Call, request: web.Request) -> Reply:
        self._admit(request)
        try:
            take = await tape.play(call)
        except Diverged as departure:
            # The recorded agent may have been stopped just before this request, as this one is about to be.
            await anyio.sleep(2 * GRACE)
            if self._matters(call) or not tape.has_tools:
                self.lease.end(Fault("replay_diverged", self._scrub(f"the replay diverged: {departure}")))
            raise _Refused("the request is not in the recording") from None
        return Reply(take.status, {"content-type": take.content_type}, b"".join(take.chunks))

    async def _ask(self, call: Call, request: web.Request, stack: AsyncExitStack) -> Reply:
        """Holds the request while the model is busy. The reply keeps its slot until `stack` closes."""
        throttle = self._throttle(call)
        outages = throttle.outages
        tries = 0
        while True:
            async with AsyncExitStack() as attempt:
                with nullcontext() if throttle.open else self.lease.held():
                    await attempt.enter_async_context(throttle.slot())
                self._admit(request)
                reply = await self._send(call, attempt)
                wait = None
                if reply.ok:
                    throttle.accepted()
                elif failures.is_worth_a_wait(reply.status, reply.headers, reply.text):
                    wait = throttle.refused(failures.retry_after(reply.headers, reply.text), tries)
                if wait is None or throttle.outages > outages or tries == _MOST_TRIES:
                    await stack.enter_async_context(attempt.pop_all())
                    return reply
            with self.lease.held():
                await anyio.sleep(wait)
            tries += 1

    async def _send(self, call: Call, attempt: AsyncExitStack) -> Reply:
        try:
            return await attempt.enter_async_context(self.send(call))
        except anyio.get_cancelled_exc_class():
            if call.generates:  # it may be billed, so the cost is no longer known to be complete
                self.lease.ledger.meter("", call.model, has_tools=call.has_tools, replayed=False).finish()
            raise

    def _unreachable(self, call: Call, error: Exception) -> web.Response:
        reason = f"the provider could not be reached: {self._scrub(describe(error))}"
        self._fail(call, 502, reason)
        return web.json_response({"error": {"type": "api_error", "code": 502, "message": reason}}, status=502)

    async def _pass_on(self, call: Call, reply: Reply, request: web.Request, take: Take) -> web.StreamResponse:
        headers = [(name, self._scrub(value)) for name, value in end_to_end(reply.headers)]
        take.status, take.content_type = reply.status, reply.headers.get("content-type", "")
        if not reply.ok or not call.generates:
            take.chunks = [body := redact(reply.body, [self.route.key])]
            self._fail(call, reply.status, reply.text)
            return web.Response(status=reply.status, headers=headers, body=body)
        response = web.StreamResponse(status=reply.status, headers=headers)
        with suppress(ConnectionError):
            await response.prepare(request)
        if not await self._stream(call, reply, response, take) and request.transport:
            request.transport.close()
        return response

    async def _stream(self, call: Call, reply: Reply, response: web.StreamResponse, take: Take) -> bool:
        """Meters each chunk before the agent has it, so that its next request meets a budget that knows of this one."""
        ledger, read = self.lease.ledger, reply.read
        meter = ledger.meter(take.content_type, call.model, has_tools=call.has_tools, replayed=read is None)
        if self._matters(call):
            self.lease.served(call)
        broken = None
        try:
            chunk = await read() if read else reply.body
            while chunk:
                meter.feed(chunk)
                if self.tape:
                    take.chunks.append(chunk)
                with suppress(ConnectionError):  # the usage that is still to come has been billed
                    await response.write(chunk)
                chunk = await read() if read else b""
        except NETWORK_ERRORS as error:
            broken = f"the reply broke off: {describe(error)}"
        finally:
            if failure := meter.finish() or broken:
                self._fail_within(call, reply, failure)
            self.spending.note(ledger)
        return not broken

    def _fail_within(self, call: Call, reply: Reply, text: str) -> None:
        """The agent has part of the reply, so only it can try again, even when the model is just busy."""
        status = failures.status_within(text)
        if status in failures.BUSY and reply.read:
            self._throttle(call).refused(None, 0)
        self._fail(call, 502 if status in failures.BUSY else status, text)

    def _fail(self, call: Call, status: int, text: str) -> None:
        if self._matters(call) and (fault := failures.fault(status, self._scrub(text))):
            if fault.retryable:
                self.lease.failed(call, fault)
            else:
                self.lease.end(fault)

    def _throttle(self, call: Call) -> Throttle:
        return self.throttles[self.route.base_url, call.model if call.generates else ""]

    def _matters(self, call: Call) -> bool:
        """A harness does without the answer to a side request, such as one for a title."""
        asked = (self.model or call.model).endswith(call.model)
        return call.generates and (call.has_tools or (asked and not self._offers_tools))

    def _scrub(self, text: str) -> str:
        return without_secrets(text, [self.route.key])
