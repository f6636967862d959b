"""A command's fingerprint covers each file of the project that it can read, and no other."""

import pytest

from coder_eval.plan import reuse_decision
from tests.project import exists, scripted, succeeds

OWN = {"tasks/group/t/check.py", "tasks/group/t/two words.txt", "tasks/group/t/cases/1.txt"}
SHARED = {"tasks/group/_shared/lib.py", "tasks/_shared/deep/lib.py"}
SUITE = {*SHARED, "tasks/group/common.sh", "tasks/limits.json"}
TOOLS = {"tools/check.sh", "tools/lib/util.sh"}
DATA = {"data/golden.csv", "data/other.csv"}
NEVER_READ = {
    "README.md",
    "docs/guide.md",
    "skills/s/SKILL.md",
    "skills/s/scripts/run.py",
    "tools/README.md",
    "tools/skills/s/SKILL.md",
    "tasks/README.md",
    "tasks/_shared/README.md",
    "tasks/group/t/README.md",
    "tasks/group/t/.env",
    "tasks/group/t/__pycache__/check.pyc",
    "tasks/group/t/second.yaml",
    "tasks/group/u/task.yaml",
    "tasks/group/u/check.py",
    "tasks/elsewhere/notes.txt",
    "tasks/elsewhere/v/task.yaml",
}
FILES = sorted(OWN | SUITE | TOOLS | DATA | NEVER_READ)
TASK_FILE = "tasks/group/t/task.yaml"


def write_project(project, *criteria, **keys):
    for name in FILES:
        project.write(name, "task_id: other" if name.endswith(".yaml") else "")
    project.task("t", *criteria, **keys).rename(project.root / TASK_FILE)


def effects_of_edits(project, compiler):
    """What an edit to each file does to the task's result, for the edits that do anything."""
    compiler.env["REPO"] = str(project.root)
    effects = {}
    [before] = compiler.plan(TASK_FILE).cells
    for name in FILES:
        with (project.root / name).open("a") as file:
            file.write("\n")
        [after] = compiler.plan(TASK_FILE).cells
        decision = reuse_decision(before, after)
        if decision != "keep":
            effects[name] = decision
        before = after
    return effects


@pytest.mark.parametrize(
    ("command", "also_readable"),
    [
        ("python $TASK_DIR/check.py", set()),
        ('cd "$TASK_DIR" && python -m check', set()),
        ("test -s out.txt", set()),
        ("sh $REPO/tools/check.sh", TOOLS),
        ('cmp out.txt "${TASK_DIR}/../../../data/golden.csv"', DATA),
        ("cd $REPO && sh tools/check.sh", TOOLS),
        ("cat $REPO/data/*.csv", DATA),
        ("python $REPO/skills/s/scripts/run.py", {"skills/s/scripts/run.py"}),
        ("python $TASK_DIR/../u/check.py", {"tasks/group/u/check.py"}),
        ("echo done > $REPO/data/golden.csv", set()),
    ],
)
def test_a_grader_depends_on_its_task_its_suite_and_the_folders_that_it_names(
    project, compiler, command, also_readable
):
    write_project(project, succeeds(command))

    assert effects_of_edits(project, compiler) == dict.fromkeys(OWN | SUITE | also_readable, "regrade")


def test_a_task_that_runs_no_command_depends_on_no_file(project, compiler):
    write_project(project, exists("out.txt"))

    assert effects_of_edits(project, compiler) == {}


def test_pre_run_depends_on_the_folders_of_the_files_that_it_names(project, compiler):
    write_project(project, pre_run=[{"command": "sh $REPO/tools/check.sh"}])

    assert effects_of_edits(project, compiler) == dict.fromkeys(TOOLS, "rerun")


