import json
import os
import pty
import shutil
import subprocess

import pytest

from tests.executor.support import WORKS, counted, meeting_place, reply, says, starts, until_exists, wait_for
from tests.harnesses.fakes import install
from tests.project import CODER_EVAL, exists, scripted, succeeds

TEMPLATE = {"template_sources": [{"type": "template_dir", "path": "../template"}]}


def test_a_plan_runs_into_a_dated_folder_that_latest_points_to(project):
    project.task("works", agent=WORKS)
    assert project.cli("compile", "tasks", "-o", "plan.json").code == 0

    done = project.cli("exec", "plan.json")

    assert done.code == 0
    assert json.loads((project.root / "runs/latest/run.json").read_text())["tasks_succeeded"] == 1
    assert "[1/1] SUCCESS default/works/00" in done.stderr
    assert "[1/1]" not in done.stdout


def test_a_plan_whose_inputs_changed_is_refused_by_name(project):
    project.write("template/a.txt", "one")
    counted(project, "works", sandbox=TEMPLATE)
    project.cli("compile", "tasks", "-o", "plan.json")
    project.write("template/a.txt", "two")

    done = project.cli("exec", "plan.json")

    assert (done.code, starts(project)) == (2, {})
    assert f"{project.root}/template (template)" in done.stderr
    assert not (project.root / "runs").exists()


def test_edits_made_after_the_start_do_not_reach_the_run(project):
    place, grant = meeting_place(project)
    project.write("template/a.txt", "one")
    project.write("solution/a.txt", "one")
    project.write("tasks/check.sh", '. "$1"; is_one a.txt')
    project.write("lib/common.sh", 'is_one() { test "$(cat "$1")" = one; }')
    project.task(
        "waits",
        succeeds('sh "$TASK_DIR/check.sh" "$TASK_DIR/../lib/common.sh"'),
        succeeds('cmp a.txt "$REFERENCE_DIR/a.txt"'),
        agent=scripted(f"touch {place}/started; {until_exists(place / 'edited')}"),
        sandbox={**TEMPLATE, **grant},
        reference={"directory": "../solution"},
    )

    with project.start("run", "tasks", "--repeats", "2", "-j", "1") as process:
        wait_for((place / "started").exists)
        for name in ("template/a.txt", "solution/a.txt", "tasks/check.sh", "lib/common.sh"):
            project.write(name, f"exit 1 # {name}")
        (place / "edited").touch()
        output = process.communicate()

    assert process.returncode == 0, output


def test_a_run_directory_is_neither_shared_nor_overwritten(project):
    place, grant = meeting_place(project)
    agent = scripted(f"touch out.txt {place}/started; {until_exists(place / 'go')}")
    project.task("waits", agent=agent, sandbox=grant)

    with project.start("run", "tasks", "--run-dir", "out") as first:
        wait_for((place / "started").exists)
        second = project.cli("run", "tasks", "--run-dir", "out", "--resume")
        elsewhere = project.cli("run", "tasks", "--run-dir", "other", "-D", "agent.command=touch out.txt")
        (place / "go").touch()
        first.communicate()
    third = project.cli("run", "tasks", "--run-dir", "out")

    assert (first.returncode, second.code, elsewhere.code, third.code) == (0, 2, 0, 2)
    assert "another coder-eval is working in" in second.stderr
    assert "add --resume" in third.stderr


def test_the_runs_beside_a_named_run_directory_are_hidden_even_inside_a_grant(project):
    for name in ("out/earlier/execution.json", "out/notes/data"):
        project.write(name, "{}")
    agent = scripted(f"cat {project.root}/out/notes/data > data; cat {project.root}/out/earlier/* > run; true")
    check = succeeds("test -s data && test ! -s run")
    project.task("looks", check, agent=agent, sandbox={"readable": [str(project.root / "out")]})

    assert project.run(into=project.root / "out/later").code == 0


def test_execute_leaves_grading_to_a_resume(project):
    counted(project, "works", post_run=[{"command": "exit 1"}])

    ungraded = project.run(command="execute")
    assert (ungraded.code, ungraded.statuses) == (0, {"works": "NOT_GRADED"})
    assert ungraded.trial("works")["post_run_results"] == []

    graded = project.run("--resume", into=ungraded.run_dir)
    assert (graded.statuses, starts(project)) == ({"works": "SUCCESS"}, {"works": 1})


@pytest.mark.parametrize(("mode", "kept"), [("NONE", False), ("MOVE_ON_WRITE", True), ("DIRECT_WRITE", True)])
def test_preservation_modes(project, mode, kept):
    project.task("works", agent=scripted("pwd > out.txt"))

    run = project.run("--preservation-mode", mode)

    assert (run.code, run.workspace("works").exists()) == (0, kept)
    if kept:
        worked_there = (run.workspace("works") / "out.txt").read_text().strip() == str(run.workspace("works"))
        assert worked_there == (mode == "DIRECT_WRITE")


