"""A task's layered blocks under each variant. Tasks that write those blocks alike share the work."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from attrs import frozen

from coder_eval.compiler.check.contracts import check_agent, check_limits, check_sandbox
from coder_eval.compiler.check.problems import Problem, unfilled_placeholder
from coder_eval.compiler.check.providers import check_agent_provider, check_model
from coder_eval.compiler.diagnostics.diagnostic import Diagnostic
from coder_eval.compiler.diagnostics.places import KeyPath, Place
from coder_eval.compiler.expand.placeholders import fields_in
from coder_eval.compiler.freeze.blocks import Block, Blocks, shares_of
from coder_eval.compiler.freeze.fingerprints import Share, Shares, digest_of
from coder_eval.compiler.freeze.task_files import Script
from coder_eval.compiler.layer.experiments import BUILT_IN, Experiment, VariantConfig
from coder_eval.compiler.layer.merge import BLOCKS, Layer, merge
from coder_eval.compiler.layer.resolving import Resolver
from coder_eval.compiler.layer.sections import split_by_type
from coder_eval.compiler.load.skill_evals.case import EvalCase
from coder_eval.compiler.load.tasks import TaskFile
from coder_eval.harnesses import STAND_INS
from coder_eval.providers.prices import Prices
from coder_eval.spec.judging import api_route

_BLOCKS_THAT_AFFECT_CRITERIA = ("agent", "sandbox", "checker_context", "reward")

_MOST_REPEATS_UNTIL_DECIDED = 10


@frozen(eq=False)
class MergedConfig:
    """The layered blocks of one task under one variant."""

    specs: Mapping[str, Any]
    shares: Shares
    for_criteria: Share
    """The part of the grading's share that decides how any criterion runs."""
    sources: Mapping[str, str]
    repeats: int
    problems: Sequence[Problem]
    agent_scripts: Sequence[Script]
    """`pre_run`, and the agent's own command."""
    post_run_scripts: Sequence[Script]


class _LayeredBlock(NamedTuple):
    block: Block
    sources: Mapping[str, str]


