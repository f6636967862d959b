"""`--against REF`, and plugins that come from a commit."""

import json
import shutil
import subprocess

import pytest

from tests.project import exists, scripted
from tests.reports.synthetic import write_run

OBEYS_SKILL = scripted('if grep -qs "Write the file" "$CODER_EVAL_SKILLS"/*/SKILL.md; then touch out.txt; fi')
LISTS_PLUGIN = scripted('cd "$CODER_EVAL_SKILLS/.." && find . -type f | sort >"$OLDPWD/out.txt"')


def git(project, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *args], cwd=project.root, env=project.env, check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(project):
    if not (project.root / ".git").exists():
        git(project, "init", "-b", "main")
        project.write(".gitignore", "runs/\nplan.json\nnode_modules/\n")
    git(project, "add", "--all")
    git(project, "commit", "-m", "A change")
    return git(project, "rev-parse", "HEAD")


def skill(project, body, name="writer", plugin="plugin"):
    project.write(f"{plugin}/skills/{name}/SKILL.md", f"---\nname: {name}\ndescription: Use it.\n---\n{body}\n")


def with_plugin(agent=OBEYS_SKILL, path="../plugin", **keys):
    return agent | {"plugins": [{"path": path, **keys}]}


def planned(project, *args):
    """The resolved task of each task and variant."""
    assert project.cli("compile", "tasks", "--against", "main", *args).code == 0
    rows = map(json.loads, project.cli("explain", "plan.json", "--json").stdout.splitlines())
    return {(row["task_id"], row["variant_id"]): row["task"] for row in rows}


@pytest.fixture
def repository(project):
    skill(project, "Write the file.")
    project.task("uses", agent=with_plugin())
    project.task("unrelated", agent=scripted("false"))
    commit(project)
    return project


def test_the_exit_code_tells_a_regression_from_noise_and_from_a_rewording(repository):
    project = repository
    nothing = project.run("--against", "main", "--junit-xml", "runs/junit.xml")
    assert (nothing.code, "nothing to compare" in nothing.stdout) == (0, True)
    assert "nothing to compare" in project.cli("report", nothing.run_dir).stdout

    skill(project, "Write the file, please.")
    reworded = project.run("--against", "main", "--repeats", 6)
    assert (reworded.code, reworded.statuses.keys()) == (0, {"uses"})
    assert "1 task that the change does not affect did not run" in reworded.stdout
    assert "cannot show a difference" not in reworded.stdout

    skill(project, "Do nothing.")
    assert project.run("--against", "main").code == 3
    harmed = project.run("--against", "main", "--repeats", 6, "--reuse", reworded.run_dir)
    assert (harmed.code, "head is worse than base" in harmed.stdout) == (1, True)
    assert "Gate failed: head is worse than base" in harmed.stdout
    assert ("+Do nothing." in harmed.stdout, "agent.plugins" in harmed.stdout) == (True, False)
    assert harmed.trial("uses", "base")["reused_from"]
    assert not harmed.trial("uses", "head")["reused_from"]
    assert project.cli("gate", harmed.run_dir).code == 1
    assert git(project, "status", "--porcelain") == "M plugin/skills/writer/SKILL.md"


def test_a_plan_keeps_its_base_when_the_branch_moves_and_resumes(repository):
    project = repository
    skill(project, "Do nothing.")
    assert project.cli("compile", "tasks", "--against", "main", "--until-decided").code == 0
    commit(project)

    first = project.cli("exec", "plan.json", "--run-dir", "runs/first")
    assert (first.code, "Stopping early saved" in first.stdout) == (1, True)
    shutil.rmtree(project.root / "runs/first/base/uses/00")
    assert project.cli("exec", "plan.json", "--run-dir", "runs/first", "--resume").code == 1
    assert (project.root / "runs/first/base/uses/00/artifacts/uses/out.txt").exists()

    assert project.cli("compile", "tasks", "--against", "main", "--until-decided").code == 0
    assert project.cli("exec", "plan.json").code == 0


def test_each_variant_is_held_against_its_own_base(repository):
    project = repository
    variants = [
        {"variant_id": "strong"},
        {"variant_id": "weak", "agent": {"command": "ls $CODER_EVAL_SKILLS"}},
        {"variant_id": "bare", "agent": {"plugins": []}},
    ]
    project.write("experiment.yaml", {"experiment_id": "e", "variants": variants, "gate": {"min_pass_rate": 1}})
    skill(project, "Write the file, please.")

    run = project.run("-e", "experiment.yaml", "--against", "main", "--until-decided", "--repeats", 3)

    pairs = [(each["baseline"], each["variant"]) for each in run.json("experiment.json")["statistics"]["comparisons"]]
    assert (run.code, pairs) == (0, [("strong_base", "strong_head"), ("weak_base", "weak_head")])


