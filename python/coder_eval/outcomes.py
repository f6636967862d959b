"""The one table of outcomes: what each ending of the agent, and each kind of fault, means for a trial."""

import math
from collections.abc import Sequence

from attrs import frozen

from coder_eval.errors import Fault
from coder_eval.records import STALLED, CriterionResult, Ending, Iteration, Status, TrialResult

RUN_LIMIT_EXCEEDED = "run_limit_exceeded"


@frozen(kw_only=True)
class EndingPolicy:
    """What one ending of the agent means. By default its work is graded as it stands, and it gets no more prompts."""

    failure: Status = Status.FAILURE
    """The trial's status unless it passes."""
    can_pass: bool = True
    """If not, the trial fails whatever the agent had achieved."""
    must_show_work: bool = False
    """The agent did not choose to stop, so it gets no credit for a task that doing nothing passes."""
    dialog_stop: str | None = "agent_stopped"
    """The `stop_reason` of a simulated dialog, or None if steps and dialogs go on."""


ENDINGS = {
    Ending.COMPLETED: EndingPolicy(dialog_stop=None),
    Ending.QUESTION: EndingPolicy(dialog_stop=None),
    Ending.EARLY_STOP: EndingPolicy(),
    Ending.REFUSAL: EndingPolicy(),
    Ending.CONTEXT_OVERFLOW: EndingPolicy(must_show_work=True),
    Ending.OUTPUT_LIMIT: EndingPolicy(must_show_work=True),
    Ending.OUT_OF_MEMORY: EndingPolicy(must_show_work=True),
    Ending.CRASH: EndingPolicy(must_show_work=True),
    Ending.MAX_TURNS: EndingPolicy(failure=Status.MAX_TURNS_EXHAUSTED, dialog_stop="agent_max_turns"),
    Ending.MAX_TOOL_CALLS: EndingPolicy(failure=Status.TOOL_CALLS_EXHAUSTED, dialog_stop=RUN_LIMIT_EXCEEDED),
    Ending.TOKEN_BUDGET: EndingPolicy(
        failure=Status.TOKEN_BUDGET_EXCEEDED, can_pass=False, dialog_stop=RUN_LIMIT_EXCEEDED
    ),
    Ending.COST_BUDGET: EndingPolicy(
        failure=Status.COST_BUDGET_EXCEEDED, can_pass=False, dialog_stop=RUN_LIMIT_EXCEEDED
    ),
    Ending.DISK_LIMIT: EndingPolicy(can_pass=False, dialog_stop=RUN_LIMIT_EXCEEDED),
    Ending.TIMEOUT: EndingPolicy(failure=Status.TIMEOUT, can_pass=False, dialog_stop=RUN_LIMIT_EXCEEDED),
    # These two always come with a fault, whose policy decides.
    Ending.STALL: EndingPolicy(failure=Status.ERROR, can_pass=False, dialog_stop="error"),
    Ending.ERROR: EndingPolicy(failure=Status.ERROR, can_pass=False, dialog_stop="error"),
}

HARBOR_ENDINGS = ENDINGS | {
    Ending.REFUSAL: EndingPolicy(dialog_stop=None),
    Ending.CONTEXT_OVERFLOW: EndingPolicy(must_show_work=True, dialog_stop=None),
    Ending.OUTPUT_LIMIT: EndingPolicy(must_show_work=True, dialog_stop=None),
    Ending.OUT_OF_MEMORY: EndingPolicy(must_show_work=True, dialog_stop=None),
    Ending.CRASH: EndingPolicy(must_show_work=True, dialog_stop=None),
    Ending.TIMEOUT: EndingPolicy(failure=Status.TIMEOUT, dialog_stop=None),
}
"""For a task with a Harbor verifier. Harbor runs the tests after each of these, and goes on to the next step."""


@frozen(kw_only=True)
class FaultPolicy:
    """How a run treats one category of `Fault`."""

    status: Status = Status.ERROR
    from_provider: bool = False
    """The model's provider caused it, so several in a row stop that model's queue."""
    retry_delays: tuple[float, ...] = ()
    """The seconds before each further try, for a fault that is marked as retryable."""
    may_be_agents: bool = False
    """Once an agent has started, it may have caused this itself. A rerun then leaves it in the lower bound."""


