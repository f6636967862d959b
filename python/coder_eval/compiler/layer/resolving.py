"""One merged block, made ready to be validated."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from coder_eval.compiler.diagnostics.found import Diagnostics, refusal
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.diagnostics.validation import (
    ANNOTATIONS,
    Locate,
    blaming,
    block_adapter,
    explain_errors,
    harnesses_with,
    validate,
)
from coder_eval.compiler.layer.merge import Layer, Merged, Source, merge, without
from coder_eval.compiler.load.project import Project
from coder_eval.compiler.load.reading import read_prompt
from coder_eval.harnesses.base import Agent


class Resolved(NamedTuple):
    data: Any
    locate: Locate
    sources: dict[str, Source]
    """The layer that wrote each dotted key."""


class Resolver:
    def __init__(self, project: Project, diagnostics: Diagnostics) -> None:
        self._project, self._diagnostics = project, diagnostics
        self._checked: set[tuple[str, str]] = set()

    def resolve(self, name: str, layers: Sequence[Layer]) -> Resolved | None:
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
        sources = dict(merged.sources(name))
        if "agent.system_prompt_file" in sources:
            sources["agent.system_prompt"] = sources.pop("agent.system_prompt_file")
        return Resolved(data, merged.locate, sources)

    def _with_prompt_file(self, agent: dict[str, Any], merged: Merged) -> dict[str, Any]:
        place = merged.locate(("system_prompt_file",))
        if agent.get("system_prompt") is not None:
            message = "`system_prompt` and `system_prompt_file` are both set"
            raise refusal("invalid-value", message, place, "keep one of the two")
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
            block_adapter(name).validate_python(data)
            errors = []
        except ValidationError as error:
            errors = [found for found in error.errors() if _stands_alone(found, layer)]
        if not errors:
            self._checked.add(key)
        self._diagnostics.add(*explain_errors(errors, ANNOTATIONS[name], data, lambda at: layer.locate((name, *at))))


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
        block_adapter(name).validate_python(merged.plain())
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
