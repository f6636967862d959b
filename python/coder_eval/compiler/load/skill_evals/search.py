"""Finds the eval files in a skill, a plugin or a repository of them."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Literal

from attrs import Factory, define, frozen

from coder_eval.compiler.load.case_folders import CASE_FILES, is_case_folder
from coder_eval.compiler.load.generated import NEVER_SEARCHED, holds_graded_evals, is_generated
from coder_eval.compiler.load.plugins import is_plugin
from coder_eval.compiler.load.reading import is_yaml, start_of
from coder_eval.harnesses.skills import named_evals_folder

Format = Literal["evals_json", "trigger_set", "plugin_case"]

_HIDDEN_FOLDERS_OF_SKILLS = (
    ".agents",
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".github",
    ".opencode",
    ".pi",
    ".qwen",
)
_TASK_ID = re.compile(rb"""^(\xef\xbb\xbf)?["']?task_id["']?:|\A\W*\{.*task_id""", re.MULTILINE)
_TASK_BODY = re.compile(rb"""\b(success_criteria|initial_prompt|initial_prompt_file)["']?:""")
_LIST_OF_QUERIES = re.compile(rb'\A(\xef\xbb\xbf)?\s*\[\s*\{(?=.*"query"\s*:)(?=.*"should_trigger"\s*:)', re.DOTALL)
_MOST_BYTES_SNIFFED = 1 << 20


@frozen(kw_only=True)
class EvalSource:
    """A file of cases, or the folder of one `claude plugin eval` case. The paths are absolute."""

    format: Format
    path: str
    skill: str | None
    """The folder of the skill that it lies in."""
    plugin: str | None
    """The nearest folder around it that has a plugin's parts, such as `skills`."""
    skills_found: Mapping[str, str]
    """The folder of each skill that the same search found, by the folder's name."""


def find_sources(path: str) -> list[EvalSource]:
    """The evals at or below an absolute path. A folder that holds task files is a suite of tasks, and gives none."""
    search = _Search()
    if os.path.isdir(path):
        search.look_in(path, in_skill=False, in_evals="evals" in PurePath(path).parts[-3:])
    elif path.endswith(".json"):
        search.look_at_json(path, in_evals=True)
    if search.has_tasks:
        return []

    sources = []
    for found, format in search.found.items():
        around = list(_folders_around(found))
        skill = next((folder for folder in around if os.path.isfile(f"{folder}/SKILL.md")), None)
        plugin = next((folder for folder in around if _is_plugin_around(folder, skill)), None)
        sources.append(EvalSource(format=format, path=found, skill=skill, plugin=plugin, skills_found=search.skills))
    return sources


def _folders_around(path: str) -> Iterator[str]:
    """From the nearest outwards, as far as the repository's top."""
    for folder in map(str, PurePath(path).parents):
        yield folder
        if os.path.exists(f"{folder}/.git"):
            return


def _is_plugin_around(folder: str, skill: str | None) -> bool:
    """A skill may have an `agents` folder of its own, and a distant `skills` folder need not hold this skill."""
    if os.path.isdir(f"{folder}/.claude-plugin"):
        return True
    if skill:
        return skill.startswith(f"{folder}/skills/")
    return is_plugin(folder)


@define
class _Search:
    found: dict[str, Format] = Factory(dict)
    skills: dict[str, str] = Factory(dict)
    has_tasks: bool = False
    visited: set[str] = Factory(set)

    def look_in(self, folder: str, *, in_skill: bool, in_evals: bool) -> None:
        if self.has_tasks or folder in self.visited or not os.access(folder, os.R_OK | os.X_OK):
            return
        self.visited.add(folder)
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        names = {entry.name for entry in entries}
        if is_generated(names) or holds_graded_evals(folder, names):
            return
        if "SKILL.md" in names:
            in_skill = True
            self.skills.setdefault(os.path.basename(folder), folder)
        if "task.toml" in names and not in_skill:
            self.has_tasks = True
        for entry in entries:
            if not self.has_tasks and is_yaml(entry.name):
                self.has_tasks = _is_task_file(entry.path)
        has_prompt = not names.isdisjoint(CASE_FILES) and os.path.basename(folder) != "evals"
        if has_prompt and (in_evals or is_case_folder(folder, names)):
            self.found[folder] = "plugin_case"
            return

        evals = named_evals_folder(folder) if ".claude-plugin" in names else None
        if evals and os.path.isdir(evals):
            self.look_in(evals, in_skill=in_skill, in_evals=True)
        for entry in entries:
            if not entry.is_dir():
                self.look_at_json(entry.path, in_evals=in_evals)
            elif _is_searched(entry.name, in_evals and in_skill):
                inner = os.path.realpath(entry) if entry.is_symlink() else entry.path
                self.look_in(inner, in_skill=in_skill, in_evals=in_evals or entry.name == "evals")

    def look_at_json(self, path: str, *, in_evals: bool) -> None:
        if not path.endswith(".json"):
            return
        is_named_evals = path.endswith("/evals.json")
        if (in_evals or is_named_evals) and _LIST_OF_QUERIES.match(start_of(path, _MOST_BYTES_SNIFFED)):
            self.found[path] = "trigger_set"
        elif is_named_evals:
            self.found[path] = "evals_json"


def _is_searched(name: str, in_evals_of_a_skill: bool) -> bool:
    if name.startswith("."):
        return name in _HIDDEN_FOLDERS_OF_SKILLS
    holds_inputs_of_cases = in_evals_of_a_skill and name in ("files", "fixtures")
    return name not in NEVER_SEARCHED and not holds_inputs_of_cases


def _is_task_file(path: str) -> bool:
    text = start_of(path, _MOST_BYTES_SNIFFED)
    return b"task_id" in text and bool(_TASK_ID.search(text) and _TASK_BODY.search(text))
