"""A shell command's words. `shlex` gives the same, but is slow, and quadratic in the length of a word."""

import re

_PIECE = re.compile(r"""([ \t\r\n]+)|([^ \t\r\n'"\\]+)|\\(.)|'([^']*+)'|"((?:[^"\\]++|\\.)*+)"|(.)""", re.DOTALL)
_SPACE, _DOUBLE_QUOTED, _UNBALANCED = 1, 5, 6


def split(command: str) -> list[str] | None:
    """None if its quotes are unbalanced."""
    words: list[list[str]] = []
    between = True
    for piece in _PIECE.finditer(command):
        kind = piece.lastindex or 0
        if kind == _UNBALANCED:
            return None
        if kind != _SPACE:
            if between:
                words.append([])
            words[-1].append(re.sub(r'\\(["\\])', r"\1", piece[kind]) if kind == _DOUBLE_QUOTED else piece[kind])
        between = kind == _SPACE
    return ["".join(word) for word in words]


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
