"""How `prepare` is cut into stages that tasks can share, and all that each stage's result depends on."""

import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import frozen

from coder_eval import _core
from coder_eval.sandboxes.process.variables import pick, variables_given
from coder_eval.sandboxes.workspace.environments import installs_from_workspace
from coder_eval.sandboxes.workspace.prepared.paths import copy_path, is_reached_directly, lay_over, topmost
from coder_eval.sandboxes.workspace.sources import EVERYTHING
from coder_eval.sandboxes.workspace.toolchain import package_settings
from coder_eval.spec.sandbox import Prepare, Repo, Sandbox, TemplateDir
from coder_eval.variables import SET_BY_THE_SANDBOX, names_in

_LAYOUT_VERSION = 1


@frozen
class Stage:
    """Commands that run in one sandbox, on what the stage before them left."""

    commands: tuple[Prepare, ...]
    inputs: tuple[str, ...] | None
    """The starting files that it adds. None stands for all of them."""

    def files(self, starting_files: Path) -> list[str]:
        found = []
        for pattern in self.inputs or ():
            found += glob.glob(pattern, root_dir=starting_files, recursive=True, include_hidden=True)
        paths = map(os.path.normpath, found)
        return topmost(path for path in paths if is_reached_directly(starting_files, path))

    def add_files(self, starting_files: Path, workspace: Path) -> None:
        if self.inputs is None:
            lay_over(starting_files, workspace)
        for path in self.files(starting_files):
            copy_path(starting_files, workspace, path)

    def digests(self, starting_files: Path) -> dict[str, str]:
        digests = {}
        for path in self.files(starting_files):
            place = starting_files / path
            digests[path] = os.readlink(place) if place.is_symlink() else _core.digest_tree(place, EVERYTHING)
        return digests


def stages_of(spec: Sandbox) -> list[Stage]:
    """The last stage has all the starting files, and begins at the first command that does not name its `inputs`."""
    stages = []
    rest = spec.prepare
    while rest and rest[0].inputs is not None and not installs_from_workspace(spec):
        stages.append(Stage(rest[:1], rest[0].inputs))
        rest = rest[1:]
    return [*stages, Stage(rest, None)]


def command_inputs(stages: Sequence[Stage], spec: Sandbox, env: Mapping[str, str]) -> object:
    """What the stages' results depend on, apart from the files and the machine."""
    names = set(variables_given(spec, "agent"))
    commands = []
    for stage in stages:
        for item in stage.commands:
            names.update(set(names_in(item.command)) - SET_BY_THE_SANDBOX)
            commands.append((item.command, item.fail_on_error, item.inputs))
    settings = spec.model_dump(mode="json", include={"python", "node", "readable", "writable"})
    return _LAYOUT_VERSION, commands, settings, pick(env, names), package_settings(env)


def source_inputs(spec: Sandbox) -> object:
    """Identifies the starting files without fetching them. A commit names its content, wherever it comes from."""
    sources = []
    for source in spec.template_sources or ():
        keys = source.model_dump(mode="json")
        if isinstance(source, TemplateDir):
            keys["path"] = _core.digest_tree(source.path, EVERYTHING)
        elif isinstance(source, Repo):
            del keys["url"]
        sources.append(keys)
    return sources, spec.mock_path_dirs
