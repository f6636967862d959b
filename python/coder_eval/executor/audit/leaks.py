"""Finds a task's solution lying in its starting workspace."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from coder_eval.criteria.workspace import Workspace
from coder_eval.git import GitFailed, run_git, without_hook_variables

_NOT_SEARCHED = (".git", ".venv", "node_modules")
_FEWEST_TELLING_CHARS = 20
"""Fewer new characters than this could be there by chance."""
_TELLING_SHARE = 0.9


def leaks(workspace: Path, answers: Mapping[str, Path], comes_back: Callable[[str, str], bool]) -> Iterator[str]:
    """`answers` has each file of the solution by its path in the workspace.

    `comes_back` tells, by a path and a blob's id, whether the project itself later went back to that old version.
    """
    lines_of = {path: _lines(text) for path, text in Workspace(workspace, _NOT_SEARCHED.__contains__).texts()}
    files_holding = defaultdict[str, list[str]](list)
    # A file that the solution changes may hold code that is only to be moved.
    for path in sorted(lines_of.keys() - answers.keys()):
        for line in lines_of[path]:
            files_holding[line].append(path)

    blob_ids = {}
    for name, source in answers.items():
        content = source.read_bytes()
        answer = _lines(content.decode("utf-8-sig", "replace"))
        new_lines = answer - lines_of.get(name, set())
        if not new_lines:
            continue
        blob_ids[name] = _git_blob_id(content)
        is_telling = sum(map(len, new_lines)) >= _FEWEST_TELLING_CHARS
        shared_lines = Counter(path for line in new_lines for path in files_holding[line])
        for path, count in sorted(shared_lines.items()):
            holds_most = is_telling and count >= _TELLING_SHARE * len(new_lines)
            if holds_most or lines_of[path] == answer:
                yield f"{path} in the starting workspace holds the solution's {name}"

    in_history: set[str] = set()
    for git_folder in (*workspace.glob(".git"), *workspace.glob("*/.git")):
        in_history.update(_blobs_in(git_folder.parent, blob_ids.values()))
    for name, blob_id in blob_ids.items():
        if blob_id in in_history and not comes_back(name, blob_id):
            yield f"the git history in the starting workspace holds the solution's {name}"


def _lines(text: str) -> set[str]:
    """The lines without their indentation, or the marks of a patch, comment or quotation."""
    return {line.strip().lstrip("+#>/").strip() for line in text.splitlines()} - {""}


def _git_blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def _blobs_in(repository: Path, blob_ids: Iterable[str]) -> list[str]:
    env = without_hook_variables(os.environ)
    try:
        listing = run_git("-C", str(repository), "cat-file", "--batch-check", env=env, stdin="\n".join(blob_ids))
    except GitFailed:
        return []  # A `.git` that git cannot read gives nothing away.
    return [line.partition(" ")[0] for line in listing.splitlines() if " blob " in line]
