"""Real CLIs' recorded streams, against what the model server really served."""

import json
import random
from itertools import pairwise

import pytest

from coder_eval import _core
from tests.project import SHARED, require
from tests.stream import ledgers

HARNESSES = ["claude-code", "pi", "codex", "opencode", "gemini", "antigravity"]
COUNTS = ["tool_calls", "failed_tool_calls", "subagent_tool_calls", "model_turns", "final_text"]


def recordings(harness):
    files = sorted((SHARED / "streams" / harness).glob("*.jsonl"))
    require(files, "the recorded streams are absent")
    return files


def record(harness, chunks):
    ledger = _core.Ledger(harness)
    for chunk in chunks:
        ledger.feed(chunk)
    ledger.finish()
    return ledgers.summary(ledger), ledgers.calls(ledger), ledgers.messages(ledger)


def flat(account):
    return {key: account[key] for key in COUNTS} | {f"tokens.{key}": n for key, n in account["tokens"].items()}


@pytest.mark.parametrize("harness", HARNESSES)
def test_parse_matches_what_was_served(project, harness):
    files = recordings(harness)
    outcome = project.cli("parse", "--harness", harness, "--json", *files)
    found, wanted = {}, {}
    for file, line in zip(files, outcome.stdout.splitlines(), strict=True):
        account, truth = json.loads(line), json.loads(file.with_suffix(".truth.json").read_text())
        known = [key for key in flat(truth) if not {key, key.split(".")[0]} & set(truth["not_in_stream"])]
        found[file.stem] = {key: flat(account)[key] for key in known} | {"complete": account["complete"]}
        cut = truth["exit_code"] == -9 or file.stem.endswith("_cut")
        wanted[file.stem] = {key: flat(truth)[key] for key in known} | {"complete": not cut}
        if "list_cost_usd" in truth and not truth["not_in_stream"]:
            assert account["cost_usd"] == pytest.approx(truth["list_cost_usd"]), file
    assert found == wanted


@pytest.mark.parametrize("harness", HARNESSES)
def test_chunking_changes_nothing_and_every_line_is_understood(harness):
    rng = random.Random(0)
    for file in recordings(harness):
        data, truth = file.read_bytes(), json.loads(file.with_suffix(".truth.json").read_text())
        cuts = sorted({0, len(data), *rng.choices(range(len(data)), k=300)})
        summary, calls, _ = whole = record(harness, [data])
        assert record(harness, (data[a:b] for a, b in pairwise(cuts))) == whole, file
        assert summary["stream_anomalies"] == ({"cut_lines": 1} if file.stem.endswith("_cut") else {}), file
        if file.stem.removeprefix("v1_").startswith("api_error"):
            assert summary["error"]["status"] in (truth["failed_requests"][-1], None), file
        elif "tool_cap" not in file.stem:
            assert summary["error"] is summary["retrying"] is None, file
        if "tool_ids" in truth and "tool_ids" not in truth["not_in_stream"]:
            assert {call["tool_id"] for call in calls if not call["parent_tool_id"]} == set(truth["tool_ids"]), file
        if harness != "opencode" and "model" not in truth["not_in_stream"]:
            assert summary["model_used"] == truth["model"], file


@pytest.mark.parametrize("harness", HARNESSES)
def test_calls_have_canonical_names_and_parameters(harness):
    recordings(harness)
    _, calls, _ = record(harness, [(SHARED / "streams" / harness / "tools.jsonl").read_bytes()])
    assert {call["tool_name"] for call in calls} <= {"Bash", "Read", "Write", "Edit"}
    for call in calls:
        value = call["parameters"]["command" if call["tool_name"] == "Bash" else "file_path"]
        assert "bash -lc" not in value
        assert call["result_status"] == "success"


@pytest.mark.parametrize("harness", ["claude-code", "codex", "antigravity"])
def test_a_subagent_nests_under_the_call_that_spawned_it(harness):
    recordings(harness)
    _, calls, _ = record(harness, [(SHARED / "streams" / harness / "subagent.jsonl").read_bytes()])
    assert calls[0]["tool_name"] == "Agent"
    assert {call["parent_tool_id"] for call in calls} == {None, calls[0]["tool_id"]}


@pytest.mark.parametrize(
    "name", ["claude-code/api_error_529", "pi/api_error_529", "codex/api_error_401", "antigravity/api_error_429"]
)
def test_a_stream_that_stops_during_retries_says_so(name):
    harness = name.partition("/")[0]
    recordings(harness)
    summary, _, _ = record(harness, (SHARED / "streams" / f"{name}.jsonl").read_bytes().splitlines(True)[:-2])
    assert summary["retrying"]["status"] == int(name[-3:])
