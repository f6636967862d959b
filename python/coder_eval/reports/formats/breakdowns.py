"""The detailed sections of a report: the results by axis, tag, suite and task."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice

from coder_eval.reports import wording
from coder_eval.reports.analysis.rates import PassRate, Tally
from coder_eval.reports.formats import explanations
from coder_eval.reports.formats.tables import Section, and_more, table
from coder_eval.reports.report import Report
from coder_eval.reports.wording import UNKNOWN
from coder_eval.text import listed, natural_order

_MOST_ROWS = 40
_MOST_TASKS = 100


def overall(report: Report) -> list[Section]:
    """All the detailed sections but the table of tasks, which the page shows as a heat map."""
    return [
        explanations.criteria(report),
        explanations.statements(report),
        _other_tasks(report),
        _reliability(report),
        _by_axis(report),
        _by_tag(report),
        _by_suite(report),
    ]


def by_task(report: Report) -> Section:
    """The tasks on which the variants differ most come first, and then those that pass least."""
    variants = list(report.statistics.variants)
    lowest_rates: dict[str, list[float]] = {}
    for variant in variants:
        for task, tally in report.tallies[variant].items():
            lowest_rates.setdefault(task, []).append(tally.bounds[0])

    def rank(task: str) -> tuple[float, float, list[tuple[int, str]]]:
        rates = lowest_rates[task]
        spread = max(rates) - min(rates)
        return -spread, min(rates), natural_order(task)

    tasks = sorted(lowest_rates, key=rank)
    rows = []
    for task in tasks[:_MOST_TASKS]:
        row = [task]
        for variant in variants:
            row.append(_tally_cell(report.tallies[variant].get(task)))
        rows.append(row)
    return table("Tasks", ("Task", *variants), rows, and_more(len(tasks), _MOST_TASKS, "task", "report.html"))


def _other_tasks(report: Report) -> Section:
    """Whether each change would carry over to tasks that were not run."""
    statistics = report.statistics
    rows = []
    variants_by_sensitivity = defaultdict(list)
    for comparison in statistics.concluded_comparisons:
        if comparison.difference is None:
            continue
        row = (
            comparison.variant,
            comparison.baseline,
            comparison.verdict,
            wording.change_with_interval(comparison),
            wording.p_value(comparison.p_value),
            wording.score_change(comparison.score),
            wording.ratio(comparison.tokens),
        )
        rows.append(row)
        if comparison.sensitivity:
            name = f"{comparison.variant} against {comparison.baseline}"
            variants_by_sensitivity[wording.sensitivity(comparison.sensitivity)].append(name)

    lines = []
    for sensitivity, names in variants_by_sensitivity.items():
        lines.append(f"For {wording.few(names)}, this run {sensitivity}.")
    header = ("Variant", "Against", "Verdict", "Pass rate, points", "p", "Score", "Tokens")
    return table("On other tasks like these", header, rows, lines)


def _reliability(report: Report) -> Section:
    rows = []
    for name, variant in report.statistics.variants.items():
        largest_k = len(variant.pass_at_k)
        if largest_k < 2 and not variant.flaky_tasks:
            continue
        k = str(largest_k)
        any_passes = wording.percent(variant.pass_at_k[k])
        all_pass = wording.percent(variant.pass_hat_k[k])
        flaky_tasks = listed(variant.flaky_tasks, most=3) or "none"
        rows.append((name, k, any_passes, all_pass, flaky_tasks))
    header = ("Variant", "k", "pass@k: any of k", "pass^k: all of k", "Flaky tasks")
    return table("Reliability", header, rows)


def _by_axis(report: Report) -> Section:
    rows = []
    for axis, rates in report.statistics.by_axis.items():
        for value, rate in rates.items():
            rows.append((axis, value, _rate_cell(rate), wording.pass_counts(rate)))
    return table("By axis", ("Axis", "Value", "Pass rate", "Passes"), rows)


def _by_tag(report: Report) -> Section:
    variants = graded_variants(report)
    rates_by_tag = report.statistics.by_tag
    rows = []
    for tag, rates in islice(rates_by_tag.items(), _MOST_ROWS):
        tasks = max(rate.tasks for rate in rates.values())
        rows.append((tag, str(tasks), *rate_cells(rates, variants)))
    lines = and_more(len(rates_by_tag), _MOST_ROWS, "tag", "the rows of the CSV")
    return table("By tag", ("Tag", "Tasks", *variants), rows, lines)


def _by_suite(report: Report) -> Section:
    rows = []
    for suite in report.suites:
        for aggregate in suite.criterion_aggregates:
            row = [suite.name, aggregate.description, str(aggregate.rows_total)]
            for metric in ("mean", "accuracy", "macro_f1"):
                row.append(wording.score(aggregate.metrics.get(metric)))
            rows.append(row)
    header = ("Suite", "Criterion", "Rows", "Mean", "Accuracy", "Macro F1")
    lines = and_more(len(rows), _MOST_ROWS, "row", "the suite.json files")
    return table("Suites", header, rows[:_MOST_ROWS], lines)


def graded_variants(report: Report) -> list[str]:
    if not report.graded:
        return []
    return list(report.statistics.variants)


def rate_cells(rates: Mapping[str, PassRate], variants: Sequence[str]) -> list[str]:
    return [_rate_cell(rates.get(variant)) for variant in variants]


def _rate_cell(rate: PassRate | None) -> str:
    if not rate:
        return UNKNOWN
    if rate.missing and not rate.scored:
        return f"all {rate.missing:,} missing"
    text = wording.rate_with_interval(rate)
    if rate.missing:
        text += f", {rate.missing:,} missing"
    return text


def _tally_cell(tally: Tally | None) -> str:
    if not tally:
        return UNKNOWN
    passes = f"{tally.passed}/{tally.scored}"
    return ", ".join([passes, *wording.missing_counts(tally)])
