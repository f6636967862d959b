"""Reads an error that a harness reported, and decides whether it is the agent's ending or a fault."""

import re
from collections.abc import Mapping
from typing import Any

from coder_eval.errors import Fault
from coder_eval.outcomes import AGENT_CRASH
from coder_eval.providers.errors import BAD_GATEWAY, POLICY_REFUSAL, ErrorKind, ProviderFault, classify, implied_status
from coder_eval.records import Ending

_HOOK_REFUSAL = "coder-eval cannot apply"
"""A hook that cannot enforce a setting fails the turn with an error that starts with these words."""

_ANTIGRAVITY_MCP_FAILURE = "MCP load failed"

_REQUEST_REJECTED = (400, 413, 422)
"""With these statuses a provider that works turns down what the agent sent."""

# Harnesses report these endings as errors, each in its own words or in its provider's.
_ENDINGS_BY_WORDS = {
    Ending.OUTPUT_LIMIT: re.compile(r"output token maximum|reason: max_output_tokens|max tokens limit reached", re.I),
    Ending.REFUSAL: re.compile(
        r"content[ _](safety )?filter|blocked .{0,30}safety|usage polic|legal/aup|model refused", re.I
    ),
}
_BROKEN_RESPONSE = re.compile(
    r"ResponseStream|stream (ended|closed)|unexpected EOF|premature close|ECONNRESET|(^|error: )terminated"
    r"|Failed to get response from the AI model",
    re.I,
)


class Crash(Fault):
    """A failure with no evidence of an outside cause. It is the agent's own once the agent has begun work."""


def reported_fault(message: str, status: int | None) -> Fault:
    """The fault for an error that the harness reported. It is a crash unless something points to another cause."""
    if status and str(status) not in message:
        message = f"HTTP {status}: {message}"
    if message.startswith(_HOOK_REFUSAL) or _ANTIGRAVITY_MCP_FAILURE in message:
        return Fault("agent_config_error", message)
    status = status or implied_status(message)
    if not status and _BROKEN_RESPONSE.search(message):
        status = BAD_GATEWAY
    if not status:
        return Crash(AGENT_CRASH, message, retryable=True)
    return ProviderFault(classify(status, message), message)


def reported_outcome(error: Mapping[str, Any], cutoff: str | None = None) -> Ending | Fault:
    """Tells the agent's own endings from faults. `cutoff` is how the model's last reply was cut off, if it was."""
    message = error["message"]
    status = error["status"]
    if status in (None, 403, *_REQUEST_REJECTED) and POLICY_REFUSAL.search(message):
        return Ending.REFUSAL
    if status and status not in _REQUEST_REJECTED:
        return reported_fault(message, status)
    for ending, words in _ENDINGS_BY_WORDS.items():
        if words.search(message):
            return ending

    implied = implied_status(message)
    if classify(status or _REQUEST_REJECTED[0], message).kind is ErrorKind.CONTEXT_TOO_LONG:
        # An agent overflows through no fault of its own if an outage keeps it from compacting its context.
        if implied is None or implied == BAD_GATEWAY or implied in _REQUEST_REJECTED:
            return Ending.CONTEXT_OVERFLOW
        return reported_fault(message, implied)
    if cutoff and not status and implied in (None, BAD_GATEWAY):
        return Ending(cutoff)

    fault = reported_fault(message, status)
    if isinstance(fault, ProviderFault) and fault.error.blames_request and (status or implied) in _REQUEST_REJECTED:
        # Before any work, it is a setting that the provider rejects. Later, it is something that the agent did.
        return Crash(fault.category, str(fault))
    return fault