def test_the_answers_of_the_base_stay_out_of_reach(project):
    skill(project, "Old.")
    project.write("plugin/skills/writer/evals/evals.json", "[]")
    project.write("plugin/old-answer/out.txt", "secret")
    project.write("plugin/notes/out.txt", "about to become a secret")
    project.write("plugin/node_modules/library.js", "")
    project.write(".gitattributes", "*.md export-ignore\n")
    project.task("looks", agent=with_plugin(LISTS_PLUGIN), reference={"directory": "../plugin/old-answer"})
    commit(project)
    shutil.rmtree(project.root / "plugin/old-answer")
    project.task("looks", agent=with_plugin(LISTS_PLUGIN), reference={"directory": "../plugin/notes"})
    (project.root / "plugin/skills/writer/empty").mkdir()
    assert planned(project) == {}

    skill(project, "New.")
    run = project.run("--against", "main")

    seen = (run.workspace("looks", "base") / "out.txt").read_text().split()
    assert seen == ["./node_modules/library.js", "./skills/writer/SKILL.md"]


def test_prompts_come_from_the_revision_and_tasks_from_the_working_tree(project):
    def experiment(prompt):
        variant = {"variant_id": "only", "agent": {"type": "claude-code"}}
        defaults = {"agent": {"system_prompt": prompt}}
        project.write("experiment.yaml", {"experiment_id": "e", "defaults": defaults, "variants": [variant]})

    experiment("Old, inline.")
    project.write("old.md", "Old, in a file.")
    project.task("inline", agent={"model": "claude-haiku-4-5", "type": "claude-code"})
    commit(project)
    experiment("New, inline.")
    for name in ("old", "new"):
        project.write(f"{name}.md", "New, in a file.")
        project.task(name, exists("new.txt"), agent={"type": "claude-code", "system_prompt_file": f"../{name}.md"})

    tasks = planned(project, "-e", "experiment.yaml")

    prompts = {task: keys["agent"]["system_prompt"] for (task, side), keys in tasks.items() if side == "base"}
    assert prompts == {"inline": "Old, inline.", "old": "Old, in a file.", "new": None}
    assert tasks["old", "base"]["success_criteria"] == tasks["old", "head"]["success_criteria"]


def test_only_the_instructions_of_a_template_come_from_the_revision(project):
    for name in ("app/AGENTS.md", "app/src/CLAUDE.md", "app/code.txt", "other/AGENTS.md", "other/code.txt"):
        project.write(name, "old\n")
    agent = scripted("grep -r . AGENTS.md src .claude code.txt | sort >out.txt")
    for name in ("app", "other"):
        project.task(name, agent=agent, sandbox={"template_sources": [{"type": "template_dir", "path": f"../{name}"}]})
    commit(project)
    (project.root / "app/src/CLAUDE.md").unlink()
    for name in ("app/AGENTS.md", "app/code.txt", "app/.claude/skills/new/SKILL.md", "other/code.txt"):
        project.write(name, "new\n")

    run = project.run("--against", "main")

    def seen(side):
        return set((run.workspace("app", side) / "out.txt").read_text().split())

    assert run.statuses.keys() == {"app"}
    assert seen("base") == {"AGENTS.md:old", "src/CLAUDE.md:old", "code.txt:new"}
    assert seen("head") == {"AGENTS.md:new", ".claude/skills/new/SKILL.md:new", "code.txt:new"}


def test_a_new_plugin_is_compared_with_none_and_a_deleted_skill_is_missed(repository):
    project = repository
    skill(project, "Something else.", name="other")
    shutil.rmtree(project.root / "plugin/skills/writer")
    skill(project, "Write the file.", plugin="fresh")
    project.task("fresh", agent=with_plugin(path="../fresh"))

    run = project.run("--against", "main")

    passed = {
        (task, side)
        for task in ("uses", "fresh")
        for side in ("base", "head")
        if run.trial(task, side)["final_status"] == "SUCCESS"
    }
    assert passed == {("uses", "base"), ("fresh", "head")}


def test_a_plugin_can_come_from_a_commit_after_it_was_deleted(repository):
    project = repository
    git(project, "tag", "v1")
    shutil.rmtree(project.root / "plugin")
    project.task("uses", agent=with_plugin(commit="v1"))

    assert project.run().statuses["uses"] == "SUCCESS"
    assert planned(project) == {}

    project.task("uses", agent=with_plugin(commit="v2"))
    refused = project.run()
    assert (refused.code, "has no commit `v2`" in refused.stderr, "uses.yaml:" in refused.stderr) == (2, True, True)


