"""Pi's and OpenCode's own settings, against the real CLIs. The conformance suite has what all harnesses share."""

import json

import pytest

from coder_eval.testing import ModelServer, bash
from tests.agents import agent_type, each_agent
from tests.harnesses.fakes import MODEL, category, new_project, skill_plugin
from tests.harnesses.real import MARKS, PRIVATE, PRIVATE_SKILL, Session

TWO_WORDS = "name: Second Way\ndescription: Use it for second work."
OWN_SKILL = {".agents/skills/own/SKILL.md": "---\nname: own\ndescription: The workspace's.\n---\nText.\n"}


@pytest.fixture(scope="module", params=each_agent(["pi", "pi-old", "opencode"]))
def cli(request):
    return request.param


@pytest.fixture(scope="module")
def session(cli, tmp_path_factory):
    project = new_project(tmp_path_factory)
    plugins = [skill_plugin(project, "one", "first"), skill_plugin(project, "two", "second", TWO_WORDS)]
    broken = skill_plugin(project, "broken", "nameless", "title: neither a name nor a description")
    effort = {"variant": "low"} if cli == "opencode" else {"thinking_level": "low"}
    with ModelServer() as server:
        session = Session(project, server, {"type": agent_type(cli), "model": f"anthropic/{MODEL}"})
        session.plant_private_notes()
        context = {"plugins": plugins, "allowed_tools": ["Read", "Grep"], **effort}
        session.task("context", agent=context, files=MARKS | OWN_SKILL, sandbox={"isolation": "none"})
        session.task("openai", [bash("env > out.txt"), "Done."], {"model": "gpt-5.5"})
        dead = {} if cli == "pi-old" else {"gone": {"command": "no-such-program"}}
        session.task("broken", agent={"model": "anthropic/claude-unheard-of", "plugins": [broken], "mcp_servers": dead})
        yield session.run(cli, "--no-gateway", as_installed=True)


def test_the_workspaces_context_loads_and_the_users_does_not(session):
    assert MARKS["AGENTS.md"] in session.sent("context")
    assert PRIVATE not in session.sent("context")
    assert PRIVATE_SKILL not in session.sent("context")


def test_the_skills_of_every_plugin_and_of_the_workspace_are_offered_and_recorded(session):
    assert {"first", "Second Way", "own"} <= set(session.trial("context")["iterations"][0]["skills_offered"])
    assert "Use it for second work" in session.request("context").system


def test_tool_lists_map_by_capability(session):
    assert set(session.request("context").tools) - {"skill"} == {"read", "grep"}


def test_the_thinking_level_reaches_the_request(session):
    assert session.request("context").body["output_config"]["effort"] == "low"


def test_another_providers_model_is_reached_and_accounted(session):
    assert session.request("openai").protocol == "responses"
    usage, served = session.trial("openai")["total_token_usage"], session.server.tokens("[openai]")
    assert (usage["output_tokens"], usage["cache_read_input_tokens"]) == (served.output, served.cache_read)


def test_the_agents_own_installs_are_not_forced_offline(session):
    variables = (session.outcome.workspace("openai") / "out.txt").read_text()
    assert "PATH=" in variables
    assert "npm_config_offline" not in variables


def test_a_variant_that_the_model_lacks_is_an_error(project):
    with ModelServer() as server:
        session = Session(project, server, {"type": "opencode", "variant": "heroic"})
        session.task("varied")
        session.run("opencode")

    assert category(session.trial("varied")) == ("ERROR", "agent_config_error")
    assert "cannot apply the variant `heroic`: claude-" in session.trial("varied")["error_message"]


def test_a_skill_or_server_that_did_not_load_is_an_error(session, cli):
    trial = session.trial("broken")
    assert category(trial) == ("ERROR", "agent_config_error")
    assert "skill `nameless`" in trial["error_message"]
    assert ("MCP server `gone`" in trial["error_message"]) == (cli != "pi-old")


def test_an_unknown_model_runs_and_is_given_no_price(session):
    usage = session.trial("broken")["total_token_usage"]
    assert usage["output_tokens"] > 0
    assert (usage["total_cost_usd"], usage["cost_complete"]) == (None, False)


def test_a_login_is_used_when_there_is_no_key(project, cli):
    path, kind = (".local/share/opencode", "api") if cli == "opencode" else (".pi/agent", "api_key")
    with ModelServer() as server:
        project.write(f"../home/{path}/auth.json", json.dumps({"anthropic": {"type": kind, "key": server.key}}))
        session = Session(project, server, {"type": agent_type(cli), "model": MODEL})
        session.task("logged-in")
        session.run(cli, env={"ANTHROPIC_API_KEY": ""})

    assert session.outcome.code == 0
    assert session.request("logged-in").headers["x-api-key"] == server.key
