"""What a plugin's folder offers, and which parts of it a harness loads."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from attrs import frozen

from coder_eval.compiler.diagnostics.places import display_path
from coder_eval.harnesses.base import Skill
from coder_eval.harnesses.skills import (
    MANIFEST,
    PLUGIN_SETTINGS,
    is_single_skill,
    paths_in,
    read_manifest,
    read_skills,
    read_text,
)
from coder_eval.spec.base import Mistake

_BEYOND_SKILLS = ("commands", "agents", "hooks", ".mcp.json")
_MARKS_OF_A_PLUGIN = (".claude-plugin", "skills", *_BEYOND_SKILLS)
PARTS = (*_MARKS_OF_A_PLUGIN, "scripts")
"""The parts that are loaded from any plugin, whether or not it names them."""
_NOT_READ_BY_A_SKILL = ("evals", "runs", "node_modules", ".git", ".venv")
_MANIFEST_PATH_KEYS = ("skills", "commands", "agents", "hooks", "mcpServers", "outputStyles", "lspServers")
# A skill is prose, which also names the plugin's root without a `$`.
_PATH_FROM_PLUGIN_ROOT = re.compile(r"CLAUDE_PLUGIN_ROOT\}?\\?\"?/([\w.@-][\w./@-]*)")
_PATH_FROM_SKILL = re.compile(r"(?<![\w./])(?:\.\./)+[\w@-][\w./@-]*[\w-]")


@frozen
class PluginContents:
    parts: tuple[str, ...]
    """The relative paths that are surely the plugin's own. The rest is often a whole repository, with tasks inside."""
    skills: tuple[Skill, ...]
    beyond_skills: tuple[str, ...]
    """The parts that only a harness which loads whole plugins can use."""
    linked: tuple[str, ...] | None = None
    """For a single skill, the real paths outside its folder that it needs. It is None for any other plugin."""

    @cached_property
    def skill_names(self) -> set[str]:
        """A skill answers to its folder's name and to the name in its front matter."""
        names = set()
        for skill in self.skills:
            names.add(skill.folder)
            declared = skill.front_matter.get("name")
            if declared:
                names.add(str(declared))
        return names


def is_plugin(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{mark}") for mark in (*_MARKS_OF_A_PLUGIN, "SKILL.md"))


def inspect_plugin(path: str) -> PluginContents:
    """Raises `Mistake` if the plugin is malformed."""
    folder = Path(path)
    if is_single_skill(folder):
        return _inspect_single_skill(folder.resolve())
    if not is_plugin(path):
        _refuse_bare_skills(folder)
    manifest = _checked_manifest(folder)
    skills = read_skills(folder)
    parts = _named_parts(folder, manifest, skills)
    parts = _with_link_targets(folder.resolve(), parts)
    beyond_skills = [part for part in _BEYOND_SKILLS if (folder / part).exists()]
    return PluginContents(
        parts=tuple(sorted(parts)),
        skills=tuple(skills),
        beyond_skills=tuple(beyond_skills),
    )


def _inspect_single_skill(folder: Path) -> PluginContents:
    top = _collection_around(folder)
    plugin = next((parent for parent in folder.parents if parent.name == "skills"), folder / "skills").parent
    named = {str(folder)}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_READ_BY_A_SKILL]
        for name in files:
            if name.endswith(".md") and os.path.isfile(f"{parent}/{name}"):
                named.update(_paths_named_in(Path(parent, name), plugin))

    parts = set()
    for path in map(Path, named):
        if path == folder or (path.is_relative_to(top) and not folder.is_relative_to(path) and os.path.exists(path)):
            parts.add(str(path.relative_to(top)))
    paths = [top / part for part in sorted(_with_link_targets(top, parts))]
    return PluginContents(
        parts=("SKILL.md", "assets", "references", "scripts"),
        skills=tuple(read_skills(folder)),
        beyond_skills=(),
        linked=tuple(str(path) for path in paths if not path.is_relative_to(folder)),
    )


def _collection_around(skill: Path) -> Path:
    """The folder that a single skill's links must stay inside."""
    for folder in (skill, *skill.parents):
        if os.path.exists(f"{folder}/.git") or os.path.exists(f"{folder}/{MANIFEST}"):
            return folder
    if skill.parent.name == "skills":
        return skill.parent.parent
    return skill.parent


def _paths_named_in(file: Path, plugin: Path) -> Iterator[str]:
    text = read_text(file)
    if "../" in text:
        for link in _PATH_FROM_SKILL.findall(text):
            yield os.path.normpath(file.parent / link)
    for link in _PATH_FROM_PLUGIN_ROOT.findall(text):
        yield os.path.normpath(plugin / link.rstrip("."))


def _refuse_bare_skills(path: Path) -> None:
    """People often name a SKILL.md, or the `skills` folder, in place of the folder around it."""
    if not path.is_file() and not any(path.glob("*/SKILL.md")):
        return
    advice = "moving the skill there if need be"
    for folder in (path, *path.parents[:2]):
        if folder.name == "skills":
            advice = f"which here is `{display_path(str(folder.parent))}`"
            break
    way_out = f"name a skill's folder, or the folder that holds `skills/<name>/SKILL.md`, {advice}"
    raise Mistake("invalid-plugin", f"`{display_path(str(path))}` is not a plugin", way_out)


def _checked_manifest(folder: Path) -> Any:
    try:
        return read_manifest(folder)
    except ValueError as error:
        file = display_path(f"{folder}/{MANIFEST}")
        way_out = 'write a JSON object such as `{"name": "my-plugin"}`, or delete the file'
        raise Mistake("invalid-plugin", f"`{file}` is malformed: {error}", way_out) from None


def _named_parts(folder: Path, manifest: Any, skills: Sequence[Skill]) -> set[str]:
    """The usual parts, and those that the manifest, the settings or a skill names."""
    files = [skill.file for skill in skills]
    for name in PLUGIN_SETTINGS:
        if (folder / name).is_file():
            files.append(folder / name)

    named: list[str] = list(PARTS)
    for file in files:
        named += _PATH_FROM_PLUGIN_ROOT.findall(read_text(file))
    for skill in skills:
        for link in _PATH_FROM_SKILL.findall(read_text(skill.file)):
            named.append(os.path.relpath(skill.file.parent / link, folder))
    for key in _MANIFEST_PATH_KEYS:
        named += paths_in(manifest, key)

    parts = set()
    for text in named:
        part = os.path.normpath(text)
        is_inside = part.split("/")[0] not in (".", "..", "")
        if is_inside:
            parts.add(part)
    return parts


def _with_link_targets(folder: Path, named: set[str]) -> set[str]:
    """A trial gets a copy of the parts, in which each link must still lead somewhere."""
    parts = set(named)
    pending = [folder / part for part in parts]
    while pending:
        path = pending.pop()
        if path.is_symlink():
            target = _link_target(path, folder)
            part = str(target.relative_to(folder))
            if part not in parts:
                parts.add(part)
                pending.append(target)
        elif path.is_dir() and path.name not in (".venv", ".git"):
            pending += path.iterdir()
    return parts


def _link_target(link: Path, plugin: Path) -> Path:
    written = link.readlink()
    target = Path(os.path.normpath(link.parent / written))
    if written.is_absolute() or plugin not in target.parents:
        cause = f"the link `{display_path(str(link))}` leads out of the plugin"
        way_out = "replace it with a copy, or with a relative link to a part of the plugin"
        raise Mistake("invalid-plugin", cause, way_out)
    return target