class ConfigMerger:
    def __init__(self, experiment: Experiment, cli: list[Layer], repeats: int | None, blocks: Blocks) -> None:
        self._experiment = experiment
        self._cli = cli
        self._repeats = repeats
        self._blocks = blocks
        self._diagnostics = blocks.diagnostics
        self._prices = Prices(experiment.rate_card)
        self._resolver = Resolver(blocks.project, blocks.diagnostics)
        self._layered_blocks: dict[object, _LayeredBlock | None] = {}
        self._configs: dict[object, MergedConfig] = {}
        self._check_agent = cache(lambda block: list(check_agent(block.spec, blocks.project)))
        for layer in experiment.defaults:
            if layer.only_for and layer.place.document is not BUILT_IN:
                self._resolver.check_alone("agent", layer)

    def of(self, file: TaskFile) -> dict[VariantConfig, MergedConfig]:
        """A variant under which the task has a mistake is left out, and the mistake is reported."""
        written = tuple([repr(file.values.get(name)) for name in BLOCKS])
        configs = {}
        for variant in self._experiment.variants:
            config = self._configs.get((variant, written)) or self._make(file, variant, written)
            if config:
                self._configs[variant, written] = config
                configs[variant] = config
                self.report(config.problems, file, variant)
        return configs

    def report(self, problems: Iterable[Problem], file: TaskFile, variant: VariantConfig | None = None) -> None:
        for problem in problems:
            note = None
            if variant and problem.about_harness:
                note = f"the harness was chosen at {self.locate(('agent', 'type'), file, variant).position()}"
            place = self.locate(problem.path, file, variant)
            diagnostic = Diagnostic(problem.code, problem.message, place, problem.help, note, problem.severity)
            self._diagnostics.add(diagnostic)

    def locate(self, path: KeyPath, file: TaskFile, variant: VariantConfig | None) -> Place:
        """Where the value that won was written. The merge is done again, since only mistakes need this."""
        if not (variant and path and path[0] in BLOCKS):
            return file.locate(path)
        merged = merge(str(path[0]), self._layers(file, variant))
        if not merged:
            return file.locate(path)
        if path[1:] == ("system_prompt",) and "system_prompt_file" in (merged.parts or ()):
            return merged.locate(("system_prompt_file",))
        return merged.locate(path[1:])

    def _layers(self, file: TaskFile, variant: VariantConfig) -> list[Layer]:
        defaults = variant.defaults or self._experiment.defaults
        own = [Layer("task", file.values, file.place)]
        if isinstance(file.place.document, EvalCase):
            # A case that was written for one harness has settings that only fit that one.
            own = split_by_type(own[0], self._diagnostics)
        layers = [*defaults, *own, *variant.layers, *self._cli]
        return variant.rewrite(layers) if variant.rewrite else layers

    def _make(self, file: TaskFile, variant: VariantConfig, written: Sequence[str]) -> MergedConfig | None:
        errors_before = self._diagnostics.error_count
        blocks: dict[str, Block] = {}
        sources: dict[str, str] = {}
        for name, text in zip(BLOCKS, written, strict=True):
            layered = self._layered_block(name, text, file, variant)
            if layered:
                blocks[name] = layered.block
                sources.update(layered.sources)
        if self._diagnostics.error_count > errors_before:
            return None

        specs = {name: block.spec for name, block in blocks.items()}
        agent = specs["agent"]
        limits = specs["run_limits"]
        repeats, sources["repeats"] = self._repeats_and_source(variant, specs, sources)
        agent_scripts = _agent_scripts(specs)
        post_run_scripts = _post_run_scripts(specs)
        problems = [
            *self._check_agent(blocks["agent"]),
            *check_limits(agent, limits, sources, self._prices),
            *check_sandbox(agent, specs["sandbox"], self._blocks.project),
            *self._check_providers(specs),
        ]
        for script in agent_scripts + post_run_scripts:
            if "${row." in script.text:
                problems.append(unfilled_placeholder(script.key))
        problems += self._unfilled_in_sandbox(file, variant)

        shares = shares_of(blocks.values())
        if limits.max_usd and agent.type not in STAND_INS:
            # The prices decide when a budget in dollars runs out.
            shares += Shares(agent=Share(digests=digest_of(self._experiment.rate_card)))
        for_criteria = shares_of(blocks[name] for name in _BLOCKS_THAT_AFFECT_CRITERIA if name in blocks).grading
        return MergedConfig(specs, shares, for_criteria, sources, repeats, problems, agent_scripts, post_run_scripts)

    def _unfilled_in_sandbox(self, file: TaskFile, variant: VariantConfig) -> Iterator[Problem]:
        for layer in self._layers(file, variant):
            is_filled = layer.source == "task" and file.header.dataset
            if not is_filled and fields_in(layer.values.get("sandbox")):
                yield unfilled_placeholder(("sandbox",))
                return

    def _check_providers(self, specs: Mapping[str, Any]) -> Iterator[Problem]:
        declared = self._experiment.spec.providers
        yield from check_agent_provider(specs["agent"], declared)
        if simulation := specs.get("simulation"):
            yield from check_model(simulation.model, declared, ("simulation", "model"))
        if context := specs.get("checker_context"):
            yield from check_model(api_route(context).model, declared, ("checker_context", "api_route", "model"))

    def _layered_block(self, name: str, written: str, file: TaskFile, variant: VariantConfig) -> _LayeredBlock | None:
        """Only a valid block is remembered, so that each file with a mistake is named."""
        key = (name, written, variant if name in variant.writes else None)
        if key not in self._layered_blocks:
            errors_before = self._diagnostics.error_count
            with self._diagnostics.collecting():
                layered = self._build(name, self._layers(file, variant))
                if self._diagnostics.error_count == errors_before:
                    self._layered_blocks[key] = layered
        return self._layered_blocks.get(key)

    def _build(self, name: str, layers: list[Layer]) -> _LayeredBlock | None:
        resolved = self._resolver.resolve(name, layers)
        if resolved is None:
            return None
        block = self._blocks.build(name, resolved.data, resolved.locate, self._blocks.project.root)
        return _LayeredBlock(block, resolved.sources)

    def _repeats_and_source(
        self, variant: VariantConfig, specs: Mapping[str, Any], sources: Mapping[str, str]
    ) -> tuple[int, str]:
        if self._repeats:
            return self._repeats, "cli"
        simulation = specs.get("simulation")
        if simulation and simulation.enabled and simulation.n_trials > 1:
            return simulation.n_trials, sources["simulation.n_trials"]
        default = _MOST_REPEATS_UNTIL_DECIDED if self._experiment.spec.until_decided else 1
        return variant.repeats or (default, "default")


def _agent_scripts(specs: Mapping[str, Any]) -> list[Script]:
    scripts = []
    command = vars(specs["agent"]).get("command")
    if isinstance(command, str):
        scripts.append(Script(("agent", "command"), command, "agent"))
    for index, item in enumerate(specs.get("pre_run", ())):
        scripts.append(Script(("pre_run", index, "command"), item.command, "pre_run"))
    return scripts


def _post_run_scripts(specs: Mapping[str, Any]) -> list[Script]:
    scripts = []
    for index, item in enumerate(specs.get("post_run", ())):
        if not item.is_clean_up:
            scripts.append(Script(("post_run", index, "command"), item.command, "grader"))
    return scripts
