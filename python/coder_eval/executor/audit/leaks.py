"""Finds a task's solution lying in its starting workspace."""

import hashlib
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

from coder_eval.criteria.workspace import Workspace

_NOT_SEARCHED = (".git", ".venv", "node_modules")
_TELLING_CHARS = 20
"""Fewer new characters than this could be there by chance."""


def leaks(workspace: Path, answers: Mapping[str, Path]) -> Iterator[str]:
    """`answers` has each file of the solution by its path in the workspace."""
    start = {path: _lines(text) for path, text in Workspace(workspace, _NOT_SEARCHED.__contains__).texts()}
    holders = defaultdict[str, list[str]](list)
    # A file that the solution changes may hold code that is only to be moved.
    for path in sorted(start.keys() - answers.keys()):
        for line in start[path]:
            holders[line].append(path)
    blobs = {}
    for name, source in answers.items():
        content = source.read_bytes()
        answer = _lines(content.decode("utf-8-sig", "replace"))
        if not (added := answer - start.get(name, set())):
            continue
        blobs[name] = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
        telling = sum(map(len, added)) >= _TELLING_CHARS
        for path, shared in sorted(Counter(chain.from_iterable(holders[line] for line in added)).items()):
            if start[path] == answer or (telling and shared >= 0.9 * len(added)):
                yield f"{path} in the starting workspace holds the solution's {name}"
    repositories = [found.parent for pattern in (".git", "*/.git") for found in workspace.glob(pattern)]
    known = {blob for repository in repositories for blob in _known_blobs(repository, blobs.values())}
    for name, blob in blobs.items():
        if blob in known:
            yield f"the git history in the starting workspace holds the solution's {name}"


def _lines(text: str) -> set[str]:
    """Without indentation or the marks of a patch, comment or quotation."""
    return {line.strip().lstrip("+#>/").strip() for line in text.splitlines()} - {""}


def _known_blobs(repository: Path, blobs: Iterable[str]) -> list[str]:
    command = ["git", "-C", str(repository), "cat-file", "--batch-check"]
    listing = subprocess.run(command, input="\n".join(blobs), capture_output=True, text=True, check=False).stdout
    return [line.partition(" ")[0] for line in listing.splitlines() if " blob " in line]
