"""An experiment file as variants, each a list of layers."""

import os
from functools import cached_property
from typing import Any

from attrs import evolve, frozen

from coder_eval.compiler.diagnostics.found import Diagnostics, refusal
from coder_eval.compiler.diagnostics.places import Document, Place
from coder_eval.compiler.diagnostics.validation import validate
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.layer.matrix import cross
from coder_eval.compiler.layer.merge import Layer, Source, anchor_layers
from coder_eval.compiler.layer.parts import Part, split_by_type
from coder_eval.compiler.load.project import Project
from coder_eval.compiler.load.reading import parse_document, read_prompt
from coder_eval.compiler.load.specs import Choice, Defaults, ExperimentFile, Mutation
from coder_eval.plan import Variant
from coder_eval.task import CLEAN_UP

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
    document: Document
    spec: ExperimentFile
    defaults: list[Layer]
    arms: list[Arm]

    @property
    def rate_card(self) -> dict[str, Any]:
        return {
            name: rate.model_dump(mode="json", exclude_unset=True) for name, rate in sorted(self.spec.prices.items())
        }

    def anchored(self, project: Project) -> "Experiment":
        folder = os.path.dirname(self.document.path) or project.root
        arms = [evolve(arm, layers=anchor_layers(arm.layers, folder, project)) for arm in self.arms]
        return evolve(self, arms=arms, defaults=anchor_layers(self.defaults, folder, project))


def load_experiment(document: Document, diagnostics: Diagnostics) -> Experiment:
    """Raises `CompileError` when the file is too broken to give variants."""
    top = Place(document)
    if isinstance(document.data, dict) and "task_id" in document.data and "experiment_id" not in document.data:
        raise refusal("not-an-experiment", "this is a task, not an experiment", top, "pass it without `-e`")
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
    arms += [_arm(v, at, defaults, parts, diagnostics) for v, at, parts in cross(spec.matrix, matrix, diagnostics)]
    ids = [arm.variant.variant_id for arm in arms]
    if not ids and not diagnostics.failures:
        diagnostics.error("no-variants", "the experiment has no variant", top, "add `variants` or `matrix`")
    if ids and spec.baseline is not None and spec.baseline not in ids:
        message = f"there is no variant `{spec.baseline}`"
        diagnostics.error("unknown-variant", message, top.below("baseline"), suggest(spec.baseline, ids))
    layers = [split for part in defaults for layer in part.layers() for split in split_by_type(layer, diagnostics)]
    return Experiment(document, spec, layers, arms)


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
