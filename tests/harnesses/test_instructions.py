"""`agent.instructions` decides which instruction files the agent finds, and git shows nothing of it."""

import json
import subprocess

import pytest

from coder_eval.testing import ModelServer
from tests.agents import agent_path, each_agent
from tests.harnesses.plain import MODELS
from tests.project import scripted, succeeds
from tests.sandboxes.support import starters

LOOK = """\
export LC_ALL=C
seen=$(grep -R --exclude-dir=.git notes . | sort)
git=$(cd "$(dirname "$(find . -name .git)")" && git status --short && git diff HEAD && git log --all --format=%s)
echo "$seen" > seen.txt
echo "$git" > git.txt"""


def commit(project, files, links=()):
    for name, text in files.items():
        project.write(f"origin/{name}", text)
    for name, target in links:
        (project.root / "origin" / name).symlink_to(target)
    script = "git init -qb main && git add . && git -c user.name=A -c user.email=a@example.com commit -qm Start"
    subprocess.run(script, shell=True, cwd=project.root / "origin", env=project.env, check=True)


def checkout(mount_point):
    return {"template_sources": [{"type": "repo", "url": "../origin", "mount_point": mount_point}]}


def matrix(project, *values):
    project.write("drafts/new.md", "\ufeffdraft notes\r\n")
    return project.write("experiment.yaml", {"experiment_id": "notes", "matrix": {"instructions": list(values)}})


def test_each_value_gives_its_files_and_leaves_no_trace(project):
    files = {
        "AGENTS.md": "top notes\n",
        "a [b]/GEMINI.md": "nested notes\n",
        ".claude/rules/deep/style.md": "rule notes\n",
        "README.md": "Read me.\n",
    }
    commit(project, files, [("CLAUDE.md", "AGENTS.md")])
    prepared = {"prepare": [{"command": "true"}]}
    for name, folder, more in (("root", ".", {}), ("below", "code/app", {}), ("prepared", ".", prepared)):
        own_files_are_back = succeeds(f"cd {folder} && grep top CLAUDE.md && test -L CLAUDE.md && ! ls */AGENTS.md")
        project.task(name, own_files_are_back, agent=scripted(LOOK), sandbox=checkout(folder) | more)

    run = project.run("-e", matrix(project, None, "repository", "none", "drafts/new.md"))

    own = [
        ".claude/rules/deep/style.md:rule notes",
        "AGENTS.md:top notes",
        "CLAUDE.md:top notes",
        "a [b]/GEMINI.md:nested notes",
    ]
    expected = {
        "untouched": own,
        "repository": sorted([*own, "a [b]/AGENTS.md:nested notes"]),
        "none": [],
        "drafts-new.md": ["AGENTS.md:draft notes"],
    }
    assert run.code == 0
    for variant, lines in expected.items():
        for task, prefix in (("root", "./"), ("below", "./code/app/"), ("prepared", "./")):
            workspace = run.workspace(task, variant)
            assert (workspace / "seen.txt").read_text().strip().splitlines() == [prefix + line for line in lines]
            assert (workspace / "git.txt").read_text() == "Start\n"
            assert [change["path"] for change in run.trial(task, variant)["changes"]] == ["git.txt", "seen.txt"]


def test_what_the_agent_writes_in_an_instruction_file_is_its_work(project):
    agent = scripted("echo more >> AGENTS.md") | {"instructions": {"text": "given\n"}}
    project.task("edits", succeeds("grep given AGENTS.md && grep more AGENTS.md"), agent=agent)

    run = project.run()

    assert run.code == 0
    assert run.trial("edits")["changes"] == [{"path": "AGENTS.md", "kind": "modified"}]


def test_instructions_that_cannot_work_are_refused(project):
    project.task("typo", agent=scripted("true") | {"instructions": "repo"})
    project.task("unread", agent={"type": "claude-code", "setting_sources": [], "instructions": "repository"})

    outcome = project.cli("plan", "tasks")

    assert outcome.code == 2
    assert "write `repository`, `none`, or the path of a file" in outcome.stderr
    assert "reads no instruction file" in outcome.stderr


def test_a_folder_of_the_users_own_keeps_its_instructions(project):
    notes = project.write("../mine/AGENTS.md", "mine")
    project.task("one", agent=scripted("true") | {"instructions": "none"})

    run = project.run("--workspace-dir", notes.parent)

    assert run.code == 2
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("cli", each_agent(["claude-code", "codex", "opencode", "pi", "gemini"]))
def test_each_cli_sends_the_chosen_instructions_and_no_others(project, cli):
    # The repository's file has a name that this harness does not read.
    commit(project, {"AGENTS.md" if cli == "gemini" else "GEMINI.md": "top notes\n"})
    # This is the shape of a mined task, whose agent reaches only its model.
    crowded = checkout(".") | {"prepare": [{"command": "true"}]}
    names = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "GEMINI.md", ".claude/CLAUDE.md", ".claude/rules/a.md")
    crowded["template_sources"] += starters(**dict.fromkeys(names, "top notes\n"))
    for name, value, sandbox in (("own", "repository", checkout("repo")), ("draft", "../drafts/new.md", crowded)):
        agent = {"type": cli, "model": MODELS[cli], "instructions": value}
        project.task(name, succeeds("true"), agent=agent, initial_prompt=f"[{name}]", sandbox=sandbox)
    project.write("drafts/new.md", "draft notes\n")

    with ModelServer({"[own]": ["Done."], "[draft]": ["Done."]}) as server:
        run = project.run("-j", "2", env={**server.env, "PATH": agent_path(cli)})

    own, draft = (json.dumps(server.requests(prompt)[-1].body) for prompt in ("[own]", "[draft]"))
    assert own.count("top notes") == 1
    assert draft.count("draft notes") == 1
    assert "top notes" not in draft
    assert run.trial("draft")["network_refusals"] == []
