"""An experiment as a whole, and the ids of its tasks and variants."""

import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from coder_eval.compiler.check.problems import unfilled
from coder_eval.compiler.diagnostics.found import Diagnostics
from coder_eval.compiler.diagnostics.places import KeyPath, Place
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.layer.experiments import Arm, Experiment
from coder_eval.plan import Cell


def check_ids(what: str, ids: Iterable[tuple[str, Place]], diagnostics: Diagnostics) -> None:
    seen: dict[str, tuple[str, Place]] = {}
    for name, place in ids:
        if (key := unicodedata.normalize("NFC", name).casefold()) in seen:
            way_out = "rename one; ids name folders, so they must differ by more than case"
            note = f"`{seen[key][0]}` is at {seen[key][1].position()}"
            diagnostics.error("duplicate-id", f"two {what}s have the id `{name}`", place, way_out, note)
        seen.setdefault(key, (name, place))


def check_variants(experiment: Experiment, diagnostics: Diagnostics) -> None:
    """Their ids differ, and those that the gate names exist."""
    check_ids("variant", ((arm.variant.variant_id, arm.place) for arm in experiment.arms), diagnostics)
    names, gate = [arm.variant.variant_id for arm in experiment.arms], experiment.spec.gate
    if not (gate and names):
        return
    globs: list[tuple[KeyPath, str]] = [(("variants", i), glob) for i, glob in enumerate(gate.variants or ())]
    globs += [(("rules", i, "variant"), rule.variant) for i, rule in enumerate(gate.rules) if rule.variant]
    for path, pattern in globs:
        if not any(fnmatchcase(name, pattern) for name in names):
            place = Place(experiment.document, ("gate", *path))
            diagnostics.error("unknown-variant", f"no variant matches `{pattern}`", place, suggest(pattern, names))


def check_effects(arms: Sequence[Arm], cells: Iterable[Cell], idle: Iterable[Place], diagnostics: Diagnostics) -> None:
    """Warns of what changes nothing. `idle` has the prompt mutations that matched no prompt."""
    for place in sorted(idle, key=lambda place: str(place.path)):
        diagnostics.warn("idle-mutation", "this mutation changes no prompt", place, "correct it, or remove it")
    prints: dict[str, list[str]] = {arm.variant.variant_id: [] for arm in arms}
    for cell in cells:
        prints[cell.variant_id] += (cell.agent_fingerprint, cell.grading_fingerprint)
    first: dict[tuple[str, ...], str] = {}
    for arm in arms:
        name = arm.variant.variant_id
        if "${row." in f"{arm.prompt}{[mutation.apply('') for mutation, _ in arm.mutations]}":
            problem = unfilled(())
            diagnostics.warn(problem.code, problem.message, arm.place, problem.help)
        if (twin := first.setdefault(tuple(prints[name]), name)) != name:
            message = f"variants `{twin}` and `{name}` are identical on every task"
            way_out = "see `coder-eval explain`; a flag beats a variant. Keep both only to measure noise"
            diagnostics.warn("identical-variants", message, arm.place, way_out)
