"""`gate`: what a run must show for CI to pass."""

from pydantic import Field

from coder_eval.spec.base import Spec


class Gate(Spec):
    """What a run must show for CI to pass."""

    min_pass_rate: float | None = Field(None, ge=0, le=1, description="The lowest pass rate of each variant.")
