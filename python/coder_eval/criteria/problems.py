"""The two ways in which a check ends without a verdict: the agent's fault, and the grader's."""

from coder_eval.errors import Fault


class Unreadable(Exception):
    """The agent did not leave what the criterion needs, so it scores 0."""


class Missing(Unreadable):
    """Nothing is at the path."""


class CannotGrade(Fault):
    """The criterion cannot tell, so the trial is unscored."""

    def __init__(self, message: str) -> None:
        super().__init__("criterion_check_error", message)
