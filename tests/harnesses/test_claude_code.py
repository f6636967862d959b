"""Claude Code's own settings, against the real CLI. The conformance suite has what all harnesses share."""

import json

import pytest

from coder_eval.testing import Call, ModelServer, bash, read, skill, write
from tests.harnesses.fakes import MODEL, category, new_project, skill_plugin
from tests.harnesses.real import MARKS, PRIVATE, PRIVATE_SKILL, Session

CLAUDE = {"type": "claude-code", "model": MODEL}
OPTIONS = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cool"}]
ASK = Call(
    "AskUserQuestion",
    {"questions": [{"question": "Which colour?", "header": "Colour", "multiSelect": False, "options": OPTIONS}]},
)


@pytest.fixture(scope="module")
def claude(tmp_path_factory):
    project = new_project(tmp_path_factory)
    project.write("tasks/settings.json", json.dumps({"permissions": {"deny": ["Read(./secret.txt)"]}}))
    project.write("hooked/.claude-plugin/plugin.json", '{"name": "hooked"}')
    hook = {"type": "command", "command": "sh ${CLAUDE_PLUGIN_ROOT}/scripts/mark.sh"}
    project.write("hooked/hooks/hooks.json", json.dumps({"hooks": {"PostToolUse": [{"hooks": [hook]}]}}))
    project.write("hooked/scripts/mark.sh", "touch hook-ran")
    hidden = "name: quiet\ndescription: Not for users.\nuser-invocable: false"
    plugins = [skill_plugin(project, "hooked", "first"), skill_plugin(project, "bare", "quiet", hidden)]
    plugins.append(skill_plugin(project, "namesake", "first", "name: first\ndescription: Use when: asked"))
    with ModelServer() as server:
        session = Session(project, server, CLAUDE)
        session.plant_private_notes()
        session.task("confined", files=MARKS)
        session.task("unconfined", files=MARKS, sandbox={"isolation": "none"})
        session.task("no-sources", agent={"setting_sources": []}, files=MARKS)
        session.task(
            "rules", [bash("touch allowed"), bash("mkdir refused"), "Done."], {"allowed_tools": ["Bash(touch *)"]}
        )
        session.task("half-a-pair", [write("half", "\ud83d"), "Done."], run_limits={"max_tool_calls": 2})
        session.task("no-shell", agent={"disallowed_tools": ["Bash"]})
        settings = {"claude_settings": "settings.json"}
        session.task("settings", [read("secret.txt"), "Done."], settings, {"secret.txt": "the secret text"})
        options = {"effort": "low", "betas": ["a-beta"], "thinking": {"type": "disabled"}}
        session.task("options", agent={"sdk_options": options})
        session.task("budgeted", agent={"model": "claude-sonnet-4-5", "sdk_options": {"max_thinking_tokens": 2048}})
        session.task("plan", [bash("touch planned"), Call("ExitPlanMode"), "The plan."], {"permission_mode": "plan"})
        uses = [skill("bare:quiet"), bash("true"), "Done."]
        session.task("plugins", uses, {"plugins": plugins, "allowed_tools": ["Bash"]})
        session.task("dead-server", agent={"mcp_servers": {"gone": {"command": "no-such-program"}}})
        project.task("own-command", agent=CLAUDE, initial_prompt="/app has a bug.")
        session.task("asks", [ASK, write("went-on", ""), "Done."], may_ask=True)
        session.task("answered", [ASK], steps=[{"prompt": "Blue. [answer]"}])
        server.add("[answer]", [write("blue", ""), "Done."])
        yield session.run("claude-code")


@pytest.mark.parametrize("task", ["confined", "unconfined"])
def test_the_workspaces_memory_loads_and_the_users_does_not(claude, task):
    assert MARKS["CLAUDE.md"] in claude.sent(task)
    assert PRIVATE not in claude.sent(task)


def test_the_skills_of_the_user_and_of_parent_folders_are_not_offered(claude):
    assert PRIVATE_SKILL not in claude.sent("confined")


def test_empty_setting_sources_drop_the_workspaces_memory_too(claude):
    assert MARKS["CLAUDE.md"] not in claude.sent("no-sources")


def test_an_allowed_rule_narrows_its_tool(claude):
    assert claude.request("rules").tools == ("Bash",)
    assert claude.files("rules") == ["allowed", "out.txt"]


