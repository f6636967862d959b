"""Reads an experiment file as variants, each with its own layers."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from attrs import evolve, frozen

from coder_eval.compiler.diagnostics.diagnostic import Diagnostics, compile_error
from coder_eval.compiler.diagnostics.places import Document, Place
from coder_eval.compiler.diagnostics.validation import validate
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.layer.matrix import matrix_variants
from coder_eval.compiler.layer.merge import Layer, Source, anchor_layers
from coder_eval.compiler.layer.sections import ExperimentSection, split_by_type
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
class VariantConfig:
    """A variant, with all that the experiment gives it."""

    entry: Variant
    """What the plan records of it."""
    place: Place
    layers: list[Layer]
    repeats: tuple[int, Source] | None
    """The number of repeats that the experiment asks for, and the layer that wrote it."""
    prompt: str | None
    """Replaces each task's own prompt."""
    mutations: list[tuple[Mutation, Place]]
    defaults: list[Layer] | None = None
    """Replaces the experiment's own."""
    rewrite: Callable[[Sequence[Layer]], list[Layer]] | None = None
    """Changes all the layers of a task, as for the base side of `--against`."""

    @cached_property
    def variant_id(self) -> str:
        return self.entry.variant_id

    @cached_property
    def writes(self) -> set[str]:
        """The names of the blocks that the variant's own layers set."""
        names = {"agent", "sandbox"} if self.rewrite else set()
        for layer in self.layers:
            for name, value in layer.values.items():
                if value is not None:
                    names.add(name)
        return names


@frozen
class Experiment:
    document: Document
    spec: ExperimentFile
    defaults: list[Layer]
    """The layers below a task's own, the built-in ones first."""
    variants: list[VariantConfig]

    @property
    def rate_card(self) -> dict[str, Any]:
        """The experiment's own prices as plain data, sorted by model."""
        card = {}
        for model, rate in sorted(self.spec.prices.items()):
            card[model] = rate.model_dump(mode="json", exclude_unset=True)
        return card

    def anchored(self, project: Project) -> "Experiment":
        """A copy in which every layer's paths are in the plan's form."""
        folder = os.path.dirname(self.document.path) or project.root
        variants = []
        for variant in self.variants:
            layers = anchor_layers(variant.layers, folder, project)
            variants.append(evolve(variant, layers=layers))
        defaults = anchor_layers(self.defaults, folder, project)
        return evolve(self, variants=variants, defaults=defaults)


def load_experiment(document: Document, diagnostics: Diagnostics) -> Experiment:
    """Raises `CompileError` when the file is too broken to give variants."""
    top = Place(document)
    data = document.data
    if isinstance(data, dict) and "task_id" in data and "experiment_id" not in data:
        raise compile_error("not-an-experiment", "this is a task, not an experiment", top, "pass it without `-e`")
    spec: ExperimentFile = validate(ExperimentFile, data, top.at)
    defaults = _default_sections(document, spec)

    variants = []
    for index, listed in enumerate(spec.variants):
        place = Place(document, ("variants", index), f"variant `{listed.variant_id}`")
        section = ExperimentSection("variant", listed, place)
        entry = Variant(variant_id=listed.variant_id, description=listed.description)
        variants.append(_build_variant(entry, place.below("variant_id"), defaults, [section], diagnostics))
    for entry, sections in matrix_variants(spec.matrix, top.below("matrix"), diagnostics):
        variants.append(_build_variant(entry, sections[-1].place, defaults, sections, diagnostics))
    _check_has_baseline(variants, spec.baseline, top, diagnostics)

    default_layers = []
    for section in defaults:
        for layer in section.layers():
            default_layers += split_by_type(layer, diagnostics)
    return Experiment(document, spec, default_layers, variants)


def _default_sections(document: Document, spec: ExperimentFile) -> list[ExperimentSection]:
    sections = []
    if document is not BUILT_IN:
        built_in = Defaults.model_validate(BUILT_IN.data["defaults"])
        place = Place(BUILT_IN, ("defaults",), "the built-in defaults")
        sections.append(ExperimentSection("default", built_in, place))
    place = Place(document, ("defaults",), "the experiment's defaults")
    sections.append(ExperimentSection("experiment-defaults", spec.defaults or Defaults(), place))
    return sections


def _check_has_baseline(
    variants: list[VariantConfig], baseline: str | None, top: Place, diagnostics: Diagnostics
) -> None:
    ids = [variant.variant_id for variant in variants]
    if not ids:
        if not diagnostics.error_count:
            diagnostics.error("no-variants", "the experiment has no variant", top, "add `variants` or `matrix`")
    elif baseline is not None and baseline not in ids:
        message = f"there is no variant `{baseline}`"
        diagnostics.error("unknown-variant", message, top.below("baseline"), suggest(baseline, ids))


def _build_variant(
    entry: Variant,
    place: Place,
    defaults: list[ExperimentSection],
    own: list[ExperimentSection],
    diagnostics: Diagnostics,
) -> VariantConfig:
    layers = []
    prompt = None
    for section in own:
        layers += section.layers()
        prompt = _replacement_prompt(section, diagnostics) or prompt

    repeats = None
    for section in defaults + own:
        if section.spec.repeats:
            repeats = (section.spec.repeats, section.source)

    # The defaults do not mutate a variant's own prompt, but the other axes of a matrix do.
    mutating = own if prompt else defaults + own
    mutations = []
    for section in mutating:
        for index, mutation in enumerate(section.spec.prompt_mutations or ()):
            mutations.append((mutation, section.place.below("prompt_mutations", index)))
    return VariantConfig(entry, place, layers, repeats, prompt, mutations)


def _replacement_prompt(section: ExperimentSection, diagnostics: Diagnostics) -> str | None:
    choice = section.spec
    if not isinstance(choice, Choice):
        return None
    if choice.initial_prompt_file is None:
        return choice.initial_prompt
    folder = os.path.dirname(section.place.document.path)
    path = os.path.join(folder, choice.initial_prompt_file)
    with diagnostics.collecting():
        return read_prompt(path, section.place.below("initial_prompt_file"))
    return None
