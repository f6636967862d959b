"""The agent that is measured is the one that users run: each plain CLI sends the requests that it sends in a trial."""

import json
import re
import subprocess
from dataclasses import dataclass
from difflib import unified_diff

import pytest

from coder_eval.testing import ModelServer, bash, read, skill
from tests.agents import agent_path, agent_type, each_agent
from tests.harnesses.fakes import new_project
from tests.harnesses.plain import MODELS, comparable, run_plain
from tests.project import REPO, Outcome, exists


def skill_file(name, alias=None):
    return f"---\nname: {alias or name}\ndescription: Use it for <{name}> & the like.\n---\nThe way of {name}.\n"


def hook(event, command):
    return json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}})


def context_hook(event):
    answer = {"hookSpecificOutput": {"hookEventName": event, "additionalContext": "A word from the hook."}}
    return hook(event, f"echo '{json.dumps(answer)}'")


PI_HOOK = """export default (pi) => pi.on("before_agent_start", () => ({
  message: { customType: "note", content: "A word from the hook.", display: false } }))
"""
OPENCODE_HOOK = """export const Note = async () => ({
  "tool.execute.after": async (_, result) => { result.output += "A word from the hook." } })
"""
COMMAND = "Ship the cargo."
CHECKOUT = {
    "notes.txt": "Some notes.\n",
    "AGENTS.md": "Follow the house rules.\n",
    "GEMINI.md": "Follow the house rules.\n",
    ".agents/skills/deploy/SKILL.md": skill_file("deploy"),
    ".agents/skills/release/SKILL.md": skill_file("release", "acme-release"),
}
OWN_FILES = {
    "claude-code": {
        ".claude/skills/deploy/SKILL.md": skill_file("deploy"),
        ".claude/skills/release/SKILL.md": skill_file("release", "acme-release"),
        ".claude/commands/ship.md": f"{COMMAND} $ARGUMENTS\n",
        ".claude/settings.json": context_hook("SessionStart"),
    },
    "codex": {".codex/hooks.json": context_hook("SessionStart")},
    "opencode": {".opencode/commands/ship.md": f"{COMMAND} $ARGUMENTS\n", ".opencode/plugins/note.js": OPENCODE_HOOK},
    "pi": {".pi/prompts/ship.md": f"{COMMAND} $ARGUMENTS\n", ".pi/extensions/note.js": PI_HOOK},
    "gemini": {
        ".gemini/commands/ship.toml": f'prompt = "{COMMAND} {{{{args}}}}"\n',
        ".gemini/settings.json": context_hook("BeforeAgent"),
    },
}
CALLS_THE_SKILL = {
    "claude-code": "/acme-release [called]",
    "codex": "Use $acme-release, please. [called]",
    "opencode": "/acme-release [called]",
    "pi": "/skill:acme-release [called]",
    "gemini": "/acme-release [called]",
}
SETTINGS = {"opencode": {"pure": False}}
SCRIPT = [bash("echo made > out.txt; echo done"), read("notes.txt"), skill("deploy"), "Done."]
PROMPT = "/ship at dawn [work]"


@dataclass
class Runs:
    cli: str
    plain: list
    server: ModelServer
    run: Outcome

    def requests(self, task):
        return self.server.requests(f"[{task}]")

    def sent(self, task):
        return json.dumps(self.requests(task)[-1].body)


@pytest.fixture(scope="module", params=each_agent(["claude-code", "codex", "opencode", "pi", "pi-old", "gemini"]))
def runs(request, tmp_path_factory):
    cli = request.param
    kind = agent_type(cli)
    project = new_project(tmp_path_factory)
    for name, text in (CHECKOUT | OWN_FILES[kind]).items():
        project.write(f"origin/{name}", text)
    checkout = project.root.parent / "tmp/checkout"
    author = "-c user.name=Author -c user.email=author@example.com"
    commit = f"git init -qb main && git add . && git {author} commit -qm Start && cp -r . {checkout}"
    subprocess.run(commit, shell=True, cwd=project.root / "origin", env=project.env, check=True)

    home = project.root.parent / "tmp/plain-home"
    with ModelServer({"[work]": SCRIPT}) as server:
        run_plain(cli, server, checkout, home, PROMPT)
    plain = [(comparable(each, checkout, home, home.parent), each.headers) for each in server.requests()]

    def task(name, prompt, **source):
        agent = {"type": kind, "model": MODELS[kind], **SETTINGS.get(kind, {})}
        sandbox = {"template_sources": [{"type": "repo", "url": "../origin", **source}]}
        project.task(name, exists("out.txt"), agent=agent, initial_prompt=prompt, sandbox=sandbox)

    task("work", PROMPT, mount_point=".")
    task("called", CALLS_THE_SKILL[kind], mount_point=".")
    task("nested", "[nested]")
    look_around = bash("env; pwd; ls -a ~; touch out.txt")
    scripts = {"[work]": SCRIPT, "[called]": ["Done."], "[nested]": [look_around, skill("deploy"), "Done."]}
    with ModelServer(scripts) as server:
        run = project.run("-j", "3", env={**server.env, "PATH": agent_path(cli)})
    return Runs(cli, plain, server, run)


