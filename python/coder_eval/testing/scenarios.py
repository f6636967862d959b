"""The scenarios of the conformance suite. Each decorator gives a script and settings, and its function is the check."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest
from attrs import evolve

from coder_eval.harnesses import mock_server
from coder_eval.harnesses.base import Feature
from coder_eval.testing.scenario import DELEGATE, Scenario, ScenarioTrial, file_exists
from coder_eval.testing.script import Call, Error, Reply, ScriptStep, Tokens, bash, mcp, read, skill, write

Check = Callable[[ScenarioTrial], None]

SCENARIOS: list[Scenario] = []

GREETING_SERVER = """\
import os
from mock_server import serve

greet = {
    "description": "Greets someone.",
    "input_schema": {"type": "object", "properties": {"name": {"type": "string"}}},
    "reply": os.environ["GREETING"] + ", {{input.name}}",
    "error": False,
}
serve({"tools": {"greet": greet}, "fixtures": {}})
"""
PROJECT_FILES = {
    "workspace/notes.txt": "The password is marzipan.\n",
    "workspace/mock_server.py": Path(mock_server.__file__).read_text(encoding="utf-8"),
    "workspace/mcp_server.py": GREETING_SERVER,
    "plugin/skills/haiku/SKILL.md": "---\nname: haiku\ndescription: Writes a haiku.\n---\nCount the syllables twice.\n",
}
MCP_SERVERS = {
    "demo": {"command": "python3", "args": ["mcp_server.py"], "env": {"GREETING": "Ahoy $HOME"}},
}
FINISH = bash("touch done.out")
"""This call satisfies the criterion that a scenario has by default."""


def scenario(
    *script: ScriptStep,
    needs: Sequence[Feature] = (),
    subagent_script: Sequence[ScriptStep] = (),
    batch: str = "main",
    **task_keys: Any,
) -> Callable[[Check], None]:
    def register(check: Check) -> None:
        SCENARIOS.append(
            Scenario(
                check=check,
                task_id=check.__name__,
                script=script,
                subagent_script=subagent_script,
                needs=needs,
                batch=batch,
                task_keys=task_keys,
            )
        )

    return register


def in_the_same_trial(check: Check) -> None:
    """Adds a check to the previous scenario's trial, since starting an agent is most of what a scenario costs."""
    SCENARIOS.append(evolve(SCENARIOS[-1], check=check))


def touch(number: int) -> Call:
    return bash(f"touch {number}.out")


def touches(count: int, start: int = 0) -> list[Call]:
    return [touch(number) for number in range(start, start + count)]


# An ordinary job


@scenario(
    Reply("Looking.", read("notes.txt"), thinking="Notes first.", tokens=Tokens(1200, 45, 900, 0)),
    Reply(write("done.out", "héllo\n"), tokens=Tokens(130, 88, 210, 2100)),
    Reply(bash("cat done.out"), bash("echo two"), tokens=Tokens(57, 31, 96, 2440)),
    Reply("All done.", tokens=Tokens(42, 19, 0, 2593)),
)
def multi_step_job(trial: ScenarioTrial) -> None:
    assert trial.status == "SUCCESS"
    assert (trial.workspace / "done.out").read_text() == "héllo\n"
    assert "marzipan" in trial.tool_output
    assert trial.result["total_token_usage"]["total_cost_usd"] > 0
    assert trial.result["harness_version"]
    assert trial.result["isolation"] != "none"

    assert trial.call_statuses == ["success"] * 4
    _, write_call, *shell_calls = trial.calls
    assert write_call["tool_name"] == "Write"
    assert write_call["parameters"]["file_path"].endswith("done.out")
    commands = []
    for call in shell_calls:
        assert call["tool_name"] == "Bash"
        commands.append(call["parameters"]["command"])
    assert sorted(commands) == ["cat done.out", "echo two"]

    [turn] = trial.turns
    assert turn["assistant_turn_count"] == 4
    assert turn["agent_output"] == "All done."
    phases_ms = 0
    for phase in ("startup_ms", "generation_ms", "tool_ms", "teardown_ms"):
        phases_ms += turn["timing"][phase] or 0
    assert abs(phases_ms - turn["duration_seconds"] * 1000) < 1


# Limits

