"""`report.html`: one file that needs no network. The verdict and tables are HTML; the rest is data for its script."""

import re
from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256
from html import escape
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from coder_eval.reports import wording
from coder_eval.reports.analysis.inference import Estimate
from coder_eval.reports.analysis.statistics import Rate
from coder_eval.reports.formats import sections
from coder_eval.reports.formats.exports import to_json
from coder_eval.reports.formats.page.packing import Packer
from coder_eval.reports.formats.sections import Section
from coder_eval.reports.report import Report
from coder_eval.reports.trials import clip

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("dom.js", "plots.js", "matrix.js", "trial.js", "main.js")
_TONES = ("better", "worse", "undecided", "passed", "failed")


def _cell(column: str, text: str) -> str:
    badged = column in ("Verdict", "Result") and text in _TONES
    return f'<td><span class="badge {text}">{text}</span></td>' if badged else f"<td>{escape(text)}</td>"


def _table(section: Section) -> str:
    head = "".join(f'<th scope="col">{escape(name)}</th>' for name in section.header)
    body = "".join(f"<tr>{''.join(map(_cell, section.header, row))}</tr>" for row in section.rows)
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _cards(*parts: Section) -> str:
    cards = []
    for part in filter(None, parts):
        lines = "".join(f"<li>{escape(line)}</li>" for line in part.lines)
        table = _table(part) if part.rows else ""
        cards.append(f'<section class="card"><h2>{escape(part.title)}</h2>{table}<ul>{lines}</ul></section>')
    return "".join(cards)


def _verdict(report: Report) -> str:
    """A card for each line. A comparison's card leads with its figure."""
    styles = [(f"gate {report.gate.decision}", "")] if report.gate else []
    for one in report.statistics.comparisons if report.graded else ():
        figure = "" if one.difference is None else f"<b>{wording.points(one.difference)}<small> points</small></b>"
        styles.append((one.verdict, figure))
    cards = []
    for line, (tone, figure) in zip(sections.verdict(report), chain(styles, repeat(("", ""))), strict=False):
        claim, colon, support = map(escape, line.partition(": "))
        cards.append(f'<li class="{tone}">{figure}<strong>{claim}{colon}</strong><span>{support}</span></li>')
    return "".join(cards)


def _mark(name: str, estimate: Estimate, label: str) -> dict[str, Any]:
    return {"name": name, "value": estimate.value, "interval": estimate.interval, "label": label}


def _rate_mark(name: str, rate: Rate) -> dict[str, Any]:
    return {"name": name, "value": rate.pass_rate, "interval": rate.interval, "label": wording.rate(rate)}


def _intervals(report: Report) -> list[dict[str, Any]]:
    """A plot for each figure. `even` is where the baseline lies, and `good` the side of it to be on."""
    statistics = report.statistics
    compared = [(one, one.difference) for one in statistics.comparisons if one.difference is not None]
    rates = [_mark(one.variant, Estimate(by, one.interval, one.p_value), wording.shift(one)) for one, by in compared]
    scores = [_mark(one.variant, one.score, wording.score_shift(one.score)) for one, _ in compared if one.score]
    plots = [
        {"title": "Pass rate", "unit": "points", "even": 0, "good": 1, "marks": rates},
        {"title": "Score", "unit": "score", "even": 0, "good": 1, "marks": scores},
    ]
    for title, figure in (("Cost", "cost_usd"), ("Tokens", "tokens"), ("Time", "seconds")):
        changes = [(one.variant, getattr(one, figure)) for one, _ in compared]
        marks = [
            _mark(name, change.ratio, wording.ratio(change)) for name, change in changes if change and change.ratio
        ]
        plots.append({"title": title, "unit": "ratio", "even": 1, "good": -1, "marks": marks})
    alone = [_rate_mark(name, rate) for name, rate in statistics.variants.items() if rate.scored]
    return [plot for plot in plots if plot["marks"]] or [{"title": "Pass rate", "unit": "percent", "marks": alone}]


def _data(report: Report, packer: Packer) -> dict[str, Any]:
    variants = report.statistics.variants
    return {
        "baseline": report.statistics.baseline,
        "variants": [
            _rate_mark(name, one) | {"cost": one.mean_cost_usd, "seconds": one.mean_seconds}
            for name, one in variants.items()
        ],
        "intervals": _intervals(report),
        "trend": [
            {"run": run.path.name, "marks": [_rate_mark(name, rate) for name, rate in rates.items() if rate.scored]}
            for run, rates in report.trend
        ],
        "findings": [
            {
                "cause": clip(finding.cause, 300),
                "count": len(finding.leads),
                "leads": [(lead.trial.name, lead.reasons) for lead in finding.examples(12)],
            }
            for finding in report.findings[:50]
        ],
        **packer.index(),
    }


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def render(report: Report) -> Iterator[bytes]:
    style = (_ASSETS / "page.css").read_text("utf-8")
    script = "\n".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS)
    slots = {
        "policy": f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
        "style": style,
        "script": script,
        "experiment": escape(report.runs[-1].plan.experiment_id),
        "run": escape(report.name),
        "description": escape(report.runs[-1].plan.description),
        "overview": escape(sections.overview(report)),
        "verdict": _verdict(report),
        "notes": _cards(sections.notes(report)),
        "summary": _cards(
            sections.variants(report), sections.comparisons(report), sections.last_axis(report), sections.checks(report)
        ),
        "details": _cards(sections.reliability(report), *sections.breakdowns(report)),
    }
    before, after = (
        re.sub(r"\{\{(\w+)\}\}", lambda slot: slots[slot[1]], half).encode()
        for half in (_ASSETS / "page.html").read_text("utf-8").split("{{data}}")
    )
    yield before
    packer = Packer(report)
    for number, pack in enumerate(packer.packs()):
        yield b'<script type="text/plain" id="pack-%d">%b</script>\n' % (number, pack)
    data = to_json(_data(report, packer), pretty=False).replace(b"<", b"\\u003c")
    yield b'<script type="application/json" id="data">%b</script>' % data
    yield after
