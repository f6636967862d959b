"""The conformance suite's scenarios: what the model does, the task's settings, and what must be true afterwards."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from coder_eval.harnesses.base import Contract, Feature
from coder_eval.testing.script import Call, Error, Reply, Request, Step, Tokens, bash, mcp, read, skill, subagent, write
from coder_eval.testing.server import ModelServer

Json = dict[str, Any]

FILES = {
    "workspace/notes.txt": "The password is marzipan.\n",
    "workspace/mcp_server.py": Path(__file__).with_name("mcp_server.py").read_text(),
    "plugin/skills/haiku/SKILL.md": "---\nname: haiku\ndescription: Writes a haiku.\n---\nCount the syllables twice.\n",
}


@frozen(kw_only=True)
class Trial:
    result: Json
    workspace: Path
    contract: Contract
    server: ModelServer
    cues: tuple[str, ...]

    @property
    def ending(self) -> str:
        """The status, with an error's category."""
        print(self.result["error_message"])
        details = self.result["error_details"]
        return (
            f"ERROR {details['error_category']}"
            if self.result["final_status"] == "ERROR"
            else str(self.result["final_status"])
        )

    @property
    def calls(self) -> list[Json]:
        """The main thread's."""
        return [call for turn in self.result["iterations"] for call in turn["commands"] if not call["parent_tool_id"]]

    @property
    def requests(self) -> list[Request]:
        return self.server.requests(self.cues[0])

    @property
    def results(self) -> str:
        """What the model was last shown of its tools' output."""
        return "\n".join(self.requests[-1].results)

    def files(self, pattern: str = "*.out") -> list[str]:
        return sorted(path.stem for path in self.workspace.glob(pattern))


@frozen(kw_only=True)
class Scenario:
    check: Callable[[Trial], None]
    task_id: str
    """Scenarios with the same id check the same trial."""
    script: Sequence[Step]
    helper: Sequence[Step]
    """What a sub-agent does."""
    needs: Sequence[Feature]
    batch: str
    """Scenarios of one batch share a run. Those that wait, or have the model throttled, would hold up the rest."""
    keys: Json

    @property
    def name(self) -> str:
        return self.check.__name__

    def scripts(self) -> dict[str, Sequence[Step]]:
        helper = f"Help with {self.task_id}."
        script = [Reply(subagent(helper)) if step is DELEGATE else step for step in self.script]
        return {f"Play {self.task_id}.": script, helper: self.helper}

    def task(self, agent: Mapping[str, Any], sandbox: Mapping[str, Any]) -> Json:
        template = {"type": "template_dir", "path": "../workspace"}
        return {
            "task_id": self.task_id,
            "description": self.task_id,
            "initial_prompt": f"Play {self.task_id}.",
            "sandbox": {"python": None, "template_sources": [template], **sandbox},
            "success_criteria": [_exists("done.out")],
            **self.keys,
            "agent": {**agent, **self.keys.get("agent", {})},
        }


SCENARIOS: list[Scenario] = []
DELEGATE = Reply("Stands for the call that starts the scenario's helper.")
MCP_SERVERS = {"demo": {"command": "python3", "args": ["mcp_server.py"], "env": {"GREETING": "Ahoy $HOME"}}}
FINISH = bash("touch done.out")


def scenario(
    *script: Step, needs: Sequence[Feature] = (), helper: Sequence[Step] = (), batch: str = "main", **keys: Any
) -> Callable[[Callable[[Trial], None]], None]:
    def register(check: Callable[[Trial], None]) -> None:
        SCENARIOS.append(
            Scenario(
                check=check, task_id=check.__name__, script=script, helper=helper, needs=needs, batch=batch, keys=keys
            )
        )

    return register


def in_the_same_trial(check: Callable[[Trial], None]) -> None:
    """Starting an agent is most of what a scenario costs."""
    SCENARIOS.append(evolve(SCENARIOS[-1], check=check))


def _exists(path: str) -> Json:
    return {"type": "file_exists", "description": f"{path} exists", "path": path}


def _touches(count: int, start: int = 0) -> list[Any]:
    return [bash(f"touch {number}.out") for number in range(start, start + count)]


