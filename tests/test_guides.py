"""The guides, and the page on a first task, run as pasted, and print what they show."""

import json
import os
import re
import shlex

import pytest

from coder_eval.testing import ModelServer, bash, skill
from tests.agents import agent_path
from tests.mining.repositories import Repo
from tests.skill_evals import rulings
from tests.test_manual import blocks, shell


def paste(project, page, server, agents=("claude-code",)):
    """Runs the page's shell blocks unchanged and in order, and returns the exit code of each."""
    project.write("../home/.gitconfig", "[user]\nname = Reader\nemail = reader@example.com\n")
    path = os.pathsep.join(map(agent_path, agents))
    results = [shell(project, block, path, **server.env) for block in blocks(page, "sh")]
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


def passes(run_dir):
    variants = json.loads((run_dir / "experiment.json").read_text())["statistics"]["variants"]
    return {name: each["passed"] for name, each in variants.items()}


def test_the_guide_about_a_repository_runs_as_pasted(project):
    right = "def total(prices):\n    return sum(price for price in prices)\n"
    tests = "from cart import total\n\ndef test_empty():\n    assert total([]) == 0\n"
    sums = "\ndef test_sums():\n    assert total([1, 2]) == 3\n"
    project.root.rmdir()
    repo = Repo(project.root, {"cart.py": "def total(prices):\n    return 0\n", "test_cart.py": tests})
    repo.commit("Sum", {"cart.py": right, "test_cart.py": tests + sums})
    repo.commit("Add notes for agents", {"AGENTS.md": "Prices are whole cents.\n"})

    def model(request):
        if "<commit_message>" in request.prompt:
            return "The total is always 0\n\nIt should be the prices added up."
        is_helped = "whole cents" in str(request.body) and "as small as you can" not in str(request.body)
        if is_helped and "added up" in request.prompt and not request.results:
            return bash(f"printf %s {shlex.quote(right)} > cart.py")
        return "Done."

    with ModelServer(model) as server:
        assert paste(project, "docs/guides/repository.md", server) == [0, 1, 1]

    runs = project.root.parent / "mined/runs"
    assert passes(runs / "first") == {"no-instructions": 0, "agents-md": 3}
    assert passes(runs / "edit") == {"agents-md_base": 3, "agents-md_head": 0}
    assert json.loads(next(runs.glob("edit/agents-md_base/*/00/task.json")).read_text())["reused_from"]
    assert repo.git("status", "--porcelain") == "M AGENTS.md"


def test_the_guide_about_nights_runs_as_pasted(project):
    def model(request):
        has_declined = "claude" in request.model and (project.root / "runs/tuesday").exists()
        if has_declined or request.results:
            return "Done."
        solution = (project.root / "tasks/slug/reference/slug.sh").read_text()
        return bash(f"printf %s {shlex.quote(solution)} > slug.sh")

    with ModelServer(model) as server:
        assert paste(project, "docs/guides/nightly.md", server, ("claude-code", "codex")) == [0, 1, 0]

    assert passes(project.root / "last-good") == {"claude-code": 5, "codex": 5}
    assert passes(project.root / "runs/tuesday") == {"claude-code": 0, "codex": 5}
    assert "Gate failed" in (project.root / "report.html").read_text()
