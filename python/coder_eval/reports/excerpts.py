"""Shortens long texts for reports."""

from coder_eval.text import counted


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
