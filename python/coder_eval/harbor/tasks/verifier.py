"""Translates a Harbor task's `[verifier]` into a criterion."""

from pathlib import Path

from coder_eval.harbor.tasks.compose import COMPOSE_FILE
from coder_eval.harbor.tasks.config import Table, user_of
from coder_eval.harbor.tasks.environment import to_sandbox
from coder_eval.harbor.tasks.network import step_verifier_network

_IMAGE_FILES = ("Dockerfile", COMPOSE_FILE)


def to_verifier(folder: Path, config: Table, step: Table) -> Table:
    """The criterion that runs the tests of a step, or of the whole task if `step` is empty."""
    task_settings = config.get("verifier", {})
    step_settings = step.get("verifier", {})
    settings = task_settings | step_settings
    # Each folder of tests, with the table that goes with it. The later one wins.
    levels = {"tests": task_settings}
    description = "The task's tests pass"
    if step:
        levels[f"steps/{step['name']}/tests"] = step_settings
        description = f"The tests of step {step['name']} pass"

    environment = None
    tests = [name for name in levels if (folder / name).is_dir()]
    has_own_image = False
    if _is_separate(list(levels.values())):
        environment, has_own_image = _separate_sandbox(folder, config, levels, settings)
    if has_own_image:
        tests = []  # The image brings them.
    elif not any((folder / name / "test.sh").is_file() for name in tests):
        raise ValueError(f"`{list(levels)[-1]}/test.sh` is missing")

    commands = [*task_settings.get("collect", ()), *step_settings.get("collect", ())]
    artifacts = [*config.get("artifacts", ()), *step.get("artifacts", ())]
    compose_file = f"environment/{COMPOSE_FILE}"
    for entry in [*commands, *map(_artifact, artifacts)]:
        if entry.get("service") not in (None, "main") and not (folder / compose_file).is_file():
            raise ValueError(f"it collects from the service `{entry['service']}`, and has no `{compose_file}`")
    return {
        "type": "harbor_verifier",
        "description": description,
        "tests": tests,
        "environment": environment,
        # In Harbor a step does not inherit the task's timeout.
        "timeout": (step_settings if step else task_settings).get("timeout_sec", 600),
        "user": user_of(settings),
        "env": task_settings.get("env", {}) | step_settings.get("env", {}),
        "network": None if environment else step_verifier_network(config, step),
        "collect": list(map(_collect_command, commands)),
        "artifacts": list(map(_artifact, artifacts)),
        "key": config.get("metadata", {}).get("coder_eval_verdict_key"),
    }


def _is_separate(tables: list[Table]) -> bool:
    is_separate = False
    for table in tables:
        mode = table.get("environment_mode")
        if mode not in (None, "shared", "separate"):
            raise ValueError(f"`environment_mode` is `shared` or `separate`, and not `{mode}`")
        if mode == "shared" and "environment" in table:
            raise ValueError("a shared verifier cannot have a `[verifier.environment]`")
        if mode or "environment" in table:
            is_separate = mode != "shared"
    return is_separate


def _separate_sandbox(folder: Path, config: Table, levels: dict[str, Table], settings: Table) -> tuple[Table, bool]:
    """The verifier's sandbox, and whether its image is another than the agent's."""
    agents: Table = config.get("environment", {})
    image = agents.get("docker_image")
    image_folder = "environment"
    phase = {}
    for name, table in levels.items():
        if "network_mode" in table:
            phase = {key: table.get(key) for key in ("network_mode", "allowed_hosts")}
        named_image = table.get("environment", {}).get("docker_image")
        if named_image or any((folder / name / file).is_file() for file in _IMAGE_FILES):
            image = named_image
            image_folder = name

    # Harbor runs no health check in a verifier's container.
    environment: Table = settings.get("environment", agents)
    environment = environment | {"docker_image": image, "healthcheck": None}
    sandbox = to_sandbox(folder, {"environment": environment, "agent": phase, "verifier": phase}, image_folder)
    docker = sandbox["docker"]
    docker["solution_env"] = None
    has_own_image = image_folder != "environment"
    if has_own_image:
        sandbox["template_sources"] = []
    if docker["working_dir"] == "auto" and not sandbox["template_sources"]:
        docker["working_dir"] = None  # The host has no use for that folder, so it need not be copied out and mounted.
    return sandbox, has_own_image


def _collect_command(table: Table) -> Table:
    return {
        "command": table["command"],
        "service": table.get("service"),
        "timeout": table.get("timeout_sec"),
        "user": user_of(table),
    }


def _artifact(entry: str | Table) -> Table:
    if isinstance(entry, str):
        return {"source": entry}
    return {key: entry.get(key) for key in ("source", "destination", "exclude", "service")}
