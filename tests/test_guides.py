"""The guides for a skill, a pull request and a first task run as pasted, and print what they show."""

import re
import shlex

import pytest

from coder_eval.testing import ModelServer, bash, skill
from tests.agents import agent_path
from tests.skill_evals import rulings
from tests.test_manual import blocks, shell


def paste(project, page, server):
    """Runs the page's shell blocks unchanged and in order, and returns the exit code of each."""
    project.write("../home/.gitconfig", "[user]\nname = Reader\nemail = reader@example.com\n")
    results = [shell(project, block, agent_path("claude-code"), **server.env) for block in blocks(page, "sh")]
    printed = "".join(result.stdout for result in results)
    for shown in blocks(page, "text"):
        for paragraph in shown.split("\n\n"):
            assert " ".join(paragraph.split()) in " ".join(printed.split())
    return [result.returncode for result in results]


def changelog_writer(request):
    """Loads the skill if there is one, and names the area only if the skill's text says so."""
    if not request.results and "Use when asked for a changelog entry." in str(request.body):
        return skill("changelog")
    area, change = re.search(r"Write a changelog entry: (\w+) (.+)", request.prompt).groups()
    if "[area]" in str(request.body):
        return f"[{area}] It {change}"
    return f"The {area} {change}"


@pytest.mark.parametrize(("guide", "codes"), [("skill", [0, 0]), ("pull-request", [0, 1, 0])])
def test_a_guide_about_a_skill_runs_as_pasted(project, guide, codes):
    def model(request):
        return rulings(True) if "submit_rulings" in request.tools else changelog_writer(request)

    with ModelServer(model) as server:
        assert paste(project, f"docs/guides/{guide}.md", server) == codes


def test_the_first_task_runs_as_pasted(project):
    fixed = shlex.quote('echo "Hello, ${1:-world}!"')

    with ModelServer([bash(f"echo {fixed} > greet.sh")]) as server:
        assert paste(project, "docs/start.md", server) == [0, 0, 0, 0]
