"""What the conformance suite leaves out, in one trial of each real agent that speaks ACP."""

import json
import os
import subprocess
import threading
from http.server import ThreadingHTTPServer

import pytest

from coder_eval.testing import ModelServer, Reply, bash, mcp, skill
from tests.agents import VIBE, agent_path
from tests.harbor import remote_mcp_server
from tests.harnesses.fakes import new_project, skill_plugin

AGENTS = {
    "copilot": {"type": "copilot", "model": "lab/gpt-5.5"},
    "qwen": {"type": "qwen", "model": "anthropic/claude-sonnet-4-6"},
    "vibe": {"type": "acp", "model": "ollama/devstral", **VIBE},
}
SCRIPT = [
    Reply(bash("exit 3"), bash("touch out.txt")),
    skill("haiku"),
    mcp("far", "whoami", description="Who?"),
    "Done.",
]
NOTES = "Indent with three spaces."


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    project = new_project(tmp_path_factory)
    repository = project.write("repository/CLAUDE.md", NOTES).parent
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first"
    subprocess.run(commit, shell=True, cwd=repository, check=True)
    presets = [agent_path(name).removesuffix(os.environ["PATH"]) for name in ("copilot", "qwen")]
    path = "".join([*presets, agent_path("vibe")])

    remote = ThreadingHTTPServer(("127.0.0.1", 0), remote_mcp_server.Handler)
    with remote, ModelServer({f"<{name}>": SCRIPT for name in AGENTS}) as server:
        threading.Thread(target=remote.serve_forever, args=(0.02,), daemon=True).start()
        far = {"url": f"http://127.0.0.1:{remote.server_port}/mcp", "headers": {"X-Caller": "Ada"}}
        mock = {"tools": {"whoami": {"reply": "You are Ada"}}}
        shared = {"plugins": [skill_plugin(project, "plugin", "haiku")], "instructions": "repository"}
        for name, agent in AGENTS.items():
            source = {"type": "repo", "url": str(repository)}
            servers = {"mcp_servers": {"far": far}}
            if name == "vibe":
                source["mount_point"] = "."
                # Vibe does not say that it can reach a server at an address.
                servers = {"mcp_mocks": {"far": mock}}
            settings = agent | shared | servers
            project.task(name, agent=settings, initial_prompt=f"<{name}>", sandbox={"template_sources": [source]})
        lab = {"api": "openai-responses", "base_url": f"{server.url}/v1"}
        experiment = {"experiment_id": "e", "providers": {"lab": lab}, "variants": [{"variant_id": "default"}]}
        project.write("experiment.yaml", experiment)
        run = project.run("-e", "experiment.yaml", env=server.env | {"PATH": path, "OLLAMA_HOST": server.url})
        remote.shutdown()
    return run, server


@pytest.mark.parametrize("name", AGENTS)
def test_calls_have_canonical_names_and_a_command_that_exits_with_an_error_has_failed(played, name):
    run, _ = played
    trial = run.trial(name)
    assert trial["final_status"] == "SUCCESS", trial["error_message"]
    calls = [(call["tool_name"], call["result_status"]) for call in trial["iterations"][0]["commands"]]
    assert calls == [("Bash", "error"), ("Bash", "success"), ("Skill", "success"), ("mcp__far__whoami", "success")]
    assert trial["skills_used"] == ["haiku"]


@pytest.mark.parametrize(("name", "protocol"), [("copilot", "responses"), ("qwen", "anthropic"), ("vibe", "chat")])
def test_the_repositorys_instructions_reach_the_model_of_any_provider(played, name, protocol):
    _, server = played
    request = server.requests(f"<{name}>")[0]
    assert (request.protocol, request.model) == (protocol, AGENTS[name]["model"].partition("/")[2])
    assert json.dumps(request.body).count(NOTES) == 1
