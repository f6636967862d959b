"""A task's top-level values. Each distinct one is validated, pinned, serialised and digested once."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from attrs import frozen

from coder_eval.compiler.diagnostics.found import CompileError, Diagnostics
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.diagnostics.validation import Locate, blaming, block_adapter, unknown_type, validate_block
from coder_eval.compiler.freeze.fingerprints import NOTHING, Bundle, by_contents, digest, digest_of, split
from coder_eval.compiler.freeze.git import Commits
from coder_eval.compiler.freeze.pins import Pins
from coder_eval.criteria.base import Criterion
from coder_eval.harnesses.base import Agent
from coder_eval.sandboxes import DRIVERS
from coder_eval.sandboxes.workspace.ignore import CACHES, ignore_set
from coder_eval.spec.base import Anchors
from coder_eval.spec.sandbox import Repo, Sandbox, TemplateDir
from coder_eval.task import Reference, Step


@frozen(eq=False)
class Block:
    spec: Any
    bundle: Bundle


def bundle_of(blocks: Mapping[str, Block]) -> Bundle:
    return sum([block.bundle for block in blocks.values()], NOTHING)


class Values:
    """The plan's table of distinct values."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._indexes: dict[bytes | str, int] = {}

    def add(self, value: Any) -> int:
        text = None if isinstance(value, str) else orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
        index = self._indexes.setdefault(digest(text) if text else value, len(self.items))
        if index == len(self.items):
            self.items.append(orjson.loads(text) if text else value)
        return index


class Blocks:
    def __init__(self, pins: Pins, diagnostics: Diagnostics) -> None:
        self.values = Values()
        self.pins = pins
        self._project = pins.project
        self.diagnostics = diagnostics
        self._commits = Commits(pins.project)

    def build(self, name: str, data: Any, locate: Locate, folder: str) -> Block:
        """Paths in `data` start at `folder`."""
        named: list[str] = []

        def note(text: str) -> str:
            named.append(path := self._project.existing(text, folder))
            return path

        anchors = Anchors(host=lambda text: self._project.anchor(text, folder), input=note)
        spec = validate_block(name, data, locate, anchors)
        if isinstance(spec, Sandbox) and spec.driver not in DRIVERS:
            raise CompileError(unknown_type(spec.driver, DRIVERS.names(), locate(("driver",))))
        if isinstance(spec, Sandbox) and spec.template_sources:
            spec = self._with_commits(spec, locate)
        inputs = self._pin(spec, named, locate) if named else []
        dump = block_adapter(name).serializer.to_python
        index = self.values.add(dump(spec, mode="json", by_alias=True, exclude_unset=True))
        parts = split(name, spec, dump(spec, mode="json"))
        if inputs:
            parts = by_contents(parts, self._contents(inputs))
        seen, graded = (b"" if part is None else digest_of((name, part)) for part in parts)
        return Block(spec, Bundle({name: index}, tuple(pinned for _, pinned in inputs), seen, graded))

    def _contents(self, inputs: list[tuple[str, int]]) -> dict[str, list[str]]:
        """What each path holds. A file's name counts too, since it keeps it in a trial."""
        contents = {path: [os.path.basename(path)] * os.path.isfile(self._project.absolute(path)) for path, _ in inputs}
        for path, pinned in inputs:
            contents[path].append(self.pins.inputs[pinned].digest)
        return contents

    def _with_commits(self, sandbox: Sandbox, locate: Locate) -> Sandbox:
        sources = list(sandbox.template_sources or ())
        for index, source in enumerate(sources):
            if isinstance(source, Repo):
                at = ("template_sources", index, "commit" if source.commit else "url")
                with blaming(locate, *at):
                    commit, doubt = self._commits.pin(source.url, source.commit)
                if doubt:
                    self.diagnostics.warn("unchecked-commit", doubt, locate(at), "write the commit's whole id")
                sources[index] = source.model_copy(update={"commit": commit})
        return sandbox.model_copy(update={"template_sources": tuple(sources)})

    def _pin(self, spec: Any, named: list[str], locate: Locate) -> list[tuple[str, int]]:
        """Each path that the block names, and the input that pins it."""
        pinned = list(self._pin_plugins(spec, locate))
        if isinstance(spec, Sandbox):
            pinned += self._pin_sandbox(spec, locate)
        elif isinstance(spec, Reference):
            with blaming(locate, "directory" if spec.directory else "file"):
                pinned.append((named[0], self._pin_reference(spec, named[0])))
        with blaming(locate):
            rest = dict.fromkeys(path for path in named if path not in dict(pinned))
            return pinned + [(path, self.pins.pin(path, "context", ignore=CACHES)) for path in rest]

    def _pin_plugins(self, spec: Any, locate: Locate) -> Iterator[tuple[str, int]]:
        ignore = (*CACHES, ".git", ".venv", ".DS_Store")
        for at, agent in _agents(spec):
            for index, plugin in enumerate(agent.plugins or ()):
                with blaming(locate, *at, "plugins", index, "path"):
                    parts = self._project.plugin(plugin.path).parts
                    yield plugin.path, self.pins.folder(plugin.path, "plugin", ignore=ignore, only=parts)

    def _pin_sandbox(self, sandbox: Sandbox, locate: Locate) -> Iterator[tuple[str, int]]:
        for index, source in enumerate(sandbox.template_sources or ()):
            if isinstance(source, TemplateDir):
                with blaming(locate, "template_sources", index, "path"):
                    rules = {"ignore": ignore_set(sandbox.ignore_patterns), "include": source.include_patterns}
                    yield source.path, self.pins.folder(source.path, "template", **rules)
        if dockerfile := sandbox.docker.dockerfile_path:
            with blaming(locate, "docker", "dockerfile_path"):
                yield dockerfile, self.pins.folder(os.path.dirname(dockerfile) or ".", "context")

    def _pin_reference(self, reference: Reference, path: str) -> int:
        if reference.file and os.path.isdir(self._project.absolute(path)):
            raise ValueError("this is a folder; write `directory` in place of `file`")
        if reference.script:
            self._project.existing(reference.script, self._project.absolute(path))
        pin = self.pins.folder if reference.directory else self.pins.pin
        ignore = () if reference.script else (*CACHES, ".git")
        return pin(path, "reference", ignore=ignore, links=bool(reference.script))


def _agents(spec: Any, at: KeyPath = ()) -> Iterator[tuple[KeyPath, Agent]]:
    """The task's own agent, or the judges among its criteria."""
    if isinstance(spec, Agent):
        yield at, spec
    elif isinstance(spec, Criterion):
        yield from (((*at, "agent"), judge) for judge in spec.agents())
    elif isinstance(spec, Step):
        yield from _agents(spec.success_criteria, (*at, "success_criteria"))
    elif isinstance(spec, tuple):
        for index, item in enumerate(spec):
            yield from _agents(item, (*at, index))