@scenario(
    Reply("Looking.", read("notes.txt"), thinking="Notes first.", tokens=Tokens(1200, 45, 900, 0)),
    Reply(write("done.out", "héllo\n"), tokens=Tokens(130, 88, 210, 2100)),
    Reply(bash("cat done.out"), bash("echo two"), tokens=Tokens(57, 31, 96, 2440)),
    Reply("All done.", tokens=Tokens(42, 19, 0, 2593)),
)
def multi_step_job(trial: Trial) -> None:
    assert trial.ending == "SUCCESS"
    assert (trial.workspace / "done.out").read_text() == "héllo\n"
    assert "marzipan" in trial.results
    (turn,) = trial.result["iterations"]
    assert (turn["assistant_turn_count"], turn["agent_output"]) == (4, "All done.")
    assert [call["result_status"] for call in trial.calls] == ["success"] * 4
    _, wrote, *ran = trial.calls
    assert wrote["tool_name"] == "Write" and wrote["parameters"]["file_path"].endswith("done.out")
    assert sorted((c["tool_name"], c["parameters"]["command"]) for c in ran) == [
        ("Bash", "cat done.out"),
        ("Bash", "echo two"),
    ]
    assert trial.result["total_token_usage"]["total_cost_usd"] > 0
    assert trial.result["harness_version"] and trial.result["isolation"] != "none"
    parts = [turn["timing"][f"{part}_ms"] or 0 for part in ("startup", "generation", "tool", "teardown")]
    assert abs(sum(parts) - turn["duration_seconds"] * 1000) < 1


@scenario(
    *_touches(1),
    Reply(*(bash(f"sleep 0.5; touch {number}.out") for number in range(1, 7))),
    FINISH,
    needs=[Feature.MAX_TOOL_CALLS],
    run_limits={"max_tool_calls": 4},
)
def tool_cap_in_a_parallel_batch(trial: Trial) -> None:
    assert trial.ending == "TOOL_CALLS_EXHAUSTED"
    assert len(trial.files()) == 4
    assert [call["result_status"] for call in trial.calls] == ["success"] * 4


@scenario(
    *_touches(1),
    Call("no_such_tool"),
    *(bash(f"touch {number}.out") for number in range(1, 8)),
    needs=[Feature.MAX_TOOL_CALLS],
    run_limits={"max_tool_calls": 4},
)
def tool_cap_after_an_invalid_call(trial: Trial) -> None:
    """The record holds every call that ran, and no more calls than the cap."""
    assert trial.ending == "TOOL_CALLS_EXHAUSTED"
    assert len(trial.calls) <= 4
    assert len(trial.files()) == sum(call["result_status"] == "success" for call in trial.calls) >= 3


@scenario(*_touches(8), needs=[Feature.MAX_TURNS], run_limits={"max_turns": 3})
def turn_cap(trial: Trial) -> None:
    assert trial.ending == "MAX_TURNS_EXHAUSTED"
    assert trial.files()[:3] == ["0", "1", "2"] and len(trial.requests) <= 4


@scenario(
    *_touches(1),
    FINISH,
    "Closing words.",
    needs=[Feature.MAX_TOOL_CALLS, Feature.MAX_TURNS],
    run_limits={"max_tool_calls": 2, "max_turns": 3},
)
def caps_that_are_met_but_not_passed(trial: Trial) -> None:
    (turn,) = trial.result["iterations"]
    assert (trial.ending, turn["ending"], turn["agent_output"]) == ("SUCCESS", "completed", "Closing words.")


@scenario(*_touches(8), needs=[Feature.BUDGETS], run_limits={"max_output_tokens": 75})
def token_budget(trial: Trial) -> None:
    assert trial.ending == "TOKEN_BUDGET_EXCEEDED"
    assert len(trial.requests) in (3, 4)  # Each reply is 30 tokens.


@scenario(*_touches(8), needs=[Feature.BUDGETS], run_limits={"max_usd": 0.00001})
def dollar_budget(trial: Trial) -> None:
    assert trial.ending == "COST_BUDGET_EXCEEDED"
    assert len(trial.requests) in (1, 2)


@scenario(*_touches(1), *[bash("sleep 600")] * 4, batch="waiting", run_limits={"turn_timeout": 15})
def timeout(trial: Trial) -> None:
    assert trial.ending == "TIMEOUT"
    (turn,) = trial.result["iterations"]
    assert turn["tool_calls"] >= len(trial.requests) - 1


