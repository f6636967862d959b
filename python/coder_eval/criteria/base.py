"""What a criterion is: a frozen spec with a check, the evidence that it is given, and the verdict that it returns."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

from attrs import Factory, frozen
from pydantic import Field, model_validator

from coder_eval.criteria.task_files import ProjectCopy
from coder_eval.criteria.workspace import Workspace, is_glob
from coder_eval.errors import Fault
from coder_eval.providers.context import Providers
from coder_eval.redaction import redact
from coder_eval.sandboxes.base import Box, Site
from coder_eval.sandboxes.workspace.ignore import ignore_rules
from coder_eval.spec.base import Spec
from coder_eval.spec.judging import CheckerContext
from coder_eval.spec.sandbox import Sandbox
from coder_eval.text import listed
from coder_eval.variables import names_in, split_leading

if TYPE_CHECKING:
    from coder_eval.harnesses.base import Agent
    from coder_eval.harnesses.mcp import McpMock
    from coder_eval.records import CriterionResult, FileChange, IgnoredChange, Iteration, Part, ToolCall, Usage

_METRICS = ("count", "mean", "median", "std", "min", "max", "completion_rate")
_LABEL_METRICS = (
    "accuracy",
    "macro_f1",
    "weighted_f1",
    "micro_f1",
    "precision.<label>",
    "recall.<label>",
    "f1.<label>",
)
_OPTIONAL_REFERENCE = re.compile(r"\$\{REFERENCE_DIR:?[-+]")


class CannotGrade(Fault):
    """The criterion cannot tell how good the work is, so the trial is unscored."""

    def __init__(self, message: str) -> None:
        super().__init__("criterion_check_error", message)


Control = Literal["start", "reference"]
"""Work whose right score is known: the starting workspace after `pre_run`, or that with the reference applied."""


class Controls(Protocol):
    async def verdict(self, criterion: "Criterion", control: Control, *, fresh: bool = False) -> "Verdict | None":
        """The criterion's verdict on that work. It is found once for a task, and takes none of the trial's time.

        It is None for the reference of a task without one, and for a task whose `pre_run` leaves a
        server running. Raises `Fault` if the work cannot be prepared or graded, as in an outage.

        A `fresh` verdict is found anew, to learn whether something outside is failing now. It shares the trial's
        servers, so ask for one only after the criterion has failed.
        """


class CannotShowWork(CannotGrade):
    """A judge cannot be shown the work. The agent can cause that, so another criterion's failure still counts."""


@frozen(kw_only=True)
class Evidence:
    """What the agent left, and the means to examine it."""

    box: Box
    agent_cwd: Path
    """The workspace's path as the agent saw it, which is how its tool calls name files."""
    sandbox: Sandbox
    iterations: Sequence["Iteration"]
    changes: Sequence["FileChange"]
    project: Path
    task_dir: Path
    reference: Path | None
    """The reference solution. It is always a folder, also for `reference.file` and `reference.code`."""
    agent_ignore_patterns: tuple[str, ...]
    checker_context: CheckerContext | None
    providers: Providers
    log_dir: Path
    open_box: Callable[[Sandbox, Site], AbstractAsyncContextManager[Box]]
    harness_version: Callable[[str], str | None]
    spent: Callable[["Usage"], None]
    """It is called for every request of a judge, abandoned ones too."""
    diff: Path | None = None
    """The file that holds `changes` in git's format, without credentials. It is absent if nothing changed."""
    ignored_changes: Sequence["IgnoredChange"] = ()
    """What changed among the ignored files, which `changes` leaves out."""
    task_files: Path | None = None
    """A copy of the project that holds only what this task's graders may read. `task_dir` is inside it."""
    reference_places: tuple[Path, ...] = ()
    """Where the reference also lies among the files that graders may read."""
    earlier_verdicts: Mapping[str, "CriterionResult"] = Factory(dict)
    """The judges' results from the last grading of this work, by `judge_fingerprint`."""
    mcp_mocks: "Mapping[str, McpMock]" = Factory(dict)
    """The mocks that the agent had, by their servers' names."""
    step: int | None = None
    """The index of the step that is graded, or None at the task's end."""
    read_only: bool = False
    """The trial has already failed, and no command may change its workspace."""
    controls: Controls | None = None
    """None while a control itself is graded."""

    @property
    def workspace(self) -> Workspace:
        """The safe way to read the agent's files."""
        return Workspace(self.box.workspace, rules=ignore_rules(self.sandbox.ignore_patterns), seen_as=self.agent_cwd)

    def locate(self, path: str) -> tuple[Workspace, str]:
        """A reader for a path that the author wrote, and the path within that reader.

        The path is relative to the workspace, unless it starts with `$TASK_DIR` or `$REFERENCE_DIR`.
        """
        variable, rest = split_leading(path)
        if variable == "TASK_DIR":
            root = self.task_dir
        elif variable == "REFERENCE_DIR":
            if self.reference is None:
                raise CannotGrade(f"{path} needs the task to have a `reference`")
            root = self.reference
        else:
            return self.workspace, path

        real = (root / rest).resolve()  # The author's links are trusted.
        if real.exists():
            return Workspace(real.parent), real.name
        if is_glob(rest) and any(Workspace(root).glob(rest)):
            return Workspace(root), rest
        if variable == "TASK_DIR" and self.task_files:
            files = ProjectCopy(self.task_files, self.project, self.task_dir, self.reference)
            original = files.left_out(root / rest)
            if original:
                raise CannotGrade(files.advice(original))
        raise CannotGrade(f"{path} does not exist")

    def read_text(self, path: str) -> str:
        folder, rest = self.locate(path)
        return folder.read_text(rest)

    def calls(self) -> Iterator["ToolCall"]:
        """Every tool call of every turn, sub-agents' too."""
        for iteration in self.iterations:
            yield from iteration.commands

    def redact(self, text: str) -> str:
        """The text without credentials. Call it before cutting a text, since half of a key is not recognised."""
        # A file's name need not be UTF-8, but a record must be.
        valid = text.encode(errors="replace").decode()
        return redact(valid, self.providers.secrets)


