"""The two fingerprints of a cell, and the shares of each half that are added up to make them.

The agent's fingerprint covers all that the agent can see or be limited by, and any grading that affects it. The
grading's covers the rest.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import orjson
from attrs import Factory, define

from coder_eval.criteria.base import Criterion
from coder_eval.plan import FORMAT_VERSION, Half

_REPORTED_ONLY = {"description", "suite_thresholds"}
_BLANKED = dict.fromkeys(_REPORTED_ONLY)
_VERSION = b"%d" % FORMAT_VERSION
"""An older version compared less, so its results must never pass for this one's."""


@define(eq=False)
class Share:
    """What some of a task's values add to one half of its cell."""

    keys: Mapping[str, int] = Factory(dict)
    inputs: tuple[int, ...] = ()
    variables: tuple[str, ...] = ()
    digests: bytes = b""
    has_judges: bool = False
    has_sandboxes: bool = False

    def __add__(self, other: "Share") -> "Share":
        if other is NO_SHARE:
            return self
        if self is NO_SHARE:
            return other
        return Share(
            {**self.keys, **other.keys},
            self.inputs + other.inputs,
            self.variables + other.variables,
            self.digests + other.digests,
            self.has_judges or other.has_judges,
            self.has_sandboxes or other.has_sandboxes,
        )

    def as_half(self, last_keys: Mapping[str, int] | None = None, last_digests: bytes = b"") -> Half:
        """What each cell has to itself is given here, which spares making one more share for every cell."""
        return Half(
            fingerprint=digest(_VERSION + self.digests + last_digests).hex(),
            keys={**self.keys, **last_keys} if last_keys else self.keys,
            inputs=self.inputs and _distinct(self.inputs),
            variables=self.variables and _sorted_distinct(self.variables),
            has_judges=self.has_judges,
            has_sandboxes=self.has_sandboxes,
        )


NO_SHARE = Share()


# Most cells have the same inputs and variables as their neighbours, and then share one tuple.
@lru_cache(1024)
def _distinct(inputs: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(inputs))


@lru_cache(1024)
def _sorted_distinct(variables: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(variables)))


@define(eq=False)
class Shares:
    """What some of a task's values add to both halves."""

    agent: Share = NO_SHARE
    grading: Share = NO_SHARE

    def __add__(self, other: "Shares") -> "Shares":
        return Shares(self.agent + other.agent, self.grading + other.grading)


def digest(text: bytes) -> bytes:
    return blake2b(text, digest_size=16).digest()


def digest_of(value: Any) -> bytes:
    return digest(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))


def what_matters(name: str, spec: Any, data: Any) -> Any:
    """One top-level value without the parts that cannot change a result, or None if no part can.

    `data` is the dump of `spec`, with its defaults, and is changed in place.
    """
    if not data:
        return None
    if name == "success_criteria":
        _normalise_criteria(spec, data)
    elif name == "steps":
        for step, keys in zip(spec, data, strict=True):
            _normalise_criteria(step.success_criteria, keys["success_criteria"])
    elif name == "simulation":
        data["n_trials"] = None
        return data if spec.enabled else None
    elif name == "run_limits":
        # These matter only with armed criteria, and `steering` covers them then.
        del data["stop_early"]
        del data["stop_early_gate_threshold"]
    elif name == "sandbox":
        if spec.driver == "tempdir":
            data["docker"] = None
        # A commit names its content, wherever it is fetched from.
        data["template_sources"] = [source | {"url": None} for source in data["template_sources"] or ()]
        for source in data["template_sources"]:
            source.pop("only", None)  # The folder's digest already says which files were chosen.
    return data


def _normalise_criteria(criteria: Sequence[Criterion], data: list[dict[str, Any]]) -> None:
    for criterion, keys in zip(criteria, data, strict=True):
        keys.update(_BLANKED, pass_threshold=criterion.threshold)


def what_stops_early(criteria: Iterable[Criterion]) -> tuple[dict[str, Any], ...]:
    """The keys of the armed criteria, for `steering`."""
    return tuple(
        [criterion.model_dump(mode="json", exclude=_REPORTED_ONLY) for criterion in criteria if criterion.armed]
    )


def steering(prompt: str | None, description: str, specs: Mapping[str, Any], armed: Sequence[dict[str, Any]]) -> bytes:
    """What else affects the agent: its prompt, criteria that stop it early, and what a simulated user is told."""
    parts: list[Any] = [prompt]
    limits = specs["run_limits"]
    if armed and limits.stop_early is not False:
        parts.append(limits.stop_early_gate_threshold)
        parts += armed
    simulation = specs.get("simulation")
    if simulation and simulation.enabled:
        parts.append(description)
    return orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)
