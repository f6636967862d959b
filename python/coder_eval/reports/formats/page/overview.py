"""The parts of the page that are HTML: the conclusion and the tables."""

from collections.abc import Iterable
from html import escape
from urllib.parse import quote

from coder_eval.reports import wording
from coder_eval.reports.analysis.comparisons import Change
from coder_eval.reports.formats import breakdowns, changes, explanations, sections, triggers
from coder_eval.reports.formats.notes import notes
from coder_eval.reports.formats.tables import Section
from coder_eval.reports.headlines import Headline
from coder_eval.reports.report import Report

_BADGE_COLUMNS = ("Verdict", "Result", "Finding")
_BADGES = ("better", "worse", "same", "undecided", "passed", "failed", "regression")
_DIFF_TONES = {"+": "added", "-": "deleted"}


def parts(report: Report, night: Report) -> dict[str, str]:
    """The HTML inside each element of the template, by its id. `night` is one of the trend, or the report itself."""
    # The gate and the lines on the trend go with the latest night.
    with_gate = report if night is report.latest else night
    summary = [
        sections.variants(night),
        *sections.comparisons(night),
        explanations.differences(night),
        explanations.why(night),
        *triggers.sections(night),
        sections.checks(with_gate),
        explanations.next_step(night),
    ]
    return {
        "verdict": _heading(report, night) + _conclusion(with_gate),
        "runs": _runs(report, night),
        "falls": _section_cards([changes.fallen_tasks(night, every=True)]),
        "notes": _section_cards([notes(with_gate)]),
        "summary": _section_cards(summary),
        "pending": ' <i class="dot W"></i>pending' if night.running else "",
        "details": _section_cards(breakdowns.overall(night)),
    }


def _heading(report: Report, night: Report) -> str:
    plan = night.runs[-1].plan
    text = f"<h1>{escape(plan.experiment_id)} <span>{escape(night.name)}</span></h1>"
    text += f'<p class="muted">{escape(plan.description)}</p>'
    text += f'<p class="muted">{escape(sections.overview(night))}</p>'
    if night is not report.latest:
        text += f'<p class="notice same">This is an earlier run. The latest is {_night_link(report.latest)}.</p>'
    return text


def _night_link(night: Report) -> str:
    return f'<a href="?run={quote(night.name, safe="")}" data-run="{escape(night.name)}">{escape(night.name)}</a>'


def _runs(report: Report, shown: Report) -> str:
    """The table of the trend, with the latest night first."""
    section = changes.by_run(report)
    if not section:
        return ""
    rows = []
    for night, (_, *texts) in zip(report.trend, section.rows, strict=True):
        cells = "".join(map(_table_cell, section.header[1:], texts))
        current = ' aria-current="true"' if night is shown else ""
        rows.append(f"<tr{current}><td>{_night_link(night)}</td>{cells}</tr>")
    return _table_of(section, reversed(rows))


def _conclusion(report: Report) -> str:
    """A card for the gate, and one for each headline."""
    cards = []
    if report.gate:
        line = sections.gate_line(report.gate, report.is_shard)
        cards.append(_conclusion_card(line, f"gate {report.gate.decision}"))
    cards.extend(map(_headline_card, sections.conclusion(report)))
    return f'<ul class="conclusion">{"".join(cards)}</ul>'


def _headline_card(headline: Headline) -> str:
    if headline.is_aside:
        return _conclusion_card(headline.text, "aside")
    if headline.is_warning:
        return _conclusion_card(headline.text, "gate undecided")
    if headline.is_context:
        return _conclusion_card(headline.text, "gate same")
    if not headline.comparison:
        return _conclusion_card(headline.text)
    found = headline.comparison.on_these_tasks
    link = ""
    if found.verdict == "worse":
        address = f"#trials&variant={quote(headline.comparison.variant, safe='')}&status=failed"
        link = f'<a href="{escape(address)}">Read the trials that failed</a>'
    return _conclusion_card(headline.text, found.verdict, _large_figure(found), link)


def _large_figure(change: Change) -> str:
    if change.difference is None:
        return ""
    return f"<b>{wording.points(change.difference)}<small> points</small></b>"


def _conclusion_card(line: str, css_class: str = "", figure: str = "", link: str = "") -> str:
    claim, colon, support = line.partition(": ")
    text = f"<strong>{escape(claim)}{colon}</strong><span>{escape(support)}</span>"
    return f'<li class="{css_class}">{figure}{text}{link}</li>'


def _section_cards(parts: Iterable[Section]) -> str:
    cards = []
    for section in parts:
        if not section:
            continue
        title = escape(section.title)
        items = "".join(f"<li>{escape(line)}</li>" for line in section.lines)
        body = f"{_table(section)}<ul>{items}</ul>{_code(section)}"
        cards.append(f'<section class="card"><h2>{title}</h2>{body}</section>')
    return "".join(cards)


def _code(section: Section) -> str:
    lines = []
    for line in section.diff:
        tone = _DIFF_TONES.get(line[:1], "neutral")
        lines.append(f'<span class="{tone}">{escape(line)}</span>')
    if section.command:
        lines.append(escape(section.command))
    if not lines:
        return ""
    return '<pre class="code">' + "\n".join(lines) + "</pre>"


def _table(section: Section) -> str:
    if not section.rows:
        return ""
    rows = []
    for index, row in enumerate(section.rows):
        cells = list(map(_table_cell, section.header, row))
        if section.trials:
            cells[0] = f'<td><a href="#trial={quote(section.trials[index])}">{escape(row[0])}</a></td>'
        rows.append(f"<tr>{''.join(cells)}</tr>")
    return _table_of(section, rows)


def _table_of(section: Section, rows: Iterable[str]) -> str:
    head = "".join(f'<th scope="col">{escape(name)}</th>' for name in section.header)
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table></div>'


def _table_cell(column: str, text: str) -> str:
    if column in _BADGE_COLUMNS and text in _BADGES:
        return f'<td><span class="badge {text}">{text}</span></td>'
    return f"<td>{escape(text)}</td>"
