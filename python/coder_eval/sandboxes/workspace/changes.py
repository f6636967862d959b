"""What the agent changed in its workspace."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from anyio.to_thread import run_sync
from attrs import frozen

from coder_eval import _core
from coder_eval.records import FileChange, IgnoredChange
from coder_eval.sandboxes.base import Box
from coder_eval.sandboxes.workspace.ignore import ignore_rules
from coder_eval.sandboxes.workspace.prepared.views import PreparedStart, views_of
from coder_eval.spec.sandbox import Sandbox, StarterFiles, TemplateDir


@frozen
class Changes:
    counted: tuple[FileChange, ...]
    ignored: tuple[IgnoredChange, ...]


@frozen
class Baseline:
    """The workspace as the agent found it, with its ignore files as they were then."""

    _files: Callable[[], _core.TreeBaseline]

    @classmethod
    async def take(cls, box: Box, spec: Sandbox) -> Self:
        templates = []
        starter_files = []
        for source in spec.template_sources or ():
            if isinstance(source, TemplateDir):
                templates.append(source.path)
            elif isinstance(source, StarterFiles):
                starter_files += [os.path.normpath(file.path) for file in source.files]
        rules = ignore_rules(spec.ignore_patterns, is_home=_is_home(box))
        views = views_of(box)
        if views and views.workspace:
            start = await views.start_from(views.workspace, str(box.cwd), str(box.cwd))
            return cls(partial(_where_changed, start, box.workspace, rules, spec, starter_files))
        files = await run_sync(_core.TreeBaseline, box.workspace, rules, box.origins, templates, starter_files)
        return cls(lambda: files)

    async def compare(self, diff_path: Path, secrets: Sequence[str]) -> Changes:
        """Returns the real paths. If there is a diff, writes it without the secrets."""
        return await run_sync(self._compare, diff_path, secrets)

    def _compare(self, diff_path: Path, secrets: Sequence[str]) -> Changes:
        counted, ignored, diff = self._files().compare()
        if diff:
            diff_path.parent.mkdir(parents=True, exist_ok=True)
            diff_path.write_bytes(_core.redact(diff.encode(), secrets))
        else:
            # A later turn may have taken back what an earlier one changed.
            diff_path.unlink(missing_ok=True)
        return Changes(
            counted=tuple(FileChange(path=path, kind=kind) for path, kind in counted),
            ignored=tuple(IgnoredChange(path=path, kind=kind, ignored_name=name) for path, kind, name in ignored),
        )


def _is_home(box: Box) -> bool:
    """Whether the workspace is mounted on a user's home, as it is in an image that has no working directory."""
    if box.cwd == box.workspace:
        return False
    return box.cwd == Path("/root") or box.cwd.parent == Path("/home")


def _where_changed(
    start: PreparedStart, workspace: Path, rules: _core.IgnoreRules, spec: Sandbox, starter_files: Sequence[str]
) -> _core.TreeBaseline:
    """A baseline of only those paths of a prepared workspace that differ by now."""
    changed = start.changed()
    given = list(starter_files)
    for source in spec.template_sources or ():
        if isinstance(source, TemplateDir):
            inside = {path: os.path.relpath(path, source.mount_point) for path in changed}
            given += [path for path in changed if os.path.isfile(f"{source.path}/{inside[path]}")]
    origins = [(str(start.folder), "")]
    return _core.TreeBaseline(workspace, rules, origins, (), given, (start.folder, changed))
