"""Grades the agent's work by one stage's criteria. Trials, regrades, folders and audits all come through here."""

import time
from collections.abc import Callable, Sequence

from coder_eval.criteria import grader
from coder_eval.criteria.base import Criterion, Evidence, Inspection
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.trial.unearned import without_unearned_pass
from coder_eval.executor.trial.values import FINAL, AgentWork, Grades, Stage, TrialSetup
from coder_eval.records import Ending, Usage
from coder_eval.rundir import DIFF
from coder_eval.sandboxes.base import Box


async def grade(
    setup: TrialSetup,
    work: AgentWork,
    box: Box,
    context: RunContext,
    stage: Stage = FINAL,
    before_judges: Callable[[], None] | None = None,
) -> Grades:
    if not (setup.graded and work.began):
        return Grades()
    started = time.monotonic()
    task = setup.task
    if box.start is None and setup.controls and setup.needs_starting_state and not work.has_failed:
        await setup.controls.rebuild_start(box)
    judge_requests: list[Usage] = []

    def note_request(usage: Usage) -> None:
        judge_requests.append(usage)
        setup.providers.spending.mark_if_incomplete(usage)

    versions = {**setup.setting.agent.versions, **setup.setting.grading.versions}
    evidence = Evidence(
        box=box,
        sandbox=task.sandbox,
        iterations=work.iterations,
        changes=work.changes,
        ignored_changes=work.ignored_changes,
        diff=setup.logs / DIFF,
        agent_cwd=work.cwd or box.cwd,
        project=context.host.project,
        task_files=setup.site.task_files,
        task_dir=setup.site.task_dir or box.workspace,
        reference=setup.site.reference,
        reference_places=setup.site.reference_places,
        agent_ignore_patterns=task.agent.ignore_patterns,
        mcp_mocks=task.agent.mocks,
        checker_context=task.checker_context,
        providers=setup.providers,
        log_dir=setup.logs,
        open_box=context.driver(task.sandbox).open,
        harness_version=versions.get,
        spent=note_request,
        earlier_verdicts=setup.earlier_verdicts,
        controls=setup.controls,
        step=stage,
    )
    timeout = setup.seconds_left(work.agent_seconds)
    if work.follows_harbor and work.ending is Ending.TIMEOUT:
        timeout = None  # The verifier has a timeout of its own.
    grading = await grader.grade(
        setup.criteria(stage),
        evidence,
        post_failure=work.has_failed,
        step=stage,
        timeout=timeout,
        judged=setup.replay.verdicts(stage) if setup.replay else None,
        before_judges=before_judges,
    )
    grades = Grades(
        results=grading.results,
        fault=grading.fault,
        timed_out=grading.timed_out,
        judge_usage=Usage.total(judge_requests),
        duration_ms=(time.monotonic() - started) * 1000,
        outcomes=grading.outcomes,
    )
    if stage is FINAL and work.policy.must_show_work:
        return await without_unearned_pass(setup, work, grades)
    return grades


def needs_checkpoint(criteria: Sequence[Criterion]) -> bool:
    """Whether these criteria may change the workspace in a way that is to be undone."""
    if not all(criterion.regradable for criterion in criteria):
        return False  # The effects of a Harbor verifier are meant to last.
    return not all(criterion.judge or isinstance(criterion, Inspection) for criterion in criteria)
