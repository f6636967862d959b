"""`init`, `plan`, `explain`, `diff` and `--forecast`, as a user types them."""

import json
import re

from tests.project import exists, scripted
from tests.reports.synthetic import PASS, usage, write_run


def test_the_starter_project_runs_at_once_and_overwrites_nothing(project, compiler):
    commands = re.findall(r"coder-eval (.+)", compiler.cli("init", "my evals").stdout)
    assert commands[0] == "run -e 'my evals/experiments/scripted.yaml'"

    run = project.cli("run", "-e", "my evals/experiments/scripted.yaml")
    real = compiler.cli("plan", "-e", "my evals/experiments/claude.yaml")

    assert (run.code, real.exit_code, real.stderr) == (0, 0, "")
    assert project.cli("init", "my evals").code == 2


def test_plan_says_what_would_run_and_writes_nothing(project, compiler):
    project.task("a")
    project.task("b", agent={"type": "pi", "model": "$MODEL"}, reference={"directory": "$SOLUTION"})
    project.task("c", skip=True)
    project.write(".env", "SOLUTION=nowhere\n")
    before = sorted(project.root.rglob("*"))

    assert "nowhere` does not exist" in compiler.cli("plan").stderr
    shown = compiler.cli("plan", "--repeats", "2", env={"SOLUTION": str(project.root.parent / "tmp")}).stdout

    assert shown.splitlines() == [
        "default  2 trials on command, 2 trials on pi ($MODEL)",
        "2 tasks × 1 variant × 2 repeats = 4 trials; 1 task with `skip: true` left out",
    ]
    assert sorted(project.root.rglob("*")) == before


def test_explain_names_the_layer_behind_each_value(project, compiler):
    project.task("a", run_limits={"max_turns": 7})
    project.task("b")
    compiler.experiment({}, {"run_limits": {"turn_timeout": 20}})
    compiler.cli("compile", "-e", "experiment.yaml", "-D", "run_limits.expected_turns=3")

    text = compiler.cli("explain", "plan.json", "--task", "a", "--variant", "v1").stdout
    lines = [json.loads(line) for line in compiler.cli("explain", "plan.json", "--json").stdout.splitlines()]

    assert re.findall(r"run_limits\.(\w+) +(\d+) +(\w+)", text) == [
        ("expected_turns", "3", "cli"),
        ("max_turns", "7", "task"),
        ("task_timeout", "600", "default"),
        ("turn_timeout", "20", "variant"),
    ]
    assert [list(line) for line in lines] == [["task_id", "variant_id", "repeats", "task", "sources"]] * 4
    assert "did you mean `v1`" in project.cli("explain", "plan.json", "--variant", "v1x").stderr


def test_diff_says_what_changed_since_a_run_and_what_would_be_redone(project, compiler):
    project.write("start/out.txt", "one")
    for name in ("same", "regraded", "gone"):
        project.task(name)
    project.task("rerun", sandbox={"template_sources": [{"type": "template_dir", "path": "../start"}]})
    run = project.run()
    project.task("regraded", exists("out.txt") | {"path": "other.txt"})
    project.write("start/out.txt", "two")
    (project.root / "tasks/gone.yaml").unlink()
    project.task("added")
    compiler.cli("compile")

    text = compiler.cli("diff", run.run_dir, "plan.json").stdout
    lines = map(json.loads, compiler.cli("diff", run.run_dir, "plan.json", "--json").stdout.splitlines())

    assert 'regrade: regraded × default\n  success_criteria.0.path: "out.txt" → "other.txt"\n' in text
    assert "rerun: rerun × default\n  template start: " in text
    assert text.endswith("trials: 1 keep, 1 regrade, 1 rerun, 1 new, 1 dropped\n")
    fates = {line["task_id"]: line["fate"] for line in lines}
    assert fates == {"same": "keep", "regraded": "regrade", "rerun": "rerun", "added": "new", "gone": "dropped"}


def test_diff_shows_a_late_edit_of_a_long_prompt(project, compiler):
    for name in ("Monday", "Friday"):
        project.task("t", initial_prompt=f"{'Work with care. ' * 20}Finish by {name}.")
        compiler.cli("compile", "-o", f"{name}.json")

    assert 'by Monday." → "…are. Finish by Friday."' in compiler.cli("diff", "Monday.json", "Friday.json").stdout


def test_a_forecast_scales_an_earlier_runs_cost_and_gives_a_range(project, compiler):
    for name, tokens in (("small", 1_000_000), ("large", 3_000_000)):
        events = [{"type": "usage", "model": "cheap", "output": tokens}, {"type": "end"}]
        project.task(name, agent=scripted("cat <<'E'\n" + "\n".join(map(json.dumps, events)) + "\nE"))
    prices = {"cheap": {"input": 1, "output": 1}, "dear": {"input": 10, "output": 10}}
    compiler.experiment({"agent": {"model": "cheap"}}, prices=prices)
    run = project.run("-e", "experiment.yaml")

    def cost(*flags):
        shown = compiler.cli("compile", "-e", "experiment.yaml", "--forecast", run.run_dir, *flags).stdout
        assert re.search(r"time +\d:\d\d:\d\d \(likely", shown)
        return [float(usd) for usd in re.findall(r"\$([\d.]+)", shown)]

    expected, low, high = cost("--repeats", "5")
    assert low < expected == 20 < high
    assert cost("--model", "dear")[0] == 40


def test_compile_does_not_overwrite_a_task_with_the_plan(project):
    task = project.task("a")
    text = task.read_text()

    assert project.cli("compile", "-o", task).code == 2
    assert task.read_text() == text


def test_a_skill_in_starter_files_is_known_by_its_whole_name(project, compiler):
    project.write("plugin/skills/other/SKILL.md", "---\nname: other\ndescription: Use it.\n---\n")
    files = {"type": "starter_files", "files": [{"path": ".claude/skills/mysql/SKILL.md", "content": "Query."}]}
    agent = {"type": "claude-code", "plugins": [{"path": "../plugin"}]}

    def write_task(skill):
        uses = {"type": "skill_triggered", "description": "uses it", "skill_name": skill, "expected_skill": skill}
        project.task("t", uses, agent=agent, sandbox={"template_sources": [files]})

    write_task("mysql")
    assert compiler.plan().cells[0].needs[0].given
    write_task("sql")
    assert [error.code for error in compiler.errors()] == ["never-passes"]


def test_the_forecast_for_a_free_agent_counts_its_judges(project, compiler):
    run = write_run(project.root / "earlier", {"default": {"t": [PASS | {"judge_usage": usage(0.25)}] * 2}})
    project.task("t", agent={"type": "none"})
    assert "cost  $1.00" in compiler.cli("compile", "--repeats", "4", "--forecast", run).stdout


def test_a_missing_file_is_named_without_an_error_number(project):
    assert project.cli("explain", "gone.json").stderr == "error: gone.json: No such file or directory\n"
