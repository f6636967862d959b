"""What reports say of why variants differ, and of what to do next."""

import html
import json
import shlex

import pytest

from coder_eval import reports
from coder_eval.records import Iteration, Part, ToolCall
from coder_eval.sandboxes.scratch import locked
from tests.project import exists, scripted
from tests.reports.synthetic import FAIL, PASS, criterion, each
from tests.skill_evals import write_skill

USES_SKILL = {"type": "skill_triggered", "description": "uses it", "skill_name": "ship", "expected_skill": "ship"}


def calls(tool, **parameters):
    """A shell command by which a scripted agent reports a tool call."""
    events = [
        {"type": "tool_call", "id": tool, "name": tool, "parameters": parameters},
        {"type": "tool_result", "id": tool},
    ]
    return "; ".join(f"echo {shlex.quote(json.dumps(event))}" for event in events)


def plugin(project, name, description):
    project.write(f"{name}/skills/ship/SKILL.md", f"---\nname: ship\ndescription: {description}\n---\nTag it.\n")
    return {"agent": {"plugins": [{"path": name}]}}


def experiment(project, variants, **keys):
    entries = [{"variant_id": name, **settings} for name, settings in variants.items()]
    return "-e", project.write("experiment.yaml", {"experiment_id": "e", "variants": entries, **keys})


def rows(count):
    return {"rows": [{"id": f"r{number}"} for number in range(count)]}


def test_the_idle_skills_of_a_collection_do_not_hide_the_one_that_was_used(project):
    for name in [*"abcdefghi", "ship"]:
        write_skill(project, f"many/skills/{name}")
    agent = scripted(f'ls "$CODER_EVAL_SKILLS"; {calls("Skill", skill="ship")}')
    project.task("t", agent=agent | {"plugins": [{"path": "../many"}]})

    summary = project.run().stdout

    assert (summary.count("Used the skill"), "Used the skill “ship”" in summary) == (1, True)
    assert "No trial used a, b, c, d, e and 4 more." in summary


def test_every_report_says_that_a_skill_is_no_longer_used_and_what_was_changed(project):
    work = f"{calls('Skill', skill='ship')}; {calls('Bash', command='git tag v1')}; touch out.txt"
    project.task("t", agent=scripted(f'if grep -Rq release "$CODER_EVAL_SKILLS/"; then {work}; fi'), dataset=rows(4))
    variants = {"old": plugin(project, "old", "For a release."), "new": plugin(project, "new", "Helpful <b>.")}
    run = project.run(*experiment(project, variants), "--repeats", "2")

    why = run.json("run.json")["why"]
    fell = {"old": [8, 8], "new": [0, 8]}
    assert why["skills"] == [{"name": "ship", "variants": fell}]
    assert why["criteria"] == [{"name": "out.txt exists", "variants": fell}]
    assert why["commands"] == [{"name": "git tag", "variants": fell}]
    markdown = (run.run_dir / "run.md").read_text()
    page = (run.run_dir / "report.html").read_text()
    assert "| Used the skill “ship” | 8 of 8 | 0 of 8 |" in markdown
    assert html.escape("+description: Helpful <b>.") in page
    for text in (run.stdout, markdown, page):
        assert "Ran “git tag”" in text
        assert "-description: For a release." in text


def test_the_one_used_skill_of_many_is_listed(project):
    for name in "abcdefghijkl":
        project.write(f"kit/skills/{name}/SKILL.md", f"---\nname: {name}\ndescription: Unused.\n---\n")
    project.task("t", agent=scripted(f'test -d "$CODER_EVAL_SKILLS" && {calls("Skill", skill="ship")}'))

    run = project.run(*experiment(project, {"with": plugin(project, "kit", "For a release.")}))

    assert "Used the skill “ship”" in run.stdout


@pytest.mark.parametrize(
    ("needs", "call"),
    [
        (USES_SKILL, calls("Skill", skill="ship")),
        ({"type": "command_executed", "description": "uses it", "tool_name": "Skill"}, calls("Skill", skill="ship")),
    ],
)
def test_a_criterion_that_one_side_cannot_meet_decides_nothing(project, needs, call):
    agent = scripted(f'if test -n "$CODER_EVAL_SKILLS"; then {call}; fi; touch out.txt')
    project.task("work", exists("out.txt"), needs | {"suite_thresholds": {"mean": 1}}, agent=agent, dataset=rows(3))
    project.task("only-activation", needs, agent=agent)
    variants = {"without": {}, "with": plugin(project, "kit", "For a release.")}
    run = project.run(*experiment(project, variants, gate={"min_pass_rate": 1}))

    statistics = run.json("run.json")["statistics"]
    (comparison,) = statistics["comparisons"]
    assert (comparison["tasks"], comparison["on_these_tasks"]["score"]["difference"]) == (3, 0)
    assert (comparison["difference"], comparison["on_these_tasks"]["difference"], run.code) == (0, 0, 0)
    assert [statistics["variants"][name]["passed"] for name in variants] == [0, 4]
    assert "“uses it” is left out of the verdict, because without was not given" in run.stdout
    assert "Read first" not in run.stdout


