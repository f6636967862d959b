"""Reads a run's `task.json` files into summaries of its trials."""

import re
from collections.abc import Iterable, Sequence

from attrs import evolve

from coder_eval import plan
from coder_eval.memory import gc_paused
from coder_eval.records import (
    STALLED,
    CriterionResult,
    Ending,
    Setting,
    Status,
    Timing,
    TrialResult,
    Usage,
)
from coder_eval.reports.excerpts import abridge, cut_notice
from coder_eval.reports.times import with_zone
from coder_eval.reports.trials import Outcome, TrialSummary, known_sum
from coder_eval.rundir import RunDir

_DETAILS_LIMIT = 1000
_MESSAGE_LIMIT = 400
_AGENTS_WITHOUT_A_MODEL = ("none", "oracle")
_TEST_FILE = re.compile(
    r"(^|/)(tests?|__tests__|spec)/|(^|/)(test_[^/]*|conftest\.py|pytest\.ini)$|[._](test|spec)\.\w+$"
)


@gc_paused()
def read_trials(run: RunDir, *, running: bool = False, only: Iterable[plan.Trial] | None = None) -> list[TrialSummary]:
    """A summary of each of the run's trials, in the order of the plan's cells."""
    trials = []
    settings: dict[str, Setting | None] = {}
    for planned in run.trials if only is None else only:
        result = run.result(planned, transcript=False)
        if not result:
            trials.append(_not_run(run, planned, "pending" if running else "aborted"))
            continue
        # Most trials of a variant have equal settings, and keep one object between them.
        variant = planned.cell.variant_id
        if variant not in settings or settings[variant] != result.setting:
            settings[variant] = result.setting
        trials.append(_summarise(run, planned, result, settings[variant]))
    return _in_plan_order(run, trials)


def with_other_shards(run: RunDir, trials: Sequence[TrialSummary]) -> Sequence[TrialSummary]:
    """Adds the trials of the plan's other shards, as trials that did not run."""
    if not run.execution.shard:
        return trials
    own_tasks = {trial.task_id for trial in trials}
    everything = list(trials)
    for planned in run.plan.trials:
        if planned.cell.task_id not in own_tasks:
            everything.append(_not_run(run, planned, "aborted"))
    return _in_plan_order(run, everything)


def _in_plan_order(run: RunDir, trials: Iterable[TrialSummary]) -> list[TrialSummary]:
    positions = {id(cell): index for index, cell in enumerate(run.plan.cells)}

    def position(trial: TrialSummary) -> tuple[int, int]:
        return positions[id(trial.planned.cell)], trial.replicate_index

    return sorted(trials, key=position)


def _not_run(run: RunDir, planned: plan.Trial, outcome: Outcome) -> TrialSummary:
    cell = planned.cell
    return TrialSummary(
        outcome=outcome,
        run=run,
        planned=planned,
        task_id=cell.task_id,
        variant_id=cell.variant_id,
        replicate_index=planned.repeat,
        tags=cell.tags,
        task_path=cell.task_path,
    )


