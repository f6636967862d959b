"""`--against REF`: gives each variant a `base` side with the revision's skills, plugins and prompts, and a `head`."""

import glob
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from attrs import evolve

from coder_eval.compiler.diagnostics.diagnostic import CompileError, Diagnostics
from coder_eval.compiler.diagnostics.places import Flag, Place, display_path
from coder_eval.compiler.diagnostics.validation import errors_at
from coder_eval.compiler.freeze.revisions import Revisions, instructions_among
from coder_eval.compiler.layer.experiments import Experiment, VariantConfig, load_experiment
from coder_eval.compiler.layer.merge import Layer
from coder_eval.compiler.load.path_keys import INSTRUCTION_WORDS
from coder_eval.compiler.load.plugins import is_plugin
from coder_eval.compiler.load.project import Project, within
from coder_eval.compiler.load.reading import read_document
from coder_eval.git import work_tree_around
from coder_eval.plan import Against, Cell, Plan, Variant
from coder_eval.spec.base import Mistake
from coder_eval.spec.gate import Gate

_AXIS = "revision"
_UNDER_TEST = ("plugins", "instructions", "system_prompt", "system_prompt_file", "system_prompt_mode")
"""The keys of `agent` that the base takes from the experiment as it was."""


class Base:
    """Rewrites layers so that they name what the revision had. Paths are in the plan's form."""

    def __init__(self, name: str, project: Project, revisions: Revisions, diagnostics: Diagnostics) -> None:
        """Raises `CompileError` if there is no such revision."""
        self.name = name
        self._project = project
        self._revisions = revisions
        self._diagnostics = diagnostics
        self._place = Place(Flag(f"--against {name}"))
        with errors_at(lambda _: self._place):
            start = work_tree_around(project.root) or os.getcwd()
            self._repository = revisions.checkouts.repository_of(start)
            self.commit = self._repository.commit_of(name)
            self._changed = self._repository.changed_since(self.commit)
        self._commit_for = cache(self._find_commit_for)
        self._plugin_commit = cache(self._find_plugin_commit)
        self._file_at_revision = cache(self._find_file_at_revision)

    def layers(self, layers: Sequence[Layer]) -> list[Layer]:
        """Their values are not validated yet. Whatever is wrong with them is left for that step to report."""
        rewritten = []
        for layer in layers:
            values = dict(layer.values)
            with errors_at(layer.locate):
                if isinstance(values.get("agent"), dict):
                    values["agent"] = self._agent(values["agent"])
                if isinstance(values.get("sandbox"), dict):
                    values["sandbox"] = self._sandbox(values["sandbox"])
            rewritten.append(evolve(layer, values=values))
        return rewritten

    def _agent(self, written: dict[str, Any]) -> dict[str, Any]:
        agent = dict(written)
        if isinstance(agent.get("plugins"), list):
            plugins = [self._plugin(entry) for entry in agent["plugins"]]
            agent["plugins"] = [entry for entry in plugins if entry is not None]
        if isinstance(agent.get("system_prompt_file"), str):
            agent["system_prompt_file"] = self._file_at_revision(agent["system_prompt_file"])
            if agent["system_prompt_file"] is None:
                del agent["system_prompt_file"]
                agent |= {"system_prompt": None, "system_prompt_mode": "append"}
        if isinstance(agent.get("instructions"), str) and agent["instructions"] not in INSTRUCTION_WORDS:
            agent["instructions"] = self._file_at_revision(agent["instructions"]) or "none"
        return agent

    def _plugin(self, entry: Any) -> Any:
        """None if the revision has no such plugin, or none that loads."""
        if not _names_a_path(entry) or entry.get("commit"):
            return entry
        commit = self._plugin_commit(entry["path"])
        if commit is None:
            return entry
        return entry | {"commit": commit} if commit else None

    def _find_plugin_commit(self, path: str) -> str | None:
        """Like `_find_commit_for`, but also empty if the plugin cannot be loaded from that commit."""
        commit = self._commit_for(path)
        if not commit:
            return commit
        folder = self._revisions.path_at(path, commit)
        if not is_plugin(folder):
            return ""
        try:
            contents = self._project.plugin(folder)
        except Mistake:
            message = f"the plugin `{path}` does not load at `{self.name}`, so the base runs without it"
            self._diagnostics.warn("invalid-base", message, self._place)
            return ""
        if not contents.skills and not contents.beyond_skills:
            return ""
        top = self._revisions.path_at(self._repository.top, self.commit)
        linked = [os.path.relpath(each, top) for each in contents.linked or ()]
        is_changed = any(map(self._is_changed, [self._repository.relative(self._project.real(path)), *linked]))
        return commit if is_changed or commit != self.commit else None

    def _is_changed(self, inside: str) -> bool:
        return any(inside == "." or within(each, inside) or within(inside, each) for each in self._changed)

    def _sandbox(self, written: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(written.get("template_sources"), list):
            return written
        return written | {"template_sources": list(map(self._template, written["template_sources"]))}

    def _template(self, source: Any) -> Any:
        if not _names_a_path(source) or source.get("instructions_commit"):
            return source
        origin = self._project.real(source["path"])
        if work_tree_around(origin) != self._repository.top:
            return source
        if not instructions_among(self._changed, self._repository.relative(origin)):
            return source
        return source | {"instructions_commit": self.commit}

    def _find_commit_for(self, path: str) -> str | None:
        """The commit that has the base of this path, None to take it as it is, or empty if its submodule is new."""
        origin = self._project.real(path)
        top = work_tree_around(origin)
        if top is None or not within(top, self._repository.top):
            message = f"`{display_path(origin)}` is outside the repository, so both sides get it as it is"
            self._diagnostics.warn("not-compared", message, self._place)
            return None
        if not self._changed:
            return None
        if top == self._repository.top:
            return self.commit
        return self._repository.entries(self.commit).get(self._repository.relative(top)) or ""

    def _find_file_at_revision(self, path: str) -> str | None:
        """Where the file is as the revision had it, or None if it had none."""
        commit = self._commit_for(path)
        if commit is None:
            return path
        if not commit:
            return None
        copy = self._revisions.path_at(path, commit)
        return copy if os.path.isfile(copy) else None

    def experiment_at_revision(self, experiment: Experiment) -> Experiment | None:
        """The experiment as the revision had it, if that was another valid one. Its paths are the working tree's."""
        if not within(experiment.document.path, self._repository.top):
            return None
        path = self._project.relative(experiment.document.path)
        with errors_at(lambda _: self._place):
            copy = self._file_at_revision(path)
        if copy is None or copy == path:
            return None
        try:
            then = load_experiment(read_document(copy), Diagnostics())
        except CompileError:
            return None
        return evolve(then, document=experiment.document).anchored(self._project)


def _names_a_path(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("path"), str) and "\0" not in entry["path"]


def with_sides(experiment: Experiment, base: Base) -> Experiment:
    """Each variant becomes two. With only one, they are called `base` and `head`."""
    then = base.experiment_at_revision(experiment)
    earlier_variants = {variant.variant_id: variant for variant in then.variants} if then else {}
    is_alone = len(experiment.variants) == 1
    variants = []
    for variant in experiment.variants:
        base_entry = _side(variant.entry, "base", is_alone)
        head_entry = evolve(_side(variant.entry, "head", is_alone), baseline=base_entry.variant_id)
        old = evolve(variant, entry=base_entry, rewrite=base.layers)
        if then and variant.variant_id in earlier_variants:
            defaults = _with_keys_of(then.defaults, experiment.defaults)
            layers = _with_keys_of(earlier_variants[variant.variant_id].layers, variant.layers)
            old = evolve(old, defaults=defaults, layers=layers)
        variants += [old, evolve(variant, entry=head_entry)]

    spec = experiment.spec.model_copy(update={"baseline": None})
    return evolve(experiment, spec=spec, variants=variants)


def _side(entry: Variant, side: str, is_alone: bool) -> Variant:
    if is_alone:
        return Variant(variant_id=side, description=entry.description)
    axes = entry.axes or {"variant": entry.variant_id}
    return evolve(entry, variant_id=f"{entry.variant_id}_{side}", axes={**axes, _AXIS: side})


def _with_keys_of(old: Sequence[Layer], new: Sequence[Layer]) -> list[Layer]:
    """The new layers, with the settings under test as the old ones wrote them."""
    layers = []
    for layer in new:
        agent = layer.values.get("agent") or {}
        others = {key: value for key, value in agent.items() if key not in _UNDER_TEST}
        layers.append(evolve(layer, values=layer.values | {"agent": others or None}))
    for layer in old:
        agent = layer.values.get("agent") or {}
        under_test = {key: value for key, value in agent.items() if key in _UNDER_TEST}
        if under_test:
            layers.append(evolve(layer, values={"agent": under_test}))
    return layers


def cells_that_differ(cells: Sequence[Cell], variants: Sequence[VariantConfig]) -> list[Cell]:
    """Both sides of each task under each variant, where the two sides give the agent something different."""
    fingerprints = {(cell.task_id, cell.variant_id): cell.agent_fingerprint for cell in cells}
    other_sides = {}
    for variant in variants:
        if variant.entry.baseline:
            other_sides[variant.variant_id] = variant.entry.baseline
            other_sides[variant.entry.baseline] = variant.variant_id
    differing = []
    for cell in cells:
        if cell.agent_fingerprint != fingerprints[cell.task_id, other_sides[cell.variant_id]]:
            differing.append(cell)
    return differing


def as_comparison(plan: Plan, base: Base, all_cells: Sequence[Cell]) -> Plan:
    """The plan with only the variants that have a task left, and a gate that looks for regressions."""
    planned = {cell.variant_id for cell in plan.cells}
    variants = tuple(variant for variant in plan.variants if variant.variant_id in planned) or plan.variants
    unchanged = {cell.task_id for cell in all_cells} - {cell.task_id for cell in plan.cells}
    return evolve(
        plan,
        variants=variants,
        baseline=variants[0].variant_id,
        gate=_regression_gate(plan.gate, variants),
        against=Against(name=base.name, commit=base.commit, unchanged_tasks=len(unchanged)),
    )


def _regression_gate(written: Gate | None, variants: Sequence[Variant]) -> Gate:
    """Thresholds are set for the whole suite, so they do not apply to the tasks that a change happens to touch."""
    keys: dict[str, Any] = {"variants": tuple(glob.escape(each.variant_id) for each in variants if each.baseline)}
    if written:
        keys |= written.model_dump(include={"max_regression", "ungated"}, exclude_unset=True)
    return Gate(**keys)
