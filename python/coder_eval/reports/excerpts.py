"""Shortens long texts for reports."""

import re

from coder_eval.text import counted

SUBJECT_PARAMETERS = ("command", "skill", "pattern", "file_path", "path", "url", "query", "description", "prompt")
"""A tool call is labelled with the first of these that it has. Harnesses give parameters in any order."""

_LONG_ABSOLUTE_PATH = re.compile(r"""(?<![^\s'"=])/[^\s'"]{40,}""")
_PARTS_OF_A_PATH = 3


def cut_notice(number: int, noun: str, place: str = "task.json") -> str:
    """Says how much is left out, and where to find it."""
    return f"[… {counted(number, noun)} in {place} …]"


def excerpt(text: str, limit: int) -> str:
    """Both ends of a long name or label. Unlike `abridge`, it does not count what is left out."""
    return _without_middle(text, limit, "…")


def abridge(text: str, limit: int, place: str = "task.json") -> str:
    """Both ends of a long text, since a command's output often tells what went wrong at its end."""
    if len(text) <= limit:
        return text
    missing = len(text) - limit // 2 * 2
    return _without_middle(text, limit, cut_notice(missing, "more character", place))


def _without_middle(text: str, limit: int, notice: str) -> str:
    """A text that is only a little too long stays whole: a cut has to remove twice as much as its notice adds."""
    gap = f" {notice} "
    if len(text) - limit < 2 * len(gap):
        return text
    half = limit // 2
    return text[:half] + gap + text[-half:]


def call_label(subject: str, limit: int) -> str:
    """What a call is about. A long absolute path, such as a skill's, is cut to its last parts."""

    def end_of(path: re.Match[str]) -> str:
        start, *parts = path[0].rsplit("/", _PARTS_OF_A_PATH)
        return "/".join(["…", *parts]) if start else path[0]

    return excerpt(_LONG_ABSOLUTE_PATH.sub(end_of, subject), limit)
