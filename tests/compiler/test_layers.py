"""Five layers become one task."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from coder_eval.compiler.views.explain import as_json
from tests.project import exists

CLAUDE = {"type": "claude-code"}
LAYERS = ("experiment-defaults", "task", "variant", "cli")
SETTINGS = {
    "run_limits.max_turns": st.none() | st.integers(1, 500),
    "run_limits.count_cached_input": st.booleans(),
    "agent.model": st.none() | st.sampled_from(["a", "b", "yes"]),
    "agent.allowed_tools": st.lists(st.sampled_from(["Read", "Bash"]), unique=True),
    "agent.claude_settings.env.MODE": st.sampled_from(["x", "y"]),
    "sandbox.limits.max_pids": st.integers(1, 99),
    "sandbox.docker.build.args.V": st.sampled_from(["1", "2"]),
}


def nested(flat):
    tree = {}
    for path, value in flat.items():
        *parents, key = path.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[key] = value
    return tree


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.fixed_dictionaries(dict.fromkeys(LAYERS, st.fixed_dictionaries({}, optional=SETTINGS))))
def test_the_highest_layer_that_writes_a_value_wins_and_is_named(project, compiler, layers):
    project.task("t", **{"agent": {}} | nested(layers["task"]))
    compiler.experiment(nested(layers["variant"]), defaults=nested(layers["experiment-defaults"]))

    plan = compiler.plan(overrides=[f"{path}={json.dumps(value)}" for path, value in layers["cli"].items()])

    explained = json.loads(as_json(plan, plan.cells[0]))
    for path in SETTINGS:
        writers = [name for name in LAYERS if path in layers[name]]
        assert explained["sources"].get(path, "default") == ["default", *writers][-1]
        if writers:
            value = explained["task"]
            for key in path.split("."):
                value = value[key]
            assert value == layers[writers[-1]][path]


def test_lists_that_combine_keep_every_layers_items_in_order(project, compiler):
    def layer(name):
        files = {"type": "starter_files", "files": [{"path": name, "content": ""}]}
        return {
            "pre_run": [{"command": name}],
            "post_run": [{"command": name}],
            "sandbox": {"template_sources": [files]},
        }

    def denies(*tools):
        return {"agent": {"disallowed_tools": tools, "claude_settings": {"permissions": {"deny": tools}}}}

    project.task("t", **layer("task"), **json.loads(json.dumps(denies("Bash", "Edit"))))
    compiler.experiment(layer("variant"), defaults=layer("defaults") | json.loads(json.dumps(denies("Bash", "Grep"))))

    [task] = compiler.tasks(overrides=["agent.disallowed_tools=[Write]"])

    assert [step["command"] for step in task["pre_run"]] == ["defaults", "task", "variant"]
    assert [step["command"] for step in task["post_run"]] == ["task", "defaults", "variant"]
    assert [s["files"][0]["path"] for s in task["sandbox"]["template_sources"]] == ["task", "defaults", "variant"]
    assert task["agent"]["disallowed_tools"] == ["Bash", "Grep", "Edit", "Write"]
    assert task["agent"]["claude_settings"]["permissions"]["deny"] == ["Bash", "Grep", "Edit"]


def test_by_type_follows_the_final_type_and_loses_to_the_task(project, compiler):
    project.task("plain", agent={})
    project.task("picky", agent={"model": "own"})
    compiler.experiment(defaults={"agent": {"by_type": {"codex": {"model": "gpt"}, "pi": {"thinking_level": "low"}}}})

    def agents(kind):
        return [(task["agent"]["model"], task["agent"]["allowed_tools"]) for task in compiler.tasks(agent_type=kind)]

    assert agents(None) == [("own", None), ("claude-sonnet-4-6", None)]
    assert agents("codex") == [("own", None), ("gpt", None)]
    assert agents("gemini") == [("own", None), (None, None)]


def test_null_on_the_command_line_unsets_any_key(project, compiler):
    agent = CLAUDE | {"permission_mode": "plan", "disallowed_tools": ["Bash"], "sdk_options": {"effort": "low"}}
    project.task("t", agent=agent, sandbox={"docker": {"env_passthrough_extra": ["A"]}})
    keys = ("agent.permission_mode", "agent.disallowed_tools", "agent.sdk_options", "run_limits.max_turns")

    [task] = compiler.tasks(
        agent_type="codex", overrides=[f"{key}=null" for key in (*keys, "sandbox.docker.env_passthrough_extra")]
    )

    assert (task["agent"]["permission_mode"], task["agent"]["disallowed_tools"]) == ("acceptEdits", None)
    assert (task["run_limits"]["max_turns"], task["sandbox"]["docker"]["env_passthrough_extra"]) == (None, [])
    assert compiler.errors(overrides=["agent.modle=null"])[0].help == "did you mean `model`?"


def test_the_system_prompt_is_one_slot_and_each_layers_file_is_read(project, compiler):
    project.write("tasks/own.md", " from the task\n")
    project.write("flag.md", "from the flag\n")
    project.task("t", agent=CLAUDE | {"system_prompt_file": "own.md"})
    compiler.experiment({}, {"agent": {"system_prompt": "inline"}}, {"agent": {"system_prompt": None}})

    def prompts(*overrides):
        return [task["agent"]["system_prompt"] for task in compiler.tasks(overrides=overrides)]

    assert prompts() == ["from the task", "inline", None]
    assert prompts("agent.system_prompt_file=flag.md") == ["from the flag"] * 3
    assert prompts("agent.system_prompt=see #4") == ["see #4"] * 3


def test_each_layers_paths_start_at_its_own_file(project, compiler):
    template = [{"type": "template_dir", "path": "base"}]
    for file in ("tasks/base/a", "base/b", "plugins/p/skills/s/SKILL.md"):
        project.write(file, "x")
    project.task("t", agent=CLAUDE | {"plugins": [{"path": "plugins/p"}]}, sandbox={"template_sources": template})
    compiler.experiment({"template_sources": template})

    [task] = compiler.tasks()

    assert [source["path"] for source in task["sandbox"]["template_sources"]] == ["tasks/base", "base"]
    assert task["agent"]["plugins"][0]["path"] == "plugins/p"


def test_the_oracle_runs_a_suite_that_was_written_for_a_harness(project, compiler):
    project.task("t", agent=CLAUDE | {"setting_sources": []}, reference={"code": "x = 1"})

    assert compiler.plan(agent_type="oracle").cells[0].agent_type == "oracle"


@pytest.mark.parametrize("kind", ["claude-code", "codex", "opencode", "pi", "antigravity", "gemini", "copilot", "qwen"])
def test_the_usual_tool_list_compiles_on_every_harness(project, compiler, kind):
    tools = ["Skill", "Bash", "Read", "Write", "Edit", "Glob", "Grep"]
    model = {"model": "openai/gpt-5.5"} if kind in ("copilot", "qwen") else {}
    project.task("t", exists("a"), agent={"type": kind, "allowed_tools": tools, **model})

    assert compiler.compile().warnings == ()


def test_a_matrix_crosses_its_axes_without_the_exclusions(project, compiler):
    project.task("t", agent={})
    project.write("kit/skills/s/SKILL.md", "x")
    matrix = {
        "harness": ["claude-code", "pi"],
        "plugin": [None, "kit"],
        "prompt": {"plain": None, "terse": {"prompt_mutations": [{"type": "suffix", "content": "Be brief."}]}},
        "exclude": [{"harness": "pi", "plugin": None}, {"prompt": "terse", "plugin": "kit"}],
    }
    compiler.experiment(matrix=matrix, baseline="pi_kit_plain")

    plan, tasks = compiler.plan(), compiler.tasks()

    assert [variant.variant_id for variant in plan.variants] == [
        "claude-code_no-plugin_plain",
        "claude-code_no-plugin_terse",
        "claude-code_kit_plain",
        "pi_kit_plain",
    ]
    assert (plan.baseline, plan.variants[3].axes) == (
        "pi_kit_plain",
        {"harness": "pi", "plugin": "kit", "prompt": "plain"},
    )
    assert [(t["agent"]["type"], bool(t["agent"]["plugins"]), "brief" in t["initial_prompt"]) for t in tasks] == [
        ("claude-code", False, False),
        ("claude-code", False, True),
        ("claude-code", True, False),
        ("pi", True, False),
    ]
