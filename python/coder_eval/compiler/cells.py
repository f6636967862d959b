"""Crosses tasks with variants, and adds up the two halves of each cell."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from attrs import evolve

from coder_eval.compiler.check.needs import needs_of
from coder_eval.compiler.check.problems import Problem
from coder_eval.compiler.check.providers import check_judge_providers
from coder_eval.compiler.check.secrecy import check_plugin_secrecy, check_secrecy
from coder_eval.compiler.check.skills import check_skills
from coder_eval.compiler.check.tasks import check_cell, check_task, outline_of
from coder_eval.compiler.configs import ConfigMerger, MergedConfig
from coder_eval.compiler.contents import (
    Content,
    contents,
    has_sandbox_per_row,
    own_blocks,
    rows_of,
    with_sandbox_of_row,
)
from coder_eval.compiler.diagnostics.diagnostic import compile_error
from coder_eval.compiler.diagnostics.validation import errors_at
from coder_eval.compiler.expand.datasets import DatasetRow
from coder_eval.compiler.freeze.blocks import Block, Blocks, shares_of
from coder_eval.compiler.freeze.fingerprints import NO_SHARE, Share, Shares, steering
from coder_eval.compiler.freeze.path_variables import path_variables_in
from coder_eval.compiler.freeze.task_files import Script, TaskFiles, reads_files, scripts_of
from coder_eval.compiler.freeze.templates import NamedFiles
from coder_eval.compiler.layer.experiments import Experiment, VariantConfig
from coder_eval.compiler.layer.merge import Layer
from coder_eval.compiler.load.tasks import TaskFile, task_prompt
from coder_eval.compiler.request import Request
from coder_eval.plan import Cell, Half, Need

MAX_TRIALS = 1_000_000

_Rows = tuple[dict[str, DatasetRow], tuple[int, ...]]
"""Rows by id, and the inputs that they came from."""


class _VariantPart(NamedTuple):
    """What every row of a task has under one variant."""

    variant: VariantConfig
    config: MergedConfig
    shares: Shares
    grading_identity: object
    """Equal for the variants that grade alike, whose cells then share one grading half."""
    grading_affects_agent: bool
    """Whether some of the grading changes what the agent does, even if no step has criteria."""


class CellBuilder:
    def __init__(
        self,
        experiment: Experiment,
        cli: list[Layer],
        request: Request,
        seed: int,
        blocks: Blocks,
        path_variables: set[str],
    ) -> None:
        self.unmatched = {place for variant in experiment.variants for _, place in variant.mutations}
        """The prompt mutations that have changed no prompt so far."""
        self._variants = experiment.variants
        self._providers = experiment.spec.providers
        self._path_variables = path_variables
        self._request = request
        self._seed = seed
        self._blocks = blocks
        self._project = blocks.project
        self._diagnostics = blocks.diagnostics
        self._task_files = TaskFiles(blocks.pins, blocks.folders)
        self._named_files = NamedFiles(blocks.project)
        self._merger = ConfigMerger(experiment, cli, request.repeats, blocks)
        self._report = self._merger.report
        self._sources = cache(self._store_sources)
        self._trial_count = 0

    def cells(self, files: Sequence[TaskFile]) -> list[Cell]:
        """Goes as far as it can after a mistake, so that one compilation shows them all."""
        # The trials are counted before any cell is made, and again for each task once its rows are known.
        repeats = [self._request.repeats or (variant.repeats or (1,))[0] for variant in self._variants]
        _check_size(len(files) * sum(repeats))
        cells: list[Cell] = []
        for file in files:
            make_cells = self._cells_row_by_row if has_sandbox_per_row(file) else self._cells_of
            with self._diagnostics.of_task(file.place.document.path) as errors:
                of_task = list(make_cells(file))
                if not errors:
                    cells += of_task
            if self._trial_count > MAX_TRIALS:
                # No single task is at fault, so `--skip-invalid` does not apply.
                _check_size(self._trial_count)
        return cells

    def _cells_row_by_row(self, file: TaskFile) -> Iterator[Cell]:
        """The layers are merged for each row, as each has its own sandbox."""
        rows, datasets = rows_of(file, task_prompt(file), self._blocks.pins, self._request, self._seed)
        errors_before = self._diagnostics.error_count
        for row_id, row in rows.items():
            filled = with_sandbox_of_row(file, row_id, row, self._project)
            yield from self._cells_of(filled, ({row_id: row}, datasets))
            if self._diagnostics.error_count > errors_before:
                break

    def _cells_of(self, file: TaskFile, only: _Rows | None = None) -> Iterator[Cell]:
        file = self._named_files.added_to(file)
        configs = self._merger.of(file)
        own = own_blocks(file, self._blocks)
        self._check_secrecy(file, configs, own)

        prompt = task_prompt(file)
        rows, datasets = only or rows_of(file, prompt, self._blocks.pins, self._request, self._seed)
        self._trial_count += max(1, len(rows)) * sum(config.repeats for config in configs.values())
        _check_size(self._trial_count)

        description = Share(keys={"description": self._blocks.values.add(file.header.description)})
        from_datasets = Share(inputs=datasets) if datasets else NO_SHARE
        for_every_row = Shares(from_datasets, description) + shares_of(own.values())
        parts = [self._variant_part(file, variant, config, for_every_row) for variant, config in configs.items()]
        reference = own["reference"].shares.grading if "reference" in own else NO_SHARE
        path_variables = self._path_variables | path_variables_in(file.place.document)
        errors_before = self._diagnostics.error_count
        offers = self._offers(configs)
        checked_outline = None
        for content in contents(file, prompt, rows, self._blocks):
            if not content.is_repeat:
                self._check_content(file, content, offers)
            outline = outline_of(content.criteria)
            is_checked = outline == checked_outline
            checked_outline = outline
            files = self._pin_files(file, None, scripts_of(content.criteria))
            row_grading = content.shares.grading + files
            grading_halves: dict[object, Half] = {}
            for part in parts:
                grading = grading_halves.get(part.grading_identity)
                if grading is None:
                    grading = (part.shares.grading + row_grading).as_half()
                    if path_variables and _runs_graders(content, part.config):
                        grading = _with_path_variables(grading, path_variables)
                    grading_halves[part.grading_identity] = grading
                agent = part.shares.agent + content.shares.agent
                if part.grading_affects_agent or content.step_criteria:
                    agent += _grading_that_affects_agent(content, part, row_grading, reference, files)
                yield self._cell(file, content, part, agent, grading, is_checked)
            if self._diagnostics.error_count > errors_before:
                break

    def _variant_part(self, file: TaskFile, variant: VariantConfig, config: MergedConfig, own: Shares) -> _VariantPart:
        agent_files = self._pin_files(file, variant, config.agent_scripts)
        post_run_files = self._pin_files(file, variant, config.post_run_scripts)
        agent = config.shares.agent + agent_files + own.agent
        grading = config.shares.grading + post_run_files + own.grading
        identity = (*grading.keys.values(), grading.inputs, grading.variables, grading.digests)
        grading_affects_agent = _stops_on_pass(config.specs) or config.specs["agent"].type == "oracle"
        return _VariantPart(variant, config, Shares(agent, grading), identity, grading_affects_agent)

    def _check_secrecy(
        self, file: TaskFile, configs: Mapping[VariantConfig, MergedConfig], own: Mapping[str, Block]
    ) -> None:
        reference = own["reference"].spec if "reference" in own else None
        checked_sandboxes = set()
        for variant, config in configs.items():
            sandbox = config.specs["sandbox"]
            if id(sandbox) not in checked_sandboxes:
                checked_sandboxes.add(id(sandbox))
                self._report(check_secrecy(sandbox, file.path, reference, self._project), file, variant)
            if reference:
                files_of = self._blocks.plugins.files_of
                problems = check_plugin_secrecy(config.specs["agent"], reference, self._project, files_of)
                self._report(problems, file, variant)

    def _offers(self, configs: Mapping[VariantConfig, MergedConfig]) -> list[Mapping[str, Any]]:
        """The merged blocks in which to look for skills. There are none if a variant has a mistake."""
        if len(configs) < len(self._variants):
            return []
        # A skill that only an earlier revision had is no longer on offer.
        return [config.specs for variant, config in configs.items() if not variant.rewrite]

    def _check_content(self, file: TaskFile, content: Content, offers: Sequence[Mapping[str, Any]]) -> None:
        criteria = content.criteria
        self._report(check_task(criteria, file.values, self._request.graded, self._project), file)
        self._report(check_judge_providers(criteria, self._providers), file)
        self._report(check_skills(criteria, offers, self._project), file)

    def _pin_files(self, file: TaskFile, variant: VariantConfig | None, scripts: Iterable[Script]) -> Share:
        """The files of the project that these scripts can read."""
        inputs: list[int] = []
        for script in scripts:
            try:
                found = self._task_files.read_by(script.text, script.reader, file.folder)
                inputs += self._task_files.own_fixtures(script, file.place.document.path)
            except (ValueError, OSError):
                # Entering this for every row would cost more than the look-up itself.
                with errors_at(partial(self._merger.locate, file=file, variant=variant), *script.key):
                    raise
            inputs += found.inputs
            for name in found.missing:
                self._report([_missing_file(script, name)], file, variant)
        if not inputs:
            return NO_SHARE
        distinct = tuple(dict.fromkeys(inputs))
        return Share(inputs=distinct, digests=self._task_files.digest(distinct, file.folder))

    def _prompt_and_source(self, file: TaskFile, variant: VariantConfig, prompt: str | None) -> tuple[str | None, str]:
        """The prompt under this variant, and the layer that it comes from."""
        source = "task"
        if variant.prompt:
            prompt = variant.prompt
            source = "variant"
        for mutation, place in variant.mutations:
            source = "mutation"
            if prompt is None:
                way_out = "give the task an `initial_prompt`, or leave it out"
                note = f"the first such task is {file.path}"
                self._diagnostics.error("no-prompt", "a task has no prompt to change", place, way_out, note)
                break
            mutated = mutation.apply(prompt)
            if self.unmatched and mutated != prompt:
                self.unmatched.discard(place)
            prompt = mutated
        return prompt, source

    def _store_sources(self, config: MergedConfig, prompt_source: str, names: tuple[str, ...]) -> int:
        sources = dict(config.sources)
        for name in names:
            if name == "initial_prompt":
                sources[name] = prompt_source
            elif name not in config.specs:
                sources[name] = "task"
        return self._blocks.values.add(sources)

    def _cell(
        self, file: TaskFile, content: Content, part: _VariantPart, agent: Share, grading: Half, is_checked: bool
    ) -> Cell:
        header = file.header
        specs = part.config.specs
        prompt, prompt_source = self._prompt_and_source(file, part.variant, content.prompt)
        if not is_checked:
            self._report(check_cell(content.criteria, file.values, specs, prompt is not None), file, part.variant)

        prompt_key = None
        if prompt:
            prompt_key = {"initial_prompt": self._blocks.values.add(prompt)}
        agent_half = agent.as_half(prompt_key, steering(prompt, header.description, specs, content.armed_criteria))

        needs: tuple[Need, ...] = ()
        if content.criteria_with_needs:
            needs = needs_of(content.criteria_with_needs, specs, self._project)
        task_id = header.task_id
        suite_id = None
        if content.row_id:
            task_id = f"{header.task_id}/{content.row_id}"
            suite_id = header.task_id
        return Cell(
            task_id=task_id,
            variant_id=part.variant.variant_id,
            task_path=file.path,
            repeats=part.config.repeats,
            agent_type=specs["agent"].type,
            model=specs["agent"].model,
            tags=header.tags,
            suite_id=suite_id,
            row_id=content.row_id,
            agent=agent_half,
            grading=grading,
            sources=self._sources(part.config, prompt_source, (*agent_half.keys, *grading.keys)),
            needs=needs,
        )


def _runs_graders(content: Content, config: MergedConfig) -> bool:
    return bool(config.post_run_scripts) or any(criterion.runs_commands for _, criterion in content.criteria)


def _with_path_variables(grading: Half, names: set[str]) -> Half:
    variables = tuple(sorted(names.union(grading.variables)))
    return evolve(grading, variables=variables, path_variables=tuple(sorted(names)))


def _stops_on_pass(specs: Mapping[str, Any]) -> bool:
    simulation = specs.get("simulation")
    return bool(simulation and simulation.enabled and simulation.stop_on_criteria_pass)


def _grading_that_affects_agent(
    content: Content, part: _VariantPart, row: Share, reference: Share, files: Share
) -> Share:
    """The part of the grading that cannot be redone without the agent, and so belongs in its fingerprint too."""
    specs = part.config.specs
    if _stops_on_pass(specs):
        return _without_values(part.shares.grading + row)
    if content.step_criteria:
        # The criteria of steps are in the agent's half already, but what they are given is not.
        given = part.config.for_criteria + reference
        if any(map(reads_files, content.step_criteria)):
            given += files
        return _without_values(given)
    if specs["agent"].type == "oracle":
        return _without_values(reference)
    return NO_SHARE


def _without_values(share: Share) -> Share:
    return evolve(share, keys={}, inputs=())


def _missing_file(script: Script, name: str) -> Problem:
    # A command may only be testing for the file, while a bare path is certain to be read.
    is_bare_path = script.text in (f"$TASK_DIR/{name}", f"${{TASK_DIR}}/{name}")
    message = f"`$TASK_DIR/{name}` does not exist"
    return Problem("missing-input", script.key, message, "correct the path", "error" if is_bare_path else "warning")


def _check_size(trial_count: int) -> None:
    if trial_count > MAX_TRIALS:
        message = f"the plan would have more than {MAX_TRIALS:,} trials"
        raise compile_error("too-large", message, None, "use `--sample`, or fewer variants or repeats")
