"""What a criterion found."""

from collections.abc import Mapping
from typing import Literal

from attrs import field, frozen

from coder_eval.records.usage import Usage


@frozen(kw_only=True)
class Part:
    """One of the things that a criterion checked, such as a test."""

    name: str
    passed: bool
    details: str | None = None
    kind: str | None = None
    """Its sort, in the criterion's own terms. A test is `fail_to_pass` or `pass_to_pass`."""


@frozen(kw_only=True)
class CriterionResult:
    criterion_type: str
    description: str
    score: float | None
    pass_threshold: float
    weight: float = 1.0
    gating: bool = True
    evaluation_status: Literal["evaluated", "evaluated_post_failure", "not_evaluated"] = "evaluated"
    details: str | None = None
    error: str | None = None
    step: int | None = None
    result_kind: Literal["basic", "classification", "judge"] = "basic"
    observed_label: str | None = None
    expected_label: str | None = None
    findings: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()
    touched: tuple[str, ...] = ()
    """The tests, and the test runner's files, that the agent changed."""
    suspect: tuple[str, ...] = ()
    """Signs that the agent's code tampers with the test runner or forges its report."""
    rewards: Mapping[str, float] | None = None
    """All that a Harbor verifier wrote, by name."""
    token_usage: Usage | None = None
    judge_fingerprint: str | None = None
    """A digest of all that a judge was shown and asked. A regrade that would ask the same keeps this verdict."""
    transcript_path: str | None = field(default=None)

    @transcript_path.validator
    def _stays_in_the_trials_folder(self, _: object, path: str | None) -> None:
        if path and (path.startswith("/") or ".." in path.split("/")):
            raise ValueError(f"the transcript {path} is outside the trial's folder")

    @property
    def passed(self) -> bool:
        return self.score is not None and self.score >= self.pass_threshold
