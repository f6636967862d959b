"""What a provider's error means, whether it reaches us in an agent's stream, at the gateway or in a judge's client.

The status alone does not tell. A 429 may ask for a wait of one second, or mean that the account is empty.
"""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import StrEnum

from attrs import frozen

from coder_eval.errors import Fault
from coder_eval.outcomes import AGENT_API_ERROR, AGENT_AUTH_ERROR, AGENT_BILLING_ERROR, AGENT_RATE_LIMIT

BAD_GATEWAY = 502
"""The status that stands in when no response came, or when a response broke off."""

_SHORTEST_WAIT_SECONDS = 0.05
_LONGEST_WAIT_SECONDS = 300

_BUSY_STATUSES = (429, 503, 529)
# These are outages, as every 5xx is. Bedrock reports a failure of the model as a 424.
_OUTAGE_STATUSES = (408, 409, 424)


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_OUT_OF_MONEY = _any_of(
    r"insufficient[_ ](quota|credit|funds)",
    r"credit[_ ]balance",
    r"spend_limit_(reached|exceeded)",
    r"usage_limit_exceeded",
    r"reached your specified (workspace )?API usage limits",
    r"billing_(error|disabled|not_active|hard_limit)",
    r"enable billing",
)
# Gemini reports a bad key as a 400.
_BAD_KEY = _any_of(
    r"API_KEY_(INVALID|EXPIRED)",
    r"API key (not valid|expired)",
    r"(invalid|incorrect) (x-)?api[ _-]?key",
    r"authentication_error",
)
# These are the words of Anthropic, OpenAI, Bedrock, LiteLLM and Gemini.
_CONTEXT_TOO_LONG = _any_of(
    r"(prompt|input) is too long",
    r"context.?(window|length|limit)",
    r"input token count.{0,40}exceeds",
)
# No wait helps with Gemini's daily quota, or with a request that is over OpenAI's limit for a whole minute.
_NEVER_FITS = _any_of(r'"quotaId": ?"\w*PerDay', r"Request too large")
_OPENAI_RETRY_DELAY = re.compile(r"try again in (?:(\d+)m(?=\d))?(\d+(?:\.\d+)?) ?(ms|s)", re.IGNORECASE)
POLICY_REFUSAL = _any_of(
    r"(cyber|bio|content)_policy",
    r"policy_violation",
    r"content_filter",
    r"(violat\w+|flagged|against) .{0,40}(usage polic|cybersecurity risk|biological risk)",
    r"requires moderation",
)
"""The provider works, and will not answer what was asked. Its status may be a 400, a 403, or none inside a stream."""
_GEMINI_RETRY_DELAY = re.compile(r'"retryDelay": ?"(\d+(?:\.\d+)?)s"')

# The first pattern that matches gives the status. Providers' own codes come before words that any program may use.
_STATUS_BY_WORDS = (
    (402, _OUT_OF_MONEY),
    (401, _BAD_KEY),
    (429, _any_of(r"rate_limit_e", r"slow_down", r"throttlingException", r"RESOURCE_EXHAUSTED")),
    (529, _any_of(r"overloaded")),
    (400, POLICY_REFUSAL),
    (400, _CONTEXT_TOO_LONG),
    (400, _any_of(r"invalid_(request_error|prompt)", r"validationException", r"INVALID_ARGUMENT")),
    (402, _any_of(r"billing")),
    (401, _any_of(r"api[ _-]?key", r"not logged in", r"/login", r"authenticat", r"unauthori[sz]ed", r"oauth")),
    (401, _any_of(r"ProviderAuth")),
    (BAD_GATEWAY, _any_of(r"connect", r"timed? ?out", r"network", r"fetch failed", r"socket", r"API error")),
)


class ErrorKind(StrEnum):
    RATE_LIMIT = "rate_limit"
    BILLING = "billing"
    AUTH = "auth"
    OUTAGE = "outage"
    CONTEXT_TOO_LONG = "context_too_long"
    BAD_REQUEST = "bad_request"


