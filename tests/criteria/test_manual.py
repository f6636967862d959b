"""The examples on the page about writing a criterion, run as they are printed."""

import re
import tomllib

import yaml

from tests.criteria.helpers import agent, results, scores, writes
from tests.project import REPO


def documented(name):
    """The block that starts with a comment naming this file."""
    page = (REPO / "docs/writing-a-criterion.md").read_text()
    return re.search(rf"```\w+\n(# {re.escape(name)}\n.*?)```", page, re.DOTALL)[1]


def test_the_function_and_the_plugin_grade_as_the_page_says(project):
    project.write("tasks/grade.py", documented("tasks/grade.py"))
    project.write("site/max_lines.py", documented("max_lines.py"))
    points = tomllib.loads(documented("pyproject.toml"))["project"]["entry-points"]
    installed = "".join(f"[{group}]\n{name} = {to}\n" for group, each in points.items() for name, to in each.items())
    project.write("site/max_lines-1.dist-info/entry_points.txt", installed)
    project.write("site/max_lines-1.dist-info/METADATA", "Name: max-lines\nVersion: 1\n")
    criteria = [
        yaml.safe_load(documented(name))["success_criteria"][0] for name in ("tasks/docs.yaml", "tasks/short.yaml")
    ]
    half = 'def a():\n    """Does a."""\n\ndef b():\n    pass\n'
    project.task("good", *criteria, agent=agent(writes({"shop.py": 'def a():\n    """Does a."""\n'})))
    project.task("poor", *criteria, agent=agent(writes({"shop.py": half + "\n" * 200})))
    project.task("absent", *criteria)

    run = project.run(env={"PYTHONPATH": str(project.root / "site")})

    assert [scores(run, task) for task in ("good", "poor", "absent")] == [[1, 1], [0.5, 0], [0, 0]]
    assert results(run, "poor")[0]["details"] == "no docstring: b"
