"""What a criterion is: a frozen spec with a check."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import ClassVar

from attrs import frozen
from pydantic import Field

from coder_eval.providers.context import Providers
from coder_eval.records import FileChange, Iteration, Usage
from coder_eval.sandboxes.base import Box, Site
from coder_eval.spec.base import Spec
from coder_eval.spec.judging import CheckerContext
from coder_eval.spec.sandbox import Sandbox


@frozen(kw_only=True)
class Evidence:
    """What the agent left, and the means to examine it."""

    box: Box
    sandbox: Sandbox
    iterations: Sequence[Iteration]
    changes: Sequence[FileChange]
    task_dir: Path
    reference: Path | None
    """Always a folder, also for `reference.file` and `.code`."""
    agent_ignore_patterns: tuple[str, ...]
    checker_context: CheckerContext | None
    providers: Providers
    log_dir: Path
    open_box: Callable[[Sandbox, Site], AbstractAsyncContextManager[Box]]
    harness_version: Callable[[str], str | None]
    spent: Callable[[Usage], None]
    """Called for every judge request, abandoned ones too."""


@frozen(kw_only=True)
class Verdict:
    score: float
    details: str | None = None
    error: str | None = None


class Criterion(Spec):
    """The keys that every criterion shares."""

    judge: ClassVar[bool] = False
    needs_agent: ClassVar[bool] = False
    """It reads tool calls, so it means nothing under `none` or `oracle`."""

    type: str = Field(description="The kind of check.")
    description: str = Field(description="Shown in reports.")
    weight: float = Field(1.0, ge=0, allow_inf_nan=False, description="Its share of the score. 0 only informs.")
    pass_threshold: float | None = Field(None, ge=0, le=1, description="The lowest score that passes.")
    suite_thresholds: dict[str, float] | None = Field(None, description="Lowest metrics over a dataset's rows.")

    @property
    def threshold(self) -> float:
        """`pass_threshold`, or this kind's default."""
        return 0.9 if self.pass_threshold is None else self.pass_threshold

    @property
    def armed(self) -> bool:
        """It can stop the agent early."""
        return False

    @property
    def reads_only(self) -> bool:
        """It is free and leaves the workspace as it is, so it still runs after a crash."""
        return not self.judge

    @property
    def needs_reference(self) -> bool:
        return False

    def scripts(self) -> tuple[str, ...]:
        """Authored text that can name helper files under `$TASK_DIR`, for the plan to pin."""
        return ()

    def warnings(self) -> list[str]:
        """What the compiler should say, such as that it can never fail."""
        return []

    async def check(self, evidence: Evidence) -> Verdict:
        """Scores the agent's work. Raises `Fault` when it cannot tell."""
        raise TypeError(f"{type(self).__name__} defines no check")
