"""Decides from a process's events and exit together how its turn ended, and whose fault that is."""

import re
import signal
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import orjson
from attrs import evolve

from coder_eval.errors import Aborted, Fault
from coder_eval.harnesses.base import TOKEN_BUDGETS, Agent, Skill, mcp_tools
from coder_eval.harnesses.process.plugins import Staged
from coder_eval.harnesses.process.transport import Transport
from coder_eval.harnesses.spool import account
from coder_eval.providers.routes import without_secrets
from coder_eval.records import STALLED, Ending, Iteration

CRASH = "agent_crash"
API_ERROR = "agent_api_error"
RATE_LIMIT = "agent_rate_limit"

_CONFIG = re.compile(r"^coder-eval cannot apply|MCP load failed")  # from a gate, and from Antigravity
_BILLING = re.compile(r"credit balance|insufficient[_ ](quota|credit|funds)|billing", re.IGNORECASE)
_AUTH = re.compile(r"api[ _-]?key|not logged in|/login|authenticat|unauthori[sz]ed|oauth|ProviderAuth", re.IGNORECASE)
_UNREACHABLE = re.compile(r"connect|timed? ?out|network|fetch failed|overloaded|socket|API error", re.IGNORECASE)
_SANDBOX_LIMIT = re.compile(r"^coder-eval: .*sandbox\.limits\.max_(memory|disk)_mb", re.MULTILINE)
_STDERR_SHOWN = 2000

Outcome = Ending | Fault | Aborted
"""An `Ending` is the agent's doing, a `Fault` leaves the trial unscored, and `Aborted` leaves no result."""


def conclude(
    transport: Transport, staged: Staged, secrets: Sequence[str], number: int, prompt: str
) -> tuple[Outcome, Iteration, str | None]:
    """The outcome of a process that has ended, its record, and the id of its session."""
    scrubbed = partial(without_secrets, secrets=secrets)
    summary = orjson.loads(transport.ledger.summary())
    outcome = _decide(transport, summary, staged, scrubbed(transport.stderr))
    fields = account(transport.ledger, summary)
    if transport.lease:
        fields["timing"] = evolve(fields["timing"], throttled_ms=transport.throttled_seconds * 1000)
    category = outcome.category if isinstance(outcome, Fault) else None
    iteration = Iteration(
        iteration=number,
        user_input=scrubbed(prompt),
        ending=outcome if isinstance(outcome, Ending) else Ending.STALL if category == STALLED else Ending.ERROR,
        crashed=category not in (None, STALLED),
        crash_reason=_limit_named(outcome, transport) if isinstance(outcome, Ending) else scrubbed(str(outcome)),
        error_category=category,
        exit_code=transport.exit_code,
        timestamp=transport.started_at.isoformat(),
        duration_seconds=transport.duration_ms / 1000,
        **fields,
    )
    return outcome, iteration, summary["session_id"]


def _decide(transport: Transport, summary: Mapping[str, Any], staged: Staged, stderr: str) -> Outcome:
    # Once we have stopped it, its own complaints are about that.
    outcome = transport.stop or _failure(transport, summary, stderr) or Ending.COMPLETED
    if outcome is Ending.TIMEOUT and (outage := summary["retrying"]):
        fault = _reported(outage["message"], outage["status"])
        category = API_ERROR if fault.category == CRASH else fault.category
        return Fault(category, f"time ran out while the harness was retrying a request: {fault}")
    if not isinstance(outcome, Ending):
        return outcome
    if outage := _outage(transport, summary, stderr):
        return outage
    if absent := _not_loaded(transport.agent, summary, staged):
        return Fault("agent_config_error", f"the harness did not load {' or '.join(absent)}, so nothing was learned")
    if outcome is Ending.COMPLETED and transport.agent.must_report_usage() and not summary["token_usage"]:
        return Fault("agent_invalid_output", "the harness reported no token counts")
    return outcome


