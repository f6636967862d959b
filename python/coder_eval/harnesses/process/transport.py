"""Runs one process of an agent: feeds its stdin, drains its stdout into a ledger, and stops it in time."""

import json
import math
import signal
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import anyio
from anyio.abc import TaskGroup
from attrs import Factory, define, field

from coder_eval._core import Ledger
from coder_eval.concurrency import task_group
from coder_eval.errors import Aborted, Fault
from coder_eval.harnesses.base import Agent, Launch
from coder_eval.harnesses.clock import awake_seconds
from coder_eval.harnesses.process.deadline import Deadline
from coder_eval.harnesses.process.live import LiveView
from coder_eval.harnesses.process.logins import LoginCopy
from coder_eval.harnesses.spool import call_at
from coder_eval.providers.gateway import GatewaySession
from coder_eval.providers.spending import Spending
from coder_eval.records import STALLED, Ending, ToolCall
from coder_eval.sandboxes.base import Box, Command, Process
from coder_eval.spec.limits import RunLimits

_LINGER_SECONDS = 5.0
"""The time allowed to a process that should be exiting by itself."""
_KILL_AFTER_SECONDS = 3.0
"""The time between the interrupt and the kill."""
_POLL_SECONDS = 1.0
"""The time between checks of what can change with no output: the gateway's figures and the run's spending."""
_SHORTEST_WAIT_SECONDS = 0.01
_BIG_CHUNK_BYTES = 1 << 18
"""A chunk of this size is parsed on another thread, so that the event loop stays free."""

_CAPS = (Ending.MAX_TURNS, Ending.MAX_TOOL_CALLS)


@define
class _StdinWriter:
    """Writes from a task of its own, since the process may not read until its stdout is drained."""

    _process: Process
    _tasks: TaskGroup
    closing: bool = False
    _queue: list[bytes] = Factory(list)
    _writing: bool = False

    def send(self, data: bytes, *, close: bool = False) -> None:
        if self.closing:
            return
        if not data and not close:
            return
        self._queue.append(data)
        self.closing = close
        if not self._writing:
            self._writing = True
            self._tasks.start_soon(self._write_queue)

    async def _write_queue(self) -> None:
        while self._queue:
            await self._process.write(self._queue.pop(0))
        if self.closing:
            self._process.close_stdin()
        self._writing = False