@pytest.mark.parametrize(
    ("script", "also_used"),
    [
        ("print('seeded')", set()),
        ("sys.path.insert(0, HERE.parents[1] / '_shared'); import lib", {*SHARED, "tasks/_shared/README.md"}),
        ("run('sh ../../common.sh')", {"tasks/group/common.sh", "tools/lib/util.sh"}),
        ("copy('../cases', '../../../limits.json')", {"tasks/group/t/cases/1.txt", "tasks/limits.json"}),
        ("# See the docs, the data and the skills, and task.yaml.", set()),
    ],
)
def test_pre_run_depends_on_what_its_script_uses_from_other_folders(project, compiler, script, also_used):
    write_project(project, succeeds("python $TASK_DIR/check.py"), pre_run=[{"command": "python $TASK_DIR/seed/go.py"}])
    project.write("tasks/group/t/seed/go.py", script)
    project.write("tasks/group/common.sh", ". ../../tools/lib/util.sh")

    effects = effects_of_edits(project, compiler)

    assert effects == dict.fromkeys(OWN | SUITE, "regrade") | dict.fromkeys(also_used, "rerun")


@pytest.mark.parametrize("code", ["os.environ['REPO']", r"os.getenv(\"TASK_DIR\")", "process.env.TASK_DIR"])
def test_pre_run_code_that_builds_its_own_path_depends_on_the_tasks_folder(project, compiler, code):
    write_project(project, pre_run=[{"command": f'seed -c "run({code})"'}])

    assert effects_of_edits(project, compiler) == dict.fromkeys(OWN, "rerun")


def test_a_new_or_removed_file_regrades(project, compiler):
    write_project(project, succeeds("python $TASK_DIR/check.py"))
    [before] = compiler.plan(TASK_FILE).cells

    added = project.write("tasks/_shared/new.py", "")
    assert reuse_decision(before, compiler.plan(TASK_FILE).cells[0]) == "regrade"

    added.unlink()
    assert reuse_decision(before, compiler.plan(TASK_FILE).cells[0]) == "keep"

    (project.root / "tasks/limits.json").unlink()
    assert reuse_decision(before, compiler.plan(TASK_FILE).cells[0]) == "regrade"


def test_what_a_link_in_the_tasks_folder_leads_to_is_pinned(project, compiler):
    write_project(project, succeeds("python $TASK_DIR/check.py"))
    (project.root / "tasks/group/t/expected.csv").symlink_to("../../../data/golden.csv")

    assert set(effects_of_edits(project, compiler)) == OWN | SUITE | {"data/golden.csv"}


def test_a_grader_can_read_exactly_the_files_that_its_fingerprint_covers(project, compiler):
    tests = [f"test -e \"$TASK_DIR/../../../\"'{name}'" for name in FILES]
    project.write(
        "tools/look.sh", "\n".join(f"{test} && echo '{name}'" for test, name in zip(tests, FILES, strict=True))
    )
    expected = "\n".join(sorted(OWN | SUITE | TOOLS))
    write_project(project, succeeds(f'test "$(sh $REPO/tools/look.sh)" = "{expected}"'))

    assert project.cli("run", TASK_FILE, env={"REPO": str(project.root)}).code == 0
    assert set(effects_of_edits(project, compiler)) == OWN | SUITE | TOOLS


def test_tasks_plans_and_runs_beside_a_helper_are_not_its_data(project, compiler):
    project.write("tasks/check.py", "")
    project.task("t", succeeds("python $TASK_DIR/check.py"))
    before = compiler.plan("tasks/t.yaml")

    before.write(project.root / "tasks/frozen.json")
    project.task("other")
    for name in ("plan.json", "execution.json"):
        project.write(f"tasks/results/first/{name}", "{}")

    assert compiler.plan("tasks/t.yaml") == before


def test_a_resume_regrades_by_the_edited_file_and_a_grant_beside_it_stays_readable(project):
    project.write("tasks/check.sh", 'cd "$(dirname "$0")" && test -d given && cmp "$OLDPWD/out.txt" "$1".txt')
    project.write("tasks/given/answer", "1")
    project.write("tasks/expected.txt", "1")
    agent = scripted(f"cp {project.root}/tasks/given/answer out.txt")
    project.task("t", succeeds("sh $TASK_DIR/check.sh expected"), agent=agent, sandbox={"readable": ["given"]})
    first = project.run()
    assert first.statuses == {"t": "SUCCESS"}

    project.write("tasks/expected.txt", "2")

    assert project.run("--resume", into=first.run_dir).statuses == {"t": "FAILURE"}


