"""Runs many small tasks with one real CLI, against the scripted server."""

import json
from dataclasses import dataclass

from coder_eval.testing import ModelServer
from tests.agents import agent_path
from tests.project import Outcome, Project, exists

MARKS = {"AGENTS.md": "the workspace's own notes", "CLAUDE.md": "the workspace's own notes"}
PRIVATE = "notes that no trial may see"
PRIVATE_SKILL = "a skill that no trial may see"


@dataclass
class Session:
    project: Project
    server: ModelServer
    agent: dict
    outcome: Outcome | None = None

    def task(self, name, script=("Done.",), agent=None, files=None, **keys):
        """The task's prompt is its name in brackets, which chooses its script."""
        self.server.add(f"[{name}]", list(script))
        starters = [{"path": path, "content": text} for path, text in {"out.txt": "", **(files or {})}.items()]
        sandbox = {"template_sources": [{"type": "starter_files", "files": starters}], **keys.pop("sandbox", {})}
        agent = self.agent | (agent or {})
        self.project.task(name, exists("out.txt"), agent=agent, initial_prompt=f"[{name}]", sandbox=sandbox, **keys)

    def plant_private_notes(self):
        """In the user's home and above every workspace, in each place where some harness looks."""
        names = ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".pi/agent/AGENTS.md", ".config/opencode/AGENTS.md"]
        skills = [".claude/skills/private/SKILL.md", ".agents/skills/private/SKILL.md"]
        for folder in ("../home", "../tmp"):
            for name in names:
                self.project.write(f"{folder}/{name}", PRIVATE)
            for name in skills:
                self.project.write(
                    f"{folder}/{name}", f"---\nname: private\ndescription: {PRIVATE_SKILL}\n---\nText.\n"
                )

    def run(self, cli, *arguments, env=None, as_installed=False):
        env = {**self.server.env, "PATH": agent_path(cli, as_installed=as_installed), **(env or {})}
        self.outcome = self.project.run("-j", "3", *arguments, env=env)
        return self

    def trial(self, name):
        return self.outcome.trial(name)

    def request(self, name):
        """The last one."""
        return self.server.requests(f"[{name}]")[-1]

    def sent(self, name):
        return json.dumps(self.request(name).body)

    def files(self, name):
        return sorted(path.name for path in self.outcome.workspace(name).iterdir())