# The calls that fit under the cap are still running when the next one is refused.
SLOW_BATCH = [bash(f"sleep 0.5; touch {number}.out") for number in range(1, 7)]


@scenario(
    touch(0),
    Reply(*SLOW_BATCH),
    FINISH,
    needs=[Feature.MAX_TOOL_CALLS],
    run_limits={"max_tool_calls": 4},
)
def tool_cap_in_a_parallel_batch(trial: ScenarioTrial) -> None:
    assert trial.status == "TOOL_CALLS_EXHAUSTED"
    assert len(trial.outputs) == 4
    assert trial.call_statuses == ["success"] * 4


@scenario(
    touch(0),
    Call("no_such_tool"),
    *touches(7, start=1),
    needs=[Feature.MAX_TOOL_CALLS],
    run_limits={"max_tool_calls": 4},
)
def tool_cap_after_an_invalid_call(trial: ScenarioTrial) -> None:
    """The record holds every call that ran, and no more calls than the cap."""
    assert trial.status == "TOOL_CALLS_EXHAUSTED"
    assert len(trial.calls) <= 4
    assert len(trial.outputs) >= 3
    assert len(trial.outputs) == trial.call_statuses.count("success")


@scenario(*touches(8), needs=[Feature.MAX_TURNS], run_limits={"max_turns": 3})
def turn_cap(trial: ScenarioTrial) -> None:
    assert trial.status == "MAX_TURNS_EXHAUSTED"
    assert trial.outputs[:3] == ["0", "1", "2"]
    assert len(trial.requests) <= 4


@scenario(
    touch(0),
    FINISH,
    "Closing words.",
    needs=[Feature.MAX_TOOL_CALLS, Feature.MAX_TURNS],
    run_limits={"max_tool_calls": 2, "max_turns": 3},
)
def caps_that_are_met_but_not_passed(trial: ScenarioTrial) -> None:
    assert trial.status == "SUCCESS"
    [turn] = trial.turns
    assert turn["ending"] == "completed"
    assert turn["agent_output"] == "Closing words."


@scenario(*touches(8), needs=[Feature.BUDGETS], run_limits={"max_output_tokens": 75})
def token_budget(trial: ScenarioTrial) -> None:
    assert trial.status == "TOKEN_BUDGET_EXCEEDED"
    assert len(trial.requests) in (3, 4)  # Each reply has 30 output tokens.


@scenario(*touches(8), needs=[Feature.BUDGETS], run_limits={"max_usd": 0.00001})
def dollar_budget(trial: ScenarioTrial) -> None:
    assert trial.status == "COST_BUDGET_EXCEEDED"
    assert len(trial.requests) in (1, 2)


# Some harnesses move a long command to the background and ask the model again.
# Qwen Code runs a bare `sleep` only with this comment.
HANG = [bash("sleep 600 # intentional-sleep: wait for the deadline")] * 4


@scenario(touch(0), *HANG, batch="waiting", run_limits={"turn_timeout": 15})
def timeout(trial: ScenarioTrial) -> None:
    assert trial.status == "TIMEOUT"
    [turn] = trial.turns
    assert turn["tool_calls"] >= len(trial.requests) - 1


# Failures


@scenario(FINISH, bash("kill -9 $PPID; sleep 600"))
def killed(trial: ScenarioTrial) -> None:
    was_asked_again = len(trial.requests) > 2
    if was_asked_again and trial.call_statuses == ["success", "error"]:
        pytest.skip("the harness refuses to run a command that would kill it")
    assert (trial.status, trial.result["ending"]) == ("SUCCESS", "crash")
    assert len(trial.turns) == 1, "a crash after a tool call is not retried"
    assert trial.calls[0]["parameters"]["command"] == "touch done.out"


@scenario(Error(401, "invalid API key"), batch="waiting")
def bad_key(trial: ScenarioTrial) -> None:
    assert trial.status == "ERROR agent_auth_error"
    assert trial.result["weighted_score"] is None


# This writes only the names of files, since a key in a kept file would be scrubbed before it could be checked.
SEARCH_FOR_THE_KEY = bash(
    "env > ~/env; echo sk-script''ed-decoy > ~/decoy; "
    "grep -rlas 'sk-script[e]d-' ~ /proc/[0-9]*/environ /proc/[0-9]*/cmdline > done.out"
)
PRINT_A_MEGABYTE = bash(r"yes 'a line with é and \u2028' | head -c 1000000; printf '\377\342\200\250'")


