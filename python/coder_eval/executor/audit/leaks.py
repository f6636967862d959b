"""Finds a task's solution lying in its starting workspace."""

import hashlib
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from coder_eval.criteria.reference_text import text_files

_TELLING_CHARS = 20
"""Fewer new characters than this could be there by chance."""


def leaks(workspace: Path, answers: Mapping[str, Path]) -> Iterator[str]:
    """`answers` has each file of the solution by its path in the workspace."""
    start = dict(text_files(workspace, skip=(".git", ".venv", "node_modules")))
    # A file that the solution changes may hold code that is only to be moved.
    others = {path: _lines(text) for path, text in start.items() if path not in answers}
    repositories = [found.parent for pattern in (".git", "*/.git") for found in workspace.glob(pattern)]
    for name, source in answers.items():
        answer = _lines(source.read_text(encoding="utf-8", errors="replace"))
        added = answer - _lines(start.get(name, ""))
        if not added:
            continue
        telling = sum(map(len, added)) >= _TELLING_CHARS
        for path, lines in others.items():
            if lines == answer or (telling and len(added & lines) >= 0.9 * len(added)):
                yield f"{path} in the starting workspace holds the solution's {name}"
        if any(_in_history(repository, source.read_bytes()) for repository in repositories):
            yield f"the git history in the starting workspace holds the solution's {name}"


def _lines(text: str) -> set[str]:
    """Without indentation or the marks of a patch, comment or quotation."""
    return {line.strip().lstrip("+#>/").strip() for line in text.splitlines()} - {""}


def _in_history(repository: Path, content: bytes) -> bool:
    blob = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
    command = ["git", "-C", str(repository), "cat-file", "-e", blob]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 0
