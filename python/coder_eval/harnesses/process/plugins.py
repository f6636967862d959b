"""Makes a task's plugins ready for a harness, once a run."""

import re
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import Any

import orjson
from attrs import frozen

from coder_eval._core import TreeFilter, copy_tree, parse_yaml
from coder_eval.errors import Fault
from coder_eval.harnesses.base import Agent, Feature, Skill

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n---", re.DOTALL)
_KEY_AND_VALUE = re.compile(r"""^([\w-]+):[ \t]*["']?(.*?)["']?[ \t]*$""", re.MULTILINE)
_staging = threading.Lock()


@frozen(kw_only=True)
class Staged:
    plugins: tuple[Path, ...] = ()
    plugin_names: tuple[str, ...] = ()
    skills: tuple[Skill, ...] = ()
    skills_folder: Path | None = None

    @property
    def readable(self) -> tuple[Path, ...]:
        folder = self.skills_folder
        return (*self.plugins, folder) if folder and folder.parent not in self.plugins else self.plugins


def stage(agent: Agent, scratch: Path) -> Staged:
    """Its plugins are in the run's snapshot, which holds only what a harness loads. Blocks while a thread works."""
    plugins = tuple(Path(plugin.path) for plugin in agent.plugins or ())
    with _staging:
        # A harness that loads whole plugins keeps their skills apart, so two of those may share a name.
        staged = _stage(plugins, scratch, loads_whole=Feature.PLUGINS in agent.contract.features)
    for skill in staged.skills:
        if agent.permits("Skill") and (need := agent.skips(skill)):
            raise Fault("agent_config_error", f"the harness would not load skill `{skill.folder}`; {need}")
    return staged


@cache
def _stage(plugins: tuple[Path, ...], scratch: Path, loads_whole: bool) -> Staged:
    files = [file for plugin in plugins for file in _skill_files(plugin)]
    return Staged(
        plugins=plugins,
        plugin_names=tuple(_manifest(plugin).get("name", plugin.name) for plugin in plugins),
        skills=tuple(map(_read_skill, files)),
        skills_folder=_one_folder([file.parent for file in files], scratch) if files and not loads_whole else None,
    )


def _one_folder(skills: list[Path], scratch: Path) -> Path:
    if len({skill.parent for skill in skills}) == 1 and skills[0].parent.name == "skills":
        return skills[0].parent
    folder = Path(tempfile.mkdtemp(dir=scratch, prefix="plugins-"), "skills")
    folder.mkdir()
    for skill in skills:
        if (folder / skill.name).exists():
            raise Fault("agent_config_error", f"two plugins have a skill `{skill.name}`; rename one")
        copy_tree(str(skill.resolve()), str(folder / skill.name), TreeFilter())
    return folder


def _manifest(plugin: Path) -> dict[str, Any]:
    file = plugin / ".claude-plugin/plugin.json"
    return dict(orjson.loads(file.read_text(encoding="utf-8-sig"))) if file.is_file() else {}


def _skill_files(plugin: Path) -> list[Path]:
    """In `skills/`, and wherever else in the plugin its manifest says."""
    declared = _manifest(plugin).get("skills") or []
    homes = [plugin / home for home in ("skills", *([declared] if isinstance(declared, str) else declared))]
    files = {file for home in homes for pattern in ("SKILL.md", "*/SKILL.md") for file in home.glob(pattern)}
    return sorted(file for file in files if file.resolve().is_relative_to(plugin.resolve()))


def _read_skill(file: Path) -> Skill:
    found = _FRONT_MATTER.match(file.read_text(encoding="utf-8-sig", errors="replace"))
    text = found[1] if found else ""
    try:
        keys = parse_yaml(text)
    except ValueError:
        keys = None
    if isinstance(keys, dict):
        return Skill(folder=file.parent.name, front_matter=keys, is_yaml=True)
    return Skill(folder=file.parent.name, front_matter=dict(_KEY_AND_VALUE.findall(text)), is_yaml=False)
