"""What Gemini CLI needs beyond the conformance suite, on the real program."""

import pytest

from coder_eval.testing import ModelServer, Reply, Tokens, bash, subagent
from tests.agents import agent_path
from tests.harnesses.fakes import category, skill_plugin
from tests.project import Project

GEMINI = {"type": "gemini", "model": "gemini-3.8-flash"}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("gemini"))
    project.task("routed", initial_prompt="<routed>", agent=GEMINI | {"model": "auto"})
    project.task("nameless", agent=GEMINI | {"plugins": [skill_plugin(project, "bad", "anon", "description: Hi.")]})
    project.task(
        "unserved", initial_prompt="<unserved>", agent=GEMINI | {"mcp_servers": {"gone": {"command": "false"}}}
    )
    project.task("mixed", initial_prompt="<mixed>", agent=GEMINI, run_limits={"max_tool_calls": 2})
    project.task("exits", initial_prompt="<exits>", agent=GEMINI)
    scripts = {
        "<exits>": [
            Reply(bash("false"), bash("echo; echo Exit Code: 1; echo more")),
            subagent("<failer>"),
            bash("true"),
        ],
        "<failer>": [bash("exit 3"), bash("true"), "Tried."],
        "<routed>": [*[bash("true")] * 7, bash("env > out.txt")],
        "<mixed>": [Reply(subagent("<helper>"), bash("touch 1"), bash("touch 2")), bash("touch 3")],
        "<unserved>": [bash("touch out.txt")],
        "<helper>": [bash("touch a"), bash("touch b"), bash("touch c"), "Helped."],
    }
    with ModelServer(scripts) as server:
        return project.run(env={**server.env, "PATH": agent_path("gemini")}), server


def test_the_request_that_chooses_a_model_is_counted(played):
    run, server = played
    (routing,) = server.side_exchanges
    trial = run.trial("routed")
    assert Tokens.of(trial["total_token_usage"]) == Tokens.total([routing.answer.tokens, server.tokens("<routed>")])
    assert trial["model_used"] == server.requests("<routed>")[0].model


def test_repeating_a_call_does_not_end_the_run(played):
    run, _ = played
    assert run.statuses["routed"] == "SUCCESS"


def test_the_agents_own_node_programs_preload_nothing(played):
    variables = (played[0].workspace("routed") / "out.txt").read_text()
    assert "PATH=" in variables and "NODE_OPTIONS" not in variables


def test_a_skill_that_it_would_skip_in_silence_is_an_error(played):
    trial = played[0].trial("nameless")
    assert category(trial) == ("ERROR", "agent_config_error") and "skill `anon`" in trial["error_message"]


def test_an_mcp_server_that_does_not_start_is_an_error(played):
    trial = played[0].trial("unserved")
    assert category(trial) == ("ERROR", "agent_config_error") and "MCP server `gone`" in trial["error_message"]


def test_the_cap_tells_a_sub_agent_from_the_calls_beside_it(played):
    run, _ = played
    made = {path.name for path in run.workspace("mixed").iterdir()}
    assert made >= set("abc") and len(made & set("123")) == 1


def test_a_command_that_exits_non_zero_has_failed(played):
    (turn,) = played[0].trial("exits")["iterations"]
    commands = [call for call in turn["commands"] if call["tool_name"] == "Bash"]
    assert [call["result_status"] for call in commands] == ["error", "success", "error", "success", "success"]
    assert turn["failed_tool_calls"] == 1