def test_such_a_criterion_still_decides_between_two_variants_that_can_meet_it(project):
    use = calls("Skill", skill="ship")
    agent = f'if test -n "$CODER_EVAL_SKILLS" && grep -Rq release "$CODER_EVAL_SKILLS/"; then {use}; fi'
    project.task("t", exists("out.txt"), USES_SKILL, agent=scripted(f"{agent}; touch out.txt"))
    variants = {"old": plugin(project, "old", "For a release."), "new": plugin(project, "new", "Helpful."), "none": {}}
    run = project.run(*experiment(project, variants))
    assert [one["difference"] for one in run.json("run.json")["statistics"]["comparisons"]] == [-1, 0]


def test_a_baseline_run_is_compared_with_its_own_copy_of_the_plugin(project):
    project.task("t", agent=scripted('ls "$CODER_EVAL_SKILLS" > out.txt'))
    earlier = project.run(*experiment(project, {"main": plugin(project, "kit", "For a release.")}))
    later = project.run(*experiment(project, {"main": plugin(project, "kit", "Helpful.")}))
    gate = project.cli("gate", later.run_dir, "--baseline", earlier.run_dir)
    assert "  -description: For a release.\n  +description: Helpful.\n" in gate.stdout


def test_the_advice_runs_as_pasted_and_pays_only_for_the_new_trials(project):
    project.task("t", agent=scripted("true"))
    variants = {"old": {}, "new": {"agent": scripted("touch out.txt")}}
    first = project.run(*experiment(project, variants), "-D", "run_limits.task_timeout=99")
    (line,) = [line for line in first.stdout.splitlines() if line.strip().startswith("coder-eval ")]
    step = first.json("run.json")["advice"]["next_step"]

    project.cli(*shlex.split(line)[1:])
    report = reports.load(project.root / "runs/latest")
    found = report.statistics.comparisons[0].on_these_tasks
    assert (found.verdict, found.sequential) == ("better", True)
    assert [bool(trial.reused_from) for trial in report.trials].count(False) == step["trials"]
    assert len(report.trials) == step["trials"] + 2


def test_extend_repeats_only_what_is_named(project):
    project.task("a")
    project.task("b")
    first = project.run()
    for flags, cause in ((["--task", "c"], "no task `c`"), (["--repeats", "1"], "already")):
        refused = project.cli("extend", first.run_dir, "--repeats", "2", *flags)
        assert (refused.code, cause in refused.stderr) == (2, True)
    project.cli("extend", first.run_dir, "--repeats", "3", "--task", "b", "--run-dir", "more")
    assert [trial.task_id for trial in reports.load(project.root / "more").trials] == ["a", "b", "b", "b"]


def test_each_tests_pass_rate_is_counted(make):
    def tested(passed):
        parts = (Part(name="test_a", passed=True), Part(name="test_b", passed=passed, details="long"))
        return [(PASS if passed else FAIL) | {"success_criteria_results": (criterion(passed, parts=parts),)}] * 3

    run = make({"old": each(tested(True)), "new": each(tested(False))})
    assert [(one.name, one.variants["new"]) for one in reports.load(run).why.tests] == [
        ("t0: test_b", (0, 3)),
        ("t0: test_a", (3, 3)),
    ]
    assert "Passed “t0: test_b”" in (run / "run.md").read_text()


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("cd app && CI=1 .venv/bin/pytest -q 2>&1 | tail -5", {"pytest", "tail"}),
        ("/bin/bash -lc 'git commit -m \"a; rm b\"'", {"git commit"}),
        ("cat > a.sh <<EOF\nrm -rf x\nEOF", {"cat"}),
        ("for f in *; do python3 -m ruff $f; done", {"python3 -m ruff"}),
    ],
)
def test_commands_are_counted_by_the_program_that_ran(make, script, names):
    call = ToolCall(tool_name="Bash", parameters={"command": script}, result_status="success")
    turn = Iteration(iteration=1, user_input="", tool_calls=1, commands=(call,))
    run = make({"old": each("P"), "new": each([PASS | {"iterations": (turn,)}])})
    assert {one.name for one in reports.load(run).why.commands} == names


def test_a_run_that_is_still_going_says_so(make):
    run = make({"a": each("P-"), "b": each("--")}, end_time=None, gate={"min_pass_rate": 1})
    with locked(run):
        report = reports.load(run)
        texts = [b"".join(reports.render(report, format)).decode() for format in ("terminal", "md", "html")]
    assert all("is still going" in text for text in texts)
    assert not any("aborted" in text for text in texts[:2])
    assert (report.statistics.variants["b"].pending, report.exit_code) == (2, 3)
    assert reports.load(run).statistics.variants["b"].aborted == 2


def test_a_gate_on_the_variant_with_the_skill_alone_requires_its_use(project):
    project.task("work", exists("out.txt"), USES_SKILL, agent=scripted("ls $CODER_EVAL_SKILLS >out.txt"))
    variants = {"without": {}, "with": plugin(project, "kit", "For a release.")}
    run = project.run(*experiment(project, variants, gate={"min_pass_rate": 1, "variants": ["with"]}))
    assert run.code == 1


def test_an_instruction_file_is_shown_as_its_lines(project):
    project.write("AGENTS.md", "Run the tests.\n\nKeep every change as small as you can, and say what you left out.\n")
    project.task("t")
    variants = {"none": {"agent": {"instructions": "none"}}, "ours": {"agent": {"instructions": "AGENTS.md"}}}

    run = project.run(*experiment(project, variants))

    assert "+Run the tests.\n" in run.stdout
