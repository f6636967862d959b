"""Which of a task's values go into which fingerprint.

The agent's covers all that the agent can see or be limited by, and any grading that cannot be repeated afterwards.
A key that is not named here is the agent's, which is the safe side: a change reruns.
"""

from typing import Any

_GRADING = ("success_criteria", "reference", "post_run", "checker_context", "expected_commands")
_GRADING_KEYS = {
    "agent": ("ignore_patterns",),
    "run_limits": ("expected_turns", "expected_tool_calls"),
    "sandbox": ("grading",),
}
REPORTED_ONLY = {"description", "suite_thresholds"}
EARLY_STOP_KEYS = ("stop_early", "stop_early_gate_threshold")


def split(name: str, spec: Any, data: Any) -> tuple[Any, Any]:
    """What the agent meets, and what only grading does. `data` is the spec with its defaults, and is used up."""
    if not data:
        return None, None
    if name == "success_criteria":
        criteria = _checks(spec, data)
        return None, criteria
    if name in _GRADING:
        return None, data
    if name == "steps":
        return [
            d | {"success_criteria": _checks(s.success_criteria, d["success_criteria"])}
            for s, d in zip(spec, data, strict=True)
        ], None
    if name == "simulation":
        return (data | {"n_trials": None} if spec.enabled else None), None
    graded = {key: data.pop(key) for key in _GRADING_KEYS.get(name, ())}
    if name == "run_limits":
        data |= dict.fromkeys(EARLY_STOP_KEYS)
    if name == "sandbox":
        graded["timeout"] = data["limits"].pop("timeout")
        data["docker"] = None if spec.driver == "tempdir" else data["docker"]
        # A commit names its content, wherever it is fetched from.
        data["template_sources"] = [source | {"url": None} for source in data["template_sources"] or ()]
    return data, graded or None


def _checks(criteria: Any, data: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for criterion, keys in zip(criteria, data, strict=True):
        keys.update(dict.fromkeys(REPORTED_ONLY), pass_threshold=criterion.threshold)
    return data
