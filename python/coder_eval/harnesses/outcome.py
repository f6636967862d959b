"""Decides from a process's events and exit together how its turn ended, and whose fault that is."""

import re
import signal
from collections.abc import Mapping
from typing import Any

from coder_eval.errors import Aborted, Fault
from coder_eval.harnesses.plugins import Staged
from coder_eval.harnesses.transport import Transport
from coder_eval.records import Ending
from coder_eval.spec.limits import RunLimits

CRASH = "agent_crash"
API_ERROR = "agent_api_error"
RATE_LIMIT = "agent_rate_limit"

_BILLING = re.compile(r"credit balance|insufficient[_ ](quota|credit|funds)|billing", re.IGNORECASE)
_AUTH = re.compile(r"api[ _-]?key|not logged in|/login|authenticat|unauthori[sz]ed|oauth|ProviderAuth", re.IGNORECASE)
_UNREACHABLE = re.compile(r"connect|timed? ?out|network|fetch failed|overloaded|socket|API error", re.IGNORECASE)
_STDERR_SHOWN = 2000


def decide(transport: Transport, summary: Mapping[str, Any], staged: Staged) -> Ending | Fault | Aborted:
    """An `Ending` is the agent's doing, a `Fault` leaves the trial unscored, and `Aborted` leaves no result."""
    reason = transport.ledger.stop_reason
    stop = transport.stop or (Ending(reason) if reason else None)
    if isinstance(stop, Aborted | Fault):
        return stop
    if not stop and (fault := _failure(transport, summary)):
        return fault
    if absent := staged.missing(summary["skills_offered"], summary["plugins_loaded"]):
        return Fault("agent_config_error", f"the harness did not load {', '.join(absent)}; check its front matter")
    if not stop and transport.agent.must_report_usage() and not summary["token_usage"]:
        return Fault("agent_invalid_output", "the harness reported no token counts")
    return stop or Ending.COMPLETED


def explain(ending: Ending, limits: RunLimits, timeout: float | None) -> str | None:
    """Names the limit that ended a turn."""
    own_timeout = timeout == limits.turn_timeout
    keys = {
        Ending.TIMEOUT: ("turn_timeout" if own_timeout else "task_timeout",),
        Ending.MAX_TURNS: ("max_turns",),
        Ending.MAX_TOOL_CALLS: ("max_tool_calls",),
        Ending.TOKEN_BUDGET: ("max_input_tokens", "max_output_tokens", "max_total_tokens"),
        Ending.COST_BUDGET: ("max_usd",),
    }
    named = [f"{key} ({getattr(limits, key)})" for key in keys.get(ending, ()) if getattr(limits, key)]
    return f"the agent reached {' or '.join(named)}" if named else None


def _failure(transport: Transport, summary: Mapping[str, Any]) -> Fault | None:
    if transport.lease and transport.lease.fault:
        return transport.lease.fault
    if error := summary["error"]:
        return _reported(error["message"], error["status"])
    code = 0 if transport.interrupted else transport.exit_code
    if code == 0 and (summary["complete"] or transport.agent.may_be_silent):
        return None
    how = "ended" if summary["complete"] or transport.agent.may_be_silent else "ended before it had finished"
    if not summary["events"] and not transport.agent.may_be_silent:
        how = "printed no event and ended"
    stderr = transport.stderr.strip()[-_STDERR_SHOWN:]
    message = f"`{transport.agent.type}` {how}, {_exit(code)}" + (f": {stderr}" if stderr else "")
    if not transport.agent.may_be_silent and not summary["assistant_turn_count"] and _AUTH.search(stderr):
        return Fault("agent_auth_error", message)
    return Fault(CRASH, message, retryable=True)


def _exit(code: int | None) -> str:
    if code is not None and code < 0:
        return f"killed by signal {-code} ({signal.strsignal(-code)})"
    return f"with exit code {code}"


def _reported(message: str, status: int | None) -> Fault:
    """Sorts an error that the harness reported."""
    message = message if not status or str(status) in message else f"HTTP {status}: {message}"
    if status == 402 or (status in (None, 400, 403, 429) and _BILLING.search(message)):
        return Fault("agent_billing_error", message)
    if status in (401, 403) or (status in (None, 400) and _AUTH.search(message)):
        return Fault("agent_auth_error", message)
    if status == 429:
        return Fault(RATE_LIMIT, message, retryable=True)
    if status:
        return Fault(API_ERROR, message, retryable=status >= 500 or status == 408)
    return Fault(API_ERROR if _UNREACHABLE.search(message) else CRASH, message, retryable=True)
