"""What a report says, as plain text and tables. The terminal, Markdown and the page only lay these out."""

from collections.abc import Iterator, Sequence

from coder_eval.plan import Against
from coder_eval.reports import wording
from coder_eval.reports.analysis.checks import GateCheck
from coder_eval.reports.analysis.comparisons import Comparison, OnTheseTasks
from coder_eval.reports.analysis.gate import GateResult
from coder_eval.reports.analysis.savings import Savings
from coder_eval.reports.analysis.triage import Lead, TriageGroup
from coder_eval.reports.excerpts import abridge, excerpt
from coder_eval.reports.formats import breakdowns, changes, explanations, triggers
from coder_eval.reports.formats.notes import notes
from coder_eval.reports.formats.tables import Section, and_more, table
from coder_eval.reports.headlines import Headline
from coder_eval.reports.report import Report
from coder_eval.reports.trials import TrialSummary
from coder_eval.reports.wording import dollars, few
from coder_eval.text import counted, listed

_WORST_FIRST = {"failed": 0, "undecided": 1, "passed": 2}
_MOST_CHECKS = 30
_HINT_LIMIT = 160


def summary(report: Report) -> list[Section]:
    """The sections that are printed when a run ends."""
    latest = report.latest
    return [
        changes.by_run(report),
        variants(latest),
        *comparisons(latest),
        changes.fallen_tasks(latest),
        explanations.differences(latest),
        explanations.why(latest),
        *triggers.sections(latest),
        checks(report),
        findings(latest),
        notes(report),
        explanations.next_step(latest),
    ]


def for_the_gate(report: Report) -> list[Section]:
    latest = report.latest
    return [
        changes.by_run(report),
        variants(latest),
        changes.fallen_tasks(latest),
        explanations.differences(latest),
        explanations.why(latest),
        checks(report),
        notes(report),
        explanations.next_step(latest),
    ]


def details(report: Report) -> list[Section]:
    return [*breakdowns.overall(report.latest), breakdowns.by_task(report.latest)]


def overview(report: Report) -> str:
    """One line on the size and the cost of the runs."""
    task_ids: set[str] = set()
    for tasks in report.cells.values():
        task_ids.update(tasks)
    facts = [
        counted(len(task_ids), "task"),
        counted(len(report.cells), "variant"),
        counted(len(report.trials_by_night), "trial"),
    ]
    # A run records its time only when it ends.
    if not report.running and not report.killed:
        facts.append(wording.duration(report.seconds))
    if report.spend.total is not None:
        facts.append(f"{dollars(report.spend.total, report.spend.complete)} spent")
    return ", ".join(facts)


def gate_line(gate: GateResult, is_shard: bool) -> str:
    if is_shard and gate.decision == "undecided":
        return "Gate undecided: this shard alone does not fail the gate. Merge all the shards to decide it."
    if gate.decision == "passed":
        return f"Gate passed: {counted(len(gate.checks), 'check')} held."

    reasons = [check.reason for check in gate.checks if check.decision == gate.decision]
    named = excerpt("; ".join(reasons[:2]), 300)
    sentences = [f"Gate {gate.decision}: {named}.", *and_more(len(reasons), 2, "check", "the gate's table")]
    return " ".join(sentences)


def conclusion(report: Report) -> list[Headline]:
    """A line for each comparison or variant. With the gate's line, these are the report's conclusion."""
    lines = []
    if report.running:
        names = few(run.path.name for run in report.running)
        planned = [trial for night in report.trend or [report] if night.running for trial in night.trials]
        progress = f"{_finished(planned):,} of {counted(len(planned), 'trial')} finished"
        lines.append(
            Headline(f"Run {names} is still going: with {progress}, these results are not final.", is_context=True)
        )
    if report.against:
        lines.append(Headline(_against_line(report.against, is_empty=not report.trials), is_context=True))
    if report.graded or report.gate:
        lines.extend(report.headlines)
    else:
        lines.append(Headline(f"Ran {counted(_finished(report.trials), 'trial')} without grading."))
    if report.savings:
        lines.append(Headline(_savings_line(report.savings), is_aside=True))
    return lines


def _finished(trials: Sequence[TrialSummary]) -> int:
    return sum(1 for trial in trials if trial.status)


def _against_line(against: Against, *, is_empty: bool) -> str:
    revision = against.commit[:7]
    if not against.commit.startswith(against.name):
        revision = f"{against.name} ({revision})"
    if is_empty:
        return f"There is nothing to compare: no skill, plugin or prompt of these tasks has changed since {revision}."
    text = f"The base is {revision}, and the head is the working tree"
    if against.unchanged_tasks:
        text += f"; {counted(against.unchanged_tasks, 'task')} that the change does not affect did not run"
    return f"{text}."


def _savings_line(savings: Savings) -> str:
    text = f"Stopping early saved {savings.trials:,} of {counted(savings.planned_trials, 'trial')}"
    amounts = wording.cost_and_time(savings.cost_usd, savings.seconds)
    if amounts:
        text += f": about {amounts}"
    return f"{text}."


