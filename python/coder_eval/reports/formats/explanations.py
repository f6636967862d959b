"""The sections that say why the variants differ, and what to do next."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from attrs import evolve

from coder_eval.reports import wording
from coder_eval.reports.analysis.advice import NextStep
from coder_eval.reports.analysis.why import Frequency
from coder_eval.reports.excerpts import excerpt
from coder_eval.reports.formats.tables import Section, and_more, table
from coder_eval.reports.report import Report
from coder_eval.reports.wording import UNKNOWN, few
from coder_eval.text import counted, listed

_MOST_SKILLS = 8
_MOST_DIFFERENCES = 16
_MOST_DIFF_LINES = 20
_MOST_OF_A_KIND = 4
_MOST_ROWS = 40
_MOST_STATEMENTS = 200
_NAME_LIMIT = 70
_STATEMENT_LIMIT = 240
_NOTABLE_SPREAD = 0.1
"""The summary shows a criterion or a test whose pass rates differ by this much."""
_NOTABLE_SPREAD_OF_USE = 0.25


def differences(report: Report) -> Section:
    """All that differs between the two sides of each comparison. A change that several share is shown once."""
    sides_by_change: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    lines = []
    comparisons = (*report.statistics.concluded_comparisons, *report.statistics.comparisons)
    compared = {(each.baseline, each.variant): each for each in comparisons}
    for comparison in compared.values():
        sides = f"{comparison.baseline} → {comparison.variant}"
        if comparison.tasks and not comparison.differences:
            lines.append(f"{sides}: no difference was found in their settings, files or models.")
        for difference in comparison.differences:
            what = difference.key
            if difference.tasks < comparison.tasks:
                what += f", in {counted(difference.tasks, 'task')}"
            how = f"{difference.baseline or 'not set'} → {difference.variant or 'not set'}"
            sides_by_change[what, how, difference.diff].append(sides)

    rows = []
    diff: list[str] = []
    for (what, how, diff_lines), all_sides in islice(sides_by_change.items(), _MOST_DIFFERENCES):
        between = listed(all_sides, most=2)
        if diff_lines and len(diff) < 2 * _MOST_DIFF_LINES:
            how = "see the diff"
            diff += [f"@@ {what} ({between})", *diff_lines[:_MOST_DIFF_LINES]]
            if len(diff_lines) > _MOST_DIFF_LINES:
                diff.append(f"@@ run.json has {counted(len(diff_lines) - _MOST_DIFF_LINES, 'more line')}")
        # With one comparison, there is no need to say which.
        rows.append((what, how, between if len(compared) > 1 else UNKNOWN))
    lines = lines[:_MOST_OF_A_KIND] + and_more(len(lines), _MOST_OF_A_KIND, "such comparison")
    lines += and_more(len(sides_by_change), _MOST_DIFFERENCES, "difference")
    return evolve(table("What was changed", ("What", "How", "Between"), rows, lines), diff=diff)


def why(report: Report) -> Section:
    """The skills, and the criteria, tests, tools and commands on which the variants differ most."""
    found = report.why
    skills = found.skills
    unused = []
    if len(skills) > _MOST_SKILLS:
        # Most skills of a large collection are idle, and would take the rows of those that fired.
        unused = [skill.name for skill in skills if not any(skill.shares)]
        skills = tuple(skill for skill in skills if any(skill.shares))
    rows = [
        *_rows("Used the skill", skills[:_MOST_SKILLS], found.variants, "not given"),
        *_rows("Met", _notable(found.criteria, _NOTABLE_SPREAD), found.variants),
        *_rows("Passed", _notable(found.tests, _NOTABLE_SPREAD), found.variants),
        *_rows("Met", _notable(found.statements, _NOTABLE_SPREAD), found.variants),
        *_rows("Called", _notable(found.tools, _NOTABLE_SPREAD_OF_USE), found.variants),
        *_rows("Ran", _notable(found.commands, _NOTABLE_SPREAD_OF_USE), found.variants),
    ]
    lines = and_more(len(skills), _MOST_SKILLS, "skill")
    if unused:
        lines.append(f"No trial used {few(unused)}.")
    comparisons = report.statistics.concluded_comparisons
    left_out = dict.fromkeys(each for comparison in comparisons for each in comparison.criteria_left_out)
    for each in list(left_out)[:_MOST_OF_A_KIND]:
        criterion = excerpt(each.criterion, _NAME_LIMIT)
        lines.append(f"“{criterion}” is left out of the verdict, because {each.variant} was not given {each.lacks}.")
    lines += and_more(len(left_out), _MOST_OF_A_KIND, "such case")
    title = "Why" if len(found.variants) > 1 else "Skills"
    return Section(title, ("Trials that", *found.variants), rows, lines)


def criteria(report: Report) -> Section:
    """Each criterion's and each test's pass rate."""
    found = report.why
    rows = [
        *_rows("Met", found.criteria[:_MOST_ROWS], found.variants),
        *_rows("Passed", found.tests[:_MOST_ROWS], found.variants),
    ]
    lines = and_more(len(found.criteria) + len(found.tests), len(rows), "row")
    return table("Criteria and tests", ("Trials that", *found.variants), rows, lines)


def statements(report: Report) -> Section:
    """Each judged statement's pass rate."""
    found = report.why
    shown = found.statements[:_MOST_STATEMENTS]
    rows = list(_rows("Met", shown, found.variants, name_limit=_STATEMENT_LIMIT))
    lines = and_more(len(found.statements), len(rows), "statement")
    return table("Statements", ("Trials that", *found.variants), rows, lines)


