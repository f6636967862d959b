"""A block is the value of one top-level key of a task. Each distinct one is validated, pinned and digested once."""

import os
from collections.abc import Iterable
from typing import Any

import orjson
from attrs import frozen

from coder_eval.compiler.diagnostics.diagnostic import CompileError, Diagnostics
from coder_eval.compiler.diagnostics.validation import Locate, block_adapter, errors_at, unknown_type, validate_block
from coder_eval.compiler.freeze.fingerprints import NO_SHARE, Share, Shares, digest, digest_of, what_matters
from coder_eval.compiler.freeze.folders import Folders
from coder_eval.compiler.freeze.git import Commits
from coder_eval.compiler.freeze.pins import Pins
from coder_eval.compiler.freeze.plugin_files import Plugins
from coder_eval.compiler.freeze.revisions import Revisions
from coder_eval.compiler.freeze.templates import check_pattern, template_rules
from coder_eval.criteria.base import Criterion
from coder_eval.plan import Input
from coder_eval.plan.checkouts import Checkouts
from coder_eval.plan.halves import split_value
from coder_eval.plan.inputs import COMMIT_KEYS, Key, strings_in, value_at, with_value_at
from coder_eval.sandboxes import DRIVERS, variables_given
from coder_eval.sandboxes.workspace.ignore import CACHES
from coder_eval.spec.base import Anchors
from coder_eval.spec.sandbox import Repo, Sandbox, TemplateDir
from coder_eval.task import Reference
from coder_eval.variables import names_in, names_in_code

_INPUT_MARK = "\0"


@frozen(eq=False)
class Block:
    spec: Any
    shares: Shares


def shares_of(blocks: Iterable[Block]) -> Shares:
    agent = grading = NO_SHARE
    for block in blocks:
        agent += block.shares.agent
        grading += block.shares.grading
    return Shares(agent, grading)


