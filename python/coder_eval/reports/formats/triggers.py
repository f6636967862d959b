"""The sections on how well skills trigger."""

from collections import defaultdict
from collections.abc import Mapping

from coder_eval.reports import wording
from coder_eval.reports.analysis.rates import PassRate
from coder_eval.reports.analysis.triggers import Confusion, Mistrigger, TriggerRates, Triggers
from coder_eval.reports.excerpts import excerpt
from coder_eval.reports.formats.tables import Section, and_more, table
from coder_eval.reports.report import Report
from coder_eval.text import listed

_MOST_ROWS = 60
_PROMPT_LIMIT = 70
_NO_SKILL = "no skill"


def sections(report: Report) -> list[Section]:
    return [_rates(report.triggers), _mistakes(report.triggers), _confusion(report.triggers)]


def _table(title: str, header: tuple[str, ...], rows: list[tuple[str, ...]], lines: list[str]) -> Section:
    """Each row starts with its variant, which is left out if all have the same."""
    if len({row[0] for row in rows}) == 1:
        rows = [(wording.UNKNOWN, *row[1:]) for row in rows]
    return table(title, ("Variant", *header), rows[:_MOST_ROWS], and_more(len(rows), _MOST_ROWS, "row") + lines)


def _rates(by_variant: Mapping[str, Triggers]) -> Section:
    totals = []
    rows = []
    lines = []
    for variant, triggers in by_variant.items():
        if len(triggers.skills) > 1:
            totals.append(_rates_row(variant, "all skills", triggers.overall))
        rows += [_rates_row(variant, skill, rates) for skill, rates in triggers.skills.items()]
        # The notes name the rest of the collection.
        undescribed = [skill for skill in triggers.undescribed if skill in triggers.skills]
        if undescribed:
            names = listed(undescribed, most=_MOST_ROWS)
            lines.append(f"In {variant}, the model was not shown the whole description of {names}.")
    rows.sort(key=lambda row: row[1])
    return _table("Triggers", ("Skill", "Recall", "False triggers"), totals + rows, lines)


def _rates_row(variant: str, name: str, rates: TriggerRates) -> tuple[str, ...]:
    return variant, name, _rate(rates.recall), _rate(rates.false_triggers)


def _rate(rate: PassRate | None) -> str:
    if rate is None:
        return wording.UNKNOWN
    return f"{wording.rate_with_interval(rate)}, {rate.passed:,} of {rate.scored:,}"


def _mistakes(by_variant: Mapping[str, Triggers]) -> Section:
    rows: list[tuple[str, ...]] = []
    for variant, triggers in by_variant.items():
        for mistake in triggers.mistakes:
            prompt = excerpt(mistake.prompt, _PROMPT_LIMIT) or mistake.task_id
            rows.append((variant, prompt, _what_happened(mistake)))
    return _table("Missed and false triggers", ("Prompt", "What happened"), rows, [])


def _what_happened(mistake: Mistrigger) -> str:
    trials = f"{mistake.wrong:,} of {mistake.scored:,}"
    if not mistake.should_trigger:
        return f"{mistake.skill} fired in {trials}"
    instead = ", ".join(f"{skill} ({count:,})" for skill, count in mistake.fired_instead.items())
    return f"{mistake.skill} was missed in {trials}; {instead or _NO_SKILL} fired"


def _confusion(by_variant: Mapping[str, Triggers]) -> Section:
    """A column for each skill of a collection would not fit, so a row lists only what fired."""
    rows: list[tuple[str, ...]] = []
    skills: set[str | None] = set()
    for variant, triggers in by_variant.items():
        by_expected: dict[str | None, list[Confusion]] = defaultdict(list)
        for cell in triggers.confusion:
            by_expected[cell.expected].append(cell)
            skills.update((cell.expected, cell.fired))
        for expected, cells in by_expected.items():
            cells.sort(key=lambda cell: -cell.trials)
            fired = "; ".join(f"{cell.fired or _NO_SKILL}: {cell.trials:,}" for cell in cells)
            rows.append((variant, expected or _NO_SKILL, fired))
    if len(skills - {None}) < 2:
        rows = []
    return _table("Confusion between skills", ("Expected", "Fired, in trials"), rows, [])
