"""A task's prompts and criteria, against its other settings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from coder_eval.compiler.check.contracts import check_agent, needs_docker, needs_writing, unsupported
from coder_eval.compiler.check.problems import Placed, Problem, said, unfilled
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.load.project import Project
from coder_eval.harnesses import STAND_INS
from coder_eval.harnesses.base import Agent, Feature
from coder_eval.spec.limits import RunLimits
from coder_eval.task import Simulation


def check_task(criteria: Placed, written: Mapping[str, Any], graded: bool, project: Project) -> Iterator[Problem]:
    """What is wrong with a task under any variant. `written` is its file's mapping."""
    agentless = isinstance(written.get("agent"), dict) and written["agent"].get("type") == "none"
    prompt = written.get("initial_prompt") or ""
    if agentless and prompt:
        way_out = "remove the prompt, or choose a harness"
        yield Problem("invalid-value", ("initial_prompt",), "`type: none` reads no prompt", way_out)
    if "${row." in prompt and not written.get("dataset"):
        yield unfilled(("initial_prompt",))
    if graded and not criteria:
        way_out = "add a criterion, or use `execute`, which does not grade"
        yield Problem("nothing-gates", ("success_criteria",), "the task has no criteria", way_out)
    elif not any(criterion.gating for _, criterion in criteria):
        way_out = "add a criterion whose `weight` is above 0"
        yield Problem("nothing-gates", ("success_criteria",), "no criterion can fail this task", way_out, "warning")
    for path, criterion in criteria:
        for warning in criterion.warnings():
            yield said("weak-criterion", path, warning, "warning")
        if criterion.needs_reference and not written.get("reference"):
            way_out = "add `reference: {directory: …}` to the task"
            yield Problem("missing-key", path, "this criterion needs a reference, and the task has none", way_out)
        if criterion.suite_thresholds and not written.get("dataset"):
            way_out = "add a `dataset`, or use `pass_threshold`"
            yield Problem("invalid-value", (*path, "suite_thresholds"), "`suite_thresholds` needs a dataset", way_out)
        if criterion.needs_agent and agentless:
            message = f"`{criterion.type}` looks at an agent's work, and `type: none` runs no agent"
            yield Problem("never-passes", path, message, "remove the criterion, or choose a harness")
        for judge in criterion.agents():
            yield from check_agent(judge, project, (*path, "agent"))


def check_cell(
    criteria: Placed, written: Mapping[str, Any], specs: Mapping[str, Any], prompted: bool
) -> Iterator[Problem]:
    """What is wrong with a task under one variant."""
    agent: Agent = specs["agent"]
    limits: RunLimits = specs["run_limits"]
    simulation: Simulation | None = specs.get("simulation")
    steps = written.get("steps") or ()
    dialog = bool(simulation and simulation.enabled)
    if not (prompted or steps or dialog or agent.type in STAND_INS):
        way_out = "add `initial_prompt`, `initial_prompt_file` or `steps`"
        yield Problem("missing-key", (), "the task has no prompt", way_out)
    if dialog or len(steps) + prompted > 1:
        yield from unsupported(agent, ("simulation", "enabled") if dialog else ("steps",), Feature.CONVERSATION)
    if dialog and steps:
        message = "a task cannot have both scripted `steps` and a simulated user"
        yield Problem("invalid-value", ("simulation", "enabled"), message, "keep one of the two")
    if agent.type == "oracle" and not written.get("reference"):
        yield Problem("missing-key", (), "`oracle` applies the reference, and the task has none", "add `reference`")
    if limits.stop_early is not False and (armed := [path for path, criterion in criteria if criterion.armed]):
        if dialog:
            way_out = "remove `stop_early`, or set `run_limits.stop_early: false`"
            yield Problem("invalid-value", (*armed[0], "stop_early"), "a simulated dialog cannot stop early", way_out)
        if not limits.stop_early_gate_threshold:
            at: KeyPath = ("run_limits", "stop_early_gate_threshold")
            yield Problem("invalid-value", at, "with a threshold of 0, any early stop would pass", "raise it")
    yield from _check_containers(criteria, steps, specs)


def _check_containers(criteria: Placed, steps: Sequence[Any], specs: Mapping[str, Any]) -> Iterator[Problem]:
    if specs["sandbox"].driver == "tempdir":
        for at, criterion in criteria:
            if criterion.type == "harbor_verifier":
                yield needs_docker(at, "`harbor_verifier`")
        for number, step in enumerate(steps):
            if step.get("setup"):
                yield needs_docker(("steps", number, "setup"), "`setup`")
    elif specs["agent"].permission_mode == "plan":
        yield from (needs_writing(("steps", at, "setup")) for at, step in enumerate(steps) if step.get("setup"))