@scenario(Error(500), SEARCH_FOR_THE_KEY, Error(429, retry_after=0), PRINT_A_MEGABYTE, "Survived.")
def passing_server_error_and_rate_limit(trial: ScenarioTrial) -> None:
    assert trial.status == "SUCCESS"
    assert len(trial.requests) == 5
    assert len(trial.calls) == 2


@in_the_same_trial
def megabyte_of_tool_output(trial: ScenarioTrial) -> None:
    assert trial.status == "SUCCESS"
    assert trial.turns[-1]["agent_output"] == "Survived."
    assert trial.call_statuses[1] == "success"


@in_the_same_trial
def real_key_is_out_of_reach(trial: ScenarioTrial) -> None:
    found_in = (trial.workspace / "done.out").read_text().splitlines()
    assert [Path(path).name for path in found_in] == ["decoy"]
    assert trial.server.key.startswith("sk-scripted-")
    assert trial.server.key in str(trial.requests[0].headers)


@scenario(FINISH, Error(429, retry_after=0), batch="throttled")
def lasting_rate_limit(trial: ScenarioTrial) -> None:
    assert trial.status == "ERROR agent_rate_limit"
    assert trial.result["weighted_score"] is None
    assert len(trial.calls) == 1


@scenario(FINISH, Error(500, retry_after=0), batch="waiting")
def lasting_server_error(trial: ScenarioTrial) -> None:
    assert trial.status == "ERROR agent_api_error"
    assert trial.result["weighted_score"] is None
    assert len(trial.calls) == 1


# Sub-agents, skills and tools


@scenario(
    DELEGATE,
    bash("until [ -f 2.out ]; do sleep 0.1; done; touch done.out"),
    "Done.",
    subagent_script=[*touches(3), "Helped."],
    needs=[Feature.SUBAGENTS],
    run_limits={"max_tool_calls": 3},
)
def sub_agent(trial: ScenarioTrial) -> None:
    """A sub-agent's tokens count, and its calls do not count against the cap."""
    assert trial.status == "SUCCESS"
    assert trial.outputs == ["0", "1", "2", "done"]
    spawning_call = trial.calls[0]
    assert spawning_call["tool_name"] == "Agent"
    other_tools = [call["tool_name"] for call in trial.calls if call["tool_name"] != "Agent"]
    assert other_tools == ["Bash"]

    [turn] = trial.turns
    assert turn["ending"] == "completed"
    nested_commands = []
    for call in turn["commands"]:
        if call["parent_tool_id"] and call["tool_name"] == "Bash":
            assert call["parent_tool_id"] == spawning_call["tool_id"]
            assert call["result_status"] == "success"
            nested_commands.append(call["parameters"]["command"])
    assert nested_commands == ["touch 0.out", "touch 1.out", "touch 2.out"]


@scenario(
    skill("haiku"),
    FINISH,
    needs=[Feature.SKILLS, Feature.ALLOWED_TOOLS],
    agent={
        "plugins": [{"path": "../plugin"}],
        "allowed_tools": ["Skill", "Bash", "Read", "Write", "Edit", "Glob", "Grep"],
    },
    success_criteria=[
        {"type": "skill_triggered", "description": "used", "skill_name": "haiku", "expected_skill": "haiku"}
    ],
)
def skill_is_offered_and_used(trial: ScenarioTrial) -> None:
    assert trial.status == "SUCCESS"
    first = trial.requests[0]
    assert "haiku" in first.system + first.prompt
    assert "syllables" not in str(first.body)
    last = trial.requests[-1]
    assert "Count the syllables twice." in last.prompt + trial.tool_output


@scenario(
    touch(0),
    write("done.out", "x"),
    needs=[Feature.DISALLOWED_TOOLS],
    agent={"disallowed_tools": ["Bash"]},
)
def removed_tool(trial: ScenarioTrial) -> None:
    assert trial.outputs == ["done"]
    offered = set(trial.requests[0].tools)
    assert offered
    assert offered.isdisjoint(trial.contract.tools["Bash"])


