"""What a runner says of one test, whatever its format."""

import re
from typing import Literal

from attrs import define

Outcome = Literal["passed", "failed", "skipped", "expected_failure", "broken"]
"""`broken` describes not a test, but a file or package whose tests could not be built, loaded or finished."""

MOST_TESTS = 1_000_000
_OUTPUT_CHARS = 4000
_COLOURS = re.compile(r"(\x1b|#x1B)?\[[0-9;]{1,12}m")
"""In XML, pytest spells the escape character out."""


@define
class ReportedTest:
    name: str
    """The full name, with the test's class and module."""
    outcome: Outcome = "passed"
    output: str = ""
    in_source: bool = False
    """The test is in a source file, so it may be the agent's own."""

    def add_output(self, text: str) -> None:
        """Keeps the start of a long output, which has the cause, and its end."""
        self.output += _COLOURS.sub("", text)
        if len(self.output) > _OUTPUT_CHARS:
            # Whole lines are kept, since half of a credential would not be recognised.
            half = _OUTPUT_CHARS // 2
            head = self.output[:half].rpartition("\n")[0]
            tail = self.output[-half:].partition("\n")[2]
            self.output = f"{head}\n[…]\n{tail}"
