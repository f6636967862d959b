"""One piece of work for the scheduler."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from attrs import Factory, frozen

from coder_eval.plan import Cell, Trial

NO_AGENT = "evaluate"
"""The `harness_version` of work that no agent did, which no run may take for an agent's trial."""


@frozen(kw_only=True)
class Setting:
    """What the preflight found out about where a trial will run."""

    isolation: str
    versions: dict[str, str | None] = Factory(dict)
    """By agent type: the trial's own, and its judges'."""


@frozen(kw_only=True)
class Earlier:
    """A finished trial, in this run or another."""

    run_id: str | None
    """None for this run."""
    logs: Path
    workspace: Path | None
    same_criteria: frozenset[tuple[int | None, int]] = frozenset()
    """In a replay, the step and index of each criterion that is as it was."""


@frozen(kw_only=True)
class Job:
    trial: Trial
    setting: Setting
    action: Literal["run", "regrade", "reuse"] = "run"
    earlier: Earlier | None = None
    """What to regrade, reuse or replay."""
    alone: bool = False
    """A regrade by criteria that the run's plan does not have."""
    foreign: bool = False
    """A regrade of a folder that the user named, which is not the agent's work."""


def cells_of(trials: Iterable[Trial]) -> list[Cell]:
    return list({id(trial.cell): trial.cell for trial in trials}.values())


def queue_name(job: Job) -> str:
    return (job.trial.cell.model or job.trial.cell.agent_type) if job.action == "run" else f"({job.action})"


def trial_name(trial: Trial) -> str:
    return f"{trial.cell.variant_id}/{trial.cell.task_id}/{trial.repeat:02}"
