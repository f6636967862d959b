"""Plain `acp` at its edges, on a fake agent. The conformance suite runs the real ones."""

import json
from pathlib import Path

import pytest

from coder_eval.testing import Error, ModelServer, Tokens
from tests.containers import BARE, container_sandbox
from tests.harnesses.fakes import category, new_project, skill_plugin

AGENT = {
    "type": "acp",
    "model": "openai/gpt-5.5",
    "command": "python3 ~/agent.py",
    "files": {"~/agent.py": Path(__file__).with_name("acp_agent.py").read_text()},
}
WORK = "ask_model(); run('touch out.txt')"
UNSEEN_WORK = "run('touch out.txt')"
LOOP = f"{WORK}\nwhile ask_model(): run(f'echo {{len(messages)}} >> log.txt')"
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "reject_once", "allow_once")]
ASK = f"""{WORK}
allowed = ask_client('session/request_permission', toolCall={{'toolCallId': 'a'}}, options={OPTIONS})
unable = ask_client('session/request_permission', toolCall={{'toolCallId': 'b'}}, options=None)
unknown = ask_client('fs/read_text_file', path='/etc/hostname')
say(json.dumps([allowed['result'], unable['result'], unknown['error']['code']]))"""
SETTINGS = {
    "env": {"ADDRESS": "$OPENAI_BASE_URL", "OWN": "${NOT_OURS} costs $5"},
    "files": AGENT["files"] | {".fake/notes": "${CODER_EVAL_MODEL}: ${CODER_EVAL_SYSTEM_PROMPT}"},
    "system_prompt": "Be ${OPENAI_API_KEY}.",
}
SHOW_SETTINGS = f"""{WORK}
say(json.dumps([dict(os.environ), Path.home().joinpath('.fake/notes').read_text()]))"""
NEXT_STEP = [{"prompt": "ask_model(); say(session['method'] + ' ' + session['sessionId'])"}]
SIMULATION = {"enabled": True, "persona": "A tester.", "goal": "Talk twice."}
BLOCK_A_FILE = f"{WORK}; run('rm ~/agent.py; mkdir -p ~/agent.py/inside')"
SERVERS = {"mcp_servers": {"tickets": {"command": "true"}}}


def odd(oddity):
    return {"command": f"{AGENT['command']} {oddity}"}


def fails(error, work=WORK):
    return f"{work}; session['error'] = {error}"


# Each row is a prompt, settings of the agent, other keys of the task, and the status, category and ending.
CONFIG_ERROR = ("ERROR", "agent_config_error", "error")
OUTAGE = ({}, {}, ("ERROR", "agent_api_error", "error"))
TASKS = {
    "exits": (f"{WORK}; run('exit 3'); ask_model(); run('true'); ask_model()", {}, {}, ("SUCCESS", None, "completed")),
    "asks": (ASK, {}, {}, ("SUCCESS", None, "completed")),
    "settings": (SHOW_SETTINGS, SETTINGS, {}, ("SUCCESS", None, "completed")),
    "steps": (WORK, {}, {"steps": NEXT_STEP}, ("SUCCESS", None, "completed")),
    "dialog": (WORK, {}, {"simulation": SIMULATION}, ("SUCCESS", None, "completed")),
    "blocks-a-file": (BLOCK_A_FILE, {}, {"steps": NEXT_STEP}, ("SUCCESS", None, "completed")),
    "refuses": (f"{WORK}; session['stop'] = 'refusal'", {}, {}, ("SUCCESS", None, "refusal")),
    "rambles": (f"{WORK}; session['stop'] = 'max_tokens'", {}, {}, ("SUCCESS", None, "output_limit")),
    "cancels-itself": (f"{WORK}; session['stop'] = 'cancelled'", {}, {}, ("SUCCESS", None, "crash")),
    "dies": (f"{WORK}; os._exit(0)", {}, {}, ("SUCCESS", None, "crash")),
    "fails": (fails({"code": -32603, "message": "Internal error"}), {}, {}, ("SUCCESS", None, "crash")),
    "hides-an-overflow": (
        f"{WORK}; messages.append({{'role': 'user', 'content': 'Too much.'}}); ask_model()",
        {},
        {},
        ("SUCCESS", None, "context_overflow"),
    ),
    "turn-cap": (LOOP, {}, {"run_limits": {"max_turns": 3}}, ("SUCCESS", None, "max_turns")),
    "budget": (LOOP, {}, {"run_limits": {"max_output_tokens": 75}}, ("TOKEN_BUDGET_EXCEEDED", None, "token_budget")),
    "hangs": (f"{WORK}; wait_for_cancel()", {}, {"run_limits": {"turn_timeout": 10}}, ("TIMEOUT", None, "timeout")),
    "stalls": (
        f"{WORK}; start('never'); wait_for_cancel()",
        {},
        {"run_limits": {"stall_timeout": 1}},
        ("ERROR", "agent_stall", "stall"),
    ),
    "cannot-start": ("say('Error: no trust roots')", {}, {}, ("ERROR", "agent_crash", "crash")),
    "says-an-outage": (f"{UNSEEN_WORK}; say('Info: Retrying...Error: No response. Last error: 503')", *OUTAGE),
    "says-a-reply-broke-off": (f"{UNSEEN_WORK}; say('HalfError: Failed to get response from the AI model')", *OUTAGE),
    "lost-its-reply": (fails({"message": "Internal error: terminated"}, UNSEEN_WORK), *OUTAGE),
    "lost-its-model": (fails({"message": "Client error '404 Not Found' for url"}, UNSEEN_WORK), *OUTAGE),
    "quotes-an-error": (f"{WORK}; say('Error: 503 is what it printed.')", {}, {}, ("SUCCESS", None, "completed")),
    "logged-out": (WORK, odd("logged-out"), {}, ("ERROR", "agent_auth_error", "error")),
    "newer": (WORK, odd("newer"), {}, CONFIG_ERROR),
    "forgets": (WORK, odd("forgets"), {"steps": NEXT_STEP}, CONFIG_ERROR),
    "speaks-no-acp": (WORK, {"command": "sleep 600"}, {"run_limits": {"turn_timeout": 10}}, CONFIG_ERROR),
    "is-missing": (WORK, {"command": "no-such-agent --acp"}, {}, CONFIG_ERROR),
    "lacks-http": (WORK, {"mcp_servers": {"far": {"url": "http://127.0.0.1:9/mcp"}}}, {}, CONFIG_ERROR),
    "skips-the-gateway": ("run('touch out.txt')", {}, {"run_limits": {"max_usd": 1}}, CONFIG_ERROR),
    "skips-a-server": (WORK, SERVERS, {}, CONFIG_ERROR),
    "skips-instructions": (WORK, {"instructions": {"text": "Be brief."}}, {}, CONFIG_ERROR),
    "skips-a-skill": (WORK, {"plugins": [{"path": "../plugin"}]}, {}, CONFIG_ERROR),
}


