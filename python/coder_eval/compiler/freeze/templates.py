"""Which files of a template's folder reach the workspace."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from attrs import evolve

from coder_eval._core import IgnoreRules, TreeFilter
from coder_eval.compiler.load.project import Project, within
from coder_eval.compiler.load.tasks import TaskFile
from coder_eval.plan import Input
from coder_eval.sandboxes.workspace.ignore import GENERATED
from coder_eval.spec.base import Mistake
from coder_eval.spec.sandbox import Sandbox, TemplateDir

_SYSTEM_FOLDERS = ("/bin", "/dev", "/etc", "/lib", "/sbin", "/usr")
_KEYS_THAT_NAME_FILES = {"path", "files", "agent_file", "json_schema", "must_change", "must_not_change"}
_BACKSLASH_AS_SEPARATOR = re.compile(r"(?<!\\)\\\w")


def template_rules(sandbox: Sandbox, source: TemplateDir) -> dict[str, Any]:
    """The fields of the template's `Input` that choose its files."""
    mount = posixpath.normpath(source.mount_point)
    if mount == "." or not sandbox.ignore_patterns:
        mount = ""
    return {
        "generated": GENERATED,
        "patterns": sandbox.ignore_patterns,
        "mount": mount,
        "include": source.include_patterns,
        "only": source.only,
    }


def template_filter(**rules: Any) -> TreeFilter:
    return Input(path="", kind="template", digest="", **rules).filter()


def check_pattern(pattern: str) -> None:
    """Raises `Mistake` for a pattern in git's syntax that no path can match."""
    body = pattern.removeprefix("!")
    names = body.removeprefix("/").removesuffix("/").split("/")
    if not body.strip("/ \t"):
        cause, way_out = "it is empty", "remove it"
    elif pattern.startswith("#"):
        cause, way_out = "`#` starts a comment", f"write `\\{pattern}`"
    elif body != body.lstrip() or "\n" in body:
        cause, way_out = "it starts with a space or has several lines", "write each pattern as an item of its own"
    elif {"", ".", ".."} & set(names):
        cause, way_out = "no name in a path is empty, `.` or `..`", "write it like `data/answers.txt`"
    elif _BACKSLASH_AS_SEPARATOR.search(body):
        cause, way_out = "`\\` does not separate folders", "write `/`"
    elif error := IgnoreRules.pattern_error(pattern):
        cause, way_out = error.replace(";", ","), "write it as a line of a `.gitignore`"
    else:
        return
    raise Mistake("invalid-pattern", f"`{pattern}` can never match: {cause}", way_out)


def check_links(folder: str, kept: TreeFilter, way_out: str | None = None) -> None:
    """Raises `Mistake` for a link that works in a template or a reference, and would lead nowhere in a workspace."""
    for link in kept.links(folder):
        real_folder = os.path.realpath(folder)
        target = os.readlink(f"{folder}/{link}")
        if any(within(target, system) for system in _SYSTEM_FOLDERS) or not os.path.exists(f"{folder}/{link}"):
            continue
        as_written = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
        real = os.path.realpath(f"{folder}/{link}")
        if posixpath.isabs(as_written) or within(as_written, "..") or not within(real, real_folder):
            way_out = way_out or "put a copy in its place, or make its target a template with a `mount_point`"
            raise Mistake("broken-link", f"`{link}` is a link to `{target}`, which is not copied with it", way_out)
        if real != real_folder and not kept.keeps(os.path.relpath(real, real_folder), folder):
            way_out = way_out or "name its target in `include_patterns`, or the link in `sandbox.ignore_patterns`"
            raise Mistake("broken-link", f"`{link}` is a link to `{target}`, which is ignored", way_out)


class NamedFiles:
    """The ignored files that criteria name. Tasks share templates, so each file is looked up once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._is_rescuable = cache(_is_rescuable)

    def added_to(self, file: TaskFile) -> TaskFile:
        """The task, with the ignored files that its criteria name added to its templates' `include_patterns`.

        The values have not been validated yet. Whatever is wrong with them is left for that step to report.
        """
        sandbox = file.values.get("sandbox")
        if not isinstance(sandbox, dict) or not isinstance(sandbox.get("template_sources"), list):
            return file
        paths: set[str] = set()
        _add_named_paths([file.values.get("success_criteria"), file.values.get("steps")], paths)
        named = sorted(paths)
        sources = []
        for source in sandbox["template_sources"]:
            try:
                rescued = list(self._ignored_among(named, source, sandbox.get("ignore_patterns") or []))
                if rescued:
                    source = source | {"include_patterns": [*source.get("include_patterns", ()), *rescued]}
            except (AttributeError, KeyError, TypeError, ValueError):
                pass
            sources.append(source)
        if sources == sandbox["template_sources"]:
            return file
        return evolve(file, values=file.values | {"sandbox": sandbox | {"template_sources": sources}})

    def _ignored_among(self, named: list[str], source: dict[str, Any], patterns: list[str]) -> Iterator[str]:
        folder = self._project.absolute(source["path"])
        mount = posixpath.normpath(source.get("mount_point", "."))
        for path in named:
            inside = path if mount == "." else path.removeprefix(f"{mount}/")
            is_mounted = mount == "." or inside != path
            if is_mounted and self._is_rescuable(inside, folder, tuple(patterns), mount):
                yield glob.escape(inside)


def _add_named_paths(value: Any, paths: set[str], names_files: bool = False) -> None:
    """`names_files` says whether the nearest key above `value` is one that does."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key in _KEYS_THAT_NAME_FILES:
                _add_named_paths(item, paths, names_files=True)
            elif key != "setup" and isinstance(item, (list, dict)):
                _add_named_paths(item, paths)
    elif isinstance(value, list):
        for item in value:
            _add_named_paths(item, paths, names_files)
    elif names_files and isinstance(value, str):
        paths.add(posixpath.normpath(value))


def _is_rescuable(path: str, folder: str, patterns: tuple[str, ...], mount: str) -> bool:
    if path.startswith(("/", "../")) or not os.path.lexists(f"{folder}/{path}"):
        return False
    kept = template_filter(generated=GENERATED, patterns=patterns, mount="" if mount == "." else mount)
    return kept.is_rescuable(path, folder)
