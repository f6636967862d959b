import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import scripted, succeeds

HEAVY = {"aiohttp", "anthropic", "genai_prices", "google", "httpx2", "jinja2", "pytest", "ray", "rich", "typer"}


def test_the_spi_and_the_test_kit_import_nothing_heavy():
    program = "import sys, coder_eval.spi as spi, coder_eval.testing; print(spi.SPI_VERSION, *sys.modules)"
    version, *modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert version == "2"
    assert not HEAVY & set(modules)


@pytest.fixture
def with_driver(project):
    project.write("site/plain_driver.py", Path(__file__).with_name("plain_driver.py").read_text())
    project.write("site/plain-1.dist-info/METADATA", "Name: plain\nVersion: 1\n")
    project.write("site/plain-1.dist-info/entry_points.txt", "[coder_eval.drivers]\nplain = plain_driver:PlainDriver\n")
    project.env["PYTHONPATH"] = str(project.root / "site")
    return project


def test_a_plugins_driver_runs_grades_and_regrades_trials(with_driver):
    project = with_driver
    project.write("start/app.py", "ANSWER = 0\n")
    project.write("tasks/hidden/test_app.py", "import app\n\n\ndef test_answer():\n    assert app.ANSWER == 42\n")
    project.write("tasks/expected.txt", "seeded\n")
    sandbox = {"driver": "plain", "template_sources": [{"type": "template_dir", "path": "../start"}]}
    tests = {"type": "tests", "description": "It answers", "hidden": {"test_app.py": "$TASK_DIR/hidden/test_app.py"}}
    criteria = (tests, succeeds('cmp seed.txt "$TASK_DIR/expected.txt"'))
    keys = {"sandbox": sandbox, "pre_run": [{"command": "echo seeded > seed.txt"}], "agent": scripted("cat > app.py")}
    project.task("right", *criteria, initial_prompt="ANSWER = 42", **keys)
    project.task("wrong", *criteria, initial_prompt="ANSWER = 41", **keys)
    project.task("prepared", sandbox={"driver": "plain", "prepare": [{"command": "true"}]})

    run = project.run()

    assert run.statuses == {"right": "SUCCESS", "wrong": "FAILURE", "prepared": "ERROR"}
    assert run.trial("right")["isolation"] == "plain"
    assert run.trial("right")["changes"] == [{"path": "app.py", "kind": "modified"}]
    assert "does not support `sandbox.prepare`" in run.trial("prepared")["error_message"]

    project.write("tasks/hidden/test_app.py", "import app\n\n\ndef test_answer():\n    assert app.ANSWER == 41\n")
    regraded = project.run("--reuse", run.run_dir)

    assert regraded.statuses == {"right": "FAILURE", "wrong": "SUCCESS", "prepared": "ERROR"}
    assert regraded.trial("wrong")["regraded"]


def test_what_only_the_docker_driver_can_do_is_refused_for_a_plugins(with_driver):
    steps = [{"prompt": "Go.", "setup": [{"command": "true"}]}]
    with_driver.task("set-up", steps=steps, sandbox={"driver": "plain"})
    with_driver.task("skills", agent={"type": "codex"}, sandbox={"driver": "plain", "docker": {"skills_dir": "/s"}})

    refused = with_driver.cli("plan", "tasks")

    assert (refused.code, refused.stderr.count("set `sandbox.driver: docker`")) == (2, 2)
