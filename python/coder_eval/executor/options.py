"""How a plan is run. Nothing here changes what a trial is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from attrs import Factory, frozen

from coder_eval.spec.judging import Backend

Preservation = Literal["NONE", "MOVE_ON_WRITE", "DIRECT_WRITE"]


@frozen(kw_only=True)
class Options:
    """The flags of `coder-eval exec`."""

    run_dir: Path | None = None
    max_parallel: int | None = None
    model_limits: Mapping[str, int] = Factory(dict)
    resume: bool = False
    reuse: Path | None = None
    shard: tuple[int, int] | None = None
    max_usd: float | None = None
    backend: Backend | None = None
    preservation: Preservation = "MOVE_ON_WRITE"
    workspace_dir: Path | None = None
    graded: bool = True
    trajectories: bool = False
    gateway: bool = True
    record: bool = False
    replay: Path | None = None
    ray: str | None = None
