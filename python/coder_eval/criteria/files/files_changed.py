"""`files_changed`."""

import posixpath
from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from coder_eval.criteria.base import Evidence, Inspection, Verdict, listed
from coder_eval.criteria.calls.writes import written_paths
from coder_eval.criteria.pace import heavy
from coder_eval.criteria.problems import CannotGrade
from coder_eval.criteria.workspace import Glob, is_glob
from coder_eval.spec.base import WorkspacePath


class FilesChanged(Inspection):
    """Passes when the agent changed what it had to, and nothing that it may not. A folder stands for its files."""

    default_threshold = 1.0

    must_change: tuple[WorkspacePath, ...] = Field((), description="Paths or globs that must each match a change.")
    may_change: tuple[WorkspacePath, ...] | None = Field(
        None, description="If written, only these and `must_change` may change."
    )
    must_not_change: tuple[WorkspacePath, ...] = Field((), description="Paths or globs that no change may match.")
    source: Literal["diff", "attempts", "landed"] = Field(
        "diff", description="The real diff; what writing tools and patches tried to write; or what they did write."
    )

    @property
    def needs_agent(self) -> bool:  # type: ignore[override]
        return self.source != "diff"

    def contradiction(self) -> str | None:
        for wanted in self.must_change:
            if wanted in self.must_not_change or (not is_glob(wanted) and _matching(self.must_not_change, [wanted])):
                return f"`{wanted}` both must and must not change; narrow `must_not_change`"
        return None

    def warnings(self) -> list[str]:
        if self.must_change or self.must_not_change or self.may_change is not None:
            return super().warnings()
        return ["this criterion can never fail; list `must_change`, `may_change` or `must_not_change`"]

    def inspect(self, evidence: Evidence) -> Verdict:
        changed = self._diff(evidence) if self.source == "diff" else self._writes(evidence)
        heavy(len(changed))
        parts = [None if _matching([wanted], changed) else f"{wanted} is unchanged" for wanted in self.must_change]
        for forbidden in self.must_not_change:
            hits = _matching([forbidden], changed)
            parts.append(f"{listed(hits)} must not change" if hits else None)
        if self.may_change is not None:
            strays = sorted(set(changed).difference(_matching(self.must_change + self.may_change, changed)))
            parts.append(f"{listed(strays)} may not change" if strays else None)
        return Verdict.of_parts(f"changed files ({len(changed)})", parts)

    def _diff(self, evidence: Evidence) -> list[str]:
        for pattern in self.must_change + self.must_not_change:
            if name := next(filter(evidence.workspace.ignored, Glob(pattern).parts), None):
                remedy = f"add `!{name}` to `sandbox.ignore_patterns`"
                raise CannotGrade(f"the diff leaves out `{pattern}`; {remedy}")
        return [change.path for change in evidence.changes]

    def _writes(self, evidence: Evidence) -> list[str]:
        root = str(evidence.agent_cwd)
        calls = (call for call in evidence.calls() if self.source == "attempts" or call.result_status == "success")
        return sorted({posixpath.relpath(posixpath.join(root, p), root) for call in calls for p in written_paths(call)})


def _matching(patterns: Iterable[str], paths: Iterable[str]) -> list[str]:
    globs = [Glob(pattern) for pattern in patterns]
    return [path for path in paths if any(glob.covers(path) for glob in globs)]
