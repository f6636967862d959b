"""`file_check`."""

from pydantic import Field

from coder_eval.criteria.base import Evidence, Verdict
from coder_eval.criteria.files.file_contains import FileContains
from coder_eval.criteria.patterns import Pattern


class FileCheck(FileContains):
    """Passes when a file exists and satisfies every string and pattern."""

    includes: tuple[str, ...] = Field((), description="Strings that must appear. Case matters.")
    patterns: tuple[Pattern, ...] = Field((), description="Regular expressions that must match, or must not.")

    def contradiction(self) -> str | None:
        wanted = {(each.pattern, each.flags) for each in self.patterns if each.must_match}
        for each in self.patterns if self.threshold == 1 else ():
            if not each.must_match and (each.pattern, each.flags) in wanted:
                return f"`{each.pattern}` is both required and forbidden; remove one"
            if reason := each.contradiction():
                return reason
        return super().contradiction()

    def complaints(self, text: str) -> list[list[str | None]]:
        return [*super().complaints(text), [each.complaint(text) for each in self.patterns]]

    def inspect(self, evidence: Evidence) -> Verdict:
        if self.includes or self.excludes or self.patterns:
            return super().inspect(evidence)
        evidence.workspace.find(self.path)
        return Verdict(score=1.0, details=f"{self.path} exists")
