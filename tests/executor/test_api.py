import pytest

from coder_eval import api
from tests.executor.support import WORKS


def test_compile_run_and_load(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.task("works", agent=WORKS)
    project.task("fails")

    plan = api.compile(api.Request(tasks=["tasks"], repeats=2))
    report = api.run(plan, api.Options(run_dir=project.root / "out"))

    assert report.exit_code == 1
    assert report.statistics.variants["default"].passed == 2
    assert api.load("out").headline == report.headline


def test_a_mistake_raises(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.task("typo", run_limit={})

    with pytest.raises(api.CompileError, match="run_limit"):
        api.compile(api.Request(tasks=["tasks"]))
