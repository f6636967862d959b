"""Writes a task's folder, and the experiment, as a person would have."""

import glob
import os
import re
import textwrap
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from coder_eval.mining.change import Change, Unsuitable
from coder_eval.mining.prompts.plain import TaskPrompt
from coder_eval.mining.repository import EXECUTABLE, LINK, ChangedFile, Repository, Tree
from coder_eval.mining.setups.base import Setup, Step
from coder_eval.text import one_line

TASKS = "tasks"
TASK_FILE = "task.yaml"
EXPERIMENT = "experiment.yaml"
INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
_START = "start"
_SOLVE = '#!/bin/sh\nexec git apply --whitespace=nowarn "$(dirname "$0")/fix.patch"\n'


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def _dump(keys: dict[str, Any]) -> str:
    return yaml.dump(keys, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(one_line(text), 118))


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower())) or "repo"


def task_id_of(change: Change) -> str:
    return f"{_slug(change.repository.name)[:40]}-{change.commit.id[:8]}"


class TaskFolder:
    def __init__(self, path: Path, change: Change, setup: Setup, test_seconds: int) -> None:
        self.path = path
        self.task_file = path / TASK_FILE
        self.reference = path / "reference"
        self.test_seconds = test_seconds
        self._change = change
        self._setup = setup
        # A folder that is laid over the workspace can neither delete a file nor safely hold a link.
        self._needs_patch = any(file.is_deleted or LINK in (file.mode, file.old_mode) for file in change.fix)
        self._hidden = {file.path: _stored_name(file.path) for file in change.tests if file.mode != LINK}
        self._hidden |= {path: _stored_name(path) for path in setup.helpers}

    def write_files(self) -> None:
        """The hidden tests, the reference, and any manifests that the agent is given."""
        change = self._change
        for path in change.given_files:
            self._write(f"{_START}/{path}", change.after.content(path))
        for file in change.tests:
            if file.path in self._hidden:
                self._copy(file, f"hidden/{self._hidden[file.path]}")
        for path, text in self._setup.helpers.items():
            self._write(f"hidden/{self._hidden[path]}", text.encode())
        if self._needs_patch:
            paths = [file.path for file in change.fix]
            patch = change.repository.patch(change.before.commit, change.after.commit, paths, "--binary")
            self._write("reference/fix.patch", patch)
            self._write("reference/solve.sh", _SOLVE.encode())
            return
        for file in change.fix:
            self._copy(file, f"reference/{file.path}")

    def write_task(self, prompt: TaskPrompt, *, excused: str | None = None, with_reference: bool = True) -> None:
        change = self._change
        self._write("prompt.md", prompt.text.encode(errors="replace"))
        reference = {"directory": "reference"}
        if self._needs_patch:
            reference["script"] = "solve.sh"
        text = _comment(f"Mined from commit {change.commit.id}. The agent starts at its parent.")
        text += _dump(
            {
                "task_id": task_id_of(change),
                "description": one_line(change.subject) or "A commit with no message",
                "tags": ["mined", *prompt.tags],
                "initial_prompt_file": "prompt.md",
                "sandbox": self._sandbox(),
                "reference": reference if with_reference else None,
                "success_criteria": [self._criterion()],
            }
        )
        if excused:
            note = _comment(f"Every test that the reference passes is required. {excused}")
            text += textwrap.indent(f'{note}required: ["*"]\n', "    ")
        self._write(TASK_FILE, text.encode(errors="replace"))

    def _sandbox(self) -> dict[str, Any]:
        repository = self._change.repository
        url = repository.url or os.path.relpath(repository.folder, self.path)
        source = {"type": "repo", "url": url, "commit": self._change.before.commit, "mount_point": "."}
        sandbox: dict[str, Any] = {"template_sources": [source]}
        if self._change.given_files:
            sandbox["template_sources"].append({"type": "template_dir", "path": _START})
        if not self._setup.uses_python:
            sandbox["python"] = None
        # Even with nothing to install, `prepare` is what keeps the agent from fetching the answer.
        sandbox["prepare"] = [_command(step) for step in self._setup.prepare or [Step("true")]]
        return sandbox

    def _criterion(self) -> dict[str, Any]:
        criterion: dict[str, Any] = {"type": "tests", "description": "The change's tests pass"}
        criterion["hidden"] = {path: f"$TASK_DIR/hidden/{name}" for path, name in self._hidden.items()}
        if self._setup.command:
            criterion["command"] = self._setup.command
        criterion["timeout"] = self.test_seconds
        return criterion

    def _copy(self, file: ChangedFile, name: str) -> None:
        target = self._write(name, self._change.after.content(file.path))
        if file.mode == EXECUTABLE:
            target.chmod(0o755)

    def _write(self, name: str, content: bytes) -> Path:
        if {"..", ".git"} & set(PurePosixPath(name.lower()).parts):
            raise Unsuitable(f"it has a path that git would not check out: {name}")
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        return target


def _stored_name(path: str) -> str:
    """A path after `$TASK_DIR/` ends at a space, and a `$` in it would start a variable."""
    return re.sub(r"[^\w./-]", lambda char: f"_{ord(char[0]):x}_", path)


def _command(step: Step) -> dict[str, Any]:
    keys: dict[str, Any] = {"command": step.command}
    if step.inputs is not None:
        keys["inputs"] = [glob.escape(path) for path in step.inputs]
    if not step.is_needed:
        keys["fail_on_error"] = False
    return keys


def write_experiment(folder: Path, repository: Repository) -> None:
    """The old commits mostly lack today's instructions, so a variant brings that file to each of them."""
    instructions = _instructions(folder, repository)
    variants: list[dict[str, Any]] = [{"variant_id": "no-instructions", "agent": {"instructions": "none"}}]
    if instructions:
        variants.append({"variant_id": _slug(Path(instructions).name), "agent": {"instructions": instructions}})
    experiment = {
        "experiment_id": f"{_slug(repository.name)}-instructions",
        "description": f"Do the instructions of {one_line(repository.name)} help an agent with its own past changes?",
        "tasks": [TASKS],
        "defaults": {"repeats": 3, "run_limits": {"task_timeout": 2400, "turn_timeout": 1200}},
        "variants": variants,
    }
    text = _dump(experiment)
    if not instructions:
        text += "  # The repository has no AGENTS.md. Write one beside this file, and add this variant:\n"
        text += "  # - {variant_id: agents-md, agent: {instructions: AGENTS.md}}\n"
    (folder / EXPERIMENT).write_text(text, encoding="utf-8")


def _instructions(folder: Path, repository: Repository) -> str | None:
    """A clone's own file is named where it is, so that an edit of it is tested. Otherwise HEAD's is copied."""
    head = Tree(repository, "HEAD")
    for name in INSTRUCTION_FILES:
        if (repository.folder / name).is_file():
            return os.path.relpath(repository.folder / name, folder)
        if name in head.paths:
            # The content of a link is the name of its file.
            content = head.content(head.text(name)) or head.content(name)
            if not (folder / name).exists():
                (folder / name).write_bytes(content)
            return name
    return None
