"""What a plugin's folder offers, and which parts of it a harness loads."""

import os
import re
from pathlib import Path
from typing import Any

import orjson
from attrs import frozen

from coder_eval.compiler.diagnostics.places import shown
from coder_eval.spec.base import Mistake

_MANIFEST = ".claude-plugin/plugin.json"
_BEYOND_SKILLS = ("commands", "agents", "hooks", ".mcp.json")
PARTS = (".claude-plugin", "skills", "scripts", *_BEYOND_SKILLS)
_PATH_KEYS = ("skills", "commands", "agents", "hooks", "mcpServers", "outputStyles", "lspServers")
_OWN_FILE = re.compile(r"CLAUDE_PLUGIN_ROOT\}?\\?\"?/([\w.@-][\w./@-]*)")
_SKILL_NAME = re.compile(r"\A---\n(?:.*\n)*?name:[ \t]*[\"']?([\w.:-]+)")


@frozen
class Offer:
    parts: tuple[str, ...]
    """Relative paths. The rest of the folder is often a whole repository, with the tasks inside it."""
    skills: frozenset[str]
    beyond_skills: tuple[str, ...]


def is_plugin(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{part}") for part in (".claude-plugin", "skills", *_BEYOND_SKILLS))


def inspect_plugin(path: str) -> Offer:
    folder = Path(path)
    if not is_plugin(path) and (folder.is_file() or any(folder.glob("SKILL.md")) or any(folder.glob("*/SKILL.md"))):
        above = next((at.parent for at in (folder, *folder.parents[:2]) if at.name == "skills"), None)
        way_out = "name the folder that holds `skills/<name>/SKILL.md`"
        way_out += f", which here is `{shown(str(above))}`" if above else ", moving the skill there if need be"
        raise Mistake("invalid-plugin", f"`{shown(path)}` is not a plugin", way_out)
    declared = _declared(folder)
    homes = [folder / "skills", *(folder / home for home in declared.get("skills", ()))]
    skills = {file: _read(file) for home in homes for glob in ("SKILL.md", "*/SKILL.md") for file in home.glob(glob)}
    settings = (folder / name for name in (_MANIFEST, ".mcp.json", "hooks/hooks.json"))
    texts = [*skills.values(), *(_read(file) for file in settings if file.is_file())]
    named = [own for text in texts for own in _OWN_FILE.findall(text)] + [p for ps in declared.values() for p in ps]
    parts = {os.path.normpath(part) for part in (*PARTS, *named)}
    parts = {part for part in parts if part.split("/")[0] not in (".", "..", "")}
    names = {file.parent.name for file in skills} | {m[1] for text in skills.values() if (m := _SKILL_NAME.match(text))}
    return Offer(
        tuple(sorted(_with_link_targets(folder.resolve(), parts))),
        frozenset(names),
        tuple(part for part in _BEYOND_SKILLS if (folder / part).exists()),
    )


def _with_link_targets(folder: Path, parts: set[str]) -> set[str]:
    """A trial gets a copy of the parts, in which each link must still lead somewhere."""
    pending = [folder / part for part in parts]
    while pending:
        if (path := pending.pop()).is_symlink():
            target = Path(os.path.normpath(path.parent / path.readlink()))
            if path.readlink().is_absolute() or folder not in target.parents:
                way_out = "replace it with a copy, or with a relative link to a part of the plugin"
                raise Mistake("invalid-plugin", f"the link `{shown(str(path))}` leads out of the plugin", way_out)
            if (part := str(target.relative_to(folder))) not in parts:
                parts.add(part)
                pending.append(target)
        elif path.is_dir() and path.name not in (".venv", ".git"):
            pending += path.iterdir()
    return parts


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


def _declared(folder: Path) -> dict[str, list[str]]:
    """The paths that the manifest names, by its key."""
    file = folder / _MANIFEST
    if not file.exists():
        return {}
    try:
        manifest: Any = orjson.loads(_read(file))
        if not isinstance(manifest, dict) or not isinstance(manifest.get("name"), str):
            raise ValueError("it has no `name`")
    except ValueError as error:
        way_out = 'write a JSON object such as `{"name": "my-plugin"}`, or delete the file'
        raise Mistake("invalid-plugin", f"`{shown(str(file))}` is malformed: {error}", way_out) from None
    listed = {key: value if isinstance(value := manifest.get(key), list) else [value] for key in _PATH_KEYS}
    return {key: [path for path in paths if isinstance(path, str)] for key, paths in listed.items()}