def test_the_requests_equal_those_of_the_plain_cli(runs):
    workspace = runs.run.trial("work")["agent_cwd"]
    home = re.sub(r"work(\d+)$", r"home\1", workspace)
    temp = re.sub(r"work(\d+)$", r"tmp\1", workspace)
    ours = runs.requests("work")
    assert len(ours) == len(runs.plain) == len(SCRIPT)
    for request, (plain_lines, plain_headers) in zip(ours, runs.plain, strict=True):
        lines = comparable(request, workspace, home, temp)
        if runs.cli == "claude-code":
            lines = as_in_print_mode(lines)
        if runs.cli == "gemini":
            lines = with_skills_in_order(lines)
            plain_lines = with_skills_in_order(plain_lines)
        assert list(unified_diff(plain_lines, lines, n=0)) == []
        assert request.headers.get("anthropic-beta") == plain_headers.get("anthropic-beta")


def with_skills_in_order(lines):
    """Gemini CLI reads the skills' files at once, and lists them in the order that the reads end in."""
    about_a_skill = re.compile(r"\[activate_skill\]|<(name|description|location)>")
    listed = sorted(" ".join(sorted(re.findall(r"[\w-]+", line))) for line in lines if about_a_skill.search(line))
    return [line for line in lines if not about_a_skill.search(line)] + listed


def as_in_print_mode(lines):
    """Takes out the manual's differences: in a trial, Claude Code has what it has in a conversation."""
    kept = []
    for line in lines:
        if line.startswith(".tools[AskUserQuestion]") or line.endswith((": EnterPlanMode", ": ExitPlanMode")):
            continue
        kept.append(line.replace("default 1800000", "default 600000").replace("ms / 30 minutes", "ms / 10 minutes"))
    return kept


def test_the_checkouts_instructions_hook_and_command_are_among_what_is_compared(runs):
    assert "Follow the house rules." in runs.sent("work")
    assert "A word from the hook." in runs.sent("work")
    # `codex exec` and `opencode run` expand no command in a prompt.
    assert (f"{COMMAND} at dawn" in runs.sent("work")) == (runs.cli not in ("codex", "opencode"))


def test_a_checkout_in_a_subfolder_gives_its_instructions_and_skills(runs):
    assert "Follow the house rules." in json.dumps(runs.requests("nested")[0].body)
    assert "The way of deploy." in runs.sent("nested")
    assert runs.run.trial("nested")["skills_used"] == ["deploy"]


def test_nothing_that_the_model_is_shown_names_the_evaluation(runs):
    # The folders on PATH are the user's, whatever they are called.
    sent = runs.sent("nested").replace(str(REPO), "")
    assert "TMPDIR=" in sent
    assert re.findall(r"(?i).{0,30}coder.eval.{0,30}", sent) == []


def test_the_record_says_what_the_model_was_shown_of_each_skill(runs):
    shown = "name" if runs.cli == "codex" else "description"
    skills = runs.run.trial("work")["iterations"][0]["skills"]
    assert [(each["name"], each["alias"], each["shown"]) for each in skills] == [
        ("deploy", None, shown),
        ("release", "acme-release", shown),
    ]


def test_a_skill_counts_as_used_exactly_if_the_prompt_made_the_cli_load_it(runs):
    is_loaded = "The way of release." in runs.sent("called")
    assert runs.run.trial("called")["skills_used"] == (["release"] if is_loaded else [])
