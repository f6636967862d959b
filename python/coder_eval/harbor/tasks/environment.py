"""Translates a Harbor task's `[environment]` into a sandbox."""

import math
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coder_eval.harbor.tasks.compose import compose_keys
from coder_eval.harbor.tasks.config import Table, user_of
from coder_eval.harbor.tasks.network import network_keys

_MAKE_LOG_FOLDERS = "mkdir -p -m 777 /logs/agent /logs/verifier /logs/artifacts"
_MEGABYTES_PER_UNIT = {"G": 1024, "M": 1, "K": 1 / 1024}


def unsupported_environment(config: Table) -> Iterator[str]:
    environment = config.get("environment", {})
    for key in ("gpus", "tpu"):
        if environment.get(key):
            yield f"`environment.{key}`"
    if environment.get("os", "linux").lower() != "linux":
        yield f"the operating system `{environment['os']}`"


def to_sandbox(folder: Path, config: Table, context: str = "environment") -> Table:
    """`context` is the task's folder that describes the image."""
    environment = config.get("environment", {})
    has_dockerfile = (folder / context / "Dockerfile").is_file()
    compose = compose_keys(folder, context, environment | {"memory_mb": _memory_mb(environment)})
    has_recipe = has_dockerfile or compose
    if not has_recipe and not environment.get("docker_image"):
        raise ValueError(f"it has no `{context}/Dockerfile`, Compose file or `environment.docker_image`")
    templates = []
    if not has_recipe and any(folder.glob(f"{context}/*")):
        # With an image and no Dockerfile, Harbor copies the folder into the working directory.
        templates.append({"type": "template_dir", "path": context, "include_patterns": ["*"]})
    networks = network_keys(config)
    dockerfile = f"{context}/Dockerfile" if has_dockerfile else None
    return {
        **networks,
        "driver": "docker",
        "python": None,
        "template_sources": templates,
        "limits": {"max_memory_mb": _memory_mb(environment), "max_cpus": environment.get("cpus")},
        "docker": _docker(config, dockerfile) | compose | networks["docker"],
    }


def mcp_servers(config: Table) -> Table:
    """The value of `agent.mcp_servers`. Of two servers with one name, the later one counts."""
    servers = {}
    for server in config.get("environment", {}).get("mcp_servers", ()):
        # The name becomes part of its tools' names, in which models allow few marks.
        name = re.sub(r"[^A-Za-z0-9]{2,}|[^A-Za-z0-9-]", "_", server["name"]).strip("_-")
        transport = server.get("transport", "sse")
        if transport == "stdio":
            servers[name] = {"command": server["command"], "args": server.get("args")}
            continue
        if transport == "streamable-http":
            transport = "http"
        servers[name] = {"url": server["url"], "transport": transport, "headers": server.get("headers")}
    return servers


def _memory_mb(environment: Table) -> Any:
    """Older tasks write a size such as `2G` in `memory`."""
    stated = environment.get("memory_mb")
    size = environment.get("memory", "").strip()
    if not size:
        return stated
    unit = size[-1].upper()
    if unit not in _MEGABYTES_PER_UNIT:
        raise ValueError(f"`memory` is `{size}`, and must be a number with `G`, `M` or `K`")
    number = float(size[:-1])
    megabytes = int(number * _MEGABYTES_PER_UNIT[unit])
    if stated not in (None, megabytes):
        raise ValueError("`memory` and `memory_mb` disagree")
    return megabytes


def _docker(config: Table, dockerfile: str | None) -> Table:
    environment = config.get("environment", {})
    image = environment.get("docker_image")
    solution_env = config.get("solution", {}).get("env", {})
    return {
        "image": image,
        "dockerfile_path": None if image else dockerfile,
        "build": {"timeout": environment.get("build_timeout_sec", 600)},
        "working_dir": environment.get("workdir", "auto"),
        "user": user_of(config.get("agent", {})),
        "as_built": True,
        "entrypoint": True,
        "skills_dir": environment.get("skills_dir"),
        "setup": [{"command": _MAKE_LOG_FOLDERS, "user": "0"}, *health_checks(environment)],
        "env": environment.get("env"),
        "solution_env": solution_env | {"DEBIAN_FRONTEND": "noninteractive"},
    }


def health_checks(table: Table) -> list[Table]:
    """The table's health check, if it has one, as a set-up command that is tried several times."""
    check = table.get("healthcheck")
    if not check:
        return []
    interval = check.get("interval_sec", 5)
    attempts_while_starting = math.ceil(check.get("start_period_sec", 0) / (interval or 1))
    attempts_once_started = max(1, check.get("retries", 3))
    command = {
        "command": f"bash -c {shlex.quote(check['command'])}",
        "timeout": check.get("timeout_sec", 30),
        "attempts": attempts_while_starting + attempts_once_started,
        "interval": interval,
    }
    return [command]
