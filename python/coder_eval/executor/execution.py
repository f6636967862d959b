"""`execution.json` from a run's start to its end, and what a resume takes from it."""

import os
import platform
import time
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from coder_eval import __version__
from coder_eval.errors import BadInput
from coder_eval.executor.options import Options
from coder_eval.executor.station import Station
from coder_eval.records import Execution, now
from coder_eval.rundir import EXECUTION, RunDir, read_execution, write_record

_ROUTING = {"direct": "anthropic_direct", "bedrock": "aws_bedrock", "litellm": "litellm"}


def as_begun(path: Path, options: Options) -> Options:
    """A resume goes on with the run's shard, its recording, and the runs that it draws on."""
    if not (path / EXECUTION).exists():
        return options
    earlier = read_execution(path)
    if options.shard not in (None, earlier.shard):
        raise BadInput(f"{path} was begun with another --shard; resume it with the same, or name another --run-dir")

    def source(given: Path | None, before: str | None) -> Path | None:
        return path / before if given and before and given.resolve() == path else given

    return evolve(
        options,
        shard=earlier.shard,
        record=options.record or (options.gateway and bool(earlier.environment_info.get("recorded"))),
        reuse=source(options.reuse, earlier.reuse),
        replay=source(options.replay, earlier.replay),
    )


def opening_record(path: Path, options: Options) -> Execution:
    info = {
        "coder_eval": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()}",
        "api_routing": _ROUTING[options.backend or "direct"],
        "recorded": options.record,
        "replay_of": options.replay and options.replay.resolve().name,
    }
    if options.workspace_dir:
        info["workspace_dir"] = str(options.workspace_dir)
    reuse, replay = (
        os.path.relpath(each.resolve(), path) if each else None for each in (options.reuse, options.replay)
    )
    record = Execution(
        start_time=now(), graded=options.graded, shard=options.shard, reuse=reuse, replay=replay, environment_info=info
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
        total_duration_seconds=earlier.total_duration_seconds,
        abandoned=earlier.abandoned,
        environment_info={**earlier.environment_info, **info},
    )


def closed(run: RunDir, station: Station, stop_reason: str | None) -> RunDir:
    execution = evolve(
        run.execution,
        end_time=now(),
        total_duration_seconds=run.execution.total_duration_seconds + time.monotonic() - station.opened,
        stop_reason=stop_reason,
        abandoned={**run.execution.abandoned, **station.abandoned},
        environment_info={**run.execution.environment_info, "prices": station.providers.prices.info()},
    )
    with suppress(OSError):  # on a full disk, a resume works this out again from the trials' folders
        write_record(run.path / EXECUTION, execution)
    return evolve(run, execution=execution)
