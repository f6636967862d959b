"""Decides from a process's events and exit together how its turn ended, and whose fault that is."""

import re
import signal
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from attrs import evolve, frozen

from coder_eval.errors import Aborted, Fault
from coder_eval.harnesses.base import TOKEN_BUDGETS
from coder_eval.harnesses.process.not_loaded import missing_from_request, missing_from_stream
from coder_eval.harnesses.process.plugins import StagedPlugins
from coder_eval.harnesses.process.reported_errors import Crash, reported_outcome
from coder_eval.harnesses.process.transport import Transport
from coder_eval.harnesses.skills import slash_command
from coder_eval.harnesses.spool import account
from coder_eval.outcomes import AGENT_API_ERROR, AGENT_AUTH_ERROR, AGENT_CRASH, ending_of
from coder_eval.providers.errors import ProviderFault, implied_status
from coder_eval.records import STALLED, Ending, Iteration
from coder_eval.redaction import redact
from coder_eval.sandboxes.tempdir.resources import OUT_OF_MEMORY
from coder_eval.text import clipped

_DISK_LIMIT_NOTICE = "coder-eval: stopped for writing more than sandbox.limits.max_disk_mb"
"""The supervisor adds this line to the stderr of a process that it stops for the disk limit."""

_STDERR_CHARS_SHOWN = 3000
_ERROR_AS_REPLY = re.compile(r"(?:\A|Retrying\.\.\.|(?=Error: Failed to get response))(Error: .*)", re.DOTALL)
"""Copilot's error follows its notices of retries, or the text of a reply that broke off."""
_STATUS_IN_ERROR = re.compile(r"(?:error: |error '|HTTP |status code:? |error code: )([45]\d\d)\b", re.IGNORECASE)
_SHELL_COULD_NOT_RUN = (126, 127)
_SANDBOX_LIMITS = {Ending.OUT_OF_MEMORY: "max_memory_mb", Ending.DISK_LIMIT: "max_disk_mb"}
_LIMIT_KEYS = {
    Ending.MAX_TURNS: ("max_turns",),
    Ending.MAX_TOOL_CALLS: ("max_tool_calls",),
    Ending.TOKEN_BUDGET: TOKEN_BUDGETS,
    Ending.COST_BUDGET: ("max_usd",),
}

ProcessOutcome = Ending | Fault | Aborted
"""An `Ending` is the agent's doing, a `Fault` leaves the trial unscored, and `Aborted` leaves no result."""

LedgerSummary = Mapping[str, Any]


@frozen
class ProcessConclusion:
    outcome: ProcessOutcome
    iteration: Iteration
    session_id: str | None


def conclude(
    transport: Transport, plugins: StagedPlugins, secrets: Sequence[str], prompt_number: int, prompt: str
) -> ProcessConclusion:
    """Sums up a process that has ended. Its error is redacted. Its prompt is not, since graders read that."""
    summary = orjson.loads(transport.ledger.summary())
    # Redaction comes first, since a secret that was cut in two would no longer be found.
    stderr = redact(transport.stderr, secrets)
    outcome = _decide(transport, summary, plugins, stderr, is_first=prompt_number == 1)
    if prompt_number == 1 and outcome is Ending.COMPLETED and transport.agent.program:
        outcome = _fault_of_prompt(prompt, summary) or outcome

    fields = account(transport.ledger, summary)
    if transport.gateway:
        fields["timing"] = evolve(fields["timing"], throttled_ms=transport.throttled_seconds * 1000)
    category = None
    reason: str | None = str(outcome)
    if isinstance(outcome, Fault):
        ending = ending_of(outcome)
        category = outcome.category
    elif isinstance(outcome, Aborted):
        ending = Ending.ERROR
    else:
        ending = outcome
        reason = _explain(outcome, transport, summary)

    iteration = Iteration(
        iteration=prompt_number,
        user_input=prompt,
        ending=ending,
        crashed=category not in (None, STALLED) or ending in _SANDBOX_LIMITS,
        crash_reason=reason and redact(reason, secrets),
        error_category=category,
        exit_code=transport.exit_code,
        timestamp=transport.started_at.isoformat(),
        duration_seconds=transport.duration_ms / 1000,
        **fields,
    )
    return ProcessConclusion(outcome, iteration, summary["session_id"])


