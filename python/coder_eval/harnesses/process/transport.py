"""Runs one process of an agent: feeds its stdin, drains its stdout into a ledger, and stops it in time."""

import json
import math
import signal
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import anyio
from anyio.abc import TaskGroup
from attrs import Factory, define, field

from coder_eval._core import Ledger
from coder_eval.errors import Aborted, Fault
from coder_eval.harnesses.base import Agent, Launch
from coder_eval.harnesses.clock import awake_seconds
from coder_eval.harnesses.process.live import LiveView
from coder_eval.harnesses.process.logins import Loan
from coder_eval.harnesses.spool import call_at
from coder_eval.providers.gateway import Lease
from coder_eval.providers.spending import Spending
from coder_eval.records import STALLED, Ending, ToolCall
from coder_eval.sandboxes.base import Box, Command, Process
from coder_eval.spec.limits import RunLimits

LINGER = 5.0
"""Seconds allowed to a process that should be exiting by itself."""
GRACE = 3.0
"""Seconds between the interrupt and the kill."""
POLL = 1.0
"""Seconds between looks at what can change with no output: the gateway's figures and the run's spending."""
BIG_CHUNK = 1 << 18
"""From this size on, a chunk is worth a trip to another thread."""

_CAPS = (Ending.MAX_TURNS, Ending.MAX_TOOL_CALLS)


