"""Picks the commits and merged branches that change both code and tests."""

import re
from collections.abc import Iterator
from datetime import date

from coder_eval.criteria.commands.tests.runners import RUNNERS
from coder_eval.errors import BadInput
from coder_eval.mining.change import Change
from coder_eval.mining.repository import Repository

MOST_FILES = 60
MOST_LINES = 1500
_TOKEN = r"""(["'`])((?:\\.|(?!\1)[^\\\n])*)\1|{remark}|([^\s,;()"'`]+)"""
_SLASH_COMMENT = r"//.*|/\*[\s\S]*?\*/"
_RUST_HINT = r"#!?\[(?:cfg_attr\([^]]*?, *)?(?:allow|warn|expect|track_caller|inline|rustfmt::skip)\b[^]]*]"
_FIXTURE = re.compile(r"fixture|testdata/|\.snap$")
_GO_EXAMPLE = re.compile(r"// (Unordered output|Output):")
_PULL_REQUEST = re.compile(r".*(\(#\d+\)$|pull request #)", re.MULTILINE)
_SPAN_OF_TIME = re.compile(r"\d+[ .](hour|day|week|month|year)s?([ .]ago)?")


def changes(repository: Repository, since: str | None) -> Iterator[Change]:
    """The newest first, along the line of HEAD."""
    if not repository.resolve("HEAD"):
        raise BadInput(f"{repository.url or repository.folder} has no commit at HEAD; check a branch out")
    return _walk(repository, "HEAD", _bounds(repository, since))


def _bounds(repository: Repository, since: str | None) -> list[str]:
    """Git takes any text for a date, so only the plain forms are passed on."""
    if since is None:
        return []
    commit = repository.resolve(since)
    if commit:
        return [f"^{commit}"]
    if _SPAN_OF_TIME.fullmatch(since):
        return [f"--since={since}"]
    try:
        return [f"--since={date.fromisoformat(since)} 00:00:00"]
    except ValueError:
        forms = "a commit, a tag, a date such as 2025-01-31, or a span such as `6 months`"
        raise BadInput(f"--since takes {forms}, and `{since}` is none of them") from None


def _walk(repository: Repository, tip: str, bounds: list[str]) -> Iterator[Change]:
    for commit in repository.commits("--first-parent", tip, *bounds):
        if not commit.parents:
            continue
        change = Change(repository, commit)
        if not change.test_paths or not change.code:
            continue
        if _merges_many_changes(change):
            yield from _walk(repository, commit.parents[1], [*bounds, f"^{commit.parents[0]}"])
        else:
            yield change


def _merges_many_changes(change: Change) -> bool:
    """A release branch, say, whose own commits make better tasks than their sum."""
    if not change.merged_commits:
        return False
    requests = [each for each in change.merged_commits if _PULL_REQUEST.match(each.message)]
    return len(requests) > 2 or _excess(change) is not None


def reason_to_skip(change: Change) -> str | None:
    """What shows, with nothing run, that a change is no candidate."""
    excess = _excess(change)
    if excess:
        return excess
    if all(path.endswith(".test-d.ts") for path in change.test_paths):
        return "it changes only tests of types, which no test runner runs"
    for path in change.test_paths:
        before, after = change.test_texts(path)
        if _tokens(path, before) != _tokens(path, after):
            return None
    return "it changes only the layout, comments or lint settings of its tests"


def _excess(change: Change) -> str | None:
    files = len(change.files) - len(change.prose)
    if files > MOST_FILES:
        return f"it changes {files:,} files, and a task may change {MOST_FILES}"
    patch = change.repository.patch(change.before.commit, change.after.commit, change.code)
    lines = len(re.findall(rb"^[+-](?![+-]{2} )", patch, re.MULTILINE))
    if lines > MOST_LINES:
        return f"it changes {lines:,} lines of code, and a task may change {MOST_LINES:,}"
    return None


def _tokens(path: str, text: str) -> list[str]:
    """The text without remarks, and without what a formatter decides: spaces, the kind of quotes, commas, brackets."""
    found = re.findall(_TOKEN.format(remark=_remark(path, text)), text)
    return [string or other for quote, string, other in found if quote or other]


def _remark(path: str, text: str) -> str:
    """The pattern of what has no effect on a test. In a fixture or a Go example, a comment may be what is tested."""
    if _FIXTURE.search(path) or _GO_EXAMPLE.search(text) or not any(path.endswith(each.suffixes) for each in RUNNERS):
        return "(?!)"
    if path.endswith(".py"):
        return "#.*"
    if path.endswith(".rs"):
        return f"{_SLASH_COMMENT}|{_RUST_HINT}"
    return _SLASH_COMMENT