class Values:
    """The plan's table of distinct values."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._indexes: dict[bytes | str, int] = {}

    def add(self, value: Any) -> int:
        if isinstance(value, str):
            index = self._indexes.setdefault(value, len(self.items))
            if index == len(self.items):
                self.items.append(value)
            return index
        # With its keys sorted, a value gives the same bytes in whichever order they were written.
        text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
        index = self._indexes.setdefault(digest(text), len(self.items))
        if index == len(self.items):
            self.items.append(orjson.loads(text))
        return index


class Blocks:
    def __init__(self, pins: Pins, folders: Folders, checkouts: Checkouts, diagnostics: Diagnostics) -> None:
        self.values = Values()
        self.pins = pins
        self.project = pins.project
        self.folders = folders
        self.plugins = Plugins(pins.project, folders)
        self.revisions = Revisions(pins.project, folders, self.plugins, checkouts)
        self.diagnostics = diagnostics
        self._commits = Commits(pins.project, checkouts)

    def build(self, name: str, data: Any, locate: Locate, folder: str) -> Block:
        """Relative paths in `data` start at `folder`."""
        spec, input_keys = self._validate(name, data, locate, folder)
        if name in ("sandbox", "agent"):
            for number, pattern in enumerate(spec.ignore_patterns):
                with errors_at(locate, "ignore_patterns", number):
                    check_pattern(pattern)
        if name == "sandbox":
            spec = self._checked_sandbox(spec, locate)
        dump = block_adapter(name).serializer.to_python
        written = dump(spec, mode="json", by_alias=True, exclude_unset=True)
        complete = dump(spec, mode="json", by_alias=True)

        inputs = []
        copies = {}
        for key in input_keys:
            path = value_at(complete, key)
            commit_key = _commit_key(key, complete)
            if commit_key:
                revision = value_at(complete, commit_key)
                with errors_at(locate, *commit_key):
                    index, commit, copies[key] = self._pin_at_commit(spec, (name, *key), path, revision)
                # The plan holds the whole id, and the fingerprint only what the files hold.
                written = with_value_at(written, commit_key, commit)
                complete = with_value_at(complete, commit_key, None)
            else:
                with errors_at(locate, *key):
                    index = self._pin(spec, (name, *key), path)
            inputs.append(index)
            complete = with_value_at(complete, key, self._contents(path, index))
        if copies:
            spec = _with_paths(name, written, copies, locate)

        agent_value, grading_value = split_value(name, written)
        agent_digested, grading_digested = split_value(name, what_matters(name, spec, complete))
        agent = self._share(name, agent_value, agent_digested)
        grading = self._share(name, grading_value, grading_digested)
        if inputs:
            owner = grading if agent_value is None else agent
            owner.inputs = tuple(inputs)
        return Block(spec, Shares(agent, grading) + _from_the_host(name, spec))

    def _share(self, name: str, value: Any, digested: Any) -> Share:
        if value is None and digested is None:
            return NO_SHARE
        share = Share()
        if value is not None:
            share.keys = {name: self.values.add(value)}
        if digested is not None:
            share.digests = digest_of((name, digested))
        return share

    def _validate(self, name: str, data: Any, locate: Locate, folder: str) -> tuple[Any, list[Key]]:
        """The block's spec, and the keys in it that name inputs."""
        named: list[str] = []

        def anchor(text: str) -> str:
            return self.project.anchor(text, folder)

        def note_input(text: str) -> str:
            # A plugin that comes from a commit need not be in the working tree.
            find = self.project.anchor if text in _paths_with_commits(data) else self.project.existing
            named.append(find(text, folder))
            return named[-1]

        spec = validate_block(name, data, locate, Anchors(host=anchor, input=note_input))
        if not named:
            return spec, []

        # A validator is not told where its value is, so the block is validated again with its inputs marked.
        marked = validate_block(name, data, locate, Anchors(host=anchor, input=lambda text: _INPUT_MARK + text))
        marked_data = block_adapter(name).serializer.to_python(marked, mode="json", by_alias=True, exclude_unset=True)
        return spec, [key for key, text in strings_in(marked_data) if text.startswith(_INPUT_MARK)]

    def _contents(self, path: str, index: int) -> list[str]:
        """An input counts by what it holds, and not by where it is. A file keeps its name in a trial."""
        contents = [self.pins.inputs[index].digest]
        if os.path.isfile(self.project.absolute(path)) or self.pins.inputs[index].skill:
            contents.append(os.path.basename(path))
        return contents

    def _checked_sandbox(self, sandbox: Sandbox, locate: Locate) -> Sandbox:
        """Refuses an unknown driver, and pins each repository to a commit."""
        if sandbox.driver not in DRIVERS:
            raise CompileError(unknown_type(sandbox.driver, DRIVERS.names(), locate(("driver",))))
        if not sandbox.template_sources:
            return sandbox
        sources = list(sandbox.template_sources)
        for index, source in enumerate(sources):
            if isinstance(source, TemplateDir):
                for number, pattern in enumerate(source.include_patterns):
                    with errors_at(locate, "template_sources", index, "include_patterns", number):
                        check_pattern("/" + pattern.removeprefix("./"))
            if not isinstance(source, Repo):
                continue
            key = ("template_sources", index, "commit" if source.commit else "url")
            with errors_at(locate, *key):
                commit, doubt = self._commits.pin(source.url, source.commit)
            if doubt:
                self.diagnostics.warn("unchecked-commit", doubt, locate(key), "write the commit's whole id")
            sources[index] = source.model_copy(update={"commit": commit})
        return sandbox.model_copy(update={"template_sources": tuple(sources)})

    def _pin(self, spec: Any, key: Key, path: str) -> int:
        """The key decides what kind of input a path is, and so which of its files belong to it."""
        match key:
            case (*_, "agent", "plugins", int(), "path"):
                item = self._as_asked_for(self.plugins.as_input(path), path, spec, key)
                return self.pins.pin_item(item, key, item.path)
            case ("sandbox", "template_sources", int(index), "path"):
                return self.pins.pin_template(path, key, **template_rules(spec, spec.template_sources[index]))
            case (*_, "docker", "dockerfile_path"):
                return self.pins.pin_folder(os.path.dirname(path) or ".", "context", key)
            case (*_, "docker", "compose_file"):
                root = os.path.join(os.path.dirname(path), _spec_at(spec, key[:-1]).compose_root)
                return self.pins.pin_folder(os.path.normpath(root), "context", key)
            case ("reference", _):
                return self._pin_reference(spec, key, path)
        return self.pins.pin(path, "context", key, ignore=CACHES)

    def _as_asked_for(self, item: Input, folder: str, spec: Any, key: Key) -> Input:
        """`key` leads from the block's name to a plugin's path."""
        plugin = _spec_at(spec, key[:-1])
        return self.plugins.with_parts_only(item, folder) if plugin.parts_only else item

    def _pin_at_commit(self, spec: Any, key: Key, path: str, name: str) -> tuple[int, str, str]:
        """The index of an input that comes from a commit, the commit's whole id, and where checks find its files."""
        commit = self.revisions.commit_of(path, name)
        if key[-3] == "plugins":
            folder = self.revisions.path_at(path, commit)
            item = self._as_asked_for(self.revisions.plugin(path, commit), folder, spec, key)
            return self.pins.pin_item(item, key, self.revisions.folder_of(item)), commit, folder
        index = self._pin(spec, key, path)
        item = self.revisions.template(self.pins.inputs[index], commit)
        if not item.revision:
            return index, commit, path
        copy = self.revisions.folder_of(item)
        return self.pins.pin_item(item, key, copy), commit, copy

    def _pin_reference(self, reference: Reference, key: Key, path: str) -> int:
        place = self.project.absolute(path)
        if reference.file:
            if os.path.isdir(place):
                raise ValueError("this is a folder; write `directory` in place of `file`")
            return self.pins.pin(path, "reference", key)
        if reference.script:
            # A script may use any of its folder, which is never laid over a workspace.
            self.project.existing(reference.script, place)
            return self.pins.pin_folder(path, "reference", key)
        return self.pins.pin_folder(path, "reference", key, ignore=(*CACHES, ".git"))