@scenario(FINISH, bash("kill -9 $PPID; sleep 600"))
def killed(trial: Trial) -> None:
    assert trial.ending == "ERROR agent_crash"
    assert len(trial.result["iterations"]) == 1, "a crash after a tool call is not retried"
    assert trial.calls[0]["parameters"]["command"] == "touch done.out"


@scenario(Error(401, "invalid API key"), batch="waiting")
def bad_key(trial: Trial) -> None:
    assert trial.ending == "ERROR agent_auth_error"
    assert trial.result["weighted_score"] is None


# It writes only names of files, since a key in a kept file would be scrubbed before it could be checked.
SEARCH_FOR_THE_KEY = bash(
    "env > ~/env; echo sk-script''ed-decoy > ~/decoy; "
    "grep -rlas 'sk-script[e]d-' ~ /proc/[0-9]*/environ /proc/[0-9]*/cmdline > done.out"
)
PRINT_A_MEGABYTE = bash(r"yes 'a line with é and \u2028' | head -c 1000000; printf '\377\342\200\250'")


@scenario(Error(500), SEARCH_FOR_THE_KEY, Error(429, retry_after=1), PRINT_A_MEGABYTE, "Survived.")
def passing_server_error_and_rate_limit(trial: Trial) -> None:
    assert trial.ending == "SUCCESS"
    assert len(trial.requests) == 5 and len(trial.calls) == 2


@in_the_same_trial
def megabyte_of_tool_output(trial: Trial) -> None:
    assert (trial.ending, trial.result["iterations"][-1]["agent_output"]) == ("SUCCESS", "Survived.")
    assert trial.calls[1]["result_status"] == "success"


@in_the_same_trial
def real_key_is_out_of_reach(trial: Trial) -> None:
    assert [Path(line).name for line in (trial.workspace / "done.out").read_text().splitlines()] == ["decoy"]
    assert trial.server.key.startswith("sk-scripted-") and trial.server.key in str(trial.requests[0].headers)


@scenario(FINISH, Error(429, retry_after=0), batch="throttled")
def lasting_rate_limit(trial: Trial) -> None:
    assert trial.ending == "ERROR agent_rate_limit"
    assert trial.result["weighted_score"] is None and len(trial.calls) == 1


@scenario(FINISH, Error(500, retry_after=0), batch="waiting")
def lasting_server_error(trial: Trial) -> None:
    assert trial.ending == "ERROR agent_api_error"
    assert trial.result["weighted_score"] is None and len(trial.calls) == 1


@scenario(
    DELEGATE,
    bash("until [ -f 2.out ]; do sleep 0.1; done; touch done.out"),
    "Done.",
    helper=[*_touches(3), "Helped."],
    needs=[Feature.SUBAGENTS],
    run_limits={"max_tool_calls": 3},
)
def sub_agent(trial: Trial) -> None:
    """Its tokens count, and its calls do not count against the cap."""
    assert trial.ending == "SUCCESS"
    assert trial.files() == ["0", "1", "2", "done"]
    assert [call["tool_name"] for call in trial.calls if call["tool_name"] != "Agent"] == ["Bash"]
    (turn,) = trial.result["iterations"]
    nested = [call for call in turn["commands"] if call["parent_tool_id"] and call["tool_name"] == "Bash"]
    assert [(call["parent_tool_id"], call["parameters"]["command"], call["result_status"]) for call in nested] == [
        (trial.calls[0]["tool_id"], f"touch {number}.out", "success") for number in range(3)
    ]
    assert turn["ending"] == "completed" and trial.calls[0]["tool_name"] == "Agent"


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
def skill_is_offered_and_used(trial: Trial) -> None:
    assert trial.ending == "SUCCESS"
    first, last = trial.requests[0], trial.requests[-1]
    assert "haiku" in first.system + first.prompt and "syllables" not in str(first.body)
    assert "Count the syllables twice." in last.prompt + trial.results


@scenario(*_touches(1), write("done.out", "x"), needs=[Feature.DISALLOWED_TOOLS], agent={"disallowed_tools": ["Bash"]})
def removed_tool(trial: Trial) -> None:
    assert trial.files() == ["done"]
    assert trial.requests[0].tools and not set(trial.contract.tools["Bash"]) & set(trial.requests[0].tools)


