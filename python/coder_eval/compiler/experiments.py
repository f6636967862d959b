"""An experiment file as variants, each a list of layers."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from itertools import combinations, product
from math import prod
from typing import Any

from attrs import evolve, frozen

from coder_eval.compiler.diagnostics import CompileError, Diagnostic, Diagnostics, nearest, suggest
from coder_eval.compiler.documents import Document, Place
from coder_eval.compiler.layers import BLOCKS, RULES, Layer, Source, merge
from coder_eval.compiler.reading import parse_document, read_prompt
from coder_eval.compiler.specs import Choice, Defaults, ExperimentFile, Id, Mutation
from coder_eval.compiler.validation import unknown_type, validate
from coder_eval.harnesses import HARNESSES
from coder_eval.plan import Variant
from coder_eval.task import CLEAN_UP

MAX_VARIANTS = 1_000
BUILT_IN = parse_document(
    "the built-in experiment",
    f"""\
experiment_id: default
defaults:
  agent:
    type: claude-code
    permission_mode: acceptEdits
    by_type:
      claude-code:
        model: claude-sonnet-4-6
  run_limits:
    max_turns: 100
    task_timeout: 600
    turn_timeout: 300
  sandbox:
    driver: tempdir
  post_run:
    - command: {CLEAN_UP}
variants:
  - variant_id: default
