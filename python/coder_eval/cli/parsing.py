"""`parse`: counts what an agent's saved output shows."""

import codecs
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from coder_eval.errors import BadInput

commands = typer.Typer()

Json = dict[str, Any]

_CHUNK_BYTES = 256 * 1024
_TOKEN_BUCKETS = {
    "uncached_input": "uncached_input_tokens",
    "output": "output_tokens",
    "cache_creation": "cache_creation_input_tokens",
    "cache_read": "cache_read_input_tokens",
}
"""Each bucket's name in this command's output, and in the ledger's summary."""


_SHARED_DIALECTS = {"command": "canonical", "copilot": "acp", "qwen": "acp"}


@commands.command()
def parse(
    files: Annotated[
        list[Path], Argument(help="Files with an agent's JSON output.", exists=True, dir_okay=False, metavar="FILE...")
    ],
    harness: Annotated[str, Option(help="The agent that printed the files, such as codex, or `canonical`.")],
    model: Annotated[str | None, Option(help="Use this model's prices if a file names no model.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each file.")] = False,
) -> None:
    """Count the tool calls, turns, tokens and cost in an agent's saved output."""
    from coder_eval import _core
    from coder_eval.providers.prices import Prices

    dialect = _SHARED_DIALECTS.get(harness, harness)
    if dialect not in _core.DIALECTS:
        raise BadInput(f"no stream format is known for `{harness}`; choose from {', '.join(_core.DIALECTS)}")
    prices = Prices({})
    # Pi gives a model that it does not know the price of another, and says so only on stderr.
    ignore_reported_costs = dialect == "pi"
    for file in files:
        ledger = _core.Ledger(dialect, model=model, rates=prices.rates, ignore_reported_costs=ignore_reported_costs)
        for chunk in _utf8_chunks(file):
            ledger.feed(chunk)
        ledger.finish()

        summary = json.loads(ledger.summary())
        totals = _totals(summary)
        if as_json:
            print(json.dumps(totals))
        else:
            _print_totals(file, totals)
        for warning in _warnings(summary, harness):
            print(f"{file}: {warning}", file=sys.stderr)


def _utf8_chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        chunks = iter(partial(stream.read, _CHUNK_BYTES), b"")
        # PowerShell saves a program's output as UTF-16.
        if stream.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            for text in codecs.iterdecode(chunks, "utf-16", errors="replace"):
                yield text.encode()
        else:
            yield from chunks


def _totals(summary: Json) -> Json:
    usage = summary["token_usage"] or {}
    side_requests = summary["side_request_usage"] or {}
    tokens = {}
    for bucket, key in _TOKEN_BUCKETS.items():
        tokens[bucket] = usage.get(key, 0) - side_requests.get(key, 0)
    return {
        "tool_calls": summary["tool_calls"],
        "failed_tool_calls": summary["failed_tool_calls"],
        "subagent_tool_calls": summary["subagent_tool_calls"],
        "model_turns": summary["assistant_turn_count"],
        "tokens": tokens,
        "cost_usd": usage.get("total_cost_usd"),
        "final_text": summary["final_text"],
        "complete": summary["complete"],
    }


def _print_totals(file: Path, totals: Json) -> None:
    calls = "{tool_calls} ({failed_tool_calls} failed), and {subagent_tool_calls} by sub-agents"
    tokens = []
    for bucket, count in totals["tokens"].items():
        tokens.append(f"{count:,} {bucket.replace('_', ' ')}")
    cost = totals["cost_usd"]
    final_text = totals["final_text"]
    rows = {
        "tool calls": calls.format(**totals),
        "model turns": totals["model_turns"],
        "tokens": ", ".join(tokens),
        "cost": "unknown" if cost is None else f"${cost:.4f}",
        "final text": "none" if final_text is None else repr(final_text),
        "complete": "yes" if totals["complete"] else "no",
    }
    print(file)
    for name, value in rows.items():
        print(f"  {name:<12} {value}")


def _warnings(summary: Json, harness: str) -> list[str]:
    warnings = []
    for kind, count in summary["stream_anomalies"].items():
        warnings.append(f"{kind.replace('_', ' ')}: {count}")
    if summary["error"]:
        warnings.append(f"ended with an error: {summary['error']['message']!r}")
    if not summary["events"] and not summary["complete"]:
        warning = f"no line is an event of `{harness}`"
        if warnings:
            # The file has lines, so they may be another harness's.
            warning += "; check --harness"
        warnings.append(warning)
    return warnings