AGENT_API_ERROR = "agent_api_error"
AGENT_AUTH_ERROR = "agent_auth_error"
AGENT_BILLING_ERROR = "agent_billing_error"
AGENT_CRASH = "agent_crash"
AGENT_QUESTION = "agent_question"
AGENT_RATE_LIMIT = "agent_rate_limit"

_POLICIES = {
    AGENT_API_ERROR: FaultPolicy(from_provider=True, retry_delays=(1.0, 4.0)),
    AGENT_AUTH_ERROR: FaultPolicy(from_provider=True),
    AGENT_BILLING_ERROR: FaultPolicy(from_provider=True),
    AGENT_RATE_LIMIT: FaultPolicy(from_provider=True, retry_delays=(2.0, 6.0, 18.0)),
    AGENT_CRASH: FaultPolicy(retry_delays=(0.25, 1.0), may_be_agents=True),
    STALLED: FaultPolicy(),
    "agent_config_error": FaultPolicy(),
    "agent_invalid_output": FaultPolicy(),
    AGENT_QUESTION: FaultPolicy(may_be_agents=True),
    "replay_diverged": FaultPolicy(),
    "judge_api_error": FaultPolicy(from_provider=True),
    "simulator_error": FaultPolicy(from_provider=True),
    "criterion_check_error": FaultPolicy(),
    "task_invalid": FaultPolicy(),
    "git_clone_error": FaultPolicy(retry_delays=(1.0, 4.0)),
    "package_install_error": FaultPolicy(retry_delays=(1.0, 4.0)),
    "sandbox_setup_error": FaultPolicy(retry_delays=(1.0, 4.0), may_be_agents=True),
    "sandbox_command_error": FaultPolicy(may_be_agents=True),
    "unknown": FaultPolicy(may_be_agents=True),
    "image_build_error": FaultPolicy(status=Status.BUILD_FAILED),
    # Only results of format version 1 have these two.
    "out_of_memory": FaultPolicy(may_be_agents=True),
    "disk_full": FaultPolicy(may_be_agents=True),
}

_ENDINGS_BY_CATEGORY = {AGENT_CRASH: Ending.CRASH, STALLED: Ending.STALL}


def policy_for(category: str | None) -> FaultPolicy:
    """A plugin may raise a category of its own, which gets the plain policy."""
    return _POLICIES.get(category or "", FaultPolicy())


def weighted_score(results: Sequence[CriterionResult]) -> float | None:
    """The weighted mean of the results that were evaluated in the ordinary way. None if they have no weight."""
    evaluated = [result for result in results if result.evaluation_status == "evaluated"]
    total_weight = math.fsum(result.weight for result in evaluated)
    if not total_weight:
        return None
    return math.fsum(result.weight * (result.score or 0.0) for result in evaluated) / total_weight


def ending_of(fault: Fault) -> Ending:
    """The ending of a turn that this fault cut short."""
    return _ENDINGS_BY_CATEGORY.get(fault.category, Ending.ERROR)


def fault_in(turn: Iteration, *, excludes_question: bool) -> Fault | None:
    """What, if anything, leaves a trial unscored after this turn."""
    if turn.error_category:
        return Fault(turn.error_category, turn.crash_reason or "the agent failed")
    if turn.ending is Ending.QUESTION and excludes_question:
        return Fault(AGENT_QUESTION, f"the agent asked, and the task has `may_ask: exclude`: {turn.question}")
    return None


def is_excluded(result: TrialResult) -> bool:
    """Whether `may_ask: exclude` left the trial unscored. The agent did finish, so a resume keeps the result."""
    if result.format_version == 1 or result.error_details is None:
        return False  # Version 1 made an error of any question that was not expected.
    return result.error_details.error_category == AGENT_QUESTION


def stays_in_lower_bound(ending: Ending | None, error_category: str | None, crashed_earlier: bool) -> bool:
    """Whether a trial that replaces this one must count as a failure in the lower bound, even if it passes."""
    if crashed_earlier:
        return True
    return ending is not None and policy_for(error_category).may_be_agents
