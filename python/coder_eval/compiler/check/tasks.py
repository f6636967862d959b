"""Checks a task's prompts and criteria against its other settings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from coder_eval.compiler.check.contracts import check_agent, check_feature, needs_docker, needs_writing
from coder_eval.compiler.check.problems import LocatedCriteria, Problem, problem_from_text, unfilled_placeholder
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.load.project import Project
from coder_eval.criteria.base import Criterion
from coder_eval.harnesses import STAND_INS
from coder_eval.harnesses.base import Agent, Feature
from coder_eval.spec.limits import RunLimits
from coder_eval.task import Simulation


def check_task(
    criteria: LocatedCriteria, written: Mapping[str, Any], graded: bool, project: Project
) -> Iterator[Problem]:
    """Finds what is wrong with a task under any variant. `written` is its file's mapping."""
    agent = written.get("agent")
    agentless = isinstance(agent, dict) and agent.get("type") == "none"
    prompt = written.get("initial_prompt") or ""
    if agentless and prompt:
        way_out = "remove the prompt, or choose a harness"
        yield Problem("invalid-value", ("initial_prompt",), "`type: none` reads no prompt", way_out)
    if "${row." in prompt and not written.get("dataset"):
        yield unfilled_placeholder(("initial_prompt",))

    if graded and not criteria:
        way_out = "add a criterion, or use `execute`, which does not grade"
        yield Problem("nothing-gates", ("success_criteria",), "the task has no criteria", way_out)
    elif not _can_fail(criteria):
        way_out = "add a criterion whose `weight` is above 0"
        yield Problem("nothing-gates", ("success_criteria",), "no criterion can fail this task", way_out, "warning")

    for path, criterion in criteria:
        yield from _check_criterion(criterion, path, written, agentless)
        for judge in criterion.agents():
            yield from check_agent(judge, project, (*path, "agent"))


def _can_fail(criteria: LocatedCriteria) -> bool:
    return any(criterion.gating for _, criterion in criteria)


def _check_criterion(
    criterion: Criterion, path: KeyPath, written: Mapping[str, Any], agentless: bool
) -> Iterator[Problem]:
    for warning in criterion.warnings():
        yield problem_from_text("weak-criterion", path, warning, "warning")
    if criterion.needs_reference and not written.get("reference"):
        message = "this criterion needs a reference, and the task has none"
        yield Problem("missing-key", path, message, "add `reference: {directory: …}` to the task")
    if criterion.suite_thresholds and not written.get("dataset"):
        message = "`suite_thresholds` needs a dataset"
        way_out = "add a `dataset`, or use `pass_threshold`"
        yield Problem("invalid-value", (*path, "suite_thresholds"), message, way_out)
    if agentless and criterion.needs_agent:
        message = f"`{criterion.type}` looks at an agent's work, and `type: none` runs no agent"
        yield Problem("never-passes", path, message, "remove the criterion, or choose a harness")


def outline_of(criteria: LocatedCriteria) -> list[tuple[str, bool]]:
    return [(criterion.type, criterion.armed) for _, criterion in criteria]


def check_cell(
    criteria: LocatedCriteria, written: Mapping[str, Any], specs: Mapping[str, Any], prompted: bool
) -> Iterator[Problem]:
    """Finds what is wrong with a task under one variant. `specs` has its merged blocks, by name.

    It reads no more of the criteria than `outline_of` gives, so rows with one outline need one check.
    """
    agent: Agent = specs["agent"]
    limits: RunLimits = specs["run_limits"]
    simulation: Simulation | None = specs.get("simulation")
    simulated = simulation is not None and simulation.enabled
    steps = written.get("steps") or ()
    prompt_count = len(steps)
    if prompted:
        prompt_count += 1

    if simulated:
        yield from _check_simulation(agent, steps)
    elif prompt_count > 1:
        yield from check_feature(agent, ("steps",), Feature.CONVERSATION)
    elif prompt_count == 0 and agent.type not in STAND_INS:
        way_out = "add `initial_prompt`, `initial_prompt_file` or `steps`"
        yield Problem("missing-key", (), "the task has no prompt", way_out)

    if agent.type == "oracle" and not written.get("reference"):
        message = "`oracle` applies the reference, and the task has none"
        yield Problem("missing-key", (), message, "add `reference`")

    has_no_container = specs["sandbox"].driver != "docker"
    for path, criterion in criteria:
        if criterion.armed and limits.stop_early is not False:
            yield from _check_early_stop(path, limits, simulated)
            break
    for path, criterion in criteria:
        if has_no_container and criterion.type == "harbor_verifier":
            yield needs_docker(path, "harbor_verifier")
    if steps:
        yield from _check_step_setups(steps, agent, has_no_container)


def _check_simulation(agent: Agent, steps: Sequence[Any]) -> Iterator[Problem]:
    path = ("simulation", "enabled")
    yield from check_feature(agent, path, Feature.CONVERSATION)
    if steps:
        message = "a task cannot have both scripted `steps` and a simulated user"
        yield Problem("invalid-value", path, message, "keep one of the two")


def _check_early_stop(criterion_path: KeyPath, limits: RunLimits, simulated: bool) -> Iterator[Problem]:
    if simulated:
        message = "a simulated dialog cannot stop early"
        way_out = "remove `stop_early`, or set `run_limits.stop_early: false`"
        yield Problem("invalid-value", (*criterion_path, "stop_early"), message, way_out)
    if not limits.stop_early_gate_threshold:
        message = "with a threshold of 0, any early stop would pass"
        yield Problem("invalid-value", ("run_limits", "stop_early_gate_threshold"), message, "raise it")


def _check_step_setups(steps: Sequence[Any], agent: Agent, has_no_container: bool) -> Iterator[Problem]:
    for index, step in enumerate(steps):
        if has_no_container and step.get("network"):
            yield needs_docker(("steps", index, "network"), "network")
        if has_no_container and step.get("user"):
            yield needs_docker(("steps", index, "user"), "user")
        if not step.get("setup"):
            continue
        path = ("steps", index, "setup")
        if has_no_container:
            yield needs_docker(path, "setup")
        elif agent.permission_mode == "plan":
            yield needs_writing(path)
