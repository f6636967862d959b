"""Edits to a test file that ask nothing new of the code."""

import re

from coder_eval.criteria.commands.tests.runners import RUNNERS

_TOKEN = r"""(["'`])((?:\\.|(?!\1)[^\\\n])*)\1|{ignored}|(\w+|\\.|[^\s,;()"'`])"""
_SLASH_COMMENT = r"//.*|/\*[\s\S]*?\*/"
_RUST_HINT = r"#!?\[(?:cfg_attr\([^]]*?, *)?(?:allow|warn|expect|track_caller|inline|rustfmt::skip)\b[^]]*]"
_IMPORT = re.compile(r"^[ \t]*(?:use \w[^;]*;|import \S.*|from \S+ import .*)", re.MULTILINE)
_FIXTURE = re.compile(r"fixture|testdata/|\.snap$")
_GO_EXAMPLE = re.compile(r"// (Unordered output|Output):")
_EXPECTS_LESS = re.compile(r"skip|xfail|expectedFailure|ignore|disabled|should_panic|feature|go:build", re.IGNORECASE)


def only_restyles(path: str, before: str, after: str) -> bool:
    """Whether they differ only in remarks, and in what a formatter decides, such as brackets and the imports' order."""
    if _is_data(path, after):
        return _tokens(before, "(?!)") == _tokens(after, "(?!)")
    ignored = _SLASH_COMMENT
    if path.endswith(".py"):
        ignored = "#.*"
    elif path.endswith(".rs"):
        ignored = f"{_SLASH_COMMENT}|{_RUST_HINT}|[{{}}]"

    def essence(text: str) -> tuple[list[str], list[str]]:
        imports = _tokens("\n".join(_IMPORT.findall(text)), ignored)
        return sorted(imports), _tokens(_IMPORT.sub("", text), ignored)

    return essence(before) == essence(after)


def only_removes(path: str, before: str, after: str) -> bool:
    """As when a feature goes with its tests. To remove a mark that held a test back does ask something new."""
    if _is_data(path, after):
        return False
    kept = _lines(after)[::-1]
    for line in _lines(before):
        if kept and line == kept[-1]:
            kept.pop()
        elif _EXPECTS_LESS.search(line):
            return False
    return not kept


def _is_data(path: str, text: str) -> bool:
    """Whether any of its text may be what is expected, as even a comment is in a Go example."""
    is_source = any(path.endswith(runner.suffixes) for runner in RUNNERS)
    return not is_source or bool(_FIXTURE.search(path) or _GO_EXAMPLE.search(text))


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _tokens(text: str, ignored: str) -> list[str]:
    found = re.findall(_TOKEN.format(ignored=ignored), text)
    return [string or other for quote, string, other in found if quote or other]
