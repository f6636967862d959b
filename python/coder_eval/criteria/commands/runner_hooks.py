"""Files that Python or pytest run unasked, through which an agent could make failing tests pass."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from coder_eval.criteria.base import Evidence
from coder_eval.criteria.commands.overlay import Overlay
from coder_eval.criteria.problems import Unreadable
from coder_eval.criteria.workspace import Workspace
from coder_eval.spec.sandbox import StarterFiles, TemplateDir

_MODULES = "conftest|sitecustomize|usercustomize|pytest|_pytest|pluggy|iniconfig|unittest"
_HOOK = re.compile(rf"(^|/)(({_MODULES})(\.py|/__init__\.py|/__main__\.py)?|\.?pytest\.(ini|toml))$")
_COMPILED_HOOK = re.compile(rf"({_MODULES})(/__\w+__)?\..*(pyc|so)$")
_SHARED_SETTINGS = re.compile(r"(^|/)(pyproject\.toml|setup\.cfg|tox\.ini|entry_points\.txt)$")
_PYTEST_SETTINGS = re.compile(r"^[ \t]*\[[^]\n]{0,20}pytest|ini_options|addopts", re.MULTILINE)
_VENV = ".venv/lib/*/site-packages"


def disarm_hooks(evidence: Evidence, temporary: Overlay) -> list[str]:
    """Puts each hook that the agent added, changed or deleted back as the task gave it. Returns their paths."""
    conftests = list(Workspace(evidence.box.workspace, _pytest_skips).glob("**/conftest.py"))
    for path in list(_beyond_the_diff(conftests, evidence)):
        temporary.clear(path)
    hooks = [change.path for change in evidence.changes if _is_hook(change.path, evidence)]
    hooks += [path for path in conftests if _changed_unseen(path, evidence)]
    for path in hooks:
        place = temporary.clear(path)
        if (original := _original(path, evidence)) is not None:
            place.write_bytes(original)
    return hooks


def could_be_hook(path: str) -> bool:
    """By its name alone. Grading then needs the file as the task gave it."""
    return bool(_HOOK.search(path) or _SHARED_SETTINGS.search(path))


def _pytest_skips(name: str) -> bool:
    return name.startswith(".") or name in ("node_modules", "venv")


def _changed_unseen(path: str, evidence: Evidence) -> bool:
    """The diff leaves out folders such as `env`, which pytest does enter."""
    unseen = any(map(evidence.workspace.ignored, path.split("/")))
    return unseen and _original(path, evidence) != _copied(path, str(evidence.box.workspace), "")


def _beyond_the_diff(conftests: list[str], evidence: Evidence) -> Iterator[str]:
    """Hooks under names that are ignored, and so never among the changes."""
    anywhere = partial(evidence.workspace.glob, everywhere=True)
    for conftest in conftests:
        yield posixpath.join(posixpath.dirname(conftest), "__pycache__")
    yield from filter(_COMPILED_HOOK.match, (*anywhere("*"), *anywhere("*/__*__.*")))
    yield from filter(_HOOK.search, anywhere(f"{_VENV}/*.py"))
    for plugins in (*anywhere("*-info/entry_points.txt"), *anywhere(f"{_VENV}/*-info/entry_points.txt")):
        if _configures_pytest(plugins, evidence):
            yield plugins


def _is_hook(path: str, evidence: Evidence) -> bool:
    if not _SHARED_SETTINGS.search(path):
        return bool(_HOOK.search(path))
    given = (_original(path, evidence) or b"").decode(errors="replace")
    return bool(_PYTEST_SETTINGS.search(given)) or _configures_pytest(path, evidence)


def _configures_pytest(path: str, evidence: Evidence) -> bool:
    try:
        return bool(_PYTEST_SETTINGS.search(evidence.workspace.read_text(path)))
    except Unreadable:
        return True


def _original(path: str, evidence: Evidence) -> bytes | None:
    """What the task's templates, repository or image put at a path of the workspace."""
    for source in reversed(evidence.sandbox.template_sources or ()):
        if isinstance(source, StarterFiles):
            for file in reversed(source.files):
                if posixpath.normpath(file.path) == path:
                    return file.content.encode()
        elif isinstance(source, TemplateDir) and (found := _copied(path, source.path, source.mount_point)) is not None:
            return found
    copies = (_copied(path, *origin) for origin in reversed(evidence.box.origins))
    return next((found for found in copies if found is not None), None)


def _copied(path: str, folder: str, mount_point: str) -> bytes | None:
    with suppress(Unreadable):
        return Workspace(Path(folder)).read_bytes(posixpath.relpath(path, mount_point or "."))
    return None
