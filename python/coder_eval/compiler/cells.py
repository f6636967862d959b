"""Crosses tasks with variants."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from coder_eval.compiler.check.problems import Problem
from coder_eval.compiler.check.secrecy import check_secrecy
from coder_eval.compiler.check.skills import check_skills
from coder_eval.compiler.check.tasks import check_cell, check_task
from coder_eval.compiler.contents import Content, contents, own_blocks, rows_of
from coder_eval.compiler.diagnostics.found import refusal
from coder_eval.compiler.diagnostics.places import KeyPath
from coder_eval.compiler.diagnostics.validation import blaming
from coder_eval.compiler.freeze.blocks import Blocks, bundle_of
from coder_eval.compiler.freeze.fingerprints import NOTHING, Bundle, fingerprints
from coder_eval.compiler.freeze.helpers import Helpers
from coder_eval.compiler.layer.experiments import Arm, Experiment
from coder_eval.compiler.layer.merge import Layer
from coder_eval.compiler.load.tasks import TaskFile, task_prompt
from coder_eval.compiler.request import Request
from coder_eval.compiler.setups import Setup, Setups
from coder_eval.plan import Cell

MAX_TRIALS = 1_000_000
_GRADING = ("success_criteria", "post_run")


class Crossing:
    def __init__(self, experiment: Experiment, cli: list[Layer], request: Request, seed: int, blocks: Blocks) -> None:
        self.unmatched = {place for arm in experiment.arms for _, place in arm.mutations}
        """The prompt mutations that have changed no prompt so far."""
        self._arms, self._request, self._seed, self._blocks = experiment.arms, request, seed, blocks
        self._pins, self._project, self._diagnostics = blocks.pins, blocks.pins.project, blocks.diagnostics
        self._helpers = Helpers(blocks.pins)
        self._setups = Setups(experiment, cli, request.repeats, blocks)
        self._report = self._setups.report
        self._sources = cache(self._store_sources)
        self._trials = 0

    def cells(self, files: Sequence[TaskFile]) -> list[Cell]:
        """Goes as far as it can after a mistake, so that one compilation shows them all."""
        cells: list[Cell] = []
        # Counted before any cell is made, and again below, once the rows are known.
        _limit(len(files) * sum(self._request.repeats or (arm.repeats or (1,))[0] for arm in self._arms))
        for file in files:
            with self._diagnostics.collecting():
                cells += self._cells_of(file)
        return cells

    def _cells_of(self, file: TaskFile) -> Iterator[Cell]:
        setups = self._setups.of(file)
        own = own_blocks(file, self._blocks)
        reference = own["reference"].spec if "reference" in own else None
        for arm in {id(setup.specs["sandbox"]): arm for arm, setup in setups.items()}.values():
            self._report(check_secrecy(setups[arm].specs["sandbox"], file.path, reference, self._project), file, arm)
        bundles = {arm: setup.bundle + self._pin_helpers(file, arm, setup.scripts) for arm, setup in setups.items()}
        prompt = task_prompt(file)
        rows, datasets = rows_of(file, prompt, self._pins, self._request, self._seed)
        shared = Bundle({"description": self._blocks.values.add(file.header.description)}, datasets) + bundle_of(own)
        self._trials += max(1, len(rows)) * sum(setup.repeats for setup in setups.values())
        _limit(self._trials)
        before = self._diagnostics.failures
        for asked in contents(file, prompt, rows, own, self._blocks):
            self._check_task(file, asked, setups)
            scripts = ((at, text) for at, criterion in asked.criteria for text in criterion.scripts())
            bundle = shared + asked.bundle + self._pin_helpers(file, None, scripts)
            for arm, setup in setups.items():
                yield self._cell(file, asked, arm, setup, bundles[arm] + bundle)
            if self._diagnostics.failures > before:
                break

    def _check_task(self, file: TaskFile, asked: Content, setups: Mapping[Arm, Setup]) -> None:
        self._report(check_task(asked.criteria, file.values, self._request.graded, self._project), file)
        if len(setups) == len(self._arms):
            self._report(check_skills(asked.criteria, [s.specs for s in setups.values()], self._project), file)

    def _pin_helpers(self, file: TaskFile, arm: Arm | None, scripts: Iterable[tuple[KeyPath, str]]) -> Bundle:
        pinned: dict[bool, dict[int, None]] = {}
        for path, script in scripts:
            if "$" not in script:
                continue
            with blaming(lambda at: self._setups.locate(at, file, arm), *path):
                inputs, missing = self._helpers.of(script, file.folder)
            pinned.setdefault(path[0] in _GRADING, {}).update(dict.fromkeys(inputs))
            for name in missing:
                problem = Problem("missing-input", path, f"`$TASK_DIR/{name}` does not exist", "correct the path")
                # A command may only test for the file, while a bare path is certain to be read.
                certain = script in (f"$TASK_DIR/{name}", f"${{TASK_DIR}}/{name}")
                self._report([problem if certain else problem._replace(severity="warning")], file, arm)
        if not pinned:
            return NOTHING
        seen, graded = (pinned.get(grading, {}) for grading in (False, True))
        return Bundle(inputs=(*seen, *graded), seen=self._digests(seen), graded=self._digests(graded))

    def _digests(self, inputs: Iterable[int]) -> bytes:
        return "".join(self._pins.inputs[index].digest for index in inputs).encode()

    def _prompt(self, file: TaskFile, arm: Arm, prompt: str | None) -> tuple[str | None, str]:
        """The prompt under this variant, and its source."""
        prompt = arm.prompt or prompt
        for mutation, place in arm.mutations:
            if prompt is None:
                way_out = "give the task an `initial_prompt`, or leave it out"
                note = f"the first such task is {file.path}"
                self._diagnostics.error("no-prompt", "a task has no prompt to change", place, way_out, note)
                break
            before, prompt = prompt, mutation.apply(prompt)
            if self.unmatched and prompt != before:
                self.unmatched.discard(place)
        return prompt, "mutation" if arm.mutations else "variant" if arm.prompt else "task"

    def _store_sources(self, setup: Setup, prompt_source: str, keys: tuple[str, ...]) -> int:
        own = {key: prompt_source if key == "initial_prompt" else "task" for key in keys if key not in setup.specs}
        return self._blocks.values.add({**setup.sources, **own})

    def _cell(self, file: TaskFile, asked: Content, arm: Arm, setup: Setup, bundle: Bundle) -> Cell:
        header, agent = file.header, setup.specs["agent"]
        prompt, prompt_source = self._prompt(file, arm, asked.prompt)
        problems = check_cell(asked.criteria, file.values, setup.specs, prompt is not None)
        self._report(problems, file, arm)
        task = {**bundle.task, "initial_prompt": self._blocks.values.add(prompt)} if prompt else bundle.task
        seen, graded = fingerprints(bundle, prompt, header.description, setup.specs, asked.criteria, asked.reference)
        return Cell(
            task_id=f"{header.task_id}/{asked.row_id}" if asked.row_id else header.task_id,
            variant_id=arm.variant.variant_id,
            task_path=file.path,
            repeats=setup.repeats,
            agent_fingerprint=seen,
            grading_fingerprint=graded,
            agent_type=agent.type,
            model=agent.model,
            tags=header.tags,
            suite_id=header.task_id if asked.row_id else None,
            row_id=asked.row_id,
            inputs=tuple(sorted({*bundle.inputs})),
            task=task,
            sources=self._sources(setup, prompt_source, tuple(task)),
        )


def _limit(trials: int) -> None:
    if trials > MAX_TRIALS:
        message = f"the plan would have more than {MAX_TRIALS:,} trials"
        raise refusal("too-large", message, None, "use `--sample`, or fewer variants or repeats")
