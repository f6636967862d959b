"""The compiler's steps, in order."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from attrs import evolve

from coder_eval.compiler.blocks import Blocks
from coder_eval.compiler.cells import Crossing
from coder_eval.compiler.checks import unfilled
from coder_eval.compiler.diagnostics import Diagnostic, Diagnostics, suggest
from coder_eval.compiler.discovery import discover, real
from coder_eval.compiler.documents import Document, KeyPath, Place
from coder_eval.compiler.experiments import BUILT_IN, Experiment, load_experiment
from coder_eval.compiler.layers import Layer
from coder_eval.compiler.layout import lay_out
from coder_eval.compiler.pins import Pins
from coder_eval.compiler.project import Project, find_root
from coder_eval.compiler.reading import read_document
from coder_eval.compiler.request import Request, command_line
from coder_eval.compiler.slots import anchored
from coder_eval.compiler.tasks import TaskFile, is_parked, read_header
from coder_eval.plan import Cell, Plan, Skipped, no_collections


class Compiled(NamedTuple):
    plan: Plan
    warnings: tuple[Diagnostic, ...]


@no_collections()
def compile_plan(request: Request) -> Compiled:
    """Raises `CompileError` with every mistake that it can find."""
    diagnostics = Diagnostics()
    cli = command_line(request, diagnostics)
    source, experiment = _experiment(request, diagnostics)
    documents = discover(_wanted(request, source, experiment), source, request.env, diagnostics)
    if not documents:
        _nothing_selected(diagnostics, "no task was found", "name task files, a glob, or a folder that holds some")
    pins = Pins(project := Project(find_root(documents, source, request.env), request.env))
    experiment = _anchor(experiment, os.path.dirname(source.path) if source else project.root, project)
    seed = experiment.spec.seed if request.seed is None else request.seed
    blocks = Blocks(pins, diagnostics)
    crossing = Crossing(experiment, _anchor_layers(cli, os.getcwd(), project), request, seed, blocks)
    for layer in experiment.defaults:
        if layer.only_for and layer.place.document is not BUILT_IN:
            blocks.check_alone("agent", layer)
    files, skipped = _select(documents, request, pins, diagnostics)
    cells: list[Cell] = []
    for file in files:
        with diagnostics.collecting():
            cells += crossing.cells(file)
    _check_experiment(experiment, crossing, cells, diagnostics)
    with diagnostics.collecting():
        trials = lay_out([] if diagnostics.failures else cells, request, seed)
    warnings = diagnostics.finish()
    spec, variants = experiment.spec, tuple(arm.variant for arm in experiment.arms)
    plan = Plan(
        root=Path(project.root),
        experiment_id=spec.experiment_id,
        experiment_path=project.relative(source.path) if source else None,
        description=spec.description,
        variants=variants,
        baseline=spec.baseline or variants[0].variant_id,
        gate=spec.gate,
        seed=seed,
        cells=tuple(cells),
        trials=trials,
        inputs=tuple(pins.inputs),
        values=tuple(blocks.values.items),
        skipped=tuple(skipped),
        prices=experiment.rate_card,
    )
    return Compiled(plan, warnings)


def _experiment(request: Request, diagnostics: Diagnostics) -> tuple[Document | None, Experiment]:
    """One that is broken has no variants, and the tasks are still checked as far as they can be alone."""
    if request.experiment is None:
        return None, load_experiment(BUILT_IN, diagnostics)
    source = Document(real(str(request.experiment)))
    with diagnostics.collecting():
        source = read_document(source.path)
        return source, load_experiment(source, diagnostics)
    return source, evolve(load_experiment(BUILT_IN, diagnostics), arms=[])


def _wanted(request: Request, source: Document | None, experiment: Experiment) -> list[tuple[str, Place | None]]:
    if request.tasks or not source or not experiment.spec.tasks:
        default = ["tasks"] if experiment.arms else []
        return [(str(pattern), None) for pattern in request.tasks or default]
    folder, listed = os.path.dirname(source.path), enumerate(experiment.spec.tasks)
    return [(os.path.normpath(os.path.join(folder, text)), Place(source, ("tasks", index))) for index, text in listed]


def _anchor_layers(layers: Iterable[Layer], folder: str, project: Project) -> list[Layer]:
    return [evolve(layer, values=anchored(layer.values, folder, project)) for layer in layers]


def _anchor(experiment: Experiment, folder: str, project: Project) -> Experiment:
    arms = [evolve(arm, layers=_anchor_layers(arm.layers, folder, project)) for arm in experiment.arms]
    return evolve(experiment, arms=arms, defaults=_anchor_layers(experiment.defaults, folder, project))


def _nothing_selected(diagnostics: Diagnostics, message: str, way_out: str) -> None:
    if not diagnostics.failures:
        diagnostics.error("no-tasks", message, None, way_out)
    diagnostics.finish()


def _select(
    documents: Sequence[Document], request: Request, pins: Pins, diagnostics: Diagnostics
) -> tuple[list[TaskFile], list[Skipped]]:
    files, skipped, tags = [], [], set()
    for document in documents:
        with diagnostics.collecting():
            parked = is_parked(document) and not request.include_skipped
            file = None if parked else read_header(document, pins, diagnostics)
            if file is None or (file.header.skip and not request.include_skipped):
                skipped.append(Skipped(path=pins.project.relative(document.path), reason="skip: true"))
                continue
            tags.update(own := set(file.header.tags))
            if (not request.tags or own & {*request.tags}) and not own & {*request.exclude_tags}:
                files.append(file)
    if not files and len(skipped) == len(documents):
        _nothing_selected(diagnostics, "every task says `skip: true`", "pass `--include-skipped` to run them")
    elif not files and not diagnostics.failures:
        unknown = [tag for tag in request.tags if tag not in tags]
        way_out = suggest(unknown[0], tags) if unknown and tags else "change `--tags` or `--exclude-tags`"
        _nothing_selected(diagnostics, "the tags select no task", way_out)
    _refuse_twins("task", ((file.header.task_id, file.locate(("task_id",))) for file in files), diagnostics)
    return files, skipped


def _refuse_twins(what: str, ids: Iterable[tuple[str, Place]], diagnostics: Diagnostics) -> None:
    seen: dict[str, tuple[str, Place]] = {}
    for name, place in ids:
        if (key := unicodedata.normalize("NFC", name).casefold()) in seen:
            way_out = "rename one; ids name folders, so they must differ by more than case"
            note = f"`{seen[key][0]}` is at {seen[key][1].position()}"
            diagnostics.error("duplicate-id", f"two {what}s have the id `{name}`", place, way_out, note)
        seen.setdefault(key, (name, place))


def _check_experiment(experiment: Experiment, crossing: Crossing, cells: list[Cell], diagnostics: Diagnostics) -> None:
    _refuse_twins("variant", ((arm.variant.variant_id, arm.place) for arm in experiment.arms), diagnostics)
    fingerprints: dict[str, list[str]] = {arm.variant.variant_id: [] for arm in experiment.arms}
    if gate := experiment.spec.gate:
        place = Place(experiment.arms[0].place.document, ("gate",)) if experiment.arms else None
        globs: list[tuple[KeyPath, str]] = [(("variants", i), glob) for i, glob in enumerate(gate.variants or ())]
        globs += [(("rules", i, "variant"), rule.variant) for i, rule in enumerate(gate.rules) if rule.variant]
        for path, glob in globs:
            if place and not any(fnmatchcase(name, glob) for name in fingerprints):
                way_out = suggest(glob, fingerprints)
                diagnostics.error("unknown-variant", f"no variant matches `{glob}`", place.below(*path), way_out)
    if diagnostics.failures:
        return
    for at in sorted(crossing.unmatched, key=lambda place: str(place.path)):
        diagnostics.warn("idle-mutation", "this mutation changes no prompt", at, "correct it, or remove it")
    for cell in cells:
        fingerprints[cell.variant_id] += (cell.agent_fingerprint, cell.grading_fingerprint)
    first: dict[tuple[str, ...], str] = {}
    for arm in experiment.arms:
        name = arm.variant.variant_id
        if "${row." in f"{arm.prompt}{[mutation.apply('') for mutation, _ in arm.mutations]}":
            problem = unfilled(())
            diagnostics.warn(problem.code, problem.message, arm.place, problem.help)
        if (twin := first.setdefault(tuple(fingerprints[name]), name)) != name:
            message = f"variants `{twin}` and `{name}` are identical on every task"
            way_out = "see `coder-eval explain`; a flag beats a variant. Keep both only to measure noise"
            diagnostics.warn("identical-variants", message, arm.place, way_out)