def test_a_helper_counts_whatever_characters_its_name_has(project, compiler):
    name = "tasks/Screenshot at 9.41\u202fAM.txt"
    project.write(name, "old")
    project.task("t", succeeds("true"))
    [before] = compiler.plan().cells
    project.write(name, "new")
    [after] = compiler.plan().cells
    assert reuse_decision(before, after) == "regrade"


def test_a_checker_is_found_through_a_variable_for_a_folder_above_the_suite(project):
    """A downloaded repository has no `.git` to mark its top. A variable above a real repository gets advice."""
    code = "import os, runpy; runpy.run_path(os.path.join(os.environ['TOP'], 'suite', 'tasks', 'verify.py'))"
    task = project.task("t", succeeds(f'python3 -c "{code}"'))
    project.write("suite/tasks/t.yaml", task.read_text())
    project.write("suite/tasks/verify.py", "")
    env = {"TOP": str(project.root)}

    downloaded = project.cli("run", "suite/tasks", "-v", env=env)
    (project.root / "suite/.git").mkdir()
    cloned = project.cli("run", "suite/tasks", env=env)

    assert downloaded.code == 0
    assert ": None" not in downloaded.stderr
    assert "ERROR default/t/00" in cloned.stderr
    assert "graders cannot read the project's tasks/verify.py" in cloned.stderr


def test_a_checker_that_is_named_through_a_variable_is_not_a_failure_when_its_program_is_missing(project):
    project.write("tasks/_shared/validate.py", "import subprocess\nsubprocess.run(['absent-validator'])\n")
    code = "import os, runpy; runpy.run_path(os.path.join(os.environ['REPO'], 'tasks', '_shared', 'validate.py'))"
    project.task("shell", succeeds("python3 ${REPO}/tasks/_shared/validate.py"))
    project.task("code", succeeds(f'python3 -c "{code}"'))

    run = project.run(env={"REPO": str(project.root)})

    assert run.statuses == {"shell": "ERROR", "code": "ERROR"}
    assert "`absent-validator` is not installed" in run.trial("shell")["error_message"]


@pytest.mark.parametrize("layout", ["{task}/{kind}", "fixtures/{kind}/{task}"])
def test_in_a_folder_of_tasks_a_grader_gets_its_own_fixtures_and_not_the_others(project, compiler, layout):
    def fixture(task, kind):
        return layout.format(task=task, kind=kind)

    project.write("tasks/common/n.txt", "")
    project.write("tasks/fixtures/limits.json", "")
    for task, other in ("ab", "ba"):
        for kind in ("start", "answer"):
            project.write(f"tasks/{fixture(task, kind)}/{kind}.txt", "")
        check = f"""cd "$TASK_DIR"
test -f {fixture(task, "start")}/start.txt -a -f common/n.txt -a -f fixtures/limits.json || exit 1
test ! -e {fixture(other, "start")} -a ! -e {fixture(other, "answer")}
"""
        project.write(f"tasks/check_{task}.sh", check)
        templates = [{"type": "template_dir", "path": path} for path in (fixture(task, "start"), "common")]
        keys = {"sandbox": {"template_sources": templates}, "reference": {"directory": fixture(task, "answer")}}
        project.task(task, succeeds(f'sh "$TASK_DIR/check_{task}.sh"'), **keys)
    before = compiler.plan("tasks").cells

    assert project.run().statuses == {"a": "SUCCESS", "b": "SUCCESS"}
    assert reuse_decision(before[0], compiler.plan("tasks/a.yaml").cells[0]) == "keep"

    project.write(f"tasks/{fixture('b', 'start')}/start.txt", "edited")
    assert list(map(reuse_decision, before, compiler.plan("tasks").cells)) == ["keep", "rerun"]
