"""`classification_match`."""

from pydantic import Field

from coder_eval.criteria.base import Evidence, Inspection, Verdict, from_row
from coder_eval.criteria.problems import Missing, Unreadable
from coder_eval.spec.base import WorkspacePath

NONE, OTHER = "(none)", "(other)"


class ClassificationMatch(Inspection):
    """Passes when a file holds the expected label. No answer is `(none)`, and one that is not allowed is `(other)`."""

    classifies = True

    path: WorkspacePath = Field(description="The file that holds the agent's label and nothing else.")
    expected_label: str = Field(description="The right answer.")
    allowed_labels: tuple[str, ...] = Field(min_length=1, description="Every valid answer.")
    case_sensitive: bool = Field(False, description="Whether case matters.")

    def _label(self, text: str) -> str | None:
        fold = str.strip if self.case_sensitive else lambda label: label.strip().casefold()
        return {fold(label): label for label in self.allowed_labels}.get(fold(text))

    @property
    def _expected(self) -> str:
        return self._label(self.expected_label) or self.expected_label.strip()

    def contradiction(self) -> str | None:
        waiting = any(map(from_row, (self.expected_label, *self.allowed_labels)))
        if waiting or self._expected in (*self.allowed_labels, NONE, OTHER):
            return None
        return f"the expected label {self.expected_label!r} is not in `allowed_labels`; add it"

    def inspect(self, evidence: Evidence) -> Verdict:
        error = None
        try:
            text = evidence.workspace.read_text(self.path)
            observed = (self._label(text) or OTHER) if text.strip() else NONE
        except Missing:
            observed = NONE
        except Unreadable as unreadable:
            observed, error = OTHER, str(unreadable)
        return Verdict(
            score=float(observed == self._expected and not error),
            details=f"observed {observed}; expected {self._expected}",
            error=error,
            observed_label=observed,
            expected_label=self._expected,
        )
