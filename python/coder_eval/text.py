"""Small helpers for the text of messages and reports."""

import re
from collections.abc import Iterable

_LINE_BREAKS = re.compile(r"\s*[\n\r\t\u2028\u2029]\s*")
_FIRST_WORD = re.compile(r"\A\S{0,200}\s")
_LAST_WORD = re.compile(r"\s\S{0,200}\Z")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def counted(number: int, noun: str) -> str:
    """Such as "1 trial" or "2,000 trials"."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def listed(items: Iterable[str], *, most: int = 20, separator: str = ", ") -> str:
    """The first items, and how many more there are."""
    names = list(items)
    text = separator.join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text


def clipped(text: str, limit: int) -> str:
    """The start and the end of a long text, and how much is left out. It is never longer than the text.

    A word at a cut is left out whole, since it may be a secret, which redaction would not know by a part.
    """
    if len(text) <= limit:
        return text
    head_length = limit // 2
    head = _LAST_WORD.sub("", text[:head_length])
    tail = _FIRST_WORD.sub("", text[len(text) - (limit - head_length) :])
    shortened = f"{head}\n[… {len(text) - len(head) - len(tail)} characters left out …]\n{tail}"
    return min(text, shortened, key=len)


def rounded_against(value: float, threshold: float, decimals: int = 2) -> str:
    """The value with as many more decimals as it takes to stay on its own side of the threshold."""
    for places in range(decimals, 17):
        text = f"{value:.{places}f}"
        if (float(text) >= threshold) == (value >= threshold):
            return text
    return repr(value)


def one_line(text: str) -> str:
    """The text on one line, with nothing left that a terminal would obey."""
    return _CONTROLS.sub("\ufffd", _LINE_BREAKS.sub(" ", text))


def nearest(word: object, known: Iterable[str]) -> str | None:
    """The known name that a mistyped word was most likely meant to be."""
    from difflib import get_close_matches

    by_spelling = {name.lower(): name for name in known}
    matches = get_close_matches(str(word).lower(), by_spelling, n=1, cutoff=0.7)
    if not matches:
        matches = [name for name in by_spelling if name.endswith(f"_{word}")]
    return by_spelling[matches[0]] if matches else None


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts `task-2` before `task-10`."""
    key = []
    for index, part in enumerate(re.split(r"([0-9]+)", name)):
        digits = part.lstrip("0")
        key.append((len(digits), digits) if index % 2 else (0, part))
    return key
