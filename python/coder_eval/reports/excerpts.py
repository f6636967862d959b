"""Shortens long texts for reports."""

import re

from coder_eval.text import counted

_LONG_ABSOLUTE_PATH = re.compile(r"""(?<![^\s'"=])/[^\s'"]{40,}""")
_PARTS_OF_A_PATH = 3


def excerpt(text: str, limit: int) -> str:
    """Both ends of a long text, since a command's output often tells what went wrong at its end.

    It is for names and labels. Unlike `abridge`, it does not count what is left out.
    """
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} … {text[-half:]}"


def abridge(text: str, limit: int, place: str = "task.json") -> str:
    """Both ends of a long text, and between them how much is missing and where it is."""
    if len(text) <= limit:
        return text
    half = limit // 2
    missing = counted(len(text) - 2 * half, "more character")
    return f"{text[:half]} [… {missing} in {place} …] {text[-half:]}"


def call_label(subject: str, limit: int) -> str:
    """What a call is about. Of a long absolute path, such as a skill's, only the end tells anything."""

    def end_of(path: re.Match[str]) -> str:
        start, *parts = path[0].rsplit("/", _PARTS_OF_A_PATH)
        return "/".join(["…", *parts]) if start else path[0]

    return excerpt(_LONG_ABSOLUTE_PATH.sub(end_of, subject), limit)
