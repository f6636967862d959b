"""Regular expressions in Python's syntax that cannot hang a run."""

import re
import time
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, Field

from coder_eval.criteria.pace import allowance, heavy
from coder_eval.criteria.problems import CannotGrade
from coder_eval.spec.base import Regex, Spec
from coder_eval.spec.timed_regex import compiled

SEARCH_SECONDS = 10
_FIRST_TRY_SECONDS = 0.05
_NAMES_BOM = re.compile(r"\ufeff|\\ufeff", re.IGNORECASE)


def _known_flags(flags: int) -> int:
    if flags & ~int(re.IGNORECASE | re.MULTILINE | re.DOTALL | re.UNICODE | re.VERBOSE | re.ASCII):
        raise ValueError("`flags` is a sum of 2 (ignore case), 8 (multiline) and 16 (dot matches newline)")
    return flags


Flags = Annotated[int, AfterValidator(_known_flags)]


def search(pattern: str, text: str, flags: int = 0) -> bool:
    """Raises `Fault` when the pattern needs too long to tell."""
    engine = compiled(pattern, flags)
    try:
        return bool(engine.search(text, concurrent=False, timeout=allowance.get() or _FIRST_TRY_SECONDS))
    except TimeoutError:
        heavy()
    seconds = SEARCH_SECONDS * 1.25
    while True:
        started = time.thread_time()
        with suppress(TimeoutError):
            return bool(engine.search(text, concurrent=True, timeout=seconds))
        # The engine's clock also runs while others work, and the limit is on the search's own time.
        if time.thread_time() - started > SEARCH_SECONDS:
            problem = f"the pattern `{pattern}` ran for over {SEARCH_SECONDS} s; anchor it, or remove nested repeats"
            raise CannotGrade(problem)
        seconds *= 2


def matches_anything(pattern: str) -> bool:
    """True only when that is certain: it matches the empty text, and does not look at what surrounds it."""
    return not re.search(r"[\^$]|\\[AbBZz]|\(\?<?[=!]", pattern) and re.match(pattern, "") is not None


class Pattern(Spec):
    """A regular expression that the text must match, or must not."""

    pattern: Regex = Field(description="Searched for anywhere in the text.")
    must_match: bool = Field(True, description="`false` forbids a match.")
    flags: Flags = Field(0, description="A sum of 2 (ignore case), 8 (multiline) and 16 (dot matches newline).")

    def complaint(self, text: str) -> str | None:
        if not _NAMES_BOM.search(self.pattern):
            text = text.removeprefix("\ufeff")
        if search(self.pattern, text, self.flags) == self.must_match:
            return None
        return f"{'does not match' if self.must_match else 'matches the forbidden'} `{self.pattern}`"

    def contradiction(self) -> str | None:
        if not self.must_match and matches_anything(self.pattern):
            return f"the forbidden pattern `{self.pattern}` matches every text; make it need a character"
        return None
