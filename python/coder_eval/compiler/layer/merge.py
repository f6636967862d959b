"""The five layers, and the one merge that keeps each value's source."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, Literal

from attrs import evolve, frozen

from coder_eval.compiler.diagnostics.places import KeyPath, Place
from coder_eval.compiler.load.project import Project
from coder_eval.compiler.load.slots import anchored

Source = Literal["default", "experiment-defaults", "task", "variant", "cli"]
BLOCKS = ("agent", "run_limits", "sandbox", "pre_run", "post_run", "simulation", "checker_context")


class Rule(Enum):
    """How lists combine. Any other list is replaced whole, and mappings merge key by key."""

    APPEND = auto()
    TASK_FIRST = auto()
    UNION = auto()


RULES: dict[KeyPath, Rule] = {
    ("pre_run",): Rule.APPEND,
    ("post_run",): Rule.TASK_FIRST,
    ("sandbox", "template_sources"): Rule.TASK_FIRST,
    ("sandbox", "docker", "env_passthrough_extra"): Rule.APPEND,
    ("agent", "disallowed_tools"): Rule.UNION,
    ("agent", "claude_settings", "permissions", "deny"): Rule.UNION,
}


@frozen(eq=False)
class Layer:
    source: Source
    values: dict[str, Any]
    """Under a task file's keys."""
    place: Place
    depth: int = 0
    """How many leading keys `place` stands for: `driver` is written without `sandbox`."""
    only_for: str | None = None
    """The harness that a `by_type` entry waits for."""

    def locate(self, path: KeyPath) -> Place:
        return self.place.below(*path[self.depth :])


@frozen
class Merged:
    """A value, and who wrote it where. A mapping or a combined list holds one of these for each of its parts."""

    layer: Layer
    path: KeyPath
    value: Any = None
    parts: dict[Any, "Merged"] | None = None
    is_list: bool = False

    def plain(self) -> Any:
        if self.parts is None:
            return self.value
        parts = {key: part.plain() for key, part in self.parts.items()}
        return list(parts.values()) if self.is_list else parts

    def find(self, path: KeyPath) -> tuple["Merged", KeyPath]:
        if path and self.parts and path[0] in self.parts:
            return self.parts[path[0]].find(path[1:])
        return self, path

    def locate(self, path: KeyPath) -> Place:
        found, rest = self.find(path)
        return found.layer.locate(found.path + rest)

    def sources(self, name: str) -> Iterator[tuple[str, Source]]:
        if self.is_list or not self.parts:
            yield name, self.layer.source
        for key, part in (self.parts or {}).items():
            yield from part.sources(f"{name}.{key}")


def merge(block: str, layers: Iterable[Layer]) -> Merged | None:
    """One block through the layers, lowest first. None if no layer writes it."""
    writers = [layer for layer in layers if layer.values.get(block) is not None]
    merged = None
    for layer in _for_final_type(writers) if block == "agent" else writers:
        merged = _lay(merged, layer.values[block], layer, (block,))
    return merged


def _for_final_type(layers: list[Layer]) -> list[Layer]:
    agents = [layer.values["agent"] for layer in layers if isinstance(layer.values["agent"], dict)]
    final = next((agent["type"] for agent in reversed(agents) if agent.get("type") is not None), None)
    return [layer for layer in layers if layer.only_for in (None, final)]


def _lay(below: Merged | None, value: Any, layer: Layer, path: KeyPath) -> Merged:
    rule = RULES.get(path)
    if isinstance(value, dict):
        return _lay_mapping(below, value, layer, path)
    if rule and isinstance(value, list):
        old = list(below.parts.values()) if below and below.is_list and below.parts else []
        new = [Merged(layer, (*path, index), item) for index, item in enumerate(value)]
        if rule is Rule.UNION:
            new = [item for item in new if all(item.value != kept.value for kept in old)]
        items = new + old if rule is Rule.TASK_FIRST and layer.source == "task" else old + new
        return Merged(layer, path, parts=dict(enumerate(items)), is_list=True)
    if value is None and below and layer.source != "cli" and (rule in (Rule.APPEND, Rule.TASK_FIRST)):
        return below
    return Merged(layer, path, value)


def _lay_mapping(below: Merged | None, value: dict[str, Any], layer: Layer, path: KeyPath) -> Merged:
    parts = dict(below.parts) if below and below.parts and not below.is_list else {}
    if path == ("agent",):
        value = _take_prompt_slot(parts, value)
    for key, item in value.items():
        if item is None and key == "type" and path == ("agent",):
            continue
        parts[key] = _lay(parts.get(key), item, layer, (*path, key))
    return Merged(layer, path, parts=parts)


def _take_prompt_slot(parts: dict[Any, Merged], agent: dict[str, Any]) -> dict[str, Any]:
    """`system_prompt` and `system_prompt_file` are one slot. Blank text is no prompt, and displaces no file."""
    prompt = agent.get("system_prompt", "")
    if agent.get("system_prompt_file") is not None:
        parts.pop("system_prompt", None)
    if isinstance(prompt, str) and not prompt.strip():
        return agent | {"system_prompt": None} if "system_prompt" in agent else agent
    parts.pop("system_prompt_file", None)
    return agent


def without(merged: Merged, path: KeyPath) -> Merged:
    parts = dict(merged.parts or {})
    if path[0] in parts and len(path) > 1:
        parts[path[0]] = without(parts[path[0]], path[1:])
    else:
        parts.pop(path[0], None)
    return merged if merged.parts is None or merged.is_list else evolve(merged, parts=parts)


def anchor_layers(layers: Iterable[Layer], folder: str, project: Project) -> list[Layer]:
    """The layers, with the paths that were written in `folder` in the plan's form."""
    return [evolve(layer, values=anchored(layer.values, folder, project)) for layer in layers]