def _summarise(run: RunDir, planned: plan.Trial, result: TrialResult, setting: Setting | None) -> TrialSummary:
    cell = planned.cell
    iterations = result.iterations
    usage = result.total_token_usage
    spend = result.spend
    criteria = tuple(map(_shortened, result.success_criteria_results))
    category = result.error_details.error_category if result.error_details else None
    simulator_usage = result.simulation.simulator_usage if result.simulation else None

    calls = 0
    subagent_calls = 0
    model_turns = 0
    max_turns_exhausted = False
    skills_given: dict[str, None] = {}
    for iteration in iterations:
        for skill in iteration.skills:
            skills_given[skill.name] = None
        calls += iteration.tool_calls
        subagent_calls += iteration.subagent_tool_calls
        model_turns += iteration.assistant_turn_count
        if iteration.ending is Ending.MAX_TURNS:
            max_turns_exhausted = True

    replied = False
    question = None
    if iterations:
        replied = bool(iterations[-1].agent_output)
        question = iterations[-1].question or None
    visible_turns = calls + 1 if replied else calls
    timings = [_without_waiting(iteration.timing) for iteration in iterations]
    agent_cost_complete = _agent_cost_is_known(result)
    cost_complete = not spend or spend.cost_complete
    if not agent_cost_complete and not result.reused_from:
        cost_complete = False

    total_cost = _cost(spend)
    if result.reused_from and not spend:
        total_cost = 0.0

    return TrialSummary(
        run=run,
        planned=planned,
        task_id=cell.task_id,
        variant_id=cell.variant_id,
        replicate_index=planned.repeat,
        tags=cell.tags,
        task_path=cell.task_path,
        outcome=_outcome(result.final_status, category),
        status=result.final_status,
        ending=result.ending,
        crashed_earlier=result.crashed_earlier,
        weighted_score=result.weighted_score,
        duration=result.duration_seconds,
        model_used=result.model_used,
        total_tokens=usage.total_tokens if usage else None,
        total_cost_usd=total_cost,
        error_message=result.error_message and abridge(result.error_message, _MESSAGE_LIMIT),
        error_category=category,
        post_failure_criteria=_post_failure_criteria(criteria),
        input_tokens=usage.uncached_input_tokens if usage else None,
        output_tokens=usage.output_tokens if usage else None,
        cache_creation_input_tokens=usage.cache_creation_input_tokens if usage else None,
        cache_read_input_tokens=usage.cache_read_input_tokens if usage else None,
        agent_cost_usd=_cost(usage),
        judge_cost_usd=_cost(result.judge_usage),
        simulator_cost_usd=_cost(simulator_usage),
        cost_complete=cost_complete,
        iteration_count=result.iteration_count,
        total_turns=model_turns,
        visible_turns=visible_turns,
        has_final_reply=replied,
        max_turns_exhausted=max_turns_exhausted,
        expected_turns_overage=_overage(visible_turns, result.expected_turns),
        expected_tool_calls_overage=_overage(calls, result.expected_tool_calls),
        actual_commands=calls,
        subagent_tool_calls=subagent_calls,
        expected_commands=result.expected_commands,
        commands_efficiency=_efficiency(calls, result.expected_commands),
        stopped_early=result.early_stop is not None,
        early_stop_reason=result.early_stop.reason if result.early_stop else None,
        setup_ms=result.setup_ms,
        startup_ms=known_sum([timing.startup_ms for timing in timings]),
        generation_ms=known_sum([timing.generation_ms for timing in timings]),
        tool_ms=known_sum([timing.tool_ms for timing in timings]),
        throttled_ms=known_sum([timing.throttled_ms for timing in timings]),
        teardown_ms=known_sum([timing.teardown_ms for timing in timings]),
        agent_wall_ms=known_sum([each.duration_seconds * 1000 for each in iterations]),
        grading_ms=result.grading_ms,
        isolation=result.isolation,
        refused_hosts=tuple(dict.fromkeys(each.host for each in result.network_refusals)),
        reused_from=result.reused_from,
        started_at=with_zone(result.started_at),
        completed_at=result.completed_at,
        agent_cost_complete=agent_cost_complete,
        criteria=criteria,
        question=question and abridge(question, _MESSAGE_LIMIT),
        failed_post_runs=tuple(post.command for post in result.post_run_results if post.exit_code != 0),
        tests_touched=_tests_touched(result),
        suspect_code=tuple(sign for each in result.success_criteria_results for sign in each.suspect),
        early_stop=result.early_stop,
        sequential=result.sequential,
        harness_version=result.harness_version,
        setting=setting,
        skills_given=tuple(skills_given),
        skills_used=result.skills_used,
        undescribed_skills=_undescribed_skills(result),
        abridged=_has_more_to_show(result, criteria),
    )


def _outcome(status: Status, error_category: str | None) -> Outcome:
    if status.category == "succeeded":
        return "passed"
    if status.category == "failed":
        return "failed"
    if error_category == STALLED:
        return "aborted"
    return "unscored"


