"""Makes a task's plugins ready for a harness, once a run."""

import re
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import Any

import orjson
from attrs import Factory, frozen

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.errors import Fault

_FRONT_MATTER_LINE = re.compile(r"^([\w-]+):[ \t]*[\"']?([^\"'\s]+)", re.MULTILINE)
_staging = threading.Lock()


@frozen(kw_only=True)
class Staged:
    plugins: tuple[Path, ...] = ()
    plugin_names: tuple[str, ...] = ()
    skills: Path | None = None
    skill_names: dict[str, str] = Factory(dict)
    """Each skill's folder, and the name that its front matter gives. Harnesses go by one or the other."""

    @property
    def readable(self) -> tuple[Path, ...]:
        return (*self.plugins, self.skills) if self.skills and self.skills.parent not in self.plugins else self.plugins


def stage(plugins: tuple[Path, ...], scratch: Path) -> Staged:
    """`plugins` are in the run's snapshot, which holds only what a harness loads. Blocks while another thread works."""
    with _staging:
        return _stage(plugins, scratch)


@cache
def _stage(plugins: tuple[Path, ...], scratch: Path) -> Staged:
    files = [file for plugin in plugins for file in _skill_files(plugin)]
    return Staged(
        plugins=plugins,
        plugin_names=tuple(_manifest(plugin).get("name", plugin.name) for plugin in plugins),
        skills=_one_folder([file.parent for file in files], scratch) if files else None,
        skill_names={file.parent.name: name for file in files if (name := _listed_name(file))},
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


def _listed_name(file: Path) -> str | None:
    """The name in its front matter. None for a skill that Claude Code loads and yet leaves out of its list."""
    front_matter = file.read_text(encoding="utf-8-sig", errors="replace").partition("\n---")[0]
    keys = dict(_FRONT_MATTER_LINE.findall(front_matter))
    return None if keys.get("user-invocable") == "false" else keys.get("name", file.parent.name)
