"""With only a subscription, judges and simulated users run on the real CLIs."""

import base64
import json

import pytest

from coder_eval.testing import Call, ModelServer, Reply, Tokens
from tests.agents import agent_path
from tests.project import scripted

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
VERDICT = Call("mcp__grading__submit_verdict", {"score": 0.9, "rationale": "It is kind.", "findings": []})
MODELS = {"claude-code": "claude-sonnet-4-6", "codex": "gpt-5.5"}


def log_in(project, harness, token):
    if harness == "codex":
        return project.write("../home/.codex/auth.json", json.dumps({"OPENAI_API_KEY": token}))
    oauth = {"accessToken": token, "expiresAt": 4_102_444_800_000, "scopes": ["user:inference"]}
    return project.write("../home/.claude/.credentials.json", json.dumps({"claudeAiOauth": oauth}))


@pytest.mark.parametrize("harness", MODELS)
def test_a_judge_and_a_simulated_user_need_only_a_login_and_their_replay_needs_none(project, harness):
    model = MODELS[harness]
    project.write("tasks/dot.png", base64.b64decode(PIXEL))
    judge = {"type": "llm_judge", "description": "kind", "prompt": "Is it kind?", "model": model}
    judge["files"] = ["out.txt", "$TASK_DIR/dot.png"]
    simulation = {"enabled": True, "persona": "A baker", "goal": "A note", "model": model, "max_turns": 2}
    project.task("t", judge, agent=scripted("cat >> out.txt; echo Written."), simulation=simulation)

    with ModelServer({"Written.": "Add the rye loaves.", "submit_verdict": [Reply(VERDICT), "Done."]}) as server:
        login = log_in(project, harness, server.key)
        env = {name: value for name, value in server.env.items() if name.endswith("URL")}
        run = project.run("--record", env=env | {"PATH": agent_path(harness)})

    trial = run.trial("t")
    (result,) = trial["success_criteria_results"]
    assert result["score"] == 0.9
    assert Tokens.of(result["token_usage"]) == server.tokens("submit_verdict")
    assert f"through the login of {harness}" in str(trial["setting"]["grading"])
    request = server.requests("submit_verdict")[0]
    assert "Is it kind?" in request.system
    assert "Add the rye loaves." in json.dumps(request.body)
    assert "data:image/" in json.dumps(request.body) or PIXEL in json.dumps(request.body)
    assert not {"Bash", "Read", "exec_command"} & set(request.tools)
    assert server.key not in json.dumps(trial)

    login.unlink()
    assert project.run("--replay", run.run_dir, env=env).code == 0


def test_an_agent_on_a_login_cannot_be_recorded(project):
    project.task("t", agent={"type": "claude-code"})
    log_in(project, "claude-code", "made-up-token")

    with ModelServer(["Done."]) as server:
        run = project.run("--record", env={"PATH": agent_path("claude-code"), "ANTHROPIC_BASE_URL": server.url})

    assert (run.code, "give it an API key" in run.stderr, server.requests()) == (2, True, [])