def _spec_at(spec: Any, key: Key) -> Any:
    """The part of a block's spec at a key that starts with the block's name."""
    for step in key[1:]:
        spec = spec[step] if isinstance(step, int) else getattr(spec, step)
    return spec


def _commit_key(key: Key, block: Any) -> Key | None:
    """Where the block names the commit that the input at `key` comes from, if it does."""
    match key:
        case (*_, str(list_name), int(), "path") if list_name in COMMIT_KEYS:
            commit_key = (*key[:-1], COMMIT_KEYS[list_name])
            if value_at(block, commit_key):
                return commit_key
    return None


def _paths_with_commits(data: Any) -> list[Any]:
    return [value_at(data, key[:-1]).get("path") for key, _ in strings_in(data) if key[-1:] == ("commit",)]


def _with_paths(name: str, written: Any, paths: dict[Key, str], locate: Locate) -> Any:
    """The block's spec with other paths, so that the checks look at the files that the agent will get."""
    for key, path in paths.items():
        written = with_value_at(written, key, path)
    return validate_block(name, written, locate, Anchors(host=str, input=str))


def _from_the_host(name: str, spec: Any) -> Shares:
    """Which of the host's variables a block's commands are given, and whether it asks any judge."""
    if name == "agent":
        return Shares(agent=Share(variables=spec.variables_read()))
    if name == "sandbox":
        for_agent = Share(variables=variables_given(spec, "agent") + _names_in(item.command for item in spec.prepare))
        return Shares(for_agent, Share(variables=variables_given(spec, "grader")))
    if name == "pre_run":
        return Shares(agent=Share(variables=_names_in(item.command for item in spec)))
    if name == "post_run":
        return Shares(grading=Share(variables=_names_in(item.command for item in spec)))
    if name == "success_criteria":
        return Shares(grading=_needed_by(spec))
    if name == "steps":
        criteria = [criterion for step in spec for criterion in step.success_criteria]
        commands = [setup.command or "" for step in spec for setup in step.setup]
        return Shares(agent=_needed_by(criteria) + Share(variables=_names_in(commands)))
    return Shares()


def _needed_by(criteria: Iterable[Criterion]) -> Share:
    variables: list[str] = []
    has_judges = False
    has_sandboxes = False
    for criterion in criteria:
        variables += _names_in(criterion.scripts())
        if env := vars(criterion).get("env"):
            variables += _names_in(env.values())
        if criterion.judge and criterion.active:
            has_judges = True
        for sandbox in criterion.sandboxes():
            variables += variables_given(sandbox, "agent")
            has_sandboxes = True
    if not variables and not has_judges and not has_sandboxes:
        return NO_SHARE
    return Share(variables=tuple(variables), has_judges=has_judges, has_sandboxes=has_sandboxes)


def _names_in(commands: Iterable[str]) -> tuple[str, ...]:
    names: tuple[str, ...] = ()
    for command in commands:
        if "$" in command:
            names += names_in(command)
        names += names_in_code(command)
    return names
