"""A skill's own `evals.json` compiles to ordinary tasks."""

import json

import pytest

from coder_eval.compiler import CompileError, Request, compile_plan
from tests.skill_evals import write_skill

CASE = {"id": 1, "prompt": "Tidy it.", "assertions": ["It is tidy", "It is short"]}


@pytest.fixture
def compiled(project, monkeypatch):
    monkeypatch.chdir(project.root)
    return lambda *paths, **flags: compile_plan(Request(tasks=paths, env=project.env, **flags)).plan


def task_of(plan, variant="with"):
    (cell,) = [cell for cell in plan.cells if cell.variant_id == variant]
    return plan.written(cell)


def files_given(plan):
    (plugin,) = [item for item in plan.inputs if item.kind == "plugin"]
    root = plan.root / plugin.path
    files = [str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()]
    return sorted(name for name in files if plugin.filter().keeps(name, str(root)))


@pytest.mark.parametrize(
    "evals",
    [
        {"skill_name": "tidy", "evals": [CASE]},
        [{"name": "1", "task": "Tidy it.", "assertions": [{"id": "a", "text": "It is tidy"}, {"text": "It is short"}]}],
        {"cases": [{"eval_name": "1", "question": "Tidy it.", "expected_behavior": ["It is tidy", "It is short"]}]},
        {"prompt": "Tidy it.", "expectations": ["It is tidy", {"text": "It is short", "type": "semantic"}], "x": 1},
    ],
)
def test_every_dialect_gives_the_same_task(project, compiled, evals):
    write_skill(project, "tidy", evals)
    task = task_of(compiled("tidy"))
    assert (task["task_id"], task["initial_prompt"]) == ("tidy-1", "Tidy it.")
    assert [each["statements"] for each in task["success_criteria"]] == [["It is tidy", "It is short"]]


@pytest.mark.parametrize("path", [".", "skills", "skills/tidy", "skills/*", "skills/tidy/evals/evals.json"])
def test_any_path_around_the_evals_compares_without_against_with(project, compiled, path):
    write_skill(project, "skills/tidy", [CASE])
    write_skill(project, "skills/tidy-workspace/iteration-1/tidy", [CASE] * 2)
    plan = compiled(path)
    assert (plan.baseline, plan.verdict_on, plan.until_decided) == ("without", "score", True)
    assert task_of(plan, "without")["agent"]["plugins"] == []
    assert [plugin["path"] for plugin in task_of(plan)["agent"]["plugins"]] == ["skills/tidy"]


def test_an_exact_assertion_needs_no_judge(project, compiled):
    exact = [
        {"text": "Greets", "type": "contains_phrase", "phrase": "Hello"},
        {"text": "Keeps the key", "type": "not_contains_pattern", "pattern": "sk-.+"},
    ]
    write_skill(project, "tidy", [CASE | {"assertions": exact, "expected_output": "A greeting."}])
    greets, keeps = task_of(compiled("tidy"))["success_criteria"]
    assert (greets["includes"], keeps["patterns"]) == (["Hello"], [{"pattern": "sk-.+", "must_match": False}])


def test_a_folder_of_task_files_stays_one(project, compiled):
    project.task("plain")
    write_skill(project, "tasks/plugin/skills/tidy", [CASE])
    assert [(cell.task_id, cell.variant_id) for cell in compiled("tasks").cells] == [("plain", "default")]


def test_evals_beside_task_files_are_not_passed_over_in_silence(project):
    project.task("plain")
    write_skill(project, "skills/tidy", [CASE])
    assert "name `./skills/*/evals/evals.json`" in project.cli("plan", ".").stderr


def test_an_experiment_is_crossed_with_the_skill(project, compiled):
    write_skill(project, "tidy", [CASE])
    project.write("e.yaml", {"experiment_id": "e", "until_decided": False, "matrix": {"harness": ["pi", "codex"]}})
    plan = compiled("tidy", experiment="e.yaml", repeats=2)
    assert [variant.variant_id for variant in plan.variants] == ["pi_without", "pi_with", "codex_without", "codex_with"]
    assert plan.own_baselines == {"pi_with": "pi_without", "codex_with": "codex_without"}
    assert (plan.gate.variants, plan.until_decided, len(plan.trials)) == (("pi_with", "codex_with"), False, 8)


