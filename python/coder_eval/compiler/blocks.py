"""A task's top-level values. Each distinct one is validated, pinned, serialised and digested once."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import orjson
from attrs import frozen
from pydantic import ValidationError

from coder_eval.compiler.diagnostics import CompileError, Diagnostic, Diagnostics
from coder_eval.compiler.documents import KeyPath
from coder_eval.compiler.fingerprints import NOTHING, Bundle, by_contents, digest, digest_of, split
from coder_eval.compiler.layers import Layer, Merged, Source, merge, without
from coder_eval.compiler.pins import Pins
from coder_eval.compiler.reading import read_prompt
from coder_eval.compiler.validation import (
    Locate,
    adapter,
    explain_errors,
    harnesses_with,
    mistaken,
    unknown_type,
    validate,
)
from coder_eval.criteria.base import Criterion
from coder_eval.harnesses.base import Agent
from coder_eval.sandboxes import DRIVERS
from coder_eval.sandboxes.workspace.ignore import CACHES, ignore_set
from coder_eval.spec.base import Anchors
from coder_eval.spec.sandbox import Repo, Sandbox, TemplateDir
from coder_eval.task import Reference, Step, Task

ANNOTATIONS: dict[str, Any] = {
    name: Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    for name, field in Task.model_fields.items()
}


@frozen(eq=False)
class Block:
    spec: Any
    bundle: Bundle
    sources: tuple[tuple[str, Source], ...] = ()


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


@contextmanager
def blaming(locate: Locate, *path: str | int) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise CompileError(mistaken(error, locate(path))) from None


class Blocks:
    def __init__(self, pins: Pins, diagnostics: Diagnostics) -> None:
        self.values = Values()
        self.pins = pins
        self._project = pins.project
        self.diagnostics = diagnostics
        self._checked: set[tuple[str, str]] = set()

    def layered(self, name: str, layers: Sequence[Layer]) -> Block | None:
        """The block that the layers give; None if none writes it. Raises `CompileError`."""
        merged = merge(name, layers)
        if merged is None:
            return None
        kind = merged.plain().get("type") if merged.parts and name == "agent" else None
        for layer in layers:
            self.check_alone(name, layer, kind)
        data = (merged := _unset(name, merged, kind)).plain()
        if kind and data.get("system_prompt_file") is not None:
            data = self._with_prompt_file(data, merged)
        elif kind:
            data.pop("system_prompt_file", None)
        renamed = {f"{name}.system_prompt_file": f"{name}.system_prompt"}
        sources = tuple((renamed.get(key, key), source) for key, source in merged.sources(name))
        return self.build(name, data, merged.locate, self._project.root, sources)

    def _with_prompt_file(self, agent: dict[str, Any], merged: Merged) -> dict[str, Any]:
        place = merged.locate(("system_prompt_file",))
        if agent.get("system_prompt") is not None:
            message = "`system_prompt` and `system_prompt_file` are both set"
            raise CompileError(Diagnostic("invalid-value", message, place, "keep one of the two"))
        with blaming(lambda _: place):
            path = self._project.existing(
                validate(str, agent.pop("system_prompt_file"), lambda _: place), self._project.root
            )
        return agent | {"system_prompt": read_prompt(self._project.absolute(path), place)}

    def check_alone(self, name: str, layer: Layer, kind: Any = None) -> None:
        """Finds what is wrong in one layer's part of a block, though a higher layer may hide it."""
        data = layer.values.get(name)
        if not isinstance(data, dict):
            return
        if name == "agent":
            data = {key: value for key, value in data.items() if key != "system_prompt_file"}
            data["type"] = layer.only_for or data.get("type") or kind
        if (key := (name, repr(data))) in self._checked:
            return
        try:
            adapter(ANNOTATIONS[name]).validate_python(data)
            errors = []
        except ValidationError as error:
            errors = [found for found in error.errors() if _stands_alone(found, layer)]
        if not errors:
            self._checked.add(key)
        self.diagnostics.add(*explain_errors(errors, ANNOTATIONS[name], data, lambda at: layer.locate((name, *at))))

    def build(
        self, name: str, data: Any, locate: Locate, folder: str, sources: tuple[tuple[str, Source], ...] = ()
    ) -> Block:
        """Paths in `data` start at `folder`."""
        named: list[str] = []

        def note(text: str) -> str:
            named.append(path := self._project.existing(text, folder))
            return path

        anchors = Anchors(host=lambda text: self._project.anchor(text, folder), input=note)
        spec = validate(ANNOTATIONS[name], data, locate, anchors)
        if isinstance(spec, Sandbox) and spec.driver not in DRIVERS:
            raise CompileError(unknown_type(spec.driver, DRIVERS.names(), locate(("driver",))))
        if isinstance(spec, Sandbox) and spec.template_sources:
            spec = self._with_commits(spec, locate)
        inputs = self._pin(spec, named, locate) if named else []
        dump = adapter(ANNOTATIONS[name]).dump_python
        index = self.values.add(dump(spec, mode="json", by_alias=True, exclude_unset=True))
        parts = split(name, spec, dump(spec, mode="json"))
        if inputs:
            parts = by_contents(parts, self._contents(inputs))
        seen, graded = (b"" if part is None else digest_of((name, part)) for part in parts)
        return Block(spec, Bundle({name: index}, tuple(pinned for _, pinned in inputs), seen, graded), sources)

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
                with blaming(locate, "template_sources", index, "commit" if source.commit else "url"):
                    sources[index] = source.model_copy(update={"commit": self.pins.commit(source.url, source.commit)})
        return sandbox.model_copy(update={"template_sources": tuple(sources)})

    def _pin(self, spec: Any, named: list[str], locate: Locate) -> list[tuple[str, int]]:
        """Each path that the block names, and the input that pins it."""
        pins, pinned = self.pins, []
        if isinstance(spec, Sandbox):
            ignore = ignore_set(spec.ignore_patterns)
            for index, source in enumerate(spec.template_sources or ()):
                if isinstance(source, TemplateDir):
                    with blaming(locate, "template_sources", index, "path"):
                        rules = {"ignore": ignore, "include": source.include_patterns}
                        pinned.append((source.path, pins.folder(source.path, "template", **rules)))
            if dockerfile := spec.docker.dockerfile_path:
                with blaming(locate, "docker", "dockerfile_path"):
                    pinned.append((dockerfile, pins.folder(os.path.dirname(dockerfile) or ".", "context")))
        elif isinstance(spec, Reference):
            with blaming(locate, "directory" if spec.directory else "file"):
                if spec.file and os.path.isdir(self._project.absolute(spec.file)):
                    raise ValueError("this is a folder; write `directory` in place of `file`")
                if spec.script:
                    self._project.existing(spec.script, self._project.absolute(named[0]))
                ignore = () if spec.script else (*CACHES, ".git")
                pin = pins.folder if spec.directory else pins.pin
                pinned.append((named[0], pin(named[0], "reference", ignore=ignore, links=bool(spec.script))))
        for at, agent in _agents(spec):
            for index, plugin in enumerate(agent.plugins or ()):
                with blaming(locate, *at, "plugins", index, "path"):
                    rules = {"ignore": (*CACHES, ".git", ".venv", ".DS_Store"), "only": pins.plugin(plugin.path).parts}
                    pinned.append((plugin.path, pins.folder(plugin.path, "plugin", **rules)))
        with blaming(locate):
            rest = dict.fromkeys(path for path in named if path not in dict(pinned))
            return pinned + [(path, pins.pin(path, "context", ignore=CACHES)) for path in rest]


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