@frozen(kw_only=True)
class Trouble:
    """A reason to think that a check failed because the checker is broken, and not the work."""

    key: str
    """Identifies the trouble, so that it is recognised on a control. Empty if only the probe can tell."""
    message: str
    may_be_work: bool = False
    """Missing or wrong work would look the same, so only the reference can show that the checker is broken."""
    is_certain: bool = False
    """The agent cannot have caused it, unless the reference passes."""
    probe: str | None = None
    """A shell command that succeeds if the checker is broken in this way."""

    @property
    def digest(self) -> str:
        """What a control's verdict holds in place of the key."""
        return hashlib.sha256(self.key.encode(errors="replace")).hexdigest()[:24]


@frozen(kw_only=True)
class Verdict:
    score: float
    details: str | None = None
    error: str | None = None
    """Why the work could not be looked at, when that is the agent's doing."""
    inconclusive: bool = False
    """The checker hung or crashed. The score is 0, unless the same happens on the task's controls."""
    trouble: Trouble | None = None
    """More exactly what went wrong with the checker."""
    observed_label: str | None = None
    expected_label: str | None = None
    findings: tuple[str, ...] = ()
    parts: tuple["Part", ...] = ()
    touched: tuple[str, ...] = ()
    suspect: tuple[str, ...] = ()
    rewards: Mapping[str, float] | None = None
    usage: "Usage | None" = None
    transcript: Mapping[str, Any] | None = None

    @staticmethod
    def of_parts(subject: str, *groups: Sequence[str | None]) -> "Verdict":
        """Scores groups of required parts, where a part is a complaint or None. Each group weighs the same."""
        shares = []
        complaints = []
        for group in groups:
            if group:
                shares.append(group.count(None) / len(group))
                complaints += [part for part in group if part]
        score = sum(shares) / len(shares) if shares else 1.0
        summary = listed(complaints, separator="; ") or "as required"
        return Verdict(score=score, details=f"{subject}: {summary}")


