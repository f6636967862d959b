"""A cell has two halves: all that the agent can see or be limited by, and the grading."""

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

_GRADING_KEYS: Mapping[str, Any] = {
    "description": True,
    "success_criteria": True,
    "reference": True,
    "post_run": True,
    "checker_context": True,
    "reward": True,
    "expected_commands": True,
    "agent": {"ignore_patterns": True},
    "run_limits": {"expected_turns": True, "expected_tool_calls": True},
    "sandbox": {"grading": True, "limits": {"timeout": True}},
}
"""The keys of a task that cannot affect the agent. A change to any other key makes its trials run again."""


@frozen(kw_only=True, slots=False)
class Half:
    """One half of a cell."""

    fingerprint: str
    keys: Mapping[str, int] = field(factory=dict, hash=False)
    """Its part of each top-level key of the task, as an index into `Plan.values`."""
    inputs: tuple[int, ...] = ()
    """Indexes into `Plan.inputs`."""
    variables: tuple[str, ...] = ()
    """The names of the host's variables that its commands are given."""
    path_variables: tuple[str, ...] = ()
    """Those of them that the task's paths use, which every grading command is given."""
    has_judges: bool = False
    has_sandboxes: bool = False
    """One of its criteria opens a sandbox of its own."""
    version: int = 2
    """The format version that compiled it. Fingerprints of different versions say nothing about each other."""


def split_value(name: str, value: Any) -> tuple[Any, Any]:
    """The agent's part and the grading's part of one top-level key. A half that has no part in it gets None."""
    return _split(value, _GRADING_KEYS.get(name))


def _split(value: Any, grading_keys: Any) -> tuple[Any, Any]:
    if grading_keys is True:
        return None, value
    if not grading_keys or not isinstance(value, dict):
        return value, None
    for_agent = dict(value)
    for_grading = {}
    for key, inner_keys in grading_keys.items():
        if key not in value:
            continue
        if inner_keys is True:
            for_grading[key] = for_agent.pop(key)
            continue
        for_agent[key], part = _split(value[key], inner_keys)
        if part:
            for_grading[key] = part
    return for_agent, for_grading or None


def join_values(for_agent: Any, for_grading: Any) -> Any:
    """The reverse of `split_value`."""
    if not (isinstance(for_agent, dict) and isinstance(for_grading, dict)):
        return for_grading
    joined = dict(for_agent)
    for key, part in for_grading.items():
        joined[key] = join_values(for_agent.get(key), part)
    return joined
