"""Makes a task's plugins ready for a harness, once a run."""

import re
import tempfile
import threading
from functools import cache
from pathlib import Path

import orjson
from attrs import evolve, frozen

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.errors import Fault
from coder_eval.harnesses.base import Agent, Feature, Skill
from coder_eval.harnesses.skills import MANIFEST, is_single_skill, read_manifest, read_skill, read_skills

_staging_lock = threading.Lock()


@frozen(kw_only=True)
class StagedPlugins:
    folders: tuple[Path, ...] = ()
    names: tuple[str, ...] = ()
    skills: tuple[Skill, ...] = ()
    skills_folder: Path | None = None
    """One folder with the skills of all the plugins, for a harness that does not load whole plugins."""
    skill_folders: tuple[Path, ...] = ()
    """The folders in which those skills really are."""

    @property
    def readable(self) -> tuple[Path, ...]:
        # A hook may import its plugin as a package, for which Python lists the parent. That holds nothing else.
        parents = tuple(folder.parent for folder in self.folders)
        if self.skills_folder and self.skills_folder.parent not in self.folders:
            return (*parents, self.skills_folder)
        return parents


def stage_plugins(agent: Agent, scratch: Path, snapshot: Path | None, *, copy_skills: bool) -> StagedPlugins:
    """Does file I/O. Each plugin is alone in a folder of the run's snapshot, without its evals or solutions.

    `copy_skills` gathers the skills of several plugins as copies, as recordings of format version 1 expect.
    """
    folders = tuple(Path(plugin.path) for plugin in agent.plugins or ())
    loads_whole_plugins = Feature.PLUGINS in agent.contract.features
    with _staging_lock:
        staged = _stage_once(folders, scratch, snapshot, loads_whole_plugins, copy_skills)
    if agent.permits("Skill"):
        for skill in staged.skills:
            remedy = agent.skips(skill)
            if remedy:
                raise Fault("agent_config_error", f"the harness would not load skill `{skill.folder}`; {remedy}")
    return staged


@cache
def _stage_once(
    given: tuple[Path, ...], scratch: Path, snapshot: Path | None, loads_whole_plugins: bool, copy_skills: bool
) -> StagedPlugins:
    names = []
    skills: list[Skill] = []
    folders = []
    for folder in given:
        if is_single_skill(folder):
            folder, own_skills = _as_plugin(folder, scratch, snapshot)
        else:
            own_skills = read_skills(folder)
        folders.append(folder)
        names.append(read_manifest(folder).get("name", folder.name))
        skills += own_skills
    skills_folder = None
    skill_folders: tuple[Path, ...] = ()
    # A harness that loads whole plugins keeps their skills apart, so two of its skills may share a name.
    if skills and not loads_whole_plugins:
        skills_folder = _gather_skills(skills, scratch, copy_skills)
        skill_folders = (skills_folder,) if copy_skills else _parents_of(skills)
    return StagedPlugins(
        folders=tuple(folders),
        names=tuple(names),
        skills=tuple(skills),
        skills_folder=skills_folder,
        skill_folders=skill_folders,
    )


def _as_plugin(skill: Path, scratch: Path, snapshot: Path | None) -> tuple[Path, list[Skill]]:
    """Makes a plugin of a single skill and the files that it links to. Gives the plugin's folder, and its skills."""
    declared = read_skill(skill / "SKILL.md", skill).name
    name = re.sub(r"[^\w-]+", "-", declared).strip("-") or "skill"
    plugin = Path(tempfile.mkdtemp(dir=scratch, prefix="plugins-"), name)
    source = skill
    if snapshot and skill.is_relative_to(snapshot):
        # Each input is two levels down in the snapshot, and a skill with links lies deeper in its own.
        source = snapshot.joinpath(*skill.relative_to(snapshot).parts[:2])
    target = plugin / "skills" / name if source == skill else plugin
    target.parent.mkdir(parents=True, exist_ok=True)
    copy_tree(str(source), str(target), TreeFilter())

    skills = [evolve(found, plugin=name) for found in read_skills(target / skill.relative_to(source))]
    manifest: dict[str, object] = {"name": name}
    elsewhere = [found.file.parent for found in skills if found.file.parent.parent != plugin / "skills"]
    if elsewhere:
        manifest["skills"] = [f"./{folder.relative_to(plugin)}" for folder in elsewhere]
    (plugin / MANIFEST).parent.mkdir(exist_ok=True)
    (plugin / MANIFEST).write_bytes(orjson.dumps(manifest))
    return plugin, skills


def _parents_of(skills: list[Skill]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(skill.file.parent.parent for skill in skills))


def _gather_skills(skills: list[Skill], scratch: Path, copy_skills: bool) -> Path:
    """One folder that holds all the skills. They are links, so that a skill's `../..` is still its plugin."""
    parents = _parents_of(skills)
    if len(parents) == 1 and parents[0].name == "skills":
        return parents[0]

    gathered = Path(tempfile.mkdtemp(dir=scratch, prefix="plugins-"), "skills")
    gathered.mkdir()
    for skill in skills:
        entry = gathered / skill.folder
        if entry.exists():
            raise Fault("agent_config_error", f"two plugins have a skill `{skill.folder}`; rename one")
        source = skill.file.parent.resolve()
        if copy_skills:
            copy_tree(str(source), str(entry), TreeFilter())
        else:
            entry.symlink_to(source)
    return gathered