def variants(report: Report) -> Section:
    if not report.graded:
        return Section("Variants")
    rows = []
    lines = []
    models_differ = len({variant.models for variant in report.statistics.variants.values() if variant.models}) > 1
    for name, variant in report.statistics.variants.items():
        models = listed(variant.models, most=2) if models_differ else ""
        row = (
            name,
            models or wording.UNKNOWN,
            wording.rate_with_interval(variant),
            f"{variant.passed:,} of {variant.scored:,}",
            wording.score_with_interval(variant),
            dollars(variant.mean_cost_usd, variant.cost_complete),
            dollars(variant.cost_per_pass_usd, variant.cost_complete),
            wording.whole_number(variant.mean_tokens),
            wording.duration(variant.mean_seconds),
        )
        rows.append(row)
        if variant.missing or variant.passed_after_crash:
            lines.append(f"{name}: {wording.pass_counts(variant)}.")
        endings = wording.ending_counts(variant)
        if endings:
            lines.append(f"{name}: {endings}.")
    header = ("Variant", "Model", "Pass rate", "Passed", "Score", "Cost", "Cost per pass", "Tokens", "Time")
    return table("Variants", header, rows, lines)


def comparisons(report: Report) -> list[Section]:
    statistics = report.statistics
    baselines_differ = any(each.baseline != statistics.baseline for each in statistics.comparisons)
    baseline = "the baseline of each" if baselines_differ else statistics.baseline
    along_axis = f"Changing only the {statistics.axis_under_test}"
    return [
        _comparison_table("Against the baseline run", statistics.baseline_run_comparisons, names_baseline=True),
        _comparison_table(along_axis, statistics.axis_comparisons, names_baseline=True),
        _comparison_table(f"Against {baseline}", statistics.comparisons, names_baseline=baselines_differ),
        _comparison_table("Among the winners", statistics.winner_comparisons, names_baseline=True),
    ]


def _comparison_table(title: str, compared: Sequence[Comparison], *, names_baseline: bool) -> Section:
    rows = []
    for comparison in compared:
        found = comparison.on_these_tasks
        if found.difference is None:
            continue
        row = (
            comparison.variant,
            comparison.baseline if names_baseline else wording.UNKNOWN,
            found.verdict,
            wording.change_with_interval(found.pass_rate),
            wording.UNKNOWN if _adds_nothing(found) else wording.change_with_interval(found.score),
            wording.p_value(found.p_value),
            wording.ratio(comparison.cost_usd),
            wording.ratio(comparison.seconds),
        )
        rows.append(row)
    header = ("Variant", "Against", "Verdict", "Pass rate, points", "Score, points", "p", "Cost", "Time")
    return table(f"{title}, on these tasks", header, rows)


def _adds_nothing(found: OnTheseTasks) -> bool:
    """Where every score is 0 or 1, the score is the pass rate again."""
    return found.measure == "pass_rate" and found.score == found.pass_rate


def checks(report: Report) -> Section:
    """The gate's checks, or the suites' thresholds if there is no gate."""
    if not report.gate:
        return _checks_table("Suite thresholds", report.suite_checks, [])
    lines = []
    if report.gate.ungated:
        unchecked = listed(map(_name_unchecked, report.gate.ungated), most=10)
        lines.append(f"The gate did not check {unchecked}.")
    return _checks_table("Gate", report.gate.checks, lines)


def _name_unchecked(entry: str) -> str:
    variant, _, task = entry.partition("/")
    if task == "*":
        return f"the variant {variant}"
    return f"the task {entry}"


def _checks_table(title: str, all_checks: Sequence[GateCheck], last_lines: list[str]) -> Section:
    ranked = sorted(all_checks, key=lambda check: _WORST_FIRST[check.decision])
    rows = []
    for check in ranked[:_MOST_CHECKS]:
        rows.append((check.decision, check.subject, check.requirement, check.evidence))
    lines = and_more(len(ranked), _MOST_CHECKS, "check") + last_lines
    return table(title, ("Result", "Subject", "Requirement", "Evidence"), rows, lines)


def findings(report: Report, limit: int = 10, examples: int = 2, *, paths: bool = False) -> Section:
    """What to read first. With `paths`, each example is given by its folder and not by its name."""
    lines: list[str] = []
    for group in report.findings[:limit]:
        lines.extend(_group_lines(group, examples, paths))
    lines.extend(and_more(len(report.findings), limit, "cause", f"`coder-eval triage --limit {len(report.findings)}`"))
    return Section("Read first", lines=lines)


def _group_lines(group: TriageGroup, examples: int, paths: bool) -> Iterator[str]:
    yield f"{counted(len(group.leads), 'trial')}: {excerpt(group.cause, 300)}"
    shown = group.examples(examples)
    for lead in shown:
        yield from _lead_lines(lead, paths)
    others = [lead.trial.name for lead in group.leads if lead not in shown]
    if others:
        yield f"  and {listed(others, most=3)}"


def _lead_lines(lead: Lead, paths: bool) -> Iterator[str]:
    trial = lead.trial
    place = trial.folder if paths else trial.name
    yield f"  {place}: {'; '.join(lead.reasons)}"
    reason = _first_reason(trial)
    if reason:
        yield f"    {abridge(reason, _HINT_LIMIT)}"
    if trial.post_failure_criteria:
        yield f"    checked after the failure: {abridge(trial.post_failure_criteria, 400)}"


def _first_reason(trial: TrialSummary) -> str:
    """Why the first criterion was missed. The summary may have cut the text, so a long one is read again."""
    if not trial.missed:
        return ""
    missed = trial.missed[0]
    untrue = wording.untrue_statements(missed)
    if untrue:
        return untrue
    may_be_cut = len(missed.details or "") > _HINT_LIMIT
    result = may_be_cut and trial.result(transcript=False)
    if result:
        for whole in result.success_criteria_results:
            if (whole.description, whole.step, whole.score) == (missed.description, missed.step, missed.score):
                return (whole.details or "").strip()
    return (missed.details or missed.error or "").strip()
