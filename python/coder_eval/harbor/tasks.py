"""Reads a Harbor task folder as a task of ours."""

import math
import re
import shlex
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coder_eval.errors import BadInput

Table = dict[str, Any]

_CANARY = re.compile(r"(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|$))+(?:[ \t]*\n)*", re.IGNORECASE)
_MAKE_LOGS = "mkdir -p -m 777 /logs/agent /logs/verifier /logs/artifacts"
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}


def is_task(folder: Path) -> bool:
    return (folder / "task.toml").is_file()


def to_task(folder: Path) -> Table:
    """A task file's mapping, with paths relative to the folder."""
    path = folder / "task.toml"
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
        if refused := list(_refusals(folder, config)):
            raise BadInput(f"{path} needs what coder-eval cannot give: {'; '.join(refused)}. Run it with Harbor")
        return dict(_pruned(_translate(folder, config)))
    except FileNotFoundError as error:
        raise BadInput(f"{error.filename} is missing, and a Harbor task needs it") from None
    except (ValueError, TypeError, AttributeError, KeyError, OverflowError) as error:
        raise BadInput(f"{path} is not a valid Harbor task: {type(error).__name__}: {error}") from None


def _network(environment: Table) -> str:
    return str(
        environment.get("network_mode") or ("public" if environment.get("allow_internet", True) else "no-network")
    )


def _refusals(folder: Path, config: Table) -> Iterator[str]:
    environment = config.get("environment", {})
    for key in ("gpus", "tpu", "mcp_servers", "skills_dir"):
        if environment.get(key):
            yield f"`environment.{key}`"
    if environment.get("os", "linux").lower() != "linux":
        yield f"the operating system `{environment['os']}`"
    if _network(environment) not in ("public", "no-network"):
        yield f"the network mode `{_network(environment)}`"
    if any(folder.glob("environment/docker-compose.y*ml")):
        yield "the services of a Compose file"
    if (folder / "trajectory.json").exists():
        yield "a preloaded `trajectory.json`"
    for copied in (path for pattern in ("tests", "solution", "steps/*/*/") for path in folder.glob(pattern)):
        for link in filter(Path.is_symlink, copied.rglob("*")):
            if not link.resolve().is_relative_to(copied.resolve()):
                yield f"the link `{link.relative_to(folder)}`, which leads out of its folder"
    for table in (config, *config.get("steps", ())):
        agent, verifier = table.get("agent", {}), table.get("verifier", {})
        if "environment" in verifier or verifier.get("environment_mode", "shared") != "shared":
            yield "a separate container for the verifier"
        if verifier.get("collect"):
            yield "`verifier.collect`"
        if any(phase.get("network_mode") not in (None, _network(environment)) for phase in (agent, verifier)):
            yield "a network mode that changes during the trial"
        if agent.get("user") not in (None, config.get("agent", {}).get("user")):
            yield "an agent whose user changes between steps"
        if isinstance(table.get("min_reward"), dict) and set(table["min_reward"]) != {"reward"}:
            yield "a `min_reward` on a key other than `reward`"


def _translate(folder: Path, config: Table) -> Table:
    about = config.get("task", {})
    name = about.get("name") or folder.resolve().name
    task_id = _plain_name(name.rpartition("/")[2])
    own = config.get("metadata", {}).get("tags", [])  # The table is free-form.
    words = [*about.get("keywords", ()), *(own if isinstance(own, list) else str(own).split(","))]
    tags = ("-".join(re.findall("[a-z0-9]+", str(word).lower())) for word in words)
    task: Table = {
        "task_id": task_id,
        "description": about.get("description") or name,
        "tags": list(dict.fromkeys(filter(None, tags))),
        # Harbor has no limits but the ones that the task states.
        "run_limits": {"max_turns": None, "turn_timeout": _timeout(config), "task_timeout": None},
        "sandbox": _sandbox(folder, config),
    }
    if config.get("steps"):
        steps = [_step(folder, config, step) for step in config["steps"]]
        solved = any(step["solution"] for step in steps)
        task["run_limits"]["turn_timeout"] = None
        return task | {"steps": steps, "success_criteria": [], "reference": {"directory": "steps"} if solved else None}
    solved = (folder / "solution/solve.sh").is_file()
    return task | {
        "initial_prompt": _instruction(folder),
        "reference": {"directory": "solution", "script": "solve.sh"} if solved else None,
        "success_criteria": [_verifier(folder, config, {}, ["tests"])],
    }


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(f"the name `{name}` may have only letters, digits, `.`, `_` and `-`")
    return name


def _instruction(folder: Path) -> str:
    text = (folder / "instruction.md").read_text("utf-8-sig")
    return text[canary.end() :] if (canary := _CANARY.match(text)) else text