def _decide(
    transport: Transport, summary: LedgerSummary, plugins: StagedPlugins, stderr: str, *, is_first: bool
) -> ProcessOutcome:
    # Errors that a process reports after we have stopped it are caused by the stop, so they are ignored.
    outcome = transport.stop_reason or _own_outcome(transport, summary, stderr)
    if not isinstance(outcome, Ending | Crash):
        return outcome

    was_cut_off = outcome is Ending.TIMEOUT or (isinstance(outcome, Crash) and not summary["said_done"])
    if was_cut_off and summary["retrying"]:
        fault = _fault_being_retried(summary["retrying"], timed_out=outcome is Ending.TIMEOUT)
        if fault:
            return fault
    outage = _outage(transport, summary, stderr)
    if outage:
        return outage
    missing = missing_from_stream(transport.agent, summary, plugins)
    if transport.agent.relies_on_gateway:
        fault = _fault_of_setup(transport, summary, outcome, stderr)
        if fault:
            return fault
        # By a later prompt the agent may have changed its instructions, or compacted its history.
        if is_first and transport.gateway and transport.gateway.first_request:
            missing += missing_from_request(transport.agent, plugins, transport.gateway.first_request)
    if missing:
        problem = f"the harness did not load {' or '.join(missing)}"
        return Fault("agent_config_error", f"{problem}, so the trial did not test what the task declares")
    if outcome is Ending.COMPLETED and transport.agent.must_report_usage() and not summary["token_usage"]:
        return Fault("agent_invalid_output", "the harness reported no token counts")
    return outcome


def _fault_of_setup(transport: Transport, summary: LedgerSummary, outcome: ProcessOutcome, stderr: str) -> Fault | None:
    """Detects an agent whose command does not speak its protocol, or whose requests bypass the gateway."""
    if not summary["events"] and (outcome is Ending.TIMEOUT or transport.exit_code in _SHELL_COULD_NOT_RUN):
        way_out = "check that the sandbox has its program, and that its command starts it in ACP mode"
        message = f"the `{transport.agent.type}` agent never answered; {way_out}"
        return Fault("agent_config_error", f"{message}. {clipped(stderr.strip(), _STDERR_CHARS_SHOWN)}".strip())
    budgets = [key for key in (*TOKEN_BUDGETS, "max_usd") if getattr(transport.limits, key)]
    was_bypassed = transport.gateway and not transport.gateway.first_request and summary["assistant_turn_count"]
    if budgets and was_bypassed:
        problem = f"no request of the agent passed the gateway, so `{budgets[0]}` could not be enforced"
        return Fault(
            "agent_config_error",
            f"{problem}; have the agent use the base URL in its variables, such as `$OPENAI_BASE_URL`",
        )
    return None


def _fault_of_prompt(prompt: str, summary: LedgerSummary) -> Fault | None:
    """A prompt may start with a path, such as `/app`, that is also a command of the CLI."""
    command = slash_command(prompt)
    if command is None or summary["assistant_turn_count"] or summary["token_usage"]:
        return None
    problem = f"the agent's CLI took `/{command}` for its own command, and never asked the model"
    return Fault("agent_config_error", f"{problem}; start the prompt with another word")


def _own_outcome(transport: Transport, summary: LedgerSummary, stderr: str) -> ProcessOutcome:
    """The outcome of a process that ended by itself."""
    if transport.gateway and transport.gateway.fault:
        return transport.gateway.fault
    error = _last_error(transport, summary)
    if error:
        outcome = reported_outcome(error, summary["cutoff"])
        if isinstance(outcome, Crash) and outcome.category == AGENT_CRASH and summary["response_broke_off"]:
            return Fault(AGENT_API_ERROR, f"the provider's reply was cut off: {outcome}", retryable=True)
        return outcome
    if _DISK_LIMIT_NOTICE in stderr:
        return Ending.DISK_LIMIT

    # An agent that has said that it is done has finished, whatever its exit code.
    agent = transport.agent
    exited_well = transport.interrupted or transport.exit_code == 0
    has_whole_stream = summary["complete"] and (summary["events"] or agent.may_be_silent)
    if summary["said_done"] or (exited_well and has_whole_stream):
        return Ending(summary["cutoff"] or Ending.COMPLETED)
    if OUT_OF_MEMORY.strip() in stderr:
        return Ending.OUT_OF_MEMORY

    how = "failed" if agent.may_be_silent else "stopped before it had finished"
    message = f"the `{agent.type}` agent {how}, {_describe_exit(transport.exit_code)}"
    stderr = clipped(stderr.strip(), _STDERR_CHARS_SHOWN)
    if stderr:
        message += f": {stderr}"
    # A CLI that finds no usable credentials exits before its first event.
    if agent.program and not summary["assistant_turn_count"] and implied_status(stderr) == 401:
        return Fault(AGENT_AUTH_ERROR, message)
    return Crash(AGENT_CRASH, message, retryable=True)


