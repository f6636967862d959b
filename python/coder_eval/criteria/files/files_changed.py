"""The `files_changed` criterion."""

import os
import posixpath
from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from coder_eval.criteria.base import Evidence, Inspection, Verdict
from coder_eval.criteria.calls.matching import written_paths
from coder_eval.criteria.workspace import Glob, Workspace, is_glob
from coder_eval.records import IgnoredChange
from coder_eval.spec.base import WorkspacePath
from coder_eval.text import listed


class FilesChanged(Inspection):
    """Passes when the agent changed the required files and no forbidden ones. A folder means all the files in it."""

    default_threshold = 1.0

    must_change: tuple[WorkspacePath, ...] = Field((), description="Paths or globs. Each must match a changed file.")
    may_change: tuple[WorkspacePath, ...] | None = Field(
        None, description="If you set this, only these paths and those in `must_change` may change."
    )
    must_not_change: tuple[WorkspacePath, ...] = Field((), description="Paths or globs that must not change.")
    source: Literal["diff", "attempts", "landed"] = Field(
        "diff",
        description=(
            "`diff` uses the real changes, `attempts` the files that editing tools tried to write, and `landed` "
            "the files that they did write."
        ),
    )

    @property
    def needs_agent(self) -> bool:  # type: ignore[override]
        return self.source != "diff"

    def contradiction(self) -> str | None:
        for pattern in (*self.must_change, *self.must_not_change, *(self.may_change or ())):
            if ".." in pattern.split("/") or "\\" in pattern:
                return f"no changed path can match `{pattern}`; write it with `/` and without `..`"
        for wanted in self.must_change:
            is_covered = not is_glob(wanted) and _matching(self.must_not_change, [wanted])
            if is_covered or wanted in self.must_not_change:
                return f"`{wanted}` both must and must not change; narrow `must_not_change`"
        return None

    def warnings(self) -> list[str]:
        if self.must_change or self.must_not_change or self.may_change is not None:
            return super().warnings()
        return ["this criterion can never fail; list `must_change`, `may_change` or `must_not_change`"]

    def inspect(self, evidence: Evidence) -> Verdict:
        changed = self._changed_paths(evidence)
        parts: list[str | None] = []
        for wanted in self.must_change:
            hits = _matching([wanted], changed)
            parts.append(None if hits else f"{wanted} is unchanged")
        for forbidden in self.must_not_change:
            hits = _matching([forbidden], changed)
            parts.append(f"{listed(hits)} must not change" if hits else None)
        if self.may_change is not None:
            allowed = _matching(self.must_change + self.may_change, changed)
            strays = sorted(set(changed) - set(allowed))
            parts.append(f"{listed(strays)} may not change" if strays else None)
        return Verdict.of_parts(f"changed files ({len(changed)})", parts)

    def _changed_paths(self, evidence: Evidence) -> list[str]:
        if self.source == "diff":
            return self._paths_in_diff(evidence)
        return self._paths_written(evidence)

    def _paths_in_diff(self, evidence: Evidence) -> list[str]:
        """An ignored path counts if a pattern names it. Naming a folder does not ask for the caches in it."""
        paths = {change.path for change in evidence.changes}
        globs = [Glob(pattern) for pattern in self.must_change + self.must_not_change]
        for change in evidence.ignored_changes:
            for glob in globs:
                if glob.spells_out(change.ignored_name):
                    paths.update(filter(glob.covers, files_of(change, evidence)))
        return sorted(paths)

    def _paths_written(self, evidence: Evidence) -> list[str]:
        root = str(evidence.agent_cwd)
        paths = set()
        for call in evidence.calls():
            if self.source == "landed" and call.result_status != "success":
                continue
            for path in written_paths(call):
                absolute = posixpath.join(root, path)
                paths.add(posixpath.relpath(absolute, root))
        return sorted(paths)


def files_of(change: IgnoredChange, evidence: Evidence) -> list[str]:
    place = evidence.box.workspace / change.path
    if change.kind != "added" or os.path.islink(place) or not os.path.isdir(place):
        return [change.path]
    return [f"{change.path}/{path}" for path in Workspace(place).glob("**")]


def _matching(patterns: Iterable[str], paths: Iterable[str]) -> list[str]:
    globs = [Glob(pattern) for pattern in patterns]
    matches = []
    for path in paths:
        if any(glob.covers(path) for glob in globs):
            matches.append(path)
    return matches
