"""Merges one block, and makes it ready to be validated."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from coder_eval.compiler.diagnostics.diagnostic import Diagnostics, compile_error
from coder_eval.compiler.diagnostics.places import KeyPath, Place
from coder_eval.compiler.diagnostics.validation import (
    Locate,
    block_adapter,
    block_annotation,
    errors_at,
    explain_errors,
    harnesses_with,
    validate,
)
from coder_eval.compiler.layer.merge import Layer, Merged, Source, merge
from coder_eval.compiler.load.path_keys import INSTRUCTION_WORDS
from coder_eval.compiler.load.project import Project
from coder_eval.compiler.load.reading import read_prompt, read_text
from coder_eval.harnesses.base import Agent


class ResolvedBlock(NamedTuple):
    data: Any
    locate: Locate
    sources: dict[str, Source]
    """The layer that wrote each dotted key."""


class Resolver:
    def __init__(self, project: Project, diagnostics: Diagnostics) -> None:
        self._project = project
        self._diagnostics = diagnostics
        self._valid_alone: set[tuple[str, str]] = set()

    def resolve(self, name: str, layers: Sequence[Layer]) -> ResolvedBlock | None:
        """The block that the layers give, or None if no layer writes it. Raises `CompileError`."""
        merged = merge(name, layers)
        if merged is None:
            return None
        harness = None
        if name == "agent" and merged.parts:
            harness = merged.plain().get("type")
        for layer in layers:
            self.check_alone(name, layer, harness)

        if harness == "oracle":
            merged = _without_harness_settings(merged)
        merged = _without_unset(name, merged)
        data = merged.plain()
        if harness:
            self._inline_prompt_file(data, merged)
            self._inline_instructions(data, merged)

        sources = dict(merged.sources(name))
        if "agent.system_prompt_file" in sources:
            sources["agent.system_prompt"] = sources.pop("agent.system_prompt_file")
        return ResolvedBlock(data, merged.locate, sources)

    def _inline_prompt_file(self, agent: dict[str, Any], merged: Merged) -> None:
        """Replaces the agent's `system_prompt_file` with a `system_prompt`."""
        written = agent.pop("system_prompt_file", None)
        if written is None:
            return
        place = merged.locate(("system_prompt_file",))
        if agent.get("system_prompt") is not None:
            message = "`system_prompt` and `system_prompt_file` are both set"
            raise compile_error("invalid-value", message, place, "keep one of the two")
        text = validate(str, written, lambda _: place)
        with errors_at(lambda _: place):
            path = self._project.existing(text, self._project.root)
        agent["system_prompt"] = read_prompt(self._project.absolute(path), place)

    def _inline_instructions(self, agent: dict[str, Any], merged: Merged) -> None:
        """Replaces the path of an instruction file with its text."""
        written = agent.get("instructions")
        if not isinstance(written, str) or written in INSTRUCTION_WORDS:
            return
        place = merged.locate(("instructions",))
        if not os.path.isfile(self._project.absolute(written)) and "$" not in written:
            message = f"`{written}` is not a file"
            raise compile_error("missing-input", message, place, "write `repository`, `none`, or the path of a file")
        with errors_at(lambda _: place):
            path = self._project.existing(written, self._project.root)
        agent["instructions"] = {"text": read_text(self._project.absolute(path), place)}

    def check_alone(self, name: str, layer: Layer, harness: Any = None) -> None:
        """Reports what is wrong in one layer's share of a block, even if a higher layer hides it."""
        data = layer.values.get(name)
        if not isinstance(data, dict):
            return
        if name == "agent":
            data = dict(data)
            data.pop("system_prompt_file", None)
            if isinstance(data.get("instructions"), str):
                del data["instructions"]
            data["type"] = layer.only_for or data.get("type") or harness
        cache_key = (name, repr(data))
        if cache_key in self._valid_alone:
            return

        errors = [error for error in _errors_in(name, data) if _holds_in_any_merge(error, layer)]
        if not errors:
            self._valid_alone.add(cache_key)
            return

        def locate(path: KeyPath) -> Place:
            return layer.locate((name, *path))

        self._diagnostics.add(*explain_errors(errors, block_annotation(name), data, locate))


def _errors_in(name: str, data: Any) -> list[ErrorDetails]:
    try:
        block_adapter(name).validate_python(data)
    except ValidationError as error:
        return error.errors()
    return []


def _holds_in_any_merge(error: ErrorDetails, layer: Layer) -> bool:
    """Whether an error in one layer stays an error, whatever the other layers add."""
    kind = error["type"]
    if kind == "extra_forbidden":
        if layer.only_for or len(error["loc"]) != 1:
            return True
        # A higher layer may choose the harness that has this setting.
        return not harnesses_with(error["loc"][0])
    if kind == "missing" or error["input"] is None:
        return False
    concerns_whole_mapping = kind in ("value_error", "unknown_kind") and isinstance(error["input"], dict)
    return not concerns_whole_mapping


def _without_harness_settings(agent: Merged) -> Merged:
    """`oracle` runs suites that were written for a real harness, so it ignores that harness's own settings."""
    for key in list(agent.parts or ()):
        if key not in Agent.model_fields and harnesses_with(key):
            agent = agent.without((key,))
    return agent


def _without_unset(name: str, merged: Merged) -> Merged:
    """Drops each null that means "as if nobody had written this".

    Those are the nulls that their setting cannot hold, and the nulls that a flag wrote into a nested mapping.
    """
    nulls = list(_nulls(merged, ()))
    if not nulls:
        return merged

    not_nullable = set()
    for error in _errors_in(name, merged.plain()):
        if error["input"] is not None:
            continue
        is_misspelled = error["type"] == "extra_forbidden" and not harnesses_with(error["loc"][-1])
        if not is_misspelled:
            not_nullable.add(error["loc"])

    for path, source in nulls:
        is_nested_flag = source == "cli" and len(path) > 1
        if is_nested_flag or path in not_nullable:
            merged = merged.without(path)
    return merged


def _nulls(merged: Merged, path: KeyPath) -> Iterator[tuple[KeyPath, Source]]:
    if merged.parts is None:
        if merged.value is None:
            yield path, merged.layer.source
    elif not merged.is_list:
        for key, part in merged.parts.items():
            yield from _nulls(part, (*path, key))