class Criterion(Spec):
    """The keys that every criterion shares."""

    judge: ClassVar[bool] = False
    """It asks a model, so it runs after the other criteria, together with the other judges."""
    needs_agent: ClassVar[bool] = False
    """It reads tool calls, so it means nothing under `none` or `oracle`."""
    runs_commands: ClassVar[bool] = False
    """It runs a program that is told `TASK_DIR`, and that can read the task's files."""
    needs_starting_state: ClassVar[bool] = False
    """It reads `Box.start`."""
    regradable: ClassVar[bool] = True
    """The kept workspace and the trial's record are all that it looks at."""
    gives_rewards: ClassVar[bool] = False
    """It is a Harbor verifier, so its task follows Harbor's rules on timeouts and leftover processes."""
    classifies: ClassVar[bool] = False
    """Its verdicts have labels."""
    vetoes: ClassVar[bool] = False
    """If it fails, every criterion scores 0, and no judge is asked."""
    default_threshold: ClassVar[float] = 0.9
    """It is 1 for a kind that is made of required parts."""

    type: str = Field(description="The kind of check.")
    description: str = Field(description="Shown in reports.")
    weight: float = Field(
        1.0,
        ge=0,
        allow_inf_nan=False,
        description="Its share of the weighted score. With 0, it is reported but cannot fail the trial.",
    )
    pass_threshold: float | None = Field(
        None,
        ge=0,
        le=1,
        description=(
            "The lowest score that passes. The default is 1 for most types that list requirements, 0.7 for "
            "`llm_judge` and `agent_judge`, and otherwise 0.9."
        ),
    )
    suite_thresholds: dict[str, float] | None = Field(
        None, description="The minimum for each metric over a dataset's rows."
    )

    @model_validator(mode="after")
    def _can_pass(self) -> Self:
        if self.weight == 0 and (self.armed or self.suite_thresholds):
            raise ValueError("a weight of 0 does not count; raise it, or remove `stop_early` and `suite_thresholds`")
        for metric, lowest in (self.suite_thresholds or {}).items():
            self._check_suite_threshold(metric, lowest)
        if self.threshold > 0:
            reason = self.contradiction()
            if reason:
                raise ValueError(f"this criterion can never pass: {reason}")
        return self

    def _check_suite_threshold(self, metric: str, lowest: float) -> None:
        known: tuple[str, ...] = _METRICS
        if self.classifies:
            known += _LABEL_METRICS
        if re.sub(r"\..+", ".<label>", metric) not in known:
            raise ValueError(f"`{self.type}` has no suite metric `{metric}`; choose from {', '.join(known)}")
        if metric != "count" and not lowest <= 1:
            raise ValueError(f"the suite metric `{metric}` can never reach {lowest:g}; write a share from 0 to 1")

    @property
    def threshold(self) -> float:
        """`pass_threshold`, or this kind's default."""
        if self.pass_threshold is None:
            return self.default_threshold
        return self.pass_threshold

    @property
    def active(self) -> bool:
        """A criterion that is switched off is not active, and is never evaluated."""
        return True

    @property
    def gating(self) -> bool:
        """The trial fails if this criterion does."""
        return self.active and self.weight > 0

    @property
    def armed(self) -> bool:
        """It can stop the agent early."""
        return False

    @property
    def needed_skill(self) -> str | None:
        """A skill that the agent must have, or else this criterion cannot be met."""
        return None

    @property
    def needed_tool(self) -> str | None:
        """The canonical name of a tool that the agent must have, or else this criterion cannot be met."""
        return None

    @property
    def reads_only(self) -> bool:
        """It is free and leaves the workspace as it is, so it still runs after a crash."""
        return not self.judge

    @property
    def needs_reference(self) -> bool:
        """It uses `$REFERENCE_DIR`, and does not allow for a task without a reference."""
        text = "\n".join(self.scripts())
        return "REFERENCE_DIR" in text and "REFERENCE_DIR" in names_in(_OPTIONAL_REFERENCE.sub("", text))

    def scripts(self) -> tuple[str, ...]:
        """The author's texts that can name helper files under `$TASK_DIR`, for the plan to pin."""
        return ()

    def models(self, checker_context: CheckerContext | None) -> tuple[str, ...]:
        """The models that it asks through `providers.models`, as the task writes them."""
        return ()

    def agents(self) -> "tuple[Agent, ...]":
        """The agents that it runs."""
        return ()

    def sandboxes(self) -> tuple[Sandbox, ...]:
        """The sandboxes of its own that it opens."""
        return ()

    def contradiction(self) -> str | None:
        """Why no work could pass, with the way out."""
        return None

    def warnings(self) -> list[str]:
        """What the compiler should say, such as that it can never fail."""
        if self.threshold == 0 and self.gating and not self.suite_thresholds:
            return ["this criterion can never fail, as its threshold is 0; raise it, or set `weight: 0`"]
        return []

    def preflight(self, providers: Providers, checker_context: CheckerContext | None) -> None:
        """Raises `BadInput` if this machine lacks something that the check needs."""

    def judge_fingerprint(self, evidence: Evidence) -> str | None:
        """A digest of all that decides a judge's score, so that a regrade can keep it. It is called in a thread."""
        return None

    async def check(self, evidence: Evidence) -> Verdict:
        """Scores the agent's work. Raises `Fault` when it cannot tell."""
        raise TypeError(f"{type(self).__name__} defines no check")


class Inspection(Criterion):
    """A criterion that only reads the evidence."""

    def inspect(self, evidence: Evidence) -> Verdict:
        """Scores the agent's work. It is called once, in a worker thread. If it raises `Unreadable`, the score is 0."""
        raise TypeError(f"{type(self).__name__} defines no inspection")

    async def check(self, evidence: Evidence) -> Verdict:
        from anyio import to_thread  # Compiling has no use for it.

        return await to_thread.run_sync(self.inspect, evidence, abandon_on_cancel=True)


def from_row(value: object) -> bool:
    """Whether the value has a `${row.x}` that is not filled in yet, so that it cannot be validated."""
    return isinstance(value, str) and "${row." in value
