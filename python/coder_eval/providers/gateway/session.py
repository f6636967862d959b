"""One process's use of the gateway, and what the gateway has learned about its provider."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import anyio
from attrs import Factory, define

from coder_eval._core import Ledger
from coder_eval.errors import Aborted, Fault
from coder_eval.providers.gateway.requests import ModelRequest
from coder_eval.providers.routes import Route

T = TypeVar("T")

GRACE_SECONDS = 0.5
"""How long a response is still read after its agent has disconnected, since its usage has been billed."""

# A harness may retry by itself, but not for ever. Each pair is (failures in a row, seconds) that make an outage.
_OUTAGE_THRESHOLDS = ((5, 20.0), (1, 120.0))


@define
class _FailureStreak:
    started_at: float
    latest: Fault
    count: int = 0

    def is_outage(self) -> bool:
        lasted = anyio.current_time() - self.started_at
        return any(self.count >= count and lasted >= seconds for count, seconds in _OUTAGE_THRESHOLDS)


@define
class _WaitClock:
    """Runs while there is any reason to wait, so that waits that overlap count once."""

    _reasons: int = 0
    _since: float = 0.0
    _earlier_seconds: float = 0.0

    @property
    def seconds(self) -> float:
        if not self._reasons:
            return self._earlier_seconds
        return self._earlier_seconds + anyio.current_time() - self._since

    def start(self) -> None:
        if not self._reasons:
            self._since = anyio.current_time()
        self._reasons += 1

    def stop(self) -> None:
        if self._reasons == 1:
            self._earlier_seconds = self.seconds
        self._reasons -= 1

    def reset(self) -> None:
        self._earlier_seconds = 0.0
        self._since = anyio.current_time()


@define(kw_only=True, eq=False)
class GatewaySession:
    route: Route
    """The gateway's address and a token, which stand in for the provider's address and key."""
    port: int
    ledger: Ledger
    in_flight: set["asyncio.Task[object]"] = Factory(set)
    closed: bool = False
    final_fault: Fault | Aborted | None = None
    """No retry can undo this fault, so no request is sent after it."""
    first_request: ModelRequest | None = None
    """The agent's first request, which shows what the model was told of the skills."""
    rejection: tuple[int, str] | None = None
    """The status and text of the provider's answer, if it turned the agent's latest request down as a bad one."""

    _unanswered: dict[frozenset[int], Fault] = Factory(dict)
    """The requests that failed and have not been retried with success, by the hashes of their messages."""
    _streak: _FailureStreak | None = None
    _waits: _WaitClock = Factory(_WaitClock)
    _silence: _WaitClock = Factory(_WaitClock)

    @property
    def throttled_seconds(self) -> float:
        """How long the agent has been kept waiting by the provider's limits and failures."""
        return self._waits.seconds

    @property
    def silent_seconds(self) -> float:
        """How long requests have waited for the provider since it last sent anything."""
        return self._silence.seconds

    @property
    def fault(self) -> Fault | Aborted | None:
        """Why the trial cannot be scored, whatever the harness says."""
        if self.final_fault:
            return self.final_fault
        if self.ledger.ended:
            return self.outage
        if self._streak and self._streak.is_outage():
            return self._streak.latest
        return None

    @property
    def outage(self) -> Fault | None:
        """The first failure that no retry has fixed. An agent may have gone on without the sub-agent that it hit."""
        return next(iter(self._unanswered.values()), None)

    def end(self, fault: Fault | Aborted) -> None:
        if not self.final_fault:
            self.final_fault = fault

    def note_request(self, request: ModelRequest) -> None:
        first = self.first_request
        if request.generates and request.has_tools:
            self.ledger.read_request(request.body, request.model)
        # A side request, which offers no tools, may come before the agent's own.
        if request.generates and (first is None or (request.has_tools and not first.has_tools)):
            self.first_request = request

    def note_failure(self, request: ModelRequest, fault: Fault) -> None:
        """The request failed in a way that the harness may yet recover from."""
        if not self._streak:
            self._streak = _FailureStreak(anyio.current_time(), fault)
            self._waits.start()
        self._streak.latest = fault
        self._streak.count += 1
        self._unanswered[request.message_hashes()] = fault

    def note_success(self, request: ModelRequest) -> None:
        self.rejection = None
        if self._unanswered:
            messages = request.message_hashes()
            for failed in list(self._unanswered):
                if failed.issubset(messages):
                    del self._unanswered[failed]
        if self._streak:
            self._streak = None
            self._waits.stop()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts the block's time as throttled."""
        self._waits.start()
        try:
            yield
        finally:
            self._waits.stop()

    async def receive(self, arrival: Awaitable[T]) -> T:
        """Waits for something from the provider. If the agent gives up, the wait still counts as silence."""
        self._silence.start()
        try:
            arrived = await arrival
        finally:
            self._silence.stop()
        self._silence.reset()
        return arrived

    async def close(self) -> None:
        """Revokes the token. Once this returns, the ledger has all that the gateway will tell it."""
        self.closed = True
        if not self.in_flight:
            return
        with anyio.CancelScope(shield=True):
            _, unfinished = await asyncio.wait(self.in_flight, timeout=GRACE_SECONDS)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
