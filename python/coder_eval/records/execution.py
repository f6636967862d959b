"""`execution.json`: what only the executor knows of a run."""

from collections.abc import Mapping
from typing import Any

from attrs import Factory, frozen

from coder_eval.records.version import FORMAT_VERSION

API_ROUTING = {
    "direct": "anthropic_direct",
    "bedrock": "aws_bedrock",
    "vertex": "google_vertex",
    "foundry": "microsoft_foundry",
    "litellm": "litellm",
}
"""For each value of `--backend`, its name under `api_routing` in `environment_info`."""


@frozen(kw_only=True)
class Execution:
    """One run, over all its resumes."""

    format_version: int = FORMAT_VERSION
    start_time: str
    end_time: str | None = None
    total_duration_seconds: float = 0.0
    max_parallel: int = 1
    graded: bool = True
    shard: tuple[int, int] | None = None
    shard_group: str | None = None
    """The id that the shards of one run share, if their environment gave one."""
    reuse: str | None = None
    """Where `--reuse` led, from this directory: `runs/latest` leads elsewhere by the time of a resume."""
    replay: str | None = None
    """Where `--replay` led, from this directory."""
    not_needed: tuple[str, ...] = ()
    """The names of the trials that a run that stops once it is decided has not asked for."""
    stop_reason: str | None = None
    """Why some trials did not run: an interrupt, the spending cap, a full disk or a broken provider."""
    environment_info: Mapping[str, Any] = Factory(dict)

    def __attrs_post_init__(self) -> None:
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            raise ValueError(f"there is no shard {self.shard[0]} of {self.shard[1]}")