@define(kw_only=True)
class Transport:
    """One process. What became of it stays readable however `run` ends."""

    agent: Agent
    launch: Launch
    ledger: Ledger
    limits: RunLimits
    spending: Spending
    lease: Lease | None
    loans: Sequence[Loan]
    timeout: float | None
    view: LiveView | None

    stop: Ending | Fault | Aborted | None = None
    """The first reason to end the turn before the agent did."""
    interrupted: bool = False
    """We ended the process, so its exit code says nothing about it."""
    exit_code: int | None = None
    duration_ms: float = 0.0
    stderr: str = ""
    started_at: datetime = Factory(lambda: datetime.now(UTC))

    _process: Process = field(init=False)
    _tasks: TaskGroup = field(init=False)
    _outbox: list[bytes] = Factory(list)
    _writing: bool = False
    _closing: bool = False
    _started: float = Factory(time.monotonic)
    _deadline: float = math.inf
    _exit_by: float = math.inf
    _kill_at: float = math.inf
    _active_at: float = 0.0
    _cost_seen: float = 0.0

    @property
    def throttled_seconds(self) -> float:
        return self.lease.throttled_seconds if self.lease else 0.0

    async def run(self, box: Box, command: Command) -> None:
        """When this returns or raises, the process and all that it started are gone."""
        with self.spending.tracking(self.ledger):
            try:
                await self._run(box, command)
            except BaseException as error:
                self.stop = error if isinstance(error, Fault) else Aborted("the trial was interrupted")
                raise
            finally:
                self._learn_secrets()  # stderr and the workspace may hold one that stdout never did
                if self.lease:
                    await self.lease.close()
                self.duration_ms = self._elapsed_ms()
                self.ledger.finish(self.duration_ms)
        self.stop = self.stop or self._limit_reached()
        if self.view:
            self.view.show_the_rest()

    async def _run(self, box: Box, command: Command) -> None:
        async with box.spawn(command) as self._process:
            self._active_at = self._now()
            self._deadline = math.inf if self.timeout is None else self._active_at + self.timeout
            failure = None
            try:
                async with anyio.create_task_group() as self._tasks:
                    self._send(self.launch.stdin, last=not self.launch.respond)
                    await self._drain()
                    self._tasks.cancel_scope.cancel()
            except ExceptionGroup as group:
                failure = group.exceptions[0]
            if failure:
                raise failure  # In the handler, it would get as its context the group that holds it.
        self.stderr = self._process.stderr

    def _elapsed_ms(self) -> float:
        return (time.monotonic() - self._started) * 1000

    def _now(self) -> float:
        return awake_seconds() - self.throttled_seconds

    async def _drain(self) -> None:
        while (patience := self._review()) > 0:
            with anyio.move_on_after(patience) as wait:
                while chunk := await self._process.read():
                    await self._take(chunk)
                    # Setting a timer costs more than a chunk does, and one that fires too early does no harm.
                    if (due := anyio.current_time() + self._review()) < wait.deadline:
                        wait.deadline = due
                self.exit_code = await self._process.wait()
                return

    async def _take(self, chunk: bytes) -> None:
        self._active_at = self._now()
        self._learn_secrets()
        if len(chunk) < BIG_CHUNK:
            lines = self.ledger.feed(chunk, self._elapsed_ms())
        else:
            with anyio.CancelScope(shield=True):
                lines = await anyio.to_thread.run_sync(self.ledger.feed, chunk, self._elapsed_ms())
        if self.view and self.view.update():
            self.stop = self.stop or self._limit_reached() or Ending.EARLY_STOP
        if respond := self.launch.respond:
            # Not orjson, which refuses the half of a surrogate pair that a JavaScript program can print.
            messages = (json.loads(line.decode(errors="replace")) for line in lines)
            try:
                self._send(b"".join(map(respond, messages)), last=self.ledger.ended)
            except Fault as fault:
                self.stop = self.stop or fault

    def _learn_secrets(self) -> None:
        """A refreshed token is in its file before any command can print it."""
        for loan in self.loans:
            if tokens := loan.refreshed_tokens():
                self.ledger.add_secrets(tokens)

    def _review(self) -> float:
        """Interrupts the process if that is due. Returns how long to wait for output; with none left, it is killed."""
        self.spending.note(self.ledger)
        now = self._now()
        if self.interrupted:
            return self._kill_at - awake_seconds()
        if self.lease and self.ledger.cost_usd != self._cost_seen:
            self._cost_seen, self._active_at = self.ledger.cost_usd, now
        self.stop = self.stop or self._limit_reached() or (None if self.ledger.ended else self._reason_to_stop(now))
        if self.ledger.ended or (self.stop in _CAPS and self.launch.holds_caps):
            due = self._exit_by = min(self._exit_by, now + LINGER)
        elif self.stop:
            due = now
        else:
            self._exit_by = math.inf  # what seemed the end can be followed by a retry
            return max(min(self._deadline - now, self._next_look(now)), 0.01)
        if due > now:
            return due - now
        self._interrupt()
        return GRACE

    def _limit_reached(self) -> Ending | None:
        reason = self.ledger.stop_reason
        return Ending(reason) if reason else None

    def _reason_to_stop(self, now: float) -> Ending | Fault | Aborted | None:
        if self.spending.exhausted:
            return Aborted("the run reached its spending cap")
        if self.lease and self.lease.fault:
            return self.lease.fault
        if call := self._stalled_call(now):
            silence = f"for {now - self._active_at:.0f} s with no output and no command running"
            return Fault(STALLED, f"the agent stalled: its {call.tool_name} call {call.tool_id} was open {silence}")
        return Ending.TIMEOUT if now >= self._deadline else None

    def _next_look(self, now: float) -> float:
        if self.lease or self.spending.cap_usd is not None:
            return POLL
        if self.limits.stall_timeout is None:
            return math.inf
        return max(self._active_at + self.limits.stall_timeout - now, POLL)

    def _stalled_call(self, now: float) -> ToolCall | None:
        silence = now - self._active_at
        if self.limits.stall_timeout is None or silence < self.limits.stall_timeout:
            return None
        # A sub-agent's call is open while its model thinks. If it stalls, it does so in a call of its own.
        calls = [call_at(self.ledger, index) for index in self.ledger.open_calls()]
        calls = [call for call in calls if call.tool_name != "Agent"]
        if not calls or silence < max(map(self.agent.call_timeout, calls)):
            return None
        helpers = self.launch.helpers + len(self.agent.mcp_servers)
        return None if self._process.commands_running() > helpers else calls[0]

    def _interrupt(self) -> None:
        self.interrupted = True
        self._kill_at = awake_seconds() + GRACE
        if isinstance(self.launch.interrupt, signal.Signals):
            self._process.signal(self.launch.interrupt)
        elif self._closing:
            self._process.signal(signal.SIGTERM)
        else:
            self._send(self.launch.interrupt())

    def _send(self, data: bytes, *, last: bool = False) -> None:
        """Queues bytes for stdin. A task writes them, since the process may not read until its stdout is drained."""
        if self._closing or not (data or last):
            return
        self._outbox.append(data)
        self._closing = last
        if not self._writing:
            self._writing = True
            self._tasks.start_soon(self._write)

    async def _write(self) -> None:
        while self._outbox:
            await self._process.write(self._outbox.pop(0))
        if self._closing:
            self._process.close_stdin()
        self._writing = False
