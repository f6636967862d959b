"""All that is known of one run, or of several merged."""

from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from itertools import chain

from attrs import evolve, field, frozen

from coder_eval.plan import Against, Skipped
from coder_eval.reports import merging, nights
from coder_eval.reports.analysis.advice import Advice, advise, cheapest_step
from coder_eval.reports.analysis.checks import GateCheck, suite_checks
from coder_eval.reports.analysis.comparisons import Comparison, Method
from coder_eval.reports.analysis.falls import Fall, falls_in
from coder_eval.reports.analysis.gate import (
    EXIT_CODES,
    GateEvidence,
    GateResult,
    across_nights,
    apply_gate,
    gated_variants,
)
from coder_eval.reports.analysis.rates import PassRate, Tallies, pass_rate_of, tally_cells
from coder_eval.reports.analysis.savings import Savings, savings_of
from coder_eval.reports.analysis.sides import ComparisonSide, Needs, Sides
from coder_eval.reports.analysis.statistics import Comparer, Statistics, compute_statistics
from coder_eval.reports.analysis.suites import Suite, suites_of
from coder_eval.reports.analysis.triage import TriageGroup, triage
from coder_eval.reports.analysis.triggers import Triggers, triggers_of
from coder_eval.reports.analysis.why import Why, explain
from coder_eval.reports.headlines import Headline, trend_lines, verdict_lines
from coder_eval.reports.reading import with_other_shards
from coder_eval.reports.trials import Cells, TrialSummary, by_cell
from coder_eval.rundir import RunDir
from coder_eval.spec.gate import Gate
from coder_eval.text import listed


