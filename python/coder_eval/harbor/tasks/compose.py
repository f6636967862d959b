"""Translates a Harbor environment's Compose file into keys of `sandbox.docker`."""

import os
from pathlib import Path

from coder_eval.errors import BadInput
from coder_eval.harbor.tasks.config import Table

COMPOSE_FILE = "docker-compose.yaml"
"""Harbor reads no file of another name."""

_MAIN_IMAGE = "localhost/main"
_LOG_FOLDERS = ("agent", "verifier", "artifacts")


def compose_keys(folder: Path, context: str, environment: Table) -> Table:
    """`context` is the subfolder that describes the environment. The keys are empty if it has no Compose file."""
    path = folder / context / COMPOSE_FILE
    if not path.is_file():
        return {}
    from coder_eval.sandboxes.docker.compose.model import read_compose

    given = _harbors_variables(environment)
    task_folder = os.path.relpath(".", context)
    try:
        compose = read_compose(path, given, task_folder)
    except BadInput as error:
        raise BadInput(f"{path.parent}/{error}") from None
    variables = {}
    for name in sorted(compose.variables.names_read):
        if name in given:
            variables[name] = given[name]
        elif name not in environment.get("env", {}):
            variables[name] = f"${{{name}:-}}"
    keys = {"compose_file": f"{context}/{COMPOSE_FILE}", "compose_env": variables}
    # The task's whole folder is an input only if it must be, since an edit of the tests then runs the agent again.
    if not all(used.is_relative_to(compose.path.parent) for used in compose.paths_used()):
        keys["compose_root"] = task_folder
    return keys


def _harbors_variables(environment: Table) -> dict[str, str]:
    """What Harbor sets for a Compose file. Its log folders are on its host, and here they are volumes."""
    variables = {
        "CONTEXT_DIR": ".",
        "MAIN_IMAGE_NAME": _MAIN_IMAGE,
        "PREBUILT_IMAGE_NAME": environment.get("docker_image") or _MAIN_IMAGE,
    }
    if environment.get("cpus"):
        variables["CPUS"] = str(environment["cpus"])
    if environment.get("memory_mb"):
        variables["MEMORY"] = f"{environment['memory_mb']}M"
    for name in _LOG_FOLDERS:
        stem = "ARTIFACTS" if name == "artifacts" else f"{name.upper()}_LOGS"
        variables[f"HOST_{stem}_PATH"] = f"logs-{name}"
        variables[f"ENV_{stem}_PATH"] = f"/logs/{name}"
    return variables
