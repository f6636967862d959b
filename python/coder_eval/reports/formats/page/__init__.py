"""`report.html`: one file that needs no network.

The conclusion and the tables are HTML. The plots, the heat map and the trials are data that the page's script draws.
"""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from hashlib import sha256
from html import escape
from pathlib import Path
from typing import Any

from coder_eval.reports.excerpts import excerpt
from coder_eval.reports.formats.exports import to_compact_json
from coder_eval.reports.formats.page import overview, plots
from coder_eval.reports.formats.page.packing import EXAMPLES, Packer
from coder_eval.reports.report import Report

_ASSETS = Path(__file__).with_name("assets")
_STYLES = ("page.css", "overview.css", "trial.css")
_SHARED_SCRIPTS = ("dom.js", "address.js", "source.js")
_TRIAL_SCRIPTS = (
    "markup.js",
    "summary.js",
    "criteria.js",
    "changes.js",
    "transcript.js",
    "comparison.js",
    "list.js",
    "trial.js",
)
"""What draws the list of trials, a trial and a comparison."""

_SCRIPTS = (*_SHARED_SCRIPTS, *_TRIAL_SCRIPTS, "parts.js", "plots.js", "trend.js", "matrix.js")
_SLOT = re.compile(r"\{\{(\w+)\}\}")
_MOST_FINDINGS = 50


def render(report: Report) -> Iterator[bytes]:
    before_data, after_data = _template(report, report.latest, is_served=False)
    yield before_data
    yield b'<div id="packs" hidden>'
    yield from _packs_and_data(report, report.latest, Packer(report.latest))
    yield b"</div>"

    earlier_nights = report.trend[:-1]
    for night in earlier_nights:
        yield f'<template data-run="{escape(night.name)}">'.encode()
        yield _loose_parts(report, night)
        yield b'<div data-part="packs">'
        yield from _packs_and_data(report, night, Packer(night, share=1 / len(earlier_nights)))
        yield b"</div></template>"
    yield after_data


def served(report: Report, night: Report, state: object) -> bytes:
    """The page without its trials, which it asks a server for. `state` stands in for the answer to a first poll."""
    before_data, after_data = _template(report, night, is_served=True)
    data = _data_element(report, night, Packer(night))
    return b'%b<div id="packs" hidden>%b</div>%b%b' % (before_data, data, _json_element("state", state), after_data)


def served_update(report: Report, night: Report) -> bytes:
    """What brings a served page up to date."""
    data = _data_element(report, night, Packer(night))
    return b'%b<div data-part="packs">%b</div>' % (_loose_parts(report, night), data)


def plain_page(title: str, body: str) -> bytes:
    """A page in the same style that has no script. `body` is HTML."""
    style = _style()
    body = f'<header><a class="brand" href="./">coder-eval</a></header><main>{body}</main>'
    slots = {"policy": _policy(style), "style": style, "title": escape(title), "body": body}
    return _fill_slots(_asset("document.html"), slots)


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


def _style() -> str:
    return "\n".join(map(_asset, _STYLES))


def _markdown_library() -> str:
    """It is inside a function, so that the page opens without running it."""
    library = _asset("vendor/marked.umd.js")
    return f"function loadMarked() {{\n{library}\n}}"


def _fill_slots(template: str, slots: Mapping[str, str]) -> bytes:
    return _SLOT.sub(lambda match: slots[match[1]], template).encode()


def _template(report: Report, night: Report, *, is_served: bool) -> tuple[bytes, bytes]:
    """The page before its data, and after."""
    style = _style()
    scripts = (*_SCRIPTS, "live.js", "main.js") if is_served else (*_SCRIPTS, "main.js")
    script = "\n".join([_markdown_library(), *map(_asset, scripts)])
    policy = f"{_policy(style)}; script-src {_policy_hash(script)}"
    if is_served:
        policy += "; connect-src 'self'"
    slots = {"policy": policy, "style": style, "script": script, "title": escape(_title(night))}
    slots |= overview.parts(report, night)
    document = _asset("document.html").replace("{{body}}", _asset("page.html"))
    before_data, after_data = document.split("{{data}}")
    return _fill_slots(before_data, slots), _fill_slots(after_data, slots)


def _title(night: Report) -> str:
    """The run comes first, since a narrow tab shows only the start."""
    return f"{night.name} · {night.runs[-1].plan.experiment_id}"


def _policy(style: str) -> str:
    return f"default-src 'none'; img-src data:; style-src {_policy_hash(style)}"


def _policy_hash(text: str) -> str:
    digest = sha256(text.encode()).digest()
    return f"'sha256-{b64encode(digest).decode()}'"


def _loose_parts(report: Report, night: Report) -> bytes:
    """`parts.js` puts each into the element that it names."""
    parts = overview.parts(report, night)
    return "".join(f'<div data-part="{name}">{content}</div>' for name, content in parts.items()).encode()


def _packs_and_data(report: Report, night: Report, packer: Packer) -> Iterator[bytes]:
    for number, pack in enumerate(packer.packs()):
        yield b'<script type="text/plain" id="pack-%d">%b</script>\n' % (number, pack)
    yield _data_element(report, night, packer)


def _data_element(report: Report, night: Report, packer: Packer) -> bytes:
    return _json_element("data", _script_data(report, night, packer))


def _json_element(element_id: str, value: object) -> bytes:
    data = to_compact_json(value)
    # Without this, "</script>" in a task's text would end the element.
    data = data.replace(b"<", b"\\u003c")
    return b'<script type="application/json" id="%b">%b</script>' % (element_id.encode(), data)


def _script_data(report: Report, night: Report, packer: Packer) -> dict[str, Any]:
    findings = []
    for group in night.findings[:_MOST_FINDINGS]:
        leads = [(lead.trial.name, lead.reasons) for lead in group.examples(EXAMPLES)]
        findings.append({"cause": excerpt(group.cause, 300), "count": len(group.leads), "leads": leads})
    return {
        "run": night.name,
        "title": _title(night),
        "baseline": night.statistics.baseline,
        "against": plots.against(night),
        "variants": plots.variant_marks(night.statistics),
        "intervals": plots.interval_plots(night.statistics),
        "trend": plots.trend(report),
        "findings": findings,
        "moreFindings": len(night.findings) - len(findings),
        **packer.index(),
    }
