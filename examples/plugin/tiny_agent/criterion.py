from pydantic import Field

from coder_eval.spi import Evidence, Inspection, Verdict, WorkspacePath


class MaxLines(Inspection):
    """Passes when a file is short enough."""

    path: WorkspacePath = Field(description="The file.")
    limit: int = Field(ge=1, description="The most lines that it may have.")

    def inspect(self, evidence: Evidence) -> Verdict:
        lines = len(evidence.read_text(self.path).splitlines())
        return Verdict(score=float(lines <= self.limit), details=f"{self.path} has {lines} lines")
