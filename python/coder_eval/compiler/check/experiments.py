"""Checks an experiment as a whole, and the ids of its tasks and variants."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from coder_eval.compiler.check.problems import unfilled_placeholder
from coder_eval.compiler.diagnostics.diagnostic import Diagnostics
from coder_eval.compiler.diagnostics.places import KeyPath, Place
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.layer.experiments import Experiment, VariantConfig
from coder_eval.compiler.load.tasks import TaskFile
from coder_eval.plan import Cell
from coder_eval.spec.gate import Gate

FirstUses = dict[str, tuple[str, Place]]
"""Each id so far and its place, by its folded form."""


def with_distinct_ids(files: Iterable[TaskFile], diagnostics: Diagnostics) -> list[TaskFile]:
    """Reports each task whose id an earlier one has. Under `--skip-invalid`, it leaves those out."""
    first_uses: FirstUses = {}
    kept = []
    for file in files:
        with diagnostics.of_task(file.place.document.path) as errors:
            _check_ids("task", [(file.header.task_id, file.locate(("task_id",)))], diagnostics, first_uses)
        if not errors:
            kept.append(file)
    return kept


def _check_ids(noun: str, ids: Iterable[tuple[str, Place]], diagnostics: Diagnostics, first_uses: FirstUses) -> None:
    """Ids name folders, so they must differ on a file system that ignores case and Unicode form."""
    for name, place in ids:
        folded = unicodedata.normalize("NFC", name).casefold()
        if folded not in first_uses:
            first_uses[folded] = (name, place)
            continue
        first_name, first_place = first_uses[folded]
        message = f"two {noun}s have the id `{name}`"
        way_out = "rename one; ids name folders, so they must differ by more than case"
        note = f"`{first_name}` is at {first_place.position()}"
        diagnostics.error("duplicate-id", message, place, way_out, note)


def check_variants(experiment: Experiment, diagnostics: Diagnostics) -> None:
    """The variants' ids must differ, and those that the gate names must exist."""
    ids = [(variant.variant_id, variant.place) for variant in experiment.variants]
    _check_ids("variant", ids, diagnostics, {})

    gate = experiment.spec.gate
    if gate is None or not ids:
        return
    names = [name for name, _ in ids]
    for path, pattern in _variant_patterns(gate):
        if not any(fnmatchcase(name, pattern) for name in names):
            place = Place(experiment.document, ("gate", *path))
            message = f"no variant matches `{pattern}`"
            diagnostics.error("unknown-variant", message, place, suggest(pattern, names))


def _variant_patterns(gate: Gate) -> Iterator[tuple[KeyPath, str]]:
    for index, pattern in enumerate(gate.variants or ()):
        yield ("variants", index), pattern
    for index, rule in enumerate(gate.rules):
        if rule.variant:
            yield ("rules", index, "variant"), rule.variant


def check_effects(
    variants: Sequence[VariantConfig], cells: Iterable[Cell], idle: Iterable[Place], diagnostics: Diagnostics
) -> None:
    """Warns of what has no effect. `idle` has the places of the prompt mutations that matched no prompt."""
    for place in sorted(idle, key=lambda place: str(place.path)):
        message = "this mutation changes no prompt"
        diagnostics.warn("idle-mutation", message, place, "correct it, or remove it")
    for variant in variants:
        if _adds_row_placeholder(variant):
            problem = unfilled_placeholder(())
            diagnostics.warn(problem.code, problem.message, variant.place, problem.help)
    _check_identical_variants(variants, cells, diagnostics)


def _adds_row_placeholder(variant: VariantConfig) -> bool:
    if variant.prompt and "${row." in variant.prompt:
        return True
    return any("${row." in mutation.apply("") for mutation, _ in variant.mutations)


def _check_identical_variants(
    variants: Sequence[VariantConfig], cells: Iterable[Cell], diagnostics: Diagnostics
) -> None:
    fingerprints: dict[str, list[str]] = defaultdict(list)
    for cell in cells:
        fingerprints[cell.variant_id] += (cell.agent.fingerprint, cell.grading.fingerprint)

    first_with: dict[tuple[str, ...], str] = {}
    for variant in variants:
        name = variant.variant_id
        first = first_with.setdefault(tuple(fingerprints[name]), name)
        if first != name:
            message = f"variants `{first}` and `{name}` are identical on every task"
            way_out = (
                "a flag may override what sets them apart; see `coder-eval explain`. Keep both only to measure noise"
            )
            diagnostics.warn("identical-variants", message, variant.place, way_out)
