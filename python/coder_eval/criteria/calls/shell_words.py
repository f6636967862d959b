"""A shell command's words. `shlex` gives the same, but is slow, and quadratic in the length of a word."""

import re

_QUOTING = r"""\\.|'[^']*+'|"(?:[^"\\]++|\\.)*+\""""
_QUOTED = re.compile(_QUOTING, re.DOTALL)
_WORD = re.compile(rf"""((?:[^ \t\r\n'"\\]++|{_QUOTING})++)|['"\\].*""", re.DOTALL)
_ESCAPED = re.compile(r'\\(["\\])')


def split(command: str) -> list[str] | None:
    """None if its quotes are unbalanced."""
    words = _WORD.findall(command)
    if words and not words[-1]:
        return None
    return [_QUOTED.sub(_unquoted, word) if "'" in word or '"' in word or "\\" in word else word for word in words]


def _unquoted(found: re.Match[str]) -> str:
    text = found[0]
    if text[0] == "\\":
        return text[1]
    return _ESCAPED.sub(r"\1", text[1:-1]) if text[0] == '"' and "\\" in text else text[1:-1]


def normal_form(command: str) -> str | None:
    """The words joined by single spaces, without a `sh -c` around them."""
    words = split(command)
    if words and words[0].endswith("sh"):
        for index, option in enumerate(words[1:], 1):
            if not option.startswith("-"):
                break
            if not option.startswith("--") and "c" in option:
                script = words[index + 1 :]
                words = split(script[0]) if len(script) == 1 else script
                break
    return None if words is None else " ".join(words)