def test_a_revision_that_is_not_there_is_explained(repository):
    project = repository
    skill(project, "Do nothing.")
    commit(project)
    origin = project.root
    git(project, "clone", "--depth", "1", f"file://{origin}", "../shallow")
    project.root = origin.with_name("shallow")

    shallow = project.run("--against", "HEAD~1")
    assert (shallow.code, "shallow clone" in shallow.stderr, "fetch-depth" in shallow.stderr) == (2, True, True)

    shutil.rmtree(project.root / ".git")
    assert "in no git repository" in project.run("--against", "main").stderr


def test_an_instruction_file_comes_from_the_revision(project):
    project.write("old.md", "Old.")
    commit(project)
    for name in ("old", "new"):
        project.write(f"{name}.md", "New.")
        project.task(name, agent={"type": "claude-code", "instructions": f"../{name}.md"})

    given = {key: task["agent"]["instructions"] for key, task in planned(project).items()}

    assert (given["old", "base"], given["new", "base"]) == ({"text": "Old."}, "none")
    assert given["old", "head"] == given["new", "head"] == {"text": "New."}


def test_a_skills_own_cases_run_when_it_or_a_file_that_it_links_to_changes(project):
    def add(name, body):
        skill(project, body, name, plugin=".")
        project.write(f"skills/{name}/evals/evals.json", json.dumps([{"id": 1, "prompt": "Go.", "assertions": ["Ok"]}]))

    def compared():
        assert project.cli("compile", ".", "--against", "main").code == 0
        cells = json.loads((project.root / "plan.json").read_text())["cells"]
        return {(cell["task_id"], cell["variant_id"]) for cell in cells if cell["variant_id"] != "head"}

    add("linking", "See [this](../../tools/guide.md).")
    add("plain", "Nothing more.")
    project.write("tools/guide.md", "Old.")
    commit(project)

    project.write("README.md", "New.")
    project.write("skills/plain/evals/evals.json", json.dumps([{"id": 1, "prompt": "Run.", "assertions": ["Fine"]}]))
    assert compared() == set()
    project.write("tools/guide.md", "New.")
    assert compared() == {("linking-1", "base")}
    (project.root / "tools/guide.md").unlink()
    add("fresh", "New.")
    assert compared() == {("linking-1", "base"), ("fresh-1", "base")}


def test_a_submodule_is_taken_as_the_revision_had_it(project):
    top = project.root
    project.root = top / "vendor"
    skill(project, "Write the file.")
    commit(project)
    project.root = top
    project.task("uses", agent=with_plugin(path="../vendor/plugin"))
    commit(project)
    project.root = top / "vendor"
    skill(project, "Do nothing.")
    commit(project)
    project.root = top

    run = project.run("--against", "main")

    assert [run.trial("uses", side)["final_status"] for side in ("base", "head")] == ["SUCCESS", "FAILURE"]


def test_line_endings_that_git_converts_are_no_difference(project):
    project.write(".gitattributes", "*.md text eol=crlf\n")
    project.write("plugin/skills/writer/SKILL.md", "---\r\nname: writer\r\ndescription: Use it.\r\n---\r\n")
    project.task("uses", agent=with_plugin(path=".."))
    shutil.move(project.root / "plugin/skills", project.root)
    commit(project)
    project.task("uses", exists("other.txt"), agent=with_plugin(path=".."))

    assert planned(project) == {}


def test_a_change_that_affects_no_task_can_be_forecast(repository):
    run = write_run(repository.root / "runs/earlier", {"base": {"uses": "P"}})
    outcome = repository.cli("compile", "tasks", "--against", "main", "--forecast", run)
    assert (outcome.code, "no trial would run" in outcome.stdout) == (0, True)


def test_the_clone_that_a_killed_compiler_left_is_cleared_by_the_next(repository):
    project = repository
    source = {"type": "repo", "url": str(project.root), "commit": git(project, "rev-parse", "--short", "HEAD")}
    project.task("unrelated", sandbox={"template_sources": [source]})
    temp = project.root.parent / "own-temp"
    temp.mkdir()
    # This git kills the compiler once the clone has been made.
    script = f'#!/bin/sh\ncase "$*" in *rev-list*) kill -9 $PPID; exit 1;; esac\nexec {shutil.which("git")} "$@"\n'
    killer = project.write("bin/git", script)
    killer.chmod(0o755)

    killed = project.cli("plan", env={"TMPDIR": str(temp), "PATH": f"{killer.parent}:{project.env['PATH']}"})
    assert (killed.code, len(list(temp.iterdir()))) == (-9, 1)
    assert project.cli("plan", env={"TMPDIR": str(temp)}).code == 0
    assert not list(temp.iterdir())