def simulated_user(request):
    has_spoken = "session/load s-1" in request.prompt
    return "<<<END>>>" if has_spoken else NEXT_STEP[0]["prompt"]


def scripted_model():
    too_much = Error(400, "Your input exceeds the context window of this model.")
    return ModelServer({"Go.": [], "Too much.": [too_much], "": simulated_user})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = new_project(tmp_path_factory)
    skill_plugin(project, "plugin", "haiku")
    for name, (prompt, settings, keys, _) in TASKS.items():
        project.task(name, agent=AGENT | settings, initial_prompt=prompt, **keys)
    with scripted_model() as server:
        return project.run("-j", "4", env=server.env | {"NOT_OURS": "the host's"})


def last_turn(run, name):
    return run.trial(name)["iterations"][-1]


@pytest.mark.parametrize("name", TASKS)
def test_how_a_turn_ends(run, name):
    trial = run.trial(name)
    assert (*category(trial), trial["ending"]) == TASKS[name][-1], trial["error_message"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("newer", "version 2"),
        ("forgets", "new_conversation"),
        ("speaks-no-acp", "never answered"),
        ("is-missing", "no-such-agent"),
        ("lacks-http", "`far` over `http`"),
        ("skips-the-gateway", "`max_usd` could not be enforced"),
        ("skips-a-server", "MCP server `tickets`"),
        ("skips-instructions", "the instructions in `AGENTS.md`"),
        ("skips-a-skill", "skill `haiku`"),
    ],
)
def test_an_error_names_its_cause(run, name, cause):
    assert cause in run.trial(name)["error_message"]


def test_the_gateway_tells_the_tokens_the_replies_and_the_exit_codes(run):
    turn = last_turn(run, "exits")
    assert [call["result_status"] for call in turn["commands"]] == ["success", "error", "success"]
    assert [call["assistant_turn_index"] for call in turn["commands"]] == [0, 0, 1]
    assert Tokens.of(turn["token_usage"]) == Tokens(3 * 160, 3 * 30, 0, 3 * 500)
    assert (run.trial("exits")["model_used"], run.trial("exits")["harness_version"]) == ("gpt-5.5", "7.1")


def test_a_call_is_allowed_once_and_a_method_that_was_not_offered_is_not_found(run):
    allowed, unable, unknown = json.loads(last_turn(run, "asks")["agent_output"])
    assert allowed == {"outcome": {"outcome": "selected", "optionId": "allow_once"}}
    assert unable == {"outcome": {"outcome": "cancelled"}}
    assert unknown == -32601


def test_only_the_variables_that_the_agent_is_given_are_filled_in(run):
    env, notes = json.loads(last_turn(run, "settings")["agent_output"])
    assert env["ADDRESS"] == env["OPENAI_BASE_URL"]
    assert env["OWN"] == "${NOT_OURS} costs $5"
    assert notes == "gpt-5.5: Be ${OPENAI_API_KEY}."
    assert not [name for name in env if name.startswith(("CODER_EVAL", "ANTHROPIC", "GEMINI"))]