""",
)
_WHOLE = {"repeats", "initial_prompt", "initial_prompt_file"}
_SHORT_AXES: dict[str, Callable[[str | None], dict[str, Any]]] = {
    "harness": lambda value: {"type": value},
    "model": lambda value: {"model": value},
    "plugin": lambda value: {"plugins": value and [{"type": "local", "path": value}]},
}


@frozen
class Part:
    """What `defaults`, a listed variant or one value of an axis says."""

    source: Source
    spec: Defaults
    place: Place

    def layers(self) -> list[Layer]:
        values = {block: _as_written(getattr(self.spec, block)) for block in BLOCKS}
        if self.source == "default":
            del values["post_run"]
        short = {key: _as_written(getattr(self.spec, key)) for key in ("driver", "template_sources")}
        layers = [Layer(self.source, values, self.place)]
        if sandbox := {key: value for key, value in short.items() if value is not None}:
            layers.append(Layer(self.source, {"sandbox": sandbox}, self.place, depth=1))
        return layers


def _as_written(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


@frozen(eq=False)
class Arm:
    """A variant, with all that the experiment gives it."""

    variant: Variant
    place: Place
    layers: list[Layer]
    repeats: tuple[int, Source] | None
    prompt: str | None
    mutations: list[tuple[Mutation, Place]]

    @cached_property
    def writes(self) -> set[str]:
        return {block for layer in self.layers for block, value in layer.values.items() if value is not None}


@frozen
class Experiment:
    spec: ExperimentFile
    defaults: list[Layer]
    arms: list[Arm]

    @property
    def rate_card(self) -> dict[str, Any]:
        return {
            name: rate.model_dump(mode="json", exclude_unset=True) for name, rate in sorted(self.spec.prices.items())
        }


def load_experiment(document: Document, diagnostics: Diagnostics) -> Experiment:
    """Raises `CompileError` when the file is too broken to give variants."""
    top = Place(document)
    spec: ExperimentFile = validate(ExperimentFile, document.data, top.at)
    place = Place(document, ("defaults",), "the experiment's defaults")
    defaults = [Part("experiment-defaults", spec.defaults or Defaults(), place)]
    if document is not BUILT_IN:
        place = Place(BUILT_IN, ("defaults",), "the built-in defaults")
        defaults.insert(0, Part("default", Defaults.model_validate(BUILT_IN.data["defaults"]), place))
    arms = []
    for index, listed in enumerate(spec.variants):
        part = Part("variant", listed, Place(document, ("variants", index), f"variant `{listed.variant_id}`"))
        variant = Variant(variant_id=listed.variant_id, description=listed.description)
        arms.append(_arm(variant, part.place.below("variant_id"), defaults, [part], diagnostics))
    matrix = top.below("matrix")
    arms += [_arm(v, at, defaults, parts, diagnostics) for v, at, parts in _cross(spec.matrix, matrix, diagnostics)]
    ids = [arm.variant.variant_id for arm in arms]
    if not ids and not diagnostics.failures:
        diagnostics.error("no-variants", "the experiment has no variant", top, "add `variants` or `matrix`")
    if ids and spec.baseline is not None and spec.baseline not in ids:
        message = f"there is no variant `{spec.baseline}`"
        diagnostics.error("unknown-variant", message, top.below("baseline"), suggest(spec.baseline, ids))
    layers = [split for part in defaults for layer in part.layers() for split in _by_type(layer, diagnostics)]
    return Experiment(spec, layers, arms)


def _arm(variant: Variant, place: Place, defaults: list[Part], own: list[Part], diagnostics: Diagnostics) -> Arm:
    repeats, prompt, mutations = None, None, []
    for part in (*defaults, *own):
        repeats = (part.spec.repeats, part.source) if part.spec.repeats else repeats
        listed = enumerate(part.spec.prompt_mutations or ())
        mutations += [(mutation, part.place.below("prompt_mutations", index)) for index, mutation in listed]
        if isinstance(part.spec, Choice) and (text := _prompt(part.spec, part.place, diagnostics)):
            prompt, mutations = text, [(m, at) for m, at in mutations if at.path[0] == "matrix"]
    return Arm(variant, place, [layer for part in own for layer in part.layers()], repeats, prompt, mutations)


def _prompt(choice: Choice, place: Place, diagnostics: Diagnostics) -> str | None:
    if choice.initial_prompt_file is None:
        return choice.initial_prompt
    path = os.path.join(os.path.dirname(place.document.path), choice.initial_prompt_file)
    with diagnostics.collecting():
        return read_prompt(path, place.below("initial_prompt_file"))
    return None


def _by_type(layer: Layer, diagnostics: Diagnostics) -> list[Layer]:
    """The layer without `agent.by_type`, then a layer for each of its entries."""
    agent = dict(layer.values.get("agent") or {})
    place = layer.locate(("agent", "by_type"))
    entries = agent.pop("by_type", None) or {}
    layers = [evolve(layer, values=layer.values | {"agent": agent or None})]
    with diagnostics.collecting():
        for kind, entry in validate(dict[str, dict[str, Any] | None], entries, place.at).items():
            here = place.below(kind)
            if kind not in HARNESSES and nearest(kind, HARNESSES.names()):
                diagnostics.add(unknown_type(kind, HARNESSES.names(), here.key()))
            elif kind not in HARNESSES:
                message = f"no installed harness is called `{kind}`, so this entry is never used"
                diagnostics.warn("unknown-type", message, here.key(), "install its plugin, or remove the entry")
            elif entry and "type" in entry:
                way_out = "remove it: the entry's name is the type"
                diagnostics.error("unknown-key", "a `by_type` entry cannot set `type`", here.below("type"), way_out)
            else:
                layers.append(Layer(layer.source, {"agent": entry}, here, depth=1, only_for=kind))
    return layers


def _cross(matrix: dict[str, Any], place: Place, diagnostics: Diagnostics) -> list[tuple[Variant, Place, list[Part]]]:
    axes = {name: _axis(name, values, place.below(name)) for name, values in matrix.items() if name != "exclude"}
    if (size := prod(map(len, axes.values()))) > MAX_VARIANTS:
        message = f"the matrix has {size:,} combinations, and the limit is {MAX_VARIANTS:,}"
        raise CompileError(Diagnostic("too-large", message, place, "split it into several experiments"))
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
        raise CompileError(Diagnostic("invalid-value", message, place, way_out))
    else:
        choices = validate(dict[str, Choice | None], values, place.at)
        found = [(name, choice or Choice(), place.below(name)) for name, choice in choices.items()]
    parts = {name: Part("variant", spec, evolve(at, layer=f"the matrix's {axis} `{name}`")) for name, spec, at in found}
    if not parts or len(parts) < len(found):
        message = f"axis `{axis}` has {'two values of one name' if parts else 'no value'}"
        raise CompileError(Diagnostic("invalid-value", message, place, "give it distinct values"))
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
