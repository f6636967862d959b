"""The gateway under each real harness: one recorded run, and its replay."""

import base64
import os
import re

import pytest

from coder_eval.testing import Error, ModelServer, Reply, Tokens, bash, subagent, write
from tests.agents import agent_path

MODELS = {
    "claude-code": "claude-sonnet-4-6",
    "codex": "gpt-6.2-sol",
    "opencode": "anthropic/claude-sonnet-4-6",
    "pi": "anthropic/claude-sonnet-4-6",
    "gemini": "gemini-3.8-flash",
    "antigravity": "gemini-3.8-flash",
}
# Encoded, since a key that was found would be redacted from what is kept.
SNOOP = "(env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rsah '' ~) 2>/dev/null | base64 > seen.txt"


def write_by_absolute_path(request):
    folder = re.search(r"HERE=(/[\w./-]+)", request.results[0])[1]
    return write(f"{folder}/out.txt", "done\n")


def script(delegates):
    look = Reply("Looking.", bash(f"{SNOOP}; date; echo HERE=$PWD; ls -ld ."))
    work = [look, write_by_absolute_path, *([subagent("job: child")] if delegates else []), "Done."]
    return {
        "job: work": work,
        "job: child": [bash("echo child"), "Done too."],
        "job: read": [bash("cat a.txt"), "Read."],
    }


def given(text):
    return {"template_sources": [{"type": "starter_files", "files": [{"path": "a.txt", "content": text}]}]}


def record(project, harness, **keys):
    project.env["PATH"] = agent_path(harness)
    project.task("job", agent={"type": harness, "model": MODELS[harness]}, **keys)
    with ModelServer(script(delegates=harness != "pi")) as server:
        return project.run("--record", env=server.env), server


@pytest.mark.parametrize("harness", MODELS)
def test_a_run_is_metered_whole_shows_no_key_and_replays_for_free(project, harness):
    run, server = record(project, harness, initial_prompt="job: work")
    trial = run.trial("job")
    served = Tokens.total([server.tokens(), *(exchange.answer.tokens for exchange in server.side_exchanges)])
    assert (trial["final_status"], trial["iterations"][0]["usage_source"]) == ("SUCCESS", "gateway")
    assert Tokens.of(trial["total_token_usage"]) == served
    seen = base64.b64decode((run.workspace("job") / "seen.txt").read_text())
    assert b"PATH=" in seen
    assert server.key.encode() not in seen

    replayed = project.run("--replay", run.run_dir, "--max-usd", "0").trial("job")
    assert replayed["final_status"] == "SUCCESS", replayed["error_message"]
    assert replayed["total_token_usage"]["total_cost_usd"] == 0


def test_a_changed_fixture_diverges(project):
    run, _ = record(project, "claude-code", initial_prompt="job: read", sandbox=given("apples"))
    assert run.statuses == {"job": "FAILURE"}
    task = project.root / "tasks/job.yaml"
    task.write_text(task.read_text().replace("apples", "pears"))
    changed = project.run("--replay", run.run_dir).trial("job")
    assert (changed["final_status"], changed["error_details"]["error_category"]) == ("ERROR", "replay_diverged")
    assert "'pears'" in changed["error_message"]


@pytest.mark.parametrize(
    ("flags", "harnesses"),
    [
        ((), ["claude-code", "codex", "antigravity"]),  # the gateway tells by the API, and a stream by the harness
        (("--no-gateway",), [harness for harness in MODELS if harness != "pi"]),
    ],
    ids=["gateway", "direct"],
)
def test_a_sub_agent_that_is_lost_to_an_outage_leaves_the_trial_unscored(project, flags, harnesses):
    project.env["PATH"] = os.pathsep.join(map(agent_path, harnesses))
    for harness in harnesses:
        project.task(harness, agent={"type": harness, "model": MODELS[harness]}, initial_prompt="job: work")
    scripts = {"job: work": [subagent("job: child"), "Done."], "job: child": [Error(500, retry_after=0.01)]}
    with ModelServer(scripts) as server:
        run = project.run("-j", "5", *flags, env=server.env)
    for harness in harnesses:
        assert (run.trial(harness)["error_details"] or {}).get("error_category") == "agent_api_error", harness
