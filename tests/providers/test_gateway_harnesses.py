"""The gateway under each real harness: one recorded run, and its replay."""

import base64
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from coder_eval.testing import Error, ModelServer, Reply, Tokens, bash, subagent, write
from tests.agents import agent_path, each_agent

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


@pytest.mark.parametrize("harness", each_agent(MODELS))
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


def test_a_sub_agent_that_is_lost_to_an_outage_leaves_the_trial_unscored(project):
    # The gateway tells by the protocol, so one harness stands for each. Without the gateway, each stream has to tell.
    one_for_each_protocol = ["claude-code", "codex", "antigravity"]
    with_sub_agents = [harness for harness in MODELS if harness != "pi"]
    project.env["PATH"] = os.pathsep.join(map(agent_path, with_sub_agents))
    for harness in with_sub_agents:
        agent = {"type": harness, "model": MODELS[harness]}
        project.task(harness, agent=agent, initial_prompt="job: work", tags=[harness])
    scripts = {"job: work": [subagent("job: child"), "Done."], "job: child": [Error(500, retry_after=0.01)]}

    def categories(name, harnesses, *flags):
        run = project.run("-j", "5", "--tags", ",".join(harnesses), *flags, into=project.root / name, env=server.env)
        return {row["task_id"]: row["error_category"] for row in run.json("run.json")["task_results"]}

    # Both runs mostly wait for the CLIs' own back-offs, so they wait together.
    with ModelServer(scripts) as server, ThreadPoolExecutor() as pool:
        through_the_gateway = pool.submit(categories, "gateway", one_for_each_protocol)
        direct = pool.submit(categories, "direct", with_sub_agents, "--no-gateway")
    assert through_the_gateway.result() == dict.fromkeys(one_for_each_protocol, "agent_api_error")
    assert direct.result() == dict.fromkeys(with_sub_agents, "agent_api_error")
