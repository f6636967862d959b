"""Tells which run directories make up one run of a suite, such as a night's, and names each such night."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from coder_eval.reports import times
from coder_eval.reports.trials import TrialSummary, by_cell
from coder_eval.rundir import RunDir
from coder_eval.text import listed

Night = list[RunDir]
"""A run or its shards, with the later runs that only add to it. The oldest comes first."""

_SHARD_SUFFIX = re.compile(r"[-_. ]*(shard[-_. ]*)?\d+$")


def group(runs: Sequence[RunDir], trials: Mapping[Path, Sequence[TrialSummary]]) -> list[Night]:
    """The runs come oldest first, and so do the nights. `trials` has each run's own, by its path."""
    nights: list[Night] = []
    for whole in _whole_runs(runs):
        new = [trial for run in whole for trial in trials[run.path]]
        last_night = nights[-1] if nights else []
        old = [trial for run in last_night for trial in trials[run.path]]
        if nights and not _is_new_night(old, new, is_sharded=bool(whole[0].execution.shard)):
            nights[-1].extend(whole)
        else:
            nights.append(whole)
    return nights


def names(nights: Sequence[Night]) -> list[str]:
    """A different name for each night. Folders that have the same name are told apart by those above them."""
    parents = Counter(parent for night in nights for parent in {run.path.parent for run in night})
    places = [_place(night, parents) for night in nights]
    for depth in range(1, max(len(place.parts) for place in places) + 1):
        found = [str(Path(*place.parts[-depth:])) for place in places]
        if len(set(found)) == len(found):
            return found
    return [listed((run.path.name for run in night), most=3) for night in nights]


def _place(night: Night, parents: Counter[Path]) -> Path:
    """Shards are named by a folder that holds only them, or else by their own name without its number."""
    first = night[0].path
    shards = [run.path for run in night if run.execution.shard]
    if not shards:
        return first
    if all(shard.parent == first.parent for shard in shards) and parents[first.parent] == 1:
        return first.parent
    stems = {_SHARD_SUFFIX.sub("", shard.name) for shard in shards}
    if len(stems) == 1 and all(stems):
        return first.parent / stems.pop()
    return first


def _whole_runs(runs: Sequence[RunDir]) -> list[Night]:
    """Each run that is not a shard alone, and the shards of each other run together."""
    wholes = []
    shards_by_kind = defaultdict(list)
    for run in runs:
        if run.execution.shard:
            shards_by_kind[run.plan.experiment_id, run.execution.shard[1], run.execution.shard_group].append(run)
        else:
            wholes.append([run])
    for (_, count, shard_group), shards in shards_by_kind.items():
        wholes.extend(_sets_of(shards, count, is_one_group=shard_group is not None))
    return sorted(wholes, key=lambda whole: (times.started(whole[0]), whole[0].path))


def _sets_of(shards: Night, count: int, *, is_one_group: bool) -> list[Night]:
    """Groups shards by when they started. Even one CI pipeline may run all of them more than once."""
    in_turn = [shards[start : start + count] for start in range(0, len(shards), count)]
    if all(len({shard.execution.shard for shard in each}) == count for each in in_turn):
        return in_turn
    if is_one_group:
        return [shards]

    # Some shard is absent. Between two that have the same number, a run ended at the longest pause.
    sets: list[Night] = [[]]
    for shard in shards:
        current = sets[-1]
        numbers = [each.execution.shard for each in current]
        current.append(shard)
        if shard.execution.shard in numbers:
            starts = list(map(times.started, current))
            cuts = range(numbers.index(shard.execution.shard) + 1, len(current))
            _, cut = max((starts[index] - starts[index - 1], index) for index in cuts)
            sets[-1:] = [current[:cut], current[cut:]]
    return sets


def _is_new_night(old: Sequence[TrialSummary], new: Sequence[TrialSummary], *, is_sharded: bool) -> bool:
    """Whether most of some variant's tasks ran afresh. A copy, more repeats or a small rerun joins the last night."""
    old_cells = by_cell(old)
    for variant, tasks in by_cell(new).items():
        earlier = old_cells.get(variant, {})
        if not is_sharded and _only_fills_gaps(earlier, tasks):
            continue
        afresh = 0
        for task in tasks.keys() & earlier.keys():
            starts = {trial.started_at for trial in earlier[task] if trial.started_at}
            if not any(trial.started_at in starts for trial in tasks[task]):
                afresh += 1
        # One shard may be all that is left of a night.
        size = min(len(tasks), len(earlier)) if is_sharded else len(earlier)
        if afresh > size / 2:
            return True
    return False


def _only_fills_gaps(earlier: Mapping[str, Sequence[TrialSummary]], rerun: Collection[str]) -> bool:
    """Whether only some tasks were run again, and each of them lacked a score. An outage may have hit most."""
    with_gaps = {task for task, trials in earlier.items() if not all(trial.scored for trial in trials)}
    return len(rerun) < len(earlier) and with_gaps.issuperset(rerun)
