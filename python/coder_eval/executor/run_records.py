"""A run's own records, `execution.json` and the spend log, from its start to its end and over its resumes."""

import os
import platform
import time
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from coder_eval import __version__
from coder_eval.errors import BadInput
from coder_eval.executor.machine.context import RunContext
from coder_eval.executor.options import Options
from coder_eval.executor.resume import readable_outcome
from coder_eval.plan import Plan
from coder_eval.records import API_ROUTING, Execution, Usage, dollars, now
from coder_eval.rundir import EXECUTION, PLAN, RunDir, read_execution, write_record
from coder_eval.rundir.spend_log import Payments, SpendLog, abandoned_in_version_1, read_spend_log

_RUN_ID_VARIABLES = ("CODER_EVAL_RUN_ID", "GITHUB_RUN_ID", "CI_PIPELINE_ID")
"""Ours, and those that GitHub Actions and GitLab give to every job of a pipeline."""


def resume_options(path: Path, options: Options) -> Options:
    """A resume goes on with the run's shard, its recording, and the runs that it draws on."""
    if not (path / EXECUTION).exists():
        return options
    earlier = read_execution(path)
    if options.shard not in (None, earlier.shard):
        raise BadInput(f"{path} was begun with another --shard; resume it with the same, or name another --run-dir")

    def other_run(given: Path | None, recorded: str | None) -> Path | None:
        # By now, `runs/latest` leads to this run itself.
        if given and recorded and given.resolve() == path:
            return path / recorded
        return given

    was_recording = bool(earlier.environment_info.get("recorded"))
    return evolve(
        options,
        shard=earlier.shard,
        record=options.record or (options.gateway and was_recording),
        reuse=other_run(options.reuse, earlier.reuse),
        replay=other_run(options.replay, earlier.replay),
    )


def opening_record(path: Path, options: Options) -> Execution:
    info = {
        "coder_eval": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()}",
        "api_routing": API_ROUTING[options.backend or "direct"],
        "recorded": options.record,
        "replay_of": options.replay and options.replay.resolve().name,
    }
    if options.workspace_dir:
        info["workspace_dir"] = str(options.workspace_dir)
    record = Execution(
        start_time=now(),
        graded=options.graded,
        shard=options.shard,
        shard_group=_shard_group() if options.shard else None,
        reuse=_seen_from(path, options.reuse),
        replay=_seen_from(path, options.replay),
        environment_info=info,
    )
    if not (path / EXECUTION).exists():
        return record

    earlier = read_execution(path)
    for key, flag in (("api_routing", "--backend"), ("replay_of", "--replay")):
        if earlier.environment_info.get(key) != info[key]:
            raise BadInput(f"{path} was begun with another {flag}; resume it with the same, or name another --run-dir")
    return evolve(
        record,
        start_time=earlier.start_time,
        shard_group=earlier.shard_group,
        total_duration_seconds=earlier.total_duration_seconds,
        environment_info={**earlier.environment_info, **info},
    )


def _shard_group() -> str | None:
    return next(filter(None, map(os.environ.get, _RUN_ID_VARIABLES)), None)


def _seen_from(run_dir: Path, other_run: Path | None) -> str | None:
    return os.path.relpath(other_run.resolve(), run_dir) if other_run else None


def open_spend_log(run: RunDir) -> tuple[SpendLog, float]:
    """The log, and the dollars in it. Call it before the run's plan and record are written again."""
    log = SpendLog(run.path)
    paid = read_spend_log(run.path)
    if paid is None:
        paid = _paid_without_a_log(run)
        log.append(paid.usd, complete=paid.complete)
    was_killed = (run.path / EXECUTION).exists() and read_execution(run.path).end_time is None
    if was_killed and paid.usd:
        # The replies that were in flight at the kill were never counted.
        log.append(0.0, complete=False)
    return log, paid.usd


def _paid_without_a_log(run: RunDir) -> Payments:
    """What a run of format version 1 has paid so far. For a new run it is nothing."""
    if not (run.path / PLAN).exists():
        return Payments()
    trials = run.plan.trials
    with suppress(BadInput):
        trials += Plan.read(run.path / PLAN).trials
    by_folder = {trial.logging_dir: trial for trial in trials}
    results = [readable_outcome(run, trial) for trial in by_folder.values()]
    spend = Usage.total(result.spend for result in results if result) or Usage()
    abandoned = abandoned_in_version_1(run.path)
    return Payments(dollars(spend) + abandoned.usd, spend.cost_complete and abandoned.complete)


def close_record(run: RunDir, context: RunContext, stop_reason: str | None) -> RunDir:
    before = run.execution
    execution = evolve(
        before,
        end_time=now(),
        total_duration_seconds=before.total_duration_seconds + time.monotonic() - context.opened_at,
        stop_reason=stop_reason,
        environment_info={**before.environment_info, "prices": context.providers.prices.info()},
    )
    # On a full disk, the record stays as a killed run leaves it.
    with suppress(OSError):
        write_record(run.path / EXECUTION, execution)
    return evolve(run, execution=execution)