@frozen(kw_only=True, eq=False, repr=False)
class Report:
    """The results of some runs. Each figure is computed when it is first asked for.

    A report of several nights has the trials and the spend of them all, and the verdicts of the latest.
    """

    runs: tuple[RunDir, ...]
    """The oldest run comes first."""
    _trials_by_run: Sequence[Sequence[TrialSummary]] = field(alias="trials_by_run")
    requirements: Gate | None
    baseline: "Report | None" = None
    is_shard: bool = False
    """The trials and statistics are those of one shard. The gate and the suites still cover the whole plan."""
    running: tuple[RunDir, ...] = ()
    """The runs that were still going when they were read."""
    night_name: str | None = None
    """Set if the runs count as one night, whatever they repeat."""

    def __repr__(self) -> str:
        return f"<Report of {self.name}: {self.headline}>"

    @property
    def name(self) -> str:
        if self.night_name:
            return self.night_name
        if self.trend:
            return f"{self.trend[0].name} to {self.trend[-1].name}"
        # Shards may have the same name, in different folders.
        return listed(dict.fromkeys(run.path.name for run in self.runs), most=3)

    @property
    def graded(self) -> bool:
        return any(run.execution.graded for run in self.runs)

    @property
    def against(self) -> Against | None:
        return self.runs[-1].plan.against

    @property
    def seconds(self) -> float:
        return sum(run.execution.total_duration_seconds for run in self.runs)

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        skipped: list[Skipped] = []
        for run in self.runs:
            skipped.extend(run.plan.skipped)
        return tuple(dict.fromkeys(skipped))

    @cached_property
    def trials(self) -> Sequence[TrialSummary]:
        """Every planned trial, in the plan's order, whether it ran or not."""
        if self.is_shard:
            return self._trials_by_run[0]
        planned: list[TrialSummary] = []
        for run, trials in zip(self.runs, self._trials_by_run, strict=True):
            planned.extend(with_other_shards(run, trials))
        if len(self.runs) == 1:
            return planned
        return merging.merge(planned)

    @property
    def trials_by_night(self) -> list[TrialSummary]:
        """Each night's trials in turn, so that a later night does not take the places of an outage."""
        return [trial for night in self.trend or [self] for trial in night.trials]

    @property
    def killed(self) -> list[RunDir]:
        """The runs that are over, but never recorded their end."""
        running = {run.path for run in self.running}
        return [run for run in self.runs if not run.execution.end_time and run.path not in running]

    @cached_property
    def cells(self) -> Cells:
        """`cells[variant][task]` lists that task's repeats."""
        return by_cell(self.trials)

    @cached_property
    def tallies(self) -> Mapping[str, Tallies]:
        """`tallies[variant][task]` counts that task's repeats."""
        return tally_cells(self.cells)

    @cached_property
    def statistics(self) -> Statistics:
        if self.trend:
            return self.latest.statistics
        variants = {}
        for run in self.runs:
            for variant in run.plan.variants:
                variants[variant.variant_id] = variant
        against_baseline_run = list(self._sides.values()) if self.baseline else []
        return compute_statistics(
            self.cells,
            self.tallies,
            list(variants.values()),
            self._baseline_variant,
            self._comparer,
            against_baseline_run,
        )

    @property
    def headline(self) -> str:
        return " ".join(line.text for line in self.headlines)

    @cached_property
    def headlines(self) -> Sequence[Headline]:
        if not self.trend:
            return verdict_lines(self.statistics)
        rates = {night.name: night.rates for night in self.trend}
        return trend_lines(rates, self.statistics, self._since_first_night())

    @cached_property
    def why(self) -> Why:
        """What the agent did under each variant, and under their counterparts in the baseline run."""
        if self.trend:
            return self.latest.why
        tallies: dict[str, Tallies] = {}
        for variant in self.cells:
            earlier = self.baseline and self._baseline_of(variant)
            if earlier:
                tallies[earlier.name] = earlier.tallies
            tallies[variant] = self.tallies[variant]
        return explain(tallies)

    @cached_property
    def triggers(self) -> Mapping[str, Triggers]:
        """How well skills trigger under each variant that has them."""
        if self.trend:
            return self.latest.triggers
        return triggers_of(self.cells)

    @cached_property
    def advice(self) -> Advice:
        if self.trend:
            return self.latest.advice
        leading = self.statistics.leading_comparisons
        all_sides = [self._comparer.sides(comparison.baseline, comparison.variant) for comparison in leading]
        next_step = None
        if self._can_be_continued():
            next_step = cheapest_step(self.runs[0], leading, all_sides)
        if self.baseline:
            all_sides.extend(self._sides.values())
        return advise(all_sides, self.why, self._method.verdict_on, next_step)

    @cached_property
    def savings(self) -> Savings | None:
        if self.trend:
            return self.latest.savings
        return savings_of(self.runs, self.tallies, self.statistics.variants)

    @cached_property
    def trend(self) -> Sequence["Report"]:
        """A report of each night, oldest first, with an earlier night as its baseline. Empty if there is only one."""
        if len(self.runs) == 1 or self.night_name:
            return ()
        trials = {run.path: own for run, own in zip(self.runs, self._trials_by_run, strict=True)}
        groups = nights.group(self.runs, trials)
        if len(groups) == 1:
            return ()
        running = {run.path for run in self.running}
        trend = []
        earlier = None
        for runs, name in zip(groups, nights.names(groups), strict=True):
            night = Report(
                runs=tuple(runs),
                trials_by_run=[trials[run.path] for run in runs],
                running=tuple(run for run in runs if run.path in running),
                requirements=None,
                baseline=self.baseline or earlier,
                night_name=name,
            )
            trend.append(night)
            if night._is_mostly_scored:
                earlier = night
        return trend

    @property
    def latest(self) -> "Report":
        """The night that the verdicts are about. Pooling the nights would hide a fall in the last one."""
        return self.trend[-1] if self.trend else self

    @cached_property
    def pooled(self) -> "Report":
        """Several nights as one body of evidence."""
        return evolve(self, night_name=self.name) if self.trend else self

    @cached_property
    def rates(self) -> Mapping[str, PassRate]:
        return {variant: pass_rate_of(tallies.values()) for variant, tallies in self.tallies.items()}

    @cached_property
    def falls(self) -> Sequence[Fall]:
        if self.trend:
            return self.latest.falls
        return falls_in(self.statistics.baseline_run_comparisons, self._sides)

    @cached_property
    def spend(self) -> merging.Spend:
        return merging.spend_of(self.runs, chain.from_iterable(self._trials_by_run))

    @cached_property
    def suites(self) -> Sequence[Suite]:
        if self.trend:
            return self.latest.suites
        if self.is_shard:
            return self._whole_plan.suites
        if not self.graded:
            return ()
        return suites_of(self.trials, self._unmet_by)

    @property
    def suite_checks(self) -> list[GateCheck]:
        """The thresholds of all the suites, whether or not there is a gate."""
        checks: list[GateCheck] = []
        for suite in self.suites:
            checks.extend(suite_checks(suite))
        return checks

    @cached_property
    def findings(self) -> Sequence[TriageGroup]:
        """What to read first."""
        if self.trend:
            return self.latest.findings
        # A trial is not worth reading if it missed only criteria that its variant cannot meet.
        tallies = {variant: self._needs.comparable(tasks, [tasks]) for variant, tasks in self.tallies.items()}
        comparisons = self.statistics.baseline_run_comparisons if self.baseline else self.statistics.comparisons
        compared = [(comparison, self._sides[comparison.variant]) for comparison in comparisons]
        return triage(tallies, compared, self._ungated_baselines())

    def _ungated_baselines(self) -> set[str]:
        """The control variants, such as `without` or `base`, which the gate allows to fail."""
        if self.requirements is None:
            return set()
        baselines = {comparison.baseline for comparison in self.statistics.leading_comparisons}
        return baselines.difference(gated_variants(self.requirements, self.tallies))

    @cached_property
    def changed_between_runs(self) -> Sequence[tuple[str, str]]:
        if len(self.runs) == 1:
            return ()
        return merging.changed_between_runs(self.trials)

    @cached_property
    def graded_differently(self) -> Sequence[str]:
        """The tasks whose criteria are not those that the baseline run had."""
        if not self.baseline:
            return []
        return merging.graded_differently(self.baseline.trials, self.trials)

    @cached_property
    def gate(self) -> GateResult | None:
        if self.requirements is None:
            return None
        if self.is_shard:
            return self._whole_plan.gate
        if self.trend:
            latest = evolve(self.latest, requirements=self.requirements, baseline=self.baseline)
            assert latest.gate and self.pooled.gate
            return across_nights(latest.gate, self.pooled.gate)
        evidence = GateEvidence(
            cells=self.cells,
            tallies=self._threshold_tallies(self.requirements),
            suites=() if self.against else self.suites,
            checks_regressions=bool(self.baseline or self.against) or self.requirements.max_regression is not None,
            may_be_empty=self.against is not None,
            sides=self._sides,
            method=self._method,
            baseline_variant=None if self.baseline else self._baseline_variant,
            changed_between_runs=self.changed_between_runs,
            comparisons=self.statistics.leading_comparisons if self.requirements.pass_if_better else (),
        )
        return apply_gate(self.requirements, evidence)

    @property
    def exit_code(self) -> int:
        """0 if the run passed, 1 if it failed, and 3 if the gate cannot decide."""
        if not self.gate:
            return 0 if self._passes_without_a_gate() else 1
        # A shard that scored all its own trials leaves an open decision to the merge of all the shards.
        is_open_shard = self.is_shard and self.gate.decision == "undecided"
        if is_open_shard and all(trial.scored for trial in self.trials):
            return 0
        return EXIT_CODES[self.gate.decision]

    @cached_property
    def _whole_plan(self) -> "Report":
        """Thresholds are set for all the tasks, so applying them to one shard's tasks would fail runs that pass."""
        return evolve(self, is_shard=False)

    @cached_property
    def _baseline_variant(self) -> str:
        # A rerun may have had only some of the variants, so the newest of the fullest plans names the baseline.
        fullest = max(reversed(self.runs), key=lambda run: len(run.plan.variants))
        return fullest.plan.baseline

    @cached_property
    def _method(self) -> Method:
        plan = self.runs[-1].plan
        return Method(verdict_on=plan.verdict_on, margin=plan.margin)

    @cached_property
    def _needs(self) -> Needs:
        every_variant = list(self.tallies.values())
        if self.baseline:
            every_variant.extend(self.baseline.tallies.values())
        if not self.runs[-1].plan.until_decided:
            return Needs(every_variant)
        # The rule that stopped the run saw one outcome of each trial, whichever variant it was compared with.
        return Needs(every_variant, [ComparisonSide(name, tallies) for name, tallies in self.tallies.items()])

    @cached_property
    def _comparer(self) -> Comparer:
        return Comparer(self.tallies, self._needs, self._method)

    @cached_property
    def _sides(self) -> Mapping[str, Sides]:
        """Each variant with what it is compared with when the gate and triage look for regressions."""
        sides = {}
        for variant, tallies in self.tallies.items():
            baseline = self._baseline_of(variant)
            if baseline:
                sides[variant] = self._needs.sides(baseline, ComparisonSide(variant, tallies))
        return sides

    @property
    def _is_mostly_scored(self) -> bool:
        """A night of outages is not used as the baseline of the next night."""
        return 2 * sum(trial.scored for trial in self.trials) > len(self.trials)

    def _since_first_night(self) -> Sequence[Comparison]:
        """A slow fall shows against the first night, though it may never show against the night before."""
        first = next((night for night in self.trend[:-1] if night._is_mostly_scored), None)
        if self.baseline or not first or first is self.latest.baseline:
            return ()
        since = evolve(self.latest, baseline=first)
        return since._comparer.compare_sides(list(since._sides.values()))

    def _threshold_tallies(self, gate: Gate) -> Mapping[str, Tallies]:
        """The criteria that one gated variant cannot meet are left out for every variant."""
        gated = [self.tallies[variant] for variant in gated_variants(gate, self.tallies)]
        return {variant: self._needs.comparable(tasks, [tasks, *gated]) for variant, tasks in self.tallies.items()}

    def _unmet_by(self, trial: TrialSummary) -> Set[str]:
        return self._needs.unmet(trial.task_id, [self.tallies[trial.variant_id]])

    def _can_be_continued(self) -> bool:
        """Only one whole run that has ended, and that asked a real model, can be resumed or extended."""
        run = self.runs[0]
        if len(self.runs) > 1 or self.running or not self.graded:
            return False
        return not run.execution.shard and not merging.replay_of(run)

    def _passes_without_a_gate(self) -> bool:
        """Every trial has to pass, and no suite threshold may fail."""
        accepted = {"succeeded"}
        if not self.graded:
            accepted.add("ungraded")
        for trial in chain(self.trials, self.latest.trials):
            if not trial.status or trial.status.category not in accepted:
                return False
        return all(check.decision != "failed" for check in chain(self.suite_checks, self.pooled.suite_checks))

    def _baseline_of(self, variant: str) -> ComparisonSide | None:
        """The same variant in the baseline run, if there is one. Otherwise it is the baseline variant."""
        earlier = self.baseline
        if not earlier:
            own_baselines = self.runs[-1].plan.own_baselines
            name = own_baselines.get(variant, variant) if own_baselines else self._baseline_variant
            if name == variant or name not in self.tallies:
                return None
            return ComparisonSide(name, self.tallies[name])

        name = variant
        if name not in earlier.tallies:
            name = earlier._baseline_variant
        if name not in earlier.tallies:
            return None
        earlier_run = earlier.name if name == variant else None
        return ComparisonSide(f"{name} in run {earlier.name}", earlier.tallies[name], earlier_run)