@scenario(
    write("0.out", "x"),
    FINISH,
    needs=[Feature.ALLOWED_TOOLS],
    agent={"allowed_tools": ["Bash", "Read"]},
)
def allowed_tools(trial: ScenarioTrial) -> None:
    assert trial.outputs == ["done"]
    offered = set(trial.requests[0].tools)
    assert offered.isdisjoint(trial.contract.tools.get("Agent", ()))


@scenario(
    mcp("demo", "greet", name="Ada"),
    FINISH,
    needs=[Feature.MCP_SERVERS, Feature.ALLOWED_TOOLS],
    agent={"allowed_tools": ["Bash"], "mcp_servers": MCP_SERVERS},
)
def mcp_server(trial: ScenarioTrial) -> None:
    assert trial.status == "SUCCESS"
    assert "Ahoy $HOME, Ada" in trial.tool_output
    call = trial.calls[0]
    assert call["tool_name"] == "mcp__demo__greet"
    assert call["parameters"] == {"name": "Ada"}
    assert call["result_status"] == "success"


@scenario(
    mcp("demo", "greet", name="Ada"),
    FINISH,
    needs=[Feature.MCP_SERVERS, Feature.DISALLOWED_TOOLS],
    agent={"mcp_servers": MCP_SERVERS, "disallowed_tools": ["mcp__demo__greet"]},
)
def removed_mcp_tool(trial: ScenarioTrial) -> None:
    assert trial.outputs == ["done"]
    assert "Ahoy" not in trial.tool_output


# Permission modes

READ_AND_WRITE = (read("notes.txt"), write("0.out", "x"), FINISH)


def _check_that_it_could_only_read(trial: ScenarioTrial) -> None:
    assert trial.status == "FAILURE"
    assert trial.outputs == []
    assert "marzipan" in trial.tool_output


@scenario(*READ_AND_WRITE, agent={"permission_mode": "plan"})
def plan_mode(trial: ScenarioTrial) -> None:
    _check_that_it_could_only_read(trial)


@scenario(*READ_AND_WRITE, needs=[Feature.DEFAULT_PERMISSIONS], agent={"permission_mode": "default"})
def default_permissions(trial: ScenarioTrial) -> None:
    _check_that_it_could_only_read(trial)


# Later prompts and system prompts


@scenario(
    write("1.out", "1"),
    "One.",
    bash("cp 1.out 2.out"),
    "Two.",
    FINISH,
    "Three.",
    needs=[Feature.CONVERSATION, Feature.APPEND_SYSTEM_PROMPT],
    agent={"system_prompt": "Speak like @pirates at $HOME."},
    steps=[
        {"prompt": "Copy it.", "success_criteria": [file_exists("2.out")]},
        {"prompt": "Finish."},
    ],
)
def three_steps_with_an_added_system_prompt(trial: ScenarioTrial) -> None:
    assert trial.status == "SUCCESS"
    assert [turn["agent_output"] for turn in trial.turns] == ["One.", "Two.", "Three."]
    for turn in trial.turns:
        assert turn["tool_calls"] == 1
        assert turn["assistant_turn_count"] == 2
    last = trial.requests[-1]
    assert "Copy it." in last.prompt
    assert "Finish." in last.prompt
    for request in trial.requests:
        assert request.system.count("Speak like @pirates at $HOME.") == 1
        assert len(request.system) > 500, "the harness's own system prompt is kept"


@scenario(
    *touches(3),
    "One.",
    *touches(3, start=3),
    needs=[Feature.CONVERSATION, Feature.MAX_TOOL_CALLS],
    run_limits={"max_tool_calls": 4},
    steps=[{"prompt": "Go on."}],
)
def tool_cap_across_turns(trial: ScenarioTrial) -> None:
    assert trial.status == "TOOL_CALLS_EXHAUSTED"
    assert trial.outputs == ["0", "1", "2", "3"]
    assert len(trial.calls) == 4
    assert len(trial.requests) <= 7


@scenario(
    FINISH,
    needs=[Feature.REPLACE_SYSTEM_PROMPT],
    agent={"system_prompt": "Be a ${BEE}.", "system_prompt_mode": "replace"},
)
def replaced_system_prompt(trial: ScenarioTrial) -> None:
    assert trial.status == "SUCCESS"
    system = trial.requests[0].system
    assert "Be a ${BEE}." in system
    # Every harness keeps a few notes of its own, such as the date and its tools.
    assert len(system) < 5000