def test_denying_the_shell_removes_every_tool_that_runs_commands(claude):
    assert {"Bash", "Monitor", "Read"} & set(claude.request("no-shell").tools) == {"Read"}


def test_a_call_with_half_of_a_surrogate_pair_passes_the_cap(claude):
    assert (claude.trial("half-a-pair")["final_status"], claude.files("half-a-pair")) == (
        "SUCCESS",
        ["half", "out.txt"],
    )


def test_a_settings_file_applies(claude):
    assert claude.trial("settings")["iterations"][0]["commands"][0]["result_status"] == "error"
    assert "the secret text" not in claude.sent("settings")


def test_sdk_options_reach_the_request(claude):
    request = claude.request("options")
    assert (request.body["output_config"]["effort"], request.body["thinking"]["type"]) == ("low", "disabled")
    assert "a-beta" in request.headers["anthropic-beta"]
    assert claude.request("budgeted").body["thinking"]["budget_tokens"] == 2048


def test_a_plan_that_was_refused_a_command_is_still_graded(claude):
    assert claude.trial("plan")["final_status"] == "SUCCESS"
    assert claude.files("plan") == ["out.txt"]


def test_plugins_bring_their_hooks_and_skills_whatever_the_allowed_tools(claude):
    trial = claude.trial("plugins")
    assert trial["final_status"] == "SUCCESS"
    assert {"hooked:first", "namesake:first"} <= set(trial["iterations"][0]["skills_offered"])
    assert "The way of quiet" in claude.sent("plugins")
    assert "hook-ran" in claude.files("plugins")


def test_an_mcp_server_that_does_not_start_is_an_error(claude):
    assert category(claude.trial("dead-server")) == ("ERROR", "agent_config_error")
    assert "MCP server `gone`" in claude.trial("dead-server")["error_message"]


def test_a_prompt_that_the_cli_takes_for_its_own_command_is_not_scored(claude):
    assert category(claude.trial("own-command")) == ("ERROR", "agent_config_error")
    assert "`/app`" in claude.trial("own-command")["error_message"]


def test_a_question_ends_the_turn_and_the_next_step_answers_it(claude):
    (turn,) = claude.trial("asks")["iterations"]
    assert (turn["ending"], turn["question"]) == ("question", "Which colour?")
    assert claude.files("asks") == ["out.txt"]
    assert [turn["ending"] for turn in claude.trial("answered")["iterations"]] == ["question", "completed"]
    assert "blue" in claude.files("answered")


@pytest.mark.parametrize("backend", ["bedrock", "litellm"])
def test_a_backend_gets_every_request_under_its_own_key_and_model_name(project, backend):
    with ModelServer() as server:
        env = {
            "ANTHROPIC_API_KEY": "",
            "ANTHROPIC_BASE_URL": "",
            "AWS_BEARER_TOKEN_BEDROCK": server.key,
            "AWS_REGION": "eu-west-1",
            "ANTHROPIC_BEDROCK_BASE_URL": server.url,
            "LITELLM_BASE_URL": server.url,
            "LITELLM_AUTH_TOKEN": server.key,
            "LITELLM_MODEL": "house-model",
        }
        session = Session(project, server, CLAUDE | ({"model": None} if backend == "litellm" else {}))
        session.task("routed", [bash("touch made"), "Done."])
        session.run("claude-code", "--backend", backend, env=env)

    model = {"bedrock": f"eu.anthropic.{MODEL}", "litellm": "house-model"}[backend]
    seen = [(each.request.model, each.request.headers["authorization"]) for each in server.exchanges]
    assert seen == [(model, f"Bearer {server.key}")] * 2
    assert session.files("routed") == ["made", "out.txt"]


def test_a_login_is_used_when_there_is_no_key(project):
    with ModelServer() as server:
        oauth = {"accessToken": server.key, "expiresAt": 4_102_444_800_000, "scopes": ["user:inference"]}
        login = project.write("../home/.claude/.credentials.json", json.dumps({"claudeAiOauth": oauth}))
        session = Session(project, server, CLAUDE)
        session.task("logged-in", [bash("cat ~/.claude/.credentials.json"), "Done."])
        session.run("claude-code", env={"ANTHROPIC_API_KEY": ""})

    assert session.request("logged-in").headers["authorization"] == f"Bearer {server.key}"
    assert server.key not in json.dumps(session.trial("logged-in"))
    assert json.loads(login.read_text()) == {"claudeAiOauth": oauth}
