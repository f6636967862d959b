"""What Antigravity needs beyond the conformance suite, on the real SDK."""

from coder_eval.testing import ModelServer, bash, subagent
from tests.agents import agent_path
from tests.harnesses.fakes import category, skill_plugin


def test_its_settings_reach_the_model_and_its_turn_cap_leaves_sub_agents_out(project):
    project.task("t", agent={"type": "antigravity", "thinking_level": "low"}, run_limits={"max_turns": 4})
    scripts = {
        "Do the task.": [subagent("<helper>"), bash("until [ -f out.txt ]; do sleep 0.1; done"), "Done."],
        "<helper>": [*[bash("true")] * 5, bash("touch out.txt"), "Helped."],
    }
    with ModelServer(scripts) as server:
        env = {"PATH": agent_path("antigravity"), "ANTIGRAVITY_MODEL": "gemini-3.5-flash-lite"}
        run = project.run(env=server.env | env)

    request = server.requests()[0]
    assert request.model == "gemini-3.5-flash-lite"
    assert request.body["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "low"
    trial = run.trial("t")
    assert (trial["final_status"], trial["iterations"][0]["ending"]) == ("SUCCESS", "completed")
    assert trial["harness_version"] == "0.1.22"


def test_a_skill_or_server_that_does_not_load_is_an_error(project):
    plugin = skill_plugin(project, "bad", "colon", "name: colon\ndescription: Use when: asked")
    project.task("skill", agent={"type": "antigravity", "plugins": [plugin]})
    project.task("server", agent={"type": "antigravity", "mcp_servers": {"gone": {"command": "false"}}})
    with ModelServer() as server:
        run = project.run(env=server.env | {"PATH": agent_path("antigravity")})

    for task, name in {"skill": "colon", "server": "gone"}.items():
        assert category(run.trial(task)) == ("ERROR", "agent_config_error") and name in run.trial(task)["error_message"]
