"""Shows the user's own words safely, and suggests what a mistyped one was meant to be."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_NAMED = 24


def nearest(word: object, known: Iterable[str]) -> str | None:
    by_spelling = {name.lower(): name for name in known}
    near = get_close_matches(str(word).lower(), by_spelling, n=1, cutoff=0.7)
    near = near or [name for name in by_spelling if name.endswith(f"_{word}")]
    return by_spelling[near[0]] if near else None


def suggest(word: object, known: Iterable[str]) -> str:
    names = sorted(known)
    if near := nearest(word, names):
        return f"did you mean `{near}`?"
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return "use one of " + ", ".join(f"`{name}`" for name in names[:_NAMED]) + more if names else "remove it"


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)
