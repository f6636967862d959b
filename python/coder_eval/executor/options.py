"""How a plan is run. Nothing here changes what a trial is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from attrs import Factory, field, frozen

from coder_eval.spec.judging import Backend

Preservation = Literal["NONE", "MOVE_ON_WRITE", "DIRECT_WRITE"]


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given)


@frozen(kw_only=True)
class Options:
    """The flags of `coder-eval exec`."""

    run_dir: Path | None = field(default=None, converter=_path)
    max_parallel: int | None = None
    model_limits: Mapping[str, int] = Factory(dict)
    resume: bool = False
    reuse: Path | None = field(default=None, converter=_path)
    shard: tuple[int, int] | None = None
    max_usd: float | None = None
    backend: Backend | None = None
    preservation: Preservation = "MOVE_ON_WRITE"
    workspace_dir: Path | None = field(default=None, converter=_path)
    graded: bool = True
    trajectories: bool = False
    gateway: bool = True
    record: bool = False
    replay: Path | None = field(default=None, converter=_path)
    ray: str | None = None
