"""Makes a task's plugins ready for a harness, once a run."""

import tempfile
import threading
from functools import cache
from pathlib import Path

from attrs import frozen

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.errors import Fault
from coder_eval.harnesses.base import Agent, Feature, Skill
from coder_eval.harnesses.skills import read_manifest, read_skills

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
    skills = tuple(skill for plugin in plugins for skill in read_skills(plugin))
    folders = [skill.file.parent for skill in skills]
    return Staged(
        plugins=plugins,
        plugin_names=tuple(read_manifest(plugin).get("name", plugin.name) for plugin in plugins),
        skills=skills,
        skills_folder=_one_folder(folders, scratch) if skills and not loads_whole else None,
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
