"""The `classification_match` criterion."""

from pydantic import Field

from coder_eval.criteria.base import Evidence, Inspection, Verdict, from_row
from coder_eval.criteria.workspace import Missing, Unreadable
from coder_eval.spec.base import WorkspacePath

NONE = "(none)"
OTHER = "(other)"


class ClassificationMatch(Inspection):
    """Passes when a file holds the expected label.

    A missing answer counts as `(none)`, and an invalid one as `(other)`.
    """

    classifies = True

    path: WorkspacePath = Field(description="The file that holds the agent's label and nothing else.")
    expected_label: str = Field(description="The right answer.")
    allowed_labels: tuple[str, ...] = Field(min_length=1, description="Every valid answer.")
    case_sensitive: bool = Field(False, description="Whether case matters.")

    def _normalised(self, label: str) -> str:
        label = label.strip()
        return label if self.case_sensitive else label.casefold()

    def _allowed_label(self, text: str) -> str | None:
        """The label that the text stands for, as `allowed_labels` spells it."""
        wanted = self._normalised(text)
        for label in reversed(self.allowed_labels):
            if self._normalised(label) == wanted:
                return label
        return None

    @property
    def _expected(self) -> str:
        return self._allowed_label(self.expected_label) or self.expected_label.strip()

    def contradiction(self) -> str | None:
        if from_row(self.expected_label) or any(map(from_row, self.allowed_labels)):
            return None
        if self._expected in (*self.allowed_labels, NONE, OTHER):
            return None
        return f"the expected label {self.expected_label!r} is not in `allowed_labels`; add it"

    def inspect(self, evidence: Evidence) -> Verdict:
        error = None
        try:
            observed = self._observed_label(evidence)
        except Unreadable as unreadable:
            observed = OTHER
            error = str(unreadable)
        return Verdict(
            score=float(observed == self._expected and not error),
            details=f"observed {observed}; expected {self._expected}",
            error=error,
            observed_label=observed,
            expected_label=self._expected,
        )

    def _observed_label(self, evidence: Evidence) -> str:
        try:
            text = evidence.workspace.read_text(self.path)
        except Missing:
            return NONE
        if not text.strip():
            return NONE
        return self._allowed_label(text) or OTHER