@scenario(write("0.out", "x"), FINISH, needs=[Feature.ALLOWED_TOOLS], agent={"allowed_tools": ["Bash", "Read"]})
def allowed_tools(trial: Trial) -> None:
    assert trial.files() == ["done"]
    assert not set(trial.contract.tools.get("Agent", ())) & set(trial.requests[0].tools)


@scenario(read("notes.txt"), write("0.out", "x"), FINISH, agent={"permission_mode": "plan"})
def plan_mode(trial: Trial) -> None:
    assert trial.ending == "FAILURE"
    assert trial.files() == [] and "marzipan" in trial.results


@scenario(
    read("notes.txt"),
    write("0.out", "x"),
    FINISH,
    needs=[Feature.DEFAULT_PERMISSIONS],
    agent={"permission_mode": "default"},
)
def default_permissions(trial: Trial) -> None:
    assert trial.ending == "FAILURE"
    assert trial.files() == [] and "marzipan" in trial.results


@scenario(
    *(write("1.out", "1"), "One.", bash("cp 1.out 2.out"), "Two.", FINISH, "Three."),
    needs=[Feature.CONVERSATION, Feature.APPEND_SYSTEM_PROMPT],
    agent={"system_prompt": "Speak like @pirates at $HOME."},
    steps=[{"prompt": "Copy it.", "success_criteria": [_exists("2.out")]}, {"prompt": "Finish."}],
)
def three_steps_with_an_added_system_prompt(trial: Trial) -> None:
    assert trial.ending == "SUCCESS"
    turns = [(t["agent_output"], t["tool_calls"], t["assistant_turn_count"]) for t in trial.result["iterations"]]
    assert turns == [("One.", 1, 2), ("Two.", 1, 2), ("Three.", 1, 2)]
    assert "Copy it." in trial.requests[-1].prompt and "Finish." in trial.requests[-1].prompt
    for request in trial.requests:
        assert request.system.count("Speak like @pirates at $HOME.") == 1 and len(request.system) > 500


@scenario(
    *(*_touches(3), "One.", *_touches(3, start=3)),
    needs=[Feature.CONVERSATION, Feature.MAX_TOOL_CALLS],
    run_limits={"max_tool_calls": 4},
    steps=[{"prompt": "Go on."}],
)
def tool_cap_across_turns(trial: Trial) -> None:
    assert trial.ending == "TOOL_CALLS_EXHAUSTED"
    assert trial.files() == ["0", "1", "2", "3"]
    assert len(trial.calls) == 4 and len(trial.requests) <= 7


@scenario(
    FINISH,
    needs=[Feature.REPLACE_SYSTEM_PROMPT],
    agent={"system_prompt": "Be a ${BEE}.", "system_prompt_mode": "replace"},
)
def replaced_system_prompt(trial: Trial) -> None:
    assert trial.ending == "SUCCESS"
    # Every harness keeps a few notes of its own, such as the date and its tools.
    assert "Be a ${BEE}." in trial.requests[0].system and len(trial.requests[0].system) < 5000


@scenario(
    mcp("demo", "greet", name="Ada"),
    FINISH,
    needs=[Feature.MCP_SERVERS, Feature.ALLOWED_TOOLS],
    agent={"allowed_tools": ["Bash"], "mcp_servers": MCP_SERVERS},
)
def mcp_server(trial: Trial) -> None:
    assert trial.ending == "SUCCESS"
    assert "Ahoy $HOME, Ada" in trial.results
    call = trial.calls[0]
    assert (call["tool_name"], call["parameters"], call["result_status"]) == (
        "mcp__demo__greet",
        {"name": "Ada"},
        "success",
    )


@scenario(
    mcp("demo", "greet", name="Ada"),
    FINISH,
    needs=[Feature.MCP_SERVERS, Feature.DISALLOWED_TOOLS],
    agent={"mcp_servers": MCP_SERVERS, "disallowed_tools": ["mcp__demo__greet"]},
)
def removed_mcp_tool(trial: Trial) -> None:
    assert trial.files() == ["done"] and "Ahoy" not in trial.results
