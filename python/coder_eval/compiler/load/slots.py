"""The keys that hold paths. Each layer's paths start at its own file, so they are anchored before the merge."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from coder_eval.compiler.load.plugins import is_plugin
from coder_eval.compiler.load.project import Project, within

PLUGIN = "agent.plugins.*.path"
_GIT_URL = "sandbox.template_sources.*.url"
GRANTS = ("sandbox.readable.*", "sandbox.writable.*", "sandbox.grading.readable.*", "sandbox.grading.writable.*")
PATHS = (
    PLUGIN,
    "agent.system_prompt_file",
    "agent.claude_settings",
    "sandbox.template_sources.*.path",
    _GIT_URL,
    *GRANTS,
    "sandbox.docker.dockerfile_path",
    "sandbox.docker.setup.*.files",
    "reference.directory",
    "reference.file",
)


def slot_tree(slots: Iterable[str]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for slot in slots:
        *parents, last = slot.split(".")
        branch = tree
        for key in parents:
            branch = branch.setdefault(key, {})
        branch[last] = slot
    return tree


_TREE = slot_tree(PATHS)


def map_paths(value: Any, change: Callable[[str, str], str], slots: Any = _TREE) -> Any:
    """A copy of a layer's values with each path replaced by `change(slot, path)`."""
    if isinstance(slots, str):
        return change(slots, value) if isinstance(value, str) else value
    if isinstance(value, dict):
        return value | {key: map_paths(value[key], change, slots[key]) for key in slots if key in value}
    if isinstance(value, list) and "*" in slots:
        return [map_paths(item, change, slots["*"]) for item in value]
    return value


def anchored(values: dict[str, Any], folder: str, project: Project) -> dict[str, Any]:
    """A path that cannot be anchored stays as it is: it is an error only if it survives the merge."""

    def anchor(slot: str, text: str) -> str:
        with suppress(ValueError):
            if slot == PLUGIN:
                return _plugin(text, folder, project)
            return text if slot == _GIT_URL and ":" in text else project.anchor(text, folder)
        return text

    result: dict[str, Any] = map_paths(values, anchor)
    for name in ("agent", "sandbox"):
        block = result.get(name)
        if isinstance(block, dict) and "additional_ignore_patterns" in block and "ignore_patterns" not in block:
            result[name] = dict(block)
            result[name]["ignore_patterns"] = result[name].pop("additional_ignore_patterns")
    return result


def _plugin(text: str, folder: str, project: Project) -> str:
    """Plugin paths are often written from the project's top, so the folders above the file are tried too."""
    above = [parent for parent in map(str, PurePath(folder).parents) if within(parent, project.root)]
    candidates = [project.anchor(text, start) for start in (folder, *above)]
    return next((path for path in candidates if is_plugin(project.absolute(path))), candidates[0])
