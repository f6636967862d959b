"""The keys that hold paths. Each layer's paths start at its own file, so they are anchored before the merge.

A key is written in dotted form, with `*` for each item of a list.
"""

from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

from coder_eval.compiler.load.plugins import is_plugin
from coder_eval.compiler.load.project import Project, within

PLUGIN = "agent.plugins.*.path"
FILES_WITH_FOLDER = ("sandbox.docker.dockerfile_path", "sandbox.docker.compose_file")
"""Each of these names a file, and brings that file's whole folder."""
_INSTRUCTIONS = "agent.instructions"
INSTRUCTION_WORDS = ("repository", "none")
"""The values of `agent.instructions` that are not paths."""
_GIT_URL = "sandbox.template_sources.*.url"
GRANTS = (
    "sandbox.readable.*",
    "sandbox.writable.*",
    "sandbox.grading.readable.*",
    "sandbox.grading.writable.*",
)
INPUTS = (
    PLUGIN,
    "agent.system_prompt_file",
    _INSTRUCTIONS,
    "agent.claude_settings",
    "sandbox.template_sources.*.path",
    _GIT_URL,
    *FILES_WITH_FOLDER,
    "sandbox.docker.setup.*.files",
    "reference.directory",
    "reference.file",
)


def key_tree(keys: Iterable[str]) -> dict[str, Any]:
    """The keys as nested mappings, in which each leaf is its key's whole name."""
    tree: dict[str, Any] = {}
    for key in keys:
        *parents, last = key.split(".")
        branch = tree
        for name in parents:
            branch = branch.setdefault(name, {})
        branch[last] = key
    return tree


_ALL_KEYS = key_tree((*INPUTS, *GRANTS))


def map_paths(value: Any, change: Callable[[str, str], str], tree: Any = _ALL_KEYS) -> Any:
    """A copy of a layer's values with each path replaced by `change(key, path)`."""
    if isinstance(tree, str):
        is_word = tree == _INSTRUCTIONS and value in INSTRUCTION_WORDS
        if isinstance(value, str) and not is_word:
            return change(tree, value)
        return value
    if isinstance(value, dict):
        changed = value.copy()
        for name in tree:
            if name in value:
                changed[name] = map_paths(value[name], change, tree[name])
        return changed
    if isinstance(value, list) and "*" in tree:
        return [map_paths(item, change, tree["*"]) for item in value]
    return value


def paths_in(values: Any, tree: Any) -> set[tuple[str, str]]:
    """Each path that a layer's values have at these keys, after its key."""
    found = set()

    def note(key: str, text: str) -> str:
        found.add((key, text))
        return text

    map_paths(values, note, tree)
    return found


def anchored(values: dict[str, Any], folder: str, project: Project) -> dict[str, Any]:
    """A layer's values, with the paths that were written in `folder` in the plan's form."""

    def anchor(key: str, text: str) -> str:
        if key == _GIT_URL and ":" in text:
            return text
        try:
            if key == PLUGIN:
                return _anchor_plugin(text, folder, project)
            return project.anchor(text, folder)
        except ValueError:
            return text  # A bad path is an error only if it survives the merge.

    result: dict[str, Any] = map_paths(values, anchor)
    for name in ("agent", "sandbox"):
        block = result.get(name)
        if isinstance(block, dict) and "additional_ignore_patterns" in block:
            result[name] = _with_one_ignore_key(block)
    return result


def _with_one_ignore_key(block: dict[str, Any]) -> dict[str, Any]:
    """The key has two spellings, and layers override one another only if they use the same one."""
    if "ignore_patterns" in block:
        return block
    renamed = dict(block)
    renamed["ignore_patterns"] = renamed.pop("additional_ignore_patterns")
    return renamed


def _anchor_plugin(text: str, folder: str, project: Project) -> str:
    """Plugin paths are often written from the project's top, so the folders above the file are tried too."""
    as_written = project.anchor(text, folder)
    if is_plugin(project.absolute(as_written)):
        return as_written
    for parent in map(str, PurePath(folder).parents):
        if not within(parent, project.root):
            break
        path = project.anchor(text, parent)
        if is_plugin(project.absolute(path)):
            return path
    return as_written
