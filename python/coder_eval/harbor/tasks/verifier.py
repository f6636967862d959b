"""Translates a Harbor task's `[verifier]` into a criterion."""

from collections.abc import Iterator
from pathlib import Path

from coder_eval.harbor.tasks.config import Table, user_of
from coder_eval.harbor.tasks.network import step_verifier_network


def unsupported_verifiers(config: Table) -> Iterator[str]:
    for table in [config, *config.get("steps", ())]:
        verifier = table.get("verifier", {})
        if "environment" in verifier or verifier.get("environment_mode", "shared") != "shared":
            yield "a separate container for the verifier"
        if verifier.get("collect"):
            yield "`verifier.collect`"


def to_verifier(folder: Path, config: Table, step: Table, test_folders: list[str]) -> Table:
    """The criterion that runs the tests of a step, or of the whole task if `step` is empty."""
    if not any((folder / name / "test.sh").is_file() for name in test_folders):
        raise ValueError(f"`{test_folders[-1]}/test.sh` is missing")
    task_settings = config.get("verifier", {})
    step_settings = step.get("verifier", {})
    settings = task_settings | step_settings

    artifacts = []
    for artifact in [*config.get("artifacts", ()), *step.get("artifacts", ())]:
        if isinstance(artifact, str):
            artifacts.append(artifact)
        else:
            artifacts.append(artifact["source"])

    description = "The task's tests pass"
    if step:
        description = f"The tests of step {step['name']} pass"
    return {
        "type": "harbor_verifier",
        "description": description,
        "tests": [name for name in test_folders if (folder / name).is_dir()],
        "timeout": settings.get("timeout_sec", 600),
        "user": user_of(settings),
        "env": task_settings.get("env", {}) | step_settings.get("env", {}),
        "network": step_verifier_network(config, step),
        "artifacts": artifacts,
        "key": config.get("metadata", {}).get("coder_eval_verdict_key"),
    }