def _stands_alone(error: Any, layer: Layer) -> bool:
    """Whether an error holds whatever the other layers add."""
    if error["type"] == "extra_forbidden":
        return bool(layer.only_for) or not (len(error["loc"]) == 1 and harnesses_with(error["loc"][0]))
    whole = error["type"] in ("value_error", "unknown_kind") and isinstance(error["input"], dict)
    return error["input"] is not None and error["type"] != "missing" and not whole


def _unset(name: str, merged: Merged, kind: Any) -> Merged:
    """Drops each null that stands for "as if nobody had written it", and for `oracle` other harnesses' settings."""
    if kind == "oracle":
        for key in [key for key in merged.parts or () if key not in Agent.model_fields and harnesses_with(key)]:
            merged = without(merged, (key,))
    nulls = list(_nulls(merged, ()))
    if not nulls:
        return merged
    try:
        adapter(ANNOTATIONS[name]).validate_python(merged.plain())
        refused = set()
    except ValidationError as error:
        errors = [found for found in error.errors() if found["input"] is None]
        refused = {e["loc"] for e in errors if e["type"] != "extra_forbidden" or harnesses_with(e["loc"][-1])}
    for path, source in nulls:
        if path in refused or (source == "cli" and len(path) > 1):
            merged = without(merged, path)
    return merged


def _nulls(merged: Merged, path: KeyPath) -> Iterator[tuple[KeyPath, Source]]:
    if merged.parts is None and merged.value is None:
        yield path, merged.layer.source
    elif merged.parts and not merged.is_list:
        for key, part in merged.parts.items():
            yield from _nulls(part, (*path, key))
