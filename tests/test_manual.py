"""The manual's examples, commands and links hold for the product."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from coder_eval.cli import whole_app
from coder_eval.compiler import Request, compile_plan
from coder_eval.compiler.load.specs import ExperimentFile
from coder_eval.testing import Call, ModelServer, write
from tests.agents import agent_path
from tests.project import CODER_EVAL, REPO, exists, scripted

FILES = (REPO / "README.md", REPO / "CHANGELOG.md", *REPO.glob("docs/**/*.md"))
PAGES = {str(path.relative_to(REPO)): path.read_text() for path in FILES}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
CLI = typer.main.get_command(whole_app())
OTHER_PROGRAMS = {"--ae", "--ak", "--flag", "--load", "--secret", "--version"}
OTHER_PROGRAMS |= {"--junitxml", "--no-fail-fast", "--outcomes", "--quiet", "--reporter", "--test-reporter"}
"""Flags that the prose names, and that are not ours."""


def blocks(page, language):
    return [text for kind, text in FENCE.findall(PAGES[page]) if kind == language]


def prose(page):
    return FENCE.sub("", PAGES[page])


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def shell(project, script, path, **env):
    env = {**project.env, "PATH": f"{Path(CODER_EVAL).parent}:{path}", **env}
    done = subprocess.run(["sh", "-ec", script], cwd=project.root, env=env, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


def yaml_examples():
    for page in sorted(PAGES):
        for number, text in enumerate(blocks(page, "yaml")):
            if "jobs" not in (example := yaml.safe_load(text)):  # tests/reports runs the workflow
                yield pytest.param(example, id=f"{page}-{number}")


def install_max_lines(project, monkeypatch):
    page = "docs/writing-a-criterion.md"
    project.write("site/max_lines.py", blocks(page, "python")[1])
    project.write("site/manual-1.dist-info/METADATA", "Name: manual\nVersion: 1\n")
    project.write("site/manual-1.dist-info/entry_points.txt", "[coder_eval.criteria]\nmax_lines = max_lines:MaxLines\n")
    monkeypatch.setitem(project.env, "PYTHONPATH", str(project.root / "site"))


@pytest.mark.parametrize("example", list(yaml_examples()))
def test_a_yaml_example_compiles(project, monkeypatch, example):
    for file in ("workspace/a", "reference/a", "check.py", "grade.py", "hidden/test_cart.py"):
        project.write(f"tasks/{file}", "")
    for plugin in ("plugins/deploy", "plugins/house", "tasks/plugins/review"):
        project.write(f"{plugin}/skills/s/SKILL.md", "---\nname: s\ndescription: S.\n---\n")
    project.write("experiments/drafts/AGENTS.md", "Run the tests.\n")
    project.write("tasks/cases.csv", "id,text,word\n1,cat,chat\n")
    project.write("tasks/more.jsonl", '{"id": 2, "text": "dog", "word": "chien"}\n')
    task = {"task_id": "t", "description": "T.", "initial_prompt": "Go.", "success_criteria": [exists("a")]}
    experiment = {"experiment_id": "e", "variants": [{"variant_id": "candidate"}]}

    if isinstance(example, list):
        task["success_criteria"] = example
    elif "suite_thresholds" in example:
        labels = {"type": "classification_match", "expected_label": "yes", "allowed_labels": ["yes", "no"]}
        task |= {"success_criteria": [exists("a") | labels | example], "dataset": {"paths": ["cases.csv"]}}
    elif "prompt_mutations" in example:
        experiment["defaults"] = example
    elif example.keys() <= ExperimentFile.model_fields.keys():
        experiment |= example
    else:
        task |= example
    project.write("tasks/t.yaml", task)
    project.write("experiments/e.yaml", experiment)

    if "max_lines" in str(example):  # entry points are read once in a process
        install_max_lines(project, monkeypatch)
        assert project.cli("plan", "tasks/t.yaml").code == 0
    else:
        monkeypatch.chdir(project.root)
        assert compile_plan(
            Request(tasks=["tasks/t.yaml"], experiment="experiments/e.yaml", env=project.env)
        ).plan.trials


@pytest.mark.parametrize("page", ["docs/compose.md", "docs/harbor.md"])
def test_an_example_with_containers_writes_every_file_that_it_needs(project, page):
    script = blocks(page, "sh")[0].replace("coder-eval run", "coder-eval plan")

    assert shell(project, script, project.env["PATH"]).returncode == 0


def flags_of(command):
    return {"--help", *(flag for param in command.params for flag in (*param.opts, *param.secondary_opts))}


def command_lines(page):
    """What follows `coder-eval` in a script, and each span of code that starts with it or with a command and a flag."""
    workflows = [found for text in blocks(page, "yaml") if "jobs" in (found := yaml.safe_load(text))]
    steps = [step.get("run", "") for each in workflows for job in each["jobs"].values() for step in job["steps"]]
    for text in (*blocks(page, "sh"), *steps, *spans(page)):
        yield from re.findall(r"(?:^|bin/|&& )coder-eval (.+)", text.replace("\\\n", ""), re.M)
    yield from (span for span in spans(page) if span.partition(" ")[0] in CLI.commands and " -" in span)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_command_and_flag_exists(page):
    for line in command_lines(page):
        words, command = [word.strip("[]") for word in shlex.split(line, comments=True)], CLI
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= flags_of(command), line
    alone = {re.split("[ =]", span)[0] for span in spans(page) if re.match(r"--\w", span)}
    assert alone - OTHER_PROGRAMS <= {flag for command in CLI.commands.values() for flag in flags_of(command)}


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.+)", prose(page), re.M)
    }


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_link_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = ((REPO / page).parent / file).resolve() if file else REPO / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(str(target.relative_to(REPO))), link


def test_the_readme_links_to_every_page():
    assert [path.name for path in REPO.glob("docs/*.md") if f"(docs/{path.name}" not in PAGES["README.md"]] == []


def test_the_quick_start_runs_a_real_agent(project):
    shutil.copytree(REPO / "tasks", project.root / "tasks")
    lines = [line for line in command_lines("README.md") if line.startswith("run ")]
    assert lines

    with ModelServer(["I did nothing."]) as server:
        for line in lines:
            done = shell(
                project, f"coder-eval {line.partition('#')[0]} --repeats 1", agent_path("claude-code"), **server.env
            )
            assert done.returncode == 1
            assert set(re.findall(r"^\[\d+/\d+\] (\w+)", done.stderr, re.M)) == {"FAILURE"}


def test_graders_can_read_just_what_the_table_says(project):
    section = prose("docs/checkers.md").partition("## What graders can read")[2]
    readable = {}
    for paths, answer in re.findall(r"^\| (`.+) \| (Yes|No) \|$", section, re.M):
        readable |= dict.fromkeys(re.findall(r"`([^`]+)`", paths), answer == "Yes")
    assert set(readable.values()) == {True, False}
    for path in readable:
        project.write(path, "")
    check = f"""
