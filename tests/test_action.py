"""The GitHub Action, and the workflows in the manual."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.agents import TOOLS
from tests.compiler.test_against import commit, git, skill, with_plugin
from tests.project import CODER_EVAL, REPO, require
from tests.test_manual import PAGES

ACTION = yaml.safe_load((REPO / "action.yml").read_text())
LINTERS = TOOLS / "actionlint/bin"


def test_actionlint_and_shellcheck_find_nothing(project):
    require((TOOLS / "actionlint/installed").exists(), "actionlint is not installed: run .ci/install-actionlint")
    git(project, "init")
    project.write("action.yml", (REPO / "action.yml").read_text())
    # A workflow is a whole block of YAML, or a file that a shell block writes.
    workflows = re.findall(r"^(name: .*\non:(?s:.*?))^(?:```|EOF)$", "".join(PAGES.values()), re.M)
    assert len(workflows) >= 3
    for number, text in enumerate(workflows):
        project.write(f".github/workflows/{number}.yml", text.replace("OWNER/coder-eval@COMMIT", "./"))
    # actionlint reads only the inputs of an action, so its steps are checked as those of a workflow.
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-24.04", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    project.write(".github/workflows/steps.yml", {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}})

    env = {**project.env, "PATH": f"{LINTERS}:{os.environ['PATH']}"}
    for command in (["actionlint"], ["shellcheck", *(REPO / "action").iterdir()]):
        assert subprocess.run(command, cwd=project.root, env=env).returncode == 0
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


@pytest.fixture
def pull_request(project):
    """Pushes a skill's new text, checks the merge out, and runs the step that compares. The cache stays where it is."""
    step = next(step for step in ACTION["runs"]["steps"] if step.get("id") == "compare")
    runner = project.root.with_name("runner")
    runner.mkdir()
    skill(project, "Write the file.")
    project.task("uses", agent=with_plugin())
    commit(project)

    def push(text, **variables):
        git(project, "switch", "-C", "change", "main")
        skill(project, text)
        commit(project)
        git(project, "switch", "--detach", "main")
        git(project, "merge", "--no-ff", "change", "-m", "Merge")

        env = dict(project.env)
        for name, expression in step["env"].items():
            if name.startswith("INPUT_"):
                env[name] = ACTION["inputs"][expression.split()[1].removeprefix("inputs.")]["default"]
        env |= {
            "PATH": f"{Path(CODER_EVAL).parent}:{env['PATH']}",
            "GITHUB_ACTION_PATH": str(REPO),
            "RUNNER_TEMP": str(runner),
            "CACHE_FOLDER": str(runner / "cache"),
            "IS_FORK": "false",
            **variables,
        }
        for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
            env[name] = str(runner / name)
            (runner / name).write_text("")
        code = subprocess.run(["bash", "-e", "-c", step["run"]], cwd=project.root, env=env).returncode
        outputs = dict(line.split("=", 1) for line in (runner / "GITHUB_OUTPUT").read_text().splitlines())
        assert outputs["exit-code"] == str(code)
        return code, (runner / "GITHUB_STEP_SUMMARY").read_text(), outputs

    return push


def test_a_harmless_rewording_passes_and_a_harmful_one_fails_on_the_cached_base(pull_request):
    code, summary, _ = pull_request("Write the file, please.")
    assert (code, "Gate passed" in summary) == (0, True)

    code, summary, outputs = pull_request("Do nothing.")
    assert (code, "Gate failed" in summary, "Gate passed" in summary) == (1, True, False)
    results = yaml.safe_load(Path(outputs["run-dir"], "run.json").read_text())["task_results"]
    assert {(row["variant_id"], bool(row["reused_from"])) for row in results} == {("base", True), ("head", False)}


def test_a_fork_runs_no_agent_and_an_input_is_never_run(pull_request, project):
    code, summary, outputs = pull_request("Do nothing.", IS_FORK="true", INPUT_ANTHROPIC_API_KEY="dummy")
    assert (code, "No agent ran" in summary, "run-dir" in outputs) == (0, True, False)

    code, summary, _ = pull_request("Do nothing.", INPUT_PATHS="$(touch ran) *", INPUT_AGAINST="`touch ran`")
    assert (code, "Nothing ran" in summary, (project.root / "ran").exists()) == (2, True, False)
