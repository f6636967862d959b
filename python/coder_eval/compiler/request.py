"""What the compiler is asked for."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import Factory, frozen

from coder_eval.environment import load_environment
from coder_eval.errors import BadInput

MAX_REPEATS = 99
MAX_SEED = 2**63 - 1
_RANGES = {"repeats": (1, MAX_REPEATS), "sample": (1, None), "sample_per_stratum": (1, None), "seed": (0, MAX_SEED)}


@frozen(kw_only=True)
class Request:
    """The flags of `compile`, under their own names. Relative paths start at the working directory."""

    tasks: Sequence[str | Path] = ()
    experiment: str | Path | None = None
    overrides: Sequence[str] = ()
    """Each is `PATH=VALUE`, as after `-D`."""
    model: str | None = None
    agent_type: str | None = None
    driver: str | None = None
    repeats: int | None = None
    tags: Sequence[str] = ()
    exclude_tags: Sequence[str] = ()
    include_skipped: bool = False
    sample: int | None = None
    sample_per_stratum: int | None = None
    seed: int | None = None
    logging_dir: str | None = None
    artifacts_dir: str | None = None
    graded: bool = True
    """Whether a task without criteria is an error."""
    env: Mapping[str, str] = Factory(load_environment)

    def __attrs_post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (type(value) is int and low <= value <= (high or value)):
                bounds = f"from {low} to {high}" if high else f"of at least {low}"
                raise BadInput(f"`{name}` must be a whole number {bounds}, not {value!r}")
        for name in ("tasks", "overrides", "tags", "exclude_tags"):
            if isinstance(value := getattr(self, name), str | Path):
                raise BadInput(f"`{name}` must be a list, such as [{str(value)!r}]")