def test_a_named_workspace_keeps_the_users_files(project):
    project.write("mine/notes.txt", "precious")
    project.task("works", exists("out.txt"), exists("notes.txt"), agent=WORKS)

    assert project.run("--workspace-dir", "mine", "--repeats", "2").code == 2
    assert project.run("--workspace-dir", "mine", "--preservation-mode", "NONE").code == 0
    assert sorted(os.listdir(project.root / "mine")) == ["notes.txt", "out.txt"]


def test_a_named_artifacts_folder_is_never_emptied_and_never_helps(project):
    kept = project.root.parent / "kept"
    layout = ("--artifacts-dir", kept, "--logging-dir", project.root.parent / "logs", "--preservation-mode")
    project.task("works", agent=WORKS)
    first = project.run(*layout, "DIRECT_WRITE")
    project.task("works", agent=scripted("touch other.txt"))

    second = project.run(*layout, "DIRECT_WRITE", "--resume", into=first.run_dir)

    assert (first.code, second.statuses) == (0, {"works": "FAILURE"})
    assert (kept / "out.txt").exists()
    assert (kept / "workspace-1/other.txt").exists()
    assert "already holds a result" in project.run(*layout, "NONE").stderr


def test_folders_that_collide_only_once_the_run_directory_is_known_are_refused(project):
    counted(project, "works")

    done = project.cli("run", "tasks", "--run-dir", "out/run", "--artifacts-dir", project.root / "out")

    assert (done.code, starts(project)) == (2, {})
    assert "would hold the run's own files" in done.stderr


def test_shards_split_whole_tasks_between_them(project):
    for number in range(5):
        counted(project, f"task-{number}")

    shards = [project.run("--shard", f"{index}/2", "--repeats", "2") for index in (1, 2)]

    assert [(run.code, len(run.statuses)) for run in shards] == [(0, 3), (0, 2)]
    assert starts(project) == {f"task-{number}": 2 for number in range(5)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--shard", "3/2"), "only 2 parts"),
        (("--shard", "half"), "takes I/N"),
        (("--model-limit", "opus=2"), "not in the plan"),
        (("--reuse", "tasks"), "not a run directory"),
        (("--workspace-dir", "tasks/works.yaml"), "is a file"),
        (("--record", "--no-gateway"), "need the gateway"),
    ],
)
def test_bad_flags_run_nothing(project, flags, message):
    counted(project, "works")

    run = project.run(*flags)

    assert (run.code, starts(project), run.run_dir.exists()) == (2, {}, False)
    assert message in run.stderr


def test_an_env_file_that_is_not_utf8_is_refused_by_name(project):
    project.task("works")
    project.write(".env", "NAME=value\r\n".encode("utf-16"))

    run = project.run()

    assert (run.code, ".env is not UTF-8" in run.stderr) == (2, True)


def test_a_missing_agent_program_fails_the_preflight(project):
    counted(project, "needs-claude", agent={"type": "claude-code"})
    counted(project, "needs-codex", agent={"type": "codex"})
    if any(shutil.which(name, path="/usr/bin:/bin") for name in ("claude", "codex")):
        pytest.skip("an agent is installed for the whole system")

    run = project.run(env={"PATH": "/usr/bin:/bin", "ANTHROPIC_API_KEY": "dummy"})

    assert (run.code, starts(project)) == (2, {})
    assert "needs `claude` on PATH" in run.stderr and "needs `codex` on PATH" in run.stderr


def test_every_missing_credential_is_named_at_once(project):
    for program, kind in (("claude", "claude-code"), ("codex", "codex")):
        install(project, program, "true", version="99.0.0")
        project.task(kind, agent={"type": kind})

    run = project.run()

    assert (run.code, run.stderr.count("has no credentials")) == (2, 2)


def test_live_events_are_shown_as_plain_text(project):
    call = {"type": "tool_call", "id": "1", "name": "Bash", "parameters": {"command": "ls"}}
    result = {"type": "tool_result", "id": "1", "output": "\x1b[2Jlisting"}
    project.task("works", agent=scripted(f"{says(call, result)}; touch out.txt"))

    run = project.run("--stream", "full", "--log-file", "run.log")

    assert "default/works/00 | Bash success:  [2Jlisting" in run.stderr
    assert "SUCCESS default/works/00" in (project.root / "run.log").read_text()


def test_a_terminal_gets_a_bar_with_counts_spend_and_time_left(project):
    project.task("works", agent=scripted(f"{says(reply(0.25))}; touch out.txt"))
    ours, theirs = pty.openpty()
    env = {**project.env, "TERM": "xterm", "COLUMNS": "120"}

    subprocess.run([CODER_EVAL, "run", "tasks"], cwd=project.root, env=env, stderr=theirs, check=True, timeout=120)

    assert "1 passed, 0 failed, 0 unscored, $0.25 spent, time left" in os.read(ours, 1 << 16).decode()


def test_a_host_command_gets_none_of_the_variables_that_the_command_sets_for_itself(project):
    project.task(
        "t", exists("clean"), pre_run=[{"command": "env | grep PYDANTIC || touch clean"}], agent=scripted("true")
    )

    assert project.run().trial("t")["final_status"] == "SUCCESS"
