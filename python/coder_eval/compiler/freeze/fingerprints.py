"""Which of a task's values go into which fingerprint.

The agent's covers all that the agent can see or be limited by, and any grading that cannot be repeated afterwards.
A key that is not named here is the agent's, which is the safe side: a change reruns.
"""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import orjson
from attrs import Factory, define

from coder_eval.compiler.check.problems import Placed

_GRADING = ("reference", "post_run", "checker_context", "expected_commands")
_GRADING_KEYS = {
    "agent": ("ignore_patterns",),
    "run_limits": ("expected_turns", "expected_tool_calls"),
    "sandbox": ("grading",),
}
_REPORTED_ONLY = {"description", "suite_thresholds"}


@define(eq=False)
class Bundle:
    """What some of a task's values add to its cell."""

    task: Mapping[str, int] = Factory(dict)
    inputs: tuple[int, ...] = ()
    seen: bytes = b""
    """Digests of what the agent meets."""
    graded: bytes = b""
    """Digests of what only grading does."""

    def __add__(self, other: "Bundle") -> "Bundle":
        if other is NOTHING:
            return self
        if self is NOTHING:
            return other
        task = {**self.task, **other.task}
        return Bundle(task, self.inputs + other.inputs, self.seen + other.seen, self.graded + other.graded)


NOTHING = Bundle()


def digest(text: bytes) -> bytes:
    return blake2b(text, digest_size=16).digest()


def digest_of(value: Any) -> bytes:
    return digest(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))


def by_contents(value: Any, contents: Mapping[str, Any]) -> Any:
    """An input counts by what it holds, and not by where it is."""
    if isinstance(value, dict):
        return {key: by_contents(item, contents) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [by_contents(item, contents) for item in value]
    return contents.get(value, value)


def split(name: str, spec: Any, data: Any) -> tuple[Any, Any]:
    """What the agent meets of a block, and what only grading does. `data` is its dump with defaults, and is used up."""
    if not data:
        return None, None
    if name == "success_criteria":
        return None, _checks(spec, data)
    if name in _GRADING:
        return None, data
    if name == "simulation":
        return (data | {"n_trials": None} if spec.enabled else None), None
    graded = {key: data.pop(key) for key in _GRADING_KEYS.get(name, ())}
    if name == "steps":
        for step, keys in zip(spec, data, strict=True):
            _checks(step.success_criteria, keys["success_criteria"])
    elif name == "run_limits":
        del data["stop_early"], data["stop_early_gate_threshold"]
    elif name == "sandbox":
        graded["timeout"] = data["limits"].pop("timeout")
        data["docker"] = None if spec.driver == "tempdir" else data["docker"]
        # A commit names its content, wherever it is fetched from.
        data["template_sources"] = [source | {"url": None} for source in data["template_sources"] or ()]
    return data, graded or None


def _checks(criteria: Any, data: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for criterion, keys in zip(criteria, data, strict=True):
        keys.update(dict.fromkeys(_REPORTED_ONLY), pass_threshold=criterion.threshold)
    return data


def fingerprints(
    bundle: Bundle, prompt: str | None, description: str, specs: Mapping[str, Any], criteria: Placed, reference: bytes
) -> tuple[str, str]:
    limits, dialog = specs["run_limits"], specs.get("simulation")
    steering: list[Any] = [prompt]
    if limits.stop_early is not False and (armed := [criterion for _, criterion in criteria if criterion.armed]):
        steering.append(limits.stop_early_gate_threshold)
        steering += [criterion.model_dump(mode="json", exclude=_REPORTED_ONLY) for criterion in armed]
    if dialog and dialog.enabled:
        steering += [description, dialog.stop_on_criteria_pass and bundle.graded.hex()]
    if criteria and criteria[0][0][0] == "steps":
        judges = specs.get("checker_context")
        steering += [reference.hex(), judges and judges.model_dump(mode="json")]
    elif specs["agent"].type == "oracle":
        steering.append(reference.hex())
    seen = bundle.seen + orjson.dumps(steering, option=orjson.OPT_SORT_KEYS)
    return digest(seen).hex(), digest(bundle.graded).hex()
