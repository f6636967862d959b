"""A task: what a task file holds, and what a trial runs once every layer is merged into it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from coder_eval.criteria import AnyCriterion
from coder_eval.criteria.base import Criterion
from coder_eval.harnesses import AnyAgent
from coder_eval.spec.base import InputPath, Spec, WorkspacePath
from coder_eval.spec.docker import Setup
from coder_eval.spec.judging import CheckerContext
from coder_eval.spec.limits import RunLimits
from coder_eval.spec.network import Network
from coder_eval.spec.reward import Reward
from coder_eval.spec.sandbox import Sandbox

CLEANED_UP = ("node_modules", ".npm-prefix")
CLEAN_UP = f"rm -rf {' '.join(CLEANED_UP)}"
"""The built-in experiment's `post_run`."""


class Reference(Spec):
    """The solution, which only graders and the `oracle` agent see."""

    directory: InputPath | None = Field(
        None, description="A folder whose files solve the task when copied into the workspace."
    )
    file: InputPath | None = Field(None, description="A solution that is a single file.")
    code: str | None = Field(None, description="A solution that is a single file, written inline.")
    script: WorkspacePath | None = Field(
        None,
        description="A script in `directory` that solves the task. `oracle` runs it instead of copying the folder.",
    )

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(form is not None for form in (self.directory, self.file, self.code)) != 1:
            raise ValueError("a reference has exactly one form; write one of `directory`, `file` and `code`")
        if self.script and not self.directory:
            raise ValueError("`script` is a file in the reference's folder; add `directory`")
        return self


class PreRun(Spec):
    """A command that runs in the workspace before the agent.

    It runs outside the sandbox, with all your environment variables.
    """

    command: str = Field(description="The command, which runs under `sh -c`.")
    timeout: int = Field(30, ge=1, le=300, description="The time limit, in seconds.")
    fail_on_error: bool = Field(True, description="A failure ends the trial as `ERROR`.")


class PostRun(Spec):
    """A command that runs in the sandbox after grading, even after an error. It never changes the result."""

    command: str = Field(description="The command, which runs under `sh -c`.")
    timeout: int = Field(30, ge=1, le=300, description="The time limit, in seconds.")
    host: bool = Field(False, description="Run outside the sandbox, with all your environment variables.")

    @property
    def is_clean_up(self) -> bool:
        """Most tasks have only this one, which reads no file of the project and usually has nothing to remove."""
        return self.command == CLEAN_UP


class Step(Spec):
    """One prompt of a scripted conversation."""

    prompt: str = Field(min_length=1, description="What the user says.")
    success_criteria: tuple[AnyCriterion, ...] = Field(
        (), description="Criteria that are graded right after the agent's reply."
    )
    new_conversation: bool = Field(False, description="Start a new conversation, in the same workspace.")
    timeout: int | None = Field(
        None, ge=1, description="The time limit for this prompt, in seconds. `turn_timeout` still applies."
    )
    min_score: float | None = Field(None, description="Later steps are skipped if this step's mean score is lower.")
    min_reward: dict[str, float] = Field(
        {}, description="Later steps are skipped if any of these rewards is lower or missing."
    )
    user: str | None = Field(
        None, description="The container user that the agent runs as. The default is `sandbox.docker.user`."
    )
    solution: WorkspacePath | None = Field(None, description="A script in `reference.directory` that `oracle` runs.")
    setup: tuple[Setup, ...] = Field((), description="What to do in the container before this prompt.")
    network: Network | None = Field(None, description="In a container, the agent's network for this prompt alone.")


