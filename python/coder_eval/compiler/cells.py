"""Crosses tasks with variants."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import orjson
from attrs import frozen

from coder_eval.compiler import checks
from coder_eval.compiler.blocks import Block, Blocks, blaming, digest
from coder_eval.compiler.checks import IDLE, Problem
from coder_eval.compiler.datasets import PLACEHOLDER
from coder_eval.compiler.diagnostics import CompileError, Diagnostic, Diagnostics
from coder_eval.compiler.documents import KeyPath, Place
from coder_eval.compiler.experiments import Arm, Experiment
from coder_eval.compiler.fingerprints import REPORTED_ONLY
from coder_eval.compiler.layers import BLOCKS, Layer, merge
from coder_eval.compiler.pins import Pins
from coder_eval.compiler.request import Request
from coder_eval.compiler.tasks import Content, TaskFile, content, in_row, own_blocks, read_rows_of, task_prompt
from coder_eval.plan import Cell
from coder_eval.providers.prices import Prices

MAX_TRIALS = 1_000_000


@frozen(eq=False)
class Setup:
    """The layered blocks under one variant. Tasks that write them alike share it."""

    blocks: Mapping[str, Block]
    specs: Mapping[str, Any]
    problems: Sequence[Problem]
    repeats: int
    sources: Mapping[str, str]
    scripts: Sequence[tuple[KeyPath, str]]
    """Commands that may name helper files."""


class Crossing:
    def __init__(
        self, experiment: Experiment, cli: list[Layer], request: Request, seed: int, pins: Pins, found: Diagnostics
    ) -> None:
        self.experiment, self.cli, self.request, self.seed = experiment, cli, request, seed
        self.pins, self.diagnostics = pins, found
        self.blocks = Blocks(pins, found)
        self.rate_card = {
            name: rate.model_dump(mode="json", exclude_unset=True) for name, rate in experiment.spec.prices.items()
        }
        self.trials = 0
        self.unmatched = {place for arm in experiment.arms for _, place in arm.mutations}
        """The prompt mutations that have changed no prompt so far."""
        self._prices = Prices(self.rate_card)
        self._layered: dict[object, Block | None] = {}
        self._setups: dict[object, Setup] = {}
        self._sources = cache(self._store_sources)
        self._check_agent = cache(lambda block: list(checks.check_agent(block.spec, pins)))

    def cells(self, file: TaskFile) -> Iterator[Cell]:
        """Goes as far as it can after a mistake, so that one compilation shows them all."""
        written = [orjson.dumps(file.layer.values.get(name)) for name in BLOCKS]
        setups = {arm: setup for arm in self.experiment.arms if (setup := self._setup(file, arm, written))}
        own: dict[str, Block] = {}
        before = self.diagnostics.failures
        with self.diagnostics.collecting():
            own = own_blocks(file, self.blocks, self.pins.project.root)
        specs: dict[str, Any] = {name: block.spec for name, block in own.items()} | {"dataset": file.header.dataset}
        if self.diagnostics.failures > before:
            specs["reference"] = file.layer.values.get("reference")
        else:
            for arm, setup in setups.items():
                if "sandbox" in setup.specs:
                    leaks = checks.check_secrecy(setup.specs["sandbox"], file.path, specs.get("reference"), self.pins)
                    self._report(leaks, file, arm)
        prompt = task_prompt(file)
        rows, datasets = read_rows_of(file, self.pins, self.request, self.seed)
        self._count(file, max(1, len(rows)) * sum(setup.repeats for setup in setups.values()))
        for row_id, row in rows.items() or [(None, None)]:
            before = self.diagnostics.failures
            try:
                asked = content(file, prompt, row, self.blocks)
            except CompileError as error:
                raise in_row(error, row_id, row) if row_id and row else error from None
            self._check_task(file, asked, specs, setups)
            helpers = self._helpers(file, None, ((at, text) for at, c in asked.criteria for text in c.scripts()))
            for arm, setup in setups.items():
                yield self._cell(file, row_id, arm, setup, own, asked, specs, helpers, datasets)
            if self.diagnostics.failures > before:
                break

    def _count(self, file: TaskFile, trials: int) -> None:
        self.trials += trials
        if self.trials > MAX_TRIALS:
            message = f"the plan would have more than {MAX_TRIALS:,} trials"
            raise CompileError(Diagnostic("too-large", message, None, "use `--sample`, or fewer variants or repeats"))

    def _layers(self, file: TaskFile, arm: Arm) -> list[Layer]:
        return [*self.experiment.defaults, file.layer, *arm.layers, *self.cli]

    def _locate(self, path: KeyPath, file: TaskFile, arm: Arm | None) -> Place:
        merged = merge(str(path[0]), self._layers(file, arm)) if arm and path and path[0] in BLOCKS else None
        if merged and path[1:] == ("system_prompt",) and "system_prompt_file" in (merged.parts or ()):
            return merged.locate(("system_prompt_file",))
        return merged.locate(path[1:]) if merged else file.locate(path)

    def _report(self, problems: Iterable[Problem], file: TaskFile, arm: Arm | None = None) -> None:
        for code, path, message, way_out, severity in problems:
            place, note = self._locate(path, file, arm), None
            if arm and message.startswith("harness"):
                note = f"the harness was chosen at {self._locate(('agent', 'type'), file, arm).position()}"
            self.diagnostics.add(Diagnostic(code, message, place, way_out, note, severity))

    def _setup(self, file: TaskFile, arm: Arm, written: list[bytes]) -> Setup | None:
        setup = self._setups.get(key := (arm, *written))
        if setup is None:
            before = self.diagnostics.failures
            found = {name: self._block(name, text, file, arm) for name, text in zip(BLOCKS, written, strict=True)}
            if self.diagnostics.failures > before:
                return None
            setup = self._setups[key] = self._combine(arm, {name: block for name, block in found.items() if block})
        self._report(setup.problems, file, arm)
        return setup

    def _block(self, name: str, written: bytes, file: TaskFile, arm: Arm) -> Block | None:
        """Only what is valid is remembered, so that each file with a mistake is named."""
        key = (name, written, arm if name in arm.writes else None)
        if key not in self._layered:
            before = self.diagnostics.failures
            with self.diagnostics.collecting():
                block = self.blocks.layered(name, self._layers(file, arm))
                if self.diagnostics.failures == before:
                    self._layered[key] = block
        return self._layered.get(key)

    def _combine(self, arm: Arm, blocks: dict[str, Block]) -> Setup:
        specs = {name: block.spec for name, block in blocks.items()}
        sources: dict[str, str] = {key: source for block in blocks.values() for key, source in block.sources}
        problems = [
            *self._check_agent(blocks["agent"]),
            *checks.check_limits(specs["agent"], specs["run_limits"], sources, self._prices),
            *(checks.check_sandbox(specs["agent"], specs["sandbox"]) if "sandbox" in specs else ()),
        ]
        repeats, simulation = arm.repeats, specs.get("simulation")
        if self.request.repeats:
            repeats = self.request.repeats, "cli"
        elif simulation and simulation.enabled and simulation.n_trials > 1:
            repeats = simulation.n_trials, sources["simulation.n_trials"]  # type: ignore[assignment]
        sources |= {"repeats": repeats[1]} if repeats else {}
        return Setup(blocks, specs, problems, repeats[0] if repeats else 1, sources, list(_scripts(specs)))

    def _check_task(self, file: TaskFile, asked: Content, specs: dict[str, Any], setups: Mapping[Arm, Setup]) -> None:
        agent = file.layer.values.get("agent")
        own_type = agent.get("type") if isinstance(agent, dict) else None
        if not asked.criteria and self.request.graded:
            way_out = "add a criterion, or use `execute`, which does not grade"
            self._report([Problem("nothing-gates", ("success_criteria",), "the task has no criteria", way_out)], file)
        else:
            self._report(checks.check_criteria(asked.criteria, specs, own_type, self.pins), file)
        if own_type == "none" and asked.prompt is not None:
            way_out = "remove the prompt, or choose a harness"
            self._report([Problem("invalid-value", ("initial_prompt",), "`type: none` reads no prompt", way_out)], file)
        if not file.header.dataset and asked.prompt and (unfilled := PLACEHOLDER.search(asked.prompt)):
            message = f"`{unfilled[0]}` stays as it is, since the task has no dataset"
            self._report(
                [Problem("invalid-placeholder", ("initial_prompt",), message, "add `dataset`", "warning")], file
            )
        if len(setups) == len(self.experiment.arms):
            self._report(checks.check_skills(asked.criteria, [s.specs for s in setups.values()], self.pins), file)

    def _helpers(self, file: TaskFile, arm: Arm | None, scripts: Iterable[tuple[KeyPath, str]]) -> dict[int, str]:
        """Each helper file's input, and the top-level key that names it first."""
        found: dict[int, str] = {}
        for path, script in scripts:
            if "$" in script:
                with blaming(lambda at: self._locate(at, file, arm), *path):
                    inputs, missing = self.pins.helpers(script, file.folder)
                found = dict.fromkeys(inputs, str(path[0])) | found
                for name in missing:
                    message, way_out = f"`$TASK_DIR/{name}` does not exist", "create it, or correct the path"
                    self._report([Problem("missing-input", path, message, way_out, "warning")], file, arm)
        return found

    def _prompt(self, file: TaskFile, arm: Arm, prompt: str | None) -> tuple[str | None, str]:
        if arm.prompt is not None:
            prompt = arm.prompt
        for mutation, place in arm.mutations:
            if prompt is None:
                way_out, note = (
                    "give the task an `initial_prompt`, or leave it out",
                    f"the first such task is {file.path}",
                )
                self.diagnostics.error("no-prompt", "a task has no prompt to change", place, way_out, note)
                self.unmatched.discard(place)
                break
            before, prompt = prompt, mutation.apply(prompt)
            if self.unmatched and prompt != before:
                self.unmatched.discard(place)
        return prompt, "mutation" if arm.mutations else "task" if arm.prompt is None else "variant"

    def _store_sources(self, setup: Setup, prompt_source: str | None, own: tuple[str, ...]) -> int:
        prompt = {"initial_prompt": prompt_source} if prompt_source else {}
        return self.blocks.values.add({**setup.sources, **prompt, **dict.fromkeys(own, "task")})

    def _cell(
        self,
        file: TaskFile,
        row_id: str | None,
        arm: Arm,
        setup: Setup,
        own: Mapping[str, Block],
        asked: Content,
        specs: Mapping[str, Any],
        helpers: Mapping[int, str],
        datasets: tuple[int, ...],
    ) -> Cell:
        header, values = file.header, self.blocks.values
        prompt, prompt_source = self._prompt(file, arm, asked.prompt)
        steps = asked.blocks["steps"].spec if "steps" in asked.blocks else ()
        self._report(checks.check_cell(asked.criteria, {**specs, **setup.specs}, steps, prompt is not None), file, arm)
        blocks = {**setup.blocks, **own, **asked.blocks}
        helpers = {**helpers, **self._helpers(file, arm, setup.scripts)}
        task = {name: block.index for name, block in blocks.items()} | {"description": values.add(header.description)}
        if prompt is not None:
            task["initial_prompt"] = values.add(prompt)
        seen, graded = self._fingerprints(blocks, helpers, prompt, header.description, asked)
        agent = setup.specs["agent"]
        return Cell(
            task_id=f"{header.task_id}/{row_id}" if row_id else header.task_id,
            variant_id=arm.variant.variant_id,
            task_path=file.path,
            repeats=setup.repeats,
            agent_fingerprint=seen,
            grading_fingerprint=graded,
            agent_type=agent.type,
            model=agent.model,
            tags=header.tags,
            suite_id=header.task_id if row_id else None,
            row_id=row_id,
            inputs=tuple(sorted({*datasets, *helpers, *(i for block in blocks.values() for i in block.inputs)})),
            task=task,
            sources=self._sources(setup, prompt and prompt_source, (*own, *asked.blocks)),
        )

    def _fingerprints(
        self,
        blocks: Mapping[str, Block],
        helpers: Mapping[int, str],
        prompt: str | None,
        description: str,
        asked: Content,
    ) -> tuple[str, str]:
        agent, limits = blocks["agent"].spec, blocks["run_limits"].spec
        seen = [block.seen for block in blocks.values()]
        graded = [block.graded for block in blocks.values()]
        for index, key in helpers.items():
            (graded if key in ("success_criteria", "post_run") else seen).append(
                self.pins.inputs[index].digest.encode()
            )
        more: list[Any] = [prompt]
        if limits.stop_early is not False and (armed := [c for _, c in asked.criteria if c.armed]):
            more += [
                limits.stop_early_gate_threshold,
                *(c.model_dump(mode="json", exclude=REPORTED_ONLY) for c in armed),
            ]
        if limits.max_usd and agent.type not in IDLE:
            more.append(self.rate_card)
        if agent.type == "oracle" and "reference" in blocks:
            seen.append(blocks["reference"].graded)
        dialog = "simulation" in blocks and blocks["simulation"].spec.enabled
        if dialog:
            more.append(description)
        if (dialog and blocks["simulation"].spec.stop_on_criteria_pass) or any(
            at[0] == "steps" for at, _ in asked.criteria
        ):
            seen += [blocks[name].graded for name in ("reference", "checker_context") if name in blocks]
            seen += graded if dialog else []
        seen.append(orjson.dumps(more, option=orjson.OPT_SORT_KEYS))
        return digest(b"".join(seen)).hex(), digest(b"".join(graded)).hex()


def _scripts(specs: Mapping[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    agent = specs["agent"]
    if isinstance(command := getattr(agent, "command", None), str):
        yield ("agent", "command"), command
    for name in ("pre_run", "post_run"):
        yield from (((name, index, "command"), step.command) for index, step in enumerate(specs.get(name, ())))
