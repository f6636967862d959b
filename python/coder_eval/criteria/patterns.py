"""Regular expressions that cannot hang a run."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field

from coder_eval.criteria.base import CannotGrade
from coder_eval.spec import js_regex
from coder_eval.spec.base import Regex, Spec
from coder_eval.spec.timed_regex import compiled

SEARCH_SECONDS = 10
_FIRST_TRY_SECONDS = 0.005
_ON_EVENT_LOOP_SECONDS = 0.25
_KNOWN_FLAGS = int(re.IGNORECASE | re.MULTILINE | re.DOTALL | re.UNICODE | re.VERBOSE | re.ASCII)
_NAMES_BOM = re.compile(r"\ufeff|\\ufeff", re.IGNORECASE)
_LOOKS_AROUND = re.compile(r"[\^$]|\\[AbBZz]|\(\?<?[=!]")

_Result = TypeVar("_Result")


def _only_known_flags(flags: int) -> int:
    if flags & ~_KNOWN_FLAGS:
        raise ValueError("`flags` is a sum of 2 (ignore case), 8 (multiline) and 16 (dot matches newline)")
    return flags


Flags = Annotated[int, AfterValidator(_only_known_flags)]


def search(pattern: str, text: str, flags: int = 0) -> bool:
    """Searches in a worker thread. Raises `CannotGrade` when the pattern needs too long to tell."""
    engine = compiled(pattern, flags)
    return bool(_in_time(pattern, partial(engine.search, text)))


def count_js(pattern: str, text: str, flags: str = "", *, most: int | None = None) -> int:
    """Counts the matches of a JavaScript pattern, up to `most`, under the same limit as `search`."""
    engine = js_regex.compiled(pattern, flags)
    find = engine.match if "y" in flags else engine.search
    text = js_regex.as_searched(text, flags)

    def count(*, concurrent: bool, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        total = 0
        position = 0
        while position <= len(text) and total != most:
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                raise TimeoutError
            found = find(text, position, concurrent=concurrent, timeout=seconds_left)
            if not found:
                break
            total += 1
            # After an empty match JavaScript moves on, where `finditer` would try for a longer one.
            position = max(found.end(), found.start() + 1)
        return total

    return _in_time(pattern, count)


def _in_time(pattern: str, attempt: Callable[..., _Result]) -> _Result:
    # Most searches end sooner than the GIL could be handed over and won back, so the first try keeps it.
    with suppress(TimeoutError):
        return attempt(concurrent=False, timeout=_FIRST_TRY_SECONDS)

    seconds = SEARCH_SECONDS * 1.25
    while True:
        started = time.thread_time()
        with suppress(TimeoutError):
            return attempt(concurrent=True, timeout=seconds)
        # The engine's clock also runs while other threads work, but the limit is on the search's own time.
        if time.thread_time() - started > SEARCH_SECONDS:
            problem = f"the pattern `{pattern}` ran for over {SEARCH_SECONDS} s; anchor it, or remove nested repeats"
            raise CannotGrade(problem)
        seconds *= 2


def search_briefly(pattern: str, text: str, flags: int = 0) -> bool:
    """Searches on the event loop. Raises `TimeoutError` unless the answer comes at once."""
    engine = compiled(pattern, flags)
    return bool(engine.search(text, concurrent=False, timeout=_ON_EVENT_LOOP_SECONDS))


def matches_anything(pattern: str) -> bool:
    """True only when that is certain: the pattern matches the empty text, and does not look at what surrounds it."""
    if _LOOKS_AROUND.search(pattern):
        return False
    return re.match(pattern, "") is not None


class Pattern(Spec):
    """A regular expression that the text must match, or must not."""

    pattern: Regex = Field(description="A Python regular expression, searched for anywhere in the text.")
    must_match: bool = Field(True, description="With `false`, the pattern must not match.")
    flags: Flags = Field(0, description="A sum of 2 (ignore case), 8 (multiline) and 16 (dot matches newline).")

    def complaint(self, text: str) -> str | None:
        if not _NAMES_BOM.search(self.pattern):
            text = text.removeprefix("\ufeff")
        found = search(self.pattern, text, self.flags)
        if self.must_match and not found:
            return f"does not match `{self.pattern}`"
        if found and not self.must_match:
            return f"matches the forbidden `{self.pattern}`"
        return None

    def contradiction(self) -> str | None:
        if not self.must_match and matches_anything(self.pattern):
            return f"the forbidden pattern `{self.pattern}` matches every text; make it need a character"
        return None
