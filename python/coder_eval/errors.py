"""The ways in which things go wrong that are not the agent's doing."""

import errno
from collections.abc import Awaitable, Iterable


class BadInput(Exception):
    """The user must fix something before anything can run. The message names the cause and the way out."""


class Fault(Exception):
    """Infrastructure failed, so the trial is unscored. `category` becomes the result's `error_category`."""

    def __init__(self, category: str, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.category = category
        self.retryable = retryable


class Aborted(Exception):
    """The run cut this trial short. It leaves no result, and a resume runs it again."""


async def all_refusals(checks: Iterable[Awaitable[None]]) -> None:
    """Runs every check, and raises all their errors as one, so that the user sees all that is missing at once."""
    refusals = []
    for check in checks:
        try:
            await check
        except BadInput as refusal:
            refusals.append(str(refusal))
    if refusals:
        raise BadInput("\n".join(dict.fromkeys(refusals)))


def is_disk_full(error: BaseException) -> bool:
    """Whether a full disk is the error, or one of its causes. A full disk stops the run and fails no trial."""
    errors = [error]
    for each in errors:
        if isinstance(each, OSError) and each.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        causes = each.exceptions if isinstance(each, BaseExceptionGroup) else [each.__cause__ or each.__context__]
        for cause in causes:
            # A chain of causes can loop.
            if cause is not None and cause not in errors:
                errors.append(cause)
    return False
