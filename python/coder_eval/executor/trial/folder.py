"""Grades any folder as if an agent had left it."""

from collections.abc import Sequence
from pathlib import Path

from anyio.to_thread import run_sync
from attrs import evolve

from coder_eval._core import TreeFilter, copy_tree, remove_tree
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.trial.grading import grade
from coder_eval.executor.trial.keeping import WorkKeeper
from coder_eval.executor.trial.result import result_of
from coder_eval.executor.trial.sandbox import open_sandbox
from coder_eval.executor.trial.values import AgentWork, Grades, TrialSetup, as_fault
from coder_eval.records import Iteration, TrialResult
from coder_eval.rundir import DIFF
from coder_eval.sandboxes.base import Box
from coder_eval.sandboxes.workspace.changes import Baseline

_ENVIRONMENTS = (".venv", "node_modules")


async def grade_folder(
    setup: TrialSetup, folder: Path, iterations: Sequence[Iteration], context: RunContext, *, in_place: bool
) -> TrialResult:
    work = AgentWork(began=True, cwd=folder, iterations=iterations)
    keeper = WorkKeeper(setup, context)
    try:
        # Even in place, the task's own starting state is what tells which files changed.
        async with open_sandbox(setup, context) as box:
            baseline = await Baseline.take(box, setup.task.sandbox)
            await run_sync(_replace_contents, box.workspace, folder, context.host.hidden)
            changes = await baseline.compare(setup.logs / DIFF, setup.providers.secrets)
            work = evolve(work, changes=changes.counted, ignored_changes=changes.ignored)
            if in_place:
                site = evolve(setup.site, workspace=folder, populate=False)
                async with open_sandbox(setup, context, site) as real:
                    work = await _grade_every_stage(setup, work, real, context)
            else:
                async with keeper.keeping(box):
                    await keeper.save_checkpoint(work)
                    work = await _grade_every_stage(setup, work, box, context)
    except Exception as error:
        work = evolve(work, fault=as_fault(error))
    return result_of(setup, work, work.final_grades or Grades(), keeper.kept)


async def _grade_every_stage(setup: TrialSetup, work: AgentWork, box: Box, context: RunContext) -> AgentWork:
    for stage in setup.stages:
        grades = await grade(setup, work, box, context, stage)
        work = evolve(work, grades={**work.grades, stage: grades})
    return work


def clear_for(workspace: Path, folder: Path) -> None:
    """Makes room for the folder's files. The task's environments stay unless the folder has its own."""
    for entry in workspace.iterdir():
        if entry.name not in _ENVIRONMENTS or (folder / entry.name).exists():
            remove_tree(entry)


def _replace_contents(workspace: Path, folder: Path, hidden: Sequence[Path]) -> None:
    """Runs and `.env` may lie inside the folder, and stay out."""
    clear_for(workspace, folder)
    without = [str(path.relative_to(folder)) for path in hidden if folder in path.parents]
    copy_tree(folder, workspace, TreeFilter(without=without, exact=True))
