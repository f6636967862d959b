"""Finds the task files behind files, globs and folders."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from coder_eval.compiler.diagnostics.diagnostic import CompileError, Diagnostics, compile_error
from coder_eval.compiler.diagnostics.places import Document, Place, display_path
from coder_eval.compiler.load import path_keys
from coder_eval.compiler.load.generated import NEVER_SEARCHED, is_generated
from coder_eval.compiler.load.plugins import PARTS, is_plugin
from coder_eval.compiler.load.project import RealPaths, expand, task_dir_paths, within
from coder_eval.compiler.load.reading import is_yaml, read_document
from coder_eval.compiler.load.skill_evals import read_cases
from coder_eval.compiler.load.skill_evals.search import EvalSource, find_sources
from coder_eval.errors import BadInput
from coder_eval.text import nearest

Resolve = Callable[[str], str]
"""`os.path.realpath`, or a cache of it."""

_TASK_KEYS = {"task_id", "success_criteria", "initial_prompt", "initial_prompt_file"}
_CONTENT_KEYS = path_keys.key_tree(
    (
        *path_keys.INPUTS,
        "success_criteria.*.tests.*",
        "steps.*.success_criteria.*.tests.*",
        "steps.*.setup.*.files",
    )
)


def resolve_folder(path: str, resolve: Resolve = os.path.realpath) -> str:
    """The folder is resolved and the name is not, so that a linked file's paths start beside the link."""
    folder, name = os.path.split(path)
    return os.path.join(resolve(folder or "."), name)


def discover(
    wanted: Sequence[tuple[str, Place | None]],
    experiment: Document | None,
    env: Mapping[str, str],
    diagnostics: Diagnostics,
) -> list[Document]:
    """The tasks, sorted by path. A file that is named is always a task, but one that a search finds may not be."""
    resolve = RealPaths()
    eval_sources, wanted = _split_off_evals(wanted, resolve, diagnostics)
    search_roots = _candidates(wanted, resolve, diagnostics)
    searching = any(search_roots.values())
    content = _ContentPaths(env, resolve)
    if experiment:
        search_roots.pop(experiment.path, None)
        content.add_those_of(experiment)

    # Outer files go first, so that most YAML in a template is known to be content before it is read.
    loaded = {}
    for path in sorted(search_roots, key=_outer_first):
        if content.holds(path, search_roots[path]):
            continue
        document = _load(path)
        loaded[path] = document
        if searching and isinstance(document, Document):
            content.add_those_of(document)

    tasks = []
    for path, document in sorted(loaded.items()):
        search_root = search_roots[path]
        if content.holds(path, search_root):
            continue
        if isinstance(document, CompileError):
            with diagnostics.of_task(path):
                diagnostics.add(*document.diagnostics)
        elif _is_task(document, named=search_root is None, diagnostics=diagnostics):
            tasks.append(document)
    return [*tasks, *read_cases(eval_sources, diagnostics)]


def _split_off_evals(
    wanted: Sequence[tuple[str, Place | None]], resolve: Resolve, diagnostics: Diagnostics
) -> tuple[list[EvalSource], list[tuple[str, Place | None]]]:
    """The evals of the skills and plugins among `wanted`, and the rest of `wanted`."""
    sources = []
    others = []
    for pattern, place in wanted:
        if os.path.basename(pattern) == "SKILL.md":
            pattern = os.path.dirname(pattern) or "."
        found = []
        if not is_yaml(pattern):
            for path in [pattern] if os.path.lexists(pattern) else glob.glob(pattern):
                found += find_sources(resolve(path))
        sources += found
        if not found:
            others.append((pattern, place))
            _warn_of_evals_beside_tasks(pattern, place, diagnostics)
    return sources, others


def _warn_of_evals_beside_tasks(folder: str, place: Place | None, diagnostics: Diagnostics) -> None:
    if not os.path.isdir(folder) or not is_plugin(folder) or os.path.basename(os.path.abspath(folder)) == "tasks":
        return
    for pattern in ("evals/evals.json", "skills/*/evals/evals.json"):
        if glob.glob(pattern, root_dir=folder):
            message = f"`{display_path(folder)}` holds task files, so the evals of its skills do not run"
            diagnostics.warn("evals-passed-over", message, place, f"to run those, name `{folder}/{pattern}`")


def _outer_first(path: str) -> tuple[int, str]:
    return path.count("/"), path


def _candidates(
    wanted: Sequence[tuple[str, Place | None]], resolve: Resolve, diagnostics: Diagnostics
) -> dict[str, str | None]:
    """Each file, with the folder that the search for it started in, or None if it was named."""
    search_roots: dict[str, str | None] = {}
    for pattern, place in wanted:
        matches = dict(_matches(pattern, resolve))
        if not matches and os.path.isfile(f"{pattern}/SKILL.md"):
            way_out = 'write `evals/evals.json` in it, such as {"evals": [{"prompt": "...", "assertions": ["..."]}]}'
            diagnostics.error("no-tasks", f"the skill `{display_path(pattern)}` has no evals", place, way_out)
        elif not matches:
            message = f"no task file matches `{display_path(pattern)}`"
            way_out = "name task files (`.yaml` or `.yml`), a glob, a folder that holds some, or a skill with `evals/`"
            diagnostics.error("no-tasks", message, place, way_out)
        for path, search_root in matches.items():
            already_named = path in search_roots and search_roots[path] is None
            if not already_named:
                search_roots[path] = search_root
    return search_roots


