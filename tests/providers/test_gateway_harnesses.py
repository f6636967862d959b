"""The gateway under each real harness: one recorded run, and its replay."""

import base64
import re

import pytest

from coder_eval.testing import ModelServer, Reply, Tokens, bash, subagent, write
from tests.agents import agent_path
from tests.project import Project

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


SCRIPTS = {
    "job: work": [Reply("Looking.", bash(f"{SNOOP}; date; echo HERE=$PWD; ls -ld .")), write_by_absolute_path, "Done."],
    "job: read": [bash("cat given.txt"), "Read."],
    "job: delegate": [subagent("job: child"), "Delegated."],
    "job: child": [bash("echo child > out.txt"), "The child is done."],
}


def given(text):
    return {"template_sources": [{"type": "starter_files", "files": [{"path": "given.txt", "content": text}]}]}


@pytest.fixture(scope="module", params=MODELS)
def recorded(request, tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp(request.param))
    project.env["PATH"] = agent_path(request.param)
    agent = {"type": request.param, "model": MODELS[request.param]}
    project.task("work", agent=agent, initial_prompt="job: work")
    project.task("read", agent=agent, initial_prompt="job: read", sandbox=given("apples"))
    if request.param != "pi":
        project.task("delegate", agent=agent, initial_prompt="job: delegate")
    with ModelServer(SCRIPTS) as server:
        run = project.run("--record", "-j", 3, env=server.env)
    return project, run, server, agent


def test_every_token_is_metered_and_no_key_can_be_found(recorded):
    _, run, server, _ = recorded
    trials = [run.trial(task) for task in run.statuses]
    served = Tokens.total([server.tokens(), *(exchange.answer.tokens for exchange in server.side_exchanges)])
    assert Tokens.total(Tokens.of(trial["total_token_usage"]) for trial in trials) == served
    assert {each["usage_source"] for trial in trials for each in trial["iterations"]} == {"gateway"}
    seen = base64.b64decode((run.workspace("work") / "seen.txt").read_text())
    assert b"PATH=" in seen
    assert server.key.encode() not in seen


def test_a_replay_needs_no_key_and_gives_the_same_verdicts_unless_it_diverges(recorded):
    project, run, _, agent = recorded
    assert (run.statuses["work"], run.statuses["read"]) == ("SUCCESS", "FAILURE")
    replay = project.run("--replay", run.run_dir, "-j", 3)
    assert replay.statuses == run.statuses, [replay.trial(task)["error_message"] for task in run.statuses]
    assert replay.trial("work")["total_token_usage"]["total_cost_usd"] == 0
    if agent["type"] == "claude-code":
        project.task("read", agent=agent, initial_prompt="job: read", sandbox=given("pears"))
        changed = project.run("--replay", run.run_dir, "-j", 3)
        assert changed.statuses == {**run.statuses, "read": "ERROR"}
        assert "'pears'" in changed.trial("read")["error_message"]