def test_a_skill_brings_what_it_links_to_but_no_evals_and_no_hooks(project, compiled):
    links = "../../docs/style.md, ../other and ../other/evals/evals.json"
    write_skill(project, "skills/tidy", [CASE], body=f"See {links}.")
    write_skill(project, "skills/other", [CASE])
    for name in ("docs/style.md", "docs/unlinked.md", "hooks/hooks.json", "skills/tidy/benchmark/evals.json"):
        project.write(name, "[]")
    plan = compiled("skills/tidy", agent_type="codex")
    assert files_given(plan) == ["docs/style.md", "skills/other/SKILL.md", "skills/tidy/SKILL.md"]


def test_an_edit_to_the_answers_only_regrades(project, compiled):
    write_skill(project, "tidy", [CASE])
    before = compiled("tidy").cells[1]
    write_skill(project, "tidy", [CASE | {"trap": "new", "description": "new", "expected_output": "new"}])
    after = compiled("tidy").cells[1]
    assert before.agent_fingerprint == after.agent_fingerprint
    assert before.grading_fingerprint != after.grading_fingerprint


@pytest.mark.parametrize(
    ("keys", "watched"),
    [
        ({"expected_skill": "tidy"}, ("tidy", "tidy")),
        ({"expected_skill": None}, ("tidy", "")),
        ({"expected_skill": "tidy", "should_trigger": False}, ("tidy", "")),
        ({"expected_skill": "other"}, ("other", "other")),
    ],
)
def test_a_case_can_say_which_skill_fires(project, compiled, keys, watched):
    write_skill(project, "skills/tidy", [CASE | keys])
    write_skill(project, "skills/other")
    check = task_of(compiled("."))["success_criteria"][-1]
    assert (check["skill_name"], check["expected_skill"]) == watched


@pytest.mark.parametrize(
    ("change", "code", "source"),
    [
        ({"prompt": 7}, "invalid-value", '"prompt": 7'),
        ({"assertions": ["Fine", 7]}, "invalid-value", "7"),
        ({"files": ["gone.txt"]}, "missing-input", '"gone.txt"'),
        ({"files": ["evals/evals.json"]}, "leaked-answer", '"evals/evals.json"'),
        ({"files": ["evals"]}, "leaked-answer", '"evals"'),
    ],
)
def test_a_mistake_is_shown_at_its_own_line(project, compiled, change, code, source):
    write_skill(project, "tidy")
    text = json.dumps({"evals": [CASE, CASE | {"id": 2} | change]}, indent="\t")
    project.write("tidy/evals/evals.json", "\ufeff" + text.replace("\n", "\r\n"))
    with pytest.raises(CompileError) as raised:
        compiled("tidy")
    (error,) = raised.value.diagnostics
    assert (error.code, error.position.file) == (code, "tidy/evals/evals.json")
    assert error.position.source.strip("\t,") == source


def test_skills_and_cases_of_one_name_get_distinct_ids(project, compiled):
    write_skill(project, "a/tidy", [CASE, CASE])
    write_skill(project, "b/tidy", [CASE])
    assert len({cell.task_id for cell in compiled(".").cells}) == 3


def test_imported_tasks_compile_to_the_same(project, compiled):
    case = CASE | {"files": ["evals/files/in.log"], "should_trigger": True, "expected_output": "yes"}
    write_skill(project, "skills/tidy", [case], body="See ../../style.md.")
    project.write("style.md", "Short.")
    project.write("skills/tidy/evals/files/in.log", b"\xff\x00")
    before = compiled(".")

    assert project.cli("import", ".", "-o", "out").code == 0
    after = compiled(experiment="out/experiment.yaml")

    def facts(plan):
        cells = [(c.task_id, c.variant_id, c.repeats, c.agent_fingerprint, c.grading_fingerprint) for c in plan.cells]
        return cells, plan.gate, plan.verdict_on, plan.until_decided

    assert facts(after) == facts(before)


def test_plan_forecasts_the_spend_and_audit_needs_no_key(project):
    write_skill(project, "tidy", [CASE])
    assert "Forecast: about $" in project.cli("plan", "tidy").stderr
    assert project.cli("audit", "tidy").code == 0


def test_a_skill_can_be_named_by_its_file_and_one_without_evals_is_told_what_to_write(project):
    write_skill(project, "skills/tested", {"evals": [{"prompt": "Go.", "assertions": ["It went"]}]})
    write_skill(project, "skills/bare")

    assert "1 task × 2 variants" in project.cli("plan", "skills/tested/SKILL.md").stdout
    refused = project.cli("plan", "skills/bare/SKILL.md")
    assert (refused.code, "the skill `skills/bare` has no evals" in refused.stderr) == (2, True)
