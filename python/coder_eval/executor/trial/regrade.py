"""Grades a finished trial again, with no agent."""

import os
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from attrs import evolve

from coder_eval.criteria.base import CannotGrade
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.trial.commands import finish_post_run
from coder_eval.executor.trial.folder import clear_for
from coder_eval.executor.trial.grading import grade
from coder_eval.executor.trial.redacting import reveal_result
from coder_eval.executor.trial.refusals import RefusalLog
from coder_eval.executor.trial.result import result_of
from coder_eval.executor.trial.sandbox import open_sandbox
from coder_eval.executor.trial.values import AgentWork, Grades, Stage, TrialSetup, as_fault
from coder_eval.records import CriterionResult, Redactions, Setting, TrialResult, Usage
from coder_eval.redaction import reveal_tree
from coder_eval.sandboxes.workspace.checkpoint import decode_path, restore_work
from coder_eval.sandboxes.workspace.prepared.paths import is_reached_directly, lay_over, remove_path


async def regrade_trial(
    setup: TrialSetup, before: TrialResult, kept: Path, originals: Path | None, context: RunContext, *, is_trusted: bool
) -> TrialResult:
    """Works on a copy of the `kept` workspace, so the artifacts never change. The grades of steps stand.

    `is_trusted` says that the task's `post_run` may act outside the sandbox.
    """
    refusals = RefusalLog(each for each in before.network_refusals if each.role == "agent")
    setup = evolve(setup, earlier_verdicts=_judges_results(before), refusals=refusals)
    work = AgentWork()
    grades = Grades()
    post_run = before.post_run_results
    try:
        revealed = reveal_result(before, context.secrets.all)
        work = _recorded_work(revealed)
        restore = partial(_restore, revealed, kept, originals, context)
        prepared_key = None
        if setup.task.sandbox.prepare:
            prepared_key = await _key_if_templates_changed(setup, before)
            restore = partial(_restore_on_prepared, revealed, kept, originals, context)
        site = evolve(setup.site, populate=False, restore=restore, workspace=None, prepared_key=prepared_key)
        async with open_sandbox(setup, context, site) as box:
            grades = await grade(setup, work, box, context)
            post_run = await finish_post_run(setup, box, post_run, is_trusted=is_trusted)
    except Exception as error:
        work = evolve(work, fault=as_fault(error))
    return _with_new_grading(before, result_of(setup, work, grades, post_run=post_run))


async def _key_if_templates_changed(setup: TrialSetup, before: TrialResult) -> str | None:
    """Without its templates a state cannot be prepared again, but the one that the trial had may still be cached."""
    try:
        if setup.controls:
            await setup.controls.take_inputs()
    except CannotGrade:
        if before.prepared_key is None or before.isolation != setup.setting.grading.isolation:
            raise
        return before.prepared_key
    return None


def _judges_results(result: TrialResult) -> dict[str, CriterionResult]:
    judged = {}
    for each in result.success_criteria_results:
        if each.judge_fingerprint and each.step is None:
            judged[each.judge_fingerprint] = each
    return judged


def _recorded_work(result: TrialResult) -> AgentWork:
    by_step: dict[Stage, list[CriterionResult]] = defaultdict(list)
    for each in result.success_criteria_results:
        if each.step is not None:
            by_step[each.step].append(each)
    return AgentWork(
        began=True,
        cwd=Path(result.agent_cwd) if result.agent_cwd else None,
        iterations=result.iterations,
        changes=result.changes,
        ignored_changes=result.ignored_changes,
        grades={step: Grades(results=tuple(results)) for step, results in by_step.items()},
        early_stop=result.early_stop,
        dialog=result.simulation,
        agent_seconds=result.agent_seconds,
    )


def _restore(
    result: TrialResult, kept: Path, originals: Path | None, context: RunContext, workspace: Path, cwd: Path
) -> None:
    redactions = result.redactions or Redactions()
    reveal = partial(reveal_tree, known_secrets=context.secrets.all)
    restore_work(
        kept,
        originals,
        result.added_afterwards,
        workspace,
        old_cwd=result.agent_cwd or "",
        new_cwd=str(cwd),
        reveal_kept=partial(reveal, marks=redactions.workspace),
        reveal_originals=partial(reveal, marks=redactions.originals),
    )


def _restore_on_prepared(
    result: TrialResult, kept: Path, originals: Path | None, context: RunContext, workspace: Path, cwd: Path
) -> None:
    """`workspace` holds the prepared state, which may have been made again since the trial."""
    with tempfile.TemporaryDirectory(dir=context.host.scratch, ignore_cleanup_errors=True) as folder:
        work = Path(folder)
        _restore(result, kept, originals, context, work, cwd)
        if result.deleted_from_prepared is None:
            clear_for(workspace, work)
        for path in result.deleted_from_prepared or ():
            remove_path(workspace, decode_path(path))
        lay_over(work, workspace)
    # A build that was prepared after the trial must not look newer than the agent's source.
    for change in result.changes:
        if is_reached_directly(workspace, change.path) and os.path.lexists(workspace / change.path):
            os.utime(workspace / change.path, follow_symlinks=False)


def _with_new_grading(before: TrialResult, after: TrialResult) -> TrialResult:
    """All that the agent's half recorded stays as it was."""
    # The judges of a trial that was reused were paid for by the other run.
    paid_by_this_run = before.judge_usage if before.regraded or not before.reused_from else None
    setting = None
    if before.setting and after.setting:
        setting = Setting(agent=before.setting.agent, grading=after.setting.grading)
    return evolve(
        before,
        format_version=after.format_version,
        final_status=after.final_status,
        weighted_score=after.weighted_score,
        rewards=after.rewards,
        success_criteria_results=after.success_criteria_results,
        post_run_results=after.post_run_results,
        error_message=after.error_message,
        error_details=after.error_details,
        task_description=after.task_description,
        grading_fingerprint=after.grading_fingerprint,
        setting=setting,
        network_refusals=after.network_refusals,
        grading_ms=after.grading_ms,
        expected_turns=after.expected_turns,
        expected_tool_calls=after.expected_tool_calls,
        expected_commands=after.expected_commands,
        judge_usage=Usage.total([paid_by_this_run, after.judge_usage]),
        regraded=True,
        completed_at=after.completed_at,
    )