@define(kw_only=True)
class Transport:
    """One process. Its exit code and its reason to stop can be read even if `run` raises."""

    agent: Agent
    launch: Launch
    ledger: Ledger
    limits: RunLimits
    spending: Spending
    gateway: GatewaySession | None
    logins: Sequence[LoginCopy]
    timeout: float | None
    view: LiveView | None

    stop_reason: Ending | Fault | Aborted | None = None
    """The first reason to end the turn before the agent did."""
    interrupted: bool = False
    """We ended the process, so its exit code is ignored."""
    exit_code: int | None = None
    duration_ms: float = 0.0
    stderr: str = ""
    idle_seconds: float = 0.0
    """How long a finished agent waited in vain for background work, such as a server. It is not the agent's time."""
    started_at: datetime = Factory(lambda: datetime.now(UTC))

    _process: Process = field(init=False)
    _stdin: _StdinWriter = field(init=False)
    _started: float = Factory(time.monotonic)
    _cost_seen: float = 0.0
    _has_written: bool = False
    # These three are on the agent's clock, which `_now` reads.
    _deadline: Deadline = Factory(Deadline)
    _exit_by: float = math.inf
    _active_at: float = 0.0
    _idle_since: float | None = None
    """When the agent last finished speaking, if it has only been waiting for its background work since."""
    # This one uses `awake_seconds`, since throttling must not delay a kill.
    _kill_at: float = math.inf

    @property
    def throttled_seconds(self) -> float:
        return self.gateway.throttled_seconds if self.gateway else 0.0

    async def run(self, box: Box, command: Command) -> None:
        """When this returns or raises, the process and all that it started are gone."""
        with self.spending.tracking(self.ledger):
            try:
                await self._run_process(box, command)
            except Fault as fault:
                self.stop_reason = fault
                raise
            except BaseException:
                self.stop_reason = Aborted("the trial was interrupted")
                raise
            finally:
                await self._finish_ledger()
        self._stop_for(self._limit_reached())
        if self.view:
            self.view.show_messages()

    async def _run_process(self, box: Box, command: Command) -> None:
        async with box.spawn(command) as self._process, task_group() as tasks:
            self._active_at = self._now()
            self._deadline = Deadline.of(self.timeout, self.limits, self._active_at)
            self._stdin = _StdinWriter(self._process, tasks)
            self._stdin.send(self.launch.stdin, close=not self.launch.respond)
            await self._drain()
            tasks.cancel_scope.cancel()
        self.stderr = self._process.stderr

    async def _finish_ledger(self) -> None:
        # Stderr and the workspace may hold a token that stdout never did.
        self._learn_secrets()
        if self.gateway:
            await self.gateway.close()
        self.duration_ms = self._elapsed_ms()
        self.ledger.finish(self.duration_ms)

    def _elapsed_ms(self) -> float:
        return (time.monotonic() - self._started) * 1000

    def _now(self) -> float:
        """The agent's clock, which stands still while the machine sleeps or the provider keeps the agent waiting."""
        return awake_seconds() - self.throttled_seconds

    def _stop_for(self, reason: Ending | Fault | Aborted | None) -> None:
        if not self.stop_reason:
            self.stop_reason = reason

    async def _drain(self) -> None:
        """Reads stdout until the process exits, or until it is due to be killed."""
        while (seconds := self._supervise()) > 0:
            with anyio.move_on_after(seconds) as timer:
                while chunk := await self._process.read():
                    await self._feed(chunk)
                    # Setting a timer costs more than a chunk does, and a timer that fires too early does no harm.
                    next_check = anyio.current_time() + self._supervise()
                    if next_check < timer.deadline:
                        timer.deadline = next_check
                self.exit_code = await self._process.wait()
                return

    async def _feed(self, chunk: bytes) -> None:
        self._active_at = self._now()
        self._has_written = True
        self._learn_secrets()
        if len(chunk) < _BIG_CHUNK_BYTES:
            control_lines = self.ledger.feed(chunk, self._elapsed_ms())
        else:
            with anyio.CancelScope(shield=True):
                control_lines = await anyio.to_thread.run_sync(self.ledger.feed, chunk, self._elapsed_ms())
        if self.view and self.view.update():
            self._stop_for(self._limit_reached() or Ending.EARLY_STOP)
        self._note_idleness()
        if self.launch.respond:
            self._answer(control_lines, self.launch.respond)

    def _answer(self, control_lines: list[bytes], respond: Callable[[dict[str, Any]], bytes]) -> None:
        answers = []
        for line in control_lines:
            # orjson would refuse the half of a surrogate pair that a JavaScript program can print.
            message = json.loads(line.decode(errors="replace"))
            try:
                answers.append(respond(message))
            except Fault as fault:
                self._stop_for(fault)
                return
        # An agent that its background work wakes up still needs its calls answered.
        self._stdin.send(b"".join(answers), close=self.ledger.ended and self._idle_since is None)

    def _note_idleness(self) -> None:
        if not self.ledger.ended or self.ledger.stop_reason:
            self._idle_since = None
        elif self._idle_since is None and self.launch.background_seconds and self.ledger.has_background_work:
            self._idle_since = self._now()

    def _seconds_for_background_work(self, now: float) -> float:
        """How much longer an agent that has finished speaking may wait for its background work."""
        if self._idle_since is None or self.stop_reason or not self.ledger.has_background_work:
            return 0.0
        give_up_at = min(self._idle_since + self.launch.background_seconds, self._deadline.at)
        if now < give_up_at and not self.spending.exhausted:
            return give_up_at - now
        self.idle_seconds = now - self._idle_since
        self._exit_by = now
        return 0.0

    def _learn_secrets(self) -> None:
        """A refreshed token is in its file before any command can print it."""
        for login in self.logins:
            tokens = login.learn_tokens()
            if tokens:
                self.ledger.add_secrets(tokens)

    def _supervise(self) -> float:
        """Interrupts the process if that is due. Returns the seconds until the next check; at 0, it is killed."""
        self.spending.note(self.ledger)
        if self.interrupted:
            return self._kill_at - awake_seconds()

        now = self._now()
        if self.gateway and self.ledger.cost_usd != self._cost_seen:
            # A response from the model is activity, even if the stream does not show it.
            self._cost_seen = self.ledger.cost_usd
            self._active_at = now
        self._stop_for(self._limit_reached())
        if not self.stop_reason and (self._deadline.in_overtime or not self.ledger.ended):
            self._stop_for(self._reason_to_stop(now))

        patience = self._seconds_for_background_work(now)
        if patience:
            self._exit_by = math.inf
            return max(min(patience, _POLL_SECONDS), _SHORTEST_WAIT_SECONDS)
        if self._should_exit_by_itself():
            self._exit_by = min(self._exit_by, now + _LINGER_SECONDS)
            if now < self._exit_by:
                return self._exit_by - now
        elif not self.stop_reason:
            # What seemed to be the end of the turn can be followed by a retry.
            self._exit_by = math.inf
            to_deadline = self._deadline.seconds_to_next_check(now, self._quiet_seconds(now))
            seconds = min(to_deadline, self._seconds_to_next_poll(now))
            return max(seconds, _SHORTEST_WAIT_SECONDS)
        self._interrupt()
        return _KILL_AFTER_SECONDS

    def _should_exit_by_itself(self) -> bool:
        return self.ledger.ended or (self.stop_reason in _CAPS and self.launch.enforces_caps)

    def _limit_reached(self) -> Ending | None:
        reason = self.ledger.stop_reason
        return Ending(reason) if reason else None

    def _reason_to_stop(self, now: float) -> Ending | Fault | Aborted | None:
        if self.spending.exhausted:
            return Aborted("the run reached its spending cap")
        if self.gateway and self.gateway.fault:
            return self.gateway.fault
        silence = now - self._active_at
        call = self._stalled_call(silence)
        if call:
            message = (
                f"the agent stalled: its {call.tool_name} call {call.tool_id} was open "
                f"for {silence:.0f} s with no output and no command running"
            )
            return Fault(STALLED, message)
        quiet = self._quiet_seconds(now)
        if not self._deadline.needs_silence(now, quiet):
            return None
        return self._deadline.check(now, quiet if self._waits_for_provider() else 0.0)

    def _quiet_seconds(self, now: float) -> float:
        """How long nothing has come from the provider. Without the gateway, only the agent's output tells."""
        if self.gateway:
            return self.gateway.silent_seconds
        return now - self._active_at

    def _waits_for_provider(self) -> bool:
        if self.gateway:
            # While a command runs, an open request is a side request, such as one for a title, and delays nothing.
            return not (self._open_calls() and self._runs_a_command())
        if self.agent.may_be_silent or not self._has_written:
            return False
        return not self._open_calls() and not self._runs_a_command()

    def _seconds_to_next_poll(self, now: float) -> float:
        if self.gateway or self.spending.cap_usd is not None:
            return _POLL_SECONDS
        if self.limits.stall_timeout is None:
            return math.inf
        stalls_at = self._active_at + self.limits.stall_timeout
        return max(stalls_at - now, _POLL_SECONDS)

    def _stalled_call(self, silence: float) -> ToolCall | None:
        if self.limits.stall_timeout is None or silence < self.limits.stall_timeout:
            return None
        open_calls = self._open_calls()
        if not open_calls:
            return None
        longest_timeout = max(map(self.agent.call_timeout, open_calls))
        if silence < longest_timeout or self._runs_a_command():
            return None
        return open_calls[0]

    def _open_calls(self) -> list[ToolCall]:
        open_calls = []
        for index in self.ledger.open_calls():
            call = call_at(self.ledger, index)
            # A sub-agent's call is open while its model thinks. If the sub-agent stalls, it is in a call of its own.
            if call.tool_name != "Agent":
                open_calls.append(call)
        return open_calls

    def _runs_a_command(self) -> bool:
        helpers = self.launch.helpers + len(self.agent.server_names)
        return self._process.commands_running() > helpers

    def _interrupt(self) -> None:
        self.interrupted = True
        self._kill_at = awake_seconds() + _KILL_AFTER_SECONDS
        if isinstance(self.launch.interrupt, signal.Signals):
            self._process.signal(self.launch.interrupt)
        elif self._stdin.closing:
            self._process.signal(signal.SIGTERM)
        else:
            self._stdin.send(self.launch.interrupt())
