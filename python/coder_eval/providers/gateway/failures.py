"""What a provider's error means. A status alone does not tell: a 429 may be a wait of a second, or an empty account."""

import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from coder_eval.errors import Fault

BUSY = (429, 503, 529)
_LONGEST_WAIT = 300

_OUT_OF_MONEY = re.compile(
    r"insufficient[_ ](quota|credit|funds)|credit[_ ]balance|spend_limit_(reached|exceeded)|usage_limit_exceeded"
    r"|reached your specified (workspace )?API usage limits",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API_KEY_(INVALID|EXPIRED)")
"""Gemini sends these as a 400."""
_NEVER_FITS = re.compile(r'"quotaId": ?"\w*PerDay|Request too large')
"""Gemini's daily quota, and a request that is over OpenAI's limit for a whole minute."""
_RETRY_DELAY = re.compile(r'"retryDelay": ?"([\d.]+)s"')

_CATEGORIES = {401: "agent_auth_error", 402: "agent_billing_error", 403: "agent_auth_error", 429: "agent_rate_limit"}
_STATUSES_BY_KIND = {
    429: re.compile(r"rate_limit_e|overloaded|slow_down|throttlingException|RESOURCE_EXHAUSTED"),
    400: re.compile(r"context_length_exceeded|invalid_(request_error|prompt)|validationException|INVALID_ARGUMENT"),
}


def status_within(error: str) -> int:
    """The status that an error inside a successful response would have had by itself."""
    return next((status for status, kind in _STATUSES_BY_KIND.items() if kind.search(error)), 502)


def fault(status: int, text: str) -> Fault | None:
    """One that is not retryable is final. None is an error about the request, which is the harness's to deal with."""
    message = f"HTTP {status} from the provider: {text[:2000]}"
    meant = 402 if _OUT_OF_MONEY.search(text) else 401 if _BAD_KEY.search(text) else status
    if meant in _CATEGORIES or meant in BUSY:
        return Fault(_CATEGORIES.get(meant, "agent_api_error"), message)
    # Bedrock reports a failure of the model as a 424.
    return Fault("agent_api_error", message, retryable=True) if status >= 500 or status in (408, 424) else None


def is_worth_a_wait(status: int, headers: Mapping[str, str], text: str) -> bool:
    if status not in BUSY or _OUT_OF_MONEY.search(text) or _NEVER_FITS.search(text):
        return False
    return (retry_after(headers, text) or 0) <= _LONGEST_WAIT


def retry_after(headers: Mapping[str, str], text: str = "") -> float | None:
    """In seconds, from OpenAI's and Anthropic's milliseconds, a count of seconds, a date, or Gemini's `RetryInfo`."""
    header = headers.get("retry-after", "")
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers.get("retry-after-ms", "")) / 1000,
        lambda: float(header),
        lambda: parsedate_to_datetime(header).timestamp() - time.time(),
        lambda: max(map(float, _RETRY_DELAY.findall(text))),
    )
    for read in readings:
        with suppress(ValueError):
            if math.isfinite(seconds := read()):
                return max(seconds, 0.05)
    return None
