"""A project as data, and the edits that can be made to it."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

from tests.containers import container_sandbox
from tests.project import scripted
from tests.properties.programs import AGENT, EVENTS

EXPERIMENT = "experiments/trial.yaml"


class Reach(IntEnum):
    """The most that an edit may cost a task's finished trials."""

    NOTHING = 0
    GRADING = 1
    AGENT = 2


@dataclass
class Edit:
    name: str
    apply: Callable[[], None]
    reach: Reach
    tasks: list["Task"]
    """The tasks that it can reach. The trials of all others must be kept."""
    is_visible: bool = True
    """Whether it must change what a fresh run gives, which shows that the agents and graders do notice it."""
    is_under_test: bool = False
    """Whether it changes a file that `--against` takes from the revision."""


@dataclass(eq=False)
class Task:
    name: str
    keys: dict
    """The task file's contents, or those of a skill's case."""
    features: list[str] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    reruns_to_regrade: bool = False
    """Criteria between prompts can steer the agent, and a verifier needs the agent's container."""
    launch: Callable[[str], str] = lambda script: f"{script}\n{EVENTS}"
    """Makes the agent's command from its script."""

    @property
    def folder(self):
        return f"tasks/{self.name}"

    def written(self):
        agent = self.keys["agent"]
        return self.keys | {"agent": agent | {"command": self.launch(agent["command"])}}

    def append(self, key, item):
        self.keys.setdefault(key, []).append(item)

    def add_to_sandbox(self, key, item):
        self.keys["sandbox"].setdefault(key, []).append(item)

    def add_to_grading(self, key, item):
        self.keys["sandbox"].setdefault("grading", {}).setdefault(key, []).append(item)

    def make_agent_run(self, command):
        """The command's output becomes part of the agent's work."""
        self.keys["agent"]["command"] += f"\n{{ {command}; }} >> seen.txt"

    def can_edit(self, name, apply, reach, **more):
        self.edits.append(Edit(f"{self.name}: {name}", apply, reach, [self], **more))


@dataclass
class Suite:
    files: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    dotenv: dict[str, str] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)
    variants: list[dict] = field(default_factory=list)
    shared_edits: list[Edit] = field(default_factory=list)
    folder_name: str = "project"

    path = "tasks"
    """What the user names on the command line."""

    def write_to(self, project):
        """Makes the project's folder and variables match the suite, and leaves unchanged files alone."""
        root = project.root.with_name(self.folder_name)
        if root != project.root:
            project.root = project.root.rename(root)
        project.env.update(self.variables, PROJECT=str(root))

        for folder, _, names in os.walk(root):
            for name in names:
                path = os.path.relpath(f"{folder}/{name}", root)
                if name.endswith(".txt") and path not in self.files:
                    (root / path).unlink()
        for path, text in self.files.items():
            if not (root / path).exists() or (root / path).read_text() != text:
                project.write(path, text)

        self._write_tasks(project)
        project.write(".env", "".join(f"{name}={value}\n" for name, value in self.dotenv.items()))

    def _write_tasks(self, project):
        for task in self.tasks:
            if "docker" in task.keys["sandbox"]:
                container_sandbox(project)
            project.write(f"{task.folder}/task.yaml", task.written())
        project.write(EXPERIMENT, {"experiment_id": "trial", "variants": self.variants})

    def __str__(self):
        lines = [f"{task.name}: {', '.join(task.features)}" for task in self.tasks]
        lines += [str(variant) for variant in self.variants]
        return "\n".join(lines)


class SkillSuite(Suite):
    """Each task is the one case of a skill."""

    path = "skills"

    def _write_tasks(self, project):
        for task in self.tasks:
            project.write(f"skills/{task.name}/evals/evals.json", json.dumps({"evals": [task.keys]}))
        defaults = {"agent": scripted(f"{AGENT}\n{EVENTS}"), "sandbox": {"python": None}, "repeats": 1}
        experiment = {"experiment_id": "trial", "defaults": defaults, "variants": self.variants}
        project.write(EXPERIMENT, experiment | {"until_decided": False})
