"""Crosses tasks with variants."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from coder_eval.compiler import checks
from coder_eval.compiler.blocks import Blocks, blaming, bundle_of
from coder_eval.compiler.checks import Problem
from coder_eval.compiler.diagnostics import CompileError, Diagnostic
from coder_eval.compiler.documents import KeyPath
from coder_eval.compiler.experiments import Arm, Experiment
from coder_eval.compiler.fingerprints import NOTHING, Bundle, fingerprints
from coder_eval.compiler.layers import Layer
from coder_eval.compiler.request import Request
from coder_eval.compiler.setups import Setup, Setups
from coder_eval.compiler.tasks import Content, TaskFile, contents, own_blocks, read_rows_of, task_prompt
from coder_eval.plan import Cell

MAX_TRIALS = 1_000_000


class Crossing:
    def __init__(self, experiment: Experiment, cli: list[Layer], request: Request, seed: int, blocks: Blocks) -> None:
        self.unmatched = {place for arm in experiment.arms for _, place in arm.mutations}
        """The prompt mutations that have changed no prompt so far."""
        self._arms, self._request, self._seed, self._blocks = experiment.arms, request, seed, blocks
        self._pins, self._diagnostics = blocks.pins, blocks.diagnostics
        self._setups = Setups(experiment, cli, request.repeats, blocks)
        self._report = self._setups.report
        self._sources = cache(self._store_sources)
        self._trials = 0

    def cells(self, file: TaskFile) -> Iterator[Cell]:
        """Goes as far as it can after a mistake, so that one compilation shows them all."""
        setups = self._setups.of(file)
        own = own_blocks(file, self._blocks)
        reference = own["reference"].spec if "reference" in own else None
        for arm in {id(setup.specs["sandbox"]): arm for arm, setup in setups.items()}.values():
            self._report(
                checks.check_secrecy(setups[arm].specs["sandbox"], file.path, reference, self._pins), file, arm
            )
        bundles = {arm: setup.bundle + self._helpers(file, arm, setup.scripts) for arm, setup in setups.items()}
        prompt = task_prompt(file)
        rows, datasets = read_rows_of(file, self._pins, self._request, self._seed)
        shared = Bundle({"description": self._blocks.values.add(file.header.description)}, datasets) + bundle_of(own)
        self._count(max(1, len(rows)) * sum(setup.repeats for setup in setups.values()))
        before = self._diagnostics.failures
        for asked in contents(file, prompt, rows, own, self._blocks):
            self._check_task(file, asked, setups)
            scripts = ((at, text) for at, criterion in asked.criteria for text in criterion.scripts())
            bundle = shared + asked.bundle + self._helpers(file, None, scripts)
            for arm, setup in setups.items():
                yield self._cell(file, asked, arm, setup, bundles[arm] + bundle)
            if self._diagnostics.failures > before:
                break

    def _count(self, trials: int) -> None:
        self._trials += trials
        if self._trials > MAX_TRIALS:
            message = f"the plan would have more than {MAX_TRIALS:,} trials"
            raise CompileError(Diagnostic("too-large", message, None, "use `--sample`, or fewer variants or repeats"))

    def _check_task(self, file: TaskFile, asked: Content, setups: Mapping[Arm, Setup]) -> None:
        self._report(checks.check_task(asked.criteria, file.layer.values, self._request.graded, self._pins), file)
        if len(setups) == len(self._arms):
            self._report(checks.check_skills(asked.criteria, [s.specs for s in setups.values()], self._pins), file)

    def _helpers(self, file: TaskFile, arm: Arm | None, scripts: Iterable[tuple[KeyPath, str]]) -> Bundle:
        bundle = NOTHING
        for path, script in scripts:
            if "$" not in script:
                continue
            with blaming(lambda at: self._setups.locate(at, file, arm), *path):
                inputs, missing = self._pins.helpers(script, file.folder)
            digests = "".join(self._pins.inputs[index].digest for index in inputs).encode()
            grading = path[0] in ("success_criteria", "post_run")
            bundle += Bundle(inputs=inputs, graded=digests) if grading else Bundle(inputs=inputs, seen=digests)
            for name in missing:
                problem = Problem("missing-input", path, f"`$TASK_DIR/{name}` does not exist", "correct the path")
                # A command may only test for the file, while a bare path is certain to be read.
                certain = script in (f"$TASK_DIR/{name}", f"${{TASK_DIR}}/{name}")
                self._report([problem if certain else problem._replace(severity="warning")], file, arm)
        return bundle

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
        problems = checks.check_cell(asked.criteria, file.layer.values, setup.specs, prompt is not None)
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