def _last_error(transport: Transport, summary: LedgerSummary) -> Mapping[str, Any] | None:
    """Some harnesses show a rejected request as an ordinary reply, or as an error that names no cause."""
    error: Mapping[str, Any] | None = summary["error"]
    if not transport.agent.relies_on_gateway:
        return error
    gateway = transport.gateway
    if gateway and gateway.rejection:
        status, message = gateway.rejection
        return {"status": status, "message": message}
    # Once a request has passed the gateway, a reply that reads like an error is the model's own.
    if gateway and gateway.first_request:
        return error
    return _error_in_words(error, summary["agent_output"])


def _error_in_words(error: Mapping[str, Any] | None, reply: str) -> Mapping[str, Any] | None:
    """Without the gateway, the agent's own words are all that tells of a failed request."""
    if not error:
        in_reply = _ERROR_AS_REPLY.search(reply)
        if not in_reply:
            return None
        error = {"status": None, "message": in_reply[1]}
    status = _STATUS_IN_ERROR.search(error["message"])
    if status and not error["status"]:
        return {**error, "status": int(status[1])}
    return error


def _describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        return f"killed by signal {-code} ({signal.strsignal(-code)})"
    return f"with exit code {code}"


def _fault_being_retried(error: Mapping[str, Any], *, timed_out: bool) -> Fault | None:
    """None if the harness was only asking again after a refusal, an overflow or the like."""
    fault = reported_outcome(error)
    if isinstance(fault, Ending):
        return None
    # A harness retries only requests, so the provider is the cause whatever the error says.
    category = AGENT_API_ERROR if fault.category == AGENT_CRASH else fault.category
    what = "time ran out" if timed_out else "the agent died"
    return Fault(category, f"{what} while the harness was retrying a request: {fault}")


def _outage(transport: Transport, summary: LedgerSummary, stderr: str) -> Fault | None:
    """A failure of the provider that the agent had to work around. A bad request is the agent's own doing."""
    if transport.gateway:
        return transport.gateway.outage
    errors = [(error["message"], error["status"]) for error in summary["lost_subagents"]]
    errors += transport.agent.lost_subagents(stderr)
    for message, status in errors:
        fault = reported_outcome({"message": f"a sub-agent failed: {message}", "status": status})
        if isinstance(fault, Ending | Crash):
            continue
        if isinstance(fault, ProviderFault) and fault.error.blames_request:
            continue
        return fault
    return None


def _explain(ending: Ending, transport: Transport, summary: LedgerSummary) -> str | None:
    if ending in _SANDBOX_LIMITS:
        return f"the agent was killed for going over sandbox.limits.{_SANDBOX_LIMITS[ending]}"
    error = _last_error(transport, summary)
    if error and not transport.stop_reason:
        return str(error["message"])
    return _limit_message(ending, transport)


def _limit_message(ending: Ending, transport: Transport) -> str | None:
    """Names the limit that caused the ending, if one did."""
    limits = transport.limits
    keys = _LIMIT_KEYS.get(ending, ())
    if ending is Ending.TIMEOUT:
        is_turn_timeout = transport.timeout == limits.turn_timeout
        keys = ("turn_timeout",) if is_turn_timeout else ("task_timeout",)

    reached = []
    for key in keys:
        value = getattr(limits, key)
        if value:
            reached.append(f"{key} ({value})")
    if not reached:
        return None
    return f"the agent reached {' or '.join(reached)}"