import os
os.chdir(os.environ["TASK_DIR"] + "/../../..")
assert {{path: os.path.exists(path) for path in {list(readable)}}} == {readable}
"""
    project.write("tasks/billing/refund/check.py", check)
    criterion = {"type": "run_command", "description": "Checked", "command": 'python "$TASK_DIR/check.py"'}
    task = {"description": "T.", "agent": {"type": "none"}, "success_criteria": [criterion]}
    for name in ("refund", "invoice"):
        project.write(f"tasks/billing/{name}/task.yaml", task | {"task_id": name})

    assert project.cli("run", "tasks/billing/refund/task.yaml", "-v").code == 0


def python(project, source, **env):
    file = project.write("example.py", source)
    return shell(project, shlex.join([sys.executable, str(file)]), env.pop("PATH", project.env["PATH"]), **env)


def test_the_python_api_example_runs(project):
    project.task("t", agent=scripted("touch out.txt"))
    project.write("experiments/nightly.yaml", {"experiment_id": "nightly", "variants": [{"variant_id": "main"}]})

    done = python(project, blocks("docs/python.md", "python")[0])

    assert (done.returncode, done.stdout.split()[-1]) == (0, "0")


def test_the_example_of_testing_a_task_passes(project):
    project.write("tasks/start/greet.py", "print('helo')\n")
    sandbox = {"template_sources": [{"type": "template_dir", "path": "start"}]}
    fixed = {"type": "file_contains", "description": "Fixed", "path": "greet.py", "includes": ["hello"]}
    project.task("greet", fixed, agent={"type": "claude-code"}, sandbox=sandbox)
    source = blocks("docs/testing.md", "python")[0] + "test_the_task_can_be_solved()\n"

    assert python(project, source, PATH=agent_path("claude-code")).returncode == 0


def test_the_example_of_a_scripted_judge_gives_a_verdict(project):
    names = {"Call": Call, "write": write}
    exec(blocks("docs/testing.md", "python")[1], names)
    project.task("t", {"type": "llm_judge", "description": "Judged", "prompt": "Is it clear?"})

    with ModelServer(names["model"]) as server:
        assert project.run(env=server.env).statuses == {"t": "SUCCESS"}