def _matches(pattern: str, resolve: Resolve) -> Iterator[tuple[str, str | None]]:
    if os.path.isdir(pattern):
        search_root = os.path.realpath(pattern)
        for path in _walk(search_root, set()):
            yield path, search_root
    elif os.path.lexists(pattern):
        yield resolve_folder(pattern, resolve), None
    else:
        before_wildcard = re.split(r"[*?[]", pattern)[0]
        search_root = os.path.realpath(os.path.dirname(before_wildcard) or ".")
        for path in _glob(pattern, resolve):
            yield path, search_root


def _glob(pattern: str, resolve: Resolve) -> Iterator[str]:
    for match in glob.glob(pattern, recursive=True):
        if os.path.isdir(match):
            yield from _walk(os.path.realpath(match), set())
        elif is_yaml(match):
            yield resolve_folder(match, resolve)


def _walk(folder: str, visited: set[str]) -> Iterator[str]:
    visited.add(folder)
    entries = {}
    for entry in os.scandir(folder):
        if not entry.name.startswith("."):
            entries[entry.name] = entry
    if "task.toml" in entries and _is_harbor_task(folder):
        yield f"{folder}/task.toml"
        return
    if is_generated(entries):
        return
    for name, entry in entries.items():
        if not entry.is_dir():
            if is_yaml(name):
                yield entry.path
        elif name not in NEVER_SEARCHED:
            inner = os.path.realpath(entry) if entry.is_symlink() else entry.path
            if inner not in visited:
                yield from _walk(inner, visited)


def _is_harbor_task(folder: str) -> bool:
    from coder_eval.harbor.tasks import is_task

    return is_task(Path(folder))


def _load(path: str) -> Document | CompileError:
    """An error is returned, since it does not count if the file turns out to be another task's content."""
    try:
        if path.endswith("/task.toml"):
            return _read_harbor_task(path)
        return read_document(path)
    except CompileError as error:
        return error


def _read_harbor_task(path: str) -> Document:
    from coder_eval.harbor.tasks import to_task

    try:
        return Document(path, data=to_task(Path(path).parent))
    except BadInput as error:
        way_out = "correct the Harbor task, or leave its folder out"
        raise compile_error("invalid-harbor-task", str(error), Place(Document(path)), way_out) from None


def _is_task(document: Document, *, named: bool, diagnostics: Diagnostics) -> bool:
    keys = set(document.data) if isinstance(document.data, dict) else set()
    if keys & _TASK_KEYS:
        return True
    place = Place(document)
    if "experiment_id" in keys:
        if named:
            diagnostics.error("not-a-task", "this is an experiment, not a task", place, "pass it with `-e`")
        return False
    if named or nearest("task_id", keys) or "task_id:" in document.text:
        return True  # It is a broken task, which must be reported and not passed over.
    message = "this file has no `task_id`, prompt or criteria, so it is not taken as a task"
    diagnostics.warn("not-a-task", message, place, "move it into a template, or out of the folder")
    return False


class _ContentPaths:
    """The templates, references, plugins and helpers that files name. YAML inside them is content, and no task."""

    def __init__(self, env: Mapping[str, str], resolve: Resolve) -> None:
        self._env = env
        self._resolve = resolve
        self._paths: set[str] = set()

    def add_those_of(self, document: Document) -> None:
        folder = os.path.dirname(document.path)
        for key, text in named_paths(document):
            try:
                path = self._resolve(os.path.join(folder, expand(text, self._env)))
            except ValueError:
                continue  # A bad path is reported when its task is checked.
            for content in _content_behind(key, path):
                if not within(folder, content):
                    self._paths.add(content)

    def holds(self, path: str, search_root: str | None) -> bool:
        """Only content below the search's own folder counts, and a file that was named is never content."""
        if search_root is None:
            return False
        while len(path) > len(search_root):
            if path in self._paths:
                return True
            path = path.rpartition("/")[0]
        return False


def named_paths(document: Document) -> set[tuple[str, str]]:
    """Each path that a task or an experiment names, after the key that it is in."""
    named = set()
    for text in task_dir_paths(document.text):
        named.add(("helper", text))
    for layer in _layers_in(document.data):
        named |= path_keys.paths_in(layer, _CONTENT_KEYS)
    return named


def _layers_in(data: object) -> Iterator[object]:
    """The mappings that may hold a task's keys. The data is not validated yet."""
    yield data
    if not isinstance(data, dict) or "experiment_id" not in data:
        return
    layers = [data.get("defaults")]
    if isinstance(data.get("variants"), list):
        layers += data["variants"]
    for layer in layers:
        if isinstance(layer, dict):
            yield layer
            yield {"sandbox": layer}  # A variant may write `template_sources` without `sandbox`.


def _content_behind(key: str, path: str) -> list[str]:
    if key == path_keys.PLUGIN:
        return [f"{path}/{part}" for part in PARTS]
    if key in path_keys.FILES_WITH_FOLDER:
        return [os.path.dirname(path)]
    return [path]
