"""Reads a plugin's manifest and skills, for the compiler's checks and for a trial alike."""

import re
from pathlib import Path
from typing import Any

import orjson

from coder_eval._core import parse_yaml
from coder_eval.harnesses.base import Skill

MANIFEST = ".claude-plugin/plugin.json"

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n---", re.DOTALL)
_KEY_AND_VALUE = re.compile(r"""^([\w-]+):[ \t]*["']?(.*?)["']?[ \t]*$""", re.MULTILINE)


def read_text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


def read_manifest(plugin: Path) -> dict[str, Any]:
    """Empty if there is none. Raises `ValueError` if it is malformed."""
    if not (plugin / MANIFEST).exists():
        return {}
    manifest = orjson.loads(read_text(plugin / MANIFEST))
    if not isinstance(manifest, dict) or not isinstance(manifest.get("name"), str):
        raise ValueError("it has no `name`")
    return manifest


def paths_in(manifest: dict[str, Any], key: str) -> list[str]:
    value = manifest.get(key)
    return [path for path in (value if isinstance(value, list) else [value]) if isinstance(path, str)]


def read_skills(plugin: Path) -> list[Skill]:
    """In `skills/`, and wherever else in the plugin its manifest says."""
    homes = [plugin / home for home in ("skills", *paths_in(read_manifest(plugin), "skills"))]
    files = {file for home in homes for pattern in ("SKILL.md", "*/SKILL.md") for file in home.glob(pattern)}
    return [_skill(file) for file in sorted(files) if file.resolve().is_relative_to(plugin.resolve())]


def _skill(file: Path) -> Skill:
    found = _FRONT_MATTER.match(read_text(file))
    text = found[1] if found else ""
    try:
        keys = parse_yaml(text)
    except ValueError:
        keys = None
    if isinstance(keys, dict):
        return Skill(file=file, front_matter=keys, is_yaml=True)
    return Skill(file=file, front_matter=dict(_KEY_AND_VALUE.findall(text)), is_yaml=False)
