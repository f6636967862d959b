"""Makes a trial's result from its parts, by the table in `outcomes.py`."""

import time
from collections.abc import Mapping, Sequence

from coder_eval.criteria.grader import criteria_pass, not_evaluated
from coder_eval.errors import Fault
from coder_eval.executor.trial.rewards import combined_result, trial_rewards
from coder_eval.executor.trial.values import FINAL, AgentWork, Grades, KeptWork, Stage, TrialSetup
from coder_eval.harnesses.skill_use import skills_used
from coder_eval.outcomes import policy_for, weighted_score
from coder_eval.records import CommandResult, CriterionResult, ErrorDetails, Status, TrialResult, Usage, now
from coder_eval.redaction import redact
from coder_eval.task import Task

_NOTHING_KEPT = KeptWork()


def result_of(
    setup: TrialSetup,
    work: AgentWork,
    final: Grades,
    kept: KeptWork = _NOTHING_KEPT,
    post_run: tuple[CommandResult, ...] = (),
) -> TrialResult:
    task = setup.task
    cell = setup.trial.cell
    grades = {**work.grades, FINAL: final}
    fault = _first_fault(work, grades)
    status, message = status_of(setup, work, final)
    results = _criterion_results(setup, grades)
    grading_ms = [each.duration_ms for each in grades.values() if each.duration_ms is not None]
    answered_by = [turn.model_used for turn in work.iterations if turn.model_used]
    own_versions = (turn.harness_version for turn in work.iterations if turn.harness_version)
    score = 0.0 if final.unearned else _score(task, results)
    error_details = None
    if fault:
        score = None
        error_details = ErrorDetails(error_category=fault.category, is_retryable=fault.retryable)

    return TrialResult(
        task_id=task.task_id,
        variant_id=cell.variant_id,
        replicate_index=setup.trial.repeat,
        task_description=task.description,
        final_status=status,
        ending=work.ending if work.iterations else None,
        weighted_score=score,
        rewards=trial_rewards(task, results) or None,
        success_criteria_results=results,
        error_message=message and redact(message, setup.providers.secrets),
        error_details=error_details,
        agent_type=task.agent.type,
        model_used=answered_by[0] if answered_by else task.agent.model,
        skills_used=skills_used(work.iterations),
        harness_version=setup.setting.agent.versions.get(task.agent.type) or next(own_versions, None),
        isolation=setup.setting.agent.isolation,
        agent_fingerprint=cell.agent.fingerprint,
        grading_fingerprint=cell.grading.fingerprint,
        setting=setup.setting,
        evidence_intact=kept.can_be_regraded,
        added_afterwards=kept.added_by_post_run,
        prepared_key=kept.prepared_key,
        deleted_from_prepared=kept.deleted_from_prepared,
        redactions=kept.redactions,
        sandbox_path=str(kept.folder) if kept.folder else None,
        started_at=setup.started_at,
        completed_at=now(),
        duration_seconds=time.monotonic() - setup.started,
        agent_seconds=work.agent_seconds,
        setup_ms=work.setup_ms,
        grading_ms=sum(grading_ms) if grading_ms else None,
        total_token_usage=Usage.total(turn.token_usage for turn in work.iterations),
        judge_usage=Usage.total(each.judge_usage for each in grades.values()),
        simulation=work.dialog,
        early_stop=work.early_stop,
        expected_turns=task.run_limits.expected_turns,
        expected_tool_calls=task.run_limits.expected_tool_calls,
        expected_commands=task.expected_commands,
        changes=work.changes,
        ignored_changes=work.ignored_changes,
        agent_cwd=str(work.cwd) if work.cwd else None,
        network_refusals=setup.refusals.records(),
        pre_run_results=work.pre_run,
        post_run_results=post_run,
        iteration_count=max((turn.iteration for turn in work.iterations), default=0),
        iterations=tuple(work.iterations),
    )


def status_of(setup: TrialSetup, work: AgentWork, final: Grades) -> tuple[Status, str | None]:
    """The trial's status, and the message that explains it if it is more than a pass or a failure."""
    grades = {**work.grades, FINAL: final}
    fault = _first_fault(work, grades)
    if fault:
        return policy_for(fault.category).status, str(fault)
    if any(each.timed_out for each in grades.values()):
        return Status.TIMEOUT, f"task_timeout ({setup.task.run_limits.task_timeout} s) ran out during grading"
    if not work.policy.can_pass:
        return work.policy.failure, work.iterations[-1].crash_reason or f"stopped by its {work.ending}"
    if not setup.graded:
        return Status.NOT_GRADED, None
    if final.unearned:
        return work.policy.failure, final.unearned
    if _passes(setup, work, grades):
        return Status.SUCCESS, None
    if work.policy.failure is Status.FAILURE and work.iterations:
        return Status.FAILURE, work.iterations[-1].crash_reason
    return work.policy.failure, None


def _first_fault(work: AgentWork, grades: Mapping[Stage, Grades]) -> Fault | None:
    faults = [work.fault, *(each.fault for each in grades.values())]
    return next(filter(None, faults), None)


def _score(task: Task, results: Sequence[CriterionResult]) -> float | None:
    combined = combined_result(task, results)
    if combined is None:
        return weighted_score(results)
    return weighted_score([combined, *_without_verifiers(task, results)])


def _passes(setup: TrialSetup, work: AgentWork, grades: Mapping[Stage, Grades]) -> bool:
    task = setup.task
    if task.combines_rewards:
        results = _criterion_results(setup, grades)
        combined = combined_result(task, results)
        if combined:
            return all(each.passed for each in (combined, *_without_verifiers(task, results)) if each.gating)
    return all(_stage_passes(setup, work, stage, grades.get(stage)) for stage in setup.stages)


def _without_verifiers(task: Task, results: Sequence[CriterionResult]) -> list[CriterionResult]:
    pairs = zip(task.all_criteria, results, strict=True)
    return [result for criterion, result in pairs if not criterion.gives_rewards]


def _stage_passes(setup: TrialSetup, work: AgentWork, stage: Stage, grades: Grades | None) -> bool:
    criteria = setup.criteria(stage)
    if not grades or not grades.results:
        # A step that was never reached fails, if any of its criteria count.
        return not any(criterion.gating for criterion in criteria)
    early_stop = work.early_stop if stage is FINAL else None
    return criteria_pass(criteria, grades.results, early_stop)


def _criterion_results(setup: TrialSetup, grades: Mapping[Stage, Grades]) -> tuple[CriterionResult, ...]:
    if not setup.graded:
        return ()
    results: list[CriterionResult] = []
    for stage in setup.stages:
        graded = grades[stage].results if stage in grades else ()
        results += graded or not_evaluated(setup.criteria(stage), stage)
    return tuple(results)
