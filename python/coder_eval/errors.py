"""The ways in which things go wrong that are not the agent's doing."""

import errno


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


def is_disk_full(error: BaseException) -> bool:
    """A full disk is nobody's result: it stops the run."""
    behind = [error]
    for each in behind:
        if isinstance(each, OSError) and each.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        causes = each.exceptions if isinstance(each, BaseExceptionGroup) else (each.__cause__ or each.__context__,)
        behind += [cause for cause in causes if cause is not None and cause not in behind]  # a chain can be a ring
    return False
