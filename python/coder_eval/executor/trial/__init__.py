"""One trial: the agent works, its work is graded, and the two make a result."""

from collections.abc import Callable

from attrs import evolve

from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.trial.agent import run_agent
from coder_eval.executor.trial.commands import run_post_run
from coder_eval.executor.trial.disk import DiskWatch
from coder_eval.executor.trial.grading import grade
from coder_eval.executor.trial.keeping import WorkKeeper
from coder_eval.executor.trial.result import result_of
from coder_eval.executor.trial.sandbox import open_sandbox
from coder_eval.executor.trial.session import HasOwnFileSystem
from coder_eval.executor.trial.values import AgentWork, Grades, TrialSetup, as_fault
from coder_eval.records import CommandResult, TrialResult
from coder_eval.task import Task


async def run_trial(
    setup: TrialSetup, context: RunContext, free_place: Callable[[], None] | None = None
) -> TrialResult:
    """Whatever goes wrong with this trial alone becomes its result."""
    work = AgentWork()
    grades = Grades()
    post_run: tuple[CommandResult, ...] = ()
    before_judges = free_place if _waits_lightly(setup.task) else None
    keeper = WorkKeeper(setup, context)
    try:
        async with open_sandbox(setup, context) as box, keeper.keeping(box):
            disk = DiskWatch(setup, context)
            with disk.sampling():
                work = await run_agent(setup, box, context)
                await keeper.save_checkpoint(work)
                grades = work.final_grades or await grade(setup, work, box, context, before_judges=before_judges)
            if work.follows_harbor and isinstance(box, HasOwnFileSystem):
                await box.end_leftovers()
            await keeper.keep_later_changes()
            post_run = await run_post_run(setup, box)
            await disk.check(work, grades)
    except Exception as error:
        work = evolve(work, fault=as_fault(error))
    return result_of(setup, work, grades, keeper.kept, post_run)


def _waits_lightly(task: Task) -> bool:
    """Whether the trial runs nothing while it waits for its judges, or after, that could clash with another trial."""
    has_commands = task.runs_on_host or not all(command.is_clean_up for command in task.post_run)
    return not has_commands and not any(criterion.agents() for criterion in task.success_criteria)
