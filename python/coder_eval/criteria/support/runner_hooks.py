"""Files that Python or pytest run unasked, through which an agent could make failing tests pass."""

import posixpath
import re
from pathlib import Path

from coder_eval.criteria.base import Evidence
from coder_eval.criteria.support.overlay import Overlay
from coder_eval.criteria.support.workspace import Unreadable
from coder_eval.spec.sandbox import Sandbox, StarterFiles, TemplateDir

_MODULES = "conftest|sitecustomize|usercustomize|pytest|_pytest|pluggy|iniconfig|unittest"
_HOOK = re.compile(rf"(^|/)(({_MODULES})(\.pyc?|/__init__\.pyc?|/__main__\.pyc?)?|\.?pytest\.(ini|toml))$")
_SHARED_SETTINGS = re.compile(r"(^|/)(pyproject\.toml|setup\.cfg|tox\.ini|entry_points\.txt)$")
_PYTEST_SECTION = re.compile(r"^\s*\[?[\w.:\"' ]*pytest[\w.\"' ]*[\]=]", re.MULTILINE)
_UNTRACKED = ("*.egg-info/entry_points.txt", "__pycache__/conftest.*", "__pycache__/sitecustomize.*")


def disarm_hooks(evidence: Evidence, temporary: Overlay) -> list[str]:
    """Puts each hook that the agent added, changed or deleted back as the task gave it. Returns their paths."""
    for pattern in _UNTRACKED:
        for path in list(evidence.workspace.glob(pattern, everywhere=True)):
            if "__pycache__" in path or _configures_pytest(path, evidence):
                temporary.clear(path)
    hooks = [change.path for change in evidence.changes if _is_hook(change.path, evidence)]
    for path in hooks:
        place = temporary.clear(path)
        if (original := template_file(evidence.sandbox, path)) is not None:
            place.write_bytes(original)
    return hooks


def _is_hook(path: str, evidence: Evidence) -> bool:
    return bool(_HOOK.search(path) or (_SHARED_SETTINGS.search(path) and _configures_pytest(path, evidence)))


def _configures_pytest(path: str, evidence: Evidence) -> bool:
    try:
        return bool(_PYTEST_SECTION.search(evidence.workspace.read_text(path)))
    except Unreadable:
        return True


def template_file(sandbox: Sandbox, path: str) -> bytes | None:
    """What the task's templates put at a path of the workspace."""
    for source in reversed(sandbox.template_sources or ()):
        if isinstance(source, StarterFiles):
            for file in reversed(source.files):
                if posixpath.normpath(file.path) == path:
                    return file.content.encode()
        elif isinstance(source, TemplateDir):
            inside = posixpath.relpath(path, source.mount_point)
            if not inside.startswith("../") and Path(source.path, inside).is_file():
                return Path(source.path, inside).read_bytes()
    return None