def _timeout(table: Table) -> int | None:
    seconds = table.get("agent", {}).get("timeout_sec")
    return None if seconds is None else max(10, math.ceil(seconds))


def _user(table: Table) -> str | None:
    return str(table["user"]) if "user" in table else None


def _sandbox(folder: Path, config: Table) -> Table:
    environment = config.get("environment", {})
    image, memory = environment.get("docker_image"), environment.get("memory_mb")
    if not image and not (folder / "environment/Dockerfile").is_file():
        raise ValueError("it has neither `environment/Dockerfile` nor `environment.docker_image`")
    if size := environment.get("memory", "").strip():
        older = int(float(size[:-1]) * _MEGABYTES[size[-1].upper()])
        if memory not in (None, older):
            raise ValueError("`memory` and `memory_mb` disagree")
        memory = older
    docker = {
        "image": image,
        "dockerfile_path": None if image else "environment/Dockerfile",
        "build": {"timeout": environment.get("build_timeout_sec", 600)},
        "network": "bridge" if _network(environment) == "public" else "none",
        "working_dir": environment.get("workdir", "auto"),
        "user": _user(config.get("agent", {})),
        "entrypoint": True,
        "setup": [{"command": _MAKE_LOGS, "user": "0"}, *_health_check(environment)],
        "env": environment.get("env"),
        "solution_env": config.get("solution", {}).get("env", {}) | {"DEBIAN_FRONTEND": "noninteractive"},
    }
    limits = {"max_memory_mb": memory, "max_cpus": environment.get("cpus")}
    # With an image and no Dockerfile, Harbor copies the folder into the working directory.
    uploaded = any(folder.glob("environment/*")) and not (folder / "environment/Dockerfile").exists()
    templates = [{"type": "template_dir", "path": "environment", "include_patterns": ["*"]}] if uploaded else []
    return {"driver": "docker", "python": None, "template_sources": templates, "limits": limits, "docker": docker}


def _health_check(table: Table) -> list[Table]:
    if not (check := table.get("healthcheck")):
        return []
    interval = check.get("interval_sec", 5)
    while_starting = math.ceil(check.get("start_period_sec", 0) / (interval or 1))
    attempts = max(1, check.get("retries", 3)) + while_starting
    command = f"bash -c {shlex.quote(check['command'])}"
    return [{"command": command, "timeout": check.get("timeout_sec", 30), "attempts": attempts, "interval": interval}]


def _verifier(folder: Path, config: Table, step: Table, tests: list[str]) -> Table:
    if not any((folder / name / "test.sh").is_file() for name in tests):
        raise ValueError(f"`{tests[-1]}/test.sh` is missing")
    shared, own = config.get("verifier", {}), step.get("verifier", {})
    artifacts = [*config.get("artifacts", ()), *step.get("artifacts", ())]
    return {
        "type": "harbor_verifier",
        "description": f"The tests of step {step['name']} pass" if step else "The task's tests pass",
        "tests": [name for name in tests if (folder / name).is_dir()],
        "timeout": (shared | own).get("timeout_sec", 600),
        "user": _user(shared | own),
        "env": shared.get("env", {}) | own.get("env", {}),
        "artifacts": [item if isinstance(item, str) else item["source"] for item in artifacts],
        "key": config.get("metadata", {}).get("coder_eval_verdict_key"),
    }


def _step(folder: Path, config: Table, step: Table) -> Table:
    home = f"steps/{_plain_name(step['name'])}"
    setup: list[Table] = []
    if (folder / home / "workdir").is_dir():
        has_script = (folder / home / "workdir/setup.sh").is_file()
        setup.append({"files": f"{home}/workdir", "command": "bash setup.sh" if has_script else None})
    verifier = _verifier(folder, config, step, ["tests", f"{home}/tests"])
    if config.get("multi_step_reward_strategy") == "final" and step is not config["steps"][-1]:
        verifier["weight"] = 0
    least = step.get("min_reward")
    return {
        "prompt": _instruction(folder / home),
        "new_conversation": True,
        "timeout": _timeout(step) or _timeout(config),
        "setup": setup + _health_check(step),
        "solution": f"{step['name']}/solution/solve.sh" if (folder / home / "solution/solve.sh").is_file() else None,
        "min_score": least["reward"] if isinstance(least, dict) else least,
        "success_criteria": [verifier],
    }


def _pruned(value: Any) -> Any:
    """Without empty values, which would only override an experiment's. Some keys need theirs."""
    if isinstance(value, list):
        return [_pruned(item) for item in value]
    if not isinstance(value, dict):
        return value
    as_is = ("run_limits", "python", "success_criteria")
    pruned = {
        key: item if key in as_is and not isinstance(item, list) else _pruned(item) for key, item in value.items()
    }
    return {key: item for key, item in pruned.items() if key in as_is or item not in (None, [], {})}
