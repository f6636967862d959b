"""The manual's example plugin, installed as a user would install it."""

import os
import shutil
import subprocess
import sys

import pytest

from coder_eval.testing import ModelServer, write
from tests.project import REPO

EXAMPLE = REPO / "examples/plugin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The variables under which Python finds the plugin."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(EXAMPLE, folder / "source")  # A build leaves files in its source.
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", source], check=True)
    return {"PYTHONPATH": str(folder / "site")}


def test_a_plugins_harness_and_criterion_run_like_built_in_ones(project, installed):
    task = (EXAMPLE / "tasks/haiku.yaml").read_text()
    project.write("tasks/haiku.yaml", task)
    project.write("tasks/epic.yaml", task.replace("haiku", "epic"))
    scripts = {"a haiku": [write("poem.txt", "line\n" * 3)], "a epic": [write("poem.txt", "line\n" * 4)]}

    assert project.run().code == 2, "the types are unknown until the plugin is installed"
    with ModelServer(scripts) as server:
        run = project.run(env=installed | server.env)

    assert run.statuses == {"haiku": "SUCCESS", "epic": "FAILURE"}
    assert run.trial("epic")["success_criteria_results"][0]["details"] == "poem.txt has 4 lines"


def test_a_plugins_own_tests_can_run_the_conformance_suite(installed, tmp_path):
    shutil.copytree(EXAMPLE / "tests", tmp_path / "tests")
    argv = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "tmp", "tests"]
    argv += ["-k", "not timeout and not lasting"]  # These mostly wait, for what coder-eval itself does.
    done = subprocess.run(argv, cwd=tmp_path, env=os.environ | installed, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout


def test_the_manual_shows_the_example_as_it_is():
    manual = (REPO / "docs/extending.md").read_text()
    for name in ("tiny_agent/harness.py", "tests/test_tiny.py"):
        assert (EXAMPLE / name).read_text() in manual
