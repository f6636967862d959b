"""The agent's half of a trial: `pre_run`, and then one prompt, scripted steps, or a simulated dialog."""

import math
import time
from statistics import fmean

from attrs import evolve

from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.trial.commands import run_pre_run
from coder_eval.executor.trial.container_skills import with_container_skills
from coder_eval.executor.trial.instructions import instructions_in_place
from coder_eval.executor.trial.session import AgentSession
from coder_eval.executor.trial.simulation import SimulatedUser
from coder_eval.executor.trial.values import AgentWork, Grades, TrialSetup, as_fault
from coder_eval.harnesses import STAND_INS
from coder_eval.records import CommandResult
from coder_eval.sandboxes.base import Box
from coder_eval.sandboxes.workspace.changes import Baseline
from coder_eval.task import Step, Task


async def run_agent(setup: TrialSetup, box: Box, context: RunContext) -> AgentWork:
    """A fault is part of the work that is returned, so that what the agent did before it is not lost."""
    task = setup.task
    pre_run, fault = await run_pre_run(setup, box)
    if fault:
        return AgentWork(cwd=box.cwd, pre_run=pre_run, fault=fault)
    if setup.graded and setup.needs_starting_state:
        await box.save_start(box)
    if pre_run and setup.controls:
        await setup.controls.save_start(box)
    scratch = context.host.scratch
    async with with_container_skills(setup, box, scratch) as setup, instructions_in_place(task, box, scratch):
        return await _converse(setup, box, context, pre_run)


async def _converse(setup: TrialSetup, box: Box, context: RunContext, pre_run: tuple[CommandResult, ...]) -> AgentWork:
    task = setup.task
    baseline = None
    if task.agent.type != "none":
        baseline = await Baseline.take(box, task.sandbox)
    setup_ms = (time.monotonic() - setup.started) * 1000
    work = AgentWork(began=True, cwd=box.cwd, pre_run=pre_run, setup_ms=setup_ms, follows_harbor=bool(task.verifiers))
    session = AgentSession(setup, box, context, baseline, work)

    fault = None
    user = None
    if task.simulation and task.is_simulated and task.agent.type not in STAND_INS:
        user = SimulatedUser(setup, task.simulation, session)
    try:
        await (user.converse() if user else _send_prompts(task, session))
    except Exception as error:
        fault = as_fault(error)
    await session.compare_workspace()

    work = session.work
    if user:
        work = evolve(work, dialog=user.dialog)
    if fault:
        work = evolve(work, fault=fault)
    return work


async def _send_prompts(task: Task, session: AgentSession) -> None:
    if task.initial_prompt or not task.steps:
        await session.send(task.initial_prompt or "", can_answer=bool(task.steps))
    for index, step in enumerate(task.steps):
        if session.work.has_failed or session.work.policy.dialog_stop:
            return
        if session.work.follows_harbor and session.is_out_of_time:
            return
        is_last = index == len(task.steps) - 1
        await session.send(step.prompt, step, can_answer=not is_last)
        if step.success_criteria and _is_too_low(await session.grade(index), step):
            return


def _is_too_low(grades: Grades, step: Step) -> bool:
    if not grades.results:
        return False
    rewards: dict[str, float] = {}
    for criterion, result in zip(step.success_criteria, grades.results, strict=True):
        if criterion.gives_rewards and not result.rewards:
            return True
        rewards |= result.rewards or {}
    if any(rewards.get(name, -math.inf) < lowest for name, lowest in step.min_reward.items()):
        return True
    if step.min_score is None:
        return False
    return fmean(result.score or 0.0 for result in grades.results) < step.min_score
