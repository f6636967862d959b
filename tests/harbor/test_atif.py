import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coder_eval.errors import BadInput
from coder_eval.harbor.atif import read_trajectory, write_trajectory
from coder_eval.records import Iteration, Status, ToolCall, TrialResult
from tests.harbor.harbor_files import harbor
from tests.project import scripted

EVENTS = [
    {"type": "start", "session_id": "s"},
    {"type": "reply", "id": "1", "usage": {"uncached_input": 10, "cache_read": 5, "output": 2}},
    {"type": "thinking", "text": "Hmm."},
    {"type": "tool_call", "id": "a", "name": "Agent", "parameters": {"prompt": "look"}},
    {"type": "tool_call", "id": "b", "name": "Bash", "parameters": {"command": "make"}, "parent": "a"},
    {"type": "tool_result", "id": "b", "output": "made"},
    {"type": "tool_result", "id": "a", "error": True},
    {"type": "reply", "id": "2"},
    {"type": "text", "text": "Done."},
    {"type": "end"},
]


def ran(tool, **more):
    return {"type": "command_executed", "description": tool, "tool_name": tool, "require_success": True, **more}


def test_each_trial_gets_a_trajectory_that_harbor_accepts_and_that_grades_the_same(project):
    files = [{"path": "events", "content": "".join(json.dumps(event) + "\n" for event in EVENTS)}]
    sandbox = {"template_sources": [{"type": "starter_files", "files": files}]}
    criteria = [ran("Bash", min_count=2), ran("Agent")]
    steps = [{"prompt": "one"}, {"prompt": "two"}]
    project.task("nested", *criteria, agent=scripted("cat events"), steps=steps, sandbox=sandbox)
    project.task("plain", agent=scripted("echo hello"))
    project.task("nobody", agent={"type": "none"})

    run = project.run("--format", "harbor")

    paths = {path.parent.parent.name: path for path in run.run_dir.glob("default/*/00/trajectory.json")}
    assert len(paths) == 3
    validate = "import sys; from harbor.utils.trajectory_validator import validate_trajectory as v\n"
    harbor(project, "python", "-c", validate + "assert all(map(v, sys.argv[1:]))", *paths.values())
    nested = json.loads(paths["nested"].read_text())
    assert [step["message"] for step in nested["steps"] if step["source"] == "agent"] == ["", "Done."] * 2
    assert nested["final_metrics"]["total_prompt_tokens"] == 30

    flags = ["--run-dir", "graded", "--format", "harbor", "--trajectory", paths["nested"]]
    project.cli("evaluate", "tasks/nested.yaml", run.workspace("nested"), *flags)
    graded = json.loads((project.root / "graded/default/nested/00/task.json").read_text())
    for trial in (graded, run.trial("nested")):
        assert [result["score"] for result in trial["success_criteria_results"]] == [1, 0]


@st.composite
def calls(draw):
    made = []
    for number in range(draw(st.integers(0, 8))):
        call = ToolCall(
            tool_name=draw(st.sampled_from(["Bash", "Agent"])),
            parameters=draw(st.dictionaries(st.text(max_size=3), st.text(max_size=3), max_size=2)),
            result_status=draw(st.sampled_from(["success", "error", "unknown"])),
            tool_id=f"id{number}",
            assistant_turn_index=draw(st.none() | st.integers(0, 2)),
            parent_tool_id=draw(st.sampled_from([None, *(call.tool_id for call in made)])),
        )
        made.append(call)
    return made


@given(st.lists(calls(), min_size=1, max_size=3))
def test_no_call_is_lost_or_moved_to_another_turn(tmp_path_factory, turns):
    def facts(turn):
        return Counter((c.tool_name, str(c.parameters), c.result_status, not c.parent_tool_id) for c in turn.commands)

    iterations = tuple(Iteration(iteration=n, user_input="go", commands=made) for n, made in enumerate(turns, 1))
    ids = {"task_id": "t", "variant_id": "v", "replicate_index": 0, "agent_type": "command"}
    path = tmp_path_factory.getbasetemp() / "trajectory.json"
    write_trajectory(TrialResult(**ids, final_status=Status.SUCCESS, iterations=iterations), path)
    assert list(map(facts, read_trajectory(path))) == list(map(facts, iterations))


def test_linked_files_are_followed_within_the_folder_only(project):
    def trajectory(tool, **more):
        call = {"tool_call_id": "c", "function_name": tool, "arguments": {}}
        step = {"step_id": 1, "source": "agent", "message": [{"type": "text", "text": tool}], "tool_calls": [call]}
        return json.dumps({"agent": {"name": "other", "version": "1"}, "steps": [step], **more})

    project.write("logs/more.json", trajectory("second"))
    (turn,) = read_trajectory(project.write("logs/a.json", trajectory("first", continued_trajectory_ref="more.json")))
    assert [(call.tool_name, call.result_status) for call in turn.commands] == [
        ("first", "unknown"),
        ("second", "unknown"),
    ]
    assert turn.agent_output == "second"

    for text in (
        trajectory("x", continued_trajectory_ref="../a.json"),
        trajectory("x", continued_trajectory_ref="a.json"),
        "[",
        "{}",
    ):
        with pytest.raises(BadInput, match="not an ATIF trajectory"):
            read_trajectory(project.write("logs/a.json", text))
