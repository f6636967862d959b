"""An experiment's `matrix`: the cross product of its axes, less the exclusions."""

import os
import re
from collections.abc import Iterator
from itertools import combinations, product
from math import prod
from typing import Any

from attrs import evolve

from coder_eval.compiler.diagnostics.diagnostic import Diagnostics, compile_error
from coder_eval.compiler.diagnostics.places import Place
from coder_eval.compiler.diagnostics.validation import validate
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.layer.merge import BLOCKS, LIST_RULES, merge
from coder_eval.compiler.layer.sections import ExperimentSection
from coder_eval.compiler.load.specs import Choice, Id
from coder_eval.plan import Variant

MAX_VARIANTS = 1_000
_LIST_AXES = ("harness", "model", "plugin", "instructions")
"""The axes that may be written as a plain list of values."""

Axis = dict[str, ExperimentSection]
"""The settings of each of an axis's values, by the value's name."""
Combination = dict[str, str]
"""The name of a value for each axis."""


def matrix_variants(
    matrix: dict[str, Any], place: Place, diagnostics: Diagnostics
) -> list[tuple[Variant, list[ExperimentSection]]]:
    """Each variant, with the section that each axis gives it."""
    axes = {}
    for name, values in matrix.items():
        if name != "exclude":
            axes[name] = _read_axis(name, values, place.below(name))
    size = prod(map(len, axes.values()))
    if size > MAX_VARIANTS:
        message = f"the matrix has {size:,} combinations, and the limit is {MAX_VARIANTS:,}"
        raise compile_error("too-large", message, place, "split it into several experiments")

    exclusions = _read_exclusions(matrix.get("exclude") or [], axes, place.below("exclude"), diagnostics)
    _check_overlaps(axes, diagnostics)
    if not axes:
        return []

    variants = []
    for names in product(*axes.values()):
        combination = dict(zip(axes, names, strict=True))
        if _is_excluded(combination, exclusions):
            continue
        sections = [axes[axis][name] for axis, name in combination.items()]
        variants.append((_variant(combination, sections, place), sections))
    return variants


def _is_excluded(combination: Combination, exclusions: list[Combination]) -> bool:
    return any(exclusion.items() <= combination.items() for exclusion in exclusions)


def _variant(combination: Combination, sections: list[ExperimentSection], place: Place) -> Variant:
    slugs = []
    for name in combination.values():
        slug = re.sub(r"[^\w.-]+", "-", name)
        slugs.append(slug.strip(".-"))
    variant_id = validate(Id, "_".join(slugs), lambda _: place)

    descriptions = []
    for section in sections:
        if isinstance(section.spec, Choice) and section.spec.description:
            descriptions.append(section.spec.description)
    return Variant(variant_id=variant_id, description=" ".join(descriptions), axes=combination)


def _read_axis(axis: str, values: Any, place: Place) -> Axis:
    sections = {}
    for name, choice, choice_place in _choices(axis, values, place):
        if name in sections:
            message = f"axis `{axis}` has two values with the same name"
            raise compile_error("invalid-value", message, place, "give it distinct values")
        labelled = evolve(choice_place, layer=f"the matrix's {axis} `{name}`")
        sections[name] = ExperimentSection("variant", choice, labelled)
    if not sections:
        raise compile_error("invalid-value", f"axis `{axis}` has no value", place, "add one, or remove the axis")
    return sections


def _choices(axis: str, values: Any, place: Place) -> Iterator[tuple[str, Choice, Place]]:
    if not isinstance(values, list):
        choices = validate(dict[str, Choice | None], values, place.at)
        for name, choice in choices.items():
            yield name, choice or Choice(), place.below(name)
        return

    if axis not in _LIST_AXES:
        message = "only the axes `harness`, `model`, `plugin` and `instructions` can be lists"
        way_out = "map each name to its settings, as in `terse: {agent: {system_prompt: Be brief.}}`"
        raise compile_error("invalid-value", message, place, way_out)
    items = validate(tuple[str | None, ...], values, place.at)
    for index, item in enumerate(items):
        choice = Choice(agent=_agent_settings(axis, item))
        yield _value_name(axis, item), choice, place.below(index)


def _agent_settings(axis: str, value: str | None) -> dict[str, Any]:
    if axis == "harness":
        return {"type": value}
    if axis == "model":
        return {"model": value}
    if axis == "instructions":
        return {"instructions": value}
    if not value:
        return {"plugins": value}
    return {"plugins": [{"type": "local", "path": value}]}


def _value_name(axis: str, value: str | None) -> str:
    if value is None and axis == "instructions":
        return "untouched"
    if value is None:
        return f"no-{axis}"
    if axis != "plugin":
        return value
    folder = os.path.basename(os.path.normpath(value))
    return folder.strip(".") or "plugin"


def _read_exclusions(written: Any, axes: dict[str, Axis], place: Place, diagnostics: Diagnostics) -> list[Combination]:
    """An exclusion gives a value by its name, or as the axis lists it."""
    entries = validate(list[dict[str, str | None]], written, place.at)
    exclusions = []
    for index, entry in enumerate(entries):
        exclusion = {}
        for axis, value in entry.items():
            known = axes.get(axis, {})
            name = value if value in known else _value_name(axis, value)
            exclusion[axis] = name
            value_place = place.below(index, axis)
            if axis not in axes:
                message = f"the matrix has no axis `{axis}`"
                diagnostics.error("unknown-key", message, value_place.key(), suggest(axis, axes))
            elif name not in known:
                message = f"axis `{axis}` has no `{name}`"
                diagnostics.error("invalid-value", message, value_place, suggest(name, known))
        exclusions.append(exclusion)
    return exclusions


def _check_overlaps(axes: dict[str, Axis], diagnostics: Diagnostics) -> None:
    """If two axes set one key, one value would be lost, and a variant would not be what its name says."""
    places: dict[str, dict[str, Place]] = {}
    for axis, sections in axes.items():
        places[axis] = {}
        for section in sections.values():
            for key in _replaced_keys(section):
                places[axis][key] = section.place

    for first, second in combinations(axes, 2):
        shared_keys = places[first].keys() & places[second].keys()
        for key in sorted(shared_keys):
            message = f"axes `{first}` and `{second}` both set `{key}`"
            diagnostics.error("overlapping-axes", message, places[second][key], "set it on one axis only")


def _replaced_keys(section: ExperimentSection) -> set[str]:
    """The dotted keys whose values the section replaces. Lists that combine lose nothing, so they are left out."""
    combining = tuple(".".join(map(str, path)) for path in LIST_RULES)
    layers = section.layers()
    keys = set()
    for block in BLOCKS:
        merged = merge(block, layers)
        if merged is None or not merged.parts:
            continue
        for key, _ in merged.sources(block):
            if not key.startswith(combining):
                keys.add(key)

    written = section.spec.model_fields_set
    if "repeats" in written:
        keys.add("repeats")
    if "initial_prompt" in written or "initial_prompt_file" in written:
        keys.add("initial_prompt")
    return keys
