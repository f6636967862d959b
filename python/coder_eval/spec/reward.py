"""`reward`: how the rewards of a Harbor verifier become a score and a verdict."""

from typing import Literal, Self

from pydantic import Field, model_validator

from coder_eval.spec.base import Spec


class Reward(Spec):
    """Settings for every `harbor_verifier` of a task. They override the criterion's own."""

    key: str | None = Field(None, min_length=1, description="The name of the reward to score.")
    out_of: float | None = Field(None, gt=0, allow_inf_nan=False, description="The reward that earns a score of 1.")
    pass_mark: float | None = Field(None, gt=0, description="The lowest reward that passes. By default, `out_of`.")
    steps: Literal["mean", "final"] | None = Field(
        None,
        description=(
            "Decide by the mean of the steps that ran, or by the last of them. By default every step must pass."
        ),
    )

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if self.pass_mark and self.pass_mark > (self.out_of or 1):
            raise ValueError("`pass_mark` is above the reward that scores 1; lower it, or raise `out_of`")
        return self
