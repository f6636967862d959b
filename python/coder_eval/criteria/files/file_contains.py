"""`file_contains`."""

from pydantic import Field

from coder_eval.criteria.base import Evidence, Inspection, Verdict
from coder_eval.spec.base import WorkspacePath


class FileContains(Inspection):
    """Passes when a file has every wanted string and no forbidden one."""

    default_threshold = 1.0

    path: WorkspacePath = Field(description="A path, or a glob that matches one file, relative to the workspace.")
    includes: tuple[str, ...] = Field(description="Strings that must appear. Case matters.")
    excludes: tuple[str, ...] | None = Field(None, description="Strings that must not appear.")

    def contradiction(self) -> str | None:
        if self.threshold < 1:
            return None
        if any("\r" in wanted for wanted in self.includes):
            return "line endings are read as `\\n`; remove the `\\r` from `includes`"
        clashes = self._clashes()
        return clashes[0] if clashes and len(clashes) == len(self.excludes or ()) else None

    def warnings(self) -> list[str]:
        # While its other `excludes` still tell work apart, its score means something, so it loads.
        return [f"this criterion can never score 1: {clash}" for clash in self._clashes()] or super().warnings()

    def _clashes(self) -> list[str]:
        return [
            f"any file that satisfies `includes` holds {forbidden!r}; remove it from `excludes`"
            for forbidden in self.excludes or ()
            if any(forbidden in wanted for wanted in ("", *self.includes))
        ]

    def complaints(self, text: str) -> list[list[str | None]]:
        return [
            [None if wanted in text else f"lacks {wanted!r}" for wanted in self.includes],
            [f"has the forbidden {forbidden!r}" if forbidden in text else None for forbidden in self.excludes or ()],
        ]

    def inspect(self, evidence: Evidence) -> Verdict:
        return Verdict.of_parts(self.path, *self.complaints(evidence.workspace.read_text(self.path, "utf-8")))