def _cost(usage: Usage | None) -> float | None:
    return usage.total_cost_usd if usage else None


def _agent_cost_is_known(result: TrialResult) -> bool:
    """An agent that worked and reported no usage has an unknown cost, unless the gateway saw that it used nothing."""
    usage = result.total_token_usage
    if usage and not usage.cost_complete:
        return False
    if result.agent_type in _AGENTS_WITHOUT_A_MODEL or (usage and len(result.iterations) == 1):
        return True
    for iteration in result.iterations:
        if iteration.usage_source == "gateway" or iteration.token_usage:
            continue
        failed_before_work = iteration.ending is Ending.ERROR and not iteration.assistant_turn_count
        if not failed_before_work:
            return False
    return True


def _without_waiting(timing: Timing) -> Timing:
    """Takes the throttled time out of the phase that it fell in.

    That phase is generation, unless generation is shorter than the wait. Then a sub-agent waited inside a tool call,
    or the harness had printed nothing yet.
    """
    waiting = timing.throttled_ms
    if not waiting:
        return timing
    phases = {"generation_ms": timing.generation_ms, "tool_ms": timing.tool_ms, "startup_ms": timing.startup_ms}
    spent = {name: ms for name, ms in phases.items() if ms}
    long_enough = [name for name, ms in spent.items() if ms >= waiting]
    for name in long_enough[:1] or list(spent):
        taken = min(spent[name], waiting)
        spent[name] -= taken
        waiting -= taken
    return evolve(timing, **spent)


def _overage(actual: int, expected: int | None) -> tuple[int, int] | None:
    if expected and actual > expected:
        return actual, expected
    return None


def _efficiency(calls: int, expected: int | None) -> float | None:
    if expected and calls:
        return expected / max(calls, expected)
    return None


def _shortened(criterion: CriterionResult) -> CriterionResult:
    """Cuts long details, since the summaries of a whole run are in memory at once."""
    if any(part.details for part in criterion.parts):
        criterion = evolve(criterion, parts=tuple(evolve(part, details=None) for part in criterion.parts))
    details = criterion.details or ""
    length = len(details) + sum(map(len, criterion.findings))
    limit = _DETAILS_LIMIT // 4 if criterion.passed else _DETAILS_LIMIT
    if length <= limit:
        return criterion
    findings: tuple[str, ...] = ()
    if criterion.findings:
        findings = (cut_notice(len(criterion.findings), "finding"),)
    return evolve(criterion, details=abridge(details, limit), findings=findings)


def _post_failure_criteria(criteria: Iterable[CriterionResult]) -> str | None:
    parts = []
    for criterion in criteria:
        if criterion.evaluation_status == "evaluated_post_failure":
            state = "met" if criterion.passed else "not met"
            parts.append(f"{criterion.description} ({state})")
    return "; ".join(parts) or None


def _undescribed_skills(result: TrialResult) -> tuple[str, ...]:
    names = []
    for iteration in result.iterations:
        for skill in iteration.skills:
            if skill.shown not in (None, "description") and not skill.explicit_only:
                names.append(skill.name)
    return tuple(dict.fromkeys(names))


def _tests_touched(result: TrialResult) -> tuple[str, ...]:
    """The test files that were changed. A new test is honest work, but a new conftest can rig the others."""
    paths = [path for each in result.success_criteria_results for path in each.touched]
    for change in result.changes:
        if change.kind == "added" and "conftest" not in change.path:
            continue
        if _TEST_FILE.search(change.path):
            paths.append(change.path)
    return tuple(dict.fromkeys(paths))


def _has_more_to_show(result: TrialResult, shortened_criteria: tuple[CriterionResult, ...]) -> bool:
    if result.iterations or result.changes:
        return True
    if result.pre_run_results or result.post_run_results:
        return True
    if len(result.error_message or "") > _MESSAGE_LIMIT:
        return True
    if any(criterion.parts for criterion in shortened_criteria):
        return True
    return shortened_criteria != result.success_criteria_results
