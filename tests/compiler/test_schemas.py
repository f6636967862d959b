"""The generated schemas are current, accept what the product reads and writes, and refuse mistakes."""

import json
from functools import cache

import pytest
import yaml
from jsonschema import Draft202012Validator

from schemas.generate import files
from tests.project import REPO, exists

TASK = {"task_id": "t", "description": "d", "success_criteria": [exists("a")]}


@cache
def validator(name):
    return Draft202012Validator(json.loads((REPO / f"schemas/{name}.schema.json").read_text()))


def test_the_schemas_and_reference_pages_are_current():
    stale = [name for name, text in files().items() if (REPO / name).read_text() != text]

    assert not stale, "run `python -m schemas.generate`"


def test_the_shipped_tasks_and_experiments_fit():
    shipped = [*(REPO / "tasks").glob("*/*.yaml"), *(REPO / "python/coder_eval/compiler/starter").rglob("*.yaml")]
    assert shipped
    for file in shipped:
        data = yaml.safe_load(file.read_text())
        validator("experiment" if "experiment_id" in data else "task").validate(data)


@pytest.mark.parametrize(
    "mistake",
    [
        {"tag": []},
        {"agent": {"modle": "x"}},
        {"agent": {"type": "codex", "claude_settings": {}}},
        {"success_criteria": [exists("a") | {"includes": []}]},
        {"success_criteria": [{"type": "file_exist"}]},
        {"run_limits": {"max_turns": 0}},
    ],
)
def test_an_editor_would_mark_a_mistake(mistake):
    assert validator("task").is_valid(TASK)
    assert not validator("task").is_valid(TASK | mistake)


def test_the_files_of_a_run_fit(project, compiler):
    project.task("t", dataset={"rows": [{"id": 1}]})
    compiler.experiment({}, {"agent": {"command": "touch out.txt"}}, gate={"min_pass_rate": 0.5})
    run_dir = project.run("-e", "experiment.yaml").run_dir

    for schema in (
        "plan",
        *(f"results/{name}" for name in ("task", "execution", "run", "experiment", "variant", "suite")),
    ):
        found = list(run_dir.rglob(f"{schema.rpartition('/')[2]}.json"))
        assert found
        for file in found:
            validator(schema).validate(json.loads(file.read_text()))
