"""Several runs, or the shards of one, as one body of evidence."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence

from attrs import evolve, frozen

from coder_eval.errors import BadInput
from coder_eval.outcomes import stays_in_lower_bound
from coder_eval.reports.trials import TrialSummary, known_sum
from coder_eval.rundir import RunDir
from coder_eval.rundir.spend_log import Payments, abandoned_in_version_1, read_spend_log


def _attempt(trial: TrialSummary) -> Hashable:
    """The same for a trial, its copies, and its reuse or regrading in a later run."""
    return trial.task_id, trial.variant_id, trial.replicate_index, trial.started_at


def _precedence(trial: TrialSummary) -> int:
    if trial.outcome == "failed":
        return 3
    if trial.scored:
        return 2
    return 1 if trial.status else 0


def _merge_cell(trials: list[TrialSummary]) -> list[TrialSummary]:
    """Every scored attempt counts, once. The others only fill the planned places that are still empty."""
    attempts: dict[Hashable, TrialSummary] = {}
    for trial in sorted(trials, key=_precedence, reverse=True):
        attempts.setdefault(_attempt(trial), trial)
    scored = sum(trial.scored for trial in attempts.values())
    planned = max(trial.planned.cell.repeats for trial in trials)
    places = max(scored, planned)
    kept = set(list(attempts.values())[:places])
    after_crash = _replacing_crashes(attempts.values(), kept)
    merged: list[TrialSummary] = []
    for trial in trials:
        if trial not in kept:
            continue
        if trial in after_crash:
            trial = evolve(trial, crashed_earlier=True)
        if trial.replicate_index != len(merged):
            trial = evolve(trial, replicate_index=len(merged))
        merged.append(trial)
    return merged


def _replacing_crashes(attempts: Collection[TrialSummary], kept: set[TrialSummary]) -> set[TrialSummary]:
    """The trials of other runs that took the places of crashes, which stay in the lower bound as after a resume."""
    replacing: set[TrialSummary] = set()
    for crash in attempts:
        if crash in kept or not stays_in_lower_bound(crash.ending, crash.error_category, crash.crashed_earlier):
            continue
        candidates = [each for each in attempts if each in kept and each not in replacing and _is_rerun(each, crash)]
        same_repeat = [each for each in candidates if each.replicate_index == crash.replicate_index]
        if candidates:
            replacing.add((same_repeat or candidates)[0])
    return replacing


def _is_rerun(trial: TrialSummary, crash: TrialSummary) -> bool:
    is_same_agent = trial.planned.cell.agent.fingerprint == crash.planned.cell.agent.fingerprint
    return trial.scored and trial.run is not crash.run and is_same_agent


def replay_of(run: RunDir) -> str | None:
    return run.execution.environment_info.get("replay_of")


def check_independent(runs: Sequence[RunDir]) -> None:
    """A replay repeats another run's trials, so it merges only with the other shards of the same replay."""
    replay = next(filter(replay_of, runs), None)
    shards = {run.execution.shard for run in runs if run.execution.shard and replay_of(run)}
    if replay and len(runs) > max(len(shards), 1):
        raise BadInput(f"{replay.path} is a replay, so merging it would count trials twice; report on it alone")


def merge(trials: Iterable[TrialSummary]) -> list[TrialSummary]:
    cells = defaultdict(list)
    for trial in trials:
        cells[trial.task_id, trial.variant_id].append(trial)
    return [trial for cell in cells.values() for trial in _merge_cell(cell)]


def changed_between_runs(trials: Iterable[TrialSummary]) -> list[tuple[str, str]]:
    """The variants and tasks whose scored trials did not all have the same set-up and criteria."""
    fingerprints = defaultdict(set)
    for trial in trials:
        if trial.scored:
            cell = trial.planned.cell
            fingerprints[cell.variant_id, cell.task_id].add((cell.agent.fingerprint, cell.grading.fingerprint))
    return [key for key, seen in fingerprints.items() if len(seen) > 1]


def graded_differently(earlier: Iterable[TrialSummary], later: Iterable[TrialSummary]) -> list[str]:
    """The tasks that a variant has scored on both sides, by criteria that are known to differ."""
    gradings = {(trial.variant_id, trial.task_id): trial.planned.cell.grading for trial in earlier if trial.scored}
    changed = []
    for trial in later:
        before = gradings.get((trial.variant_id, trial.task_id))
        after = trial.planned.cell.grading
        if trial.scored and before and before.version == after.version and before.fingerprint != after.fingerprint:
            changed.append(trial.task_id)
    return list(dict.fromkeys(changed))


@frozen(kw_only=True)
class Spend:
    """What was paid, in dollars. A cost that is not known is None, never 0."""

    total: float | None
    agents: float | None
    overhead: float | None
    """Judges and simulated users."""
    abandoned: float | None
    """Attempts that were interrupted or replaced."""
    complete: bool


def spend_of(runs: Sequence[RunDir], trials: Iterable[TrialSummary]) -> Spend:
    """`trials` are not merged yet, since an attempt that a rerun replaced was still paid for."""
    # A run that is named twice, or with a copy of itself, paid once.
    paid = list({(_attempt(trial), trial.reused_from, trial.completed_at): trial for trial in trials}.values())
    agents: list[float | None] = []
    overhead: list[float | None] = []
    for trial in paid:
        if trial.reused_from:
            agents.append(0.0)
            overhead.append(trial.total_cost_usd)
        else:
            agents.append(trial.agent_cost_usd)
            overhead += [trial.judge_cost_usd, trial.simulator_cost_usd]

    abandoned = _abandoned(runs, paid)
    abandoned_usd = abandoned.usd or None
    # The replies that were in flight when a run was killed were never counted.
    all_ended = all(run.execution.end_time for run in runs)
    return Spend(
        total=known_sum([abandoned_usd, *(trial.total_cost_usd for trial in paid)]),
        agents=known_sum(agents),
        overhead=known_sum(overhead),
        abandoned=abandoned_usd,
        complete=all_ended and abandoned.complete and all(trial.cost_complete for trial in paid),
    )


def _abandoned(runs: Sequence[RunDir], paid: Iterable[TrialSummary]) -> Payments:
    """What the runs' spend logs hold beyond the spend of their results. Copies of a run have its start time."""
    in_results: dict[str, float] = defaultdict(float)
    for trial in paid:
        in_results[trial.run.execution.start_time] += trial.total_cost_usd or 0.0

    beyond_results: dict[str, float] = defaultdict(float)
    complete = True
    for run in runs:
        start = run.execution.start_time
        payments = read_spend_log(run.path)
        if payments:
            usd = payments.usd - in_results[start]
        else:
            payments = abandoned_in_version_1(run.path)
            usd = payments.usd
        beyond_results[start] = max(beyond_results[start], usd)
        complete &= payments.complete
    # The same payments are added up in two orders, which leaves a rounding error.
    return Payments(round(sum(beyond_results.values()), 8), complete)