def _outage(transport: Transport, summary: Mapping[str, Any], stderr: str) -> Fault | None:
    """A failure of the provider's that the agent had to work around. A request that was refused as bad is its own."""
    if transport.lease:
        return transport.lease.outage
    lost = [(each["message"], each["status"]) for each in summary["lost_subagents"]]
    for message, status in (*lost, *transport.agent.lost_subagents(stderr)):
        fault = _reported(f"a sub-agent was lost: {message}", status)
        if fault.category != CRASH and (fault.retryable or fault.category != API_ERROR):
            return fault
    return None


def _not_loaded(agent: Agent, summary: Mapping[str, Any], staged: Staged) -> list[str]:
    """What was declared and is missing, as far as the harness said what it had."""
    skills, plugins, servers = summary["skills_offered"], summary["plugins_loaded"], summary["servers_loaded"]
    absent = [f"plugin `{name}`" for name in staged.plugin_names if plugins is not None and name not in plugins]
    if servers is not None:
        # One whose tools are all denied can look like one that failed.
        denied = dict(mcp_tools(agent.disallowed_tools))
        absent += [f"MCP server `{name}`" for name in agent.mcp_servers if name not in (*servers, *denied)]
    if skills is not None and agent.permits("Skill"):
        offered = {name.rpartition(":")[2] for name in skills}
        absent += [f"skill `{skill.folder}`" for skill in staged.skills if _is_missing(skill, offered)]
    return absent


def _is_missing(skill: Skill, offered: set[str]) -> bool:
    # Claude Code loads a skill that is not for users, and leaves it out of its list.
    listed = str(skill.front_matter.get("user-invocable")).lower() != "false"
    return listed and not offered & {skill.folder, str(skill.front_matter.get("name"))}


def _limit_named(ending: Ending, transport: Transport) -> str | None:
    limits = transport.limits
    keys = {
        Ending.TIMEOUT: ("turn_timeout" if transport.timeout == limits.turn_timeout else "task_timeout",),
        Ending.MAX_TURNS: ("max_turns",),
        Ending.MAX_TOOL_CALLS: ("max_tool_calls",),
        Ending.TOKEN_BUDGET: TOKEN_BUDGETS,
        Ending.COST_BUDGET: ("max_usd",),
    }
    named = [f"{key} ({getattr(limits, key)})" for key in keys.get(ending, ()) if getattr(limits, key)]
    return f"the agent reached {' or '.join(named)}" if named else None


def _failure(transport: Transport, summary: Mapping[str, Any], stderr: str) -> Fault | Aborted | None:
    if transport.lease and transport.lease.fault:
        return transport.lease.fault
    if error := summary["error"]:
        return _reported(error["message"], error["status"])
    code = 0 if transport.interrupted else transport.exit_code
    finished = summary["complete"] and (summary["events"] or transport.agent.may_be_silent)
    if finished and code == 0:
        return None
    how = "failed" if finished else "stopped before it had finished"
    stderr = stderr.strip()[-_STDERR_SHOWN:]
    message = f"the `{transport.agent.type}` agent {how}, {_exit(code)}" + (f": {stderr}" if stderr else "")
    if limit := _SANDBOX_LIMIT.search(stderr):
        return Fault("out_of_memory" if limit[1] == "memory" else "disk_full", message)
    if transport.agent.program and not summary["assistant_turn_count"] and _AUTH.search(stderr):
        return Fault("agent_auth_error", message)
    return Fault(CRASH, message, retryable=True)


def _exit(code: int | None) -> str:
    if code is not None and code < 0:
        return f"killed by signal {-code} ({signal.strsignal(-code)})"
    return f"with exit code {code}"


def _reported(message: str, status: int | None) -> Fault:
    """Sorts an error that the harness reported."""
    message = message if not status or str(status) in message else f"HTTP {status}: {message}"
    if _CONFIG.search(message):
        return Fault("agent_config_error", message)
    if status == 402 or (status in (None, 400, 403, 429) and _BILLING.search(message)):
        return Fault("agent_billing_error", message)
    if status in (401, 403) or (status in (None, 400) and _AUTH.search(message)):
        return Fault("agent_auth_error", message)
    if status == 429:
        return Fault(RATE_LIMIT, message, retryable=True)
    if status:
        return Fault(API_ERROR, message, retryable=status >= 500 or status == 408)
    return Fault(API_ERROR if _UNREACHABLE.search(message) else CRASH, message, retryable=True)
