"""The five layers, and the one merge that keeps each value's source."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, Literal

from attrs import evolve, frozen

from coder_eval.compiler.diagnostics.places import KeyPath, Place
from coder_eval.compiler.load.path_keys import anchored
from coder_eval.compiler.load.project import Project

Source = Literal["default", "experiment-defaults", "task", "variant", "cli"]
"""The five layers, lowest first."""

BLOCKS = ("agent", "run_limits", "sandbox", "pre_run", "post_run", "simulation", "checker_context", "reward")
"""The top-level keys of a task that layers can set."""


class ListRule(Enum):
    """How the layers' lists combine. Any other list is replaced whole, and mappings merge key by key."""

    APPEND = auto()
    TASK_FIRST = auto()
    UNION = auto()


LIST_RULES: dict[KeyPath, ListRule] = {
    ("pre_run",): ListRule.APPEND,
    ("post_run",): ListRule.TASK_FIRST,
    ("sandbox", "template_sources"): ListRule.TASK_FIRST,
    ("sandbox", "prepare"): ListRule.TASK_FIRST,
    ("sandbox", "docker", "env_passthrough_extra"): ListRule.APPEND,
    ("agent", "disallowed_tools"): ListRule.UNION,
    ("agent", "claude_settings", "permissions", "deny"): ListRule.UNION,
}


@frozen(eq=False)
class Layer:
    source: Source
    values: dict[str, Any]
    """The settings, under a task file's keys."""
    place: Place
    depth: int = 0
    """How many leading keys `place` stands for. It is 1 for `driver`, which is written without `sandbox`."""
    only_for: str | None = None
    """For a `by_type` entry, the harness that it applies to."""

    def locate(self, path: KeyPath) -> Place:
        return self.place.at(path[self.depth :])


def anchor_layers(layers: Iterable[Layer], folder: str, project: Project) -> list[Layer]:
    """The layers, with the paths that were written in `folder` in the plan's form."""
    result = []
    for layer in layers:
        values = anchored(layer.values, folder, project)
        result.append(evolve(layer, values=values))
    return result


@frozen
class Merged:
    """A value, and who wrote it where. A mapping or a combined list holds one of these for each of its parts."""

    layer: Layer
    path: KeyPath
    value: Any = None
    parts: dict[Any, "Merged"] | None = None
    is_list: bool = False

    def plain(self) -> Any:
        """The value as plain data, without its sources."""
        if self.parts is None:
            return self.value
        if self.is_list:
            return [part.plain() for part in self.parts.values()]
        return {key: part.plain() for key, part in self.parts.items()}

    def locate(self, path: KeyPath) -> Place:
        """Where the value at this path was written, in the layer that won."""
        if path and self.parts and path[0] in self.parts:
            return self.parts[path[0]].locate(path[1:])
        return self.layer.locate(self.path + path)

    def sources(self, name: str) -> Iterator[tuple[str, Source]]:
        """Each dotted key below `name`, with the layer that wrote it."""
        if self.is_list or not self.parts:
            yield name, self.layer.source
        if self.parts:
            for key, part in self.parts.items():
                yield from part.sources(f"{name}.{key}")

    def without(self, path: KeyPath) -> "Merged":
        """A copy of a mapping that lacks the value at this path."""
        key = path[0]
        if self.parts is None or self.is_list or key not in self.parts:
            return self
        parts = dict(self.parts)
        if len(path) > 1:
            parts[key] = parts[key].without(path[1:])
        else:
            del parts[key]
        return evolve(self, parts=parts)


def merge(block: str, layers: Iterable[Layer]) -> Merged | None:
    """Merges one block through the layers, which come lowest first. Gives None if no layer writes it."""
    writers = [layer for layer in layers if layer.values.get(block) is not None]
    if block == "agent":
        harness = _chosen_harness(writers)
        writers = [layer for layer in writers if layer.only_for in (None, harness)]
    merged = None
    for layer in writers:
        merged = _overlay(merged, layer.values[block], layer, (block,))
    return merged


def _chosen_harness(layers: list[Layer]) -> Any:
    for layer in reversed(layers):
        agent = layer.values["agent"]
        if isinstance(agent, dict) and agent.get("type") is not None:
            return agent["type"]
    return None


def _overlay(lower: Merged | None, value: Any, layer: Layer, path: KeyPath) -> Merged:
    """Lays one layer's value over what the lower layers gave."""
    if isinstance(value, dict):
        return _overlay_mapping(lower, value, layer, path)
    rule = LIST_RULES.get(path)
    if rule is None:
        return Merged(layer, path, value)
    if isinstance(value, list):
        return _combine_lists(lower, value, layer, path, rule)
    # In a file, a null adds nothing to a list that is appended to. Only a flag can unset such a list.
    if value is None and lower and layer.source != "cli" and rule is not ListRule.UNION:
        return lower
    return Merged(layer, path, value)


def _combine_lists(lower: Merged | None, values: list[Any], layer: Layer, path: KeyPath, rule: ListRule) -> Merged:
    old: list[Merged] = []
    if lower and lower.is_list and lower.parts:
        old = list(lower.parts.values())

    new = []
    for index, value in enumerate(values):
        if rule is ListRule.UNION and any(item.value == value for item in old):
            continue
        new.append(Merged(layer, (*path, index), value))

    goes_first = rule is ListRule.TASK_FIRST and layer.source == "task"
    items = new + old if goes_first else old + new
    return Merged(layer, path, parts=dict(enumerate(items)), is_list=True)


def _overlay_mapping(lower: Merged | None, mapping: dict[str, Any], layer: Layer, path: KeyPath) -> Merged:
    parts = {}
    if lower and lower.parts and not lower.is_list:
        parts = dict(lower.parts)
    if path == ("agent",):
        mapping = _prepare_agent(mapping, parts)
    for key, value in mapping.items():
        parts[key] = _overlay(parts.get(key), value, layer, (*path, key))
    return Merged(layer, path, parts=parts)


def _prepare_agent(written: dict[str, Any], lower_parts: dict[Any, Merged]) -> dict[str, Any]:
    """Gives the agent's keys to overlay, and removes from `lower_parts` the system prompt that they displace."""
    agent = dict(written)
    if agent.get("type") is None:
        agent.pop("type", None)  # A null leaves the choice of harness to the lower layers.

    # `system_prompt` and `system_prompt_file` are two ways to write one setting.
    if agent.get("system_prompt_file") is not None:
        lower_parts.pop("system_prompt", None)
    if "system_prompt" in agent:
        prompt = agent["system_prompt"]
        if isinstance(prompt, str) and not prompt.strip():
            agent["system_prompt"] = None  # Blank text is no prompt, and displaces no file.
        else:
            lower_parts.pop("system_prompt_file", None)
    return agent