def _notable(frequencies: Sequence[Frequency], least_spread: float) -> list[Frequency]:
    return [each for each in frequencies[:_MOST_OF_A_KIND] if each.spread >= least_spread - 1e-9]


def _rows(
    verb: str,
    frequencies: Sequence[Frequency],
    variants: Sequence[str],
    absent: str = UNKNOWN,
    name_limit: int = _NAME_LIMIT,
) -> Iterator[list[str]]:
    for frequency in frequencies:
        row = [f"{verb} “{excerpt(frequency.name, name_limit)}”"]
        for variant in variants:
            if variant in frequency.variants:
                held, trials = frequency.variants[variant]
                row.append(f"{held:,} of {trials:,}")
            else:
                row.append(absent)
        yield row


def next_step(report: Report) -> Section:
    """What would decide an undecided run, and which tasks and criteria cannot show a difference."""
    leading = report.statistics.concluded_comparisons
    if not leading or report.running:
        return Section("Next")
    advice = report.advice
    uninformative = {
        "tasks always pass": advice.always_passing_tasks,
        "tasks always fail": advice.always_failing_tasks,
        "criteria are always met": [f"“{excerpt(name, _NAME_LIMIT)}”" for name in advice.always_passing_criteria],
        "criteria are never met": [f"“{excerpt(name, _NAME_LIMIT)}”" for name in advice.always_failing_criteria],
    }
    if report.against:
        # What passes on both sides of a change is what will catch the next regression.
        del uninformative["tasks always pass"], uninformative["criteria are always met"]
    lines = []
    for finding, names in uninformative.items():
        if names:
            lines.append(f"These {finding}, under every variant, so they cannot show a difference: {few(names)}.")
    if any(comparison.tasks == 1 for comparison in leading):
        lines.append("One task says little about other tasks, however often it is repeated. Add more tasks.")

    command = None
    if advice.next_step:
        lines.append(_step_line(advice.next_step))
        command = shlex.join(map(_shortened_path, advice.next_step.command))
    elif any(comparison.tasks and comparison.on_these_tasks.verdict == "undecided" for comparison in leading):
        lines.append("To decide, give both sides more repeats or more tasks, or set a wider --margin.")
    return Section("Next", lines=lines, command=command)


def _step_line(step: NextStep) -> str:
    costs = wording.cost_and_time(step.cost_usd, step.seconds)
    estimate = f" (about {costs})" if costs else ""
    trials = counted(step.trials, "more trial")
    return f"The cheapest way to decide {step.variant} against {step.baseline} is likely to be {trials}{estimate}:"


def _shortened_path(argument: str) -> str:
    """A path below the working directory is given from there, which also keeps a home folder out of a comment."""
    folder = os.getcwd().rstrip("/") + "/"
    if argument.startswith(folder) and not argument.startswith(folder + "-"):
        return argument.removeprefix(folder)
    return argument
