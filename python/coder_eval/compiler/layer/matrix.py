"""An experiment's `matrix`: the cross product of its axes, less the exclusions."""

import os
import re
from collections.abc import Callable
from itertools import combinations, product
from math import prod
from typing import Any

from attrs import evolve

from coder_eval.compiler.diagnostics.found import Diagnostics, refusal
from coder_eval.compiler.diagnostics.places import Place
from coder_eval.compiler.diagnostics.validation import validate
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.layer.merge import BLOCKS, RULES, merge
from coder_eval.compiler.layer.parts import Part
from coder_eval.compiler.load.specs import Choice, Id
from coder_eval.plan import Variant

MAX_VARIANTS = 1_000
_WHOLE = {"repeats", "initial_prompt", "initial_prompt_file"}
_SHORT_AXES: dict[str, Callable[[str | None], dict[str, Any]]] = {
    "harness": lambda value: {"type": value},
    "model": lambda value: {"model": value},
    "plugin": lambda value: {"plugins": value and [{"type": "local", "path": value}]},
}


def cross(matrix: dict[str, Any], place: Place, diagnostics: Diagnostics) -> list[tuple[Variant, Place, list[Part]]]:
    axes = {name: _axis(name, values, place.below(name)) for name, values in matrix.items() if name != "exclude"}
    if (size := prod(map(len, axes.values()))) > MAX_VARIANTS:
        message = f"the matrix has {size:,} combinations, and the limit is {MAX_VARIANTS:,}"
        raise refusal("too-large", message, place, "split it into several experiments")
    exclusions = _exclusions(matrix.get("exclude") or [], axes, place.below("exclude"), diagnostics)
    _refuse_overlaps(axes, diagnostics)
    found = []
    for names in product(*axes.values()) if axes else ():
        chosen = dict(zip(axes, names, strict=True))
        if not any(exclusion.items() <= chosen.items() for exclusion in exclusions):
            parts = [axes[axis][name] for axis, name in chosen.items()]
            joined = "_".join(re.sub(r"[^\w.-]+", "-", name).strip(".-") for name in names)
            description = " ".join(filter(None, (getattr(part.spec, "description", "") for part in parts)))
            variant = Variant(variant_id=validate(Id, joined, lambda _: place), description=description, axes=chosen)
            found.append((variant, parts[-1].place, parts))
    return found


def _axis(axis: str, values: Any, place: Place) -> dict[str, Part]:
    if isinstance(values, list) and axis in _SHORT_AXES:
        listed = validate(tuple[str | None, ...], values, place.at)
        found = [(_label(axis, v), Choice(agent=_SHORT_AXES[axis](v)), place.below(i)) for i, v in enumerate(listed)]
    elif isinstance(values, list):
        way_out = "map each name to its settings, as in `terse: {agent: {system_prompt: Be brief.}}`"
        message = "only the axes `harness`, `model` and `plugin` can be lists"
        raise refusal("invalid-value", message, place, way_out)
    else:
        choices = validate(dict[str, Choice | None], values, place.at)
        found = [(name, choice or Choice(), place.below(name)) for name, choice in choices.items()]
    parts = {name: Part("variant", spec, evolve(at, layer=f"the matrix's {axis} `{name}`")) for name, spec, at in found}
    if not parts or len(parts) < len(found):
        message = f"axis `{axis}` has {'two values of one name' if parts else 'no value'}"
        raise refusal("invalid-value", message, place, "give it distinct values")
    return parts


def _label(axis: str, value: str | None) -> str:
    if value is None:
        return f"no-{axis}"
    return os.path.basename(os.path.normpath(value)).strip(".") or axis if axis == "plugin" else value


def _exclusions(
    written: Any, axes: dict[str, dict[str, Part]], place: Place, diagnostics: Diagnostics
) -> list[dict[str, str]]:
    exclusions = []
    for index, entry in enumerate(validate(list[dict[str, str | None]], written, place.at)):
        names = {axis: v if v in axes.get(axis, ()) else _label(axis, v) for axis, v in entry.items()}
        exclusions.append(names)
        for axis, name in names.items():
            here = place.below(index, axis)
            if axis not in axes:
                diagnostics.error("unknown-key", f"the matrix has no axis `{axis}`", here.key(), suggest(axis, axes))
            elif name not in axes[axis]:
                diagnostics.error("invalid-value", f"axis `{axis}` has no `{name}`", here, suggest(name, axes[axis]))
    return exclusions


def _refuse_overlaps(axes: dict[str, dict[str, Part]], diagnostics: Diagnostics) -> None:
    """One of the two values would be lost, and a variant would not be what its name says."""
    written = {axis: {key: part for part in parts.values() for key in _keys(part)} for axis, parts in axes.items()}
    for first, second in combinations(written, 2):
        for key in sorted(written[first].keys() & written[second].keys()):
            message = f"axes `{first}` and `{second}` both set `{key}`"
            diagnostics.error("overlapping-axes", message, written[second][key].place, "set it on one axis only")


def _keys(part: Part) -> set[str]:
    merged = {block: merge(block, part.layers()) for block in BLOCKS}
    keys = {key for block, tree in merged.items() if tree and tree.parts for key, _ in tree.sources(block)}
    keys |= {key.removesuffix("_file") for key in part.spec.model_fields_set & _WHOLE}
    combined = tuple(".".join(map(str, path)) for path in RULES)
    return {key for key in keys if not key.startswith(combined)}