class Simulation(Spec):
    """A model that plays the user."""

    enabled: bool = Field(False, description="Turns the dialog on.")
    persona: str = Field(pattern=r"\S", description="Who the user is.")
    goal: str = Field(pattern=r"\S", description="What the user wants.")
    constraints: tuple[str, ...] = Field((), description="Rules that the user follows.")
    model: str = Field("anthropic.claude-sonnet-4-6", description="The model that plays the user.")
    max_turns: int = Field(8, ge=1, le=100, description="The most exchanges between the user and the agent.")
    stop_token: str = Field("<<<END>>>", min_length=1, description="Ends the dialog when the user says it.")
    check_criteria: Literal["end_of_dialog", "every_turn", "both"] = Field(
        "end_of_dialog", description="When to grade."
    )
    stop_on_criteria_pass: bool = Field(False, description="End as soon as the criteria pass.")
    max_total_tokens: int | None = Field(
        None, gt=0, description="The most uncached input and output tokens, for the agent and the user together."
    )
    n_trials: int = Field(1, ge=1, le=100, description="Repeats of this task, unless `--repeats` is given.")

    @model_validator(mode="after")
    def _grades_in_time(self) -> Self:
        if self.stop_on_criteria_pass and self.check_criteria == "end_of_dialog":
            raise ValueError(
                "`stop_on_criteria_pass` needs grading during the dialog; set `check_criteria: every_turn`"
            )
        return self


class Task(Spec):
    """One job for an agent, and how to grade it."""

    task_id: str = Field(description="Unique in a run. It names a folder.")
    description: str = Field(description="Shown in reports and to the simulated user, never to the agent.")
    tags: tuple[str, ...] = Field(
        (), description="Labels for selecting and grouping tasks, each as `kebab-case` or `key:value`."
    )
    initial_prompt: str | None = Field(None, description="The first thing that the agent is told.")
    steps: tuple[Step, ...] = Field(
        (), description="Prompts that are sent in one conversation, after any `initial_prompt`."
    )
    may_ask: bool | Literal["exclude"] = Field(
        False,
        description=(
            "For an agent that ends by asking a question: `true` stops triage from flagging it, and `exclude` "
            "leaves the trial unscored."
        ),
    )
    success_criteria: tuple[AnyCriterion, ...] = Field(
        description="The checks on the agent's finished work, run in this order."
    )
    agent: AnyAgent = Field(description="The agent that does the work.")
    run_limits: RunLimits = Field(RunLimits(), description="Limits on the agent's time, turns and spend.")
    sandbox: Sandbox = Field(Sandbox(), description="The agent's starting files, and what it may access.")
    reference: Reference | None = Field(None, description="A correct solution, which is hidden from the agent.")
    pre_run: tuple[PreRun, ...] = Field((), description="Commands that run before the agent.")
    post_run: tuple[PostRun, ...] = Field((), description="Commands that run after grading.")
    simulation: Simulation | None = Field(None, description="A model that plays the user.")
    expected_commands: int | None = Field(
        None, ge=1, description="The expected number of tool calls, used only for the reported `commands_efficiency`."
    )
    checker_context: CheckerContext | None = Field(None, description="Where judges send their requests.")
    reward: Reward | None = Field(None, description="How a Harbor verifier's rewards are scored.")
    suite_id: str | None = Field(None, description="Set by dataset expansion.")
    row_id: str | None = Field(None, description="Set by dataset expansion.")

    @property
    def step_criteria(self) -> tuple[Criterion, ...]:
        return tuple(criterion for step in self.steps for criterion in step.success_criteria)

    @property
    def all_criteria(self) -> tuple[Criterion, ...]:
        """In the order of a trial's results."""
        return self.step_criteria + self.success_criteria

    @property
    def verifiers(self) -> list[Criterion]:
        return [criterion for criterion in self.all_criteria if criterion.gives_rewards]

    @property
    def combines_rewards(self) -> bool:
        """Whether its verifiers pass or fail together, by one reward for the whole trial."""
        return self.reward is not None and self.reward.steps is not None

    @property
    def is_simulated(self) -> bool:
        return self.simulation is not None and self.simulation.enabled

    @property
    def steering_criteria(self) -> tuple[Criterion, ...]:
        """Those that decide whether the agent gets another prompt."""
        if self.simulation and self.is_simulated and self.simulation.stop_on_criteria_pass:
            return self.success_criteria
        return self.step_criteria

    @property
    def grades_on_host(self) -> bool:
        """Whether a criterion or a `post_run` command is marked `host: true`."""
        commands = (*self.all_criteria, *self.post_run)
        return any(vars(command).get("host") for command in commands)

    @property
    def runs_on_host(self) -> bool:
        """Whether any of its commands is unconfined, and has the whole environment."""
        return bool(self.pre_run) or self.grades_on_host
