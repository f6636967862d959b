"""A task's network in Harbor's terms. Harbor has no gateway, so a limit there also stands between agent and model."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from coder_eval.spec.network import HostPattern
from coder_eval.spec.sandbox import Sandbox
from coder_eval.task import Task

_HOST_THAT_HARBOR_TAKES = re.compile(r"(\*\.)?[a-z0-9.-]+|[0-9a-f.:]+(/\d+)?")


def phase_network(sandbox: Sandbox, role: str) -> dict[str, Any]:
    """The keys of `[agent]` or `[verifier]`. There are none if the phase has the environment's network."""
    hosts = _limit(sandbox, role)
    if hosts is None:
        return {}
    if not hosts:
        return {"network_mode": "no-network"}
    return {"network_mode": "allowlist", "allowed_hosts": [HostPattern.parse(host).host for host in hosts]}


def unsupported_hosts(sandbox: Sandbox) -> Iterator[str]:
    for role in ("agent", "grader"):
        for host in _limit(sandbox, role) or ():
            pattern = HostPattern.parse(host)
            if pattern.port or not _HOST_THAT_HARBOR_TAKES.fullmatch(pattern.host):
                yield f"the allowed host `{host}`; Harbor takes no port, and a `*` only as the first label"


def network_warnings(tasks: Sequence[Task]) -> Iterator[str]:
    offline = []
    limited = []
    judged = []
    for task in tasks:
        name = task.suite_id or task.task_id
        is_offline = task.sandbox.docker.network == "none"
        if is_offline:
            offline.append(name)
        elif _limit(task.sandbox, "agent") is not None:
            limited.append(name)
        has_judges = any(criterion.judge for criterion in task.success_criteria)
        if has_judges and (is_offline or _limit(task.sandbox, "grader") is not None):
            judged.append(name)

    cut_off = "can cut the agent off from its model; Harbor lets through only a host that it can infer, so give it"
    if offline:
        installing = "and `--allow-environment-host` for what installs the agent"
        yield f"warning: the network of {_listed(offline)} {cut_off} `--allow-agent-host HOST`, {installing}"
    if limited:
        yield f"warning: the network of {_listed(limited)} {cut_off} `--allow-agent-host HOST`"
    if judged:
        way_out = "give Harbor `--allow-verifier-host HOST`"
        yield f"warning: the network of {_listed(judged)} cuts the judges off from their model; {way_out}"


def _limit(sandbox: Sandbox, role: str) -> tuple[str, ...] | None:
    """A limit that a task only gets by default is not exported."""
    hosts = sandbox.allowed_hosts(role)
    if not sandbox.demands_limited_network or hosts is None or "*" in hosts:
        return None
    return hosts


def _listed(names: list[str]) -> str:
    return ", ".join(dict.fromkeys(names))
