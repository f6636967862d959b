import codecs
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from coder_eval.errors import BadInput

if TYPE_CHECKING:
    from coder_eval._core import Ledger

commands = typer.Typer()

_BUCKETS = {
    "uncached_input": "uncached_input_tokens",
    "output": "output_tokens",
    "cache_creation": "cache_creation_input_tokens",
    "cache_read": "cache_read_input_tokens",
}


@commands.command()
def parse(
    files: Annotated[list[Path], typer.Argument(help="Raw streams.", exists=True, dir_okay=False, metavar="FILE...")],
    harness: Annotated[str, typer.Option(help="The harness that printed them, or `canonical`.")],
    model: Annotated[str | None, typer.Option(help="The model to price by, where a stream names none.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each file.")] = False,
) -> None:
    """Account for an agent's raw stream: calls, turns, tokens and cost."""
    from coder_eval import _core
    from coder_eval.providers.prices import Prices

    dialect = "canonical" if harness == "command" else harness
    if dialect not in _core.DIALECTS:
        raise BadInput(f"no stream format is known for `{harness}`; choose from {', '.join(_core.DIALECTS)}")
    prices = Prices({})
    for file in files:
        # Pi gives a model that it does not know another's price, and says so only on stderr.
        ledger = _core.Ledger(dialect, model=model, rates=prices.rates, ignore_reported_costs=dialect == "pi")
        _feed(ledger, file)
        summary = json.loads(ledger.summary())
        account = _account(summary)
        print(json.dumps(account) if as_json else _describe(file, account))
        for remark in _remarks(summary, harness):
            print(f"{file}: {remark}", file=sys.stderr)


def _feed(ledger: "Ledger", file: Path) -> None:
    with file.open("rb") as stream:
        chunks: Iterator[bytes] = iter(partial(stream.read, 1 << 18), b"")
        if stream.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell saves it
            chunks = map(str.encode, codecs.iterdecode(chunks, "utf-16", errors="replace"))
        for chunk in chunks:
            ledger.feed(chunk)
    ledger.finish()


def _account(summary: dict[str, Any]) -> dict[str, Any]:
    total, side = summary["token_usage"] or {}, summary["side_request_usage"] or {}
    return {
        **{key: summary[key] for key in ("tool_calls", "failed_tool_calls", "subagent_tool_calls")},
        "model_turns": summary["assistant_turn_count"],
        "tokens": {bucket: total.get(key, 0) - side.get(key, 0) for bucket, key in _BUCKETS.items()},
        "cost_usd": total.get("total_cost_usd"),
        "final_text": summary["final_text"],
        "complete": summary["complete"],
    }


def _describe(file: Path, account: dict[str, Any]) -> str:
    cost, text = account["cost_usd"], account["final_text"]
    rows = {
        "tool calls": "{tool_calls} ({failed_tool_calls} failed), and {subagent_tool_calls} by sub-agents".format(
            **account
        ),
        "model turns": account["model_turns"],
        "tokens": ", ".join(f"{count:,} {bucket.replace('_', ' ')}" for bucket, count in account["tokens"].items()),
        "cost": "unknown" if cost is None else f"${cost:.4f}",
        "final text": "none" if text is None else repr(text),
        "complete": "yes" if account["complete"] else "no",
    }
    return "\n".join([str(file), *(f"  {name:<12} {value}" for name, value in rows.items())])


def _remarks(summary: dict[str, Any], harness: str) -> list[str]:
    remarks = [f"{kind.replace('_', ' ')}: {count}" for kind, count in summary["stream_anomalies"].items()]
    if error := summary["error"]:
        remarks.append(f"ended with an error: {error['message']!r}")
    if not summary["events"] and not summary["complete"]:
        remarks.append(f"no line is an event of `{harness}`" + ("; check --harness" if remarks else ""))
    return remarks
