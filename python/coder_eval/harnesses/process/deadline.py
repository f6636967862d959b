"""Tells an agent that ran out of time from one whose time a silent provider used up."""

import math

from attrs import define

from coder_eval.errors import Fault
from coder_eval.outcomes import AGENT_API_ERROR
from coder_eval.records import Ending
from coder_eval.spec.limits import RunLimits

_SHORTEST_SILENCE_SECONDS = 5.0
"""A provider that works can take this long to answer, however short the time limit is."""
_LONGEST_SILENCE_SECONDS = 180.0
_OVERTIME_POLL_SECONDS = 0.25


@define(kw_only=True)
class Deadline:
    """Times are on the agent's clock, which stops while it is throttled. A `silence` is a wait for the provider."""

    at: float = math.inf
    half_the_limit: float = math.inf
    in_overtime: bool = False
    """Time ran out during a silence, and the end of that silence will tell whose fault it is."""
    _longest_silence: float = 0.0

    @staticmethod
    def of(timeout: float | None, limits: RunLimits, now: float) -> "Deadline":
        if timeout is None:
            return Deadline()
        # `timeout` may be only the last few seconds of the task's time, so a silence is compared with the whole limit.
        whole_limits = [seconds for seconds in (limits.turn_timeout, limits.task_timeout) if seconds]
        limit = min(whole_limits, default=timeout)
        return Deadline(at=now + timeout, half_the_limit=max(limit / 2, _SHORTEST_SILENCE_SECONDS))

    def needs_silence(self, now: float, quiet_seconds: float) -> bool:
        """Whether a silence of this length would matter. Finding its cause is slow, as that lists processes."""
        return now >= self.at or quiet_seconds >= self.half_the_limit

    def check(self, now: float, silence: float) -> Ending | Fault | None:
        """Why the agent must stop now, if it must."""
        self._longest_silence = max(self._longest_silence, silence)
        if now < self.at:
            return None
        if self._longest_silence >= self.half_the_limit or silence >= _LONGEST_SILENCE_SECONDS:
            return Fault(AGENT_API_ERROR, f"time ran out: the provider sent nothing for {self._longest_silence:.0f} s")
        if silence > now - self.at:
            self.in_overtime = True
            return None
        return Ending.TIMEOUT

    def seconds_to_next_check(self, now: float, quiet_seconds: float) -> float:
        if self.in_overtime:
            return _OVERTIME_POLL_SECONDS
        seconds = self.at - now
        if quiet_seconds < self.half_the_limit:
            return min(seconds, self.half_the_limit - quiet_seconds)
        return seconds