_CATEGORIES = {
    ErrorKind.RATE_LIMIT: AGENT_RATE_LIMIT,
    ErrorKind.BILLING: AGENT_BILLING_ERROR,
    ErrorKind.AUTH: AGENT_AUTH_ERROR,
    ErrorKind.OUTAGE: AGENT_API_ERROR,
    ErrorKind.CONTEXT_TOO_LONG: AGENT_API_ERROR,
    ErrorKind.BAD_REQUEST: AGENT_API_ERROR,
}


@frozen
class ProviderError:
    kind: ErrorKind
    retryable: bool = False
    """The same request may succeed after a wait of a few minutes at most."""
    retry_after: float | None = None
    """The seconds to wait, if the provider said."""
    busy: bool = False
    """The model has more requests than it will take, so sending fewer at once helps."""

    @property
    def category(self) -> str:
        """The category of the fault, when it is an agent's request that failed."""
        return _CATEGORIES[self.kind]

    @property
    def blames_request(self) -> bool:
        """The provider works, and would take another request."""
        return self.kind in (ErrorKind.CONTEXT_TOO_LONG, ErrorKind.BAD_REQUEST)


class ProviderFault(Fault):
    """A fault that a provider's error caused."""

    def __init__(self, error: ProviderError, message: str, *, category: str | None = None) -> None:
        super().__init__(category or error.category, message, retryable=error.retryable)
        self.error = error


def classify(status: int, text: str, headers: Mapping[str, str] | None = None) -> ProviderError:
    """For an error that came with no status, see `implied_status`."""
    kind = _kind_of(status, text)
    if kind not in (ErrorKind.RATE_LIMIT, ErrorKind.OUTAGE):
        return ProviderError(kind)

    headers = headers or {}
    wait = retry_after(headers, text)
    too_long_a_wait = wait is not None and wait > _LONGEST_WAIT_SECONDS
    told_not_to = headers.get("x-should-retry") == "false"
    hopeless = too_long_a_wait or told_not_to or bool(_NEVER_FITS.search(text))
    return ProviderError(kind, retryable=not hopeless, retry_after=wait, busy=status in _BUSY_STATUSES)


def implied_status(text: str) -> int | None:
    """The status that an error's words stand for, or None if nothing in them points to a provider.

    Harnesses often leave the status out, and an error inside a streamed response has none.
    """
    for status, words in _STATUS_BY_WORDS:
        if words.search(text):
            return status
    return None


def retry_after(headers: Mapping[str, str], text: str = "") -> float | None:
    """The seconds that the provider asks us to wait."""
    seconds = _wait_in_headers(headers)
    if seconds is None:
        delays = map(float, _GEMINI_RETRY_DELAY.findall(text))
        seconds = max(delays, default=None)
    if seconds is None and (delay := _OPENAI_RETRY_DELAY.search(text)):
        minutes, amount, unit = delay.groups()
        seconds = float(amount) / 1000 if unit == "ms" else float(amount)
        seconds += 60 * int(minutes or 0)
    if seconds is None:
        return None
    return max(seconds, _SHORTEST_WAIT_SECONDS)


def _kind_of(status: int, text: str) -> ErrorKind:
    if status == 402 or _OUT_OF_MONEY.search(text):
        return ErrorKind.BILLING
    if status == 403 and POLICY_REFUSAL.search(text):
        return ErrorKind.BAD_REQUEST
    if status in (401, 403) or _BAD_KEY.search(text):
        return ErrorKind.AUTH
    if status == 429:
        return ErrorKind.RATE_LIMIT
    if status >= 500 or status in _OUTAGE_STATUSES:
        return ErrorKind.OUTAGE
    if status == 413 or _CONTEXT_TOO_LONG.search(text):
        return ErrorKind.CONTEXT_TOO_LONG
    return ErrorKind.BAD_REQUEST


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    milliseconds = _finite_number(headers.get("retry-after-ms", ""))
    if milliseconds is not None:
        return milliseconds / 1000

    # The standard header holds a count of seconds or a date.
    header = headers.get("retry-after", "")
    seconds = _finite_number(header)
    if seconds is not None:
        return seconds
    try:
        return parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return None


def _finite_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
