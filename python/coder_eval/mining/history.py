"""Picks the commits and merged branches that change both code and tests."""

import re
from collections.abc import Iterator
from datetime import date

from coder_eval.errors import BadInput
from coder_eval.mining.change import Change
from coder_eval.mining.edits import only_removes, only_restyles
from coder_eval.mining.repository import Repository

MOST_FILES = 60
MOST_LINES = 1500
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
    edits = [(path, *change.test_texts(path)) for path in change.test_paths]
    edits = [edit for edit in edits if not only_restyles(*edit)]
    if not edits:
        return "it changes only the layout, comments or lint settings of its tests"
    if all(only_removes(*edit) for edit in edits):
        return "it only removes lines from its tests"
    return None


def _excess(change: Change) -> str | None:
    files = len(change.files) - len(change.prose)
    if files > MOST_FILES:
        return f"it changes {files:,} files, and a task may change {MOST_FILES}"
    patch = change.repository.patch(change.before.commit, change.after.commit, change.code)
    lines = len(re.findall(rb"^[+-](?![+-]{2} )", patch, re.MULTILINE))
    if lines > MOST_LINES:
        return f"it changes {lines:,} lines of code, and a task may change {MOST_LINES:,}"
    return None
