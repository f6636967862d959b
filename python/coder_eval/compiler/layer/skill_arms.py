"""The experiment for a skill's own evals: each variant without the skill, and with it."""

from collections.abc import Sequence, Set
from typing import Any

from attrs import evolve

from coder_eval.compiler.diagnostics.places import Place
from coder_eval.compiler.layer.experiments import BUILT_IN, Experiment, VariantConfig
from coder_eval.compiler.layer.merge import Layer
from coder_eval.compiler.load.reading import parse_document
from coder_eval.plan import Cell, Variant
from coder_eval.spec.gate import Gate

SKILL_EVALS = parse_document(
    "the built-in experiment for skills",
    """\
experiment_id: skill-evals
verdict_on: score
until_decided: true
variants:
  - variant_id: without
    agent:
      plugins: []
  - variant_id: with
gate:
  variants: [with]
  pass_if_better: true
""",
)
AXIS = "skill"
_TRIGGER_REPEATS = 3


def with_skill_defaults(experiment: Experiment) -> Experiment:
    """What the user's own experiment writes is kept."""
    spec = experiment.spec
    update: dict[str, Any] = {}
    for key in ("verdict_on", "until_decided"):
        if key not in spec.model_fields_set:
            update[key] = SKILL_EVALS.data[key]
    if experiment.document is BUILT_IN:
        update["experiment_id"] = SKILL_EVALS.data["experiment_id"]
    return evolve(experiment, spec=spec.model_copy(update=update))


def with_skill_arms(experiment: Experiment) -> Experiment:
    """Each case names its own skill, so `with` sets nothing."""
    experiment = with_skill_defaults(experiment)
    if not experiment.variants or any(map(_chooses_plugins, experiment.variants)):
        return experiment

    spec = experiment.spec
    update: dict[str, Any] = {}
    variants = []
    gated = []
    for variant in experiment.variants:
        without, with_skill = _arms(variant, is_only=len(experiment.variants) == 1)
        if len(experiment.variants) > 1:
            with_skill = evolve(with_skill, entry=evolve(with_skill.entry, baseline=without.variant_id))
        variants += [without, with_skill]
        gated.append(with_skill.variant_id)
        if variant.variant_id == spec.baseline:
            update["baseline"] = without.variant_id
    gate = spec.gate or Gate.model_validate(SKILL_EVALS.data["gate"])
    if spec.gate is None or "variants" not in gate.model_fields_set:
        update["gate"] = gate.model_copy(update={"variants": tuple(gated)})
    return evolve(experiment, spec=spec.model_copy(update=update), variants=variants)


def without_idle_triggers(cells: Sequence[Cell], trigger_cases: Set[str], values: Sequence[Any]) -> list[Cell]:
    """A trigger case runs only where there are skills. It is in no comparison, so a few repeats are enough."""
    kept = []
    for cell in cells:
        if cell.task_id not in trigger_cases:
            kept.append(cell)
        elif values[cell.agent.keys["agent"]].get("plugins"):
            has_default_repeats = cell.sources is not None and values[cell.sources]["repeats"] == "default"
            kept.append(evolve(cell, repeats=_TRIGGER_REPEATS) if has_default_repeats else cell)
    return kept


def _chooses_plugins(variant: VariantConfig) -> bool:
    return any("plugins" in (layer.values.get("agent") or ()) for layer in variant.layers)


def _arms(variant: VariantConfig, *, is_only: bool) -> list[VariantConfig]:
    arms = []
    for index, written in enumerate(SKILL_EVALS.data["variants"]):
        name = written["variant_id"]
        entry = Variant(variant_id=name)
        if not is_only:
            axes = dict(variant.entry.axes) or {"variant": variant.variant_id}
            entry = evolve(variant.entry, variant_id=f"{variant.variant_id}_{name}", axes=axes | {AXIS: name})
        place = Place(SKILL_EVALS, ("variants", index), f"variant `{name}`")
        layer = Layer("variant", {"agent": written.get("agent")}, place)
        arms.append(evolve(variant, entry=entry, layers=[*variant.layers, layer]))
    return arms
