"""The compiler's steps, in order."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from attrs import evolve

from coder_eval.compiler.cells import CellBuilder
from coder_eval.compiler.check.experiments import check_effects, check_variants, with_distinct_ids
from coder_eval.compiler.diagnostics.diagnostic import Diagnostic, Diagnostics
from coder_eval.compiler.diagnostics.places import Document, Place
from coder_eval.compiler.expand.trials import make_trials
from coder_eval.compiler.freeze.blocks import Blocks
from coder_eval.compiler.freeze.folders import Folders
from coder_eval.compiler.freeze.path_variables import path_variables, path_variables_in
from coder_eval.compiler.freeze.pins import Pins
from coder_eval.compiler.layer.experiments import BUILT_IN, Experiment, load_experiment
from coder_eval.compiler.layer.merge import anchor_layers
from coder_eval.compiler.layer.overrides import command_line_layers
from coder_eval.compiler.layer.skill_arms import with_skill_arms, with_skill_defaults, without_idle_triggers
from coder_eval.compiler.load.discovery import discover, resolve_folder
from coder_eval.compiler.load.project import Project, find_root
from coder_eval.compiler.load.reading import read_document
from coder_eval.compiler.load.skill_evals.case import EvalCase
from coder_eval.compiler.load.skill_evals.triggers import TRIGGER_TAG
from coder_eval.compiler.load.tasks import TaskFile, invalid_tasks, nothing_selected, select_tasks
from coder_eval.compiler.request import Request
from coder_eval.memory import gc_paused
from coder_eval.plan import Plan
from coder_eval.plan.checkouts import Checkouts


class Compiled(NamedTuple):
    plan: Plan
    warnings: tuple[Diagnostic, ...]


@gc_paused()
def compile_plan(request: Request) -> Compiled:
    """Raises `CompileError` with every mistake that it can find."""
    with ExitStack() as cleanups:

        def make_scratch() -> Path:
            from coder_eval.sandboxes.scratch import scratch_folder

            return cleanups.enter_context(scratch_folder())

        return _compile(request, Checkouts(make_scratch, request.env))


def _compile(request: Request, checkouts: Checkouts) -> Compiled:
    diagnostics = Diagnostics(skip_invalid=request.skip_invalid)
    flags = command_line_layers(request, diagnostics)
    source, experiment = _experiment(request, diagnostics)
    documents = discover(_wanted(request, source, experiment), source, request.env, diagnostics)
    if not documents:
        way_out = "name task files, a glob or a folder that holds some, or start a project with `coder-eval init`"
        nothing_selected(diagnostics, "no task was found", way_out)
    has_skill_evals = any(isinstance(document, EvalCase) for document in documents)
    if has_skill_evals:
        experiment = with_skill_arms(experiment) if request.against is None else with_skill_defaults(experiment)
    experiment = _with_flags(experiment, request)
    project = Project(find_root(documents, source, request.env), request.env)
    files, skipped = select_tasks(documents, request, project, diagnostics)
    files = with_distinct_ids(files, diagnostics)
    check_variants(experiment, diagnostics)

    # Every variant's paths count, so that all variants are graded alike.
    shared_variables = path_variables_in(experiment.document) | path_variables(layer.values for layer in flags)
    experiment = experiment.anchored(project)
    flags = anchor_layers(flags, os.getcwd(), project)
    seed = experiment.spec.seed if request.seed is None else request.seed
    folders = Folders(project, {each.path: each for each in documents if not isinstance(each, EvalCase)})
    blocks = Blocks(Pins(project), folders, checkouts, diagnostics)
    base = None
    if request.against is not None:
        from coder_eval.compiler import against

        with diagnostics.collecting():
            base = against.Base(request.against, project, blocks.revisions, diagnostics)
            experiment = against.with_sides(experiment, base)
    builder = CellBuilder(experiment, flags, request, seed, blocks, shared_variables)
    cells = []
    with diagnostics.collecting():
        cells = builder.cells(files)
    if diagnostics.invalid and not diagnostics.error_count and not cells:
        nothing_selected(diagnostics, "no task is left", "correct a task")
    if not diagnostics.error_count:
        check_effects([each for each in experiment.variants if not each.rewrite], cells, builder.unmatched, diagnostics)
    all_cells = cells
    if base and not diagnostics.error_count:
        cells = against.cells_that_differ(cells, experiment.variants)
    elif triggers := _trigger_cases(files):
        cells = without_idle_triggers(cells, triggers, blocks.values.items)
    with diagnostics.collecting():
        trials = make_trials([] if diagnostics.error_count else cells, request, seed)
    warnings = diagnostics.finish()

    spec = experiment.spec
    entries = tuple(variant.entry for variant in experiment.variants)
    plan = Plan(
        root=Path(project.root),
        experiment_id=spec.experiment_id,
        experiment_path=project.relative(source.path) if source else None,
        description=spec.description,
        variants=entries,
        baseline=spec.baseline or entries[0].variant_id,
        gate=spec.gate,
        verdict_on=spec.verdict_on,
        margin=spec.margin,
        until_decided=spec.until_decided,
        has_skill_evals=has_skill_evals,
        seed=seed,
        cells=tuple(cells),
        trials=trials,
        inputs=tuple(blocks.pins.inputs),
        values=tuple(blocks.values.items),
        skipped=(*skipped, *invalid_tasks(diagnostics, project)),
        prices=experiment.rate_card,
        providers={name: provider.model_dump() for name, provider in sorted(spec.providers.items())},
    )
    if base:
        plan = against.as_comparison(plan, base, all_cells)
    return Compiled(plan, warnings)


def _trigger_cases(files: Sequence[TaskFile]) -> set[str]:
    cases = [file.header for file in files if isinstance(file.place.document, EvalCase)]
    return {case.task_id for case in cases if TRIGGER_TAG in case.tags}


def _experiment(request: Request, diagnostics: Diagnostics) -> tuple[Document | None, Experiment]:
    """A broken experiment gets no variants, and the tasks are still checked as far as they can be alone."""
    if request.experiment is None:
        return None, load_experiment(BUILT_IN, diagnostics)
    source = Document(resolve_folder(str(request.experiment)))
    with diagnostics.collecting():
        source = read_document(source.path)
        return source, load_experiment(source, diagnostics)
    return source, evolve(load_experiment(BUILT_IN, diagnostics), variants=[])


def _with_flags(experiment: Experiment, request: Request) -> Experiment:
    flags = {"until_decided": request.until_decided, "margin": request.margin}
    given = {key: value for key, value in flags.items() if value is not None}
    return evolve(experiment, spec=experiment.spec.model_copy(update=given))


def _wanted(request: Request, source: Document | None, experiment: Experiment) -> list[tuple[str, Place | None]]:
    """The files, globs and folders to search for tasks, each with where it was written."""
    if request.tasks:
        return [(str(pattern), None) for pattern in request.tasks]
    if not source or not experiment.spec.tasks:
        return [("tasks", None)] if experiment.variants else []
    wanted: list[tuple[str, Place | None]] = []
    for index, text in enumerate(experiment.spec.tasks):
        pattern = os.path.normpath(os.path.join(os.path.dirname(source.path), text))
        wanted.append((pattern, Place(source, ("tasks", index))))
    return wanted
