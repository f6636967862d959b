"""The section of notes: what a reader should know before trusting the figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from coder_eval.reports.excerpts import excerpt
from coder_eval.reports.formats.tables import Section, and_more
from coder_eval.reports.merging import replay_of
from coder_eval.reports.report import Report
from coder_eval.reports.trials import TrialSummary
from coder_eval.reports.wording import dollars, few
from coder_eval.text import counted, listed, natural_order

_MOST_COMMANDS = 5
_MOST_INVALID_TASKS = 50

_is_required = attrgetter("gating")


def notes(report: Report) -> Section:
    lines = [
        *_run_notes(report),
        *_trial_notes(report.latest.trials),
        *_skill_notes(report.latest.trials),
        *_comparison_notes(report),
        *_spend_notes(report),
    ]
    skipped = few(f"{task.path} ({task.reason})" for task in report.skipped if not task.invalid)
    if skipped:
        lines.append(f"These tasks were skipped: {skipped}.")
    lines += _invalid_tasks(report)
    return Section("Notes", lines=lines)


def _invalid_tasks(report: Report) -> list[str]:
    invalid = [task for task in report.skipped if task.invalid]
    if not invalid:
        return []
    lines = [f"{counted(len(invalid), 'invalid task')} did not run:"]
    for task in invalid[:_MOST_INVALID_TASKS]:
        lines.append(f"  {task.place}: {excerpt(task.reason, 300)}")
    return lines + and_more(len(invalid), _MOST_INVALID_TASKS, "invalid task")


def changed_criteria(report: Report) -> Iterator[str]:
    if report.graded_differently:
        yield (
            f"The criteria of {few(report.graded_differently)} changed since the baseline, so a rise or fall there "
            "may not be the agent's doing. `coder-eval evaluate TASKS BASELINE` grades the baseline by the new ones."
        )


def _run_notes(report: Report) -> Iterator[str]:
    for run in report.runs:
        recording = replay_of(run)
        if recording:
            yield f"Run {run.path.name} is a replay of {recording}: its model's replies were recorded."
        if run.execution.stop_reason:
            yield f"Run {run.path.name} stopped early: {run.execution.stop_reason}"
    for run in report.killed:
        yield f"Run {run.path.name} was killed before it ended. `--resume` finishes it."
    shard = report.runs[0].execution.shard
    if report.is_shard and shard:
        index, count = shard
        yield f"This is shard {index} of {count}. Merge all the shards for the result of the whole run."


def _network_notes(trials: Sequence[TrialSummary]) -> Iterator[str]:
    unenforced = sum(1 for trial in trials if trial.setting and trial.setting.agent.network_unenforced)
    if unenforced:
        yield (
            f"The network limit was not enforced in {counted(unenforced, 'trial')}, as the isolation blocks only a "
            "part of it, so the agent could have fetched the answers."
        )
    refused = [trial.refused_hosts for trial in trials if trial.refused_hosts]
    if refused:
        by_trials = Counter(host for hosts in refused for host in hosts)
        hosts = listed([host for host, _ in by_trials.most_common()], most=5)
        yield f"The network refused requests in {counted(len(refused), 'trial')}, to {hosts}."


def _trial_notes(trials: Sequence[TrialSummary]) -> Iterator[str]:
    not_run = []
    not_isolated = 0
    failed_post_runs: list[str] = []
    always_passing = []
    over_expectation = []
    for trial in trials:
        if not trial.status and trial.outcome != "pending":
            not_run.append(trial.name)
        if trial.isolation == "none":
            not_isolated += 1
        if trial.failed_post_runs:
            failed_post_runs += trial.failed_post_runs
        if trial.outcome == "passed" and not any(map(_is_required, trial.criteria)):
            always_passing.append(trial.task_id)
        if trial.expected_turns_overage or trial.expected_tool_calls_overage:
            over_expectation.append(trial.name)

    if not_run:
        not_run.sort(key=natural_order)
        yield f"{counted(len(not_run), 'trial')} did not run to the end: {listed(not_run, most=3)}."
    if not_isolated:
        yield f"{counted(not_isolated, 'trial')} ran with isolation: none, so the agent could have read the answers."
    yield from _network_notes(trials)
    failures_by_command = Counter(failed_post_runs)
    for command, failures in failures_by_command.most_common(_MOST_COMMANDS):
        yield f"post_run failed in {counted(failures, 'trial')}: {excerpt(command, 200)}"
    yield from and_more(len(failures_by_command), _MOST_COMMANDS, "failed post_run command", "the trials' task.json")
    if always_passing:
        tasks = few(dict.fromkeys(always_passing))
        yield f"These tasks always pass, because none of their criteria has any weight: {tasks}."
    if over_expectation:
        number = counted(len(over_expectation), "trial")
        yield f"{number} took more turns or tool calls than expected: {listed(over_expectation, most=3)}."


def _skill_notes(trials: Sequence[TrialSummary]) -> Iterator[str]:
    names_by_variant: dict[str, set[str]] = {}
    for trial in trials:
        if trial.undescribed_skills:
            names_by_variant.setdefault(trial.variant_id, set()).update(trial.undescribed_skills)
    for variant, names in names_by_variant.items():
        skills = counted(len(names), "skill")
        yield f"In {variant}, the harness cut or left out the description of {skills}: {few(sorted(names))}."


def _comparison_notes(report: Report) -> Iterator[str]:
    # With several nights, only the gate also counts their trials together.
    if report.changed_between_runs and (report.gate or report.latest.changed_between_runs):
        cells = few(map("/".join, report.changed_between_runs))
        yield f"The trials of {cells} are counted together, although their set-up or criteria changed between runs."
    yield from changed_criteria(report.latest)


def _spend_notes(report: Report) -> Iterator[str]:
    reused = [trial for trial in report.latest.trials if trial.reused_from]
    if reused:
        yield f"This run reused {counted(len(reused), 'trial')} from an earlier run, at no cost."
    # While a run goes on, this is mostly what its unfinished trials have spent.
    if report.spend.abandoned and not report.running:
        yield f"The spend includes {dollars(report.spend.abandoned)} on attempts that were interrupted or replaced."
    overhead = report.latest.spend.overhead
    if overhead:
        yield f"Judges and simulated users cost {dollars(overhead)}. That is in the spend, but not in a variant's cost."
    yield from _cost_notes(report)


def _cost_notes(report: Report) -> Iterator[str]:
    """Says what "≥" means, wherever a report has one."""
    spend = report.spend
    has_bound = spend.total is not None and not spend.complete
    for variant in report.statistics.variants.values():
        if variant.mean_cost_usd is not None and not variant.cost_complete:
            has_bound = True

    cause = "Some usage has no known price or was not reported, so the true cost is higher"
    if has_bound and report.running:
        yield "A cost with ≥ is a lower bound, since the run is still going or some usage is unknown."
    elif has_bound:
        yield f"{cause}: a cost with ≥ is a lower bound."
    elif any(trial.total_tokens and not trial.cost_complete for trial in report.trials):
        yield f"{cause}."
