"""One process's use of the gateway, and what the gateway has learned of its provider."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from attrs import Factory, define

from coder_eval._core import Ledger
from coder_eval.errors import Aborted, Fault
from coder_eval.providers.gateway.calls import Call
from coder_eval.providers.routes import Route

GRACE = 0.5
"""How long a reply is still read after its agent has left, since the usage that is on its way has been billed."""

# A harness gets to retry by itself, but not for ever: so many failures over so many seconds are an outage.
_PATIENCE = ((5, 20.0), (1, 120.0))


@define(kw_only=True, eq=False)
class Lease:
    route: Route
    """The gateway's address and a token, which stand in for the provider's."""
    port: int
    ledger: Ledger
    requests: set["asyncio.Task[object]"] = Factory(set)
    closed: bool = False
    final: Fault | Aborted | None = None
    """A fault that no retry can undo. No request is sent after it."""

    _unanswered: dict[frozenset[int], Fault] = Factory(dict)
    _failure: Fault | None = None
    _failures: int = 0
    _failing_since: float = 0.0
    _holds: int = 0
    _held_since: float = 0.0
    _held_before: float = 0.0

    @property
    def throttled_seconds(self) -> float:
        """How long the agent has been kept waiting by the provider's limits and failures."""
        return self._held_before + (anyio.current_time() - self._held_since if self._holds else 0.0)

    @property
    def fault(self) -> Fault | Aborted | None:
        """Why the trial cannot be scored, whatever the harness says."""
        if self.final or self.ledger.ended:
            return self.final or self.outage
        lasted = anyio.current_time() - self._failing_since
        down = any(self._failures >= count and lasted >= seconds for count, seconds in _PATIENCE)
        return self._failure if down else None

    @property
    def outage(self) -> Fault | None:
        """A failure that no retry has made good. An agent can go on without a sub-agent that was lost to one."""
        return next(iter(self._unanswered.values()), None)

    def end(self, fault: Fault | Aborted) -> None:
        self.final = self.final or fault

    def failed(self, call: Call, fault: Fault) -> None:
        """A request failed in a way that the harness may yet recover from."""
        if not self._failure:
            self._failures, self._failing_since = 0, anyio.current_time()
            self._hold(1)
        self._failure, self._failures = fault, self._failures + 1
        self._unanswered[call.conversation()] = fault

    def served(self, call: Call) -> None:
        if self._unanswered:
            said = call.conversation()
            self._unanswered = {asked: fault for asked, fault in self._unanswered.items() if not asked <= said}
        if self._failure:
            self._failure = None
            self._hold(-1)

    @contextmanager
    def held(self) -> Iterator[None]:
        self._hold(1)
        try:
            yield
        finally:
            self._hold(-1)

    async def close(self) -> None:
        """Kills the token. Once this returns, the ledger has all that the gateway will tell it."""
        self.closed = True
        if self.requests:
            with anyio.CancelScope(shield=True):
                _, unfinished = await asyncio.wait(self.requests, timeout=GRACE)
                for request in unfinished:
                    request.cancel()
                await asyncio.gather(*unfinished, return_exceptions=True)

    def _hold(self, change: int) -> None:
        self._held_before, self._held_since = self.throttled_seconds, anyio.current_time()
        self._holds += change