def test_the_history_that_a_loaded_session_tells_is_not_counted_again(run):
    turn = last_turn(run, "steps")
    assert (turn["agent_output"], turn["commands"]) == ("session/load s-1", [])


def test_a_simulated_user_continues_the_agents_session(run):
    assert run.trial("dialog")["simulation"]["stop_reason"] == "stop_token"
    assert last_turn(run, "dialog")["agent_output"] == "session/load s-1"


def test_an_agent_that_must_stop_is_sent_a_cancel(run):
    cancel = json.loads((run.workspace("hangs") / "cancel.json").read_text())
    assert cancel == {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": "s-1"}}


def test_a_recording_replays_with_no_key_and_under_landlock(project):
    prompt = TASKS["exits"][0]
    project.task("job", agent=AGENT, initial_prompt=prompt, steps=NEXT_STEP, sandbox={"isolation": "landlock"})
    with scripted_model() as server:
        recorded = project.run("--record", env=server.env)
    replayed = project.run("--replay", recorded.run_dir)

    assert replayed.statuses == {"job": "SUCCESS"}
    first, second = replayed.trial("job")["iterations"]
    assert (first["failed_tool_calls"], second["agent_output"]) == (1, "session/load s-1")


SHELL_AGENT = """\
read line; echo '{"id":1,"result":{"protocolVersion":1}}'
read line; echo '{"id":2,"result":{"sessionId":"s"}}'
read line; echo "$line" > out.txt; echo '{"id":3,"result":{"stopReason":"end_turn"}}'
"""


def test_a_container_needs_no_python_and_an_agent_needs_no_model(project):
    agent = {"type": "acp", "command": "sh ~/agent.sh", "files": {"agent.sh": SHELL_AGENT}}
    project.task("job", agent=agent, sandbox=container_sandbox(project, BARE))
    run = project.run()

    assert run.statuses == {"job": "SUCCESS"}
    sent = json.loads((run.workspace("job") / "out.txt").read_text())
    assert sent["params"] == {"sessionId": "s", "prompt": [{"type": "text", "text": "Do the task."}]}


def test_the_agents_files_replace_the_images_but_not_those_of_a_mount(project):
    project.write("tasks/image/Dockerfile", f"FROM {BARE}\nRUN mkdir /root/.own && echo exit > /root/.own/agent.sh\n")
    mounted = project.write("mine/agent.sh", "exit")
    # Agents often empty their container's /tmp, and must not lose their own files by it.
    command = "rm -rf /tmp/*; sh ~/.own/agent.sh"
    agent = {"type": "acp", "command": command, "files": {".own/agent.sh": SHELL_AGENT}}
    built = container_sandbox(project, None, dockerfile_path="image/Dockerfile", working_dir="/app")
    project.task("image", agent=agent, sandbox=built)
    mount = f"{mounted.parent}:/root/.own:rw"
    project.task("mount", agent=agent, sandbox=container_sandbox(project, BARE, extra_mounts=[mount]))
    run = project.run()

    assert run.statuses == {"image": "SUCCESS", "mount": "ERROR"}
    assert "/root/.own/agent.sh" in run.trial("mount")["error_message"]
    assert mounted.read_text() == "exit"


def test_what_cannot_be_enforced_does_not_compile(project):
    refused = {
        "cannot restrict its tools": {"allowed_tools": ["Bash"]},
        "cannot remove tools": {"disallowed_tools": ["Bash"]},
        "cannot run under `permission_mode: default`": {"permission_mode": "default"},
        "only as `$CODER_EVAL_SYSTEM_PROMPT`": {"system_prompt": "Be brief."},
        "inside the agent's home": {"files": {"../config": ""}},
        "inside another of the files": {"files": {"a": "", "a/b": ""}},
        "no value for `$OPENAI_MODEL`": {"model": None, "env": {"MODEL": "${OPENAI_MODEL}"}},
    }
    for number, settings in enumerate(refused.values()):
        project.task(f"task-{number}", agent=AGENT | settings)
    project.task("no-model", agent={"type": "copilot"})
    project.task("other-vendor", agent={"type": "qwen", "model": "gemini-2.5-pro"})
    project.task("capped", agent=AGENT, run_limits={"max_tool_calls": 3})
    outcome = project.cli("plan", "tasks")

    assert outcome.code == 2
    causes = (*refused, "cannot limit tool calls", "`copilot` needs a model", "cannot reach the provider `google`")
    assert [cause for cause in causes if cause not in outcome.stderr] == []


def test_the_preflight_refuses_what_has_no_route(project):
    project.task("budget", agent=AGENT, run_limits={"max_total_tokens": 100})
    project.task("address", agent=AGENT | {"env": {"ADDRESS": "${ANTHROPIC_BASE_URL}"}})
    run = project.run()

    assert run.code == 2
    assert "only through the gateway" in run.stderr
    assert "`$ANTHROPIC_BASE_URL`, which it would not get" in run.stderr
