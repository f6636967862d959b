"""Makes a task's plugins ready for a harness, once a run, and checks that it loaded them."""

import re
import tempfile
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import orjson
from attrs import Factory, frozen

from coder_eval._core import TreeFilter, copy_tree
from coder_eval.errors import Fault

_DECLARED_NAME = re.compile(r"---[ \t]*\n(?:(?!---).*\n)*?name:[ \t]*[\"']?([^\"'\n]*)")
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
        merged = self.skills and self.skills.parent not in self.plugins
        return (*self.plugins, self.skills) if self.skills and merged else self.plugins

    def missing(self, skills: Sequence[str] | None, plugins: Sequence[str] | None) -> list[str]:
        """What was declared and not loaded, as far as the harness said what it loaded."""
        absent = [f"plugin `{name}`" for name in self.plugin_names if plugins is not None and name not in plugins]
        offered = {name.rpartition(":")[2] for name in skills or ()}
        for folder, name in self.skill_names.items():
            if skills is not None and not offered & {folder, name}:
                absent.append(f"skill `{folder}`")
        return absent


def stage(plugins: tuple[Path, ...], scratch: Path) -> Staged:
    """`plugins` are in the run's snapshot, which holds only what a harness loads. Blocks while another thread works."""
    with _staging:
        return _stage(plugins, scratch)


@cache
def _stage(plugins: tuple[Path, ...], scratch: Path) -> Staged:
    files = [file for plugin in plugins for file in sorted(plugin.glob("skills/*/SKILL.md"))]
    return Staged(
        plugins=plugins,
        plugin_names=tuple(map(_plugin_name, plugins)),
        skills=_one_folder([file.parent for file in files], scratch) if files else None,
        skill_names={file.parent.name: _skill_name(file) for file in files},
    )


def _one_folder(skills: list[Path], scratch: Path) -> Path:
    if len({skill.parent for skill in skills}) == 1:
        return skills[0].parent
    folder = Path(tempfile.mkdtemp(dir=scratch, prefix="plugins-"), "skills")
    folder.mkdir()
    for skill in skills:
        if (folder / skill.name).exists():
            raise Fault("agent_config_error", f"two plugins have a skill `{skill.name}`; rename one")
        copy_tree(str(skill.resolve()), str(folder / skill.name), TreeFilter())
    return folder


def _plugin_name(plugin: Path) -> str:
    manifest = plugin / ".claude-plugin/plugin.json"
    declared = orjson.loads(manifest.read_text(encoding="utf-8-sig")) if manifest.is_file() else {}
    return str(declared.get("name", plugin.name))


def _skill_name(file: Path) -> str:
    declared = _DECLARED_NAME.match(file.read_text(encoding="utf-8-sig", errors="replace"))
    return declared[1].strip() if declared else file.parent.name
